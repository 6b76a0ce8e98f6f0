"""One pass over the parts, for what all their blocks must agree on: coordinates, units, weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, dense, total
from convexlearn.features.design import centre_of, scale_for
from convexlearn.fit.formulation import Sample
from convexlearn.fit.weights import loss_weights
from convexlearn.model.head import Head
from convexlearn.spec.spec import Spec

# From all parts together, about this many rows of the design, and this many targets.
_ROWS, _TARGETS = 256, 4096


class Survey(NamedTuple):
    """Of one part."""

    n_rows: int
    is_sparse: bool
    few_rows: Array
    # Σ(x − middle) and Σ(x − middle)², by column.
    middle: Array
    sums: Array
    squares: Array
    # Targets, weights and offsets of some rows, and of those with the least and greatest target.
    few: tuple[Array, Array, Array]
    extremes: tuple[Array, Array, Array]
    class_totals: Array
    has_offset: bool


def shares_of(y: Array) -> Array:
    """A column for each class; for one output, the negative and the positive."""
    return y if y.ndim == 2 else np.column_stack([y <= 0, y > 0]).astype(float)


def survey(rows: Sample, n_all: int) -> Survey:
    matrix, n = rows.inputs.matrix, len(rows.y)

    def spaced(count: int) -> Array:
        return np.linspace(0, n - 1, min(-(-count * n // n_all), n)).astype(np.intp)

    few_rows, is_sparse = dense(matrix[spaced(_ROWS)]), not isinstance(matrix, np.ndarray)
    middle = np.zeros(matrix.shape[1]) if is_sparse else centre_of(few_rows)
    with np.errstate(over="ignore", invalid="ignore"):
        if is_sparse:
            sums, squares = np.ones(n) @ matrix, np.ones(n) @ matrix.power(2)
        else:
            sums, squares = np.zeros((2, len(middle)))
            for start in range(0, n, 2048):
                piece = matrix[start : start + 2048] - middle
                sums += np.ones(len(piece)) @ piece
                squares += np.einsum("ij,ij->j", piece, piece)
    first = rows.y if rows.y.ndim == 1 else rows.y[:, 0]
    offset = np.broadcast_to(rows.offset, n)
    few, extremes = (
        (rows.y[chosen], rows.weight[chosen], offset[chosen])
        for chosen in (spaced(_TARGETS), np.array([first.argmin(), first.argmax()]))
    )
    totals, has_offset = rows.weight @ shares_of(rows.y), bool(np.ndim(rows.offset))
    return Survey(n, is_sparse, few_rows, middle, sums, squares, few, extremes, totals, has_offset)


def centre_and_scale(surveys: Sequence[Survey], has_intercept: bool) -> tuple[Array, Array]:
    rows = np.vstack([each.few_rows for each in surveys])
    centre = centre_of(rows) * has_intercept
    with np.errstate(over="ignore", invalid="ignore"):
        if any(each.is_sparse for each in surveys):
            # Only a column that is nearly full can lie far from zero.
            centre *= np.abs(centre) > 5 * np.sqrt(np.mean((rows - centre) ** 2, axis=0))
        squares = total(
            s.squares + (s.middle - centre) * (2 * s.sums + s.n_rows * (s.middle - centre))
            for s in surveys
        )
        return centre, scale_for(np.maximum(squares, 0.0) / sum(s.n_rows for s in surveys))


def few_targets(surveys: Sequence[Survey]) -> tuple[Array, Array, Array]:
    """With their weights and offsets. The extremes are among them, and so both of two classes."""
    ends = [np.concatenate(each) for each in zip(*(s.extremes for s in surveys), strict=True)]
    chosen = [ends[0].argmin(), ends[0].argmax()] if ends[0].ndim == 1 else [0]
    samples = [*(s.few for s in surveys), tuple(each[chosen] for each in ends)]
    y, weight, offset = (np.concatenate(each) for each in zip(*samples, strict=True))
    return y, weight, offset


def class_factors(spec: Spec, head: Head, totals: Array) -> Array:
    """What the weights of each class's rows are multiplied by. One row stands for each class."""
    y = np.array([-1.0, 1.0]) if head.kind == "single" else np.eye(len(totals))
    return loss_weights(spec, head, y, totals) / np.where(totals > 0, totals, 1.0)
