"""One pass over the partitions, for what all blocks must share: coordinates, units and weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, dense, total
from convexlearn.compiler.task import EncodedRows
from convexlearn.distributed.rows.encoded import LossWeights
from convexlearn.features.design import centre_of, scale_for

# All the partitions together send about this many rows of the design, and this many targets.
_SAMPLED_ROWS = 256
_SAMPLED_TARGETS = 4096
# Rows are centred this many at a time.
_ROWS_AT_ONCE = 2048


class TargetSample(NamedTuple):
    """The targets of some rows, with their weights in the loss and their offsets."""

    y: Array
    weight: Array
    offset: Array


class DesignSummary(NamedTuple):
    """What one partition reports of its design matrix and targets."""

    n_rows: int
    is_sparse: bool
    sampled_rows: Array
    # Σ(x − origin) and Σ(x − origin)², by column.
    origin: Array
    sums: Array
    squares: Array
    # Evenly spaced rows, and those with the least and the greatest target.
    sampled_targets: TargetSample
    extreme_targets: TargetSample
    # Where classes compete, the weight of each.
    class_totals: Array
    has_offset: bool


def summarise_design(rows: EncodedRows, n_all: int, loss_weights: LossWeights) -> DesignSummary:
    """Return the summary of one partition, where all of them have `n_all` rows."""
    weight = loss_weights(rows.y, rows.weight)
    matrix = rows.inputs.matrix
    n = len(rows.y)
    offset = np.broadcast_to(rows.offset, n)

    def spaced(count: int) -> Indices:
        """Return this partition's share of so many rows, rounded up and evenly spaced."""
        return np.linspace(0, n - 1, min(-(-count * n // n_all), n)).astype(np.intp)

    def targets_at(chosen: Indices) -> TargetSample:
        return TargetSample(rows.y[chosen], weight[chosen], offset[chosen])

    sampled_rows = dense(matrix[spaced(_SAMPLED_ROWS)])
    with np.errstate(over="ignore", invalid="ignore"):
        origin, sums, squares = _column_sums(matrix, sampled_rows)
    first_target = rows.y if rows.y.ndim == 1 else rows.y[:, 0]
    return DesignSummary(
        n_rows=n,
        is_sparse=not isinstance(matrix, np.ndarray),
        sampled_rows=sampled_rows,
        origin=origin,
        sums=sums,
        squares=squares,
        sampled_targets=targets_at(spaced(_SAMPLED_TARGETS)),
        extreme_targets=targets_at(np.array([first_target.argmin(), first_target.argmax()])),
        class_totals=weight @ rows.y,
        has_offset=bool(np.ndim(rows.offset)),
    )


def _column_sums(matrix: Any, sampled_rows: Array) -> tuple[Array, Array, Array]:
    """Return an origin for each column, and the sums of the first two powers about it."""
    n, p = matrix.shape
    if not isinstance(matrix, np.ndarray):
        return np.zeros(p), np.ones(n) @ matrix, np.ones(n) @ matrix.power(2)
    if _is_near_zero(matrix[:: max(n // 64, 1)]):
        return np.zeros(p), np.ones(n) @ matrix, np.einsum("ij,ij->j", matrix, matrix)
    origin = centre_of(sampled_rows)
    sums = np.zeros(p)
    squares = np.zeros(p)
    for start in range(0, n, _ROWS_AT_ONCE):
        centred = matrix[start : start + _ROWS_AT_ONCE] - origin
        sums += np.ones(len(centred)) @ centred
        squares += np.einsum("ij,ij->j", centred, centred)
    return origin, sums, squares


def _is_near_zero(rows: Array) -> bool:
    """Return whether sums of squares keep most digits of the spreads without centring."""
    return bool(np.all(np.abs(rows).max(axis=0) <= 1000 * np.ptp(rows, axis=0)))


def centre_and_scale(
    summaries: Sequence[DesignSummary], has_intercept: bool
) -> tuple[Array, Array]:
    """Return the centre and the scale of each column over all the partitions."""
    rows = np.vstack([summary.sampled_rows for summary in summaries])
    centre = centre_of(rows) * has_intercept

    def squares_about_centre(summary: DesignSummary) -> Array:
        shift = summary.origin - centre
        return summary.squares + shift * (2 * summary.sums + summary.n_rows * shift)

    with np.errstate(over="ignore", invalid="ignore"):
        if any(summary.is_sparse for summary in summaries):
            # Only a column that is nearly full can lie far from zero.
            centre *= np.abs(centre) > 5 * np.sqrt(np.mean((rows - centre) ** 2, axis=0))
        squares = total(squares_about_centre(summary) for summary in summaries)
        n_rows = sum(summary.n_rows for summary in summaries)
        return centre, scale_for(np.maximum(squares, 0.0) / n_rows)


def pooled_targets(summaries: Sequence[DesignSummary]) -> TargetSample:
    """Return a sample of the targets. It ends with the extremes, so has both of two classes."""
    candidates = _concatenated([summary.extreme_targets for summary in summaries])
    chosen = [candidates.y.argmin(), candidates.y.argmax()] if candidates.y.ndim == 1 else [0]
    extremes = TargetSample(*(values[chosen] for values in candidates))
    return _concatenated([*(summary.sampled_targets for summary in summaries), extremes])


def _concatenated(samples: list[TargetSample]) -> TargetSample:
    return TargetSample(*(np.concatenate(values) for values in zip(*samples, strict=True)))
