"""Views of modules, through which a network's own code calls the twins without the network being changed.

A view is an instance of a subclass of its module's class, and shares the module's `__dict__`. So both have the same
parameters, buffers, mode and hooks, and see each other's assignments.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from torch import nn

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def view_of(module: nn.Module, members: type, **slots: Any) -> Any:
    """Return a view whose class adds `members` to the module's. It holds the module as `_viewed`, and `slots`."""
    view: Any = object.__new__(_view_class(type(module), members, tuple(slots)))  # type: ignore[arg-type]
    for name, value in {"__dict__": vars(module), "_viewed": module, **slots}.items():
        object.__setattr__(view, name, value)
    return view


@cache
def _view_class(kind: type, members: type, slots: tuple[str, ...]) -> type:
    def new(_: type, *args: Any, **kwargs: Any) -> Any:  # slicing a Sequential calls its class
        return kind(*args, **kwargs)

    return type(kind.__name__, (members, kind), {"__slots__": ("_viewed", *slots), "__new__": new})


class StandIn:
    """The members of a view that has other views in place of its children."""

    __slots__ = ()
    _viewed: nn.Module
    _stand_ins: Mapping[int, nn.Module]  # by the id of the child
    _function: Callable[..., Any]

    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)  # type: ignore[misc]
        return self._stand_ins.get(id(value), value)

    @property
    def _modules(self) -> dict[str, Any]:
        return {name: self._stand_ins.get(id(child), child) for name, child in self._viewed._modules.items()}


class WithForward(StandIn):
    __slots__ = ()
    forward = property(lambda view: view._function)


class WithCompute(StandIn):
    """For a `Network`, whose own `forward` pads the image and calls `compute`."""

    __slots__ = ()
    compute = property(lambda view: view._function)


def _hooks_on_the_module(name: str, view: StandIn) -> dict[int, Callable[..., Any]]:
    """A hook is given the module that it was registered on, not the view."""
    return {
        key: lambda _, *args, hook=hook: hook(view._viewed, *args) for key, hook in getattr(view._viewed, name).items()
    }


for _name in HOOKS:
    setattr(StandIn, _name, property(partial(_hooks_on_the_module, _name)))
