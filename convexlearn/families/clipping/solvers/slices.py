"""A better bound where there is an intercept: the least of the relaxations on slices of its range.

The relaxation lets b vary across its whole range, and gains much by that. Within a thin slice it is
about as tight as with no intercept. The slice with the least bound is halved in turn.
"""

from convexlearn.families.clipping.certificate import (
    Slice,
    certify_clipped,
    largest_intercept,
)
from convexlearn.families.clipping.problem import (
    ClippedRelaxation,
    InterceptRange,
    newton_system_size,
)
from convexlearn.families.clipping.solvers.moment_newton import solutions
from convexlearn.solvers.budget import Budget

_MOST_CUTS = 10
_TOLERANCE = 1e-2
# Slices are taken while a Newton step is within about this many operations.
_MOST_WORK = 1.5e8


def sliced(
    problem: ClippedRelaxation,
    limits: InterceptRange | None,
    bound: float,
    objective: float,
    budget: Budget,
) -> list[Slice]:
    """Return slices of the range, the least bound first, or none if they would not pay.

    `bound` is that of the whole range, and `objective` that of a model.
    """
    n, width = problem.X.shape
    work = n * (newton_system_size(n, width) ** 2 + 3_000) + 60 * width**3
    enough = objective - _TOLERANCE * problem.size(objective)
    if limits is None or work > _MOST_WORK or bound >= enough:
        return []

    def solved(low: float, high: float) -> tuple[float, Slice]:
        empty = Slice(low, high, *problem.zero_point())
        best = (0.0, empty)
        on_slice = empty.of(problem)
        with budget.nested():
            for point, dual in solutions(on_slice, _TOLERANCE, budget):
                certificate = certify_clipped(on_slice, point, dual)
                if certificate.lower_bound > best[0]:
                    best = certificate.lower_bound, Slice(low, high, point, dual)
                if certificate.proves(_TOLERANCE) or certificate.lower_bound >= enough:
                    break
        return best

    extent = largest_intercept(limits, objective) * (1 + _TOLERANCE)
    pieces = [(0.0, Slice(-extent, extent, *problem.zero_point()))]
    for _ in range(_MOST_CUTS):
        if budget.spent or pieces[0][0] >= enough:
            break
        (before, (low, high, *_)), *others = pieces
        halves = [solved(low, (low + high) / 2), solved((low + high) / 2, high)]
        pieces = sorted(others + halves, key=lambda each: each[0])
        if bound < before and min(each[0] for each in halves) < before * (1 + _TOLERANCE):
            break
    return [each for _, each in pieces] if len(pieces) > 1 else []
