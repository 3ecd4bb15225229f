"""Finding changes to PyTorch itself. A twin calls other operations than its part does, so it would miss them.

Each function is judged by where it was defined, which also finds a patch that came before this module's import.
"""

import operator
import re
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional as F
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

_OPERATORS = {
    f"__{side}{name}__"
    for name in ("add", "sub", "mul", "truediv", "pow", "matmul", "neg", "getitem")
    for side in ("", "r", "i")
}
_OPERATIONS = {name for name in (*dir(torch._C._VariableFunctions), *dir(torch._C._nn)) if name[0] != "_"}
_WATCHED: dict[Any, set[str]] = {
    torch: _OPERATIONS,
    torch._C._nn: _OPERATIONS,
    F: _OPERATIONS | {"interpolate"},
    Tensor: _OPERATIONS | _OPERATORS | {name for name in dir(torch._C.TensorBase) if name[0] != "_"},
    nn: set(nn.modules.__all__),
}
_UNUSED_BY_FORWARD = re.compile("reset_|repr|state")
_verdicts: dict[Any, tuple[tuple[Any, ...], list[str]]] = {}


def torch_patches() -> list[str]:
    """Name the operations and layers that were replaced, and the active modes, which can replace any operation.

    A mode that only watches can say so with `changes_no_values = True`.
    """
    modes = [
        type(mode).__name__
        for mode in (*_get_current_function_mode_stack(), *_get_current_dispatch_mode_stack())
        if not (isinstance(mode, DeviceContext | FakeTensorMode) or getattr(mode, "changes_no_values", False))
    ]
    return modes + [name for owner in _WATCHED for name in _replaced(owner, _is_replaced_operation)]


def is_patched(kind: type) -> bool:
    """Whether a method was replaced on one of PyTorch's layer classes that `kind` is or inherits."""
    return any(_replaced(base, _is_replaced_method) for base in kind.__mro__ if base.__module__.startswith("torch.nn."))


def _replaced(owner: Any, test: Callable[[Any, str, Any], bool]) -> list[str]:
    """Name the attributes of a module or class that `test` flags. The answer is kept until one is another object."""
    values = tuple(vars(owner).values())
    earlier, names = _verdicts.get(owner, ((), []))
    if len(values) != len(earlier) or not all(map(operator.is_, values, earlier)):
        names = [f"{owner.__name__}.{name}" for name, value in list(vars(owner).items()) if test(owner, name, value)]
        _verdicts[owner] = values, names
    return names


def _is_replaced_operation(owner: Any, name: str, value: Any) -> bool:
    if name not in _WATCHED[owner] or not callable(value):
        return False
    is_another = name not in _OPERATORS and getattr(value, "__name__", "").lstrip("_") != name  # as F.gelu = F.relu
    return is_another or not _is_pytorchs(value)


def _is_replaced_method(owner: type, name: str, value: Any) -> bool:
    if owner is nn.Module:
        is_unused = "call" not in name and name != "__getattr__"
    else:
        is_unused = bool(_UNUSED_BY_FORWARD.search(name))
    is_method = callable(value) or hasattr(value, "__get__")
    if is_unused or name in ("__dict__", "__weakref__") or not is_method:
        return False
    value = getattr(value, "fget", getattr(value, "__func__", value))
    return not (_is_pytorchs(value) and value.__qualname__.startswith(f"{owner.__name__}."))


def _is_pytorchs(value: Any) -> bool:
    """Return whether PyTorch defined it. A function's globals tell, since `functools.wraps` copies its names."""
    if isinstance(value, FunctionType):
        wrapped = getattr(value, "__wrapped__", None)
        return value.__globals__.get("__name__", "").partition(".")[0] == "torch" and (
            not wrapped or _is_pytorchs(wrapped)
        )
    return isinstance(value, BuiltinFunctionType | MethodDescriptorType | type)
