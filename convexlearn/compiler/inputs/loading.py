"""Reading the rows that a spec names, and finding their targets, weights and offsets."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.compiler.inputs.dataset import Dataset, FitArguments
from convexlearn.compiler.inputs.size_checks import LARGEST_VALUE, SMALLEST_VALUE, require_memory
from convexlearn.components.values import listed
from convexlearn.data import Table
from convexlearn.data.faults import NoRowsError
from convexlearn.data.memory import is_lazy
from convexlearn.data.options import Dialect, folded
from convexlearn.errors import DataError, listing
from convexlearn.model.schema import Kind
from convexlearn.spec.arrangement import arranged, groups_in, placing_columns, whole_examples
from convexlearn.spec.sections import Data
from convexlearn.spec.spec import Spec, error_in, is_tuned, path_in
from convexlearn.spec.tables import Role, exposure_in, open_table, role, roles


def with_names(spec: Spec, given: FitArguments) -> tuple[Spec, FitArguments]:
    """Move column names that were passed in the call into the spec, so that the model has them."""
    keys = {"y": ("outputs", "target"), "weight": ("data", "weight"), "offset": ("data", "offset")}
    if spec.has_groups or _ranks_in_groups(spec):
        keys["groups"] = "outputs", "group"
    for argument, (section, key) in keys.items():
        name = getattr(given, argument)
        may_list_targets = argument == "y" and spec.structure != "custom"
        if may_list_targets and _is_list_of_columns(spec, name, given.data):
            name = list(name) if len(name) > 1 else name[0]
        elif not isinstance(name, str):
            continue
        changed = getattr(spec, section).model_copy(update={key: name})
        spec = spec.model_copy(update={section: changed})
        given = replace(given, **{argument: None})
    return spec, given


def _ranks_in_groups(spec: Spec) -> bool:
    return spec.loss.type == "pairwise"


def _is_list_of_columns(spec: Spec, y: Any, data: Any) -> bool:
    """Return whether `y` lists the names of columns, and not a class for each row."""
    if not isinstance(y, list | tuple) or not y or not all(isinstance(name, str) for name in y):
        return False
    if len(set(y)) < len(y) or data is None or is_lazy(data):
        return len(set(y)) == len(y)
    table = open_table(spec, data, is_training=True)
    return len(y) != table.n_rows and all(map(table.has, y))


def load_training(spec: Spec, given: FitArguments) -> Dataset:
    """Read the training rows: those that were passed, or else the spec's file."""
    if given.data is None and spec.data.train is None:
        raise error_in(
            spec, "There is no data. Name a file here, or in Python pass it.", "data", "train"
        )
    data = path_in(spec, spec.data.train or "") if given.data is None else given.data
    return training_in(spec, _opened(spec, replace(given, data=data), is_training=True), given)


def _opened(spec: Spec, given: FitArguments, **how: Any) -> Table:
    """Return the table without a file's empty rows, unless values passed apart count them."""
    table = open_table(spec, given.data, **how, empty_rows="none")
    n_passed = max(map(_length, (given.y, given.weight, given.offset, given.groups)))
    if table.form is None or n_passed <= table.n_rows:
        return table
    with suppress(NoRowsError):  # A pipe cannot be read twice.
        whole = open_table(spec, given.data, **how, empty_rows="all")
        if whole.n_rows == n_passed:
            return whole
    return table


def _length(values: Any) -> int:
    """Return how many rows were passed, or 0 for a name or whatever does not say."""
    if isinstance(values, list | tuple):
        return len(values)
    shape = () if is_lazy(values) else getattr(values, "shape", ())
    return int(shape[0]) if shape else 0


def training_in(spec: Spec, table: Table, given: FitArguments) -> Dataset:
    """Return the rows of an open table that take part in training, with their roles."""
    method = spec.uncertainty
    if given.groups is None and (group := getattr(method, "group", None)) is not None:
        given = replace(given, groups=group)
    examples = _examples(spec, table, given, is_training=True)
    is_split = spec.data.holdout is not None or is_tuned(spec)
    uses_groups = is_split or _ranks_in_groups(spec)
    uses_groups |= method is not None and method.takes_groups
    if (
        given.groups is not None
        and groups_in(spec, table, given.groups) is None
        and not uses_groups
    ):
        message = "`groups` keeps rows together in a holdout or in folds. Set one."
        raise error_in(spec, message, "data", "holdout")
    if spec.tune is not None and spec.tune.by is not None:
        by = Role(examples.table, examples.table.find(spec.tune.by))
        examples = replace(examples, by=by, taken=examples.taken | {by.name})
    if _drops_incomplete_rows(spec):
        from convexlearn.compiler.inputs.incomplete import complete_rows

        examples = complete_rows(spec, examples)
    if not spec.outputs.transductive:
        return examples
    unlabelled = np.all([target.missing() for target in examples.targets], axis=0)
    if unlabelled.all():
        raise examples.targets[0].fault(
            0, "the target is missing, as in every row. Label some, or use `type: clusters`."
        )
    return replace(examples.take(np.flatnonzero(~unlabelled)), whole=(examples, unlabelled))


def _drops_incomplete_rows(spec: Spec) -> bool:
    blocks = [*(spec.features or ()), *(spec.outputs.edge_features or ())]
    policies = (factor.missing for block in blocks for factor in block.factors)
    return "drop" in (spec.data.missing, *policies)


def dialect_of(spec: Spec, training: Dataset) -> Dialect | None:
    """Return how the training file is written, for the columns that the spec may use."""
    all_names = training.table.names
    if spec.features is None:
        return training.dialect(all_names)
    used = [name for block in spec.features for name in block.columns or all_names]
    used += [name for block in spec.features for name in block.by_columns]
    return training.dialect(used)


def load_test(spec: Spec, training: Dataset) -> Dataset | None:
    """Read the spec's test file, if it names one, in the way that the training file was read."""
    if spec.data.test is None:
        return None
    # A LIBSVM file does not show its own width.
    trained = training.table
    is_libsvm = trained.first_index is not None
    expected = trained.names[: trained.array_width] if spec.kernel and is_libsvm else ()
    given = FitArguments(path_in(spec, spec.data.test))
    table = _opened(spec, given, expected=expected, dialect=dialect_of(spec, training))
    if _lacks_target(spec, table):
        raise error_in(spec, "Name the test file's target column here.", "outputs", "target")
    return labelled(spec, table, FitArguments(), [target.name for target in training.targets])


def load_labelled(
    spec: Spec,
    given: FitArguments,
    expected: Sequence[str],
    dialect: Dialect | None,
    stated: Data | None,
    targets: Sequence[str] = (),
) -> Dataset:
    """Read rows to score a model on, which need not have the spec's weights."""
    table = _opened(spec, given, expected=expected, dialect=dialect, stated=stated)
    if len(targets) < 2 or table.label_lists is None:
        check_has_target(spec, given, table)
    return labelled(spec, table, given, targets)


def check_offset(was_fitted_with_one: bool, has_one: bool) -> None:
    """Refuse rows that have no offset, if the model was fitted with one."""
    if was_fitted_with_one and not has_one:
        raise DataError("The model was fitted with an offset. Pass `offset=` for these rows.")


def check_has_target(spec: Spec, given: FitArguments, table: Table) -> None:
    """Refuse rows to score if nothing says what their targets are."""
    if given.y is None and _lacks_target(spec, table):
        raise DataError(
            f"{table.source}: the model's spec names no target column. Pass these rows' targets, "
            "or the name of their column, as `y`."
        )


def _lacks_target(spec: Spec, table: Table) -> bool:
    return spec.outputs.target is None and not table.targets and not spec.outputs.is_unsupervised


def labelled(spec: Spec, table: Table, given: FitArguments, targets: Sequence[str] = ()) -> Dataset:
    """Return rows to score. `targets` are the names of the model's, if they are known."""
    if len(targets) > 1 and given.y is None and table.label_lists is not None:
        from convexlearn.data.label_sets import with_labels

        table = with_labels(table, targets)
    named = listed(spec.outputs.target) or ()
    if len(named) == len(table.targets) and not all(map(table.has, named)):
        # The format's own name for the target stands for the one in training.
        spec = spec.model_copy(update={"outputs": spec.outputs.model_copy(update={"target": None})})
    if given.weight is None and not (spec.data.weight and table.has(spec.data.weight)):
        given = replace(given, weight=np.ones(table.n_rows))
    examples = _examples(spec, table, given)
    return _with_targets_in_order(examples, targets) if targets else examples


def _with_targets_in_order(examples: Dataset, names: Sequence[str]) -> Dataset:
    """Return the examples with their targets matched to the model's: by name, else by position."""
    by_name = {folded(target.name): target for target in examples.targets}
    if all(folded(name) in by_name for name in names):
        return replace(examples, targets=[by_name[folded(name)] for name in names])
    is_partly_named = any(folded(name) in by_name for name in names)
    if len(examples.targets) != len(names) or is_partly_named:
        present = [target.name for target in examples.targets]
        raise DataError(
            f"{examples.targets[0].table.source} has the target(s) {listing(present)}, but the "
            f"model has {listing(names)}. Give the same ones."
        )
    return examples


def _examples(spec: Spec, table: Table, given: FitArguments, is_training: bool = False) -> Dataset:
    """Give the table's columns their roles, and return the rows that count."""
    outputs = spec.outputs
    names = _target_names(spec, table, given)
    if is_training and given.y is None and len(listed(names)) > 1:
        # A small file of label lists may stand for more columns than could even be read.
        kind: Kind = "shares" if spec.loss.across_classes == "always" else "targets"
        require_memory(spec, kind, len(names), table.n_rows)
    summaries = _summaries(spec, table, listed(names) if given.y is None else [])
    if len(summaries):
        table = table.emptied(summaries)

    targets = _targets(spec, table, given, names)
    follow_up = dict[str, Role]()
    if spec.loss.compares_rows:
        from convexlearn.compiler.inputs.compared_targets import with_follow_up

        targets, follow_up = with_follow_up(spec, table, targets)
    weight = role(table, given.weight, spec.data.weight, "weight")
    offset = role(table, given.offset, spec.data.offset, "offset")
    structure_groups = groups_in(spec, table, given.groups)
    groups = structure_groups or role(table, given.groups, outputs.group, "groups")
    taken = _columns_with_roles(
        spec, table, [*targets, *follow_up.values(), weight, offset, groups]
    )
    if spec.features is None or any(block.columns is None for block in spec.features):
        taken |= _copies_of_targets(table, given.y, targets, taken)
    key = role(table, None, _key(spec, table, taken | {*table.reserved}), "task")
    if key is not None:
        if key.name in taken:
            message = f"The column {key.name!r} has another role already. Name a column of its own."
            raise error_in(spec, message, "outputs", "column" if outputs.is_matrix else "task")
        taken.add(key.name)
    taken.update(table.reserved)
    if not targets:
        taken.update(table.targets)

    weights = np.ones(table.n_rows)
    weights[summaries] = 0.0
    if weight is not None:
        rows = np.flatnonzero(weights)
        weights[rows] = _weights(spec, weight.take(rows) if len(summaries) else weight)
    examples = Dataset(
        table,
        targets,
        weights,
        offset,
        groups,
        key,
        frozenset(taken),
        follow_up=follow_up,
        exposure=exposure_in(spec, table),
    )
    # A row of weight zero, or with no target, is not there, also for levels, classes and scales.
    if not targets or (outputs.transductive and is_training):
        kept = weights > 0
    elif spec.structure is None:
        may_transduce = is_training and key is None and spec.kernel is None
        may_transduce &= not spec.loss.compares_rows
        kept = _has_a_target(targets, weights > 0, may_transduce)
        if "event" in follow_up:
            kept = _has_a_target([follow_up["event"]], kept, may_transduce)
    else:
        kept = whole_examples(spec, targets, structure_groups, weight, weights)
    return examples if kept.all() else examples.take(np.flatnonzero(kept))


def _target_names(spec: Spec, table: Table, given: FitArguments) -> str | list[str]:
    """Return the target columns that the spec names, or else that the file's format does."""
    outputs = spec.outputs
    if not outputs.is_unsupervised:
        return list(table.targets) if outputs.target is None else outputs.target
    if given.y is not None or outputs.target is not None:
        raise error_in(spec, "These have no target. Do not pass y.", "outputs", "type")
    return []


def _targets(spec: Spec, table: Table, given: FitArguments, names: str | list[str]) -> list[Role]:
    """Return the targets that were passed, or else the table's columns of these names."""
    outputs = spec.outputs
    targets = roles(table, given.y, names, "y", as_objects=spec.structure == "custom")
    if not targets and not outputs.is_unsupervised:
        message = (
            "Name the column to predict here, or in Python pass y. To learn with no target, set "
            "`outputs.type` to `codes` or `clusters`."
        )
        raise error_in(spec, message, "outputs", "target")
    if given.y is not None and isinstance(outputs.target, list):
        targets = _as_the_spec_lists(spec, outputs.target, targets, given.y)
    if len(targets) > 1 and spec.loss.class_codes() is not None:
        targets = [replace(target, is_label=True) for target in targets]
    return targets


def _columns_with_roles(spec: Spec, table: Table, assigned: Sequence[Role | None]) -> set[str]:
    """Return the table's columns that are among `assigned`, or that the spec gives a role."""
    named = [*(listed(spec.outputs.target) or ()), spec.data.weight, spec.data.offset]
    named += [spec.data.exposure, spec.outputs.event, spec.outputs.start, spec.outputs.strata]
    named += placing_columns(spec).values()
    if spec.structure == "custom":
        named.append("X")
    taken = {table.find(name) for name in named if name is not None and table.has(name)}
    return taken | {column.name for column in assigned if column and column.table is table}


def _summaries(spec: Spec, table: Table, targets: Sequence[str]) -> Indices:
    """Return the rows that are totals of others. A structure's rows are items, and have none."""
    is_array = table.array_width is not None
    if is_array or spec.data.keep_totals or spec.structure not in (None, "multilabel"):
        return np.zeros(0, np.intp)
    from convexlearn.data.totals.detection import summary_rows

    return summary_rows(table, [table.find(name) for name in targets if table.has(name)])


def _as_the_spec_lists(spec: Spec, names: list[str], targets: list[Role], y: Any) -> list[Role]:
    """Return the targets that were passed as `y`, in the order and under the spec's `names`."""
    apart = targets[0].table
    if all(map(apart.has, names)):
        return [Role(apart, apart.find(name)) for name in names]
    if len(names) != len(targets) or hasattr(y, "columns") or isinstance(y, Mapping):
        message = f"y has the columns {listing(apart.names)}. List those here, or remove the key."
        raise error_in(spec, message, "outputs", "target")
    return [Role(apart.renamed(names), name) for name in names]


def _key(spec: Spec, table: Table, taken: set[str]) -> str | None:
    """Return the name of the column that says which task, or column of a matrix, a row is in."""
    outputs = spec.outputs
    if spec.structure is not None:
        return None
    if not outputs.is_matrix or outputs.column is not None:
        return outputs.task or outputs.column
    others = [name for name in table.names if name not in taken]
    if outputs.row is not None or len(others) != 2:
        message = "Name the two columns that hold each cell's `row` and `column`."
        raise error_in(spec, message, "outputs", "column")
    return others[1]


def _has_a_target(targets: list[Role], weighted: Mask, may_transduce: bool) -> Mask:
    """Return which of the `weighted` rows have a target, and warn that others are left out."""
    missing = weighted
    for target in targets:
        missing = missing & target.missing()
    if not missing.any():
        return weighted
    first = targets[0].fault(int(missing.argmax()), "the target is missing")
    if np.array_equal(missing, weighted):
        raise NoRowsError(f"{first}, as in every row. Fill it in, or name another column.")
    remedy = " With `outputs.transductive: true` they would take part." if may_transduce else ""
    targets[0].table.warnings.append(
        f"{first}. The {missing.sum():,} such row(s) are left out.{remedy}"
    )
    return weighted & ~missing


def _copies_of_targets(table: Table, y: Any, targets: list[Role], taken: set[str]) -> set[str]:
    """Return the columns that `y` was taken from by name, as in solve(spec, frame, frame["y"])."""
    names = [getattr(y, "name", None)] if len(targets) == 1 else [each.name for each in targets]
    copies = {name for name in names if isinstance(name, str)}.intersection(table.names) - taken
    if table.positional or not copies:
        return set()
    table.warnings.append(
        f"{table.source}: column {listing(sorted(copies))} has the name of y, so it is not a "
        "feature. To use it, list it under `features`."
    )
    return copies


def _weights(spec: Spec, column: Role) -> Array:
    """Return the column's weights, and refuse any that the loss cannot take."""
    weight = column.numbers()
    if weight.min() < 0:
        row = int(np.argmax(weight < 0))
        raise column.fault(row, f"the weight {weight[row]:g} is negative. Use zero or more.")
    is_extreme = (weight > LARGEST_VALUE) | ((weight > 0) & (weight < SMALLEST_VALUE))
    if is_extreme.any():
        row = int(np.argmax(is_extreme))
        limits = f"{SMALLEST_VALUE:g} and {LARGEST_VALUE:g}"
        raise column.fault(row, f"the weight is {weight[row]:g}. Use zero, or between {limits}.")
    if not weight.any():
        fault = column.fault(0, "every weight is zero, from this row on. Make some positive.")
        raise NoRowsError(str(fault))
    takes_any = spec.loss.sums_over_rows or spec.loss.compares_rows
    if not takes_any and (other := (weight != 0) & (weight != 1)).any():
        raise column.fault(
            int(np.argmax(other)),
            f"the {spec.loss.type} loss is no sum over rows, so it takes no weights but 0 and 1.",
        )
    return weight


def in_order(spec: Spec, examples: Dataset) -> Dataset:
    """Return the rows with their places: the example that each is in, and where in it."""
    return replace(examples, table=arranged(spec, examples.table, examples.groups))
