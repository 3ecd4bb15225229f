"""Trading time for memory: a block keeps only its input, and runs again in the backward pass."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack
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


def checkpointed(forward: Callable[..., Any], block: nn.Module | None = None) -> Callable[..., Any]:
    """Return `forward`, run again in the backward pass. Pass its `block` if that may have buffers of its own."""
    preserve_rng_state = _blocks.get()[1]

    def run(*args: Any, **kwargs: Any) -> Any:
        function = forward
        if not torch.compiler.is_compiling():
            # A GPU's backward pass runs in another thread, which would not see this one's backend and cast weights.
            function = partial(copy_context().run, forward)
            if block is not None:
                function = _from_the_same_buffers(function, block)
        return checkpoint(function, *args, use_reentrant=False, preserve_rng_state=preserve_rng_state, **kwargs)

    return run


def _from_the_same_buffers(forward: Callable[..., Any], block: nn.Module) -> Callable[..., Any]:
    """Have a second call start from the buffers that the first found, and leave no trace in them.

    Spectral norm would else iterate once more, and give another gradient. BatchNorm's output in training doesn't depend
    on its statistics, so those are left to the caller, who restores them all at once.
    """
    modules = [module for module in block.modules() if not getattr(module, "track_running_stats", False)]
    found = [
        (module._buffers, name, buffer.clone())
        for module in modules
        for name, buffer in module.named_buffers(recurse=False)
    ]
    is_first_call = True

    def run(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_first_call
        if is_first_call:
            is_first_call = False
            return forward(*args, **kwargs)
        with ExitStack() as undo:
            for buffers, name, value in found:
                undo.callback(buffers.update, {name: buffers[name]})
                buffers[name] = value.clone()
            return forward(*args, **kwargs)

    return run
