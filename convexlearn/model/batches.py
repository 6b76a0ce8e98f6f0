"""Rows to predict, one part at a time, and with no cluster."""

import os
from collections.abc import Iterable, Iterator

from convexlearn.data import Label, Table
from convexlearn.data.faults import NoRowsError
from convexlearn.data.joined_table import check_alike, is_corpus
from convexlearn.data.parts import empty_parts
from convexlearn.data.pieces import is_in_pieces, pieces_in
from convexlearn.kernels.given import PrecomputedKernel
from convexlearn.model.state import ModelState
from convexlearn.spec.arrangement import groups_in
from convexlearn.spec.sections import Data


def goes_part_by_part(record: ModelState) -> bool:
    """Whether a prediction depends only on its own row, or on those of its own sequence."""
    leaves = record.machine.kernel.leaves() if record.machine else []
    is_given = any(isinstance(leaf, PrecomputedKernel) for leaf in leaves)
    return record.latent is None and not is_given and record.spec.structure in (None, "sequence")


def tables_in(
    record: ModelState, path: str | os.PathLike[str], stated: Data | None
) -> Iterator[Table]:
    """In order. It is one table where the parts cannot be predicted apart."""
    is_rowwise = record.spec.structure is None
    kind = stated and stated.format
    if not goes_part_by_part(record) or kind or not is_in_pieces(path, is_rowwise):
        return iter([record.open(path, stated=stated)])

    def tables() -> Iterator[Table]:
        first = None
        for piece in pieces_in(path, is_rowwise):
            try:
                table = record.open(piece, stated=stated)
            except NoRowsError:
                continue
            if first is None:
                table.warnings += empty_parts(path)
            check_alike(table.source, table.names, *(first := first or (table.source, table.names)))
            yield table
        if first is None:
            raise NoRowsError(f"{path} has no rows in any of its parts.")

    if is_rowwise or shared_group(groups_of(record, table) for table in tables()) is None:
        return tables()
    return iter([record.open(path, stated=stated)])


def groups_of(record: ModelState, table: Table, given: object = None) -> list[Label]:
    """Annotated text numbers its sentences anew in each file."""
    groups = None if is_corpus(table) else groups_in(record.spec, table, given)
    return [] if groups is None else groups.levels().values


def shared_group(parts: Iterable[list[Label]]) -> Label | None:
    """The first that is in two parts."""
    seen: set[Label] = set()
    for labels in parts:
        if not seen.isdisjoint(labels):
            return next(filter(seen.__contains__, labels))
        seen.update(labels)
    return None
