"""Large dense products, divided among our own threads since BLAS is held to one."""

from collections.abc import Callable

import numpy as np

from convexlearn import blas_threads
from convexlearn.arrays import Array, total
from convexlearn.parallel import LEAST_SHARED, each, shares, team, undivided

# In a product of matrices, this many multiplications take as long as one visit to memory.
_MULTIPLICATIONS_PER_VISIT = 8


def _spans(length: int, work: float) -> list[slice]:
    """Return the `shares` of a range of this length."""
    return [slice(share.start, share.stop) for share in shares(range(length), work)]


def divided_product(left: Array, right: Array) -> Array:
    """Return left @ right, for vectors or matrices. A large one is cut along its longest side."""
    if left.size + right.size < LEAST_SHARED / _MULTIPLICATIONS_PER_VISIT:
        return left @ right
    height = len(left) if left.ndim == 2 else 1
    inner = len(right)
    width = right.shape[1] if right.ndim == 2 else 1
    work = max(left.size, right.size, height * inner * width / _MULTIPLICATIONS_PER_VISIT)
    if work < LEAST_SHARED:
        return left @ right
    parts = _spans(max(height, inner, width), work)
    with team():
        if inner >= max(height, width):
            return total(each(lambda span: _short_product(left[..., span], right[span]), parts))
        whole = np.empty(left.shape[:-1] + right.shape[1:])
        if height >= width:
            each(lambda span: np.matmul(left[span], right, out=whole[span]), parts)
        else:
            each(lambda span: np.matmul(left, right[:, span], out=whole[..., span]), parts)
    return whole


def _short_product(left: Array, right: Array) -> Array:
    """Return left @ right. With few entries to return, that operator would keep the GIL."""
    # `dot` copies whatever is not contiguous.
    return np.dot(left, right) if left.flags.forc and right.flags.forc else left @ right


def gram_by_parts(of_rows: Callable[[slice], Array], n_rows: int, width: int) -> Array:
    """Return the Gram matrix of all the rows, given that of any span of them."""
    operations = n_rows * width**2
    work = operations / 2 / _MULTIPLICATIONS_PER_VISIT
    if work < LEAST_SHARED:
        return of_rows(slice(0, n_rows))
    if n_rows < 8 * width or width**3 >= blas_threads.LONG_CALL:
        # Each part would yield a matrix that is large, or larger than the part.
        with undivided(operations):
            return of_rows(slice(0, n_rows))
    with team():
        return total(each(of_rows, _spans(n_rows, work)))
