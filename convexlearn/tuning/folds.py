"""Which rows each fold trains on, and which it is scored on.

Folds are made of units: rows, or a structure's whole examples.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.compiler.family import CompiledTask
from convexlearn.spec.spec import Spec, error_in
from convexlearn.spec.tuning import Tune


class Fold(NamedTuple):
    train: Indices
    test: Indices


def make_folds(task: CompiledTask, tune: Tune) -> tuple[str, list[Fold]]:
    """With the name of the split."""
    spec = task.spec
    examples = task.training
    units = np.arange(examples.table.n_rows)
    groups = examples.groups
    if groups is not None and examples.table.places is not None:
        units = groups.levels().codes
        groups = None
    firsts = np.unique(units, return_index=True)[1]
    split = tune.split
    column = examples.by or groups
    if split == "auto":
        split = "grouped" if column else "kfold" if _strata(task) is None else "stratified"
    random = np.random.default_rng([spec.seed, 1]) if tune.shuffle else None
    if split == "time":
        moments = examples.times()[firsts]
        part = _by_time(spec, np.unique(moments, return_inverse=True)[1], tune.folds)[units]
        pairs = [(part < k, part == k) for k in range(1, tune.folds + 1)]
        return split, [Fold(*map(np.flatnonzero, pair)) for pair in pairs]
    if split in ("grouped", "given"):
        if column is None and examples.groups is None:
            message = "Name the column that holds each row's group, as `by`."
            raise error_in(spec, message, "tune", "split")
        codes = column.levels().codes if column else units
        keys = np.unique(codes[firsts], return_inverse=True)[1]
        _require(spec, int(keys.max()) + 1, 2 if split == "given" else tune.folds, "groups")
        part = keys if split == "given" else _balanced(np.bincount(keys), tune.folds, random)[keys]
    else:
        _require(spec, len(firsts), tune.folds, "examples")
        strata = _strata(task) if split == "stratified" else np.zeros(len(units), np.intp)
        if strata is None:
            message = "A stratified split needs one column of classes or tasks. Use `kfold`."
            raise error_in(spec, message, "tune", "split")
        part = _dealt(strata[firsts], tune.folds, random)
    part = part[units]
    count = int(part.max()) + 1
    return split, [Fold(np.flatnonzero(part != k), np.flatnonzero(part == k)) for k in range(count)]


def _strata(task: CompiledTask) -> Indices | None:
    examples = task.training
    schema = task.schema
    if task.spec.structure is not None:
        return None
    if schema.kind == "tasks" and examples.key is not None:
        return examples.key.levels().codes
    has_classes = schema.kind == "classes" or (schema.kind == "single" and schema.two_classes)
    return examples.targets[0].levels().codes if has_classes else None


def _require(spec: Spec, have: int, folds: int, what: str) -> None:
    if have < folds:
        message = f"{folds:,} folds need as many {what}, and there are {have:,}. Use fewer folds."
        raise error_in(spec, message, "tune", "folds")


def _dealt(strata: Indices, folds: int, random: np.random.Generator | None) -> Indices:
    """Each stratum is cut into runs, whose sizes, like those of the folds, differ by one.
    Strata take turns in the order in which they first appear."""
    _, firsts, codes = np.unique(strata, return_index=True, return_inverse=True)
    strata = firsts[codes]
    order = np.arange(len(strata)) if random is None else random.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    turns = np.arange(len(order)) % folds
    part = np.empty(len(order), np.intp)
    part[order] = turns[np.lexsort((turns, strata[order]))]
    return part


def _balanced(sizes: Indices, folds: int, random: np.random.Generator | None) -> Indices:
    """The largest group first, each into the fold that is then the smallest."""
    order = np.arange(len(sizes)) if random is None else random.permutation(len(sizes))
    part = np.empty(len(sizes), np.intp)
    filled = [0] * folds
    for group in order[np.argsort(-sizes[order], kind="stable")].tolist():
        part[group] = smallest = filled.index(min(filled))
        filled[smallest] += int(sizes[group])
    return part


def _by_time(spec: Spec, ranks: Indices, folds: int) -> Indices:
    """The moments in folds + 1 runs, of which the first takes the remainder."""
    count = int(ranks.max()) + 1
    _require(spec, count - 1, folds, "moments after the first")
    size = count // (folds + 1)
    return np.maximum(folds - (count - 1 - ranks) // size, 0)
