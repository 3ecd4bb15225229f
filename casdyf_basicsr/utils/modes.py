"""Context managers that change a mode for a while, and that several threads may be inside at once."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from threading import RLock
from typing import Any, TypeVar

from torch import nn

Value = TypeVar("Value")
_lock = RLock()
# How many callers hold each layer in eval mode. The key is the id of the layer's attributes, and not of the layer,
# because an accelerated network shares them with the original.
_evaluators = Counter[int]()


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Put `network` in eval mode. Each layer gets its own mode back when the last thread is done with it."""
    with _lock:
        held = [module for module in network.modules() if module.training or id(vars(module)) in _evaluators]
        _evaluators.update(id(vars(module)) for module in held)
        if held:
            network.eval()
    try:
        yield
    finally:
        with _lock:
            for module in held:
                key = id(vars(module))
                _evaluators[key] -= 1
                if not _evaluators[key]:
                    del _evaluators[key]
                    module.training = True


def shared_by_threads(change: Callable[[], Iterator[None]]) -> Callable[[], Any]:
    """Like `contextmanager`, for a process-wide setting: the first thread in makes the change, the last undoes it."""
    undo = ExitStack()
    users = 0

    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal users
        with _lock:
            if not users:
                undo.enter_context(contextmanager(change)())
            users += 1
        try:
            yield
        finally:
            with _lock:
                users -= 1
                if not users:
                    undo.close()

    return shared


@contextmanager
def setting(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """Set a context variable, which other threads don't see."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
