"""How large each coefficient can get, in the eyes of the penalties.

Scaling a column to unit size assumes that its coefficient moves scores by about one unit. A column
of tiny values under a penalty never gets that far, and scaling it up would make the penalty's rows
enormous. Such a column is scaled only to where its penalty costs as much as the whole objective.
"""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.terms import Problem, Term


def further_scale(problem: Problem) -> Array:
    """For each column, the power of two by which it should be smaller than it is."""
    overreach = np.ones(problem.width)
    for term in problem.penalties:
        reach = problem.score_unit * term.operator.column_norms
        overreach = np.maximum(overreach, reach / _affordable(term, problem.objective_unit))
    # Small factors would gain nothing, and cost a pass over the data.
    return np.where(overreach < 8, 1.0, np.exp2(np.minimum(np.floor(np.log2(overreach)), 40)))


def _affordable(term: Term, objective: float) -> float:
    """The size of one entry at which the term costs `objective`, or forbids more."""
    function = term.function.outer if isinstance(term.function, OfNorm) else term.function
    if not isinstance(function, Piecewise):
        return np.inf
    piece = function.pieces[0]
    if piece.hard:
        is_ball = function is not term.function or len(function.pieces) == 2
        return term.size if is_ball else np.inf
    if piece.curved:
        return float(np.sqrt(2 * objective * np.min(piece.softness)))
    return objective / float(np.max(piece.upper))
