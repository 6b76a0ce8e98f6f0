"""The order of the general routes, where no solver of a fixed menu takes the terms.

Factorising costs the same whatever the data, and that cost is known beforehand. The other routes
may be far quicker, but how quick depends on the conditioning and on how many features are in use.
So those that could win go first, each allowed about what the next would cost. A route that is too
large to run, or would pass the time limit, costs infinitely much, and nothing gives way to it.
"""

import math

from convexlearn.problem.subspace import may_vanish, possible_ties
from convexlearn.problem.terms import Problem
from convexlearn.solvers import costs
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.native.coordinate.descent import CoordinateDescent
from convexlearn.solvers.native.primal_dual.solver import PrimalDual
from convexlearn.solvers.native.proximal_gradient import ProximalGradient
from convexlearn.solvers.native.working_set import WorkingSet

# On well-conditioned data the first-order methods take as long as this many gradient steps.
_GRADIENT_STEPS = 40
_PRIMAL_DUAL_STEPS = 300
# A working set's rounds cost about this many seconds beside their passes over the data, which are
# about this many gradient steps.
_ROUNDS_OVERHEAD = 0.04
_STEPS_OF_ROUNDS = 30
# On ill-conditioned data a working set is quicker than this many gradient steps, which each visit
# every feature.
_STEPS_BEFORE_WORKING_SET = 1000
# A subproblem that costs more than this many gradient steps is no match for the primal-dual method.
_STEPS_OF_SUBPROBLEM = 80
# Saving part of this many seconds is not worth loading compiled code for.
_QUICK = 0.03
# With fewer features than this, a working set would soon hold them all.
_LEAST_WIDTH = 300


def general_routes(problem: Problem, time_limit: float) -> list[ProblemSolver]:
    """Return the routes that are worth trying before the whole system is factorised."""
    step = costs.gradient_step(problem)
    factorising = costs.factorising(problem)
    if factorising > time_limit:
        factorising = math.inf
    has_ties = len(possible_ties(problem).rows) >= problem.width / 2
    selects = problem.width >= _LEAST_WIDTH and (has_ties or may_vanish(problem).mean() >= 0.5)
    by_columns = (
        selects
        and _ROUNDS_OVERHEAD + _STEPS_OF_ROUNDS * step < factorising
        and WorkingSet().why_unsupported(problem) is None
    )
    first_order: ProblemSolver = ProximalGradient() if problem.loss.has_gradient else PrimalDual()
    steps = _GRADIENT_STEPS if problem.loss.has_gradient else _PRIMAL_DUAL_STEPS
    is_outdone = factorising < max(steps * step, _QUICK)
    if is_outdone or first_order.why_unsupported(problem):
        return [WorkingSet()] if by_columns else []

    def allowed(seconds: float) -> ProblemSolver:
        if isinstance(first_order, PrimalDual):
            return PrimalDual(seconds / costs.COMPILED_VISIT)
        return ProximalGradient(seconds / step)

    if not by_columns:
        return [allowed(factorising)]
    last_resort = [first_order] if factorising == math.inf else []
    working_set: ProblemSolver = WorkingSet(min(factorising, time_limit / 4))
    if problem.loss.has_gradient:
        descent = CoordinateDescent(factorising / costs.COMPILED_VISIT)
        if descent.why_unsupported(problem) is None:
            working_set = descent
        return [
            allowed(min(factorising, _STEPS_BEFORE_WORKING_SET * step)),
            working_set,
            *last_resort,
        ]
    if has_ties:
        # A long run of equal coefficients takes the primal-dual method as many steps to move.
        return [working_set, allowed(factorising)]
    return [WorkingSet(_STEPS_OF_SUBPROBLEM * step), allowed(factorising)]
