"""The one linear system behind Newton steps and dual corrections:  (Σⱼ Aⱼ'DⱼAⱼ) x = r,  Dⱼ ≥ 0.

It is factorised in whichever space is smaller, columns or rows, or output by output where nothing
couples them, and past a size limit solved by conjugate gradients. It may be singular, as long as r
is in its range.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, total
from convexlearn.features.operators import Explicit, Operator, Selection
from convexlearn.features.per_output import PerOutput
from convexlearn.problem.terms import Problem
from convexlearn.progress import raise_if_abandoned

Space: TypeAlias = Literal["columns", "rows", "outputs", "iterative"]
Solve: TypeAlias = Callable[[Array], Array]

# A dense factor may be this wide, or as large as the data already is.
LARGEST_FACTOR = 4000
# Up to this size, multiplying by the inverted factor beats loading scipy's triangular solver.
_LARGEST_INVERTED = 160
# About what BLAS does on a small machine.
_OPERATIONS_PER_SECOND = 3e10


def keeps_outputs_apart(operator: Operator) -> bool:
    """Return whether each row of an operator sees only one of many outputs."""
    return isinstance(operator, PerOutput) and not operator.has_differences


def space_of(problem: Problem) -> Space:
    """Return the space in which the problem's system is cheapest to solve."""
    if problem.is_distributed:
        return "columns"
    operators = [term.operator for term in problem.coupling_terms]
    rows = sum(operator.shape[0] for operator in operators)
    columns = problem.width
    space: Space = "columns" if columns <= max(1.5 * rows, 64) else "rows"
    size = columns if space == "columns" else rows
    most_numbers = max(LARGEST_FACTOR**2, 2 * sum(o.n_stored for o in operators))
    fits = size**2 <= most_numbers
    if (design := problem.per_output) and all(map(keeps_outputs_apart, operators)):
        cheaper = design.k * design.p**3 <= size**3
        if design.k * design.p**2 <= 2 * most_numbers and (cheaper or not fits):
            return "outputs"
    return space if fits else "iterative"


def seconds_to_solve(problem: Problem) -> float:
    """Return about how long it takes to form and factorise the system.

    Conjugate gradients count as nothing, since they can be given up after any step.
    """
    space = space_of(problem)
    if space == "iterative":
        return 0.0
    operators = [term.operator for term in problem.coupling_terms]
    rows = sum(operator.shape[0] for operator in operators)
    stored = float(sum(operator.n_stored for operator in operators))
    k = problem.per_output.k if problem.per_output else 1
    p = problem.width / k
    if space == "rows":
        operations = stored**2 / p + rows**3 / 3
    else:
        # Those for one output. Outputs that are tied together cost k² Gram matrices and one factor.
        gram = stored**2 * k / max(rows, 1)
        factor = p**3 / 3
        operations = k * (gram + factor) if space == "outputs" else k**2 * gram + k**3 * factor
    return operations / _OPERATIONS_PER_SECOND


def contribution(space: Space, operator: Operator, d: Entrywise) -> Array:
    """Return what one term adds to the system, computed where its rows are.

    That is a diagonal, a Gram matrix, or where rows are not summed out, the weights themselves.
    """
    if isinstance(operator, Selection):
        return operator.diagonal(d)
    if space == "outputs":
        assert isinstance(operator, PerOutput)
        return operator.blocks(d)
    return operator.gram(d) if space == "columns" else np.broadcast_to(d, operator.shape[0])


def factorise(
    problem: Problem, space: Space, contributions: Sequence[Array], ridge: Entrywise = 0.0
) -> Solve:
    """Return a solver of the system that has each term's `contribution`, plus a ridge."""
    diagonal = np.zeros(problem.width) + ridge
    coupled = []
    for term, part in zip(problem.terms, contributions, strict=True):
        if isinstance(term.operator, Selection):
            diagonal += part
        else:
            coupled.append(part)
    if space == "columns":
        return cholesky(sum(coupled, np.diag(diagonal)))
    if space == "outputs":
        return by_output(total(coupled), diagonal)
    method = through_rows if space == "rows" else _iteratively
    return method(problem.coupling_rows, np.concatenate(coupled), diagonal)


def normal_equations(
    problem: Problem, weights: Sequence[Entrywise], ridge: Entrywise = 0.0
) -> Solve:
    """Return a solver of the system with these weights Dⱼ, plus a ridge."""
    space = space_of(problem)
    contributions = parallel.each(
        lambda term, d: contribution(space, term.operator, d), problem.terms, weights
    )
    return factorise(problem, space, contributions, ridge)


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
            factor = np.linalg.cholesky(scaled)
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


def _iteratively(rows: Explicit, d: Array, e: Array) -> Solve:
    """Return a solver of (E + B'DB)x = r by conjugate gradients, preconditioned by the diagonal."""
    diagonal = e + rows.diagonal(d)
    inverse = 1 / np.where(diagonal > 0, diagonal, np.inf)

    def times(x: Array) -> Array:
        return e * x + rows.adjoint(d * rows.apply(x))

    return lambda r: conjugate_gradients(times, partial(np.multiply, inverse), r, 1e-9, 1000).x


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
) -> IterativeSolution:
    """Solve a semidefinite system by preconditioned conjugate gradients, on arrays of any shape.

    The residual must fall to `accuracy` times its first size in the preconditioner's norm, which
    stands for the norm of the error. The iterations end early, unconverged, at a direction with no
    curvature or once `is_spent` holds.
    """
    x = np.zeros_like(right)
    residual = right
    direction = precondition(residual)
    squared_norm = float(np.vdot(residual, direction))
    goal = accuracy**2 * squared_norm
    products = 0
    while not squared_norm <= goal and products < most_products and not is_spent():
        raise_if_abandoned()
        image = times(direction)
        products += 1
        curvature = float(np.vdot(direction, image))
        if not curvature > 0:
            break
        length = squared_norm / curvature
        x += length * direction
        residual = residual - length * image
        preconditioned = precondition(residual)
        previous = squared_norm
        squared_norm = float(np.vdot(residual, preconditioned))
        direction = preconditioned + squared_norm / previous * direction
    return IterativeSolution(x, products, squared_norm <= goal)
