"""Which coefficients the problem leaves undetermined.

A combination of columns that changes no score can be added to a solution freely, unless it moves an
entry that a penalty pins: by its curvature, or by holding it at a kink.
"""

import numpy as np

from convexlearn import blas_threads
from convexlearn.arrays import Array, Indices, Mask, total
from convexlearn.features.operators import Dense, Explicit, Operator, Selection, Sparse
from convexlearn.functions.norms import MaxNorm
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.distributed_terms import DistributedOperator, designs
from convexlearn.problem.linear_systems import healthy_cholesky
from convexlearn.problem.spaces import LARGEST_FACTOR
from convexlearn.problem.spectrum import gram, is_healthy, row_space
from convexlearn.problem.terms import ORDERING, Problem, Solution, Term

# Up to this many columns go straight to an orthogonal factorisation.
_FEW = 64
# Unless their rows make that take over this many operations.
_QUICKLY_FACTORISED = 2e7
# Among more penalised columns than this, a factorisation would cost more than the fit. Only those
# that are multiples of each other are then looked for.
_MOST_PENALISED = 200
# Columns may be dependent if their correlations have a pivot or an eigenvalue below this.
_SUSPECT = 1e-10
# A column is undetermined if its unit vector has a squared length of this much in the null space.
_LEAST_FREEDOM = 1e-9
_PROBES = 4


def _pinned(term: Term, w: Array, alpha: Array) -> Mask:
    """Return which entries of a penalty's argument cannot move without raising the objective."""
    function = term.function
    z = term.at(w)
    if isinstance(function, OfNorm):
        if function.is_constraint and function.norm.value(z) < (1 - 1e-6) * term.size:
            return np.zeros(len(z), bool)
        if isinstance(function.norm, MaxNorm):
            return np.abs(z) >= (1 - 1e-6) * np.abs(z).max()
    if not isinstance(function, Piecewise) or function.smooth:
        return np.ones(len(z), bool)
    lower, upper = function.dual_box()
    rounding = 0.0 if isinstance(term.operator, Selection) else 1e-9 * np.abs(w).max()
    residuals = [np.abs(piece.residual(z)) for piece in function.pieces]
    at_kink = np.min(residuals, axis=0) <= rounding * term.operator.row_norms
    on_edge = np.minimum(abs(alpha - lower), abs(alpha - upper)) <= 1e-9 * abs(alpha)
    return at_kink & (function.is_constraint | ~on_edge)


def unidentified(problem: Problem, solution: Solution) -> Indices:
    """Return the columns whose coefficients can change with no change in the objective."""
    loose = np.ones(problem.width, bool)
    operators = [block.operator for block in problem.blocks]
    shared = designs(problem.blocks)
    duals = solution.duals[len(problem.blocks) :]
    for term, alpha in zip(problem.penalties, duals, strict=True):
        operator = term.operator
        pinned = np.flatnonzero(_pinned(term, solution.w, alpha))
        if isinstance(operator, Selection):
            loose[operator.columns[pinned]] = False
        elif problem.per_output is not None:
            loose &= (operator.column_norms == 0) | (term.origin == ORDERING)
        elif len(pinned):
            unit_rows = operator.to_sparse()[pinned].multiply(1 / operator.row_norms[pinned, None])
            operators.append(Sparse(unit_rows))
    if (design := problem.per_output) is None:
        penalised = loose & ~problem.free_columns
        n_rows = sum(each.shape[0] for each in operators)
        if (
            penalised.sum() > _MOST_PENALISED
            and loose.sum() <= n_rows
            and not problem.is_distributed
        ):
            loose &= ~penalised | _has_multiple(operators, loose)
        return _dependent(operators, np.flatnonzero(loose))
    by_output = loose.reshape(design.k, design.p)
    if design.shares_rows:
        # Classes share their rows. That all of them may shift together is no ambiguity.
        by_output = np.atleast_2d(by_output.all(axis=0)) if design.has_differences else by_output
        distinct = {is_loose.tobytes(): is_loose for is_loose in by_output}.values()
        dependent = [_dependent(shared, np.flatnonzero(is_loose)) for is_loose in distinct]
    else:
        dependent = [
            _dependent([operator], np.flatnonzero(by_output[c]))
            for c, _, operator in design.by_output()
        ]
    return np.unique(np.concatenate(dependent))


def _has_multiple(operators: list[Operator], among: Mask) -> Mask:
    """Return which of these columns are proportional to another of them.

    A random combination of the rows has one size in such columns, relative to their lengths.
    """
    random = np.random.default_rng(0)
    columns = np.flatnonzero(among)
    places: Indices | slice = columns
    if 8 * len(columns) < len(among) and isinstance(operators[0], Dense):
        # Gathering so few costs less than a pass over them all.
        operators = [*_on_columns(operators, columns)]
        places = slice(None)
    mixed = total(each.adjoint(random.random(each.shape[0]) - 0.5) for each in operators)[places]
    lengths = np.sqrt(total(each.column_norms[places] ** 2 for each in operators))
    sizes = np.abs(mixed) / np.where(lengths > 0, lengths, 1.0)
    order = np.argsort(sizes)
    ties = np.diff(sizes[order]) < 1e-11
    has_multiple = np.zeros(len(among), bool)
    has_multiple[columns[order[np.append(ties, False) | np.append(False, ties)]]] = True
    return has_multiple


def _dependent(operators: list[Operator], columns: Indices) -> Indices:
    """Return those of the columns that take part in a linear dependence among them."""
    n_rows = sum(operator.shape[0] for operator in operators)
    if len(columns) * min(len(columns), n_rows) > LARGEST_FACTOR**2:
        # Too large to factorise; more columns than rows settles it all the same.
        return columns if len(columns) > n_rows else columns[:0]
    is_large = len(columns) > _FEW or n_rows * len(columns) ** 2 > _QUICKLY_FACTORISED
    is_dear = is_large or (operators[0].has_codes and len(columns) > 1)
    narrowed = is_dear and not isinstance(operators[0], DistributedOperator)
    if isinstance(operators[0], Dense) and len(columns) > 2 * n_rows:
        # The Gram matrix would be larger than the data, and clear hardly any column.
        narrowed = False
        moved = _moved_by_null_space(operators[0], columns) if len(operators) == 1 else None
        if moved is not None:
            return moved
    if narrowed:
        columns, correlations = _suspects(operators, columns)
        if not len(columns):
            return columns
        if all(operator.are_indicators(columns) for operator in operators):
            # Their Gram matrix has exact counts, so it shows as much as the rows do.
            values, vectors = np.linalg.eigh(correlations)
            return columns[np.sum(vectors[:, values < _SUSPECT] ** 2, axis=1) > _LEAST_FREEDOM]
        # Empty rows, which most sparse ones now are, would only slow the factorisation.
        parts = _on_columns(operators, columns)
        operators = [part.rows(np.union1d(np.flatnonzero(part.row_norms), [0])) for part in parts]
    seen = row_space(operators, np.arange(len(columns)) if narrowed else columns)
    if seen is None:
        return columns[:0]
    return columns[1 - np.sum(seen[1] ** 2, axis=0) > _LEAST_FREEDOM]


def _moved_by_null_space(design: Dense, columns: Indices) -> Indices | None:
    """Return the columns in which random vectors of the null space of a wide design are not zero.

    That takes only the Gram matrix of the rows. Return None if those are nearly dependent.
    """
    is_chosen = np.zeros(design.shape[1])
    is_chosen[columns] = 1.0
    if (solve := healthy_cholesky(design.outer(is_chosen))) is None:
        return None
    probes = np.random.default_rng(0).normal(size=(len(is_chosen), _PROBES)) * is_chosen[:, None]
    # The second projection removes the rounding error of the first.
    for _ in range(2):
        probes -= design.matrix.T @ solve(design.matrix @ probes) * is_chosen[:, None]
    return columns[np.mean(probes[columns] ** 2, axis=1) > _LEAST_FREEDOM]


def _on_columns(operators: list[Operator], columns: Indices) -> list[Explicit]:
    return [each.on_columns(columns) for each in operators if isinstance(each, Explicit)]


def _suspects(operators: list[Operator], columns: Indices) -> tuple[Indices, Array]:
    """Return the nearly dependent columns, and their Gram matrix with a unit diagonal."""
    if 2 * len(columns) > operators[0].shape[1] and operators[0].shape[1] <= LARGEST_FACTOR:
        matrix = gram(operators, [1.0] * len(operators))[np.ix_(columns, columns)]
    else:
        matrix = total(part.gram(1.0) for part in _on_columns(operators, columns))
    if is_healthy(matrix):
        return columns[:0], matrix[:0, :0]
    from scipy.linalg import lapack, solve_triangular

    scale = 1 / np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
    correlations = matrix * scale * scale[:, None]
    with blas_threads.one_thread():
        factor, order, rank, _ = lapack.dpstrf(correlations, tol=_SUSPECT)
        mixtures = solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
    involved = np.ones(len(columns), bool)
    involved[:rank] = np.abs(mixtures).max(axis=1, initial=0.0) > 1e-9
    places = np.sort(order[involved] - 1)
    return columns[places], correlations[np.ix_(places, places)]
