"""Opening a run's data sets, and recognising their images in another place."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from pathlib import Path, PurePath
from typing import Any

from ..utils.checked_dict import CheckedDict
from ..utils.errors import CasdyfError, one_line
from ..utils.registries import lookup, registered
from .paired_dataset import PairedHazeDataset, PairedSettings
from .sampling import spread
from .settings import HazeSettings, LoaderSettings, OtherSettings
from .sources import Source
from .synthetic_dataset import SyntheticHazeDataset, SyntheticSettings

_OUR_SETTINGS: dict[Any, type[LoaderSettings]] = {
    PairedHazeDataset: PairedSettings,
    SyntheticHazeDataset: SyntheticSettings,
}
DATASET_SETTINGS = {kind.__name__: schema for kind, schema in _OUR_SETTINGS.items()}


def settings_class(name: object) -> type[LoaderSettings]:
    """Return the schema for the data set that is registered as `name`. A class of the user's may have taken ours."""
    return _OUR_SETTINGS.get(registered("DATASET").get(str(name)), OtherSettings)


def open_set(settings: LoaderSettings) -> Any:
    """Build the data set that `settings` describe. An empty one is an error."""
    kind = lookup("DATASET", settings.type, "type")
    if kind.__module__.startswith("basicsr."):
        _try_stock_set(kind, settings)
    opt = settings.as_basicsr()
    dataset = kind(CheckedDict(opt, settings) if kind in _OUR_SETTINGS else opt)
    if len(dataset) == 0:
        raise CasdyfError("it holds no images.")
    return dataset


def set_crop(dataset: Any, crop: tuple[int, int]) -> None:
    """Set the crop of the items that follow. Our sets read it from their `settings`, and BasicSR's from `opt`."""
    settings = getattr(dataset, "settings", None)
    if isinstance(settings, HazeSettings):
        settings.gt_size = crop
    elif hasattr(dataset, "opt"):
        dataset.opt["gt_size"] = crop[0] if crop[0] == crop[1] else list(crop)


def _try_stock_set(kind: Any, settings: LoaderSettings) -> None:
    """BasicSR's sets meet many faults only at their first item. That opens an LMDB, so this one is thrown away."""
    try:
        dataset = kind(settings.as_basicsr())
        if crop := settings.stages[0].crop:
            set_crop(dataset, crop)
        if len(dataset):
            dataset[0]
    except KeyError as error:
        raise CasdyfError(f"{kind.__name__} needs the key {error}.") from error
    except Exception as error:  # they check their input by crashing on it
        raise CasdyfError(f"{kind.__name__} cannot read it: {one_line(error)}") from error


@dataclass(frozen=True)
class SetDigest:
    """What tells one set of images from another, wherever they lie and whether in folders or LMDBs."""

    count: int
    names: str
    """A digest of all the names."""
    samples: list[str | None]
    """Digests of a few files. None stands for a damaged one, which may be repaired without changing the set."""
    depth_samples: list[str | None] = field(default_factory=list)
    """The same for a few depth maps. Versions before 0.5.0 recorded none."""

    @classmethod
    def of(cls, dataset: Any) -> "SetDigest":
        """Ours list their files, and BasicSR's their `paths`. Of other sets only the length is known."""
        sides: list[tuple[Sequence[str], Callable[[Any], bytes]]] = []
        names: list[str] = []
        if hasattr(dataset, "image_files"):
            sides = [(side_names, partial(_whole_content, source)) for source, side_names in dataset.image_files()]
            names = [name for side_names, _ in sides for name in side_names]
        elif type(dataset).__module__.startswith("basicsr.") and isinstance(getattr(dataset, "paths", None), list):
            rows = [list(row.values()) if isinstance(row, dict) else [row] for row in dataset.paths]
            rows.sort(key=lambda row: PurePath(row[0]).name)
            sides = [(paths, _file_content) for paths in zip(*rows, strict=True)]
            names = [PurePath(path).stem for row in rows for path in row]
        samples = [_sampled(read, name) for files, read in sides for name in spread(files)]
        maps = dataset.depth_files() if hasattr(dataset, "depth_files") else []
        depth_samples = [_sampled(_file_content, file) for file in spread(maps)] if maps else []
        return cls(len(dataset), _digest("\n".join(names).encode("utf-8", "surrogateescape")), samples, depth_samples)

    def difference(self, now: "SetDigest") -> str | None:
        """How `now` differs from this set, in a few words."""
        if self.count != now.count:
            return f"{now.count} images"
        if self.names != now.names:
            return f"{now.count} images with other names"
        if _differ(self.samples, now.samples):
            return f"{now.count} images with the same names and other content"
        if _differ(self.depth_samples, now.depth_samples):
            return f"{now.count} images with other depth maps"
        return None


def _differ(before: Sequence[str | None], after: Sequence[str | None]) -> bool:
    return any(old and new and old != new for old, new in zip(before, after, strict=False))


def _file_content(path: str) -> bytes:
    return Path(path).read_bytes()


def _whole_content(source: Source, name: str) -> bytes:
    source.rgb(name)  # raises if it is damaged
    return source.content(name)


def _sampled(read: Callable[[str], bytes], name: str) -> str | None:
    with suppress(CasdyfError, OSError):
        return _digest(read(name))
    return None


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:16]
