"""Problems that have terms written in CVXPY, whose duals mean nothing without cone multipliers."""

from dataclasses import dataclass

from convexlearn.arrays import Array
from convexlearn.functions.cvxpy_function import CvxpyFunction
from convexlearn.problem.terms import Problem, Solution

# The key under which a model keeps the multipliers, beside the duals.
CONE_MULTIPLIERS = "witness"


@dataclass(frozen=True)
class ConicSolution(Solution):
    """A solution with the cone multipliers that bound its custom terms' conjugates."""

    # Those of each `CvxpyFunction` in turn. No rewrite changes them.
    multipliers: Array


def has_custom(problem: Problem) -> bool:
    """Return whether some term is written in CVXPY."""
    return any(isinstance(term.function, CvxpyFunction) for term in problem.terms)


def has_negative(problem: Problem) -> bool:
    """Return whether some term is not known to be nonnegative."""
    return any(
        isinstance(t.function, CvxpyFunction) and t.function.floor < 0 for t in problem.terms
    )


def cone_multipliers_of(solution: Solution) -> Array | None:
    """Return a solution's cone multipliers, if it has any."""
    return solution.multipliers if isinstance(solution, ConicSolution) else None


def with_cone_multipliers(w: Array, duals: list[Array], multipliers: Array | None) -> Solution:
    """Return a solution that carries these multipliers, if there are any."""
    return Solution(w, duals) if multipliers is None else ConicSolution(w, duals, multipliers)
