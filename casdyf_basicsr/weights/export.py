"""Writing a trained network for other programs."""

import logging
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import nn

from ..archs import declared
from ..utils.errors import CasdyfError, one_line
from ..utils.files import refuse_to_replace, replacing
from .checkpoints import save_safetensors
from .networks import load_network, open_network
from .storage import write_tensors

ONNX_TOLERANCE = 1e-4
_ONNX_CHECK_SIZES = [(64, 64), (96, 160), (37, 51)]


def export(weights: Path, target: Path, overwrite: bool = False) -> str:
    """The extension of `target` picks the format. Returns a line that says what was written."""
    writers: dict[str, Callable[[nn.Module, Path, Path], str]] = {
        ".safetensors": _write_safetensors,
        ".onnx": _write_onnx,
        ".pkl": _write_authors,
    }
    if target.suffix not in writers:
        raise CasdyfError(f"{target} must end in .safetensors, .onnx, or .pkl for the authors' layout.")
    network = load_network(weights)
    if target.exists() and target.samefile(weights):
        raise CasdyfError(f"{target} is the input, and is never overwritten.")
    refuse_to_replace([target], overwrite)
    return writers[target.suffix](network, weights, target)


def _write_safetensors(network: nn.Module, weights: Path, target: Path) -> str:
    save_safetensors(target, network, open_network(weights).section)
    return f"Wrote {target}."


def _write_authors(network: nn.Module, weights: Path, target: Path) -> str:
    to_authors = declared(network).to_authors
    try:
        if to_authors is None:
            raise ValueError("its contract has none")
        write_tensors(to_authors(network), target)
    except ValueError as error:
        raise CasdyfError(f"{weights} holds a network for which the authors have no layout: {error}.") from error
    return f"Wrote {target}, in the authors' layout."


def _write_onnx(network: nn.Module, weights: Path, target: Path) -> str:
    if not all(find_spec(package) for package in ("onnx", "onnxruntime", "onnxscript")):
        raise CasdyfError('ONNX export needs its extra: run pip install ".[onnx]" in the project\'s folder.')
    import onnxruntime

    free = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with replacing(target) as partial, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        try:
            torch.onnx.export(
                network, (torch.rand(1, 3, 77, 91),), partial, input_names=["hazy"], output_names=["dehazed"],
                dynamic_shapes=(free,), dynamo=True, external_data=False, optimize=False, verbose=False,
            )  # fmt: skip
        except torch.onnx.OnnxExporterError as error:
            raise CasdyfError(f"PyTorch cannot export {weights} with a free size: {one_line(error)}") from error
        session = onnxruntime.InferenceSession(partial, providers=["CPUExecutionProvider"])
        worst = 0.0
        for size in _ONNX_CHECK_SIZES:
            hazy = torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0))
            difference = (torch.from_numpy(session.run(None, {"hazy": hazy.numpy()})[0]) - network(hazy)).abs().max()
            if not difference <= ONNX_TOLERANCE:
                raise CasdyfError(f"{target} was not kept: at {size}, onnxruntime is off by {difference:.1e}.")
            worst = max(worst, difference.item())
    return f"Wrote {target}. At {len(_ONNX_CHECK_SIZES)} sizes, onnxruntime is within {worst:.1e} of PyTorch."
