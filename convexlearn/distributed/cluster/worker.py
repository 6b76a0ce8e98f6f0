"""What runs on a Dask worker: loading a partition, and running commands on all that it has.

Partitions live beside Dask's own store, which would move them or spill them whole. Each lasts as
long as the result of the task that loaded it, so it goes when the solve or its client does.
"""

import asyncio
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from distributed import get_worker

from convexlearn.distributed.cluster.allocator import hand_back_memory, reuse_memory
from convexlearn.distributed.cluster.worker_partition import (
    Command,
    WorkerPartition,
    decode_commands,
    sum_answers,
)

# Blocks stay in memory up to the first fraction of the worker's limit, and up to the second
# together with its libraries and a step's own arrays. Dask cannot spill them, and at 0.8 it runs no
# tasks.
_RESIDENT_FRACTION = 0.3
_UNSPILLABLE_FRACTION = 0.6
_OVERHEAD_BYTES = 300e6

# By the worker's address, since several may share a process, and the key of the loading task.
_partitions: dict[tuple[str, str], WorkerPartition] = {}
# By the worker's address and the executor's name, the keys of that executor's partitions.
_keys_by_executor: dict[tuple[str, str], Sequence[str]] = {}
_memory_lock = threading.Lock()

# From a partition's rows, the first value of each block and the bytes that the block will need.
CutIntoBlocks: TypeAlias = Callable[[Any], Iterable[tuple[Any, int]]]


class LoadResult(NamedTuple):
    """Where a partition was loaded, and its pickled answer to the last command."""

    address: str
    n_spilled: int
    answer: bytes


def load(
    executor_name: str, key: str, cut: CutIntoBlocks, commands: Sequence[Command], rows: Any
) -> LoadResult:
    """Cut a partition into blocks, spill those that do not fit, and run the commands on them."""
    worker = get_worker()
    reuse_memory(worker)
    address = worker.address
    limit = worker.memory_manager.memory_limit
    if (earlier := _partitions.get((address, key))) is not None:
        earlier.release()
    partition = WorkerPartition(Path(worker.local_directory) / key)
    _partitions[address, key] = partition
    worker.loop.add_callback(_release_with_task, worker, executor_name, key)
    n_spilled = 0
    for first_value, size in cut(rows):
        with _memory_lock:
            fits = not limit or _resident_bytes(address) + size <= _memory_budget(limit)
            if fits:
                partition.resident_bytes += size
            else:
                n_spilled += 1
        partition.add_block(first_value, is_spilled=not fits)
    answer = partition.run(decode_commands(commands))
    return LoadResult(address, n_spilled, pickle.dumps(answer))


def _resident_bytes(address: str) -> int:
    return sum(each.resident_bytes for (at, _), each in _partitions.copy().items() if at == address)


def _memory_budget(limit: int) -> float:
    """Return how many bytes of blocks a worker with this memory limit keeps in memory."""
    return min(_RESIDENT_FRACTION * limit, _UNSPILLABLE_FRACTION * limit - _OVERHEAD_BYTES)


async def run_commands(*request: Any, dask_worker: Any) -> bytes | None:
    """Call `_run_commands` on a worker's thread, so that it goes on answering the scheduler."""
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(dask_worker.executor, _run_commands, dask_worker, *request)


def _run_commands(
    worker: Any,
    executor_name: str,
    new_keys: Sequence[str] | None,
    n_before: int,
    commands: Sequence[Command],
) -> bytes | None:
    """Run the commands on an executor's partitions, and return the pickled sum of their answers.

    `new_keys` names the partitions, where they have changed. The result is None if any of them is
    not here, or has not run exactly `n_before` commands.
    """
    if new_keys is not None:
        _keys_by_executor[worker.address, executor_name] = new_keys
    keys = _keys_by_executor.get((worker.address, executor_name), ())
    present = (_partitions.get((worker.address, key)) for key in keys)
    ready = [each for each in present if each and each.n_commands_run == n_before]
    if not ready or len(ready) < len(keys):
        return None
    steps = decode_commands(commands)
    with _threaded_map(worker.state.nthreads) as map_blocks:
        answers = (partition.run(steps, map_blocks) for partition in ready)
        return pickle.dumps(sum_answers(steps, answers))


@contextmanager
def _threaded_map(threads: int) -> Iterator[Callable[..., Any]]:
    if threads == 1:
        yield map
        return
    with ThreadPoolExecutor(threads) as pool:
        yield pool.map


async def _release_with_task(worker: Any, executor_name: str, key: str) -> None:
    """Release a partition once Dask has forgotten the task that loaded it, or the worker closes."""
    while key in worker.state.tasks and worker.status.name not in ("closing", "closed"):
        await asyncio.sleep(0.5)
    if key in _keys_by_executor.get((worker.address, executor_name), ()):
        del _keys_by_executor[worker.address, executor_name]
    if (partition := _partitions.pop((worker.address, key), None)) is not None:
        # Not on a thread, which would race with a closing worker that clears its own folder.
        partition.release()
        if not _partitions:
            hand_back_memory()


def count_partitions() -> int:
    """Return how many partitions this process holds."""
    return len(_partitions)
