"""Dehazing people's own files and folders."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..images import SUFFIXES, Photo, list_images, png_names, read_photo, side_by_side, write_photo
from ..utils.errors import CasdyfError
from ..utils.files import refuse_to_replace
from .arrays import restore_array
from .restorer import Restorer

# Photos that we can't open are reported, not passed over as stray files.
_UNREADABLE = {".heic", ".heif", ".avif", ".jxl", ".gif", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf"}
BEFORE_AFTER_FOLDER = "before_after"


@dataclass(frozen=True)
class Job:
    source: Path
    result: Path
    before_after: Path | None

    @property
    def targets(self) -> list[Path]:
        return [self.result] if self.before_after is None else [self.result, self.before_after]


def plan(inputs: Sequence[Path], out: Path, png: bool = False, before_after: bool = False) -> list[Job]:
    """Raises before anything is written if a result would land on an input or on another result."""
    sources = _sources(inputs, out)
    names = list(sources.values())
    results, pictures = png_names(names) if png else names, png_names(names)
    jobs = [
        Job(source, out / result, out / BEFORE_AFTER_FOLDER / picture if before_after else None)
        for source, result, picture in zip(sources, results, pictures, strict=True)
    ]
    originals = {_identity(source) for source in sources if source.exists()}
    owners: dict[Path, Path] = {}
    for job in jobs:
        for target in job.targets:
            if target.exists() and _identity(target) in originals:
                raise CasdyfError(f"{target} is an input, and is never overwritten. Choose another output folder.")
            if owners.setdefault(target, job.source) != job.source:
                raise CasdyfError(f"{owners[target]} and {job.source} would both become {target}. Run them apart.")
    return jobs


def run(job: Job, restorer: Restorer, overwrite: bool = False) -> None:
    refuse_to_replace(job.targets, overwrite)
    photo = read_photo(job.source)
    try:
        dehazed = photo.with_rgb(restore_array(restorer, photo.rgb))
    except CasdyfError as error:
        raise CasdyfError(f"{job.source}: {error}") from error
    write_photo(job.result, dehazed)
    if job.before_after is not None:
        write_photo(job.before_after, Photo(side_by_side([photo.colour, dehazed.colour]), profile=photo.profile))


def _sources(inputs: Sequence[Path], out: Path) -> dict[Path, str]:
    """Each file with its name below `out`. Where inputs share a name, they keep the folders that tell them apart."""
    inputs = list(dict.fromkeys(Path(os.path.normpath(path.absolute())) for path in inputs))
    found: dict[Path, str] = {}
    for path in inputs:
        if not path.is_dir():
            found.setdefault(path, path.name)
            continue
        names = list_images(path, {*SUFFIXES, *_UNREADABLE})
        if path.resolve() in out.resolve().parents and out.is_dir() and list_images(out):
            raise CasdyfError(f"{out} lies inside {path}, so its images would be inputs too. Choose a folder outside.")
        if not names:
            raise CasdyfError(f"{path} holds no images.")
        for name in names:
            found.setdefault(path / name, name)
    if len(inputs) > 1 and max(Counter(found.values()).values()) > 1:
        common = os.path.commonpath(inputs)
        return {source: source.relative_to(common).as_posix() for source in found}
    return found


def _identity(path: Path) -> tuple[int, int]:
    """The same through links, and where letter case doesn't count."""
    status = path.stat()
    return status.st_dev, status.st_ino
