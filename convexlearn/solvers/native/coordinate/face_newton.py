"""A Newton step on the coefficients that are neither zero nor at a bound, given a Gram matrix."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from convexlearn import blas_threads
from convexlearn.arrays import Array, Indices, Mask
from convexlearn.problem.groupwise import Groupwise
from convexlearn.problem.linear_systems import Solve

# This fraction is added to a Hessian's diagonal. Along dependent columns a Newton step is
# then so long that it ends where one of them leaves the face.
JITTER = 1e-11
# Up to this size a face is inverted outright, which needs no scipy.
SMALL_FACE = 64
_MOST_HELD = 120
# Columns of the inverse are found this many at a time.
_BATCH = 24


def newton_point(penalty: Groupwise, gram: Array, X: Array, slope: Array) -> Array | None:
    """Return the point after a Newton step on the face, or None if there is no step.

    `slope` is the least subgradient, and `gram` the Hessian in each output. An entry that reaches
    zero or a bound on the way stays there.
    """
    smooth = (penalty.l1 == 0) & (penalty.support(X) | (penalty.weight == 0))
    moving = ((X != 0) | smooth) & (penalty.lower < X) & (penalty.upper > X)
    if not moving.any():
        return None
    moved = X.copy()
    k = len(X)
    # Only groups tie the outputs together.
    spans = [slice(k)] if penalty.has_groups else [slice(c, c + 1) for c in range(k)]
    try:
        for span in spans:
            face = moving[span]
            if face.any():
                moved[span][face] = _on_face(penalty, gram, X[span], slope[span], face)
    except np.linalg.LinAlgError:
        return None
    return moved


def _on_face(penalty: Groupwise, gram: Array, X: Array, slope: Array, moving: Mask) -> Array:
    """Return the new values of the `moving` entries of X."""
    outputs, face = np.nonzero(moving)
    hessian = gram[face].take(face, axis=1)
    x = X[moving]
    extra = penalty.l2[face] + JITTER * hessian.diagonal() + 1e-300
    if len(X) > 1:
        hessian = hessian * (outputs[:, None] == outputs)
    hessian.flat[:: len(face) + 1] += extra
    if penalty.has_groups:
        _add_groups(hessian, penalty, penalty.lengths(X)[face], x, face)
    slope = slope[moving]
    low = penalty.lower[face]
    high = penalty.upper[face]
    side = x * penalty.l1[face]
    low = np.where(side > 0, np.maximum(low, 0.0), low)
    high = np.where(side < 0, np.minimum(high, 0.0), high)
    with solver_of(hessian) as solve:
        return within_box(solve, slope, x, low, high)


@contextmanager
def solver_of(matrix: Array) -> Iterator[Solve]:
    """Yield a solver with a symmetric matrix, for each row of its argument. It is spent."""
    if len(matrix) <= SMALL_FACE:
        inverse = np.linalg.inv(matrix)
        yield lambda rows: rows @ inverse.T
        return
    from scipy.linalg import blas, lapack

    def solve(rows: Array) -> Array:
        if rows.ndim == 2:
            return lapack.dpotrs(factor, rows.T, lower=True)[0].T
        return blas.dtrsv(factor, blas.dtrsv(factor, rows, lower=True), lower=True, trans=1)

    with blas_threads.one_thread():
        factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
        if failed:
            raise np.linalg.LinAlgError("the Hessian is not positive definite")
        yield solve


def _add_groups(
    hessian: Array, penalty: Groupwise, lengths: Array, x: Array, face: Indices
) -> None:
    """Add the curvature of the groups' norms to the Hessian."""
    lengths[lengths == 0] = 1.0
    squares = penalty.weight[face] ** 2
    group_head = penalty.group_head[face]
    radial = squares * x / lengths**1.5
    a, b = np.nonzero(group_head[:, None] == group_head)
    hessian[a, b] += (a == b) * (squares / lengths)[a] - radial[a] * radial[b]


def within_box(solve: Solve, slope: Array, x: Array, low: Array, high: Array) -> Array:
    """Move x towards the minimiser of the quadratic, holding each entry at the side that it meets.

    Holding one takes a term of rank one from the inverse.
    """
    step = -solve(slope)
    downdates = np.empty((_MOST_HELD, len(x)))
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
            upcoming = [e for e in np.argsort(lengths).tolist()[: 2 * _BATCH] if e not in inverse]
            upcoming = list(dict.fromkeys([j] + [e for e in upcoming if lengths[e] < 1]))[:_BATCH]
            units = 1.0 * (np.arange(len(x)) == np.array(upcoming)[:, None])
            inverse |= zip(upcoming, solve(units), strict=True)
        x = x + lengths[j] * step
        step = (1 - lengths[j]) * step
        x[j] = side[j]
        moving[j] = 0.0
        column = inverse[j] - downdates[:count, j] @ downdates[:count]
        if not column[j] > 0:
            break
        step = moving * (step - column * (step[j] / column[j]))
        downdates[count] = column / np.sqrt(column[j])
    return np.clip(x, low, high)
