"""Choosing which form of an operation runs. All forms compute the same function.

- `plain`: the obvious PyTorch. It is the twin that tests trust, and what gets exported, compiled and counted.
- `cpu` and `gpu`: PyTorch's own operations, arranged for that device.
- `triton`: fused kernels.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Literal

import torch
from torch import Tensor

Form = Literal["plain", "cpu", "gpu", "triton"]
FAST_GPU_VARIABLE = "CASDYF_FAST_GPU"
_SMALL_MAP_VALUES = 2**16
_forced: Form | None = None
_kernels_allowed = True


def fast_gpu_path(device: torch.device) -> bool:
    """Whether to use the Triton kernels and CUDA graphs. Setting the variable to 0 turns both off."""
    return device.type == "cuda" and os.environ.get(FAST_GPU_VARIABLE) != "0" and _runs_kernels(device)


def form_for(x: Tensor) -> Form:
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return "plain"
    if _forced is not None:
        return _forced
    if x.is_cuda:
        in_bfloat16 = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") == torch.bfloat16
        tested = x.dtype in (torch.float16, torch.float32) and not in_bfloat16
        return "triton" if _kernels_allowed and tested and fast_gpu_path(x.device) else "gpu"
    if x.is_cpu:
        # Only the GPU's form minds 16 bits. It also makes the fewest calls, which are what a small map's time goes on.
        in_16_bits = x.itemsize < 4 or torch.is_autocast_enabled("cpu")
        return "gpu" if in_16_bits or x.numel() <= _SMALL_MAP_VALUES else "cpu"
    return "plain"


@contextmanager
def using(form: Form | None) -> Iterator[None]:
    """Run this form on any device. None is the automatic choice."""
    global _forced
    before, _forced = _forced, form
    try:
        yield
    finally:
        _forced = before


def plainly() -> AbstractContextManager[None]:
    return using("plain")


@contextmanager
def without_kernels() -> Iterator[None]:
    global _kernels_allowed
    before, _kernels_allowed = _kernels_allowed, False
    try:
        yield
    finally:
        _kernels_allowed = before


@cache
def _runs_kernels(device: torch.device) -> bool:
    if torch.version.hip is not None or torch.cuda.get_device_capability(device) < (8, 0) or not find_spec("triton"):
        return False
    try:
        from triton.runtime import driver

        driver.active.get_current_target()  # builds a small C extension, as each kernel will
    except Exception as error:
        warnings.warn(f"The fused kernels are off, since Triton needs a C compiler and Python.h: {error}", stacklevel=1)
        return False
    return True
