"""Each regularizer's and constraint's term at the optimum: its argument, its dual, and which of its
entries are held at a kink."""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.features.operators import Selection
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.terms import ORDERING, Problem, Term

# A dual counts once a natural change in its entry is worth this share of the objective.
_TELLING = 1e-7


class TermDual(NamedTuple):
    term: Term
    z: Array
    # For a linear constraint or a ball, zero where it does not bind.
    alpha: Array
    held: Mask


def side_of(problem: Problem, term: Term, z: Array, alpha: Array, objective: float) -> TermDual:
    function = term.function
    size = problem.size(objective)
    if function.has_gradient:
        return TermDual(term, z, alpha, np.zeros(len(z), bool))
    if isinstance(function, OfNorm) and function.is_constraint:
        price = function.norm.dual(alpha)
        slack = 1 - function.norm.value(z) / term.size
        binds = price * term.size / size > max(slack, _TELLING)
        return TermDual(term, z, alpha * binds, (z == 0) & binds)
    if function.is_constraint and not isinstance(function, Piecewise):
        # Its slack is not known, so the size of its dual alone must tell it from a solver's noise.
        worth = np.abs(alpha) * problem.score_unit * term.operator.row_norms
        return TermDual(
            term, z, alpha * (worth.max() > 100 * _TELLING * size), np.zeros(len(z), bool)
        )
    is_plain = isinstance(term.operator, Selection) and not function.is_constraint
    if is_plain or not isinstance(function, Piecewise):
        return TermDual(term, z, alpha, z == 0)
    unit = problem.score_unit * (1.0 if term.origin == ORDERING else term.operator.row_norms)
    # The ordering has an entry for each row, which share the objective.
    size /= len(z) if term.origin == ORDERING else 1
    held = function.face(z, alpha, size / unit**2).held
    if function.is_constraint:
        alpha = alpha * (held & (np.abs(alpha) * unit > _TELLING * size))
    return TermDual(term, z, alpha, held)
