"""Coordinate descent and proximal Newton, for a smooth loss with `Groupwise` penalties."""

from collections.abc import Iterator

import numpy as np

from convexlearn.features.operators import Dense
from convexlearn.functions.of_norm import is_length
from convexlearn.problem.groupwise import groupwise
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.coordinate.narrow import by_pivoting

# A tall least squares on up to this many dense columns is first compressed.
_NARROW = 100


class CoordinateDescent(ProblemSolver):
    """Coordinate descent on a working set, within proximal Newton steps."""

    name = "coordinate_descent"
    rationale = (
        "the loss is smooth and the penalty sets coefficients to zero, so few features matter"
    )
    needs_polish = False

    def __init__(self, visits: float = np.inf) -> None:
        """Set it to give way after this many visits to an entry. With none it only pivots."""
        self._visits = visits

    def why_unsupported(self, problem: Problem) -> str | None:
        if not problem.loss.has_gradient and not is_length(problem.loss):
            return "the loss is not smooth"
        penalty = groupwise(problem)
        return penalty if isinstance(penalty, str) else None

    def rewrite(self, problem: Problem) -> Rewritten:
        design = problem.per_output.base if problem.per_output else problem.blocks[0].operator
        is_narrow = isinstance(design, Dense) and design.shape[1] <= _NARROW
        if is_narrow and problem.n_rows > 2000:
            return super().rewrite(problem)
        return Rewritten(problem)

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        start = None if self.start is None else self.start.w
        if (exact := by_pivoting(problem, start)) is not None:
            budget.report(0.0)
            yield exact
        from convexlearn.solvers.native.coordinate.rounds import solutions_by_rounds

        yield from solutions_by_rounds(problem, self.start, tolerance, budget, self._visits)
