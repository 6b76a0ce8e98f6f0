"""Digests that tell one problem from another, alike on every machine."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from convexlearn.compiler.family import CompiledTask
from convexlearn.data import Table
from convexlearn.errors import DataError
from convexlearn.spec.spec import is_tuned

_CELLS_AT_ONCE = 2**20


def of_spec(task: CompiledTask) -> str:
    """Return a digest of the spec, without how it is solved and where its files are.

    But rows on a cluster have coordinates of their own, so that counts. And folds that are done are
    not solved again, so under tuning the tolerance counts.
    """
    spec = task.spec
    keys = task.spec.to_dict()
    keys["solve"] = task.distributed_rows is not None, is_tuned(spec) and spec.solve.tolerance
    keys["data"] = {k: v for k, v in keys["data"].items() if k not in ("train", "test")}
    return hashlib.sha256(repr(keys).encode(errors="replace")).hexdigest()


def of_data(task: CompiledTask) -> str:
    """Return a digest of the training rows as they were read, in the columns that are used."""
    if task.distributed_rows is not None:
        # Sums, to fewer digits than depend on how the rows are cut.
        parts = task.distributed_rows["train"]
        sums = [f"{each:.5e}" for each in parts.absolute_sums()]
        return hashlib.sha256(_bytes((task.features.names, sum(parts.sizes), sums))).hexdigest()
    rows = task.training
    digest = hashlib.sha256()
    roles = [r for r in (*rows.targets, rows.offset, rows.groups, rows.key, rows.by) if r]
    used = [(rows.table, [*task.features.columns]), (rows.table, sorted(rows.taken))]
    used += [(role.table, [role.name]) for role in roles]
    digest.update(_bytes(rows.weight))
    for table, names in used:
        for values in _contents(table, names):
            digest.update(_bytes(values))
    return digest.hexdigest()


def _bytes(values: Any) -> bytes:
    if isinstance(values, np.ndarray):
        return np.asarray(values, "<f8").tobytes()
    return repr(values).encode(errors="replace")


def _contents(table: Table, names: list[str]) -> Iterator[Any]:
    """Yield the names, and then these columns' values a piece at a time."""
    yield names
    if len(names) > 1 and table.is_in_one_array(names):
        step = max(_CELLS_AT_ONCE // len(names), 1)
        block = table.matrix(names, gaps=True)
        if isinstance(block, np.ndarray):
            yield from (block[start : start + step] for start in range(0, len(block), step))
        else:
            block = block.sorted_indices()
            yield from (block.indptr, block.indices, block.data)
        return
    for name in filter(table.has, names):
        missing = table.missing(name)
        yield missing
        present = table.take(np.flatnonzero(~missing))
        present.warnings = []
        yield _values(present, name)


def _values(table: Table, name: str) -> Any:
    """Return a column as numbers, or else as text, or else None for Python objects."""
    for read in (table.numbers, table.texts):
        try:
            return read(name)
        except DataError:
            continue
    return None
