"""Estimates of the time that the general routes take, in seconds on a small machine.

They count operations and never read a clock, so plans and results repeat. Only their ratios decide
between routes, and those hold to about a factor of three.
"""

import math

from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import is_curve
from convexlearn.problem.spaces import (
    OPERATIONS_PER_SECOND,
    seconds_to_solve,
    space_with_cones,
)
from convexlearn.problem.terms import Problem

# A product with the data, for each stored number.
_DENSE_VISIT = 3e-10
_SPARSE_VISIT = 1.2e-9
# A visit to a number in one of the compiled loops.
COMPILED_VISIT = 3e-10
# The interpreter's share of one gradient step, and NumPy's for each entry of a term.
_STEP_OVERHEAD = 1e-4
_ENTRY = 1.5e-8
# An interior-point iteration takes this many times as long as a gradient step, besides its system.
_STEPS_PER_ITERATION = 5
_INTERIOR_POINT_ITERATIONS = 16
# Newton's method needs this many quadratic models of a loss that is not piecewise.
_MODELS = 5
# It beats the interior-point method from this many full rows for each column on.
_ROWS_FOR_NEWTON = 4


def gradient_step(problem: Problem) -> float:
    """Return the seconds of one product each way with every term, and of a prox."""
    seconds = _STEP_OVERHEAD
    for term in problem.terms:
        operator = term.operator
        visit = _SPARSE_VISIT if operator.is_sparse else _DENSE_VISIT
        seconds += 2 * visit * operator.n_stored + _ENTRY * operator.shape[0]
    return seconds


def iteration(problem: Problem) -> float:
    """Return the seconds of one interior-point iteration, or ∞ if its system is too large."""
    space = space_with_cones(problem)
    if space == "iterative":
        return math.inf
    system = seconds_to_solve(problem, space)
    if space == "rows" and any(isinstance(term.function, OfNorm) for term in problem.terms):
        # A norm's rows fill those of sparse data, unless it goes by the columns.
        n, p = problem.n_rows, problem.width
        system = max(system, min(n * n * p, p**3 / 2) / OPERATIONS_PER_SECOND)
    return system + _STEPS_PER_ITERATION * gradient_step(problem)


def sweep(problem: Problem) -> float:
    """Return the seconds of one sweep of the prox over all the penalties."""
    return _STEP_OVERHEAD / 10 + _ENTRY * sum(t.operator.shape[0] for t in problem.penalties)


def factorising(problem: Problem) -> float:
    """Return the seconds of the interior-point method, or of Newton's method around it."""
    each = iteration(problem)
    if not prefers_newton(problem):
        return _INTERIOR_POINT_ITERATIONS * each
    compressed = _STEPS_PER_ITERATION * _STEP_OVERHEAD + each * problem.width / problem.n_rows
    return _MODELS * (each + _INTERIOR_POINT_ITERATIONS * compressed)


def prefers_newton(problem: Problem) -> bool:
    """Return whether a curved loss has so many rows that Newton's few passes over them pay.

    Each of its models is compressed to as many rows as there are columns, and solved on its own.
    """
    stored = sum(block.operator.n_stored for block in problem.blocks)
    return is_curve(problem.loss) and stored >= _ROWS_FOR_NEWTON * problem.width**2
