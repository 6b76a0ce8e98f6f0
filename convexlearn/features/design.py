"""The design in row blocks, centred and scaled for numerical health."""

from collections.abc import Sequence

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, SparseMatrix
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.operators import Dense, Explicit, Operator, Sparse
from convexlearn.features.per_output import PerOutput

# A centre need not be exact, so about this many rows are enough to find one.
_SAMPLE_ROWS = 256


def conditioned(
    matrix: Array | SparseMatrix, blocks: Sequence[slice], has_intercept: bool, origin: float
) -> tuple[list[Explicit], Coordinates]:
    """The design's blocks. A column too large to square gets an infinite scale."""
    build = _dense_blocks if isinstance(matrix, np.ndarray) else _sparse_blocks
    with np.errstate(over="ignore", invalid="ignore"):
        operators, centre, scale = build(matrix, blocks, has_intercept)
    return operators, Coordinates(centre, scale, has_intercept, origin)


def shrunk_in_place(block: Operator, by: Array) -> Explicit:
    """A block that `conditioned` made, with its columns divided. The old one is spent."""
    if isinstance(block, PerOutput):
        return block.on(shrunk_in_place(block.base, by[: block.p]))
    assert isinstance(block, Explicit)
    matrix = block.matrix
    if isinstance(block, Dense):
        return Dense(np.divide(matrix, by, out=matrix))
    matrix.data /= by[matrix.indices]
    return Sparse(matrix)


def _power_of_two(mean_squares: Array) -> Array:
    return np.exp2(np.round(0.5 * np.log2(np.where(mean_squares == 0, 1.0, mean_squares))))


def _centre(sample: Array) -> Array:
    """The median. A constant column becomes exactly zero, and one wild value cannot wash out the
    digits of the others."""
    return np.partition(sample, len(sample) // 2, axis=0)[len(sample) // 2]


def _dense_blocks(
    matrix: Array, blocks: Sequence[slice], has_intercept: bool
) -> tuple[list[Explicit], Array, Array]:
    n, p = matrix.shape
    centre = _centre(matrix[:: max(n // _SAMPLE_ROWS, 1)]) if has_intercept else np.zeros(p)

    def centred(rows: slice) -> tuple[Array, Array]:
        source = matrix[rows]
        # Column-major, so that scaling rows runs along memory; filled in cache-sized pieces.
        block = np.empty((len(source), p + has_intercept), order="F")
        for start in range(0, len(source), 512):
            block[start : start + 512, :p] = source[start : start + 512]
        block[:, :p] -= centre
        block[:, p:] = 1.0
        return block, np.einsum("ij,ij->j", block[:, :p], block[:, :p])

    made = parallel.each(centred, blocks)
    scale = _power_of_two(sum(squares for _, squares in made) / n)
    if np.any(scale != 1):
        for block, _ in made:
            block[:, :p] *= 1 / scale
    return [Dense(block) for block, _ in made], centre, scale


def _sparse_blocks(
    matrix: SparseMatrix, blocks: Sequence[slice], has_intercept: bool
) -> tuple[list[Explicit], Array, Array]:
    from scipy import sparse

    n, p = matrix.shape
    centre = np.zeros(p)
    # Only a column that is mostly filled can lie far from zero, and centring it costs little.
    filled = np.flatnonzero(np.bincount(matrix.indices, minlength=p) > 0.75 * n)
    if has_intercept and len(filled):
        centre[filled] = _centre(matrix[:: max(n // _SAMPLE_ROWS, 1)][:, filled].toarray())
        matrix = matrix - sparse.csr_array(np.ones((n, 1))) @ sparse.csr_array(centre[None, :])
    scale = _power_of_two(np.bincount(matrix.indices, matrix.data**2, p) / n)
    parts = matrix.data / scale[matrix.indices], matrix.indices, matrix.indptr
    scaled = sparse.csr_array(parts, shape=(n, p))
    if has_intercept:
        scaled = sparse.hstack([scaled, sparse.csr_array(np.ones((n, 1)))], format="csr")
    return [Sparse(scaled[rows]) for rows in blocks], centre, scale
