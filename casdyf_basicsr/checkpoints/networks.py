"""Saving a network with its settings, and rebuilding it from our files, stock BasicSR's or the authors'."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ..archs import CasDyFNet, authors
from ..archs.settings import Settings
from ..checked import check
from ..errors import CasdyfError, one_line
from ..files import write_atomically
from ..registries import arguments_of, lookup
from .storage import FORMAT_VERSION, read_tensors, write_tensors

_WEIGHT_KEYS = ("params_ema", "params", "model", "state_dict")  # a run with an EMA validates the EMA


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    weights: dict[str, Tensor]
    network: dict[str, Any] | None
    """The `network_g` section that builds it, if the file tells."""


def load_network(path: str | Path, device: str | torch.device = "cpu") -> nn.Module:
    """The network stored at `path`, in eval mode."""
    checkpoint = read_checkpoint(Path(path).expanduser())
    if checkpoint.network is None:
        raise CasdyfError(f"{path} holds another network: it is not CasDyF-Net, and DehazeModel did not save it.")
    network = build_network(checkpoint.network, at=f"{path}: network")
    load_weights(network, checkpoint)
    return network.to(device).eval()


def build_network(section: Mapping[str, Any], at: str = "network_g") -> nn.Module:
    if section.get("type") == CasDyFNet.__name__:
        return CasDyFNet(**check(Settings, arguments_of(section), at).model_dump())
    architecture = lookup("ARCH", section.get("type"), at)
    try:
        return architecture(**arguments_of(section))
    except (TypeError, ValueError) as error:
        raise CasdyfError(f"{at}: {one_line(error)}") from error


def describe(network: nn.Module, section: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """CasDyF-Net's defaults are spelt out, so that a file never depends on them."""
    if type(network) is CasDyFNet:
        return {"type": CasDyFNet.__name__, **network.settings.model_dump()}
    return json.loads(json.dumps(section))


def read_checkpoint(path: Path, key: str | None = None) -> Checkpoint:
    """`key` picks among the sets of weights. As in BasicSR, `params_ema` falls back to `params`."""
    content = read_tensors(path)
    if key is not None and key not in content and key not in _WEIGHT_KEYS:
        raise CasdyfError(f"{path} has no weights under {key!r}.")
    weights = next((content[name] for name in (key, *_WEIGHT_KEYS) if name in content), content)
    if not isinstance(weights, dict) or not weights or not all(isinstance(x, Tensor) for x in weights.values()):
        raise CasdyfError(f"{path} holds no network weights.")
    weights = {str(name).removeprefix("module."): tensor for name, tensor in weights.items()}
    section = content.get("network")
    return Checkpoint(path, weights, section if isinstance(section, dict) else _infer_network(weights))


def load_weights(network: nn.Module, checkpoint: Checkpoint, strict: bool = True) -> list[str]:
    """Returns the tensors that were left as they were, which only `strict=False` allows."""
    weights, wanted = checkpoint.weights, network.state_dict()
    try:
        if isinstance(network, CasDyFNet) and authors.is_authors_layout(weights):
            theirs = CasDyFNet(**authors.authors_settings(weights))
            weights = authors.from_authors(weights, theirs.state_dict())
        fitting = {name: x for name, x in weights.items() if name in wanted and x.shape == wanted[name].shape}
        misfits = sorted((wanted.keys() | weights.keys()) - fitting.keys())
        if misfits and (strict or not fitting):
            raise ValueError(f"{len(misfits)} tensors are missing, unexpected or of another shape, {misfits[0]} first")
    except ValueError as error:
        holds = f" It holds {checkpoint.network}." if checkpoint.network else ""
        raise CasdyfError(
            f"{checkpoint.path} does not fit {type(network).__name__}: {one_line(error)}.{holds}"
        ) from None
    for name, tensor in fitting.items():
        if not tensor.isfinite().all():
            raise CasdyfError(f"{checkpoint.path} holds NaN or infinite values, in {name}.")
    network.load_state_dict(fitting, strict=False)
    return sorted(wanted.keys() - fitting.keys())


def save_checkpoint(
    path: Path, network: nn.Module, section: Mapping[str, Any] | None = None, ema: nn.Module | None = None, **notes: Any
) -> None:
    content = {"format_version": FORMAT_VERSION, "network": describe(network, section), "params": _weights(network)}
    if ema is not None:
        content["params_ema"] = _weights(ema)
    write_tensors(content | notes, path)


def save_safetensors(path: Path, network: nn.Module, section: Mapping[str, Any] | None) -> None:
    metadata = {"format_version": json.dumps(FORMAT_VERSION), "network": json.dumps(describe(network, section))}
    write_atomically(path, safetensors.torch.save(_weights(network), metadata))


def _weights(network: nn.Module) -> dict[str, Tensor]:
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in network.state_dict().items()
    }


def _infer_network(weights: Mapping[str, Tensor]) -> dict[str, Any] | None:
    """CasDyF-Net's settings from its tensors, for files that the authors' code or stock SRModel saved."""
    if authors.is_authors_layout(weights):
        return {"type": CasDyFNet.__name__, **authors.authors_settings(weights)}
    if "stem.weight" not in weights or "encoders.0.mix.dilated.weight" not in weights:
        return None
    block = "\n".join(name for name in weights if name.startswith("encoders.0."))

    def first_seen(marks: dict[str, str], otherwise: str) -> str:
        return next((setting for mark, setting in marks.items() if re.search(mark, block)), otherwise)

    refiners = r"branching\.(?:refine|levels\.0)\.(\d+)\."
    return {
        "type": CasDyFNet.__name__,
        "width": len(weights["stem.weight"]),
        "num_rmb": len(set(re.findall(refiners, block))),
        "refiner": first_seen({refiners + "first": "rb", refiners + "dense": "rdb", refiners + "far": "dlk"}, "rmb"),
        "branching": first_seen({r"0\.kernels": "dynamic", r"0\.filter": "conv", "to_branches": "resolution"}, "split"),
        "local_fusion": "local_fusion" in block,
        "global_fusion": "global_fusion" in block,
    }
