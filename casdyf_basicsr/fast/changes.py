"""Finding which parts of a network their twins can run, and what was changed in the others.

A part is unchanged if its code has a known fingerprint, nothing is hooked or patched onto it, and its layers are as its
constructor builds them. The same must hold for all that it contains, and PyTorch itself must not be patched.
In doubt, a part counts as changed.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode

from .casdyf import FINGERPRINTS
from .fingerprints import fingerprint
from .patches import is_patched, torch_patches
from .twins import TWINS

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_BOOKKEEPING = frozenset(vars(nn.Module()))
_NO_TWIN = "no fast twin"


class _Layout(NamedTuple):
    """A module as its constructor builds it, without its tensors' values."""

    kind: type
    attributes: dict[str, Any]
    shapes: dict[str, Any]
    children: dict[str, "_Layout"]


_layouts: dict[tuple[type, str], _Layout] = {}


class Changes:
    """`unchanged` holds the outermost parts that twins can run. `changes` names what keeps the others from it."""

    def __init__(self, network: nn.Module) -> None:
        self.unchanged: set[nn.Module] = set()
        self._paths: defaultdict[tuple[str, str], set[str]] = defaultdict(set)  # by class and reason
        self._class_change = cache(_class_change)
        self._hooked_globally = any(getattr(nn.modules.module, f"_global{hooks}") for hooks in HOOKS)
        self._known_code: set[nn.Module] = set()
        if not has_twins(network):
            return
        for name in (patches := torch_patches()):
            self._paths[f"all that may use {name}", "PyTorch is patched"].add("")
        if not patches:
            self._check_code(network, "")
            self._find_unchanged(network, "")

    @property
    def changes(self) -> list[str]:
        """Each is named by its path if there is one such module, and else by its class."""
        return [f"{(len(at) == 1 and min(at)) or kind} ({reason})" for (kind, reason), at in self._paths.items()]

    def _check_code(self, module: nn.Module, path: str) -> bool:
        kind = _kind(module)
        if hasattr(kind, "_viewed"):  # it is accelerated already
            return False
        of_class = self._class_change(kind)
        reason = of_class or ("hooked" if self._hooked_globally else _instance_change(module))
        if reason and not (reason == _NO_TWIN and kind.__module__.startswith("casdyf_basicsr.")):  # such as a wrapper
            self._paths[kind.__name__, reason].add("" if of_class else path[1:])
        known = [self._check_code(child, f"{path}.{name}") for name, child in _children(module)]
        if all(known) and not reason:
            self._known_code.add(module)
        return module in self._known_code

    def _find_unchanged(self, module: nn.Module, path: str) -> None:
        if hasattr(type(module), "_viewed"):
            return
        if module in self._known_code and type(module).__name__ in TWINS:
            differences = list(_differences(module, _as_built(module), path))
            for layer, at in differences:
                self._paths[type(layer).__name__, "swapped or modified"].add(at[1:])
            if not differences:
                self.unchanged.add(module)
                return
        for name, child in _children(module):
            self._find_unchanged(child, f"{path}.{name}")


def has_twins(network: nn.Module) -> bool:
    return any(_is_known(type(module)) for module in network.modules())


def _is_known(kind: type) -> bool:
    """Other networks have classes called `Mlp` or `Down` too."""
    return kind.__name__ in FINGERPRINTS and kind.__module__.startswith("casdyf_basicsr.archs.casdyf")


def _children(module: nn.Module) -> list[tuple[str, nn.Module]]:
    """Unlike `named_children`, list a module that is used twice under both its names."""
    return [(name, child) for name, child in module._modules.items() if child is not None]


def _kind(module: nn.Module) -> type:
    """Return the module's class. The twins also run the synchronised BatchNorm that training swaps in."""
    return vars(type(module)).get("unsynchronised", type(module))


def _class_change(kind: type) -> str:
    if is_patched(kind):
        return "patched"
    if kind.__module__.startswith(nn.__name__):
        return ""
    if not _is_known(kind):
        return _NO_TWIN
    return "" if fingerprint(kind) == FINGERPRINTS[kind.__name__] else "edited"


def _instance_change(module: nn.Module) -> str:
    if any(vars(module).get(hooks) for hooks in HOOKS):
        return "hooked"
    if any(map(callable, vars(module).values())):
        return "patched"
    weights = [x for x in module._parameters.values() if x is not None]
    if any(type(x) not in (nn.Parameter, torch.Tensor, FakeTensor) for x in weights):  # it may redefine any operation
        return "weights of a tensor subclass"
    return "16-bit weights" if any(x.itemsize < 4 for x in weights) else ""


def _as_built(part: nn.Module) -> _Layout | None:
    try:
        arguments = TWINS[type(part).__name__].arguments(part)
        if (key := (type(part), repr(arguments))) not in _layouts:
            with torch.device("meta"), _WithoutInitialising():
                _layouts[key] = _layout(type(part)(**arguments))
        return _layouts[key]
    except Exception:  # a swapped layer can make either step fail in any way
        return None


class _WithoutInitialising(TorchFunctionMode):
    """Even on the meta device, drawing initial weights takes seconds the first time."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return None if function.__name__.endswith(("uniform_", "normal_")) else function(*args, **(kwargs or {}))


def _layout(module: nn.Module) -> _Layout:
    attributes = {name: value for name, value in vars(module).items() if name not in _BOOKKEEPING}
    children = {name: _layout(child) for name, child in _children(module)}
    return _Layout(type(module), attributes, _shapes(module), children)


def _shapes(module: nn.Module) -> dict[str, Any]:
    return {name: x if x is None else x.shape for name, x in (module._parameters | module._buffers).items()}


def _differences(module: nn.Module, layout: _Layout | None, path: str) -> Iterator[tuple[nn.Module, str]]:
    if (
        layout is None
        or _kind(module) is not layout.kind
        or not layout.attributes.items() <= vars(module).items()
        or _shapes(module) != layout.shapes
        or list(module._modules) != list(layout.children)
    ):
        yield module, path
        return
    for name, child in module._modules.items():
        if child is None:
            yield module, path
        else:
            yield from _differences(child, layout.children[name], f"{path}.{name}")
