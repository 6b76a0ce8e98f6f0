"""What the solvers of a structured problem share."""

from typing import Any

from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.solvers.base import Solver


class StructuredSolver(Solver[Any, StructuredSolution]):
    """A solver of a structured problem.

    Those that need only sums over the examples take a `SummedProblem`, which may be on a cluster.
    The others take a `StructuredProblem`.
    """

    drawback = "it is expected to be slower"

    def takes_kernel(self, problem: StructuredProblem) -> bool:
        """Return whether it works with the kernel itself. Otherwise it gets a factor of that."""
        return False
