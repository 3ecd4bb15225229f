"""Any optimiser, with parameter groups by name, a step that can be skipped, and its whole state."""

import copy
import inspect
import io
import logging
import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

from ..utils import ranks
from ..utils.checked import check_arguments, unknown
from ..utils.errors import CasdyfError, one_line
from .settings import OptimizerSettings, ParamGroup

logger = logging.getLogger("basicsr")
_LIBRARY = {"SOAP": "casdyf_basicsr.models.soap.SOAP", "Muon": "pytorch_optimizer.Muon"}


def matching(network: nn.Module, patterns: Sequence[str], at: str) -> list[list[nn.Parameter]]:
    """Return the parameters that each pattern is the first to match."""
    left = dict(network.named_parameters())
    found = []
    for pattern in patterns:
        if not (names := [name for name in left if fnmatchcase(name, pattern)]):
            parts = ", ".join(dict.fromkeys(name.partition(".")[0] for name in left)) or "none is left"
            raise CasdyfError(f"{at}: {pattern!r} matches no parameter, or no new one. Names begin with: {parts}.")
        found.append([left.pop(name) for name in names])
    return found


def optimizer_class(settings: OptimizerSettings, at: str) -> Any:
    """Return the class that `settings` names, after checking the names of its arguments."""
    known = {name: f"torch.optim.{name}" for name in dir(torch.optim) if name[0].isupper()} | _LIBRARY
    if settings.type not in known and "." not in settings.type:
        raise CasdyfError(f"{at}.type: {unknown('optimiser', settings.type, known)} (or give an import path)")
    try:
        kind = pkgutil.resolve_name(known.get(settings.type, settings.type))
    except (ImportError, AttributeError, ValueError) as error:
        raise CasdyfError(f"{at}.type: cannot import {settings.type}: {one_line(error)}") from error
    if not callable(kind):
        raise CasdyfError(f"{at}.type: {settings.type} is no class")
    check_arguments(kind, settings.arguments, at, supplied=["params"], partial=True)
    names = inspect.signature(kind).parameters.keys() - {"params", "kwargs"}
    if settings.type in _LIBRARY and (ignored := sorted(settings.arguments.keys() - names)):
        raise CasdyfError(f"{at}: {unknown('key', ignored[0], names)}")
    return kind


class Optimizer:
    """The optimiser of `train.optim_NAME`. Building it freezes the parameters that its groups say to."""

    def __init__(self, network: nn.Module, settings: OptimizerSettings, at: str) -> None:
        self.at = at
        kind = optimizer_class(settings, at)
        groups = _parameter_groups(network, settings, at)
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.peaks = [group["lr"] for group in groups]
        """Each group's `lr`, where its schedule starts."""
        self.is_fused = kind in (torch.optim.Adam, torch.optim.AdamW)
        """It skips a step on the device, so it never waits for the GPU and can be part of a CUDA graph."""
        device = self.parameters[0].device
        arguments = _fused(settings.arguments, device, at) if self.is_fused else settings.arguments
        self._rates = [torch.zeros((), device=device) for _ in groups] if self.is_fused else []
        is_plain_adam = self.is_fused and not settings.param_groups
        self._layout = None if is_plain_adam else repr([settings.type, *map(_shapes, groups)])
        try:
            _try(kind, arguments, groups)
            self.inner = kind(groups, **arguments)
        except Exception as error:  # optimisers check their arguments and gradients by crashing on them
            raise CasdyfError(f"{at}: {settings.type} can't train this network here: {one_line(error)}") from error
        _refuse_swallowed_keys(self.inner, settings, at)
        _begin_training(self.inner)
        self._as_built = [{key: repr(x) for key, x in _settings(group).items()} for group in self.inner.param_groups]
        self._found_inf = torch.zeros((), device=device)

    def set_learning_rates(self, rates: Sequence[float]) -> None:
        """Set one for each of `peaks`. A CUDA graph reads them from tensors."""
        for index, (group, rate) in enumerate(zip(self.inner.param_groups, rates, strict=True)):
            group["lr"] = self._rates[index].fill_(rate) if self.is_fused else rate

    def step(self, good: Tensor) -> None:
        """Update the parameters, unless `good` is false."""
        if self.is_fused:
            self.inner.found_inf = self._found_inf.copy_(~good)  # how GradScaler makes a fused optimiser skip
        if self.is_fused or good.item():
            self.inner.step()

    def keep_ranks_equal(self) -> None:
        """Give every rank the parameters of rank 0.

        Unlike processors round differently, and SOAP makes other eigenvectors of that. Some optimisers also draw random
        numbers. Adam does neither, so it is spared the exchange.
        """
        if not self.is_fused and ranks.world_size() > 1:
            ranks.adopt_first_ranks_(self.parameters)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the optimiser in its eval mode, if it has one. A schedule-free one then swaps in its averaged weights."""
        if not _has_modes(self.inner):
            yield
            return
        trained = [parameter.detach().clone() for parameter in self.parameters]
        self.inner.eval()
        try:
            yield
        finally:
            self.inner.train()
            self._set_parameters(trained)  # its own way back rounds, so the result would depend on when a run saved

    @torch.no_grad()
    def _set_parameters(self, values: Sequence[Tensor]) -> None:
        for parameter, value in zip(self.parameters, values, strict=True):
            parameter.copy_(value)

    def state_dict(self) -> dict[str, Any]:
        """Of `param_groups`, keep what the optimiser itself wrote, such as a step count. The options give the rest."""
        saved = self.inner.state_dict()
        written = [
            {key: value for key, value in _settings(group).items() if repr(value) != built.get(key)}
            for group, built in zip(saved["param_groups"], self._as_built, strict=True)
        ]
        state: dict[str, Any] = {"optimizer": {index: values for index, values in saved["state"].items() if values}}
        if self._layout:
            state |= {"layout": self._layout, "groups": written}
        if _has_modes(self.inner):  # the checkpoint holds those of eval mode
            state["parameters"] = [parameter.detach() for parameter in self.parameters]
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("layout") != self._layout:
            logger.warning(f"{self.at} has another type or other parameters than before, so its state starts afresh.")
            return
        groups = self.inner.state_dict()["param_groups"]
        for group, written in zip(groups, state.get("groups", ()), strict=False):
            group |= written
        self.inner.load_state_dict({"state": state["optimizer"], "param_groups": groups})
        if "parameters" in state:
            self._set_parameters(state["parameters"])


def _has_modes(optimizer: Any) -> bool:
    return hasattr(optimizer, "train") and hasattr(optimizer, "eval")


def _begin_training(optimizer: Any) -> None:
    if _has_modes(optimizer):
        optimizer.train()


def _refuse_swallowed_keys(optimizer: Any, settings: OptimizerSettings, at: str) -> None:
    """Many optimisers take `**kwargs` and never read them, and every one lets a group have any key."""
    known: set[object] = set(vars(optimizer))
    for kind in type(optimizer).__mro__:
        known |= inspect.signature(kind.__init__).parameters.keys()  # type: ignore[misc]
        for method in map(inspect.unwrap, vars(kind).values()):
            if inspect.isfunction(method):  # it may look the key up in a group
                known |= set(method.__code__.co_consts)
    given = dict.fromkeys(settings.arguments, at)
    if any(rule.weight_decay for rule in settings.param_groups or []):
        given["weight_decay"] = f"{at}.param_groups"
    for key, place in given.items():
        if key not in known:
            raise CasdyfError(
                f"{place}: {settings.type} has no setting {key!r}. To drop an inherited key, set it to ~."
            )


def _parameter_groups(network: nn.Module, settings: OptimizerSettings, at: str) -> list[dict[str, Any]]:
    """Freeze the parameters that `param_groups` says to, and return the others in their groups."""
    rules = settings.param_groups or []
    matched = matching(network, [rule.params for rule in rules], f"{at}.param_groups")
    rule_of = {parameter: rule for rule, parameters in zip(rules, matched, strict=True) for parameter in parameters}
    groups: dict[tuple[int, bool], dict[str, Any]] = {}
    for parameter in network.parameters():
        rule = rule_of.get(parameter)
        if rule and rule.frozen:
            parameter.requires_grad_(False)
        if parameter.requires_grad:
            use_muon = settings.type == "Muon" and parameter.ndim > 1
            key = (id(rule), use_muon)
            if key not in groups:
                groups[key] = _group(settings, rule, use_muon)
            groups[key]["params"].append(parameter)
    if not groups:
        raise CasdyfError(f"{at}: the network has no parameter that is not frozen")
    return list(groups.values())


def _fused(arguments: dict[str, Any], device: torch.device, at: str) -> dict[str, Any]:
    fixed = {"fused": True, "capturable": device.type == "cuda"}
    for key, value in fixed.items():
        if arguments.get(key, value) != value:
            raise CasdyfError(f"{at}.{key}: it is always {value} here, so delete the key")
    return arguments | fixed


def _group(settings: OptimizerSettings, rule: ParamGroup | None, use_muon: bool) -> dict[str, Any]:
    group = {"params": [], "lr": settings.lr}
    if settings.type == "Muon":  # it leaves vectors to AdamW
        group |= {"use_muon": use_muon, "lr": settings.lr if use_muon else getattr(settings, "adamw_lr", settings.lr)}
    return group | (rule.model_dump(include={"lr", "weight_decay"}, exclude_none=True) if rule else {})


def _settings(group: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key not in ("params", "lr")}


def _shapes(group: dict[str, Any]) -> list[list[int]]:
    return [list(parameter.shape) for parameter in group["params"]]


def _try(kind: Any, arguments: dict[str, Any], groups: list[dict[str, Any]]) -> None:
    """Step small stand-ins for the parameters, and load the state back as resuming does."""
    if arguments.get("fused"):
        return
    stand_ins = []
    for group in groups:
        shapes = {(2,) * parameter.ndim for parameter in group["params"]}
        parameters = [torch.ones(shape, requires_grad=True) for shape in shapes]
        for parameter in parameters:
            parameter.grad = torch.ones_like(parameter)
        stand_ins.append(group | {"params": parameters})
    with torch.random.fork_rng(devices=[]):
        optimizer = kind(stand_ins, **copy.deepcopy(arguments))
        _begin_training(optimizer)
        optimizer.step()
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    optimizer.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
