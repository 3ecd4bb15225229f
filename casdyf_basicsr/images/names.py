"""Which files count as images, in what order, and what their results are called."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from posixpath import splitext

from ..utils.errors import CasdyfError

SUFFIXES = {
    ".png": "PNG",
    **dict.fromkeys([".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"], "JPEG"),
    **dict.fromkeys([".tif", ".tiff"], "TIFF"),
    ".webp": "WEBP",
    ".bmp": "BMP",
    **dict.fromkeys([".heic", ".heif", ".hif"], "HEIC"),
}
_RAW = "3fr arw cr2 cr3 crw dcr dng erf fff gpr iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f"
_OTHER_FORMATS = "avif exr gif hdr j2k jp2 jxl jxr pbm pgm pnm ppm psb psd qoi tga xcf"
UNREADABLE = {f".{suffix}": "a camera raw file" for suffix in _RAW.split()} | {
    f".{suffix}": f"in the {suffix.upper()} format" for suffix in _OTHER_FORMATS.split()
}
"""Unsupported image formats. They get an error, where other unknown files are skipped."""
_SYSTEM_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "Thumbs.db", "desktop.ini"}
_NUMBER = re.compile(r"([0-9]+)")
_NAMED_IN_A_NOTE = 3


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts 9 before 10."""
    parts = _NUMBER.split(name.casefold())  # text and numbers in turn
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def suffix_of(name: str) -> str:
    return splitext(name)[1].lower()


def list_images(root: Path, suffixes: Collection[str] = SUFFIXES) -> list[str]:
    """Paths below `root`, with `/` between folders, in natural order. Hidden and system files are left out."""
    images, _, dangling = _walk(root, suffixes)
    if dangling:  # it may have led to a whole folder of them
        raise dangling_link(root / dangling[0])
    return sorted(images, key=natural_key)


def list_photos(root: Path, more_suffixes: Collection[str] = ()) -> tuple[list[str], list[str]]:
    """Return the files that someone would expect to be dehazed, even if `read_photo` refuses them, and the others."""
    photos, others, dangling = _walk(root, {*SUFFIXES, *UNREADABLE, *more_suffixes})
    return sorted(photos + dangling, key=natural_key), sorted(others, key=natural_key)


def _walk(root: Path, suffixes: Collection[str]) -> tuple[list[str], list[str], list[str]]:
    """The files with one of `suffixes`, the other files, and the links that lead nowhere."""
    wanted: list[str] = []
    others: list[str] = []
    dangling: list[str] = []

    def visit(folder: Path, prefix: str, ancestors: set[Path]) -> None:
        if (real := folder.resolve()) in ancestors:  # a link back up
            return
        for entry in os.scandir(folder):
            if entry.name.startswith(".") or entry.name in _SYSTEM_NAMES:
                continue
            if entry.is_symlink() and not Path(entry).exists():
                dangling.append(prefix + entry.name)
            elif entry.is_dir():
                visit(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
            elif suffix_of(entry.name) in suffixes:
                wanted.append(prefix + entry.name)
            else:
                others.append(prefix + entry.name)

    try:
        visit(root, "", set())
    except OSError as error:
        raise CasdyfError(f"Cannot list {error.filename}: {error.strerror}.") from error
    return wanted, others, dangling


def dangling_link(path: Path) -> CasdyfError:
    return CasdyfError(f"{path} is a link to {path.readlink()}, which does not exist.")


def passed_over_note(files: Sequence[str | Path]) -> str:
    """One line that names the files which were left out, or nothing if there are none."""
    if not files:
        return ""
    names = ", ".join(map(str, files[:_NAMED_IN_A_NOTE]))
    if len(files) > _NAMED_IN_A_NOTE:
        names += f" and {len(files) - _NAMED_IN_A_NOTE} more"
    note = f"Skipped, as not in a supported format: {names}."
    return note.encode(errors="replace").decode()  # a file's name need not be valid Unicode


def with_suffixes(names: Sequence[str], suffixes: Sequence[str]) -> list[str]:
    """Changes each name's suffix. Where two names would collide, the new one is appended: `a.heic.jpg`."""
    wished = [splitext(name)[0] + suffix for name, suffix in zip(names, suffixes, strict=True)]
    uses = Counter(name.casefold() for name in wished)
    return [
        wish if wish == name or uses[wish.casefold()] == 1 else name + suffix
        for name, suffix, wish in zip(names, suffixes, wished, strict=True)
    ]


def png_names(names: Sequence[str]) -> list[str]:
    return with_suffixes(names, [".png"] * len(names))
