"""The allocator's settings, for a process that rlcap owns."""

import ctypes
import os
import platform
from functools import cache
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from malloc.h
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")


@cache
def keep_freed_memory() -> None:
    """Stops glibc from returning large freed blocks to the kernel.

    Otherwise each step page-faults on all its tensors, which can cost more than its arithmetic.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_ARENA_MAX, 1)  # another thread's arena would still be trimmed
        mallopt(_M_TRIM_THRESHOLD, 2**30)


def use_huge_pages() -> None:
    """Has torch ask Linux for 2 MB pages for large tensors, which makes page faults rarer.

    torch reads this at its first allocation, and Ray's workers on this machine inherit it.
    """
    if _HUGE_PAGES.exists():  # or torch would warn that the kernel refuses
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def release_freed_memory() -> None:
    """Returns the free pages to the kernel now, also those between blocks that are in use."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
