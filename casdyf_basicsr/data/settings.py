"""What can be set on a data set."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from ..utils.checked import Checked, FolderName

Folder = Annotated[str, Field(min_length=1)]
Size = Annotated[
    tuple[PositiveInt, PositiveInt], BeforeValidator(lambda x: x if isinstance(x, list | tuple) else (x, x))
]
Scale = Annotated[float, Field(gt=0, le=1)]
_DIGITS_AS_NUMBER = BeforeValidator(lambda x: int(x) if str(x).isdecimal() else x)  # as a command's flag gives them
BitDepth = Annotated[Literal[8, 9, 10, 11, 12, 13, 14, 16], _DIGITS_AS_NUMBER]
_STAGED = ("gt_sizes", "mini_batch_sizes", "image_scales", "frozen_batch_norm")


class IoBackend(Checked):
    type: Literal["disk", "lmdb"] = "disk"
    """`disk` or [`lmdb`](datasets.md#lmdb)."""


class LoaderSettings(Checked):
    name: FolderName = "data"
    """For logs, curves and folders."""
    type: str
    """Any registered set whose items hold `lq` and `gt`."""
    batch_size_per_gpu: PositiveInt = 8
    """On each rank."""
    num_worker_per_gpu: int = Field(4, ge=0)
    """Their number never changes the result."""
    dataset_enlarge_ratio: PositiveInt = 1
    """Passes over the data in one epoch."""
    iters: list[PositiveInt] | None = None
    """Steps in each [stage](training.md#stages)."""
    gt_sizes: list[Size] | None = None
    """Each stage's `gt_size`."""
    mini_batch_sizes: list[PositiveInt] | None = None
    """Each stage's `batch_size_per_gpu`."""
    frozen_batch_norm: list[bool] | None = None
    """For each stage: BatchNorm uses its running statistics."""
    join: bool | None = None
    """`false` keeps it out of the [joined batch](training-step.md#several-training-sets)."""
    # BasicSR fills these in.
    phase: str = Field("train", exclude=True)
    scale: Literal[1] = Field(1, exclude=True)
    # BasicSR's option files have these. The loader always shuffles, prefetches, pins and keeps its workers.
    use_shuffle: Literal[True] = Field(True, exclude=True)
    prefetch_mode: Literal["cpu", "cuda"] | None = Field(None, exclude=True)
    num_prefetch_queue: int = Field(1, exclude=True)
    pin_memory: bool = Field(True, exclude=True)
    persistent_workers: bool = Field(True, exclude=True)

    @model_validator(mode="after")
    def _stages_are_whole(self) -> Self:
        staged = {key: values for key in _STAGED if (values := getattr(self, key, None))}
        for key, values in staged.items():
            if len(values) != len(self.iters or []):
                raise ValueError(f"{key} has {len(values)} values, so iters needs as many: the steps in each stage")
        if self.iters and not staged:
            raise ValueError(f"iters needs one of {', '.join(_STAGED)}")
        return self


class HazeSettings(LoaderSettings):
    io_backend: IoBackend = IoBackend()
    split: str = Field("all", pattern=r"^(all|(first|last|all_but_last)_[1-9][0-9]*)$")
    """`all`, `first_N`, `last_N` or `all_but_last_N` clear images, in natural order."""
    bit_depth: BitDepth | None = None
    """How many bits its 16-bit files use, such as 12. It is [asked for](images.md#bit-depth) if they look dark."""
    gt_size: Size | None = None
    """The crop: a side, or `[height, width]`. Smaller images are reflected."""
    image_scale: Scale = 1
    """Shrink the images before cropping."""
    image_scales: list[Scale] | None = None
    """Each stage's `image_scale`."""
    use_hflip: bool = False
    """Mirror at random."""
    use_rot: bool = False
    """Flip vertically and transpose at random."""
    keep_test_scenes: bool = False
    """Also train on scenes that a set in `test_sets` has."""
    keep_decoded: bool = False
    """Hold the decoded images in memory, up to 8 GiB a folder."""

    @model_validator(mode="after")
    def _crop_defaults_to_the_first_stages(self) -> Self:
        if self.gt_sizes and self.gt_size is None:
            self.gt_size = self.gt_sizes[0]
        return self


Item = dict[str, Any]
