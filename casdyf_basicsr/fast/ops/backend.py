"""Choosing which implementation of an operation runs. All compute the same function.

- `cpu`: PyTorch's own operations, arranged for large float32 feature maps on a CPU.
- `generic`: PyTorch's own operations, arranged to make few calls and keep little for the backward pass.
- `triton`: fused kernels.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from importlib.util import find_spec
from typing import Literal, ParamSpec, TypeVar

import torch
from torch import Tensor

from ...utils.errors import one_line
from ...utils.modes import setting, shared_by_threads
from ...utils.precision import without_tf32

Backend = Literal["cpu", "generic", "triton"]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
FAST_GPU_VARIABLE = "CASDYF_FAST_GPU"
_SMALL_MAP_VALUES = 2**16
_forced: ContextVar[Backend | None] = ContextVar("backend", default=None)
_kernels_allowed = ContextVar("kernels_allowed", default=True)
_kernel_failures: list[str] = []


class KernelError(Exception):
    """A Triton kernel failed to compile or launch."""


def fast_gpu_path(device: torch.device) -> bool:
    """Return whether to use CUDA graphs, and the Triton kernels if they run. Set the variable to 0 for neither."""
    return device.type == "cuda" and torch.version.hip is None and os.environ.get(FAST_GPU_VARIABLE) != "0"


def kernels_failed() -> bool:
    return bool(_kernel_failures)


def backend_for(x: Tensor) -> Backend:
    forced = _forced.get()
    if forced is not None:
        return forced
    if x.is_cuda:
        in_bfloat16 = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") == torch.bfloat16
        tested = x.dtype in (torch.float16, torch.float32) and not in_bfloat16
        return "triton" if _kernels_allowed.get() and tested and _has_kernels(x.device) else "generic"
    # Only `generic` supports 16 bits. It also makes the fewest calls, which take most of a small feature map's time.
    in_16_bits = x.itemsize < 4 or torch.is_autocast_enabled("cpu")
    return "generic" if in_16_bits or x.numel() <= _SMALL_MAP_VALUES else "cpu"


def using(backend: Backend | None) -> AbstractContextManager[None]:
    """Run this backend on any device, in this thread. None is the automatic choice."""
    return setting(_forced, backend)


def fixed_backend() -> AbstractContextManager[None]:
    """Decide on the kernels for a whole forward pass, since recomputing a block must repeat the same operations."""
    return setting(_kernels_allowed, _kernels_allowed.get() and not kernels_failed())


@contextmanager
def full_float32() -> Iterator[None]:
    """Compute as for reported scores: PyTorch's own operations, no TF32, and no tuning for each image size."""
    with setting(_kernels_allowed, False), without_tf32(), _without_tuning():
        yield


@contextmanager
def _failing_softly() -> Iterator[None]:
    """Turn a failure to compile or launch a kernel into KernelError. It is logged once, and later passes use none."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton's errors have no common class
        if not _kernel_failures:
            reason = one_line(error)
            _kernel_failures.append(reason)
            logging.getLogger("basicsr").warning(
                f"Triton failed, so PyTorch's operations replace the kernels: {reason}"
            )
        raise KernelError from error


def guarded(launch: Callable[..., None]) -> Callable[..., None]:
    return _failing_softly()(launch)


def falls_back(operation: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate an operation, so that it runs again without the kernels if one fails."""

    @wraps(operation)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with suppress(KernelError):
            return operation(*args, **kwargs)
        with using("generic"):
            return operation(*args, **kwargs)

    return run


@shared_by_threads
def _without_tuning() -> Iterator[None]:
    tuning = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = False
    yield
    torch.backends.cudnn.benchmark = tuning


def _has_kernels(device: torch.device) -> bool:
    return fast_gpu_path(device) and _runs_triton(device)


@cache
def _runs_triton(device: torch.device) -> bool:
    if torch.cuda.get_device_capability(device) < (8, 0) or not find_spec("triton"):
        return False
    with suppress(KernelError), _failing_softly():
        from triton.runtime import driver

        from .kernels import conv_kernels, filter_kernels  # noqa: F401  (a Triton that can't read them fails here)

        driver.active.get_current_target()  # builds a small C extension, which needs a C compiler and Python.h
        return True
    return False
