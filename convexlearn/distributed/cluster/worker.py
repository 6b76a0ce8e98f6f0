"""The two things that a Dask worker does: taking on a part, and visiting all the parts that it has.

Holdings live beside Dask's own store, which would move them or spill them whole. Each lasts as long
as the result of the task that loaded it, so it goes when the solve or its client does.
"""

import asyncio
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from distributed import get_worker

from convexlearn.distributed.cluster.allocator import hand_back_memory, reuse_memory
from convexlearn.distributed.cluster.worker_partition import Holding, Order, decoded, joined

# Blocks stay in memory up to the first share of the worker's limit, and up to the second together
# with its libraries and a step's own arrays. Dask cannot spill them, and at 0.8 it runs no tasks.
_RESIDENT_SHARE = 0.3
_UNSPILLABLE_SHARE = 0.6
_OVERHEAD = 300e6

# By worker, since several may share a process, and then by the loading task or the crew.
_holdings: dict[tuple[str, str], Holding] = {}
_rosters: dict[tuple[str, str], Sequence[str]] = {}
_counting = threading.Lock()


class Loaded(NamedTuple):
    address: str
    spilled: int
    answer: bytes


def load(
    executor: str,
    key: str,
    cut: Callable[[Any], Iterable[tuple[Any, int]]],
    orders: Sequence[Order],
    part: Any,
) -> Loaded:
    """`cut` gives the first value of each block, and the bytes that the block will come to need."""
    worker = get_worker()
    reuse_memory(worker)
    address = worker.address
    limit = worker.memory_manager.memory_limit
    holding = Holding(Path(worker.local_directory) / key)
    if (earlier := _holdings.get((address, key))) is not None:
        earlier.release()
    _holdings[address, key], spilled = holding, 0
    worker.loop.add_callback(_release_in_time, worker, executor, key)
    for first, size in cut(part):
        with _counting:
            used = sum(each.resident for (at, _), each in _holdings.copy().items() if at == address)
            fits = not limit or used + size <= _room_within(limit)
            holding.resident += size * fits
        holding.take(first, not fits)
        spilled += not fits
    return Loaded(address, spilled, pickle.dumps(holding.visit(decoded(orders))))


def _room_within(limit: int) -> float:
    return min(_RESIDENT_SHARE * limit, _UNSPILLABLE_SHARE * limit - _OVERHEAD)


async def visit(*errand: Any, dask_worker: Any) -> bytes | None:
    """On one of the worker's own threads, so that it goes on answering the scheduler."""
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(dask_worker.executor, _visit, dask_worker, *errand)


def _visit(
    worker: Any, executor: str, roster: Sequence[str] | None, done: int, orders: Sequence[Order]
) -> bytes | None:
    """`roster` names the holdings, where they have changed. None if any of them is not here, or
    has not carried out exactly `done` orders."""
    if roster is not None:
        _rosters[worker.address, executor] = roster
    keys = _rosters.get((worker.address, executor), ())
    mine = [h for key in keys if (h := _holdings.get((worker.address, key))) and h.done == done]
    if not mine or len(mine) < len(keys):
        return None
    steps = decoded(orders)
    with _mapping(worker.state.nthreads) as mapping:
        return pickle.dumps(joined(steps, (holding.visit(steps, mapping) for holding in mine)))


@contextmanager
def _mapping(threads: int) -> Iterator[Callable[..., Any]]:
    if threads == 1:
        yield map
        return
    with ThreadPoolExecutor(threads) as pool:
        yield pool.map


async def _release_in_time(worker: Any, executor: str, key: str) -> None:
    while key in worker.state.tasks and worker.status.name not in ("closing", "closed"):
        await asyncio.sleep(0.5)
    if key in _rosters.get((worker.address, executor), ()):
        del _rosters[worker.address, executor]
    if (holding := _holdings.pop((worker.address, key), None)) is not None:
        # Not on a thread, which would race with a closing worker that clears its own folder.
        holding.release()
        if not _holdings:
            hand_back_memory()


def count_holdings() -> int:
    """In this process."""
    return len(_holdings)
