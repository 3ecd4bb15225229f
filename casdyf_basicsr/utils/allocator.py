"""Having glibc keep freed buffers. On the CPU, page faults on fresh ones cost a network up to a third of its time."""

import ctypes
import platform
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

# The numbers of two parameters of mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


class _Limits(NamedTuple):
    largest_reused_buffer: int
    most_kept_memory: int


_TRAINING = _Limits(2**30, -1)  # -1 keeps it all
_INFERENCE = _Limits(2**26, 2**28)  # strips are reused, but not whole feature maps, which keeps the peak low
_GLIBCS_OWN = _Limits(2**25, 2**26)  # where it ends up by itself in a program that frees large arrays
_requests: list[bool] = []  # for each open request, whether it is for training


def reuse_freed_memory(training: bool = False) -> Callable[[], None]:
    """Have glibc keep freed buffers. Return a function that ends the request; the last one hands the memory back."""

    def end() -> None:
        _requests.remove(training)
        _apply()

    _requests.append(training)
    _apply()
    return end


def _apply() -> None:
    glibc = _glibc()
    if glibc is None:
        return
    limits = _wanted_limits()
    glibc.mallopt(_M_MMAP_THRESHOLD, limits.largest_reused_buffer)
    glibc.mallopt(_M_TRIM_THRESHOLD, limits.most_kept_memory)
    if not _requests:
        glibc.malloc_trim(0)


def _wanted_limits() -> _Limits:
    if not _requests:
        return _GLIBCS_OWN
    return _TRAINING if any(_requests) else _INFERENCE


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
