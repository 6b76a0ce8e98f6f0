"""Problems that have terms written in CVXPY, whose duals mean nothing without a witness."""

from dataclasses import dataclass

from convexlearn.arrays import Array
from convexlearn.functions.cvxpy_function import CvxpyFunction
from convexlearn.problem.terms import Problem, Solution

# The key under which a model keeps it, beside the duals.
CONE_MULTIPLIERS = "witness"


@dataclass(frozen=True)
class ConicSolution(Solution):
    # That of each described term in turn. No rewrite changes it.
    witness: Array


def has_custom(problem: Problem) -> bool:
    return any(isinstance(term.function, CvxpyFunction) for term in problem.terms)


def has_negative(problem: Problem) -> bool:
    """Whether some term is not known to be nonnegative."""
    return any(
        isinstance(t.function, CvxpyFunction) and t.function.floor < 0 for t in problem.terms
    )


def cone_multipliers_of(solution: Solution) -> Array | None:
    return solution.witness if isinstance(solution, ConicSolution) else None


def with_cone_multipliers(w: Array, duals: list[Array], witness: Array | None) -> Solution:
    return Solution(w, duals) if witness is None else ConicSolution(w, duals, witness)
