"""What can be set on PairedHazeDataset."""

from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from .settings import Folder, HazeSettings

_MAX_WILDCARDS = 3  # each multiplies the time that a name can take to match


def _template(text: str) -> str:
    if text.count("{}") != 1 or text.count("*") > _MAX_WILDCARDS or "/" in text:
        raise ValueError(f"{text!r} must be a file's name with one {{}} and up to {_MAX_WILDCARDS} *, such as '{{}}_*'")
    return text


Template = Annotated[str, AfterValidator(_template)]


class PairedSettings(HazeSettings):
    dataroot_lq: Folder
    """The hazy images. Sub-folders are searched too."""
    dataroot_gt: Folder | None = None
    """The clear images. A test set may have none, and is then scored by the metrics that need none."""
    filename_tmpl: Template | None = None
    """The hazy images' names, such as `'input_{}_*'`: `{}` is the part that a pair shares, and `*` is any text.
    Without either template, the rule is found from the names."""
    filename_tmpl_gt: Template | None = None
    """The clear images' names likewise, such as `'target_{}'`."""

    @model_validator(mode="after")
    def _training_needs_clear_images(self) -> Self:
        if self.phase == "train" and self.dataroot_gt is None:
            raise ValueError("training needs dataroot_gt")
        return self
