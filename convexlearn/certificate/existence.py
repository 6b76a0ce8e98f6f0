"""Whether a minimiser exists, which a small gap does not show.

None exists exactly when some direction d costs nothing in any term and strictly helps a row whose
loss never reaches its infimum. Along such a d every product αᵢ·aᵢ'd has one sign, and they add up
to (Σ Aⱼ'αⱼ)'d, which is rounding error. So ‖α ⊙ Ad‖ is rounding error too, and a Gram matrix
weighted by α² that is safely positive definite rules d out.
"""

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, total
from convexlearn.certificate.dual import ROUNDING
from convexlearn.features.operators import Dense, Operator, Selection, Sparse
from convexlearn.features.per_output import Contrasts, PerOutput
from convexlearn.problem import spectrum
from convexlearn.problem.constraint_rows import implied_box, linear_constraints
from convexlearn.problem.distributed_terms import DistributedOperator
from convexlearn.problem.spaces import LARGEST_FACTOR
from convexlearn.problem.terms import Problem, Term
from convexlearn.remote import held, summed

# Up to this many outputs, their rows are taken one by one, which keeps more digits.
_FEW_OUTPUTS = 32
# The most that a dense copy of the movable features, or their Gram matrices, may hold.
_MOST_NUMBERS = 50_000_000
# A Gram matrix of this many operations costs less than picking its columns out.
_QUICK_GRAM = 1e6
# A limit beyond this many natural sizes may come of a rounding error in a constraint's row.
_FURTHEST_LIMIT = 1e6


def free_side(term: Term) -> np.ndarray:
    """Return for each entry +1 if it can grow for ever at no cost, −1 if it can fall, else 0."""
    lower, upper = term.function.dual_box()
    side = np.equal(upper, 0).astype(np.int8) - np.equal(lower, 0)
    return np.broadcast_to(side, term.operator.shape[0])


def movable_columns(problem: Problem) -> Indices:
    """Return the coefficients that no penalty of their own or bounded sum keeps finite."""
    rises, falls = np.ones((2, problem.width), bool)
    for term in problem.penalties:
        if isinstance(term.operator, Selection):
            side = free_side(term)
            rises[term.operator.columns[side <= 0]] = False
            falls[term.operator.columns[side >= 0]] = False
    movable = rises | falls
    if linear_constraints(problem):
        movable &= ~(implied_box(problem).radius < _FURTHEST_LIMIT * problem.score_unit)
    if isinstance(design := problem.per_output, Contrasts):
        # Only differences between classes count, so the first class's free coefficients can stay.
        movable[: design.p] &= ~problem.free_columns[: design.p]
    return np.flatnonzero(movable)


def surely_attained(problem: Problem, duals: list[Array], w: Array | None = None) -> bool:
    """Return whether the feasible dual `duals` proves that a minimiser exists.

    A loss that compares rows needs the point w too.
    """
    if problem.loss.attains_minimum:
        return True
    columns = movable_columns(problem)
    if problem.loss.compares_rows:
        from convexlearn.certificate.curved_enough import is_curved_enough

        if not len(columns) or w is None:
            return not len(columns)
        sides = list(map(free_side, problem.penalties))
        return is_curved_enough(problem, duals[1:], sides, w, columns)
    if len(columns) == 0 or not any(summed(_has_free_side, b, add=max) for b in problem.blocks):
        return True
    if (merged := _with_chains_merged(problem, duals, columns)) is not None:
        return surely_attained(*merged)
    largest = max(summed(_largest, alpha, add=max) for alpha in duals[: len(problem.blocks)])
    if largest == 0 or len(columns) > problem.n_rows:
        return False
    left_over = np.abs(problem.adjoint(duals))[columns]
    pairs = zip(problem.terms, duals, strict=True)
    # The summands are at most this, by Cauchy and Schwarz.
    sizes = total(summed(_most_summands, term, alpha)[columns] for term, alpha in pairs)
    noise = float(np.linalg.norm(left_over + ROUNDING * sizes))
    operators: list[Operator] = []
    weights = []
    for term, alpha, (unit, _) in zip(problem.terms, duals, problem.units, strict=True):
        if term in problem.penalties and not term.operator.column_norms[columns].any():
            continue
        # An entry with no free side must have aᵢ'd = 0, so it may take any weight.
        firm = largest * problem.score_unit / unit
        operators.append(term.operator)
        weights.append(held(_weights, term, alpha, firm))
    if len(operators) == 1 and isinstance(design := operators[0], PerOutput):
        is_definite = _is_definite_by_output(design, weights[0], columns, noise)
        if is_definite is not None:
            return is_definite
    if len(columns) > LARGEST_FACTOR:
        return False
    if isinstance(design := operators[0], DistributedOperator):
        if design.n_blocks > 1 and _is_definite([design.first], weights[:1], columns, noise):
            return True
        return _is_definite(operators, weights, columns, noise)
    few = spectrum.some_rows(operators[0])
    if few is not None and _is_definite(
        [operators[0].rows(few)], [weights[0][few]], columns, noise
    ):
        return True
    return _is_definite(operators, weights, columns, noise)


def _with_chains_merged(
    problem: Problem, duals: list[Array], movable: Indices
) -> tuple[Problem, list[Array]] | None:
    """Return the problem and its duals on the directions that no penalised difference resists.

    Return None if there is no such difference.
    """
    chains = [term for term in problem.penalties if isinstance(term.operator, Sparse)]
    if not chains or problem.is_distributed:
        return None
    from convexlearn.problem.subspace import Subspace, can_restrict, differences_among, kept_duals

    ties = differences_among((term, free_side(term) == 0) for term in chains)
    subspace = Subspace(~np.isin(np.arange(problem.width), movable), ties)
    if not 0 < subspace.width < len(movable) or not can_restrict(problem):
        return None
    smaller, kept = subspace.restricted(problem)
    return smaller, kept_duals(duals, kept)


def _has_free_side(term: Term) -> bool:
    return bool(free_side(term).any())


def _largest(alpha: Array) -> float:
    return float(np.abs(alpha).max())


def _most_summands(term: Term, alpha: Array) -> Array:
    return term.operator.column_norms * np.linalg.norm(alpha)


def _weights(term: Term, alpha: Array, firm: Entrywise) -> Array:
    """Return α², capped at `firm`², which is also the weight of entries with no free side."""
    weights = np.abs(alpha)
    np.minimum(weights, firm, out=weights)
    np.copyto(weights, firm, where=free_side(term) == 0)
    return np.square(weights, out=weights)


def _is_definite_by_output(
    design: PerOutput, weights: Array, columns: Indices, noise: float
) -> bool | None:
    """Return `_is_definite` from the Gram matrices of the movable features alone.

    That costs a pass over the scores. Return None where the outputs are so few that a factorisation
    is affordable.
    """
    outputs, in_output = np.divmod(columns, design.p)
    features, in_output = np.unique(in_output, return_inverse=True)
    if design.k <= _FEW_OUTPUTS and len(columns) <= LARGEST_FACTOR:
        return None
    if len(features) * max(design.n, design.k * len(features)) > _MOST_NUMBERS:
        return None
    narrow = design.on(Dense(np.asfortranarray(design.base.take(np.arange(design.n), features))))
    if design.has_differences and narrow.shape[1] <= LARGEST_FACTOR:
        places = outputs * len(features) + in_output
        return _stands_clear(narrow.gram(weights)[np.ix_(places, places)], noise)
    if not design.has_differences:
        blocks = np.broadcast_to(narrow.blocks(weights), (design.k, narrow.p, narrow.p))
    elif isinstance(narrow, Contrasts) and outputs.min() > 0:
        blocks = _against_first_class(narrow, weights)
    else:
        return None
    starts = np.flatnonzero(np.diff(outputs, prepend=-1))
    groups = zip(outputs[starts], np.split(in_output, starts[1:]), strict=True)
    return all(_stands_clear(blocks[output][np.ix_(kept, kept)], noise) for output, kept in groups)


def _against_first_class(design: Contrasts, weights: Array) -> Array:
    """Return each class's Gram matrix from its contrasts with the first, which stays put.

    These are some of the rows, so what they show to be definite, all the rows do.
    """
    blocks = np.zeros((design.k, design.p, design.p))
    for reference, grams in design.grams_against(weights):
        if reference == 0:
            blocks[1:] += grams
        else:
            blocks[reference] += grams[0]
    return blocks


def _is_definite(
    operators: list[Operator], weights: list[Array], columns: Indices, noise: float
) -> bool:
    """Return whether the weighted Gram matrix of these columns is definite beyond the noise."""
    width = operators[0].shape[1]
    are_few = 8 * len(columns) <= width or len(columns) == 1 or width > LARGEST_FACTOR
    is_small = isinstance(operators[0], Dense) and operators[0].n_stored * width <= _QUICK_GRAM
    if are_few and not is_small and not isinstance(operators[0], DistributedOperator):
        factor = spectrum.triangle(operators, weights, columns)
        matrix = factor.T @ factor
    else:
        matrix = spectrum.gram(operators, weights)[columns[:, None], columns]
    return _stands_clear(matrix, noise)


def _stands_clear(matrix: Array, noise: float) -> bool:
    if not np.isfinite(matrix).all():
        return False
    eigenvalues = np.linalg.eigvalsh(matrix)
    return bool(eigenvalues[0] > max(100 * noise**2, 1e-13 * eigenvalues[-1]))
