"""A resample of the rows or groups, as factors on their weights and then as a task."""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, Indices, ends_of
from convexlearn.compiler.capabilities import Resamplable
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.compared_targets import require_comparisons
from convexlearn.compiler.task import EncodedRows
from convexlearn.errors import DataError
from convexlearn.model.scoring import Inputs
from convexlearn.uncertainty.estimation.weights import copies_of
from convexlearn.uncertainty.prediction.base import without_warnings

# The fraction of its weight that a left-out row may keep, to settle what the others do not.
TRACE = 1e-3


def _ranks_in_groups(task: CompiledTask) -> bool:
    return task.spec.loss.type == "pairwise" and task.training.groups is not None


def _repeats_rows(task: CompiledTask) -> bool:
    """Return whether a row that is drawn twice must be written twice.

    Some losses take no weights. And a ranked group of twice the weight would count four times.
    """
    loss = task.spec.loss
    return _ranks_in_groups(task) or not (loss.sums_over_rows or loss.compares_rows)


def resampling_factors(task: CompiledTask, random: np.random.Generator) -> Array:
    """Return the factor on each row's weight. Every task keeps its number of rows.

    One group fewer is drawn than there are, which makes the variance of a mean unbiased (Rao and
    Wu 1988).
    """
    counts = copies_of(task)
    groups = task.training.groups
    if groups is not None:
        codes = groups.levels().codes
        size = int(codes.max()) + 1
        times = np.bincount(random.integers(size, size=size - 1), minlength=size)[codes]
        scale = 1.0 if _repeats_rows(task) else size / (size - 1)
        return np.asarray(times * scale, float)
    output = task.samples["train"].inputs.output
    factors = np.empty(len(counts))
    strata = [slice(None)] if output is None else (output == c for c in np.unique(output))
    for rows in strata:
        copies = counts[rows]
        factors[rows] = (
            random.multinomial(max(round(copies.sum()), 1), copies / copies.sum()) / copies
        )
    return factors


def _with_every_level(y: Array, factors: Array) -> Array:
    """Return the factors with a trace of each ordinal level that they omit, for its threshold."""
    levels = y.astype(np.intp)
    return np.where(np.bincount(levels, factors)[levels] > 0, factors, TRACE)


def _with_copies_apart(y: Array, times: Indices) -> Array:
    """Return the repeated targets of a ranking, with each copy of a group as a group of its own."""
    copy = np.arange(times.sum()) - ends_of(times)[:-1].repeat(times)
    targets, groups = y.repeat(times, axis=0).T
    return np.column_stack(
        [targets, np.unique(groups * times.max() + copy, return_inverse=True)[1]]
    )


def on_resample(task: CompiledTask, factors: Array) -> tuple[CompiledTask, Indices]:
    """Return the task with these factors on its rows' weights, and the positions of its rows."""
    (matrix, output), y, weight, offset = task.samples["train"]
    if task.spec.loss.type == "ordinal":
        factors = _with_every_level(y, factors)
    times = factors.astype(np.intp)
    if _repeats_rows(task):
        rows = np.repeat(np.arange(len(factors)), times)
    else:
        rows = np.flatnonzero(factors)
        weight = weight * factors
    y = _with_copies_apart(y, times) if _ranks_in_groups(task) else y[rows]
    output = None if output is None else output[rows]
    has_gap = np.isnan(y).all(axis=0).any()
    if has_gap or (output is not None and len(np.unique(output)) < task.schema.n_outputs):
        raise DataError("An output is left with no rows.")
    inputs = Inputs(matrix[rows] if task.kernel is None else matrix.take(rows), output)
    sample = EncodedRows(inputs, y, weight[rows], offset[rows] if np.ndim(offset) else offset)  # type: ignore[index]
    examples = task.training.take(rows)
    examples = replace(examples, table=without_warnings(examples.table), weight=sample.weight)
    if task.spec.loss.compares_rows:
        require_comparisons(task.spec, examples, y)
    assert isinstance(task, Resamplable)
    return task.on_rows(examples, sample), rows
