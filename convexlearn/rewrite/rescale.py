"""Give a problem the natural sizes that a point near its solution shows.

Solvers take every coefficient to move the scores by about a unit, and the objective to be about
that of a constant. Constraints on columns of very different sizes can make both wrong by many
orders. The rewritten problem has the same terms and duals, and only its variables are scaled.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.features.design import with_scaled_columns
from convexlearn.functions.cvxpy_function import CvxpyFunction, fraction_in_use
from convexlearn.problem.balance import further_scale
from convexlearn.problem.terms import Problem, Rewritten, Solution

# Sizes that are off by less than this factor do no harm.
_TOLERABLE = 1e2
# A point that is off by more than this factor has run off, and shows nothing.
_RUN_OFF = 1e40


def rescaled(problem: Problem, w: Array, objective: float) -> Rewritten | None:
    """Return the problem at the sizes of this point and objective, or None if it has them."""
    size = problem.size(objective)
    misfit = max(size / problem.objective_unit, problem.objective_unit / size)
    if not (misfit < _RUN_OFF and np.isfinite(w).all()):
        return None
    if problem.is_distributed:
        return Rewritten(replace(problem, objective_unit=size)) if misfit > _TOLERABLE else None
    unit = _score_unit(problem, w)
    resized = replace(problem, objective_unit=size, score_unit=unit)
    factors = 1 / further_scale(resized, w)
    is_off = misfit > _TOLERABLE or not 0.5 < unit / problem.score_unit < _TOLERABLE
    if np.all(factors == 1):
        return Rewritten(resized) if is_off else None
    terms = [replace(t, operator=with_scaled_columns(t.operator, factors)) for t in problem.terms]
    n_blocks = len(problem.blocks)
    return Rewritten(
        replace(resized, blocks=tuple(terms[:n_blocks]), penalties=tuple(terms[n_blocks:])),
        postsolve=lambda solution: replace(solution, w=solution.w * factors),
        map_start=lambda solution: Solution(solution.w / factors, solution.duals),
    )


def _score_unit(problem: Problem, w: Array) -> float:
    """Return the size of a change in score that matters near this point."""
    arguments = problem.blocks[0].at(w)
    if isinstance(problem.loss, CvxpyFunction):
        return fraction_in_use(arguments, problem.score_unit) * problem.score_unit
    typical = float(np.abs(arguments).mean())
    return typical if typical > _TOLERABLE * problem.score_unit else problem.score_unit
