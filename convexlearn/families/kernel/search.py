"""Run the routes of a kernel problem, and keep the best that its certificate has seen."""

from dataclasses import replace
from functools import partial

import numpy as np

from convexlearn.arrays import row_squares
from convexlearn.compiler.task import Task
from convexlearn.errors import InfeasibleError
from convexlearn.families.kernel.certificate import KernelCertificate, certify_kernel
from convexlearn.families.kernel.factored import Factored, factored, largest_rank, required_factors
from convexlearn.families.kernel.preferences import Route, kernel_routes
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.kernel.solvers.base import KernelSolver
from convexlearn.families.linear.diagnosis.infeasibility import check_feasible
from convexlearn.families.linear.solving import on_design, run_routes, search_for
from convexlearn.problem.normal import LARGEST_FACTOR
from convexlearn.problem.terms import Solution
from convexlearn.rewrite.outliers import with_outliers_pulled_in
from convexlearn.solvers.attempts import Search
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import BestSeen
from convexlearn.spec.spec import blaming


def routes_for(task: Task, problem: KernelProblem) -> list[Route]:
    with blaming(task.spec, "solve", "solver"):
        return kernel_routes(problem, task.spec.solve)


def _lifted(found: Factored, solution: Solution) -> KernelSolution | None:
    """None for that of a subproblem."""
    own = found.task.problem.zero_solution()
    if [a.shape for a in (solution.w, *solution.duals)] != [a.shape for a in (own.w, *own.duals)]:
        return None
    return list(found.lifted(solution))[-1]


class KernelSearch(BestSeen[KernelSolution, KernelCertificate]):
    def __init__(
        self, task: Task, problem: KernelProblem, tolerance: float, budget: Budget
    ) -> None:
        super().__init__(tolerance, budget, "kernel")
        self.task, self.problem = task, problem
        # Whether a minimiser exists. The caller sets it where that is settled by other means.
        self.attained = bool(problem.penalties)

    def run(self, start: KernelSolution | None = None) -> None:
        routes = routes_for(self.task, self.problem)
        for route in routes:
            if self.over and route is not routes[0]:
                return
            if route is None:
                self._through_factor(len(routes) == 1, start)
                continue
            self.budget.begin(route.name)
            self.form = route.form
            begin = self.best.solution if self.best and route is not routes[0] else start
            self._natively(route, begin or self.problem.zero_solution())

    def _natively(self, solver: KernelSolver, start: KernelSolution) -> None:
        """Run a solver of the kernel form, first with any far targets pulled in."""
        skeleton = self.problem.skeleton
        for guess in with_outliers_pulled_in(skeleton.problem):
            problem = self.problem
            if guess.problem is not skeleton.problem:
                problem = replace(problem, skeleton=skeleton.with_problem(guess.problem))
            for solution in solver.solutions(problem, self.tolerance, self.budget, start):
                self.offer(solution)
                if self.over:
                    return

    def _through_factor(self, only: bool, start: KernelSolution | None) -> None:
        """Where there is a start there will be more solves, so the factor is kept."""
        most = min(largest_rank(self.problem), LARGEST_FACTOR // self.problem.skeleton.shape[1])
        found = None
        with self.budget.abandoning():
            task, problem, keep = self.task, self.problem, start is not None
            found = (
                required_factors(task, problem, keep)
                if only
                else factored(task, problem, most, keep)
            )
        if found is None:
            return
        self.form, begin = "kernel", start and found.lowered(start)
        for share in (0.1, 1e-4):
            try:
                with self.budget.keeping(partial(_lifted, found)):
                    search = self.solve_factored(found, share * self.tolerance, begin)
            except InfeasibleError:
                if self._may_be_feasible():
                    return
                raise
            for solution in found.lifted(search.conclude().solution):
                self.offer(solution)
                if self.proved:
                    return
            if not self.budget.spent and not search.conclude().feasible:
                # In the factor, rounding may have told equal rows apart.
                self._check_twins()
            if self.budget.spent or not search.proved:
                return

    def _may_be_feasible(self) -> bool:
        """What the factor cannot fit, directions that rounding hides from it might."""
        problem = self.problem
        if any(part.function.is_constraint for part in problem.penalties):
            return False
        if problem.unresolved() is None:
            return False
        self._check_twins()
        return True

    def _check_twins(self) -> None:
        """Raises if the loss cannot be met even with a score of its own for each distinct row."""
        is_free = not any(part.function.is_constraint for part in self.problem.penalties)
        if is_free and (twins := self.problem.twins()) is not None:
            from scipy import sparse

            each_alone = sparse.eye_array(twins.max() + 1, format="csr")[twins]
            check_feasible(on_design(self.task, each_alone, str, ()), self.budget)

    def solve_factored(
        self, found: Factored, tolerance: float, start: Solution | None = None
    ) -> Search:
        search = search_for(found.task, tolerance, self.budget, start)
        self.attained = run_routes(found.task, search, self.attained)
        search.conclude()
        if search.finder.solver:
            self.budget.credit(search.finder.solver, search.finder.iterations)
        return search

    def offer(self, solution: KernelSolution) -> None:
        """Coefficients that are only rounding error are dropped first."""
        sizes = row_squares(solution.coef)
        faint = (sizes > 0) & (sizes < 1e-24 * sizes.max())
        if faint.any():
            self.judge(solution._replace(coef=solution.coef * ~faint[:, None]))
        if not faint.any() or not self.proved:
            self.judge(solution)

    def _certify(self, solution: KernelSolution) -> KernelCertificate:
        return certify_kernel(self.problem, solution)

    def _joined(self, best: KernelCertificate, bound: KernelCertificate) -> KernelSolution:
        return best.solution._replace(duals=bound.solution.duals, shares=bound.solution.shares)

    def conclude(self) -> KernelCertificate:
        """The best point; the constant model if no solver did better."""
        if self.best is None or not (self.proved or np.isfinite(self.best.certificate.objective)):
            self.judge(self.problem.zero_solution())
        assert self.best is not None
        return self.best
