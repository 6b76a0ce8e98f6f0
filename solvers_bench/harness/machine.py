"""The machine: what it is, how to share it equally, and how much memory a process has held."""

import ctypes
import os
import platform
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

from threadpoolctl import threadpool_info

from solvers_bench.methods.r_session import R_PREFIX, r_versions

_LIBRARIES = (
    "convexlearn",
    "numpy",
    "scipy",
    "cvxpy",
    "clarabel",
    "ecos",
    "scs",
    "osqp",
    "highspy",
    "numba",
    "scikit-learn",
    "liblinear-official",
    "libsvm-official",
    "skglm",
    "celer",
    "glum",
    "statsmodels",
    "python-crfsuite",
    "rehline",
    "adelie",
    "pinball-qr",
    "r-base",
    "r-glmnet",
    "r-quantreg",
)
_THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "RAYON", "NUMBA")


def cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def children_limited_to(threads: int) -> Iterator[None]:
    """Give processes started inside so many threads and, on Linux, only as many cores."""
    environment = dict(os.environ)
    os.environ.update({f"{pool}_NUM_THREADS": str(threads) for pool in _THREAD_POOLS})
    os.environ["VECLIB_MAXIMUM_THREADS"] = str(threads)
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if allowed:
        os.sched_setaffinity(0, allowed[:threads])
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
        if allowed:
            os.sched_setaffinity(0, allowed)


def peak_bytes(pid: int) -> int:
    """Return a process's peak resident memory on Linux, and elsewhere its present one.

    A finished process has 0. `getrusage` will not do: a child's figure starts from its parent's.
    """
    if platform.system() == "Linux":
        kilobytes = _read_field(f"/proc/{pid}/status", "VmHWM").removesuffix("kB")
    else:
        command = ["ps", "-o", "rss=", "-p", str(pid)]
        kilobytes = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return 1024 * int(kilobytes or 0)


def forget_peak() -> None:
    """On Linux, start this process's peak afresh from what it holds now."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def release_memory() -> None:
    """Have the C library hand back what has been freed, where it can."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def version(distribution: str) -> str | None:
    """Return the version of an installed distribution, or None if it is not installed."""
    if distribution.startswith(R_PREFIX):
        return r_versions().get(distribution)
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def describe() -> dict[str, str]:
    """Return the processor, the BLAS and the libraries' versions, as a report states them."""
    versions = [f"Python {platform.python_version()}"]
    versions += [f"{name} {number}" for name in _LIBRARIES if (number := version(name))]
    processor = _read_field("/proc/cpuinfo", "model name") or platform.machine()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    blas = {
        f"{pool['internal_api']} {pool['version']}, kernel {pool.get('architecture', 'unknown')}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    if r_blas := r_versions().get("r-blas"):
        blas.add(f"{r_blas} in R")
    return {
        "Machine": f"{processor}, {cores()} cores, {memory:.0f} GB, {platform.system()}",
        "BLAS": "; ".join(sorted(blas)) or "unknown",
        "Versions": ", ".join(versions),
    }


def _read_field(path: str, name: str) -> str:
    """Return the value on the first `name: value` line of a file, or an empty string."""
    with suppress(OSError):
        for line in Path(path).read_text().splitlines():
            if line.startswith(name):
                return line.partition(":")[2].strip()
    return ""
