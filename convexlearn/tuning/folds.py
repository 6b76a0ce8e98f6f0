"""Which rows each fold trains on, and which it is scored on.

Folds are made of units: rows, or a structure's whole examples.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.holdout import before_gap, times_of
from convexlearn.compiler.task import strata_of
from convexlearn.spec.spec import Spec, error_in
from convexlearn.spec.tuning import Tune


class Fold(NamedTuple):
    """The positions of the rows that one fold trains on, and of those that it holds out."""

    train: Indices
    test: Indices


def make_folds(task: CompiledTask, tune: Tune) -> tuple[str, list[Fold]]:
    """Return the name of the split that `tune` calls for on this task, and its folds."""
    spec = task.spec
    examples = task.training
    # Each row's unit. Where the groups are a structure's examples, they group nothing further.
    units = np.arange(examples.table.n_rows)
    groups = examples.groups
    if groups is not None and examples.table.places is not None:
        units = groups.levels().codes
        groups = None
    first_rows = np.unique(units, return_index=True)[1]
    column = examples.by or groups
    split = tune.split
    if split == "auto" and column:
        split = "grouped"
    elif split == "auto":
        split = "kfold" if _strata(task) is None else "stratified"
    random = np.random.default_rng([spec.seed, 1]) if tune.shuffle else None

    if split == "time":
        return split, _folds_in_time(spec, times_of(examples), tune.folds)
    if split in ("grouped", "given"):
        if column is None and examples.groups is None:
            message = "Name the column that holds each row's group, as `by`."
            raise error_in(spec, message, "tune", "split")
        codes = column.levels().codes if column else units
        group_of_unit = np.unique(codes[first_rows], return_inverse=True)[1]
        n_groups = int(group_of_unit.max()) + 1
        if split == "given":
            _require_enough(spec, n_groups, 2, "groups")
            fold_of_unit = group_of_unit
        else:
            _require_enough(spec, n_groups, tune.folds, "groups")
            fold_of_group = _balanced_folds(np.bincount(group_of_unit), tune.folds, random)
            fold_of_unit = fold_of_group[group_of_unit]
    else:
        _require_enough(spec, len(first_rows), tune.folds, "examples")
        strata = _strata(task) if split == "stratified" else np.zeros(len(units), np.intp)
        if strata is None:
            message = "A stratified split needs one column of classes or tasks. Use `kfold`."
            raise error_in(spec, message, "tune", "split")
        fold_of_unit = _stratified_folds(strata[first_rows], tune.folds, random)
    fold_of_row = fold_of_unit[units]
    return split, [
        Fold(np.flatnonzero(fold_of_row != k), np.flatnonzero(fold_of_row == k))
        for k in range(int(fold_of_row.max()) + 1)
    ]


def _strata(task: CompiledTask) -> Indices | None:
    """Return each row's class or task as a code, or None if the rows count no strata."""
    examples = task.training
    schema = task.schema
    if task.spec.structure is not None:
        return None
    if schema.kind == "tasks" and examples.key is not None:
        return examples.key.levels().codes
    if task.spec.loss.compares_rows:
        return next(
            (each.levels().codes for each in strata_of(task.spec, examples, "single")), None
        )
    has_classes = schema.kind == "classes" or (schema.kind == "single" and schema.two_classes)
    return examples.targets[0].levels().codes if has_classes else None


def _require_enough(spec: Spec, count: int, folds: int, what: str) -> None:
    if count < folds:
        message = f"{folds:,} folds need as many {what}, and there are {count:,}. Use fewer folds."
        raise error_in(spec, message, "tune", "folds")


def _stratified_folds(strata: Indices, folds: int, random: np.random.Generator | None) -> Indices:
    """Return each unit's fold, with every stratum spread evenly over the folds.

    Each stratum is cut into runs, whose sizes, like those of the folds, differ by one. Strata take
    turns in the order in which they first appear.
    """
    _, firsts, codes = np.unique(strata, return_index=True, return_inverse=True)
    strata = firsts[codes]
    order = np.arange(len(strata)) if random is None else random.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    turns = np.arange(len(order)) % folds
    assignment = np.empty(len(order), np.intp)
    assignment[order] = turns[np.lexsort((turns, strata[order]))]
    return assignment


def _balanced_folds(sizes: Indices, folds: int, random: np.random.Generator | None) -> Indices:
    """Return each group's fold. From the largest on, each joins the fold that is then smallest."""
    order = np.arange(len(sizes)) if random is None else random.permutation(len(sizes))
    assignment = np.empty(len(sizes), np.intp)
    fold_sizes = [0] * folds
    for group in order[np.argsort(-sizes[order], kind="stable")].tolist():
        smallest = fold_sizes.index(min(fold_sizes))
        assignment[group] = smallest
        fold_sizes[smallest] += int(sizes[group])
    return assignment


def _folds_in_time(spec: Spec, times: Array, count: int) -> list[Fold]:
    """Return folds that each hold out a period, and train on what lies before it and any gap."""
    period = _periods(spec, np.unique(times, return_inverse=True)[1], count)
    folds = []
    for k in range(1, count + 1):
        is_held_out = period == k
        is_training = before_gap(spec, times, is_held_out, f"fold {k}")
        folds.append(Fold(np.flatnonzero(is_training), np.flatnonzero(is_held_out)))
    return folds


def _periods(spec: Spec, ranks: Indices, folds: int) -> Indices:
    """Return each moment's period, of folds + 1. The first period takes the remainder."""
    count = int(ranks.max()) + 1
    _require_enough(spec, count - 1, folds, "moments after the first")
    size = count // (folds + 1)
    return np.maximum(folds - (count - 1 - ranks) // size, 0)
