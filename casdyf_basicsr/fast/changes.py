"""Finding which parts of a network their twins can run, and what was changed in the others.

A part is unchanged if its code has a known hash, nothing is hooked or patched onto it, and it matches the one that its
constructor builds on the meta device. The same must hold for all that it contains, and PyTorch itself must not be
patched. In doubt, a part counts as changed.
"""

from collections import defaultdict
from functools import cache
from itertools import chain
from operator import call, itemgetter
from typing import Any, cast

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode

from .casdyf import CLASS_HASHES
from .patches import is_patched, torch_patches
from .twin_hashes import class_hash
from .twins import TWINS
from .views import HOOKS

_BOOKKEEPING = frozenset(vars(nn.Module()))
_NO_TWIN = "no faster version"
_PLAIN_TENSORS = {nn.Parameter, torch.Tensor, FakeTensor}  # a subclass may redefine any operation
_references: dict[tuple[type, str], "_Reference"] = {}


class Changes:
    """`unchanged` holds the outermost parts that twins can run. `changes` names what keeps the others from it."""

    def __init__(self, network: nn.Module) -> None:
        self.modules = modules_of(network)
        self.unchanged: set[nn.Module] = set()
        self._paths: defaultdict[tuple[str, str], set[str]] = defaultdict(set)  # by class and reason
        self._class_change = cache(_class_change)
        self._hooked_globally = any(getattr(nn.modules.module, f"_global{hooks}") for hooks in HOOKS)
        if not any(map(_is_known, set(map(type, self.modules)))):
            return
        patches = torch_patches()
        for name in patches:
            self._paths[f"all that may use {name}", "PyTorch is patched"].add("")
        if not patches:
            self._visit(self.modules, "")

    @property
    def changes(self) -> list[str]:
        """Name each change by its module's path if there is one such module, and else by the class."""
        named = []
        for (kind, reason), paths in self._paths.items():
            only_path = min(paths) if len(paths) == 1 else ""
            named.append(f"{only_path or kind} ({reason})")
        return named

    def _visit(self, modules: list[nn.Module], path: str) -> None:
        """Sort the module at `path` into `unchanged` or the changes. `modules` are it and all that it contains."""
        module = modules[0]
        kind = _unsynchronised(cast(type, type(module)))
        if hasattr(kind, "_viewed"):  # it is accelerated already
            return
        of_class = self._class_change(kind)
        reason = of_class or ("hooked" if self._hooked_globally else _instance_change(module))
        if reason:
            if not (reason == _NO_TWIN and kind.__module__.startswith("casdyf_basicsr.")):  # a wrapper or an ablation
                self._paths[kind.__name__, reason].add("" if of_class else path)
        elif kind.__name__ in TWINS and not any(map(self._class_change, set(map(type, modules)))):
            layer = _first_difference(modules)
            if layer is None:
                self.unchanged.add(module)
                return
            if not _instance_change(layer):  # which is named when the layer is visited
                at = next(at for at, each in module.named_modules(prefix=path) if each is layer)
                self._paths[type(layer).__name__, "swapped or modified"].add(at)
        for name, child in module.named_children():
            self._visit(modules_of(child), f"{path}.{name}" if path else name)


def modules_of(network: nn.Module) -> list[nn.Module]:
    """Return `network.modules()`, several times as quickly. A module that is used twice is listed twice."""
    found = [network]
    for child in network._modules.values():
        if child is not None:
            found += modules_of(child) if child._modules else (child,)
    return found


def has_twins(network: nn.Module) -> bool:
    return any(_is_known(type(module)) for module in network.modules())


def _is_known(kind: type) -> bool:
    """Return whether it is one of CasDyF-Net's hashed classes. Other networks have a `Mlp` or a `Down` too."""
    return kind.__name__ in CLASS_HASHES and kind.__module__.startswith("casdyf_basicsr.archs.casdyf")


@cache
def _unsynchronised(kind: type) -> type:
    """Return the plain class for the synchronised BatchNorm that training swaps in, which the twins run too."""
    return vars(kind).get("unsynchronised", kind)


def _class_change(kind: type) -> str:
    """Return why no twin can stand in for this class, or "" if one can."""
    kind = _unsynchronised(kind)
    if is_patched(kind):
        return "patched"
    if kind.__module__.startswith(nn.__name__):
        return ""
    if not _is_known(kind):
        return _NO_TWIN
    return "" if class_hash(kind) == CLASS_HASHES[kind.__name__] else "edited"


def _instance_change(module: nn.Module) -> str:
    """Return why no twin can stand in for this one module, or "" if one can."""
    if any(vars(module).get(hooks) for hooks in HOOKS):
        return "hooked"
    if any(map(callable, vars(module).values())):
        return "patched"
    weights = [x for x in module._parameters.values() if x is not None]
    if any(type(x) not in _PLAIN_TENSORS for x in weights):
        return "weights of a tensor subclass"
    return "16-bit weights" if any(x.itemsize < 4 for x in weights) else ""


class _Reference:
    """Modules as their constructor builds them. A comparison precedes every call, so builtins run most of its loops."""

    def __init__(self, modules: list[nn.Module]) -> None:
        self._modules = modules
        self._kinds = list(map(type, modules))
        states = list(map(vars, modules))
        self._names = list(chain.from_iterable(states))
        self._getters = _shared([itemgetter(*HOOKS, *sorted(state.keys() - _BOOKKEEPING)) for state in states])
        self._values = _shared(list(map(call, self._getters, states)))
        self._members = tuple(_shared(values) for values in _members(states))

    def matches(self, modules: list[nn.Module]) -> bool:
        if list(map(_unsynchronised, map(type, modules))) != self._kinds:
            return False
        states = list(map(vars, modules))
        if list(chain.from_iterable(states)) != self._names:  # a researcher's own notes change nothing
            lost = (vars(built).keys() - state.keys() for built, state in zip(self._modules, states, strict=True))
            if any(lost) or any(map(callable, chain.from_iterable(map(dict.values, states)))):
                return False
        return list(map(call, self._getters, states)) == self._values and _members(states) == self._members

    def first_difference(self, modules: list[nn.Module]) -> nn.Module:
        pairs = zip(modules, self._modules, strict=False)
        return next((module for module, built in pairs if not _Reference([built]).matches([module])), modules[0])


def _shared(values: list[Any]) -> list[Any]:
    """Keep one of each set of equal values, since the comparison's time goes on reading memory."""
    first: dict[str, Any] = {}
    return [first.setdefault(repr(value), value) for value in values]


def _members(states: list[dict[str, Any]]) -> tuple[list[Any], ...]:
    """Return the names of each module's tensors and children, and the tensors' shapes.

    A tensor that twins can't use gets a new `object()` in place of its shape, so that it never compares equal.
    """
    names = [[*state["_parameters"], *state["_buffers"], *state["_modules"]] for state in states]
    tensors = [x for key in ("_parameters", "_buffers") for state in states if state[key] for x in state[key].values()]
    return names, [
        x is None or (x.shape if type(x) in _PLAIN_TENSORS and x.itemsize >= 4 else object()) for x in tensors
    ]


def _first_difference(modules: list[nn.Module]) -> nn.Module | None:
    """Return the first of a part's modules that is not as the part's constructor builds it."""
    part = modules[0]
    try:
        arguments = TWINS[type(part).__name__].arguments(part)
        key = (type(part), repr(arguments))
        if key not in _references:
            with torch.device("meta"), _WithoutInitialising():
                _references[key] = _Reference(modules_of(type(part)(**arguments)))
    except Exception:  # a swapped layer can make either step fail in any way
        return part
    return None if _references[key].matches(modules) else _references[key].first_difference(modules)


class _WithoutInitialising(TorchFunctionMode):
    """Even on the meta device, drawing initial weights takes seconds the first time."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return None if function.__name__.endswith(("uniform_", "normal_")) else function(*args, **(kwargs or {}))
