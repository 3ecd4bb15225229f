"""A run's folder: its files, its lock, and moving it aside.

A step's checkpoints are written before its state, so a state always has them.
"""

import errno
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from ..utils import ranks
from ..utils.errors import CasdyfError
from ..utils.files import PARTIAL_PREFIX, replacing
from ..weights import DamagedFileError, locate, read_tensors

logger = logging.getLogger("basicsr")
Value = TypeVar("Value")


class RunFiles:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        self.models = self.root / "models"
        self.states = self.root / "training_states"

    def lock(self) -> None:
        """Keep other runs out of this folder, until `unlock` or the end of the process."""
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise CasdyfError(
                f"Another run is using {self.root}. Stop it, or give this one its own name: --force_yml name=OTHER."
            ) from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):  # some cluster file systems
                raise

    def unlock(self) -> None:
        self._lock.release(force=True)

    @cached_property
    def _lock(self) -> FileLock:
        # Beside the folder, which a new run renames. A soft lock would outlive a job that was killed on another node.
        return FileLock(self.root.with_name(f".{self.root.name}.lock"), thread_local=False, fallback_to_soft=False)

    def checkpoint(self, label: int | str, network: str = "g") -> Path:
        return self.models / f"net_{network}_{label}.pth"

    def checkpoints(self, step: int) -> dict[str, Path]:
        """The step's checkpoints that are there, by the names of their networks."""
        found = {path.name[4:].rpartition("_")[0]: path for path in self.models.glob(f"net_*_{step}.pth")}
        return {name: path for name, path in found.items() if not name.startswith("g_")}

    def state(self, step: int) -> Path:
        return self.states / f"{step}.state"

    def numbered(self, pattern: str) -> list[tuple[int, Path]]:
        """The files that match `pattern`, in which `#` is a step, by rising step."""
        numbered = re.compile(re.escape(Path(pattern).name).replace(r"\*", ".*").replace(r"\#", r"([0-9]+)"))
        found = ((numbered.fullmatch(path.name), path) for path in self.root.glob(pattern.replace("#", "*")))
        return sorted((int(match[1]), path) for match, path in found if match)

    def saved_steps(self) -> list[int]:
        return [step for step, _ in self.numbered("training_states/#.state")]

    def saved_after(self, step: int) -> list[Path]:
        """States, and the checkpoints of every network."""
        patterns = ("training_states/#.state", "models/net_*_#.pth")
        return [
            path
            for pattern in patterns
            for at, path in self.numbered(pattern)
            if at > step and not path.name.startswith("net_g_best")
        ]

    def prune(self, keep: int) -> None:
        for step in self.saved_steps()[:-keep]:
            self.state(step).unlink(missing_ok=True)
            for path in self.checkpoints(step).values():
                path.unlink(missing_ok=True)

    def remove_partial_files(self) -> None:
        for path in self.root.rglob(f"{PARTIAL_PREFIX}*"):
            path.unlink()


def read_state(path: Path, paths: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return a training state, with its run's `folder`, its `checkpoints` and facts about them. None may be damaged.

    If the state was copied out of its run, its checkpoints are beside it, or the options' `paths` name them.
    """
    state = read_tensors(path)
    if not isinstance(state.get("iter"), int) or "epoch" not in state:
        raise DamagedFileError(f"{path} is not a training state.")
    step = state["iter"]
    files = RunFiles(path.absolute().parent.parent)
    is_in_its_run = files.states == path.absolute().parent
    names = [key.removeprefix("update_") for key in state if key.startswith("update_")]
    if "update" not in state:  # BasicSR's models list none
        names = list(files.checkpoints(step)) if is_in_its_run else []
    if is_in_its_run:
        checkpoints = {name: files.checkpoint(step, name) for name in ("g", *names)}
    else:
        checkpoints = {name: _checkpoint_of_copy(path, state, name, paths or {}) for name in ("g", *names)}
    saved = {name: read_tensors(checkpoint) for name, checkpoint in checkpoints.items()}
    trained = (saved[name] for name in saved if state.get(f"update_{name}", True))
    has_batch_norm = any(
        name.endswith("running_mean") for checkpoint in trained for name in checkpoint.get("params", ())
    )
    return state | {
        "folder": files.root if checkpoints["g"].parent == files.models else path.absolute().parent,
        "checkpoints": checkpoints,
        "network": saved["g"].get("network"),
        "has_batch_norm": has_batch_norm,
    }


def _checkpoint_of_copy(path: Path, state: dict[str, Any], network: str, paths: Mapping[str, Any]) -> Path:
    step = state["iter"]
    usual = RunFiles(path.absolute().parent.parent).checkpoint(step, network)
    if (beside := path.with_name(usual.name)).exists():
        return beside
    key = f"pretrain_network_{network}"
    if paths.get(key) and (named := locate(paths[key])).exists():
        is_frozen = state.get(f"update_{network}") == {}
        unrecorded = None if "update" in state else step  # BasicSR's checkpoints don't say their step
        if is_frozen or read_tensors(named).get("iter", unrecorded) == step:
            return named
    if usual.exists():
        return usual
    raise CasdyfError(
        f"{path} needs network_{network}'s checkpoint of step {step}. Put {usual.name} beside it, or name that file in "
        f"path.{key}."
    )


def archive(folder: Path) -> None:
    """Move `folder` aside, if it is there."""
    if os.path.lexists(folder):
        logger.warning(f"The earlier {folder} is now {folder.rename(archive_name(folder)).name}, beside it.")


def archive_name(folder: Path) -> Path:
    """BasicSR's name for a folder that was moved aside."""
    return unused(folder.with_name(f"{folder.name}_archived_{time.strftime('%Y%m%d_%H%M%S')}"), "")


def unused(stem: Path, suffix: str) -> Path:
    """`stem` with `suffix`, and with a number between them if that name is taken."""
    paths = (Path(f"{stem}{f'_{number}' if number > 1 else ''}{suffix}") for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def copy_file(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        shutil.copyfile(source, partial)


def on_first_rank(job: Callable[[], Value]) -> Value:
    """Run `job` on rank 0. Every rank waits for it, and gets its result or its error."""
    outcome: Any = None
    if ranks.rank() == 0:
        try:
            outcome = job()
        except CasdyfError as error:
            outcome = error
        except OSError as error:
            outcome = CasdyfError(f"Cannot change {error.filename}: {error.strerror}.")
    outcome = ranks.gather(outcome)[0]
    if isinstance(outcome, CasdyfError):
        raise outcome
    return outcome
