"""The route from a kernel problem to any solver of linear models, on a factor of the kernel."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from convexlearn.compiler.task import Task
from convexlearn.errors import InfeasibleError
from convexlearn.families.kernel.factored import Factored, factored, largest_rank, required_factors
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.linear.diagnosis.infeasibility import check_feasible
from convexlearn.families.linear.family import on_design, why_unsupported_on_design
from convexlearn.problem.spaces import LARGEST_FACTOR
from convexlearn.problem.terms import Solution
from convexlearn.solvers.base import Adapter, ProblemSolver, RouteSummary
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.planner import inner_routes
from convexlearn.solvers.search import Incumbent, search, start_at


class ThroughFactor(Adapter[KernelProblem, KernelSolution]):
    """Solves for V = L′A, where K = LL′, and lifts that to coefficients per example.

    One that `is_optional` gives way to the next route if the kernel's rank is high.
    """

    name = "factorisation"
    drawback = "it would need a factor of the kernel"

    def __init__(
        self, task: Task, inner: ProblemSolver | None = None, is_optional: bool = False
    ) -> None:
        super().__init__(inner)
        self.task = task
        self.is_optional = is_optional

    def why_unsupported(self, problem: KernelProblem) -> str | None:
        if self.inner is None:
            return None
        widths = None if problem.selection is None else [2] * len(problem.grams)
        return why_unsupported_on_design(self.inner, self.task, 2 * len(problem.grams), widths)

    def factor_of(self, problem: KernelProblem, most_rank: int) -> Factored | None:
        """Return the linear model, or None if the route is optional and the rank is too high."""
        # Where there is a start there will be more solves, so the factor is kept.
        keep = self.start is not None
        is_rotated = self.inner is not None and self.inner.needs_even_columns
        if self.is_optional:
            return factored(
                self.task, problem, min(most_rank, largest_rank(problem)), keep, is_rotated
            )
        return required_factors(self.task, problem, keep, is_rotated)

    def summary(self, problem: KernelProblem) -> RouteSummary:
        linear = required_factors(self.task, problem).task
        rank = len(linear.features.names)
        steps = [f"Factorise K = LL′ to rounding, with {rank:,} columns, and solve for V = L′A."]
        if problem.selection is not None:
            steps.append("Eliminate μ, which leaves a norm of each kernel's weights.")
        summary = linear.summarise_route(inner_routes(self, linear)[0])
        return summary._replace(rewrites=steps + summary.rewrites, form="kernel")

    def solve_linear(
        self, on_factor: Factored, tolerance: float, budget: Budget, start: Solution | None = None
    ) -> Incumbent[Solution]:
        """Search the linear model, and credit what finds its best point."""
        routes = inner_routes(self, on_factor.task)
        # The kernel's own family has settled whether a minimiser exists.
        inner = search(on_factor.task, routes, tolerance, budget, start_at(start), True)
        budget.credit(inner.found_by._replace(form="kernel"))
        return inner

    def solutions(
        self, problem: KernelProblem, tolerance: float, budget: Budget
    ) -> Iterator[KernelSolution]:
        on_factor = None
        with budget.abandoning():
            on_factor = self.factor_of(problem, LARGEST_FACTOR // problem.loss_only.shape[1])
        if on_factor is None:
            return
        start = self.start and on_factor.lowered(self.start)
        for fraction in (0.1, 1e-4):
            try:
                with budget.keeping(partial(_lifted, on_factor)):
                    inner = self.solve_linear(on_factor, fraction * tolerance, budget, start)
            except InfeasibleError:
                if _has_ball(problem) or problem.unresolved() is None:
                    raise
                # What the factor cannot fit, directions that rounding hides from it might.
                self._check_duplicates(problem, budget)
                return
            yield from on_factor.lifted(inner.best.point)
            if not budget.spent and not inner.best.certificate.feasible:
                # In the factor, rounding may have told equal rows apart.
                self._check_duplicates(problem, budget)
            if budget.spent or not inner.is_proved:
                return

    def _check_duplicates(self, problem: KernelProblem, budget: Budget) -> None:
        """Raise if the loss cannot be met even with a score of its own for each distinct row."""
        from scipy import sparse

        if not _has_ball(problem) and (duplicates := problem.duplicates()) is not None:
            each_alone = sparse.eye_array(duplicates.max() + 1, format="csr")[duplicates]
            linear = on_design(self.task, each_alone, str)
            check_feasible(linear, linear.problem, budget)


def _has_ball(problem: KernelProblem) -> bool:
    return any(part.function.is_constraint for part in problem.penalties)


def _lifted(on_factor: Factored, solution: Solution) -> KernelSolution | None:
    """Return an iterate as coefficients per example, or None if it is a subproblem's."""
    zero = on_factor.task.problem.zero_solution()
    if [a.shape for a in (solution.w, *solution.duals)] != [a.shape for a in (zero.w, *zero.duals)]:
        return None
    return list(on_factor.lifted(solution))[-1]
