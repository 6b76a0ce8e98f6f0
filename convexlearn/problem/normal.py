"""The one linear system behind Newton steps and dual corrections:  (Σⱼ Aⱼ'DⱼAⱼ) x = r,  Dⱼ ≥ 0.

Each term contributes its part in the form that the space calls for (see `spaces`), and `factorise`
puts the parts together. The system may be singular, as long as r is in its range.
"""

from collections.abc import Sequence
from functools import partial
from itertools import compress, zip_longest
from typing import TypeAlias

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, total
from convexlearn.features.operators import Dense, Operator, Selection, stacked
from convexlearn.features.per_output import PerOutput
from convexlearn.problem.linear_systems import Solve, by_output, cholesky, iteratively, through_rows
from convexlearn.problem.spaces import (
    Space,
    can_factor_penalties,
    has_short_rows,
    levels_of,
    space_of,
)
from convexlearn.problem.terms import Problem, Term
from convexlearn.problem.weighted_rows import WeightedRows

# A diagonal, a Gram matrix, one for each output, or rows that are yet to be summed out.
Contribution: TypeAlias = Array | WeightedRows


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
    is_short = [
        has_short_rows(term) if term in problem.penalties else space == "sparse"
        for term in unsummed
    ]
    has_groups = any(part.n_groups for part in parts)
    if space == "sparse" or has_groups or (any(is_short) and can_factor_penalties(problem)):
        short = list(compress(parts, is_short))
        long = [part for part, is_in in zip_longest(parts, is_short) if not is_in]
        return _through_sparse_factor(long, short, diagonal)
    method = through_rows if space == "rows" else iteratively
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
    gram = total(part.operator.bordered_gram(part.weights, levels) for part in parts)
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
    firsts = np.cumsum([p, *(part.n_groups for part in (*short, *long))]).tolist()
    width = firsts[-1]
    matrix = sparse.diags_array(np.append(diagonal, np.zeros(width - p)), format="csr")
    for part, first in zip(short, firsts, strict=False):
        rows, weights = part.lifted(first, width)
        matrix += rows.T @ (sparse.diags_array(weights) @ rows)
    factor = SparseFactor(matrix)
    if long:
        pairs = zip(long, firsts[len(short) :], strict=False)
        dense, weights_of_dense = zip(
            *(part.dense(first, width) for part, first in pairs), strict=True
        )
        changed = factor.forward(dense[0].T if len(dense) == 1 else _side_by_side(dense))
        solve = through_rows(Dense(changed.T), np.concatenate(weights_of_dense), factor.pivots)
    else:
        solve = partial(np.multiply, 1 / np.where(factor.pivots > 0, factor.pivots, np.inf))
    return lambda r: factor.backward(solve(factor.forward(r[:, None])[:, 0]))[:p]


def _side_by_side(matrices: Sequence[Array]) -> Array:
    """Return the transposes of these rows in one matrix, with zeros for the variables they lack."""
    longest = max(each.shape[1] for each in matrices)
    joint = np.zeros((longest, sum(map(len, matrices))))
    start = 0
    for each in matrices:
        joint[: each.shape[1], start : start + len(each)] = each.T
        start += len(each)
    return joint


def normal_equations(
    problem: Problem, weights: Sequence[Entrywise], ridge: Entrywise = 0.0
) -> Solve:
    """Return a solver of the system with these weights Dⱼ, plus a ridge."""
    space = space_of(problem)
    contributions = parallel.each(
        lambda term, d: contribution(space, term.operator, d), problem.terms, weights
    )
    return factorise(problem, space, contributions, ridge)
