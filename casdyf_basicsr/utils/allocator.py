"""Having glibc keep freed buffers. On the CPU, page faults on fresh ones cost a network up to a third of its time."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Pairs of the largest buffer that is reused, and the most freed memory that is kept.
_TRAINING = 2**30, -1
_INFERENCE = 2**26, 2**28  # strips are reused, but whole maps are handed back, which keeps the peak low
_GLIBCS_OWN = 2**25, 2**26  # where it ends up by itself in a program that frees large arrays
_for_good = False


def reuse_freed_memory(training: bool = False) -> None:
    """For the rest of the process, so only our own commands and runs ask for it."""
    global _for_good
    _for_good = True
    _set(*(_TRAINING if training else _INFERENCE))


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """For one image in someone else's program, which gets the memory back afterwards."""
    if _for_good or (glibc := _glibc()) is None:
        yield
        return
    _set(*_INFERENCE)
    try:
        yield
    finally:
        _set(*_GLIBCS_OWN)
        glibc.malloc_trim(0)


def _set(largest: int, kept: int) -> None:
    if (glibc := _glibc()) is not None:
        glibc.mallopt(_M_MMAP_THRESHOLD, largest)
        glibc.mallopt(_M_TRIM_THRESHOLD, kept)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
