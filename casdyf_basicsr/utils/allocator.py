"""On the CPU, page faults on fresh buffers cost the network as much time as its arithmetic."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def reuse_freed_memory(training: bool = False) -> None:
    """Make glibc keep freed buffers. It holds for the whole process, so only our own commands and runs ask for it.

    Training reuses everything. Inference reuses its strips but hands whole maps back, which keeps its peak low.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**30 if training else 2**26)
        mallopt(_M_TRIM_THRESHOLD, -1 if training else 2**29)
