"""On the CPU, page faults on fresh buffers cost the network as much time as its arithmetic."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Whole maps of a large photo stay above this, so they go back to the system and the peak stays low.
_LARGEST_REUSED = 2**27


def reuse_freed_memory() -> None:
    """Make glibc keep freed buffers. It holds for the whole process, so only our own commands and runs ask for it."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        mallopt(_M_TRIM_THRESHOLD, -1)
