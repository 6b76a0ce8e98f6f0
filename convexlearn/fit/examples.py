"""The rows that a spec names: training and test tables, targets, weights and offsets."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.data import Table
from convexlearn.fit.magnitudes import LARGEST_VALUE, SMALLEST_VALUE
from convexlearn.spec.spec import Spec, error_in, path_in
from convexlearn.spec.tables import Role, open_table, role


@dataclass(frozen=True)
class Given:
    """What Python callers pass beside the spec. Each takes the place of the spec's own."""

    data: Any = None
    y: Any = None
    weight: Any = None
    offset: Any = None
    groups: Any = None


@dataclass(frozen=True)
class Examples:
    table: Table
    target: Role
    weight: Array
    offset: Role | None
    groups: Role | None
    # The columns of `table` that have one of these roles.
    taken: frozenset[str]

    def offsets(self) -> Entrywise:
        return 0.0 if self.offset is None else self.offset.numbers()

    def take(self, rows: Indices) -> "Examples":
        def subset(role: Any) -> Any:
            return role and Role(role.table.take(rows), role.name)

        table, weight = self.table.take(rows), self.weight[rows]
        return Examples(
            table, subset(self.target), weight, subset(self.offset), subset(self.groups), self.taken
        )


def with_names(spec: Spec, given: Given) -> tuple[Spec, Given]:
    """Column names that were passed in the call, moved into the spec so that the model has them."""
    keys = {"y": ("outputs", "target"), "weight": ("data", "weight"), "offset": ("data", "offset")}
    for argument, (section, key) in keys.items():
        if isinstance(name := getattr(given, argument), str):
            changed = getattr(spec, section).model_copy(update={key: name})
            spec = spec.model_copy(update={section: changed})
            given = replace(given, **{argument: None})
    return spec, given


def load_training(spec: Spec, given: Given) -> Examples:
    if given.data is not None:
        return _examples(spec, open_table(spec, given.data), given)
    if spec.data.train is None:
        raise error_in(
            spec, "There is no data. Name a file here, or in Python pass it.", "data", "train"
        )
    return _examples(spec, open_table(spec, path_in(spec, spec.data.train)), given)


def load_test(spec: Spec) -> Examples | None:
    if spec.data.test is None:
        return None
    if spec.outputs.target is None:
        raise error_in(spec, "Name the test file's target column here.", "outputs", "target")
    table = open_table(spec, path_in(spec, spec.data.test))
    weighted = spec.data.weight is not None and table.has(spec.data.weight)
    return _examples(spec, table, Given(weight=None if weighted else np.ones(table.n_rows)))


def _examples(spec: Spec, table: Table, given: Given) -> Examples:
    target = role(table, given.y, spec.outputs.target, "y")
    if target is None:
        message = "Name the column to predict here, or in Python pass y."
        raise error_in(spec, message, "outputs", "target")
    weight = role(table, given.weight, spec.data.weight, "weight")
    offset = role(table, given.offset, spec.data.offset, "offset")
    groups = role(table, given.groups, None, "groups")
    if groups is not None and spec.data.holdout is None:
        raise error_in(
            spec, "`groups` keeps rows together in a holdout. Set one.", "data", "holdout"
        )
    named = (spec.outputs.target, spec.data.weight, spec.data.offset)
    taken = {table.find(name) for name in named if name is not None and table.has(name)}
    taken |= {r.name for r in (target, weight, offset, groups) if r and r.table is table}
    if spec.features is None or any(block.columns is None for block in spec.features):
        taken |= _copies_of_target(table, given.y, taken)
    examples = Examples(table, target, np.ones(table.n_rows), offset, groups, frozenset(taken))
    if weight is None:
        return examples
    examples = replace(examples, weight=_weights(spec, weight))
    # A row of weight zero is a row that is not there, also for levels, classes and scales.
    return examples if examples.weight.all() else examples.take(np.flatnonzero(examples.weight))


def _copies_of_target(table: Table, y: Any, taken: set[str]) -> set[str]:
    """The columns that `y` was taken from by name, as in solve(spec, frame, frame["y"])."""
    name = getattr(y, "name", None)
    if table.positional or not isinstance(name, str) or name not in set(table.names) - taken:
        return set()
    table.warnings.append(
        f"{table.source}: column {name!r} has the name of y, so it is not a feature. "
        "To use it, list it under `features`."
    )
    return {name}


def _weights(spec: Spec, column: Role) -> Array:
    weight = column.numbers()
    if weight.min() < 0:
        row = int(np.argmax(weight < 0))
        raise column.fault(row, f"the weight {weight[row]:g} is negative. Use zero or more.")
    if (extreme := (weight > LARGEST_VALUE) | ((weight > 0) & (weight < SMALLEST_VALUE))).any():
        row = int(np.argmax(extreme))
        limits = f"{SMALLEST_VALUE:g} and {LARGEST_VALUE:g}"
        raise column.fault(row, f"the weight is {weight[row]:g}. Use zero, or between {limits}.")
    if not weight.any():
        raise column.fault(0, "every weight is zero, from this row on. Make some positive.")
    if not spec.loss.sums_over_rows and (other := (weight != 0) & (weight != 1)).any():
        raise column.fault(
            int(np.argmax(other)),
            f"the {spec.loss.type} loss is no sum over rows, so it takes no weights but 0 and 1.",
        )
    return weight


def split(spec: Spec, examples: Examples, by_class: bool) -> tuple[Examples, Examples]:
    """Hold out a seeded random share of the groups, or else of each class's rows."""
    assert spec.data.holdout is not None
    n, random = examples.table.n_rows, np.random.default_rng(spec.seed)
    units, strata = np.arange(n), [np.arange(n)]
    if examples.groups is not None:
        units = examples.groups.table.levels(examples.groups.name).codes
        strata = [np.arange(units.max() + 1)]
    elif by_class:
        codes = examples.target.table.levels(examples.target.name).codes
        strata = [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
    held = [
        random.permutation(members)[
            : min(round(spec.data.holdout * len(members)), len(members) - 1)
        ]
        for members in strata
    ]
    is_test = np.isin(units, np.concatenate(held))
    if not is_test.any():
        what = f"{n:,} rows" if examples.groups is None else f"{len(strata[0]):,} group(s)"
        message = f"This share of {what} leaves none to test on. Raise it, or remove it."
        raise error_in(spec, message, "data", "holdout")
    return examples.take(np.flatnonzero(~is_test)), examples.take(np.flatnonzero(is_test))
