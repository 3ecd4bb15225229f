"""The small files beside a picture that place it on a map: a world file, and a projection."""

import glob
from collections.abc import Collection
from pathlib import Path

from ..utils.errors import CasdyfError


def sidecar_copies(source: Path, result: Path) -> dict[Path, Path]:
    """Return the sidecars that `source` has, each with the name of its copy beside `result`."""
    names = zip(_possible_sidecars(source), _possible_sidecars(result), strict=True)
    return {sidecar: copy for sidecar, copy in names if sidecar.is_file()}


def sidecars_of(picture: Path) -> list[Path]:
    return [path for path in _possible_sidecars(picture) if path.is_file()]


def contents_to_write(copies: dict[Path, Path]) -> dict[Path, bytes]:
    """Return the content of each of `sidecar_copies` that is not there yet. Two photos of one stem share theirs."""
    try:
        contents = {copy: sidecar.read_bytes() for sidecar, copy in copies.items()}
        return {copy: new for copy, new in contents.items() if not copy.is_file() or copy.read_bytes() != new}
    except OSError as error:
        raise CasdyfError(f"Cannot read {error.filename}: {error.strerror}.") from error


def remove_unless_shared(sidecars: Collection[Path], result: Path, need_none: Collection[Path]) -> None:
    """Remove these sidecars of `result`, except those that another file of its stem may use, such as the input.

    The files in `need_none` don't count.
    """
    if not sidecars:
        return
    namesakes = [path for path in result.parent.glob(f"{glob.escape(result.stem)}.*") if path.stem == result.stem]
    all_sidecars = {sidecar for path in namesakes for sidecar in _possible_sidecars(path)}
    others = [path for path in namesakes if path != result and path not in all_sidecars and path not in need_none]
    shared = {sidecar for path in others for sidecar in _possible_sidecars(path)}
    for sidecar in set(sidecars) - shared:
        try:
            sidecar.unlink(missing_ok=True)
        except OSError as error:
            raise CasdyfError(f"Cannot remove {sidecar}: {error.strerror}.") from error


def _possible_sidecars(picture: Path) -> list[Path]:
    """Return the names that its sidecars may have, in upper and lower case.

    For `a.tif`, these are the projection `a.prj` and the world files `a.wld`, `a.tfw` and `a.tifw`.
    """
    own = picture.suffix
    suffixes = [".prj", ".wld", f".{own[1:2]}{own[-1:]}w", f"{own or '.'}w"]
    return [picture.with_suffix(in_case(suffix)) for suffix in suffixes for in_case in (str.upper, str.lower)]
