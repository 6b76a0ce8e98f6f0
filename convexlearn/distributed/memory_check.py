"""Whether a worker can hold all the rows, as cross-validation on a cluster asks of each."""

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
from convexlearn.errors import SpecError
from convexlearn.spec.spec import Spec, error_in, path_in

# A worker holds the rows as sent, as read, and twice as a fold's features.
_COPIES = 4
_WHY = "Cross-validation gives each worker all the rows"
_SAMPLE = "Tune on a sample, such as one part, and fit all the rows at the chosen values"


def check_source_fits_workers(spec: Spec, data: Any) -> None:
    """Refuses parts that are too large, before any is read. `data` stands for `data.train`."""
    if is_lazy(data):
        check_room(spec, bytes_of(data), _memories(spec))
        return
    if data is None and spec.data.train is not None:
        data = path_in(spec, spec.data.train)
    if is_read_by_workers(spec, data):
        files = part_files(data) or [expand_home(data)]
        check_room(spec, sum(map(_bytes_in, files)), _memories(spec))


def check_room(spec: Spec, size: float, memories: Iterable[float | None]) -> None:
    """`size` is that of the rows, and `memories` are the workers' limits, in bytes."""
    room = min((each or math.inf for each in memories), default=math.inf)
    if _COPIES * size > room:
        message = (
            f"{_WHY}, which takes about {_COPIES * size / 1e9:.2g} GB, and one has "
            f"{room / 1e9:.2g} GB. {_SAMPLE}. Or use fewer and larger workers, or "
            "`solve.engine: memory`."
        )
        raise _refusal(spec, message)


def _refusal(spec: Spec, message: str) -> SpecError:
    return error_in(spec, message, "solve", "engine" if spec.solve.engine else "scheduler")


def _memories(spec: Spec) -> list[float | None]:
    """This machine's, which reads the rows, and the workers'. No local cluster is started."""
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
    """About what it takes once read. A damaged file is left for its reader to report."""
    import pyarrow.parquet

    with suppress(OSError, ValueError):
        found = pyarrow.parquet.read_metadata(file)
        return int(8 * found.num_rows * found.num_columns)
    with suppress(OSError):
        return Path(file).stat().st_size * (3 if re.search(f"{COMPRESSED_ENDING}$", file) else 1)
    return 0
