"""Saving a network with its settings, and rebuilding it from our files, stock BasicSR's or the authors'."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ..archs import NETWORKS, adapt, bare, declared
from ..utils.checked import check
from ..utils.errors import CasdyfError, one_line
from ..utils.files import write_atomically
from ..utils.registries import arguments_of, lookup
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
    network = open_network(path).network
    return (adapt(network) if hasattr(network, "contract") else network).to(device).eval()


@dataclass(frozen=True)
class Opened:
    network: nn.Module
    """The module as its class builds it. `adapt` makes it keep its contract."""
    section: dict[str, Any]
    """The `network_g` section that built it."""
    unloaded: list[str]
    """The tensors that the file didn't cover."""


def open_network(
    source: str | Path, section: Mapping[str, Any] | None = None, key: str | None = None, strict: bool = True
) -> Opened:
    """Build the network that `source` holds and load its weights. `section` says which it is, if the file doesn't."""
    checkpoint = read_checkpoint(Path(source).expanduser(), key)
    at = "network_g" if section else f"{source}: network"
    section = section or checkpoint.network
    if section is None:
        raise CasdyfError(f"{source} does not say which network it holds: add network_g to the options.")
    network = build_network(section, at)
    return Opened(network, describe(network, section), load_weights(network, checkpoint, strict))


def architecture(name: object, at: str = "network_g") -> type[nn.Module]:
    return NETWORKS[name] if isinstance(name, str) and name in NETWORKS else lookup("ARCH", name, at)


def build_network(section: Mapping[str, Any], at: str = "network_g") -> nn.Module:
    kind, arguments = architecture(section.get("type"), at), arguments_of(section)
    if schema := declared(kind).settings:
        check(schema, arguments, at)
    try:
        return kind(**arguments)
    except (TypeError, ValueError) as error:
        raise CasdyfError(f"{at}: {one_line(error)}") from error


def describe(network: nn.Module, section: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The section that builds `network`. Declared defaults are spelt out, so that a file never depends on them."""
    module: Any = bare(network)
    if type(module) in NETWORKS.values() and declared(module).settings:
        return {"type": type(module).__name__, **module.settings.model_dump(mode="json")}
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
        weights = dict(declared(network).convert(weights))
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
        for name, tensor in bare(network).state_dict().items()
    }


def _infer_network(weights: Mapping[str, Tensor]) -> dict[str, Any] | None:
    for name, network in NETWORKS.items():
        if (settings := network.contract.recognise(weights)) is not None:
            return {"type": name, **settings}
    return None
