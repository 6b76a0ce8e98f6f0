"""What a solver of the kernel form offers. The verdict is again the certificate's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.solvers.budget import Budget


class KernelSolver(ABC):
    """With `l2` the coefficients are the dual over −β, so it serves both forms."""

    name: str
    merit: str
    # The form that it reports, unless the spec names the other.
    form: str

    def obstacle(self, problem: KernelProblem) -> str | None:
        if problem.strength is None:
            return "it needs the `l2` regularizer, and no other or constraint"
        return "it cannot keep quantiles in order" if problem.skeleton.problem.penalties else None

    @abstractmethod
    def solutions(
        self, problem: KernelProblem, tolerance: float, budget: Budget, start: KernelSolution
    ) -> Iterator[KernelSolution]:
        """Ever more accurate ones. `start` is zero, or solves a problem near this one."""
