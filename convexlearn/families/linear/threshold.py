"""The strength from which a regularizer keeps its argument at zero, or practically so.

At the null fit the regularizer's dual α must cancel the gradient g of all that is smooth, with what
help the other terms can give. A norm holds its argument at zero once β ≥ ‖α‖*. A square never
does, but the null fit is within R*(α) = ‖α‖*²/2β of the optimum, and its threshold is where that is
a small fraction of the objective.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.features.operators import Dense, Selection
from convexlearn.functions import of_norm
from convexlearn.functions.base import Function
from convexlearn.functions.norms import Norm, SumNorm, typical
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.problem.terms import Problem, Solution, Term
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.clarabel import Clarabel

# The fraction of its objective by which the null fit may miss the optimum under a square.
NEGLIGIBLE = 1e-3
# The step from the null fit, in natural units, over which the other terms count as conic.
_STEP = 1e-3


def _vanishes(function: Function) -> bool:
    """Return whether a function has a kink at zero, so that it can hold its argument there."""
    return not function.has_gradient and bool(np.all(np.isfinite(function.dual_box()[1])))


class Threshold(NamedTuple):
    """A regularizer's threshold, and whether its argument is exactly zero from there on."""

    # What the regularizer's strength must be multiplied by.
    factor: float
    vanishes: bool
    # One for each penalty.
    duals: list[Array]


def threshold(
    penalties: Sequence[Term],
    origin: str,
    null: Solution,
    g: Array,
    objective: float,
    unit: float,
    budget: Budget,
) -> Threshold:
    """Return the threshold of the regularizer whose terms have this origin.

    At the null fit the loss has the gradient g, and the whole this objective. Its duals are the
    penalties', and zero where they are not known. `unit` is the natural size of an entry of w.
    """
    places = [j for j, term in enumerate(penalties) if term.origin == origin]
    # Beside a part that vanishes, a square has no slope at zero and no say.
    index = max(places, key=lambda j: _vanishes(penalties[j].function))
    duals = _least_duals(penalties, index, null, g, unit, budget)
    function = penalties[index].function
    return Threshold(_factor(function, duals[index], objective), _vanishes(function), duals)


def under_square(square: float, objective: float) -> float:
    """Return the threshold β of (β/2)‖w‖², for a dual of this squared length."""
    return square / (2 * NEGLIGIBLE * objective) if objective > 0 else 0.0


def _factor(function: Function, alpha: Array, objective: float) -> float:
    """Return what a function must be multiplied by to reach its threshold at the dual α."""
    if _vanishes(function):
        return _norm_of(function).dual(alpha) / float(np.max(function.dual_box()[1]))
    # Near zero every such conjugate is a square, inversely proportional to the strength.
    shrink = 1e3 * function.overshoot(alpha)
    return under_square(2 * function.conjugate(alpha / shrink) * shrink**2, objective)


def _norm_of(function: Function) -> Norm:
    return function.norm if isinstance(function, of_norm.OfNorm) else SumNorm()


def _least_duals(
    penalties: Sequence[Term], index: int, null: Solution, g: Array, unit: float, budget: Budget
) -> list[Array]:
    """Return a dual for each penalty, such that the one at `index` is as small as it can be."""
    term = penalties[index]
    w = null.w
    duals = list(null.duals)
    covered = term.operator.column_norms > 0
    nonsmooth = []
    for j, other in enumerate(penalties):
        if other.function.has_gradient and j != index:
            duals[j] = other.function.local(other.at(w)).slope
            g = g + other.operator.adjoint(duals[j])
        elif j != index:
            nonsmooth.append(j)
    residual = g + sum(penalties[j].operator.adjoint(duals[j]) for j in (index, *nonsmooth))
    duals[index] = duals[index] + _cancelling(term, residual)
    overlaps = isinstance(term.operator, Selection) and term.operator.shape[0] > covered.sum()
    helped = any(penalties[j].operator.column_norms[covered].any() for j in nonsmooth)
    if _vanishes(term.function) and (overlaps or helped) and duals[index].any():
        least = _steepest(term, [penalties[j] for j in nonsmooth], w, g, duals[index], unit, budget)
        for j, alpha in zip((index, *nonsmooth), least, strict=False):
            duals[j] = alpha
    return duals


def _cancelling(term: Term, g: Array) -> Array:
    """Return the shortest α that brings A′α nearest to −g."""
    operator = term.operator
    if isinstance(operator, Selection):
        copies = np.bincount(operator.columns, minlength=len(g))[operator.columns]
        return -g[operator.columns] / (copies * operator.scale)
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    # The normal equations would square the condition number, which is large for differences.
    A = sparse.diags_array(1 / operator.row_norms) @ operator.to_sparse()
    system = sparse.block_array([[1e-6 * sparse.eye_array(len(g)), A.T], [A, None]], format="csc")
    return spsolve(system, np.append(-g, np.zeros(A.shape[0])))[len(g) :] / operator.row_norms


def _steepest(
    term: Term, others: list[Term], w: Array, g: Array, enough: Array, unit: float, budget: Budget
) -> list[Array]:
    """Return the duals of the best short step within a ball of the term's norm.

    The term's own dual is then the least possible. `enough` is one that serves. The list is empty
    if the solver fails.
    """
    norm = _norm_of(term.function)
    step = _STEP * unit
    radius = step * typical(term.operator.row_norms).item()
    size = radius * norm.dual(enough)
    # No step gains more than `size`, so this hinge is linear wherever it matters.
    slope = Term(Piecewise(Piece(0.0, 1.0)), Dense(g[None, :]), np.array([10 * size]))
    ball = replace(term, function=of_norm.ball(norm, radius), size=radius)
    moved = (replace(other, shift=other.at(w)) for other in others)
    problem = Problem((slope,), (ball, *moved), step, size, size, lambda: None)
    optimum = None
    if Clarabel().why_unsupported(problem) is None:
        with budget.nested():
            optimum = next(Clarabel().solutions(problem, 1e-8, budget), None)
    if optimum is None or budget.spent or not math.isclose(optimum.duals[0][0], 1.0, rel_tol=1e-4):
        return []
    return optimum.duals[1:]
