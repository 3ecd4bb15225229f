"""Writing a network as an ONNX model, which is kept only if it gives PyTorch's result."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..archs import adapt
from ..utils.errors import CasdyfError, one_line
from ..utils.files import replacing
from ..utils.modes import evaluating

TOLERANCE = 1e-4
_AXES = ("batch", "channels", "height", "width")
_TRACED_SHAPE = (2, 3, 77, 91)  # PyTorch would take a batch of 1 for a fixed one
_CHECKED_SHAPES = [(1, 3, 64, 64), (1, 3, 96, 160), (3, 3, 37, 51)]


def write_onnx(
    network: nn.Module, target: Path, size: tuple[int, int] | None = None, batch: int | None = None
) -> float:
    """Write `network`, which is on the CPU, and return onnxruntime's largest difference from it.

    The model takes any batch and size. `size` (height, width) fixes every axis, with a batch of 1 unless given.
    """
    if not all(find_spec(package) for package in ("onnx", "onnxruntime", "onnxscript")):
        raise CasdyfError('ONNX export needs its extra: run pip install ".[onnx]" in the project\'s folder.')
    fixed = (batch or 1, 3, *size) if size else (batch, 3, None, None)
    network = adapt(network)
    with evaluating(network), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = _traced(network, fixed)
        _tidy(program.model, fixed)
        with replacing(target) as partial:
            program.save(partial, external_data=False)
            difference = _largest_difference(network, partial, {_filled(fixed, shape) for shape in _CHECKED_SHAPES})
            if not difference <= TOLERANCE:
                raise CasdyfError(f"{target} was not kept: onnxruntime is off by {difference:.1e}.")
    return difference


def _filled(fixed: tuple[Any, ...], others: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(length or other for length, other in zip(fixed, others, strict=True))


def _traced(network: nn.Module, fixed: tuple[int | None, ...]) -> Any:
    free = {axis: torch.export.Dim.DYNAMIC for axis, length in enumerate(fixed) if length is None}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        return torch.onnx.export(
            network,
            (torch.rand(_filled(fixed, _TRACED_SHAPE)),),
            input_names=["hazy"],
            output_names=["dehazed"],
            dynamic_shapes=(free,) if free else None,
            dynamo=True,
            optimize=False,  # its rewriting rules take minutes, and runtimes have their own
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        advice = " It may work at a fixed size: pass --height and --width." if free else ""
        raise CasdyfError(
            f"PyTorch cannot export this network: {one_line(error.__cause__ or error)}.{advice}"
        ) from error


def _tidy(model: Any, fixed: tuple[int | None, ...]) -> None:
    from onnxscript import ir, optimizer

    if None not in fixed:  # the arithmetic on shapes becomes constants
        optimizer.fold_constants(model, onnx_shape_inference=True)
        optimizer.remove_unused_nodes(model)
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the user's paths
    for value in (*model.graph.inputs, *model.graph.outputs):
        value.shape = ir.Shape(_filled(fixed, _AXES))


def _largest_difference(network: nn.Module, path: Path, shapes: set[tuple[int, ...]]) -> float:
    import onnxruntime

    differences = []
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for shape in shapes:
        hazy = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        differences.append((torch.from_numpy(session.run(None, {"hazy": hazy.numpy()})[0]) - network(hazy)).abs().max())
    return torch.stack(differences).max().item()
