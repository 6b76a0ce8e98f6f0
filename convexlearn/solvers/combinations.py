"""The order of the general routes, where no solver of a fixed menu takes the terms.

Factorising costs the same whatever the data, and that cost is known beforehand. The other routes
may be far quicker, but how quick depends on the conditioning and on how many features are in use.
So those that could win go first, each allowed about what the next would cost. A route that is too
large to run, or would pass the time limit, costs infinitely much, and nothing gives way to it.
"""

import math
from typing import NamedTuple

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
# A working set is allowed this many times the cost of factorising, since giving way loses its work.
_ROUNDS_ALLOWED = 3
# On ill-conditioned data a working set is quicker than this many gradient steps, which each visit
# every feature.
_STEPS_BEFORE_WORKING_SET = 1000
# A working set that costs over this many gradient steps is no match for the primal-dual method.
_STEPS_BEFORE_PRIMAL_DUAL = 200
# Saving part of this many seconds is not worth loading compiled code for.
_QUICK = 0.03
# With fewer features than this, a working set would soon hold them all.
_LEAST_WIDTH = 300


def general_routes(problem: Problem, time_limit: float) -> list[ProblemSolver]:
    """Return the routes that are worth trying before the whole system is factorised."""
    factorising = costs.factorising(problem)
    if factorising > time_limit:
        factorising = math.inf
    step = costs.gradient_step(problem)
    by_columns = _suits_working_set(problem) and (
        _ROUNDS_OVERHEAD + _STEPS_OF_ROUNDS * step < factorising
    )
    estimates = _Estimates(step, factorising, min(_ROUNDS_ALLOWED * factorising, time_limit / 2))
    choose = _for_smooth_loss if problem.loss.has_gradient else _for_loss_with_kinks
    routes = choose(problem, estimates, by_columns)
    return routes or ([WorkingSet(_ROUNDS_ALLOWED * factorising)] if by_columns else [])


class _Estimates(NamedTuple):
    """The seconds of a gradient step, of factorising, and that a working set is allowed."""

    step: float
    factorising: float
    rounds: float

    def could_win(self, steps: float) -> bool:
        """Return whether a method that needs this many gradient steps is worth trying first."""
        return max(steps * self.step, _QUICK) <= self.factorising


def _has_many_ties(problem: Problem) -> bool:
    return len(possible_ties(problem).rows) >= problem.width / 2


def _suits_working_set(problem: Problem) -> bool:
    """Return whether the penalties can hold most of many coefficients at zero, or fuse them."""
    if problem.width < _LEAST_WIDTH or WorkingSet().why_unsupported(problem):
        return False
    return bool(may_vanish(problem).mean() >= 0.5) or _has_many_ties(problem)


def _for_smooth_loss(
    problem: Problem, seconds: _Estimates, by_columns: bool
) -> list[ProblemSolver]:
    """Return gradient steps, and then a method for ill-conditioned data, or nothing."""
    if not seconds.could_win(_GRADIENT_STEPS) or ProximalGradient().why_unsupported(problem):
        return []
    steps = seconds.factorising / seconds.step
    if not by_columns:
        return [ProximalGradient(steps)]
    second: ProblemSolver = CoordinateDescent(seconds.factorising / costs.COMPILED_VISIT)
    if second.why_unsupported(problem):
        second = WorkingSet(seconds.rounds)
    routes = [ProximalGradient(min(steps, _STEPS_BEFORE_WORKING_SET)), second]
    return [*routes, ProximalGradient()] if steps == math.inf else routes


def _for_loss_with_kinks(
    problem: Problem, seconds: _Estimates, by_columns: bool
) -> list[ProblemSolver]:
    """Return the primal-dual method, after a working set while that stays small, or nothing."""
    primal_dual = PrimalDual(seconds.factorising / costs.COMPILED_VISIT)
    if not seconds.could_win(_PRIMAL_DUAL_STEPS) or primal_dual.why_unsupported(problem):
        return []
    if not by_columns:
        return [primal_dual]
    if _has_many_ties(problem):
        # A long run of equal coefficients takes the primal-dual method as many steps to move.
        return [WorkingSet(seconds.rounds), primal_dual]
    return [WorkingSet(_STEPS_BEFORE_PRIMAL_DUAL * seconds.step), primal_dual]
