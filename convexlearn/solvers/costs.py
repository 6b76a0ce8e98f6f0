"""Estimates of the time that the general routes take, in seconds on a small machine.

They count operations and never read a clock, so plans and results repeat. Only their ratios decide
between routes, and those hold to about a factor of three.
"""

import math

from convexlearn.features.operators import Sparse
from convexlearn.problem.normal import seconds_to_solve, space_of
from convexlearn.problem.terms import Problem

# A product with the data, for each stored number.
DENSE_VISIT = 3e-10
SPARSE_VISIT = 1.2e-9
# The interpreter's share of one gradient step, and NumPy's for each entry of a term.
_STEP_OVERHEAD = 1e-4
_ENTRY = 1.5e-8
# An interior-point iteration takes this many times as long as a gradient step, besides its system.
_STEPS_PER_ITERATION = 5
_INTERIOR_POINT_ITERATIONS = 16
# Newton's method needs this many quadratic models of a loss that is not piecewise.
_MODELS = 5
# The gradient steps that a smooth loss needs on well-conditioned data.
GRADIENT_STEPS = 40


def gradient_step(problem: Problem) -> float:
    """Return the seconds of one product each way with every term, and of a prox."""
    seconds = _STEP_OVERHEAD
    for term in problem.terms:
        operator = term.operator
        visit = SPARSE_VISIT if isinstance(operator, Sparse) else DENSE_VISIT
        seconds += 2 * visit * operator.n_stored + _ENTRY * operator.shape[0]
    return seconds


def factorising(problem: Problem) -> float:
    """Return the seconds of the interior-point method, or of Newton's method around it.

    That is infinite where the system is too large to factorise.
    """
    if space_of(problem) == "iterative":
        return math.inf
    iteration = seconds_to_solve(problem) + _STEPS_PER_ITERATION * gradient_step(problem)
    if problem.loss.needs in (frozenset(), {"quadratic"}) or not problem.loss.smooth:
        return _INTERIOR_POINT_ITERATIONS * iteration
    if problem.n_rows <= problem.width:
        return _MODELS * _INTERIOR_POINT_ITERATIONS * iteration
    # Each model is compressed to as many rows as there are columns.
    compressed = _STEPS_PER_ITERATION * _STEP_OVERHEAD + iteration * problem.width / problem.n_rows
    return _MODELS * (iteration + _INTERIOR_POINT_ITERATIONS * compressed)
