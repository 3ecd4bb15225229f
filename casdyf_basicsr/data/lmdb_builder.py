"""Building an LMDB in BasicSR's format."""

import shutil
from itertools import islice
from pathlib import Path
from uuid import uuid4

import lmdb

from ..images import decode
from ..utils.errors import CasdyfError, one_line
from ..utils.files import PARTIAL_PREFIX
from .sources import META_FILE, Source, for_each, lmdb_key, open_source

_FILES_PER_COMMIT = 64
_MAX_KEY_BYTES = 511
_SLACK_PER_FILE = 2**16  # pages are up to this large


def build_lmdb(folder: Path, target: Path) -> int:
    """Store each image as it is on disk, after checking that it decodes. Return their number."""
    if target.suffix != ".lmdb":
        raise CasdyfError(f"{target} must end in .lmdb, as BasicSR requires.")
    if target.exists():
        raise CasdyfError(f"{target} already exists. Remove it or choose another name.")
    source = open_source(folder)
    _check_keys(source)
    partial = target.with_name(f"{PARTIAL_PREFIX}{uuid4().hex}")
    try:
        partial.mkdir(parents=True)
        _fill(partial, source)
        partial.rename(target)
    except (OSError, lmdb.Error) as error:
        raise CasdyfError(f"Cannot build {target}: {one_line(error)}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return len(source.names)


def _check_keys(source: Source) -> None:
    """Refuse names that can't be keys, or that would share one."""
    owners: dict[bytes, str] = {}
    for name in source.names:
        key = lmdb_key(name)
        if len(key) > _MAX_KEY_BYTES or "\n" in name or "\r" in name:
            raise CasdyfError(f"{source.path(name)!r} can't be an LMDB key: it is too long or holds a line break.")
        if owners.setdefault(key, name) != name:
            raise CasdyfError(f"{source.path(owners[key])} and {name} differ only in their extension. Rename one.")


def _fill(folder: Path, source: Source) -> None:
    def load(name: str) -> tuple[bytes, str]:
        content = source.content(name)
        height, width, channels = decode(content, source.path(name)).colour.shape
        return content, f"{name} ({height},{width},{channels}) 1\n"

    size = 2**24 + sum((source.root / name).stat().st_size + _SLACK_PER_FILE for name in source.names)
    lines = []
    loaded = for_each(load, source.names, f"Storing {len(source.names)} images")
    with lmdb.open(str(folder), map_size=size, sync=False) as database:
        while files := list(islice(loaded, _FILES_PER_COMMIT)):
            with database.begin(write=True) as transaction:
                for name, (content, line) in files:
                    transaction.put(lmdb_key(name), content)
                    lines.append(line)
        database.sync(True)
    (folder / META_FILE).write_text("".join(lines), "utf-8", "surrogateescape")
