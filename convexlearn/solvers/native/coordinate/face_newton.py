"""A Newton step on the coefficients that are neither zero nor at a bound, given a Gram matrix."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, Mask
from convexlearn.problem.groupwise import Groupwise
from convexlearn.problem.normal import Solve

# Up to this size a face is inverted outright, which needs no scipy.
SMALL_FACE = 64
_MOST_HELD = 120
# Columns of the inverse are found this many at a time.
_BATCH = 24


def newton_point(
    penalty: Groupwise, gram: Array, less: Array, X: Array, slope: Array, entering: bool
) -> Array | None:
    """For the least subgradient `slope`, and the Hessian gram − less·less' in each output. An entry
    that reaches zero or a bound on the way stays there. If `entering`, those that the slope pulls
    off zero or a bound move too. None where there is no step."""
    smooth = (penalty.l1 == 0) & (penalty.support(X) | (penalty.weight == 0))
    moving = ((X != 0) | smooth) & (penalty.lower < X) & (penalty.upper > X)
    if entering:
        moving |= slope != 0
    if not moving.any():
        return None
    found = X.copy()
    k = len(X)
    try:
        for lines in [slice(k)] if penalty.has_groups else map(slice, range(k), range(1, k + 1)):
            if (face := moving[lines]).any():
                found[lines][face] = _on_face(penalty, gram, less, X[lines], slope[lines], face)
    except np.linalg.LinAlgError:
        return None
    return found


def _on_face(
    penalty: Groupwise, gram: Array, less: Array, X: Array, slope: Array, moving: Mask
) -> Array:
    outputs, face = np.nonzero(moving)
    hessian = gram[face].take(face, axis=1)
    less = less[face]
    here = X[moving]
    extra = penalty.l2[face] + 1e-11 * hessian.diagonal() + 1e-300
    if len(X) > 1:
        hessian = (hessian - less[:, None] * less) * (outputs[:, None] == outputs)
        less = 0 * less
    hessian.flat[:: len(face) + 1] += extra
    if penalty.has_groups:
        _add_groups(hessian, penalty, penalty.lengths(X)[face], here, face)
    slope = slope[moving]
    low = penalty.lower[face]
    high = penalty.upper[face]
    side = np.where(here == 0, -slope, here) * penalty.l1[face]
    low = np.where(side > 0, np.maximum(low, 0.0), low)
    high = np.where(side < 0, np.minimum(high, 0.0), high)
    with _solver(hessian, less) as solve:
        return _within_box(solve, slope, here, low, high)


@contextmanager
def _solver(matrix: Array, less: Array) -> Iterator[Solve]:
    """Solves for each line of its argument."""
    if len(matrix) <= SMALL_FACE:
        inverse = np.linalg.inv(matrix - less[:, None] * less)
        yield lambda lines: lines @ inverse.T
        return
    from scipy.linalg import blas, lapack

    def solve(lines: Array) -> Array:
        if lines.ndim == 2:
            return lapack.dpotrs(factor, lines.T, lower=True)[0].T
        return blas.dtrsv(factor, blas.dtrsv(factor, lines, lower=True), lower=True, trans=1)

    with parallel.one_blas_thread():
        matrix = blas.dsyr(-1.0, less, lower=True, a=matrix.T, overwrite_a=True)
        factor, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True, clean=False)
        if failed:
            raise np.linalg.LinAlgError("the Hessian is not positive definite")
        yield solve


def _add_groups(
    hessian: Array, penalty: Groupwise, lengths: Array, x: Array, face: Indices
) -> None:
    lengths[lengths == 0] = 1.0
    squares = penalty.weight[face] ** 2
    leader = penalty.leader[face]
    radial = squares * x / lengths**1.5
    a, b = np.nonzero(leader[:, None] == leader)
    hessian[a, b] += (a == b) * (squares / lengths)[a] - radial[a] * radial[b]


def _within_box(solve: Solve, slope: Array, x: Array, low: Array, high: Array) -> Array:
    """Towards the minimiser of the quadratic, holding each entry at the side that it meets.
    Holding one takes a term of rank one from the inverse."""
    step = -solve(slope)
    taken = np.empty((_MOST_HELD, len(x)))
    moving = np.ones(len(x))
    inverse: dict[int, Array] = {}
    for count in range(_MOST_HELD):
        side = np.where(step > 0, high, low)
        lengths = np.where(step == 0, np.inf, (side - x) / step)
        j = int(lengths.argmin())
        if not lengths[j] < 1:
            x = x + step
            break
        if j not in inverse:
            soon = [e for e in np.argsort(lengths).tolist()[: 2 * _BATCH] if e not in inverse]
            soon = list(dict.fromkeys([j] + [e for e in soon if lengths[e] < 1]))[:_BATCH]
            units = 1.0 * (np.arange(len(x)) == np.array(soon)[:, None])
            inverse |= zip(soon, solve(units), strict=True)
        x = x + lengths[j] * step
        step = (1 - lengths[j]) * step
        x[j], moving[j] = side[j], 0.0
        column = inverse[j] - taken[:count, j] @ taken[:count]
        if not column[j] > 0:
            break
        step = moving * (step - column * (step[j] / column[j]))
        taken[count] = column / np.sqrt(column[j])
    return np.clip(x, low, high)
