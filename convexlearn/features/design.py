"""The design in row blocks, centred and scaled for numerical health."""

from collections.abc import Callable, Sequence

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, SparseMatrix, total
from convexlearn.coded_matrix import Block, CodedMatrix
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.operators import (
    LEAST_COMPILED,
    Dense,
    Explicit,
    Operator,
    Selection,
    Sparse,
)
from convexlearn.features.per_output import PerOutput

# A centre need not be exact, so about this many rows are enough to find one.
_SAMPLE_ROWS = 256
_NARROW = 128
# This many numbers stay in cache.
_CACHED_ENTRIES = 2**16


def conditioned(
    matrix: Array | SparseMatrix | CodedMatrix,
    blocks: Sequence[slice],
    has_intercept: bool,
    origin: float,
) -> tuple[list[Explicit], Coordinates]:
    """Return the design's blocks, centred and scaled, and the coordinates that they are in.

    A column too large to square gets an infinite scale.
    """
    build = _builder_for(matrix, len(blocks))
    with np.errstate(over="ignore", invalid="ignore"):
        operators, centre, scale = build(matrix, blocks, has_intercept)
        for operator in operators:
            _with_centres(operator, centre / scale)
    return operators, Coordinates(centre, scale, has_intercept, origin)


def _builder_for(
    matrix: Array | SparseMatrix | CodedMatrix, n_blocks: int
) -> Callable[..., tuple[list[Explicit], Array, Array]]:
    """Return the function that cuts a matrix of this kind and shape into blocks."""
    if not isinstance(matrix, np.ndarray):
        return _coded_blocks if isinstance(matrix, CodedMatrix) else _sparse_blocks
    n, p = matrix.shape
    by_column = matrix.flags.f_contiguous
    is_wide = n_blocks == 1 and p > _NARROW and (by_column or n <= _CACHED_ENTRIES // 16)
    return _wide_block if is_wide else _dense_blocks


def shrunk_in_place(block: Operator, by: Array) -> Explicit:
    """Return a block that `conditioned` made, with its columns divided. The old one is spent."""
    if isinstance(block, PerOutput):
        return block.on(shrunk_in_place(block.base, by[: block.p]))
    if isinstance(block, Sparse):
        return _with_centres(block.divided(by), block.centres / by)
    if not isinstance(block, Dense):
        return _coded_divided(block, by, shrunk_in_place)
    return _with_centres(Dense(np.divide(block.matrix, by, out=block.matrix)), block.centres / by)


def _coded_divided(
    block: Operator, by: Array, divide: Callable[[Explicit, Array], Explicit]
) -> Explicit:
    """Return a block that has categories with its columns divided, the others by `divide`."""
    from convexlearn.features.coded import Coded

    assert isinstance(block, Coded)
    return _with_centres(block.divided(by, divide), block.centres / by)


def _with_centres(block: Explicit, centres: Array) -> Explicit:
    """Record what was subtracted from the block's columns. An intercept's column comes last."""
    block.centres = np.zeros(block.shape[1])
    block.centres[: len(centres)] = centres
    return block


def shrunk(block: Operator, by: Array) -> Explicit:
    """Return a copy of a block with its columns divided."""
    if isinstance(block, PerOutput):
        return block.on(shrunk(block.base, by[: block.p]))
    if not isinstance(block, Dense | Sparse):
        return _coded_divided(block, by, shrunk)
    if isinstance(block, Sparse):
        copy: Explicit = Sparse(block.matrix.copy(), block.ones)
    else:
        copy = Dense(block.matrix.copy(order="K"))
    copy.centres = block.centres
    return shrunk_in_place(copy, by)


def with_scaled_columns(operator: Operator, factors: Array) -> Operator:
    """Return a copy of any operator with its columns multiplied, alike for every output."""
    if isinstance(operator, Selection):
        scale = operator.scale * factors[operator.columns]
        return Selection(operator.columns, scale, operator.shape[1])
    return shrunk(operator, 1 / factors)


def in_coordinates(matrix: Array | SparseMatrix, coordinates: Coordinates) -> Explicit:
    """Return some rows of a design whose centre and scale are settled already."""
    centre = coordinates.centre
    scale = coordinates.scale
    has_intercept = coordinates.has_intercept
    if isinstance(matrix, np.ndarray):
        block = _centred(matrix, centre, has_intercept)
        block[:, : len(scale)] *= 1 / scale
        return _with_centres(Dense(block), centre / scale)
    from scipy import sparse

    ones = sparse.csr_array(np.ones((matrix.shape[0], 1)))
    scaled = (matrix - ones @ sparse.csr_array(centre[None, :])) @ sparse.diags_array(1 / scale)
    whole = sparse.hstack([scaled, ones] if has_intercept else [scaled], format="csr")
    return _with_centres(Sparse(whole, len(scale) if has_intercept else None), centre / scale)


def _centred(source: Array, centre: Array, has_intercept: bool) -> Array:
    p = len(centre)
    # Column-major, so that scaling rows runs along memory; filled in cache-sized pieces.
    block = np.empty((len(source), p + has_intercept), order="F")
    for start in range(0, len(source), 512):
        block[start : start + 512, :p] = source[start : start + 512]
    block[:, :p] -= centre
    block[:, p:] = 1.0
    return block


def scale_for(mean_squares: Array) -> Array:
    """Return the power of two nearest to each root mean square, and one for a column of zeros."""
    return np.exp2(np.round(0.5 * np.log2(np.where(mean_squares == 0, 1.0, mean_squares))))


def centre_of(sample: Array) -> Array:
    """Return each column's median.

    A constant column then becomes exactly zero, and one wild value cannot wash out the digits of
    the others.
    """
    return np.sort(sample[: (len(sample) - 1) | 1], axis=0)[(len(sample) - 1) // 2]


def _wide_block(
    matrix: Array, blocks: Sequence[slice], has_intercept: bool
) -> tuple[list[Explicit], Array, Array]:
    """Return a wide matrix as one block, with its centre and scale.

    It is worked through a few columns at a time, so that memory is read and written once. Medians
    would cost more than the rest, so the centre is the mean, kept within the middle of a few
    values.
    """
    n, p = matrix.shape
    step = max(_CACHED_ENTRIES // len(matrix), 1)
    block = np.empty((n, p + has_intercept), order="F")
    centre, squares = np.zeros((2, p))
    sample = np.sort(matrix[:: max(n // 8, 1)], axis=0)
    uniform = np.full(n, 1 / n)
    low = sample[(len(sample) - 1) // 4]
    high = sample[-1 - (len(sample) - 1) // 4]
    block[:, p:] = 1.0
    for start in range(0, p, step):
        columns = slice(start, min(start + step, p))
        piece = block[:, columns]
        piece[:] = matrix[:, columns]
        if has_intercept:
            centre[columns] = np.minimum(np.maximum(uniform @ piece, low[columns]), high[columns])
            piece -= centre[columns]
        squares[columns] = np.vecdot(piece.T, piece.T)
        scale = scale_for(squares[columns] / n)
        if np.any(scale != 1):
            piece /= scale
    scale = scale_for(squares / n)
    return [_with_norms(Dense(block), squares, scale)], centre, scale


def _with_norms(block: Explicit, squares: Array, scale: Array) -> Explicit:
    """Return the block with its column norms filled in, which saves a pass."""
    ones = np.full(block.shape[1] - len(scale), np.sqrt(block.shape[0]))
    block.column_norms = np.concatenate([np.sqrt(squares) / scale, ones])
    return block


def _dense_blocks(
    matrix: Array, blocks: Sequence[slice], has_intercept: bool
) -> tuple[list[Explicit], Array, Array]:
    """Return a dense matrix in row blocks, with its centre and scale."""
    n, p = matrix.shape
    centre = centre_of(matrix[:: max(n // _SAMPLE_ROWS, 1)]) if has_intercept else np.zeros(p)

    def centred(rows: slice) -> tuple[Array, Array]:
        block = _centred(matrix[rows], centre, has_intercept)
        return block, np.einsum("ij,ij->j", block[:, :p], block[:, :p])

    made = parallel.each(centred, blocks)
    scale = scale_for(sum(squares for _, squares in made) / n)
    if (scale != 1).any():
        for block, _ in made:
            block[:, :p] *= 1 / scale
    return [_with_norms(Dense(block), squares, scale) for block, squares in made], centre, scale


def _coded_blocks(
    matrix: CodedMatrix, blocks: Sequence[slice], has_intercept: bool
) -> tuple[list[Explicit], Array, Array]:
    """Return a matrix with categories in row blocks, with its centre and scale.

    Indicators are scaled but not centred, and the intercept's column joins the dense block.
    """
    from convexlearn.features.coded import Coded
    from convexlearn.features.coded_loops import level_sums

    n, p = matrix.shape
    codes = [np.ascontiguousarray(matrix.codes[:, rows]) for rows in blocks]
    width = p + has_intercept
    counts = [level_sums(of_block, np.ones(of_block.shape[1]), width) for of_block in codes]
    centre = np.zeros(p)
    scale = scale_for(total(counts)[:p] / n)
    values, columns = matrix.numbers
    dense, centre[columns], scale[columns] = _dense_blocks(values, blocks, has_intercept)
    columns = np.append(columns, p) if has_intercept else columns
    parts = [[Block(each, columns)] for each in dense]
    if matrix.sparse is not None:
        values, columns = matrix.sparse
        sparse, centre[columns], scale[columns] = _sparse_blocks(
            values, blocks, has_intercept, with_ones=False
        )
        for of_rows, each in zip(parts, sparse, strict=True):
            of_rows.append(Block(each, columns))
    categories = np.append(matrix.categories, -1)[:width]
    heights = np.where(categories < 0, 0.0, 1 / np.append(scale, 1.0)[:width])
    operators = list[Explicit]()
    for of_rows, of_block, sums in zip(parts, codes, counts, strict=True):
        operator = Coded(of_rows, of_block, categories, heights, p if has_intercept else None)
        operator.column_norms = np.sqrt(sums) * heights
        for each, columns in of_rows:
            operator.column_norms[columns] = each.column_norms
        operators.append(operator)
    return operators, centre, scale


def _sparse_blocks(
    matrix: SparseMatrix, blocks: Sequence[slice], has_intercept: bool, with_ones: bool = True
) -> tuple[list[Explicit], Array, Array]:
    """Return a sparse matrix in row blocks, with its centre and scale.

    An intercept gets a column only `with_ones`.
    """
    from scipy import sparse

    n, p = matrix.shape
    counts = None
    with_ones = with_ones and has_intercept
    centre = _far_centres(matrix) if has_intercept else np.zeros(p)
    if centre.any():
        matrix = matrix - sparse.csr_array(np.ones((n, 1))) @ sparse.csr_array(centre[None, :])
    if len(blocks) > 1:
        matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if matrix.format == "csr" and matrix.nnz >= LEAST_COMPILED:
        from convexlearn.features import sparse_loops

        squares, counts = sparse_loops.column_sums(matrix)
        scale = scale_for(squares / n)
        scaled = sparse_loops.scaled(matrix, 1 / scale, with_ones)
    else:
        scaled, squares, scale = _scaled_columns(matrix.tocsc(), with_ones)
        scaled = scaled.asformat(matrix.format)
    scaled.has_canonical_format = True
    ones_column = p if with_ones else None
    if len(blocks) > 1:
        return [Sparse(scaled[rows], ones_column) for rows in blocks], centre, scale
    block = Sparse(scaled, ones_column)
    block.counts = None if counts is None else np.append(counts, n)[: block.shape[1]]
    return [_with_norms(block, squares, scale)], centre, scale


def _far_centres(matrix: SparseMatrix) -> Array:
    """Return the centres of the columns that lie far from zero, and zero for the others.

    Only a column that is nearly full can lie so far, so centring those costs little.
    """
    n, p = matrix.shape
    random = np.random.default_rng(0)
    rows = random.choice(n, min(n, _SAMPLE_ROWS), replace=False)
    centre = np.zeros(p)
    if matrix.format == "csc":
        full = np.flatnonzero(np.diff(matrix.indptr) > 0.9 * n)
        sample = matrix[:, full].toarray()[rows]
    else:
        some = matrix[rows]
        full = np.flatnonzero(np.bincount(some.indices, minlength=p) > 0.9 * len(rows))
        sample = some[:, full].toarray()
    middle = centre_of(sample)
    spread = np.sqrt(np.mean((sample - middle) ** 2, axis=0))
    is_far = np.abs(middle) > 5 * spread
    centre[full] = middle * is_far
    return centre


def _scaled_columns(matrix: SparseMatrix, with_ones: bool) -> tuple[SparseMatrix, Array, Array]:
    """Return a scaled copy of a CSC matrix, each column's sum of squares, and its scale."""
    from scipy import sparse

    n, p = matrix.shape
    size = matrix.nnz
    counts = np.diff(matrix.indptr)
    index = sparse.get_index_dtype(maxval=size + n)
    values = np.zeros(size + n)
    squares = np.zeros(p)
    np.square(matrix.data, out=values[:size])
    squares[counts > 0] = np.add.reduceat(values, matrix.indptr[:-1][counts > 0])
    scale = scale_for(squares / n)
    np.multiply(matrix.data, (1 / scale).repeat(counts), out=values[:size])
    values[size:] = 1.0
    width = p + 1 if with_ones else p
    starts = np.append(matrix.indptr, size + n).astype(index)[: width + 1]
    rows = np.concatenate([matrix.indices, np.arange(n if with_ones else 0)], dtype=index)
    return sparse.csc_array((values[: len(rows)], rows, starts), (n, width)), squares, scale
