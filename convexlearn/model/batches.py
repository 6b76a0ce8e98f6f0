"""Rows to predict, one part at a time, and with no cluster."""

import os
from collections.abc import Iterable, Iterator

from convexlearn.data import Label, Table
from convexlearn.data.faults import NoRowsError
from convexlearn.data.joined_table import check_alike, is_corpus
from convexlearn.data.parts import empty_parts
from convexlearn.data.pieces import is_in_pieces, pieces_in
from convexlearn.model.state import ModelState
from convexlearn.spec.arrangement import groups_in
from convexlearn.spec.sections import Data


def tables_in(
    model: ModelState, path: str | os.PathLike[str], stated: Data | None
) -> Iterator[Table]:
    """Return a file's or folder's rows in order: in one table if they cannot be predicted apart."""
    is_rowwise = model.spec.structure is None
    has_stated_format = bool(stated and stated.format)
    can_split = model.predictor.predicts_in_parts and not has_stated_format
    if can_split and is_in_pieces(path, is_rowwise):
        groups = (groups_of(model, table) for table in _pieces(model, path, stated))
        if is_rowwise or shared_group(groups) is None:
            return _pieces(model, path, stated)
    return iter([model.open(path, stated=stated)])


def _pieces(
    model: ModelState, path: str | os.PathLike[str], stated: Data | None
) -> Iterator[Table]:
    """Yield a table for each piece that has rows. All must have the columns of the first."""
    first = None
    for piece in pieces_in(path, model.spec.structure is None):
        try:
            table = model.open(piece, stated=stated)
        except NoRowsError:
            continue
        if first is None:
            table.warnings += empty_parts(path)
            first = table.source, table.names
        check_alike(table.source, table.names, *first)
        yield table
    if first is None:
        raise NoRowsError(f"{path} has no rows in any of its parts.")


def groups_of(model: ModelState, table: Table, given: object = None) -> list[Label]:
    """Return the labels of a table's groups.

    Annotated text has none to compare, since it numbers its sentences anew in each file.
    """
    groups = None if is_corpus(table) else groups_in(model.spec, table, given)
    return [] if groups is None else groups.levels().values


def shared_group(parts: Iterable[list[Label]]) -> Label | None:
    """Return the first label that is in two parts, if any is."""
    seen: set[Label] = set()
    for labels in parts:
        if not seen.isdisjoint(labels):
            return next(label for label in labels if label in seen)
        seen.update(labels)
    return None
