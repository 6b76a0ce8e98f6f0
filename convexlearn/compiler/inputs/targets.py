"""What the target columns are: the outputs that they call for, and their values as numbers."""

from dataclasses import replace
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.inputs.size_checks import LARGEST_VALUE
from convexlearn.data import Label, label_text, match_levels
from convexlearn.errors import DataError, listing, suggest
from convexlearn.model.schema import Classes, Kind, OutputSchema
from convexlearn.spec.spec import Spec, error_in
from convexlearn.spec.tables import Role

MOST_CLASSES = 2000


class _Shares(Role):
    """A target that holds shares, also on those of its rows that have only zeros and ones."""


def kind_of(spec: Spec, examples: Dataset) -> Kind:
    """Return the kind of outputs that the spec and its target columns call for.

    These are all the rows, so targets that hold shares are marked here, for any holdout or fold.
    """
    if not examples.targets:
        return "codes" if spec.outputs.type == "codes" else "clusters"
    loss = spec.loss
    if loss.compares_rows:
        return "single"
    if _are_shares(spec, examples.targets):
        examples.targets[:] = [_Shares(t.table, t.name, t.is_label) for t in examples.targets]
    outputs = spec.outputs
    target = examples.targets[0]
    several = len(examples.targets) > 1
    classes_compete = loss.across_classes == "always"
    if examples.key is not None:
        key = "type" if outputs.is_matrix else "task"
        if several or classes_compete or loss.variants():
            message = "Each row has one output here. Use one target, and a loss of one score."
            raise error_in(spec, message, "outputs", key)
        return "matrix" if outputs.is_matrix else "tasks"
    if classes_compete:
        _check_competing_classes(spec, examples.targets)
        return "shares" if several else "classes"
    if outputs.type == "multiclass":
        if several or loss.variants() or loss.class_codes() is None:
            message = f"The {loss.type} loss cannot fit these classes. Use `softmax`."
            raise error_in(spec, message, "outputs", "type")
        return "classes"
    if several or loss.variants() or outputs.type == "multilabel":
        return "targets"
    open_choice = outputs.type is None and outputs.positive is None
    takes_many = not loss.classifies or loss.across_classes == "if_many"
    may_be_classes = open_choice and takes_many and is_two_sided(spec, target)
    if may_be_classes and len(target.levels().values) > 2:
        return "classes"
    return "single"


def _check_competing_classes(spec: Spec, targets: list[Role]) -> None:
    """Refuse outputs that do not suit a loss which picks one of a row's classes."""
    loss = spec.loss
    outputs = spec.outputs
    several = len(targets) > 1
    mistyped = outputs.type == "multilabel" or (outputs.type == "real" and not several)
    if mistyped or outputs.positive:
        message = (
            f"The {loss.type} loss picks one of a row's classes. Use `type: multiclass` with "
            "no `positive`, or a loss of one score, such as `logistic`."
        )
        raise error_in(spec, message, "outputs", "type" if mistyped else "positive")
    if several and not all(target.is_numeric() for target in targets):
        message = (
            f"For the {loss.type} loss, several columns hold each class's share, as numbers. "
            "Name one column of classes, or for yes-or-no labels use `logistic` or `hinge`."
        )
        raise error_in(spec, message, "outputs", "target")
    if several and loss.class_probabilities(np.zeros((1, 2))) is None:
        message = f"The {loss.type} loss takes one column of classes. For labels try `hinge`."
        raise error_in(spec, message, "outputs", "target")


def _are_shares(spec: Spec, targets: list[Role]) -> bool:
    """Return whether the targets are numbers from zero to one, and more than two classes."""
    outputs = spec.outputs
    is_open = outputs.type in (None, "matrix") and outputs.positive is None
    if not (spec.loss.takes_shares and is_open and all(each.is_numeric() for each in targets)):
        return False
    present = [_present(target)[1] for target in targets] if len(targets) > 1 else targets
    columns: list[Any] = [target.levels().values for target in present]
    has_many = any(len(values) > 2 for values in columns)
    return has_many and all(values[0] >= 0 and values[-1] <= 1 for values in columns)


def is_two_sided(spec: Spec, target: Role) -> bool:
    """Return whether a score's sign is to pick between two classes."""
    loss = spec.loss
    outputs = spec.outputs
    if isinstance(target, _Shares) or (outputs.type == "real" and loss.takes_shares):
        return False
    if outputs.type == "real" and loss.classifies:
        message = f"The {loss.type} loss needs classes. Use `binary`, or a regression loss."
        raise error_in(spec, message, "outputs", "type")
    if outputs.type in ("binary", "multilabel") or outputs.positive is not None or loss.classifies:
        if loss.class_codes() is None:
            message = f"The {loss.type} loss needs a real target. For classes try `logistic`."
            raise error_in(spec, message, "outputs", "type")
        return True
    if outputs.type == "real" or loss.class_codes() is None:
        return False
    return not target.is_numeric()


def fit_schema(spec: Spec, examples: Dataset, kind: Kind) -> OutputSchema:
    """Return the outputs and classes that these rows have."""
    schema = _schema_of(spec, examples, kind)
    return replace(schema, is_fold=True) if examples.is_fold else schema


def _schema_of(spec: Spec, examples: Dataset, kind: Kind) -> OutputSchema:
    targets = examples.targets
    if kind == "classes":
        return OutputSchema(kind, _many_classes(targets[0]))
    if kind == "shares":
        return OutputSchema(kind, [target.name for target in targets])
    present = [_present(target)[1] for target in targets] if len(targets) > 1 else targets
    classes = _two_classes(spec, present) if is_two_sided(spec, targets[0]) else None
    if examples.key is not None:
        return OutputSchema(kind, examples.key.levels().values, classes, examples.key.name)
    suffixes = [f"_{name}" for name in spec.loss.variants()] or [""]
    names: list[Label] = [target.name + suffix for target in targets for suffix in suffixes]
    return OutputSchema(kind, names if kind == "targets" else [], classes)


def _present(target: Role) -> tuple[Indices, Role]:
    """Return the rows in which the target is not missing, and the target on those rows."""
    rows = np.flatnonzero(~target.missing())
    if len(rows) == 0:
        raise target.fault(
            0, "every value is missing, from this row on. Remove it from the targets."
        )
    return rows, target if len(rows) == target.table.n_rows else target.take(rows)


def _one_class(target: Role, label: Label) -> DataError:
    return target.fault(
        0, f"this and every other row has the class {label!r}. Add the other class."
    )


def _many_classes(target: Role) -> list[Label]:
    labels = target.levels().values
    if len(labels) == 1:
        raise _one_class(target, labels[0])
    if len(labels) > min(MOST_CLASSES, max(target.table.n_rows / 2, 20)):
        raise too_many_classes(target, len(labels))
    return labels


def too_many_classes(target: Role, count: int) -> DataError:
    """Return the error for a target with more different values than classes may have."""
    return DataError(
        f"{target.table.source}, column {target.name!r}: {count:,} different values in "
        f"{target.table.n_rows:,} rows are too many for classes (at most {MOST_CLASSES:,}, and "
        "half the rows). Merge them, or for a numeric target choose a regression loss, or for "
        "shares `outputs.type: real`."
    )


def _two_classes(spec: Spec, targets: list[Role]) -> Classes | None:
    """Return the classes of the first column that has two, or None if the targets are shares.

    Every column must keep to those classes.
    """
    target = next((each for each in targets if len(each.levels().values) > 1), targets[0])
    labels = target.levels().values
    if len(labels) == 1:
        raise _one_class(target, labels[0])
    if len(labels) > 2:
        if _are_shares(spec, targets):
            return None
        rarest, place = target.rarest()
        for_shares = ""
        if spec.loss.takes_shares and target.is_numeric():
            for_shares = " Shares are from 0 to 1, with the number of trials as `data.weight`."
        raise DataError(
            f"{target.table.source}, column {target.name!r}: there are {len(labels):,} classes "
            f"({listing(labels)}) where two are expected. The rarest, {rarest!r}, is "
            f"first at {place}. For many classes use "
            "the loss `softmax` or `multiclass_hinge`, or `outputs.type: multiclass` to fit each "
            "against the rest; for a numeric target, a regression loss." + for_shares
        )
    if spec.outputs.positive is None:
        return Classes(labels, 1)
    return Classes(labels, class_named(spec, spec.outputs.positive, labels, "positive"))


def class_named(spec: Spec, name: str, labels: list[Label], key: str) -> int:
    """Return the position of a class that the spec names under this key of `outputs`."""
    position = int(match_levels([name], labels, bool(spec.data.merge_levels))[0])
    if position < 0:
        advice = suggest(name, map(label_text, labels))
        raise error_in(spec, f"There is no such class as {name!r}. {advice}", "outputs", key)
    return position


def encode(spec: Spec, targets: list[Role], schema: OutputSchema) -> Array:
    """Return the targets as numbers: one for each row, or a column for each output.

    Such a column holds a class's probability, or a target, which is NaN where it is missing.
    """
    if schema.kind == "classes":
        target = targets[0]
        positions, unseen = target.table.match(target.name, schema.names)
        if unseen:
            target.table.warnings.append(
                f"{target.table.source}: column {target.name!r} has classes not seen in training "
                f"({listing(unseen)}). Their rows count as mistakes."
            )
        return (positions[:, None] == np.arange(schema.n_outputs)) * 1.0
    if schema.kind == "shares":
        return _class_probabilities(targets)
    if schema.kind != "targets":
        return _column(spec, targets[0], schema.two_classes)
    y = np.full((len(targets), targets[0].table.n_rows), np.nan)
    for values, target in zip(y, targets, strict=True):
        rows = np.flatnonzero(~target.missing())
        if len(rows):
            present = target if len(rows) == len(values) else target.take(rows)
            values[rows] = _column(spec, present, schema.two_classes)
    return np.repeat(y, schema.n_outputs // len(targets), axis=0).T


def _positions(target: Role, known: list[Label]) -> Indices:
    """Return each row's position among the `known` classes, and refuse any other class."""
    positions, unseen = target.table.match(target.name, known)
    if unseen:
        labels, codes = target.levels()
        row = int(positions.argmin())
        remedy = "Write every label with the same two values."
        raise target.fault(
            row,
            f"the class {labels[codes[row]]!r} is not one of those trained on ({listing(known)}). "
            + (remedy if target.is_label else "Correct or remove the row."),
        )
    return positions


def _class_probabilities(targets: list[Role]) -> Array:
    """Return each row's class probabilities, from a column for each class."""
    probabilities = np.column_stack([target.numbers() for target in targets])
    if probabilities.min() < 0:
        row, column = np.unravel_index(probabilities.argmin(), probabilities.shape)
        raise targets[column].fault(int(row), "a class's share is negative. Use zero or more.")
    sums = probabilities.sum(axis=1)
    row = np.abs(sums - 1).argmax()
    # Probabilities that were rounded for a file are ordinary.
    if abs(sums[row] - 1) > 5e-3 * len(targets):
        raise DataError(
            f"{targets[0].table.where(int(row))}: the classes' shares add up to {sums[row]:g}. "
            "Divide each row by its sum, or for independent labels use the loss `logistic`."
        )
    if abs(sums[row] - 1) > 1e-6:
        targets[0].table.warnings.append(
            f"{targets[0].table.where(int(row))}: the classes' shares add up to {sums[row]:g}. "
            "Every row is divided by its sum."
        )
    return probabilities / sums[:, None]


def _column(spec: Spec, target: Role, classes: Classes | None) -> Array:
    """Return one target as numbers: its own values, or the loss's codes for two classes."""
    if classes is None:
        return _in_range(spec, target)
    negative, positive = spec.loss.class_codes() or (-1.0, 1.0)
    return np.where(_positions(target, classes.labels) == classes.positive, positive, negative)


def _in_range(spec: Spec, target: Role) -> Array:
    """Return a real target, and refuse values outside the loss's range."""
    if not target.is_numeric():
        raise target.fault(0, f"the target is text, but the {spec.loss.type} loss needs numbers.")
    y = target.numbers()
    low, high = spec.loss.target_range()
    low = max(low, -LARGEST_VALUE)
    high = min(high, LARGEST_VALUE)
    if y.min() >= low and y.max() <= high:
        return y
    row = int(np.argmax((y < low) | (y > high)))
    if y[row] < low:
        needed = "above 0" if 0 < low < 1e-300 else f"of at least {low:g}"
    else:
        needed = f"of at most {high:g}"
    raise target.fault(
        row,
        f"the target is {y[row]:g}, but the {spec.loss.type} loss needs targets {needed}. "
        "Correct the value, or choose another loss.",
    )
