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
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".jfif": "JPEG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
    ".bmp": "BMP",
}
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_NUMBER = re.compile(r"([0-9]+)")


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts 9 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(name.casefold()))], name


def list_images(root: Path, suffixes: Collection[str] = SUFFIXES) -> list[str]:
    """Paths below `root`, with `/` between folders, in natural order. Hidden and system files are left out."""
    names: list[str] = []

    def visit(folder: Path, prefix: str, ancestors: set[Path]) -> None:
        if (real := folder.resolve()) in ancestors:  # a link back up
            return
        for entry in os.scandir(folder):
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if entry.is_dir():
                visit(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
            elif splitext(entry.name)[1].lower() in suffixes:
                names.append(prefix + entry.name)

    try:
        visit(root, "", set())
    except OSError as error:
        raise CasdyfError(f"Cannot list {error.filename}: {error.strerror}.") from error
    return sorted(names, key=natural_key)


def png_names(names: Sequence[str]) -> list[str]:
    """`a.jpg` becomes `a.png`; beside an `a.png` of its own, `a.jpg.png`."""
    stems = [splitext(name)[0] for name in names]
    uses = Counter(stem.casefold() for stem in stems)
    return [
        f"{stem}.png" if uses[stem.casefold()] == 1 or name == f"{stem}.png" else f"{name}.png"
        for name, stem in zip(names, stems, strict=True)
    ]
