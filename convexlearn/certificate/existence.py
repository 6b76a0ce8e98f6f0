"""Whether a minimiser exists, which a small gap does not show.

None exists exactly when some direction d costs nothing in any term and strictly helps a row whose
loss never reaches its infimum. Along such a d every product αᵢ·aᵢ'd has one sign, and they add up
to (Σ Aⱼ'αⱼ)'d, which is rounding error. So ‖α ⊙ Ad‖ is rounding error too, and a Gram matrix
weighted by α² that is safely positive definite rules d out.
"""

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, total
from convexlearn.certificate.dual import ROUNDING
from convexlearn.features.operators import Operator, Selection
from convexlearn.features.per_output import Contrasts
from convexlearn.problem import spectrum
from convexlearn.problem.normal import LARGEST_FACTOR
from convexlearn.problem.parted import PartedOperator
from convexlearn.problem.terms import Problem, Term
from convexlearn.remote import held, summed


def free_side(term: Term) -> Array:
    """For each entry: +1 if it can grow for ever at no cost, −1 if it can fall, else 0."""
    lower, upper = term.function.dual_box()
    side = np.equal(upper, 0).astype(float) - np.equal(lower, 0)
    return np.broadcast_to(side, term.operator.shape[0])


def movable_columns(problem: Problem) -> Indices:
    """The coefficients that no penalty of their own keeps finite."""
    rises, falls = np.ones((2, problem.width), bool)
    for term in problem.penalties:
        if isinstance(term.operator, Selection):
            side = free_side(term)
            rises[term.operator.columns[side <= 0]] = False
            falls[term.operator.columns[side >= 0]] = False
    movable = rises | falls
    if isinstance(design := problem.per_output, Contrasts):
        # Only differences between classes count, so the first class's free coefficients can stay.
        movable[: design.p] &= ~problem.free_columns[: design.p]
    return np.flatnonzero(movable)


def surely_attained(problem: Problem, duals: list[Array]) -> bool:
    """True where the feasible dual `duals` proves that a minimiser exists."""
    if problem.loss.attains_minimum:
        return True
    columns = movable_columns(problem)
    if len(columns) == 0 or not any(summed(_has_free_side, b, add=max) for b in problem.blocks):
        return True
    largest = max(summed(_largest, alpha, add=max) for alpha in duals[: len(problem.blocks)])
    if largest == 0 or len(columns) > min(problem.n_rows, LARGEST_FACTOR):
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
    if isinstance(design := operators[0], PartedOperator):
        if design.n_blocks > 1 and _is_definite([design.first], weights[:1], columns, noise):
            return True
        return _is_definite(operators, weights, columns, noise)
    few = spectrum.some_rows(operators[0])
    if few is not None and _is_definite(
        [operators[0].rows(few)], [weights[0][few]], columns, noise
    ):
        return True
    return _is_definite(operators, weights, columns, noise)


def _has_free_side(term: Term) -> bool:
    return bool(free_side(term).any())


def _largest(alpha: Array) -> float:
    return float(np.abs(alpha).max())


def _most_summands(term: Term, alpha: Array) -> Array:
    return term.operator.column_norms * np.linalg.norm(alpha)


def _weights(term: Term, alpha: Array, firm: Entrywise) -> Array:
    return np.where(free_side(term) == 0, firm, np.minimum(np.abs(alpha), firm)) ** 2


def _is_definite(
    operators: list[Operator], weights: list[Array], columns: Indices, noise: float
) -> bool:
    width = operators[0].shape[1]
    are_few = 8 * len(columns) <= width or len(columns) == 1 or width > LARGEST_FACTOR
    if are_few and not isinstance(operators[0], PartedOperator):
        factor = spectrum.triangle(operators, weights, columns)
        matrix = factor.T @ factor
    else:
        matrix = spectrum.gram(operators, weights)[np.ix_(columns, columns)]
    eigenvalues = np.linalg.eigvalsh(matrix)
    return bool(eigenvalues[0] > max(100 * noise**2, 1e-13 * eigenvalues[-1]))
