"""What a network's authors' code computes on seeded weights. scripts/record_reference.py writes these files."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).with_name("references")


@dataclass(frozen=True)
class Inputs:
    """All that it takes to give another implementation the same weights and image."""

    layout: dict[str, list[int]]
    """The shape of each tensor in the authors' state dict. An unused one may have the shape [1], to save memory."""
    shared: dict[str, str]
    """For tensors that several layers share: each of their names, and the one name that seeds them all."""
    gain: float
    """It scales the weights. It is raised until the innermost layers show in a result that stays below about 10."""
    height: int
    width: int


@dataclass(frozen=True)
class Reference:
    inputs: Inputs
    step: int
    result: np.ndarray
    """Every `step`-th row and column of the result, in [0, 1] but not clamped. It was computed in float32 on a CPU."""

    def write(self, path: Path) -> None:
        description = json.dumps({"inputs": vars(self.inputs), "step": self.step})
        np.savez_compressed(path, description=np.frombuffer(description.encode(), np.uint8), result=self.result)


def read_reference(case: str) -> Reference:
    with np.load(FOLDER / f"{case}.npz") as file:
        description = json.loads(file["description"].tobytes())
        return Reference(Inputs(**description["inputs"]), description["step"], file["result"])
