"""The allocator's settings, for a process that rlcap owns."""

import ctypes
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h


@cache
def keep_freed_memory() -> None:
    """glibc hands a large block back to the kernel as soon as it is freed, so each step would fault
    its tensors' pages in again. That can take longer than the arithmetic on them.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
