"""The one linear system behind Newton steps and dual corrections:  (Σⱼ Aⱼ'DⱼAⱼ) x = r,  Dⱼ ≥ 0.

It is factorised in whichever space is smaller, columns or rows, or output by output where nothing
couples them, and past a size limit solved by conjugate gradients. The levels of a large category
are eliminated as a diagonal block. It may be singular, as long as r is in its range.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, total
from convexlearn.features.operators import (
    Dense,
    Explicit,
    Operator,
    Selection,
    Sparse,
    as_operator,
    stacked,
)
from convexlearn.features.per_output import PerOutput
from convexlearn.problem.terms import Problem, Term, memoised
from convexlearn.problem.weighted_rows import WeightedRows
from convexlearn.progress import raise_if_abandoned

Space: TypeAlias = Literal["columns", "levels", "rows", "outputs", "iterative"]
Solve: TypeAlias = Callable[[Array], Array]
# A diagonal, a Gram matrix, one for each output, or rows that are yet to be summed out.
Contribution: TypeAlias = Array | WeightedRows

# A dense factor may be this wide, or as large as the data already is.
LARGEST_FACTOR = 4000
# Up to this size, multiplying by the inverted factor beats loading scipy's triangular solver.
_LARGEST_INVERTED = 160
# About what BLAS does on a small machine.
OPERATIONS_PER_SECOND = 3e10
# Filling, scaling and copying a dense matrix take as long as this many of them for each entry.
_PER_ENTRY = 400
# Where conjugate gradients fail, a factor of up to this many columns preconditions them.
_LARGEST_PRECONDITIONER = 8000
# A column needs no place in that factor if E is this fraction of its diagonal.
_HELD = 1e-2
# Up to this width a dense factor costs no more than the sparse ways around it.
_CHEAPLY_DENSE = 400
# A penalty whose rows have at most this many entries, on average, has a sparse Gram matrix.
_LONGEST_SHORT_ROW = 12


def keeps_outputs_apart(operator: Operator) -> bool:
    """Return whether each row of an operator sees only one of many outputs."""
    return isinstance(operator, PerOutput) and not operator.has_differences


def has_short_rows(penalty: Term) -> bool:
    """Return whether each of a penalty's rows sees only a few coefficients."""
    operator = penalty.operator
    is_short = operator.n_stored <= _LONGEST_SHORT_ROW * operator.shape[0]
    return isinstance(operator, Selection) or (isinstance(operator, Sparse) and is_short)


def _long_rows(problem: Problem) -> list[Term]:
    """Return the terms whose rows fill the system: the loss, and any sums of many coefficients."""
    return [*problem.blocks, *(term for term in problem.penalties if not has_short_rows(term))]


def _most_numbers(problem: Problem) -> int:
    return max(LARGEST_FACTOR**2, 2 * sum(t.operator.n_stored for t in problem.coupling_terms))


def can_factor_penalties(problem: Problem) -> bool:
    """Return whether the long rows may be made dense, for a sparse factor of the short ones."""
    rows = sum(term.operator.shape[0] for term in _long_rows(problem))
    # The columns' Gram matrix of sparse data costs little, so only their factor is to be beaten.
    is_sparse = isinstance(problem.blocks[0].operator, Sparse) and problem.width <= LARGEST_FACTOR
    is_wide = problem.width > max((2 if is_sparse else 1.5) * rows, _CHEAPLY_DENSE)
    return is_wide and problem.per_output is None and rows * problem.width <= _most_numbers(problem)


@memoised
def levels_of(problem: Problem) -> range:
    """Return the longest run of columns in which no row has two entries, as in one category."""
    # For each column, the nearest one before it that shares a row with it.
    nearest = np.full(problem.width, -1)
    for term in problem.coupling_terms:
        matrix = term.operator.to_sparse()
        before = np.append(-1, matrix.indices)
        before[matrix.indptr] = -1
        np.maximum.at(nearest, matrix.indices, before[:-1])
    firsts = np.maximum.accumulate(nearest) + 1
    last = int(np.argmax(np.arange(problem.width) - firsts))
    return range(int(firsts[last]), last + 1)


def _has_many_levels(problem: Problem) -> bool:
    p = problem.width
    if p <= _CHEAPLY_DENSE or not all(isinstance(b.operator, Sparse) for b in problem.blocks):
        return False
    counts = problem.blocks[0].operator.counts  # type: ignore[attr-defined]
    if counts is not None and np.partition(counts, p // 2)[: p // 2].sum() > problem.n_rows:
        # Not even the emptiest half of the columns can be one category's.
        return False
    others = p - len(levels_of(problem))
    return 2 * others <= min(p, problem.n_rows) and others * p <= _most_numbers(problem)


def space_of(problem: Problem) -> Space:
    """Return the space in which the problem's system is cheapest to solve."""
    if problem.is_distributed:
        return "columns"
    if _has_many_levels(problem):
        return "levels"
    if can_factor_penalties(problem):
        return "rows"
    operators = [term.operator for term in problem.coupling_terms]
    rows = sum(operator.shape[0] for operator in operators)
    columns = problem.width
    space: Space = "columns" if columns <= max(1.5 * rows, 64) else "rows"
    size = columns if space == "columns" else rows
    most_numbers = _most_numbers(problem)
    fits = size**2 <= most_numbers
    if (design := problem.per_output) and all(map(keeps_outputs_apart, operators)):
        cheaper = design.k * design.p**3 <= size**3
        if design.k * design.p**2 <= 2 * most_numbers and (cheaper or not fits):
            return "outputs"
    return space if fits else "iterative"


def _to_factorise(side: float) -> float:
    return side**3 / 3 + _PER_ENTRY * side**2


def seconds_to_solve(problem: Problem) -> float:
    """Return about how long it takes to form and factorise the system.

    Conjugate gradients count as nothing, since they can be given up after any step.
    """
    space = space_of(problem)
    if space == "iterative":
        return 0.0
    terms = _long_rows(problem) if can_factor_penalties(problem) else problem.coupling_terms
    rows = sum(term.operator.shape[0] for term in terms)
    stored = float(sum(term.operator.n_stored for term in terms))
    k = problem.per_output.k if problem.per_output else 1
    p = problem.width / k
    if space == "rows":
        is_made_dense = len(terms) < len(problem.coupling_terms)
        operations = (rows**2 * p if is_made_dense else stored**2 / p) + _to_factorise(rows)
    else:
        # Those for one output. Outputs that are tied together cost k² Gram matrices and one factor.
        gram = stored**2 * k / max(rows, 1)
        factor = _to_factorise(p)
        if space == "levels":
            others = p - len(levels_of(problem))
            factor = p * others * (others + _PER_ENTRY)
        operations = k * (gram + factor) if space == "outputs" else k**2 * gram + k**3 * factor
    return operations / OPERATIONS_PER_SECOND


def contribution(space: Space, operator: Operator, d: Entrywise) -> Contribution:
    """Return what one term adds to the system, computed where its rows are."""
    if isinstance(operator, Selection):
        return operator.diagonal(d)
    if space == "outputs":
        assert isinstance(operator, PerOutput)
        return operator.blocks(d)
    if space == "columns":
        return operator.gram(d)
    return WeightedRows(operator, np.broadcast_to(d, operator.shape[0]))


def factorise(
    problem: Problem, space: Space, contributions: Sequence[Contribution], ridge: Entrywise = 0.0
) -> Solve:
    """Return a solver of the system that has each term's `contribution`, plus a ridge."""
    diagonal = np.zeros(problem.width) + ridge
    matrices = []
    unsummed: dict[Term, WeightedRows] = {}
    further_rows = []
    for term, part in zip(problem.terms, contributions, strict=True):
        if not isinstance(part, WeightedRows):
            if isinstance(term.operator, Selection):
                diagonal += part
            else:
                matrices.append(part)
            continue
        if part.further_row is not None:
            further_rows.append(part.further_row)
        if isinstance(part.operator, Selection) and not part.n_groups:
            diagonal += part.operator.diagonal(part.weights)
        else:
            unsummed[term] = part
    if space == "outputs":
        return by_output(total(matrices), diagonal)
    parts = list(unsummed.values())
    if further_rows:
        parts.append(WeightedRows(Dense(np.array(further_rows)), np.ones(len(further_rows))))
    if space == "columns":
        matrix = np.diag(diagonal)
        for gram in [*matrices, *map(_summed_out, parts)]:
            matrix += gram
        return cholesky(matrix)
    if space == "levels":
        return _without_levels(parts, diagonal, levels_of(problem))
    short = [unsummed[t] for t in problem.penalties if t in unsummed and has_short_rows(t)]
    has_groups = any(part.n_groups for part in parts)
    if has_groups or (short and can_factor_penalties(problem)):
        long = [part for part in parts if not any(part is each for each in short)]
        return _through_sparse_factor(long, short, diagonal)
    method = through_rows if space == "rows" else _iteratively
    rows = stacked([part.operator for part in parts]) if further_rows else problem.coupling_rows
    return method(rows, np.concatenate([part.weights for part in parts]), diagonal)


def _summed_out(part: WeightedRows) -> Array:
    gram = part.operator.gram(part.weights)
    if not part.n_groups:
        return gram
    downdate = part.downdate()
    return gram - downdate.T @ downdate


def _without_levels(parts: Sequence[WeightedRows], diagonal: Array, levels: range) -> Solve:
    """Return a solver that factorises only the Schur complement of the levels' diagonal block."""
    from convexlearn.features.sparse_loops import bordered_gram

    gram = total(bordered_gram(part.operator.to_sparse(), part.weights, levels) for part in parts)
    inside = slice(levels.start, levels.stop)
    others = np.delete(np.arange(len(diagonal)), inside)
    pivots = gram[inside, -1] + diagonal[inside]
    root = 1 / np.sqrt(np.where(pivots > 0, pivots, np.inf))
    border = gram[inside, :-1] * root[:, None]
    corner = gram[others, :-1]
    # What cancels in the complement leaves rounding errors of the corner's size.
    corner += np.diag(diagonal[others] + 1e-14 * corner.diagonal())
    solve_others = cholesky(corner - border.T @ border)

    def solve(r: Array) -> Array:
        x = np.empty(len(r))
        scaled = root * r[inside]
        x[others] = solve_others(r[others] - scaled @ border)
        x[inside] = root * (scaled - border @ x[others])
        return x

    return solve


def _through_sparse_factor(
    long: Sequence[WeightedRows], short: Sequence[WeightedRows], diagonal: Array
) -> Solve:
    """Return a solver `through_rows`, in the variables that make the short rows' part diagonal."""
    from scipy import sparse

    from convexlearn.problem.sparse_factor import SparseFactor

    p = len(diagonal)
    firsts = np.cumsum([p, *(part.n_groups for part in short)])
    width = int(firsts[-1])
    matrix = sparse.diags_array(np.append(diagonal, np.zeros(width - p)), format="csr")
    for part, first in zip(short, firsts, strict=False):
        rows, weights = part.lifted(first, width)
        matrix += rows.T @ (sparse.diags_array(weights) @ rows)
    factor = SparseFactor(matrix)
    columns = [_transposed(part.operator) for part in long]
    changed = factor.forward(columns[0] if len(columns) == 1 else np.hstack(columns))
    solve = through_rows(
        Dense(changed.T), np.concatenate([part.weights for part in long]), factor.pivots
    )
    return lambda r: factor.backward(solve(factor.forward(r[:, None])[:, 0]))[:p]


def _transposed(operator: Operator) -> Array:
    return operator.matrix.T if isinstance(operator, Dense) else operator.to_sparse().T.toarray()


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
        found = conjugate_gradients(times, partial(np.multiply, inverse), r, 1e-9, 1000)
        is_coverable = np.count_nonzero(e * inverse < _HELD) <= _LARGEST_PRECONDITIONER
        if found.has_converged or not is_coverable or not isinstance(rows, Sparse):
            return found.x
        return conjugate_gradients(times, with_factor(), r, 1e-9, 100).x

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
