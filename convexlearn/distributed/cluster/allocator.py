"""Settings of the C allocator that let a worker reuse the memory that it frees.

Dask starts workers with MALLOC_TRIM_THRESHOLD_ set. Under glibc that also has every array of over
128 kB mapped afresh, and the page faults then take as long as the arithmetic.
"""

import ctypes
import os
from contextlib import suppress
from typing import Any

# The parameters of `mallopt`, as malloc.h numbers them.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
# What glibc would come to keep by itself, and the most that it may of a worker's limit.
_MOST_KEPT = 64 * 2**20
_FRACTION_KEPT = 1 / 16


def reuse_memory(dask_worker: Any) -> None:
    """Have glibc keep some freed memory, where Dask's setting would prevent that."""
    if "MALLOC_TRIM_THRESHOLD_" not in os.environ or "MALLOC_MMAP_THRESHOLD_" in os.environ:
        return
    limit = dask_worker.memory_manager.memory_limit
    kept = min(int(_FRACTION_KEPT * limit), _MOST_KEPT) if limit else _MOST_KEPT
    with suppress(OSError, AttributeError, TypeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, kept)
        mallopt(_M_MMAP_THRESHOLD, kept // 2)


def hand_back_memory() -> None:
    """Return freed memory to the system, also that between arrays still in use."""
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
