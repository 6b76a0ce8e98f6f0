"""A better bound where there is an intercept: the least of the relaxations on slices of its range.

The relaxation lets b vary across its whole range, and gains much by that. Within a thin slice it is
about as tight as with no intercept. The slice with the least bound is halved in turn.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.families.clipping.certificate import certify_clipped, lower_bound
from convexlearn.families.clipping.formulation.intercept import InterceptRange
from convexlearn.families.clipping.problem import (
    ClippedRelaxation,
    InterceptRegion,
    Minorants,
    ParameterMoments,
)
from convexlearn.families.clipping.solvers.moment_newton import solutions, unknowns
from convexlearn.solvers.budget import Budget

_MOST_CUTS = 10
_TOLERANCE = 1e-2
# Slices are taken while a Newton step is within about this many operations.
_MOST_WORK = 1.5e8


class Slice(NamedTuple):
    """Its ends are measured from the middle of the range."""

    low: float
    high: float
    point: ParameterMoments
    dual: Minorants

    def of(self, problem: ClippedRelaxation) -> ClippedRelaxation:
        shift = problem.shift + (self.low + self.high) / 2
        half = (self.high - self.low) / 2
        return replace(problem, shift=shift, region=InterceptRegion(half**2, 0.0))

    def bound(self, problem: ClippedRelaxation) -> float:
        return lower_bound(self.of(problem), self.point.mean, self.dual)


def _reach(limits: InterceptRange, objective: float) -> float:
    """That of b in the range, since a better model has ½‖w‖² below the objective."""
    return limits.half + limits.radius * math.sqrt(2 * max(objective, 0.0))


def sliced(
    problem: ClippedRelaxation,
    limits: InterceptRange | None,
    bound: float,
    objective: float,
    budget: Budget,
) -> list[Slice]:
    """The least bound first; none where they would cost too much or gain too little. `bound` is
    the whole range's, and `objective` a model's."""
    n, width = problem.X.shape
    work = n * (unknowns(n, width) ** 2 + 3_000) + 60 * width**3
    enough = objective - _TOLERANCE * problem.size(objective)
    if limits is None or work > _MOST_WORK or bound >= enough:
        return []

    def solved(low: float, high: float) -> tuple[float, Slice]:
        empty = Slice(low, high, *problem.nothing())
        best = (0.0, empty)
        own = empty.of(problem)
        with budget.nested():
            for point, dual in solutions(own, _TOLERANCE, budget):
                found = certify_clipped(own, point, dual)
                if found.lower_bound > best[0]:
                    best = found.lower_bound, Slice(low, high, point, dual)
                if found.proves(_TOLERANCE) or found.lower_bound >= enough:
                    break
        return best

    reach = _reach(limits, objective) * (1 + _TOLERANCE)
    found = [(0.0, Slice(-reach, reach, *problem.nothing()))]
    for _ in range(_MOST_CUTS):
        if budget.spent or found[0][0] >= enough:
            break
        (before, (low, high, *_)), *others = found
        halves = [solved(low, (low + high) / 2), solved((low + high) / 2, high)]
        found = sorted(others + halves, key=lambda each: each[0])
        if bound < before and min(each[0] for each in halves) < before * (1 + _TOLERANCE):
            break
    return [each for _, each in found] if len(found) > 1 else []


def least_inside(
    problem: ClippedRelaxation, limits: InterceptRange | None, slices: list[Slice], objective: float
) -> float:
    """No model in the range is below both this and the objective. Zero if slices are missing."""
    if limits is None or not slices:
        return 0.0
    lows, highs = np.array(sorted(each[:2] for each in slices)).T
    reach = _reach(limits, objective)
    if not (lows[0] <= -reach and highs[-1] >= reach and (lows[1:] <= highs[:-1]).all()):
        return 0.0
    return min(each.bound(problem) for each in slices)
