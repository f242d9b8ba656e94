"""Keeping freed memory for reuse while a network runs.

Left to itself, glibc hands each large array back to the kernel, and faulting the next one in can take a third of a
network's time.
"""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

RETAINING = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32), "MALLOC_ARENA_MAX": "1"}

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # the parameters of mallopt(3)
_DURING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1}
# Any call ends glibc's own tuning of the thresholds, so they are left where that would have ended up.
_AFTER = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 32 * 2**20, _TRIM_THRESHOLD: 64 * 2**20}


@contextmanager
def memory_retained() -> Iterator[None]:
    """For this process, what the variables `RETAINING` do for a new one."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for parameter in _DURING.items():
        libc.mallopt(*parameter)
    try:
        yield
    finally:
        for parameter in _AFTER.items():
            libc.mallopt(*parameter)


@contextmanager
def collected_after() -> Iterator[None]:
    """Free the networks that were built inside, which their hooks hold in cycles.

    Older objects are left out of the search, since the libraries alone have so many that it would take long.
    """
    gc.freeze()
    try:
        yield
        gc.collect()
    finally:
        gc.unfreeze()
