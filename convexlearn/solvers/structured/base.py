"""What a solver of a structured problem offers. The verdict is again the certificate's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from convexlearn.problem.structured import StructuredProblem, StructuredSolution
from convexlearn.solvers.budget import Budget


class StructuredSolver(ABC):
    name: str
    merit: str
    # The forms that it solves. The first is reported, unless the spec names another.
    forms: tuple[str, ...] = ("primal",)

    @abstractmethod
    def obstacle(self, problem: StructuredProblem) -> str | None: ...

    def takes_kernel(self, problem: StructuredProblem) -> bool:
        """Otherwise it gets a factor of the kernel as its design."""
        return False

    @abstractmethod
    def steps(self, problem: StructuredProblem) -> list[str]:
        """How it rewrites the problem, in words."""

    @abstractmethod
    def solutions(
        self, problem: StructuredProblem, tolerance: float, budget: Budget
    ) -> Iterator[StructuredSolution]:
        """Ever more accurate ones. When the budget is spent, the latest comes last."""
