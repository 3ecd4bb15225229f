"""One live run for each name: a second would move the first one's folder aside, or write over its checkpoints.

POSIX record locks end with their process, even on SIGKILL. Unlike flock's, they don't pass to the loader's workers.
"""

import os
from contextlib import ExitStack
from pathlib import Path

from ..utils import ranks
from ..utils.errors import CasdyfError

_held = ExitStack()


def claim(root: Path) -> None:
    """For all ranks, until `release` or the end of the process."""
    release()
    if fault := ranks.gather(_lock(root) if ranks.rank() == 0 else None)[0]:
        raise CasdyfError(fault)


def release() -> None:
    _held.close()


def _lock(root: Path) -> str | None:
    path = root.with_name(f".{root.name}.lock")  # beside the folder, which a new run renames
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = _held.enter_context(path.open("ab"))
    except OSError as error:
        return f"Cannot write {path}: {error.strerror}."
    try:
        os.lockf(file.fileno(), os.F_TLOCK, 0)
    except (BlockingIOError, PermissionError):
        return f"Another run is using {root}. Stop it, or give this one its own name: --force_yml name=OTHER."
    except (OSError, AttributeError):
        pass  # Windows and some cluster file systems have no such locks, and runs must still start there
    return None
