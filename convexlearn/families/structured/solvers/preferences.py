"""The order of the routes to a structured problem."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.separable_penalty import separable_penalty
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.families.structured.solvers.cutting_planes import CuttingPlanes
from convexlearn.families.structured.solvers.elimination import effort_of
from convexlearn.families.structured.solvers.frank_wolfe import FrankWolfe
from convexlearn.families.structured.solvers.interior_point import InteriorPoint
from convexlearn.families.structured.solvers.lbfgs import LBFGS
from convexlearn.families.structured.solvers.proximal import Proximal
from convexlearn.families.structured.solvers.through_messages import ThroughMessages
from convexlearn.families.structured.summed_problem import SummedProblem
from convexlearn.solvers.base import Solver
from convexlearn.solvers.registry import SOLVERS
from convexlearn.spec.sections import Solve

# The most parts and weights on which Clarabel takes about a second, and about a minute.
_SMALL = 20_000, 1000
_BEARABLE = 200_000, 3000
# The operations in each iteration with which the interior-point method takes a few minutes.
_BEARABLE_FACTORISATION = 5e11

# Up to this width a few dense cuts are quickly solved over.
_NARROW = 2000


def native_solvers() -> list[StructuredSolver]:
    """Return the family's own solvers."""
    return [LBFGS(), Proximal(), FrankWolfe(), CuttingPlanes(), InteriorPoint()]


def in_preferred_order(
    problem: StructuredProblem, options: Solve
) -> list[Solver[Any, StructuredSolution]]:
    """Return the routes to try, of those that take the problem in the form that is asked for."""
    candidates = native_solvers()
    if not options.is_native_only:
        candidates.append(ThroughMessages(SOLVERS["clarabel"]))
    able = {
        solver.name: solver
        for solver in candidates
        if why_unsupported(solver, problem, options.form) is None and solver.in_form(options.form)
    }
    return [able[name] for name in dict.fromkeys(_order(problem, able)) if name in able]


def why_unsupported(
    solver: Solver[Any, StructuredSolution], problem: SummedProblem, form: str
) -> str | None:
    """Return why a route cannot take this problem, or None if it can."""
    if reason := solver.why_unsupported(problem):
        return reason
    lacks_form = form == "kernel" and problem.gram is None and form not in solver.forms
    return "it has no kernel form" if lacks_form else None


def _order(problem: StructuredProblem, able: Collection[str]) -> list[str]:
    """Return the solvers' names in the order to try, with any repeats."""
    parts = problem.structure.size().parts if "clarabel" in able else math.inf
    is_small, is_bearable = (
        parts <= most and problem.width <= widest for most, widest in (_SMALL, _BEARABLE)
    )
    if problem.kind == "crf":
        first = [name for name in ("lbfgs", "proximal_gradient") if name in able][:1]
        return [*first, "clarabel"] if is_bearable or not first else first
    order = ["frank_wolfe", "cutting_planes"]
    if is_bearable:
        order.insert(1, "clarabel")
    if "interior_point" in able and effort_of(problem).operations <= _BEARABLE_FACTORISATION:
        order.insert(1, "interior_point")
    # Frank-Wolfe is quick where every weight but the intercepts has a square on it.
    penalty = separable_penalty(problem)
    rows = slice(problem.n_coupled // problem.k, None)
    is_flat = penalty is None or np.count_nonzero((penalty.l2 + penalty.rate)[rows] == 0) > 1
    if is_small and (is_flat or problem.kind == "hard"):
        order.insert(0, "clarabel")
    is_one_narrow_example = problem.structure.n_examples == 1 and problem.width <= _NARROW
    if is_one_narrow_example and (is_flat or problem.free.any()):
        order.insert(0, "cutting_planes")
    return order
