"""PyTorch's default settings, for work whose result must not depend on what the calling program has set."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from ..utils.modes import shared_by_threads
from ..utils.precision import without_tf32


@contextmanager
def pytorchs_defaults() -> Iterator[None]:
    """Make ordinary float32 tensors on the CPU, and compute with them in true float32."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        stack.enter_context(without_tf32())
        stack.enter_context(_float32_by_default())
        if not torch.empty(0).is_cpu:  # this context slows every operation down
            stack.enter_context(torch.device("cpu"))
        yield


@shared_by_threads
def _float32_by_default() -> Iterator[None]:
    earlier = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    yield
    torch.set_default_dtype(earlier)
