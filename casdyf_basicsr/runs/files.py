"""A run's checkpoints and training states on disk.

A step's checkpoint is written before its state, so a state always has one.
"""

from pathlib import Path
from typing import Any

from ..utils.errors import CasdyfError
from ..utils.files import PARTIAL_PREFIX
from ..weights import DamagedFileError, read_tensors


class RunFiles:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        self.models, self.states = self.root / "models", self.root / "training_states"

    def checkpoint(self, label: int | str) -> Path:
        return self.models / f"net_g_{label}.pth"

    def state(self, step: int) -> Path:
        return self.states / f"{step}.state"

    def saved_steps(self) -> list[int]:
        return sorted(int(path.stem) for path in self.states.glob("*.state") if path.stem.isdecimal())

    def newest_whole_state(self) -> tuple[Path | None, list[str]]:
        """And what is wrong with each newer one."""
        faults: list[str] = []
        for step in reversed(self.saved_steps()):
            try:
                read_state(self.state(step))
                return self.state(step), faults
            except DamagedFileError as error:
                faults.append(str(error))
        if faults:
            raise CasdyfError(f"No checkpoint in {self.root} can be resumed. {faults[0]}")
        return None, faults

    def prune(self, keep: int, up_to: int) -> None:
        """Later steps than `up_to` are damaged or left from another attempt, and don't count as kept."""
        for step in [step for step in self.saved_steps() if step <= up_to][:-keep]:
            self.state(step).unlink()
            self.checkpoint(step).unlink(missing_ok=True)

    def remove_partial_files(self) -> None:
        for path in self.root.rglob(f"{PARTIAL_PREFIX}*"):
            path.unlink()


def read_state(path: Path) -> dict[str, Any]:
    """The training state, with the path of its checkpoint under `checkpoint`. Both are checked to be whole."""
    state = read_tensors(path)
    if not isinstance(state.get("iter"), int) or "epoch" not in state:
        raise DamagedFileError(f"{path} is not a training state.")
    checkpoint = RunFiles(path.absolute().parent.parent).checkpoint(state["iter"])
    read_tensors(checkpoint)
    return state | {"checkpoint": checkpoint}
