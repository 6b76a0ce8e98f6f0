"""The representer theorem for a linear model: solve with K = XX′, and return W = X′A."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, SparseMatrix, row_squares
from convexlearn.coded_matrix import written_out
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.forms import asks_for_kernel_form, selection_of, why_no_representer
from convexlearn.compiler.iterates import named_arrays, solution_in
from convexlearn.compiler.outcome import SolveResult, duals_by_origin, duals_by_term
from convexlearn.compiler.strengths import PathStart
from convexlearn.compiler.task import DataSplit, Task, prepare_task
from convexlearn.families.kernel.family import KernelFamily
from convexlearn.families.kernel.formulation import CACHE_FRACTION, kernel_problem
from convexlearn.families.kernel.problem import KernelSolution
from convexlearn.families.kernel.saved_points import (
    arrays_of,
    holds_kernel_solution,
    kernel_solution_in,
)
from convexlearn.families.kernel.solvers.newton import KernelNewton
from convexlearn.families.kernel.solvers.smo import SMO
from convexlearn.families.kernel.solvers.through_kernel_form import ThroughKernelForm
from convexlearn.families.linear.family import LinearFamily
from convexlearn.features.columns import standardised
from convexlearn.features.gram import Gram, singular_factor
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.kernels.pairs import Inner
from convexlearn.problem.custom import has_custom
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.solvers.base import ProblemSolver, RouteSummary, Solver, Unavailable
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.planner import automatic_routes
from convexlearn.solvers.registry import KERNEL_SOLVERS
from convexlearn.solvers.search import Incumbent, Searchable, WarmStart
from convexlearn.spec.spec import Spec, error_in

# With more rows, one output and `l2`, forming XX′ alone takes as long as the routes on X itself.
_FEW_ROWS = 300


@dataclass(frozen=True)
class WithKernelForm(Solution):
    """A linear model's point, with the coefficients per example that it came from."""

    in_kernel_form: KernelSolution


class _LinearGram(NamedTuple):
    """The linear kernel, and the features that it is made of."""

    gram: Gram
    # The features as the regularizers see them, less `centre`.
    X: Array | SparseMatrix
    centre: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearKernelFamily(LinearFamily):
    """A linear model whose penalties are rotation invariant, so that it has a kernel form too."""

    # XX′ once it has been made. It serves every strength.
    _grams: list[_LinearGram] = field(default_factory=list, repr=False)

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        return with_any_kernel(prepare_task(spec, data, takes_codes=True))

    def _as_regularizers_see(self) -> Array | SparseMatrix:
        """Return the training rows' features, divided by their deviations."""
        matrix = written_out(self.samples["train"].inputs.matrix)
        return standardised(matrix, None, self.features.deviations)

    @property
    def linear_gram(self) -> _LinearGram:
        """The kernel of the features as the regularizers see them."""
        if not self._grams:
            X = self._as_regularizers_see()
            centre = np.zeros(X.shape[1])
            if self.spec.intercept and isinstance(X, np.ndarray):
                centre = X.mean(axis=0)
                X = X - centre
            gram = Gram(Inner(X, X), row_squares(X), CACHE_FRACTION * self.spec.solve.memory * 1e9)
            if asks_for_kernel_form(self.spec) and isinstance(X, np.ndarray):
                gram.factor = partial(singular_factor, X)
            self._grams.append(_LinearGram(gram, X, centre))
        return self._grams[0]

    @cached_property
    def in_kernel_form(self) -> KernelFamily:
        """The same task as a kernel problem."""
        grams = [self.linear_gram.gram]
        problem = kernel_problem(self.spec, self.schema, self.samples["train"], grams)
        return KernelFamily.on_problem(self, problem)

    @property
    def _why_no_kernel_form(self) -> str | None:
        if selection_of(self.spec):
            return "a selection among single features has no kernel form"
        return "a loss written in CVXPY has no kernel form" if has_custom(self.problem) else None

    def solvers(self) -> list[Solver[Problem, Solution]]:
        if reason := self._why_no_kernel_form:
            return [Unavailable(name, reason) for name in KERNEL_SOLVERS]
        return [InKernelForm(self, [solver]) for solver in (SMO(), KernelNewton())]

    def route_through(self, solver: ProblemSolver) -> Solver[Problem, Solution]:
        if self.spec.solve.form != "kernel" or selection_of(self.spec):
            return super().route_through(solver)
        if reason := self._why_no_kernel_form:
            return Unavailable(solver.name, reason)
        return InKernelForm(self, [self.in_kernel_form.route_through(solver)])

    def preferred_routes(self, is_on_path: bool) -> Sequence[Solver[Problem, Solution]]:
        is_required = self.spec.solve.form == "kernel"
        if is_required and has_custom(self.problem):
            message = "A loss written in CVXPY has no kernel form. Use `auto`."
            raise error_in(self.spec, message, "solve", "form")
        if self._why_no_kernel_form or not (is_required or self._is_cheaper(is_on_path)):
            return super().preferred_routes(is_on_path)
        first = InKernelForm(self, list(automatic_routes(self.in_kernel_form)))
        return [first] if is_required else [first, *super().preferred_routes(is_on_path)]

    def _is_cheaper(self, is_on_path: bool) -> bool:
        """Return whether the kernel form goes first. On a path one matrix serves every point."""
        options = self.spec.solve
        matrix = self.samples["train"].inputs.matrix
        n, p = matrix.shape
        is_smooth = self.problem.loss.has_gradient
        if self.problem.loss.compares_rows and not is_smooth:
            # Its smoothing is finer than the rounding of a way through the kernel.
            return False
        # Steps on sparse features cost less than the dense matrix that they would give.
        is_wide = p > n and n * n <= 10 * matrix.size
        is_ridge = all(each.entrywise() is not None for each in self.spec.regularizer)
        if self.schema.kind != "single" or not is_ridge:
            is_wide = is_wide or (p > n and not is_smooth)
        elif not is_on_path:
            is_wide = is_wide and n <= _FEW_ROWS
        is_smooth_dual = options.form == "dual" and is_smooth
        if options.form == "primal" or not (is_wide or is_smooth_dual):
            return False
        problem = self.in_kernel_form.problem
        if not problem.penalties:
            return False
        if KernelNewton().why_unsupported(problem) is None:
            return True
        fits_in_memory = 32.0 * n * n <= options.memory * 1e9
        return is_wide and (fits_in_memory or SMO().why_unsupported(problem) is None)

    def candidates(
        self, solver: Solver[Problem, Solution], incumbent: Incumbent[Solution]
    ) -> Generator[Solution]:
        if isinstance(solver, InKernelForm):
            return Searchable.candidates(self, solver, incumbent)
        return super().candidates(solver, incumbent)

    def outcome(
        self, incumbent: Incumbent[Solution], routes: Sequence[Solver[Problem, Solution]]
    ) -> SolveResult:
        # A route in the kernel form holds the task at this strength, so the next plans anew.
        # It can only be the first, and asking for the others would work them out.
        is_reusable = not (routes and isinstance(routes[0], InKernelForm))
        return super().outcome(incumbent, routes if is_reusable else ())

    def lambda_max(self, index: int, budget: Budget) -> PathStart:
        from convexlearn.families.kernel.lambda_max import selection_lambda_max

        if selection_of(self.spec) is None:
            return super().lambda_max(index, budget)
        if self.spec.loss.is_constraint:
            return PathStart(0.0)
        X = self._as_regularizers_see()
        return selection_lambda_max(self, lambda G: row_squares(X.T @ G), budget)

    def summarise_route(self, solver: Solver[Problem, Solution]) -> RouteSummary:
        if isinstance(solver, InKernelForm):
            return solver.summary(self.problem)
        return super().summarise_route(solver)

    def checkpoint_arrays(self, iterate: Any) -> dict[str, Array]:
        if isinstance(iterate, WithKernelForm):
            return named_arrays(iterate) | arrays_of(iterate.in_kernel_form)
        return arrays_of(iterate)

    def resume_from(self, arrays: Mapping[str, Array]) -> WarmStart[Solution] | Array | None:
        if not holds_kernel_solution(arrays):
            return super().resume_from(arrays)
        problem = self.problem
        linear = solution_in(arrays, problem) if "w" in arrays else problem.zero_solution()
        per_example = kernel_solution_in(arrays, self.in_kernel_form.problem.loss_only)
        return WarmStart(WithKernelForm(linear.w, linear.duals, per_example))


def with_any_kernel(task: Task) -> CompiledTask:
    """Pose a task on its nonlinear kernel, or else as a linear model with any kernel form."""
    if task.kernel is not None:
        return KernelFamily.on_task(task)
    if why_no_representer(task.spec) is None:
        return LinearKernelFamily.on_task(task)
    return LinearFamily.on_task(task)


class InKernelForm(ThroughKernelForm[Problem, Solution]):
    """Solves a linear model with K = XX′, and returns its weights W = X′A."""

    task: LinearKernelFamily
    drawback = "the kernel form pays only with more features than rows"

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        task = self.task
        point = self.start.in_kernel_form if isinstance(self.start, WithKernelForm) else None
        for fraction in (0.5, 1e-3):
            inner = self.solve_kernel_form(fraction * tolerance, budget, point)
            point = inner.best.point
            linear = task.as_it_stands(Rewritten(problem), _as_linear(task, point))
            yield WithKernelForm(linear.w, linear.duals, point)
            if not inner.is_proved:
                return


def _as_linear(task: LinearKernelFamily, solution: KernelSolution) -> Solution:
    """Return the weights W = X′A, with the duals that the penalties have there."""
    problem = task.problem
    kernel = task.in_kernel_form.problem
    _, X, centre = task.linear_gram
    W = X.T @ solution.coef
    intercept = kernel.loss_only.intercept(solution.w) - centre @ W
    deviations = task.features.deviations
    coef = W if deviations is None else W / deviations[:, None]
    if task.schema.kind == "single":
        coef = coef[:, 0]
        intercept = intercept[0]
    duals = duals_by_term(problem, duals_by_origin(kernel.loss_only.problem, solution.duals))
    G = -(X.T @ kernel.loss_only.on_scores(solution.duals))
    of_penalties = [G] * len(kernel.penalties)
    if beta := kernel.strength:
        squares = filter(None, (as_quadratic(part.function) for part in kernel.penalties))
        of_penalties = [G / (beta * square.softness) for square in squares]
    elif solution.shares is not None:
        left, values, right = np.linalg.svd(G, full_matrices=False)
        of_penalties = [left * share[: len(values)] @ right for share in solution.shares]
    first = len(problem.blocks)
    duals[first : first + len(of_penalties)] = [alpha.ravel() for alpha in of_penalties]
    return Solution(task.coordinates.from_user(coef, intercept), duals)
