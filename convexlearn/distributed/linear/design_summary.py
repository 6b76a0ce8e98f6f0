"""One pass over the parts, for what all their blocks must agree on: coordinates, units, weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from convexlearn.arrays import Array, Indices, dense, total
from convexlearn.compiler.task import EncodedRows
from convexlearn.features.design import centre_of, scale_for

# From all parts together, about this many rows of the design, and this many targets.
_ROWS = 256
_TARGETS = 4096

# From a part's targets and weights, its weights in the loss.
Weighing: TypeAlias = Callable[[Array, Array], Array]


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
    # Where classes compete, the weight of each.
    class_totals: Array
    has_offset: bool


def survey(rows: EncodedRows, n_all: int, weighing: Weighing) -> Survey:
    rows = rows._replace(weight=weighing(rows.y, rows.weight))
    matrix = rows.inputs.matrix
    n = len(rows.y)

    def spaced(count: int) -> Indices:
        return np.linspace(0, n - 1, min(-(-count * n // n_all), n)).astype(np.intp)

    few_rows = dense(matrix[spaced(_ROWS)])
    is_sparse = not isinstance(matrix, np.ndarray)
    middle = np.zeros(matrix.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        if is_sparse:
            sums = np.ones(n) @ matrix
            squares = np.ones(n) @ matrix.power(2)
        elif _is_near_zero(matrix[:: max(n // 64, 1)]):
            sums = np.ones(n) @ matrix
            squares = np.einsum("ij,ij->j", matrix, matrix)
        else:
            middle, (sums, squares) = centre_of(few_rows), np.zeros((2, len(middle)))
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
    totals = rows.weight @ rows.y
    has_offset = bool(np.ndim(rows.offset))
    return Survey(n, is_sparse, few_rows, middle, sums, squares, few, extremes, totals, has_offset)


def _is_near_zero(rows: Array) -> bool:
    """Whether sums of squares keep most digits of the columns' spreads without centring."""
    return bool(np.all(np.abs(rows).max(axis=0) <= 1000 * np.ptp(rows, axis=0)))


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
