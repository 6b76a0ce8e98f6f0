"""The check that a worker can hold all the rows, as cross-validation on a cluster needs."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from convexlearn.data.dask_collections import bytes_of
from convexlearn.data.memory import is_lazy
from convexlearn.data.parts import part_files
from convexlearn.data.paths import expand_home
from convexlearn.data.readers.compression import COMPRESSED_ENDING
from convexlearn.distributed.rows.sources import is_read_by_workers
from convexlearn.spec.spec import Spec, error_in, path_in

# A worker holds the rows as sent, as read, and twice as a fold's features.
_COPIES = 4


def check_source_fits_workers(spec: Spec, data: Any) -> None:
    """Refuse partitioned data that are too large, before any is read.

    `data` takes the place of the spec's `data.train`, unless it is None.
    """
    if is_lazy(data):
        check_rows_fit_workers(spec, bytes_of(data), _memory_limits(spec))
        return
    if data is None and spec.data.train is not None:
        data = path_in(spec, spec.data.train)
    if is_read_by_workers(spec, data):
        files = part_files(data) or [expand_home(data)]
        check_rows_fit_workers(spec, sum(map(_bytes_in, files)), _memory_limits(spec))


def check_rows_fit_workers(spec: Spec, size: float, limits: Iterable[float | None]) -> None:
    """Refuse rows of this size if any of these memory limits is too low. Both are in bytes."""
    smallest = min((limit or math.inf for limit in limits), default=math.inf)
    needed = _COPIES * size
    if needed > smallest:
        message = (
            f"Cross-validation gives each worker all the rows, which takes about {needed / 1e9:.2g}"
            f" GB, and one has {smallest / 1e9:.2g} GB. Tune on a sample, such as one part, and "
            "fit all the rows at the chosen values. Or use fewer and larger workers, or "
            "`solve.engine: memory`."
        )
        raise error_in(spec, message, "solve", "engine" if spec.solve.engine else "scheduler")


def _memory_limits(spec: Spec) -> list[float | None]:
    """Return the memory of this machine, which reads the rows, and that of the workers.

    No local cluster is started to find out.
    """
    from convexlearn.distributed.cluster.connection import connected
    from convexlearn.distributed.cluster.worker_pool import workers_of

    try:
        from dask.system import CPU_COUNT
        from distributed.system import MEMORY_LIMIT
    except ImportError:
        # Connecting will say what to install.
        return []
    if spec.solve.scheduler is None:
        return [MEMORY_LIMIT / (spec.solve.workers or CPU_COUNT)]
    with connected(spec.solve) as client:
        return [MEMORY_LIMIT, *(each.get("memory_limit") for each in workers_of(client).values())]


def _bytes_in(file: str) -> int:
    """Return about what a file takes once read. A damaged one is left for its reader to report."""
    import pyarrow.parquet

    with suppress(OSError, ValueError):
        metadata = pyarrow.parquet.read_metadata(file)
        return int(8 * metadata.num_rows * metadata.num_columns)
    with suppress(OSError):
        return Path(file).stat().st_size * (3 if re.search(f"{COMPRESSED_ENDING}$", file) else 1)
    return 0
