"""The search loop's view of a kernel problem."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

from convexlearn.arrays import row_squares
from convexlearn.certificate.gap import Certified
from convexlearn.families.kernel.certificate import certify_kernel
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.kernel.solvers.base import KernelSolver
from convexlearn.rewrite.outliers import with_outliers_pulled_in
from convexlearn.solvers.base import Solver
from convexlearn.solvers.search import Incumbent, Searchable


class KernelSearch(Searchable[KernelProblem, KernelSolution]):
    """Certifies coefficients per example, by products with the kernel itself."""

    def certify(
        self, point: KernelSolution, tolerance: float, seconds: float = math.inf
    ) -> Certified[KernelSolution]:
        return certify_kernel(self.problem, point)

    def with_duals_of(self, point: KernelSolution, other: KernelSolution) -> KernelSolution:
        return point._replace(duals=other.duals, shares=other.shares)

    def fallback(self, incumbent: Incumbent[KernelSolution]) -> KernelSolution | None:
        leader = incumbent.leader
        if leader is not None and math.isfinite(leader.certificate.objective):
            return None
        return self.problem.zero_solution()

    def candidates(
        self, solver: Solver[KernelProblem, KernelSolution], incumbent: Incumbent[KernelSolution]
    ) -> Generator[KernelSolution]:
        if isinstance(solver, KernelSolver):
            solutions = self._natively(solver, incumbent)
        else:
            solutions = solver.solutions(self.problem, incumbent.tolerance, incumbent.budget)
        for solution in solutions:
            # Coefficients that are only rounding error are dropped first.
            sizes = row_squares(solution.coef)
            negligible = (sizes > 0) & (sizes < 1e-24 * sizes.max())
            if negligible.any():
                yield solution._replace(coef=solution.coef * ~negligible[:, None])
            yield solution

    def _natively(
        self, solver: KernelSolver, incumbent: Incumbent[KernelSolution]
    ) -> Iterator[KernelSolution]:
        """Run a solver of the kernel form from the best point, first with far targets pulled in."""
        loss_only = self.problem.loss_only
        budget = incumbent.budget
        if incumbent.leader is not None:
            solver = solver.warmed(incumbent.leader.point)
        for guess in with_outliers_pulled_in(loss_only.problem):
            problem = self.problem
            if guess.problem is not loss_only.problem:
                problem = replace(problem, loss_only=loss_only.with_problem(guess.problem))
            for solution in solver.solutions(problem, incumbent.tolerance, budget):
                yield solution
                if budget.spent:
                    return


@dataclass(frozen=True, eq=False)
class BareKernel(KernelSearch):
    """A kernel problem that is solved on the way to another, such as one mixture of kernels."""

    problem: KernelProblem
