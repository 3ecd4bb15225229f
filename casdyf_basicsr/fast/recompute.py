"""Trading time for memory: a block keeps only its input, and runs again in the backward pass."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ..utils.modes import setting

_blocks: ContextVar[tuple[Collection[nn.Module], bool]] = ContextVar("recomputed_blocks", default=((), True))


def blocks_of(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the outermost members of the module's lists that have layers of their own."""
    in_a_list = isinstance(module, nn.ModuleList | nn.Sequential)
    for child in module.children():
        if in_a_list and not isinstance(child, nn.ModuleList) and next(child.children(), None) is not None:
            yield child
        else:
            yield from blocks_of(child)


def recomputing(blocks: Collection[nn.Module], preserve_rng_state: bool) -> AbstractContextManager[None]:
    """Have `with_twins` networks and their twins checkpoint these blocks."""
    return setting(_blocks, (blocks, preserve_rng_state))


def recomputes() -> bool:
    return bool(_blocks.get()[0])


def is_recomputed(module: nn.Module) -> bool:
    return module in _blocks.get()[0]


def checkpointed(forward: Callable[..., Any]) -> Callable[..., Any]:
    preserve_rng_state = _blocks.get()[1]

    def run(*args: Any, **kwargs: Any) -> Any:
        # A GPU's backward pass runs in another thread, which would not see this one's backend and cast weights.
        function = forward if torch.compiler.is_compiling() else partial(copy_context().run, forward)
        return checkpoint(function, *args, use_reentrant=False, preserve_rng_state=preserve_rng_state, **kwargs)

    return run
