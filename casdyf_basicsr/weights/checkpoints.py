"""A network's weights in a file: ours, stock BasicSR's, or as other people's training scripts leave them."""

import copy
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import FiniteFloat, PositiveFloat, TypeAdapter, ValidationError
from torch import Tensor, nn

from ..archs import bare, declared
from ..utils.errors import CasdyfError, one_line
from ..utils.files import write_atomically
from . import limits, probe
from .building import Section, describe
from .storage import FORMAT_VERSION, read_tensors, write_tensors

NAMES = {name: Path(__file__).with_name(f"{name}.safetensors") for name in ("photo", "indoor", "indoor_full")}
# A run with an EMA validates the EMA, so that comes first.
_WEIGHT_KEYS = ("params_ema", "params-ema", "params", "model", "state_dict", "model_state_dict", "net")
_PROBES = {"params": "probe", "params_ema": "probe_ema"}
_WRAPPERS = ("module.", "netG.")  # DataParallel's, and that of pix2pix-style trainers
_PROFILER_BUFFER = re.compile(r"(^|\.)total_(ops|params)$")  # thop leaves these behind
_NORMALISATION: TypeAdapter[Any] = TypeAdapter(
    tuple[tuple[FiniteFloat, FiniteFloat, FiniteFloat], tuple[PositiveFloat, PositiveFloat, PositiveFloat]] | None
)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    key: str | None
    """The key that the weights were under. None for a bare state dict."""
    weights: dict[str, Tensor]
    network: Section | None
    """The `network_g` section that it was saved with, if the file records one."""
    normalisation: tuple[Sequence[float], Sequence[float]] | None
    """The `mean` and `std` of the data set that it was trained on, if that had any."""
    probe: Any = None
    """What these weights computed when they were saved, if the file records it."""


def is_built_in(source: str | Path, names: Collection[str]) -> bool:
    """Return whether `source` is one of `names`. Raise if a file here has that name too."""
    if str(source) in names and Path(source).is_file():
        raise CasdyfError(
            f"{source} is both a file here and a built-in name. Write ./{source} for the file, or rename it."
        )
    return str(source) in names


def locate(source: str | Path) -> Path:
    """Return the file that `source` means: a path, or the name of shipped weights."""
    return NAMES[str(source)] if is_built_in(source, NAMES) else Path(source).expanduser()


def read_checkpoint(source: str | Path, key: str | None = None) -> Checkpoint:
    """Read one state dict, which `key` may choose. As in BasicSR, `params_ema` falls back to `params`."""
    path = locate(source)
    content = read_tensors(path)
    if key is not None and key not in content and key not in _WEIGHT_KEYS:
        raise CasdyfError(f"{path} has no weights under {key!r}.")
    sets = [name for name, value in content.items() if _is_state_dict(value)]
    key = next((name for name in (key, *_WEIGHT_KEYS) if name in sets), sets[0] if len(sets) == 1 else None)
    weights = content if key is None else content[key]
    if not _is_state_dict(weights):
        choice = f" under a usual key. Set path.param_key_g to one of {sets}" if sets else ""
        raise CasdyfError(f"{path} holds no network weights{choice}.")
    weights = {plain: weights[name] for plain, name in _by_plain_name(weights).items()}
    limits.check_tensors(weights, path)
    section = content.get("network")
    if not isinstance(section, dict) or not isinstance(section.get("type"), str):
        return Checkpoint(path, key, weights, None, None)
    limits.check_plain(section, path)
    try:
        normalisation = _NORMALISATION.validate_python(content.get("normalisation"))
    except ValidationError:
        raise CasdyfError(f"{path} must record its normalisation as 3 means and 3 deviations above 0.") from None
    return Checkpoint(path, key, weights, section, normalisation, content.get(_PROBES.get(key or "", "")))


def load_weights(network: nn.Module, checkpoint: Checkpoint, strict: bool = True) -> list[str]:
    """Load `checkpoint` into `network`. Return the missing keys, which only `strict=False` allows."""
    state = bare(network).state_dict()
    names = _by_plain_name(state)
    try:
        weights = declared(network).convert(checkpoint.weights)
        fitting = {name: x for name, x in weights.items() if name in names and x.shape == state[names[name]].shape}
        # Files from before PyTorch 0.4.1 lack BatchNorm's counter, which no result depends on.
        unloaded = sorted(name for name in names.keys() - fitting.keys() if not name.endswith("num_batches_tracked"))
        misfits = sorted({*unloaded, *weights.keys() - fitting.keys()})
        if misfits and (strict or not fitting):
            raise ValueError(f"{len(misfits)} tensors are missing, unexpected or of another shape, {misfits[0]} first")
    except ValueError as error:
        holds = f" It holds {checkpoint.network}." if checkpoint.network else ""
        raise CasdyfError(
            f"{checkpoint.path} does not fit {type(bare(network)).__name__}: {one_line(error)}.{holds}"
        ) from None
    refuse_non_finite(fitting, checkpoint.path)
    bare(network).load_state_dict({names[name]: x for name, x in fitting.items()}, strict=False)
    return unloaded


def refuse_non_finite(weights: Mapping[str, Tensor], path: Path) -> None:
    for name, tensor in weights.items():
        if not tensor.isfinite().all():
            raise CasdyfError(f"{path} holds NaN or infinite values, in {name}.")


def save_checkpoint(
    path: Path, network: nn.Module, section: Mapping[str, Any] | None = None, ema: nn.Module | None = None, **notes: Any
) -> None:
    content = {**_record(network, section), "params": _weights(network)}
    if ema is not None:
        content |= {"params_ema": _weights(ema), "probe_ema": probe.record(ema)}
    write_tensors(content | notes, path)


def save_safetensors(path: Path, network: nn.Module, section: Mapping[str, Any] | None, float16: bool = False) -> None:
    """Write one network. `float16` rounds its weight matrices, but no bias or statistic, which may be tiny."""
    weights = _weights(network)
    if float16:
        weights |= {name: x.half() for name, x in weights.items() if x.ndim > 1 and x.is_floating_point()}
        refuse_non_finite(weights, path)
        network = copy.deepcopy(network)  # the file records what the rounded weights compute
        bare(network).load_state_dict(weights)
    metadata = {name: json.dumps(value) for name, value in _record(network, section).items()}
    write_atomically(path, safetensors.torch.save(weights, metadata))


def _record(network: nn.Module, section: Mapping[str, Any] | None) -> dict[str, Any]:
    record: dict[str, Any] = {"format_version": FORMAT_VERSION, "network": describe(network, section)}
    record["probe"] = probe.record(network)
    if normalisation := declared(network).normalisation:
        record["normalisation"] = [[float(x) for x in values] for values in normalisation]
    return record


def _weights(network: nn.Module) -> dict[str, Tensor]:
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in bare(network).state_dict().items()
    }


def _is_state_dict(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and bool(value)
        and all(isinstance(name, str) and isinstance(x, Tensor) for name, x in value.items())
    )


def _by_plain_name(names: Iterable[str]) -> dict[str, str]:
    """Index state dict keys by what they would be without wrappers, `torch.compile` and profilers."""
    plain = {name.replace("_orig_mod.", ""): name for name in names if not _PROFILER_BUFFER.search(name)}
    for wrapper in _WRAPPERS:
        if all(name.startswith(wrapper) for name in plain):
            plain = {name.removeprefix(wrapper): stored for name, stored in plain.items()}
    return plain
