"""Writing a trained network for other programs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from ..archs import declared
from ..utils.errors import CasdyfError
from ..utils.files import refuse_to_replace
from .checkpoints import save_safetensors
from .networks import open_network
from .storage import write_tensors
from .to_onnx import write_onnx


def export(
    source: str | Path,
    target: Path,
    overwrite: bool = False,
    network: Mapping[str, Any] | None = None,
    size: tuple[int, int] | None = None,
    batch: int | None = None,
    strength: bool = False,
    float16: bool = False,
) -> str:
    """Write `source` in the format of `target`'s extension. Return a line that says what was written."""
    kind = target.suffix.lower()
    if kind not in (".safetensors", ".onnx", ".pkl"):
        raise CasdyfError(f"{target} must end in .safetensors, .onnx, or .pkl for the authors' layout.")
    if (size or batch) and kind != ".onnx":
        raise CasdyfError(f"--height, --width and --batch are for ONNX. {target} would take any size.")
    if (strength or float16) and kind != ".onnx":
        raise CasdyfError(f"--strength-input and --float16 are for ONNX, which {target} is not.")
    opened = open_network(source, network)
    if target.exists() and target.samefile(opened.path):
        raise CasdyfError(f"{target} is the input, and is never overwritten.")
    refuse_to_replace([target], overwrite)
    if kind == ".onnx":
        return f"Wrote {target}. {write_onnx(opened.network, target, size, batch, strength, float16)}"
    if kind == ".pkl":
        write_tensors(_for_its_authors(opened.network, opened.path), target)
        return f"Wrote {target}, in the authors' layout."
    save_safetensors(target, opened.network, opened.section)
    return f"Wrote {target}."


def _for_its_authors(network: nn.Module, path: Path) -> dict[str, Any]:
    contract = declared(network)
    try:
        if contract.to_authors is None:
            raise ValueError("its contract has none")
        if contract.normalisation:
            raise ValueError("theirs has no place for the mean and std that it was trained with")
        return contract.to_authors(network)
    except ValueError as error:
        raise CasdyfError(f"{path} holds a network for which the authors have no layout: {error}.") from error
