"""Trading time for memory: a block keeps only its input, and runs again in the backward pass."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from torch import nn
from torch.utils.checkpoint import checkpoint


def blocks_of(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost members of its lists that have layers of their own."""
    in_a_list = isinstance(module, nn.ModuleList | nn.Sequential)
    for child in module.children():
        if in_a_list and not isinstance(child, nn.ModuleList) and next(child.children(), None) is not None:
            yield child
        else:
            yield from blocks_of(child)


@contextmanager
def recomputing(blocks: list[nn.Module], same_random_numbers: bool) -> Iterator[None]:
    """For a forward pass. The blocks are left as they were, so copies, checkpoints and validation see no change."""
    own_forwards = [vars(block).get("forward") for block in blocks]
    for block in blocks:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False, preserve_rng_state=same_random_numbers)
    try:
        yield
    finally:
        for block, own in zip(blocks, own_forwards, strict=True):
            del block.forward
            if own is not None:
                block.forward = own
