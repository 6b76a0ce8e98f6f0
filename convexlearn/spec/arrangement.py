"""Gathering rows into examples, and putting them in order."""

import copy

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, ends_of
from convexlearn.data import Table
from convexlearn.data.faults import NoRowsError
from convexlearn.data.numerals import is_number
from convexlearn.data.places import SENTENCE, Places
from convexlearn.errors import DataError
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import Role, role

_LARGEST_GRID_SIDE = 10**6


def placing_columns(spec: Spec) -> dict[str, str]:
    """Return, by their keys, the columns other than the group that say where an item is."""
    keys = ("order", "id", "parent", "neighbours", "row", "column")
    defaults = {"id": "id", "parent": "head"} if spec.structure == "tree" else {}
    named = {key: getattr(spec.outputs, key) for key in keys} if spec.structure else {}
    return defaults | {key: name for key, name in named.items() if name is not None}


def groups_in(spec: Spec, table: Table, given: object) -> Role | None:
    """Return the column whose equal values make one example, or None if each row is one."""
    if not spec.has_groups:
        return None
    default = SENTENCE if table.has(SENTENCE) else None
    groups = role(table, given, spec.outputs.group or default, "groups")
    if groups is None:
        raise DataError(
            f"{table.source}: nothing says which rows make one {spec.structure}. Name that column "
            "as `outputs.group`, or in Python pass `groups=`."
        )
    return groups


def arranged(spec: Spec, table: Table, groups: Role | None) -> Table:
    """Return the table with its `places` set, if its examples have several rows."""
    if groups is None or not spec.has_groups:
        return table
    examples = groups.levels().codes
    placing = placing_columns(spec)
    keys = [placing[key] for key in ("row", "column", "order") if key in placing]
    read = _whole_numbers if spec.structure == "grid" else _ranks
    columns = [read(Role(table, table.find(name))) for name in keys]
    rows = np.lexsort([*columns[::-1], examples])
    ends = ends_of(np.bincount(examples))
    if keys:
        steps = np.diff([column[rows] for column in (examples, *columns)])
        repeats = np.flatnonzero(~steps.any(axis=0))
        if len(repeats):
            first, second = rows[repeats[0] : repeats[0] + 2]
            raise DataError(
                f"{table.where(second)} has the same {groups.name!r} and "
                f"{' and '.join(map(repr, keys))} as {table.where(first)}. Give each row its own "
                "place, or remove one."
            )
    if len(columns) < 2:
        columns = [np.argsort(rows) - ends[examples]]
    table = copy.copy(table)
    table.places = Places(rows, ends, np.column_stack(columns))
    return table


def _ranks(column: Role) -> Indices:
    """Return each row's rank in the column. Numbers and dates go by value, even as text."""
    labels, codes = column.levels()
    are_numbers = all(isinstance(label, str) and is_number(label.strip()) for label in labels)
    if not are_numbers and not column.table.dates([column.name]):
        return codes
    return np.unique(column.numbers(), return_inverse=True)[1]


def _whole_numbers(column: Role) -> Indices:
    """Return a grid's coordinates along one side, counted from the least."""
    values = column.numbers()
    values = values - values.min()
    bad = np.flatnonzero((values % 1 != 0) | (values > _LARGEST_GRID_SIDE))
    if len(bad):
        message = (
            f"a grid's places are whole numbers, at most {_LARGEST_GRID_SIDE:,} apart. Correct it."
        )
        raise column.fault(int(bad[0]), message)
    return values.astype(np.intp)


def whole_examples(
    spec: Spec, targets: list[Role], groups: Role | None, weight: Role | None, weights: Array
) -> Mask:
    """Return the rows of the examples that count. `weights` are the values of `weight`."""
    kept = weights > 0
    if groups is not None:
        _, firsts, codes, sizes = np.unique(
            groups.levels().codes, return_index=True, return_inverse=True, return_counts=True
        )
        differs = weights != weights[firsts][codes]
        if weight is not None and differs.any():
            message = f"a weight is that of a whole {spec.structure}. Give all its rows the same."
            raise weight.fault(int(differs.argmax()), message)
        kept &= sizes[codes] <= (spec.data.longest or np.inf)
        if not kept.any():
            raise NoRowsError(
                f"{groups.table.source}: every example is longer than `data.longest`. Raise it."
            )
    for target in targets:
        missing = target.missing() & kept
        if missing.any():
            message = (
                "the target is missing, and a structure needs all its items. Fill it in, or "
                "remove the example."
            )
            raise target.fault(int(missing.argmax()), message)
    return kept


def spec_of_edges(spec: Spec) -> Spec:
    """Return a spec whose features are those of the edges."""
    edges = {"features": spec.outputs.edge_features, "kernel": None, "intercept": False}
    return spec.model_copy(update=edges)
