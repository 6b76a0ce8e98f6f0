"""What a solver of a structured problem offers. The verdict is again the certificate's."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.solvers.budget import Budget


class StructuredSolver(ABC):
    name: str
    merit: str
    # The forms that it solves. The first is reported, unless the spec names another.
    forms: tuple[str, ...] = ("primal",)
    # A solution near the problem's, as from another strength.
    start: StructuredSolution | None = None

    def warmed(self, start: StructuredSolution | None) -> Self:
        twin = copy.copy(self)
        twin.start = start
        return twin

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
