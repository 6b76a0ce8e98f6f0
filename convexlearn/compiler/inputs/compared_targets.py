"""The targets of the losses that compare rows: ordered levels, rankings and survival times."""

from collections.abc import Mapping

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.inputs.targets import MOST_CLASSES, class_named
from convexlearn.data import Label, Table, label_text, match_levels
from convexlearn.errors import DataError, listing
from convexlearn.features.level_order import natural_order
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.spec import Spec, error_in
from convexlearn.spec.tables import Role

_FOLLOW_UP_KEYS = "event", "start", "strata"
# The values of a column of events that need no explanation.
_EVENT_WORDS = frozenset({"1", "true", "yes"})
_CENSORING_WORDS = frozenset({"0", "false", "no"})


def with_follow_up(
    spec: Spec, table: Table, targets: list[Role]
) -> tuple[list[Role], dict[str, Role]]:
    """Return the one target, and for a survival outcome its other columns by their keys.

    Those may have been passed with the times as `y`. Two columns that the spec does not name are
    the time and the event, in this order unless only the first holds nothing but zeros and ones.
    """
    if spec.loss.type != "cox":
        if len(targets) > 1:
            message = f"The {spec.loss.type} loss has one target, not {len(targets):,}. Give one."
            raise error_in(spec, message, "outputs", "target")
        return targets, {}
    passed = targets[0].table
    columns = {}
    for key in _FOLLOW_UP_KEYS:
        if (name := getattr(spec.outputs, key)) is not None:
            source = passed if passed.has(name) else table
            if source.has(name) or len(targets) != 2 or key != "event":
                columns[key] = Role(source, source.find(name))
    others = [target for target in targets if target not in columns.values()]
    if len(others) == 2 and "event" not in columns:
        is_reversed = _is_indicator(others[0]) and not _is_indicator(others[1])
        columns["event"] = others.pop(0 if is_reversed else 1)
    if "event" not in columns:
        message = "Name the column that is 1 for an event, and 0 where the time is censored."
        raise error_in(spec, message, "outputs", "event")
    if len(others) != 1:
        message = "The time needs one column of its own, apart from the event, start and strata."
        raise error_in(spec, message, "outputs", "target")
    return others, columns


def _word(label: Label) -> str:
    return label_text(label).strip().lower()


def _is_indicator(column: Role) -> bool:
    known = column.take(np.flatnonzero(~column.missing()))
    if known.is_numeric():
        return bool(np.isin(known.numbers(), (0, 1)).all())
    return all(_word(label) in _EVENT_WORDS | _CENSORING_WORDS for label in known.levels().values)


def compared_schema(spec: Spec, examples: Dataset) -> OutputSchema:
    """Return the outputs of these training rows, with the levels of the target or the strata."""
    if spec.loss.type == "cox":
        strata = examples.follow_up.get("strata")
        return OutputSchema(levels=[] if strata is None else strata.levels().values)
    (target,) = examples.targets
    is_stated = spec.outputs.levels is not None or spec.outputs.positive is not None
    ranks_numbers = spec.loss.type == "pairwise" and not is_stated and target.is_numeric()
    if ranks_numbers and len(np.unique(target.numbers())) != 2:
        return OutputSchema()
    return OutputSchema(levels=_ordered_levels(spec, target, examples.is_fold))


def _ordered_levels(spec: Spec, target: Role, is_fold: bool) -> list[Label]:
    """Return the levels that occur, from the lowest to the highest."""
    labels, codes = target.levels()
    table = target.table
    if len(labels) == 1:
        raise target.fault(0, f"this and every other row has the level {labels[0]!r}. Add others.")
    if len(labels) > MOST_CLASSES:
        raise DataError(
            f"{table.source}, column {target.name!r}: {len(labels):,} levels are over "
            f"{MOST_CLASSES:,}. Round or merge them, or choose a regression loss."
        )
    if listed := spec.outputs.levels or table.declared_order(target.name):
        ranks = match_levels(labels, listed, bool(spec.data.merge_levels))
        if ranks.min() < 0:
            unlisted = labels[int(ranks.argmin())]
            message = f"{unlisted!r} is not among `outputs.levels`. Add it there, or correct it."
            raise target.fault(int(np.argmax(codes == ranks.argmin())), message)
        if (absent := [each for j, each in enumerate(listed) if j not in ranks]) and not is_fold:
            table.warn(
                f"{table.source}: no training row of column {target.name!r} has the level "
                f"{listing(absent)}, so the model never predicts it."
            )
        return [labels[j] for j in np.argsort(ranks)]
    if len(labels) == 2 and spec.outputs.positive is not None:
        highest = class_named(spec, spec.outputs.positive, labels, "positive")
        return [labels[1 - highest], labels[highest]]
    if spec.outputs.positive is not None:
        message = f"The target has {len(labels):,} levels, not two. List them as `levels`."
        raise error_in(spec, message, "outputs", "positive")
    if (order := natural_order(labels)) is not None:
        return [labels[j] for j in order]
    if len(labels) == 2:
        return labels
    message = f"The levels {listing(labels)} have no order. List them here, from the lowest up."
    raise error_in(spec, message, "outputs", "levels")


def compared_targets(spec: Spec, schema: OutputSchema, examples: Dataset) -> Array:
    """Return the targets as the loss takes them.

    For `ordinal` they are the levels' positions, or −1 for one that training lacked. For `pairwise`
    there is a column of targets and one of groups, and for `cox` one for each field of `FollowUp`.
    """
    (target,) = examples.targets
    if spec.loss.type == "cox":
        return _follow_up(spec, target, examples.follow_up)
    if spec.loss.type == "ordinal":
        positions, unseen = target.table.match(target.name, schema.levels)
        if unseen:
            target.table.warn(
                f"{target.table.source}: column {target.name!r} has levels not seen in training "
                f"({listing(unseen)}). Their rows count as mistakes."
            )
        return positions.astype(float)
    is_stated = spec.outputs.levels is not None or spec.outputs.positive is not None
    if schema.levels and (is_stated or not target.is_numeric()):
        y = _positions(target, spec.outputs.levels or schema.levels)
    else:
        y = target.numbers()
    return np.column_stack([y, _codes(examples.groups, len(y))])


def _positions(target: Role, levels: list[Label] | list[str]) -> Array:
    """Return each row's position among the levels, and refuse any other value."""
    labels, codes = target.levels()
    positions = match_levels(labels, levels, bool(target.table.meanings.merge_levels))[codes]
    if positions.min() < 0:
        row = int(positions.argmin())
        message = f"{labels[codes[row]]!r} is not one of {listing(levels)}. Correct it."
        raise target.fault(row, message)
    return positions.astype(float)


def _codes(column: Role | None, n_rows: int) -> Array:
    return np.zeros(n_rows) if column is None else column.levels().codes.astype(float)


def _follow_up(spec: Spec, time: Role, columns: Mapping[str, Role]) -> Array:
    stop = time.numbers()
    start = np.full(len(stop), -np.inf)
    if "start" in columns:
        start = columns["start"].numbers()
        if (is_empty := start >= stop).any():
            row = int(is_empty.argmax())
            raise columns["start"].fault(
                row,
                f"the start {start[row]:g} is not before the time {stop[row]:g}, so the row is "
                "never at risk. Correct or remove it.",
            )
    is_event = _events(spec, columns["event"])
    return np.column_stack([stop, is_event, start, _codes(columns.get("strata"), len(stop))])


def _events(spec: Spec, column: Role) -> Mask:
    """Return which rows end in the event. With `positive`, every other value is a censoring."""
    labels, codes = column.levels()
    if (positive := spec.outputs.positive) is not None:
        return np.equal(match_levels(labels, [positive], bool(spec.data.merge_levels)), 0)[codes]
    words = np.array(list(map(_word, labels)))
    is_known = np.isin(words, [*_EVENT_WORDS, *_CENSORING_WORDS])[codes]
    if not is_known.all():
        row = int(is_known.argmin())
        raise column.fault(
            row,
            f"{labels[codes[row]]!r} is neither 1 for an event nor 0 for a censored time. Name the "
            "value that stands for the event as `outputs.positive`.",
        )
    return np.isin(words, [*_EVENT_WORDS])[codes]


def require_comparisons(spec: Spec, examples: Dataset, y: Array) -> None:
    """Refuse training rows among which the loss has nothing to compare."""
    if spec.loss.type == "cox" and not y[:, 1].any():
        event = examples.follow_up["event"]
        values = listing(event.levels().values)
        raise event.fault(
            0,
            f"no row has an event, as the values are {values}. Write 1 for one, or name its value "
            "as `outputs.positive`.",
        )
    if spec.loss.type == "pairwise" and len(np.unique(y, axis=0)) == y[:, 1].max() + 1:
        within = "" if examples.groups is None else f" within one {examples.groups.name!r}"
        message = f"no two rows{within} differ in the target, so there is nothing to rank."
        raise examples.targets[0].fault(0, f"{message} Check the target and `outputs.group`.")
