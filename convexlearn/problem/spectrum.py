"""Which combinations of columns the data can see, found without squaring the condition number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, Indices, for_each, total
from convexlearn.features.operators import Dense, Operator
from convexlearn.problem.distributed_terms import DistributedOperator
from convexlearn.remote import each_summed

# No fit can use a direction whose singular value is below this fraction of the largest.
NULL = 1e-12
_EPSILON = float(np.finfo(float).eps)
# The relative error of values that took a few operations, or were written with 15 digits.
_DATA_ROUNDING = 8 * _EPSILON
# While the eigenvalues of a Gram matrix stay above this fraction of the largest, it can be trusted.
HEALTHY = 1e-7


def gram(operators: Sequence[Operator], weights: Sequence[Entrywise]) -> Array:
    """Return Σ Aⱼ'DⱼAⱼ for these operators and weights."""
    parts = parallel.each(lambda operator, d: operator.gram(d), operators, weights)
    return total(parts)


def cholesky_factor(matrix: Array) -> Array:
    """Return the lower triangle L with LL' = matrix. Raise LinAlgError unless that is definite."""
    with parallel.undivided(len(matrix) ** 3 / 3):
        return np.asarray(np.linalg.cholesky(matrix), float)


def is_healthy(matrix: Array, squares: Array | None = None) -> bool:
    """Return whether a Gram matrix is safely positive definite, whatever its columns' lengths.

    Where it is of some rows only, `squares` are the whole columns' squared lengths.
    """
    try:
        cholesky_factor(
            matrix - np.diag(HEALTHY * (matrix.diagonal() if squares is None else squares))
        )
    except np.linalg.LinAlgError:
        return False
    return True


def some_rows(operator: Operator) -> Indices | None:
    """Return enough rows of a tall operator to see every direction, most likely.

    What they show to be positive definite, all the rows do. Return None if it is not tall.
    """
    n, p = operator.shape
    step = n // (10 * p + 100)
    is_design = isinstance(operator, Dense) or operator.is_sparse
    return np.arange(0, n, step) if step >= 4 and is_design else None


def gram_of_some(operator: Operator, weights: Entrywise) -> Array | None:
    """Return the Gram matrix of `some_rows`, or of the first block that workers hold."""
    if isinstance(operator, DistributedOperator):
        return operator.first.gram(weights) if operator.n_blocks > 1 else None
    if (few := some_rows(operator)) is None:
        return None
    return operator.rows(few).gram(weights[few] if isinstance(weights, np.ndarray) else weights)


def triangle(
    operators: Sequence[Operator],
    weights: Sequence[Entrywise],
    columns: Indices,
    extra: Sequence[Array] | None = None,
) -> Array:
    """Return R of the QR factorisation of √weights·[A[:, columns], extra], a few rows at a time."""
    width = len(columns) + (0 if extra is None else extra[0][0].size)
    step = max(4096, 4 * width)

    def reduce(operator: Operator, weight: Entrywise, last: Array | None) -> Array:
        n = operator.shape[0]
        root = for_each(np.sqrt(weight), n)
        factor = np.zeros((0, width))
        last = np.zeros((n, 0)) if last is None else last
        for start in range(0, n, step):
            rows = np.arange(start, min(start + step, n))
            piece = np.column_stack([operator.take(rows, columns), last[rows]])
            factor = _reduced(factor, piece * root[rows, None])
        return factor

    lasts = [None] * len(operators) if extra is None else extra
    factors = each_summed(reduce, operators, weights, lasts, add=_reduced)
    return factors[0] if len(factors) == 1 else _reduced(*factors)


def _reduced(*pieces: Array) -> Array:
    return np.asarray(np.linalg.qr(np.vstack(pieces), mode="r"))


class Spectrum(NamedTuple):
    """The singular values of some columns, and their right singular vectors as rows."""

    values: Array
    vectors: Array
    # For each vector, the singular value that the rounding of the data alone could give it.
    rounding: Array


def singular_directions(operators: Sequence[Operator], columns: Indices) -> Spectrum | None:
    """Return the spectrum of A[:, columns], or None where they are comfortably independent."""
    known = operators[0].spectra
    key = columns.tobytes(), len(operators)
    if key not in known:
        known[key] = None if _are_independent(operators, columns) else _spectrum(operators, columns)
    spectrum: Spectrum | None = known[key]
    return spectrum


def row_space(operators: Sequence[Operator], columns: Indices) -> tuple[Array, Array] | None:
    """Return the singular values of A[:, columns] that a fit can use, and their vectors.

    Those are the right singular vectors, as rows. Return None where the columns are comfortably
    independent.
    """
    if (spectrum := singular_directions(operators, columns)) is None:
        return None
    seen = spectrum.values > np.maximum(spectrum.rounding, NULL * spectrum.values[0])
    return spectrum.values[seen], spectrum.vectors[seen]


def _are_independent(operators: Sequence[Operator], columns: Indices) -> bool:
    """Return True where a test that is quicker than a factorisation shows it."""
    if len(columns) <= 1:
        return not len(columns) or any(each.column_norms[columns[0]] for each in operators)
    n = sum(operator.shape[0] for operator in operators)
    width = operators[0].shape[1]
    # The whole Gram matrix is the quick way, if it is not much more than what is asked for.
    if width > min(n, 4 * len(columns) + 64):
        return False
    chosen = columns[:, None], columns
    if (few := gram_of_some(operators[0], 1.0)) is not None:
        squares = total(operator.column_norms[columns] ** 2 for operator in operators)
        if is_healthy(few[chosen], squares):
            return True
    return is_healthy(gram(operators, [1.0] * len(operators))[chosen])


def _spectrum(operators: Sequence[Operator], columns: Indices) -> Spectrum | None:
    """Return the spectrum from a QR factorisation, or None if it shows independence."""
    factor = triangle(operators, [1.0] * len(operators), columns)
    _, values, vectors = np.linalg.svd(factor, full_matrices=False)
    if len(values) == len(columns) and values[-1] ** 2 > HEALTHY * values[0] ** 2:
        return None
    n = sum(operator.shape[0] for operator in operators)
    centres = operators[0].prototype.centres[columns]
    lengths = np.hypot(np.linalg.norm(factor, axis=0), np.sqrt(n) * centres)
    rounding = _DATA_ROUNDING * (np.abs(vectors) @ lengths) + _EPSILON * values[0]
    # The factorisation's own error may be all there is to a value this small.
    is_doubtful = values < NULL * values[0]
    strong = vectors[~is_doubtful] / values[~is_doubtful, None]
    for i in np.flatnonzero(is_doubtful & (values > rounding)):
        normal_product = _image(operators, columns, vectors[i])[1]
        vectors[i] -= (strong @ normal_product) @ strong
        values[i] = _image(operators, columns, vectors[i])[0]
    return Spectrum(values, vectors, rounding)


def _image(operators: Sequence[Operator], columns: Indices, vector: Array) -> tuple[float, Array]:
    """Return ‖Av‖ and A'Av, for a vector on these columns."""
    direction = np.zeros(operators[0].shape[1])
    direction[columns] = vector

    def products(operator: Operator) -> tuple[float, Array]:
        image = operator.apply(direction)
        return float(image @ image), operator.adjoint(image)

    squares, normal_products = zip(*each_summed(products, operators), strict=True)
    return float(np.sqrt(sum(squares))), total(normal_products)[columns]
