"""Each regularizer's and constraint's term at the optimum."""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.features.operators import Selection
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.terms import ORDERING, Problem, Term

# A dual counts once a natural change in its entry is worth this fraction of the objective.
_NEGLIGIBLE = 1e-7


class TermDual(NamedTuple):
    """A term's argument and dual at the optimum, and which of its entries are at a kink."""

    term: Term
    z: Array
    # For a linear constraint or a ball, zero where it does not bind.
    alpha: Array
    at_kink: Mask


def term_dual(problem: Problem, term: Term, z: Array, alpha: Array, objective: float) -> TermDual:
    """Return the term with its dual, from which a solver's noise has been removed."""
    function = term.function
    size = problem.size(objective)
    if function.has_gradient:
        return TermDual(term, z, alpha, np.zeros(len(z), bool))
    if isinstance(function, OfNorm) and function.is_constraint:
        price = function.norm.dual(alpha)
        slack = 1 - function.norm.value(z) / term.size
        binds = price * term.size / size > max(slack, _NEGLIGIBLE)
        return TermDual(term, z, alpha * binds, (z == 0) & binds)
    if function.is_constraint and not isinstance(function, Piecewise):
        # Its slack is not known, so the size of its dual alone must tell it from a solver's noise.
        worth = np.abs(alpha) * problem.score_unit * term.operator.row_norms
        return TermDual(
            term, z, alpha * (worth.max() > 100 * _NEGLIGIBLE * size), np.zeros(len(z), bool)
        )
    is_plain = isinstance(term.operator, Selection) and not function.is_constraint
    if is_plain or not isinstance(function, Piecewise):
        return TermDual(term, z, alpha, z == 0)
    unit = problem.score_unit * (1.0 if term.origin == ORDERING else term.operator.row_norms)
    # The ordering has an entry for each row, which share the objective.
    if term.origin == ORDERING:
        size /= len(z)
    at_kink = function.face(z, alpha, size / unit**2).held
    if function.is_constraint:
        alpha = alpha * (at_kink & (np.abs(alpha) * unit > _NEGLIGIBLE * size))
    return TermDual(term, z, alpha, at_kink)
