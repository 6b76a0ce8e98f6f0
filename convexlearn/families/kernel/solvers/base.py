"""What the solvers of the kernel form share."""

from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.solvers.base import Solver


class KernelSolver(Solver[KernelProblem, KernelSolution]):
    """A solver that works on the kernel itself, under `l2`.

    There the coefficients are the dual over −β, so it serves both forms.
    """

    def why_unsupported(self, problem: KernelProblem) -> str | None:
        if problem.strength is None:
            return "it needs the `l2` regularizer, and no other or constraint"
        return "it cannot keep quantiles in order" if problem.loss_only.problem.penalties else None

    def rewrites(self, problem: KernelProblem) -> list[str]:
        if self.forms[0] != "dual":
            return []
        return ["Take the Fenchel dual, the greatest −L*(α) − α′Kα/2β, and recover A = −α/β."]
