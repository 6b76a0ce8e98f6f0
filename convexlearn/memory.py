"""How much memory this process may use."""

import os
import sys
from contextlib import suppress
from pathlib import Path

# What a machine that does not say is taken to have.
_ASSUMED_BYTES = 64e9
# So few bytes are not worth the system calls, which a quick prediction would feel.
_NEGLIGIBLE_BYTES = 1e7


def available() -> float:
    """Return the bytes that the machine or its container has, or that a `ulimit` leaves."""
    limits = [_ASSUMED_BYTES]
    with suppress(AttributeError, ValueError, OSError):
        limits[0] = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(float(Path("/sys/fs/cgroup", name).read_text()))
    return min(*limits, _address_space_left())


def _address_space_left() -> float:
    if sys.platform != "linux":
        return float("inf")
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return float("inf")
    pages = 0
    with suppress(OSError):
        pages = int(Path("/proc/self/statm").read_text().split()[0])
    return float(limit - pages * resource.getpagesize())


def shortage(needed: float) -> str | None:
    """Return a clause that sets these bytes against those available, or None if they fit."""
    if needed <= _NEGLIGIBLE_BYTES:
        return None
    limit = available()
    if needed <= limit:
        return None
    return f"about {_gigabytes(needed)} of memory, and {_gigabytes(limit)} is available"


def _gigabytes(size: float) -> str:
    decimals = 0 if size >= 1e10 else 1
    return f"{size / 1e9:,.{decimals}f} GB"
