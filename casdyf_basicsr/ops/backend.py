"""Choosing the arithmetic: Triton kernels or plain PyTorch, and at what precision."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

FAST_GPU_VARIABLE = "CASDYF_FAST_GPU"
_forced: bool | None = None


def fast_gpu_path() -> bool:
    """Whether to use the Triton kernels and CUDA graphs. They are opt-in until they have been measured on a GPU."""
    return os.environ.get(FAST_GPU_VARIABLE) == "1"


@cache
def _device_runs_kernels(device: torch.device) -> bool:
    return (
        device.type == "cuda"
        and torch.version.hip is None
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and find_spec("triton") is not None
    )


def wants_kernels(x: Tensor) -> bool:
    if _forced is not None:
        return _forced
    return x.is_cuda and x.dtype != torch.float64 and fast_gpu_path() and _device_runs_kernels(x.device)


@contextmanager
def use_kernels(enabled: bool) -> Iterator[None]:
    """Override the automatic choice."""
    global _forced
    before, _forced = _forced, enabled
    try:
        yield
    finally:
        _forced = before


@contextmanager
def full_float32() -> Iterator[None]:
    """The arithmetic of reported scores: PyTorch's own operations, no TF32, and no tuning for each image size."""
    with use_kernels(False), torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        yield


@contextmanager
def unrounded(x: Tensor) -> Iterator[None]:
    """No 16 bits and no TF32 on `x`'s device, for the small parts whose rounding a normalisation would magnify."""
    with torch.autocast(x.device.type, enabled=False), ExitStack() as stack:
        if x.is_cuda:
            stack.callback(setattr, torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
            torch.backends.cudnn.allow_tf32 = False
        yield
