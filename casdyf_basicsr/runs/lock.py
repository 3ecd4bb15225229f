"""One live run for each name: a second would move the first one's folder aside, or write over its checkpoints.

POSIX record locks end with their process, even on SIGKILL. Unlike flock's, they don't pass to the loader's workers.
"""

import os
from contextlib import ExitStack
from pathlib import Path

from ..utils.errors import CasdyfError
from .files import on_first_rank

_held = ExitStack()


def claim(root: Path) -> None:
    """For all ranks, until `release` or the end of the process."""
    release()
    on_first_rank(lambda: _lock(root))


def release() -> None:
    _held.close()


def _lock(root: Path) -> None:
    path = root.with_name(f".{root.name}.lock")  # beside the folder, which a new run renames
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = _held.enter_context(path.open("ab"))
    except OSError as error:
        raise CasdyfError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        os.lockf(file.fileno(), os.F_TLOCK, 0)
    except (BlockingIOError, PermissionError):
        raise CasdyfError(
            f"Another run is using {root}. Stop it, or give this one its own name: --force_yml name=OTHER."
        ) from None
    except (OSError, AttributeError):
        pass  # Windows and some cluster file systems have no such locks, and runs must still start there
