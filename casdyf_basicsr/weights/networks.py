"""The one way to open a trained network, for every command."""

import json
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import torch
from torch import nn

from ..archs import Contract, adapt, declared, set_normalisation
from ..archs.dark_channel import DarkChannelPrior
from ..archs.levels import AutoLevels
from ..archs.spec import Weights
from ..archs.through_spandrel import Spandrel, spandrel_knows
from ..utils.errors import CasdyfError, one_line
from ..utils.registries import arguments_of
from . import limits, probe
from .building import SPANDREL, Section, architecture, build_network, describe, recognise, with_defaults
from .checkpoints import Checkpoint, complete_older_ema, is_built_in, load_as_stored, read_checkpoint, refuse_non_finite
from .defaults import pytorchs_defaults
from .from_onnx import OnnxNetwork, is_onnx
from .prefixes import unwrapped

logger = logging.getLogger("basicsr")
BASELINES: dict[str, type[nn.Module]] = {"dcp": DarkChannelPrior, "levels": AutoLevels}
"""The methods that need no weights, by name."""
_SET_OF_WORD = {"indoor": "its", "outdoor": "ots"}


@dataclass(frozen=True)
class Opened:
    network: nn.Module
    """The module as its class builds it. `adapt` makes it keep its contract."""
    section: Section
    """The whole `network_g` section that built it, with what the file added. Save this one with it."""
    unloaded: list[str]
    """The keys that the file did not fill."""
    path: Path
    key: str | None
    """The key that the weights were under, such as `params_ema`."""


def load_network(
    path: str | Path, device: str | torch.device = "cpu", network: str | Mapping[str, Any] | None = None
) -> nn.Module:
    """Load the network stored at `path`, in eval mode. As a new module does, it has PyTorch's default dtype.

    `path` may also be the shipped `photo`, `indoor` or `indoor_full`, or the baseline `dcp` or `levels`.
    An `.onnx` file runs in onnxruntime, on the CPU.
    `network` says which network the file holds, if the file doesn't: a registered name, or a mapping like `network_g`.
    """
    if is_built_in(path, BASELINES):
        if network is not None:
            raise CasdyfError(f"{path} is a method without weights, so there is no network to name.")
        return BASELINES[str(path)]().eval()
    if is_onnx(path) and network is None:
        return OnnxNetwork(path)
    dtype = torch.get_default_dtype()
    with pytorchs_defaults():
        module = open_network(path, network).network
        if isinstance(getattr(module, "contract", None), Contract):
            module = adapt(module)
        if dtype != torch.float32:
            module.to(dtype)
        return module.to(device).eval()


@pytorchs_defaults()
def open_network(
    source: str | Path,
    section: str | Mapping[str, Any] | None = None,
    key: str | None = None,
    strict: bool = True,
    at: str = "network_g",
    code_may_differ: bool = False,
) -> Opened:
    """Build the network that `source` holds, in float32 on the CPU, and load its weights.

    `section` says which network it is, and the file fills in what that leaves out. Unless `strict` is off, the two must
    agree, every tensor must fit, and the network must compute what it did when it was saved.
    """
    if is_onnx(source):
        raise CasdyfError(f"{source} is an ONNX model. It can be run and scored, but holds no PyTorch network to open.")
    checkpoint = read_checkpoint(source, key)
    given = {"type": section} if isinstance(section, str) else dict(section or {})
    name = given.get("type")
    checkpoint = _unwrapped(checkpoint, lambda weights: recognise(weights, name) is not None, given)
    stored = _stored_section(checkpoint, name)
    whole = stored | given
    if whole.get("type", SPANDREL) == SPANDREL:
        network = _through_spandrel(checkpoint, whole)
        unloaded: list[str] = []
    else:
        at = at if given else f"{checkpoint.path}: network"
        network, whole, unloaded = _built_and_loaded(checkpoint, stored, given, strict, at)
    if checkpoint.normalisation:
        set_normalisation(network, *checkpoint.normalisation)
    if checkpoint.probe and stored and not unloaded:
        probe.verify(network, checkpoint.weights, checkpoint.probe, checkpoint.path, strict and not code_may_differ)
    complete_older_ema(network, checkpoint)
    return Opened(network, describe(network, whole), unloaded, checkpoint.path, checkpoint.key)


def _built_and_loaded(
    checkpoint: Checkpoint, stored: Section, given: Section, strict: bool, at: str
) -> tuple[nn.Module, Section, list[str]]:
    """Return the network, its whole section, and the keys that the file did not fill.

    `stored` is the section that the file tells, and `given` is the user's.
    """
    whole = stored | given
    from_file = {setting: value for setting, value in stored.items() if setting not in given}
    limits.check_names(from_file, checkpoint.path)
    kind = architecture(whole["type"], at)
    if not checkpoint.network:
        whole |= _from_file_name(checkpoint.path, declared(kind), whole)
    elif stored:
        _check_agreement(checkpoint, with_defaults(stored, at), with_defaults(whole, at), strict)

    # A file's own settings could describe a huge network. The user's are trusted.
    budget = limits.Budget(checkpoint.weights, checkpoint.path, kind) if arguments_of(from_file) else nullcontext()
    with budget:
        network = build_network(whole, at)
    unloaded = load_as_stored(network, checkpoint, strict)
    if checkpoint.network and not stored:  # saved under another class's name, such as a parent's
        _check_agreement(checkpoint, arguments_of(checkpoint.network), with_defaults(whole, at), strict)
    return network, whole, unloaded


def _unwrapped(checkpoint: Checkpoint, is_known: Callable[[Weights], bool], given: Section) -> Checkpoint:
    """Drop the prefix under which a file that records no network holds a known one."""
    if checkpoint.network:
        return checkpoint
    may_leave_out = "type" in given or checkpoint.from_lightning
    return replace(checkpoint, weights=unwrapped(checkpoint.weights, is_known, checkpoint.path, may_leave_out))


def _stored_section(checkpoint: Checkpoint, name: object) -> Section:
    """Return the section that the file records or its tensors imply, unless its type differs from `name`."""
    if checkpoint.network:
        return checkpoint.network if name in (None, checkpoint.network["type"]) else {}
    return recognise(checkpoint.weights, name) or {}


def _from_file_name(path: Path, contract: Contract, known: Section) -> Section:
    """Fill in the settings that no tensor shows from the words of the file's name, or refuse."""
    words = {_SET_OF_WORD.get(word, word) for word in re.findall("[a-z]+", path.name.lower())}
    found = {}
    for name, advice in contract.guesses.items():
        if name not in known and contract.settings:
            named = words.intersection(get_args(contract.settings.model_fields[name].annotation))
            if len(named) != 1:
                raise CasdyfError(f"{path} does not say its {name}. {advice}")
            found[name] = named.pop()
    return found


def _check_agreement(checkpoint: Checkpoint, saved: Section, asked: Section, strict: bool) -> None:
    """Refuse settings that contradict the file. Many, such as a dilation, change the result and no tensor's shape."""
    differences = "; ".join(
        f"{name} is {json.dumps(asked[name])}, but it was saved with {json.dumps(value)}"
        for name, value in saved.items()
        if asked.get(name, value) != value
    )
    if differences and strict:
        raise CasdyfError(
            f"{checkpoint.path} does not fit network_g: {differences}. "
            "Give the saved value or, to change the network on purpose, set path.strict_load_g: false."
        )
    if differences:
        logger.warning(f"network_g differs from {checkpoint.path}: {differences}.")


def _through_spandrel(checkpoint: Checkpoint, section: Section) -> nn.Module:
    path = checkpoint.path
    settings = with_defaults(section | {"type": SPANDREL}, "network_g")
    try:
        with limits.Budget(checkpoint.weights, path, Spandrel):
            weights = _unwrapped(checkpoint, spandrel_knows, section).weights
            network = Spandrel(weights, **settings)
    except CasdyfError:
        raise
    except Exception as error:  # its loaders raise all kinds on tensors that only look familiar
        if "type" in section:
            raise CasdyfError(f"{path} can't be opened: {one_line(error)}.") from error
        raise CasdyfError(
            f"{path} does not say which network it holds, and {one_line(error)}. "
            "Name its class, with network_g in an option file or with --network."
        ) from error
    refuse_non_finite(weights, path)
    return network
