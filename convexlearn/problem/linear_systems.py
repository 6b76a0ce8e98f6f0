"""Solvers of semidefinite linear systems: by a dense factor, through few rows, or iteratively."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, SupportsFloat, TypeAlias

import numpy as np

from convexlearn.arrays import Array
from convexlearn.features.operators import Explicit, as_operator
from convexlearn.problem.spectrum import HEALTHY, cholesky_factor, is_healthy
from convexlearn.progress import raise_if_abandoned

Solve: TypeAlias = Callable[[Array], Array]

# Up to this size, multiplying by the inverted factor beats loading scipy's triangular solver.
_LARGEST_INVERTED = 160
_ACCURACY = 1e-9
_MOST_PRODUCTS = 1000
# Where conjugate gradients fail, a factor of up to this many columns preconditions them.
_LARGEST_PRECONDITIONER = 8000
# A column needs no place in that factor if E is this fraction of its diagonal.
_HELD = 1e-2


def by_output(blocks: Array, diagonal: Array) -> Solve:
    """Return a solver with a block for each output, or one for all, plus a diagonal."""
    diagonals = diagonal.reshape(-1, blocks.shape[1])
    if len(blocks) == 1 and (diagonals == diagonals[0]).all():
        shared = cholesky(blocks[0] + np.diag(diagonals[0]))
        return lambda r: shared(r.reshape(diagonals.shape).T).T.ravel()
    each = np.broadcast_to(blocks, (len(diagonals), *blocks.shape[1:]))
    solves = [cholesky(block + np.diag(row)) for block, row in zip(each, diagonals, strict=True)]
    return lambda r: np.concatenate(
        [f(x) for f, x in zip(solves, r.reshape(diagonals.shape), strict=True)]
    )


def cholesky(matrix: Array) -> Solve:
    """Return a solver with a semidefinite matrix.

    A rounding error is added to its scaled diagonal, which keeps steps along a null space short and
    does not move what a Newton iteration converges to.
    """
    size = len(matrix)
    diagonal = matrix.diagonal()
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    scaled = matrix * scale * scale[:, None]
    for ridge in (2e-15, 1e-13, 1e-11, 1e-8, 1e-4):
        scaled.flat[:: size + 1] = 1 + ridge
        try:
            factor = cholesky_factor(scaled)
            break
        except np.linalg.LinAlgError:
            continue
    else:
        raise np.linalg.LinAlgError("the normal equations are not semidefinite")
    if size <= _LARGEST_INVERTED:
        inverse = np.linalg.inv(factor) * scale
        return lambda r: inverse.T @ (inverse @ r)
    from scipy.linalg import cho_solve

    return lambda r: (cho_solve((factor.T, False), (r.T * scale).T, check_finite=False).T * scale).T


def healthy_cholesky(matrix: Array) -> Solve | None:
    """Return a solver with a Gram matrix if `is_healthy` would accept it, and otherwise None."""
    if len(matrix) > _LARGEST_INVERTED:
        return cholesky(matrix) if is_healthy(matrix) else None
    try:
        inverse = np.linalg.inv(np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        return None
    # With a diagonal of ones, the trace of the matrix's inverse is above 1/λ for each eigenvalue λ.
    trace = np.vdot(inverse, inverse * matrix.diagonal())
    if not (HEALTHY * trace < 1 or is_healthy(matrix)):
        return None
    return lambda r: inverse.T @ (inverse @ r)


def through_rows(rows: Explicit, d: Array, e: Array) -> Solve:
    """Return a solver of (E + B'DB)x = r by the Woodbury identity.

    That divides by E, so the columns where E is weak beside B'DB (the intercept, the features that
    l1 keeps) stay out of it and are solved for in a small Schur complement.
    """
    m = rows.shape[0]
    root = np.sqrt(d)
    coupling = rows.diagonal(d)
    strength = e / np.where(coupling > 0, coupling, np.nan)
    weak = np.flatnonzero(strength < 1e-6)
    weak = weak[np.argsort(strength[weak])]
    # More unpenalised columns than that cannot all be determined. They share a small ridge.
    weak = weak[: 2 * m] if np.count_nonzero(e[weak] == 0) <= 2 * m else weak[e[weak] > 0][: 2 * m]
    floored = np.where(e > 0, e, 1e-7 * coupling)
    inverse = 1 / np.where(floored > 0, floored, np.inf)
    inverse[weak] = 0.0
    solve_rows = cholesky(np.eye(m) + rows.outer(inverse) * root * root[:, None])
    border = rows.take(np.arange(m), weak) * root[:, None]
    solved_border = solve_rows(border)
    solve_weak = cholesky(np.diag(e[weak]) + border.T @ solved_border)

    def once(r: Array) -> Array:
        y = solve_rows(root * rows.apply(inverse * r))
        x_weak = solve_weak(r[weak] - border.T @ y)
        x = inverse * (r - rows.adjoint(root * (y + solved_border @ x_weak)))
        x[weak] = x_weak
        return x

    def refined(r: Array) -> Array:
        x = once(r)
        return x + once(r - e * x - rows.adjoint(d * rows.apply(x)))

    return refined


def iteratively(rows: Explicit, d: Array, e: Array) -> Solve:
    """Return a solver of (E + B'DB)x = r by conjugate gradients, preconditioned by the diagonal.

    Where that fails, the columns that E holds least are factorised, and the solve goes on.
    """
    diagonal = e + rows.diagonal(d)
    inverse = 1 / np.where(diagonal > 0, diagonal, np.inf)

    def times(x: Array) -> Array:
        return e * x + rows.adjoint(d * rows.apply(x))

    @cache
    def with_factor() -> Solve:
        weak = np.sort(np.argsort(e * inverse, kind="stable")[:_LARGEST_PRECONDITIONER])
        block = as_operator(rows.columns(weak)).gram(d) + np.diag(e[weak])
        solve_weak = cholesky(block)

        def precondition(r: Array) -> Array:
            x = inverse * r
            x[weak] = solve_weak(r[weak])
            return x

        return precondition

    def solve(r: Array) -> Array:
        found = conjugate_gradients(
            times, partial(np.multiply, inverse), r, _ACCURACY, _MOST_PRODUCTS
        )
        is_coverable = np.count_nonzero(e * inverse < _HELD) <= _LARGEST_PRECONDITIONER
        if found.has_converged or not is_coverable or not rows.is_sparse:
            return found.x
        return conjugate_gradients(times, with_factor(), r, _ACCURACY, _MOST_PRODUCTS // 10).x

    return solve


class IterativeSolution(NamedTuple):
    """Where conjugate gradients ended, and how many products with the matrix they took."""

    x: Array
    products: int
    has_converged: bool


def conjugate_gradients(
    times: Callable[[Array], Array],
    precondition: Solve,
    right: Array,
    accuracy: float,
    most_products: int,
    is_spent: Callable[[], bool] = lambda: False,
    inner: Callable[[Array, Array], SupportsFloat] = np.vdot,
) -> IterativeSolution:
    """Solve a semidefinite system by preconditioned conjugate gradients, on arrays of any shape.

    The residual must fall to `accuracy` times its first size in the preconditioner's norm, which
    stands for the norm of the error. The iterations end early, unconverged, at a direction with no
    curvature or once `is_spent` holds. Both maps must be symmetric in the product `inner`.
    """
    x = np.zeros_like(right)
    residual = right
    direction = precondition(residual)
    squared_norm = float(inner(residual, direction))
    goal = accuracy**2 * squared_norm
    products = 0
    while not squared_norm <= goal and products < most_products and not is_spent():
        raise_if_abandoned()
        image = times(direction)
        products += 1
        curvature = float(inner(direction, image))
        if not curvature > 0:
            break
        length = squared_norm / curvature
        x += length * direction
        residual = residual - length * image
        preconditioned = precondition(residual)
        previous = squared_norm
        squared_norm = float(inner(residual, preconditioned))
        direction = preconditioned + squared_norm / previous * direction
    return IterativeSolution(x, products, squared_norm <= goal)
