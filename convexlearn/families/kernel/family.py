"""Models with a nonlinear kernel: a coefficient for each training row, and none for a feature."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.capabilities import CurvatureTerms, DualView, LocalForm
from convexlearn.compiler.description import program_size
from convexlearn.compiler.family import CompiledTask, ExplicitTask, Family, Recertified
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.outcome import SolveResult, duals_by_origin, duals_by_term
from convexlearn.compiler.strengths import (
    PathStart,
    Scales,
    is_plain_norm,
    spread_of_price,
    with_strength,
)
from convexlearn.compiler.task import DataSplit, EncodedRows, Task, prepare_task
from convexlearn.errors import DataError
from convexlearn.families.kernel import curvature
from convexlearn.families.kernel.certificate import certify_kernel
from convexlearn.families.kernel.factored import required_factors
from convexlearn.families.kernel.formulation import (
    fit_kernel,
    nonlinear_problem,
    with_spec_penalties,
)
from convexlearn.families.kernel.loss_only import LossOnlyProblem
from convexlearn.families.kernel.predictor import KernelPredictor
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.kernel.saved_points import arrays_of, kernel_solution_in
from convexlearn.families.kernel.search import KernelSearch
from convexlearn.families.kernel.solvers.newton import KernelNewton
from convexlearn.families.kernel.solvers.preferences import single_kernel_routes
from convexlearn.families.kernel.solvers.selection import JointProgram, LevelMethod, Routes
from convexlearn.families.kernel.solvers.smo import SMO
from convexlearn.families.kernel.solvers.through_factor import ThroughFactor
from convexlearn.families.kernel.spectrum import spread_of_spectrum
from convexlearn.families.kernel.support import has_support_among, on_all_rows, support_of
from convexlearn.families.linear.diagnosis.separation import is_attained
from convexlearn.features.gram import singular_values
from convexlearn.functions.conic import Need
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.model.state import ModelState
from convexlearn.solvers.base import ProblemSolver, RouteSummary, Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import Incumbent, WarmStart
from convexlearn.spec.spec import Spec

# The key under which a model keeps how its penalties share the dual.
_SHARES = "penalties"
REPRESENTER = (
    "Write the weights as a combination of the rows, W = Φ′A, so that only K = ΦΦ′ is needed."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class KernelFamily(Family[KernelProblem, KernelSolution], KernelSearch):
    """A problem in the kernel form. Linear models and boosting may be solved as one."""

    # Where the kernel's negative eigenvalues were set to zero, the eigenvectors that are left.
    kept_space: Array | None = None

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        return cls.on_task(prepare_task(spec, data))

    @classmethod
    def on_task(cls, task: Task) -> Self:
        """Pose a task whose kernel is nonlinear."""
        assert task.kernel is not None
        fitted = fit_kernel(task.spec, task.kernel, task.samples["train"], task.training.table)
        posed = cls.on_problem(task, nonlinear_problem(task, fitted))
        return replace(posed, kernel=fitted.kernel, kept_space=fitted.kept_space)

    @classmethod
    def on_problem(cls, task: Task, problem: KernelProblem) -> Self:
        """Return the task with a kernel problem that is already built."""
        return cls(**task.task_fields(), problem=problem, coordinates=problem.loss_only.coordinates)

    def on_rows(self, training: Dataset, sample: EncodedRows) -> Self:
        return self.on_task(replace(self, training=training, samples={"train": sample}))

    def design_and_coefficients(self, model: ModelState) -> tuple[Any, Array]:
        return self.problem.gram, on_all_rows(self, model)

    def curvature_terms(self) -> CurvatureTerms:
        return CurvatureTerms(self.problem.loss_only.problem)

    def local_form(self, model: ModelState, max_coefficients: int) -> LocalForm:
        return curvature.local_form(self, self.problem, model, max_coefficients)

    @property
    def needs(self) -> frozenset[Need] | None:
        return self.problem.needs

    def as_problem(self) -> ExplicitTask:
        return required_factors(self, self.problem).task

    def solvers(self) -> Routes:
        native = [SMO(), KernelNewton()]
        if self.problem.selection is None:
            return [*native]
        return [LevelMethod(self), *(LevelMethod(self, inner) for inner in native)]

    def route_through(self, solver: ProblemSolver) -> Solver[KernelProblem, KernelSolution]:
        adapter = ThroughFactor if self.problem.selection is None else JointProgram
        return adapter(self, solver)

    def preferred_routes(self, is_on_path: bool) -> Routes:
        if self.problem.selection is None:
            return single_kernel_routes(self, self.problem)
        # Under a constraint some weights admit no fit at all, and give no cut.
        if self.spec.solve.form == "primal" or self.problem.loss_only.loss.function.is_constraint:
            return [JointProgram(self)]
        return [LevelMethod(self), JointProgram(self, is_optional=True)]

    def check_minimiser(self, budget: Budget) -> bool:
        problem = self.problem
        if not intercept_is_finite(self, problem.loss_only, budget):
            return False
        if problem.penalties or problem.loss_only.loss.function.attains_minimum:
            return True
        with budget.abandoning():
            linear = required_factors(self, problem, keep=True).task
            return is_attained(linear, linear.problem, linear.problem.zero_solution().duals, budget)
        return False

    def outcome(
        self,
        incumbent: Incumbent[KernelSolution],
        routes: Sequence[Solver[KernelProblem, KernelSolution]],
    ) -> SolveResult:
        point, certificate, scores = incumbent.best
        assert self.kernel is not None and scores is not None
        loss_only = self.problem.loss_only
        support, A = support_of(point.coef, self.kept_space)
        rows = self.samples["train"].inputs.matrix
        expansion = KernelExpansion.of(
            self.kernel, rows, support, point.mix, singular_values(A, scores)
        )
        duals = duals_by_origin(loss_only.problem, point.duals)
        if point.shares is not None:
            duals[_SHARES] = point.shares.ravel()
        dual_coef = A[support, 0] if self.schema.kind == "single" else A[support]
        intercept = loss_only.intercept(point.w)
        return SolveResult(
            certificate,
            incumbent.has_minimiser,
            KernelPredictor(self.spec, self.features, self.schema, intercept, dual_coef, expansion),
            duals,
            incumbent.found_by,
            incumbent.certify_seconds,
            doubts=self._rounding_warnings(A, certificate),
            products=scores,
            start=WarmStart(point, has_minimiser=incumbent.has_minimiser),
        )

    def _rounding_warnings(self, A: Array, certificate: Certificate) -> list[str]:
        tolerance = self.spec.solve.tolerance
        largest = max(gram.diagonal.max() for gram in self.problem.grams)
        # What rounding may do to a score, which counts at a kink however small the duals are.
        blur = np.finfo(float).eps * largest * np.abs(A).max()
        is_blurred = blur > tolerance * self.problem.loss_only.problem.score_unit
        is_charged = certificate.rounding > 0.01 * tolerance * certificate.objective
        if certificate.feasible and not is_blurred and not is_charged:
            return []
        return [
            f"The kernel's values reach {largest:.2g} and its coefficients {np.abs(A).max():.2g}, "
            "so rounding errors count at this tolerance. Standardise the features, normalise the "
            "kernel, or regularize more."
        ]

    def recertify(self, model: ModelState) -> Recertified:
        assert model.predictor.expansion is not None
        problem = self.problem
        loss_only = problem.loss_only
        mix = model.predictor.expansion.weights
        n_selected = 0 if problem.selection is None else len(problem.grams)
        if not has_support_among(self, model) or (0 if mix is None else len(mix)) != n_selected:
            raise DataError(
                "The model does not belong to this spec and its data: its support vectors or "
                "kernels are not among theirs. Give the spec and the data that it was fitted with."
            )
        k = loss_only.shape[1]
        shares = model.duals.get(_SHARES)
        if shares is not None:
            shares = shares.reshape(-1, k) if len(shares) % k == 0 else None
        duals = duals_by_term(loss_only.problem, model.duals)
        w = loss_only.w_of(model.intercept)
        point = KernelSolution(on_all_rows(self, model), w, duals, shares, mix)
        _, certificate, scores = certify_kernel(problem, point)
        return Recertified(certificate, self.check_minimiser(Budget()), scores)

    def with_strength(self, index: int, strength: float) -> Self:
        spec = with_strength(self.spec, index, strength)
        return replace(self, spec=spec, problem=with_spec_penalties(self.problem, spec))

    def lambda_max(self, index: int, budget: Budget) -> PathStart:
        from convexlearn.families.kernel.lambda_max import kernel_lambda_max, selection_lambda_max

        if self.spec.loss.is_constraint:
            return PathStart(0.0)
        if self.problem.selection is None:
            return kernel_lambda_max(self, self.problem, index, budget)
        grams = self.problem.grams
        return selection_lambda_max(
            self, lambda G: np.array([np.vdot(G, K @ G) for K in grams]), budget
        )

    def scales(self, index: int, vanishes: bool) -> Scales:
        spread = spread_of_spectrum(self.problem.grams)
        if is_plain_norm(self.spec, vanishes):
            spread = spread**0.5
        return Scales(spread * spread_of_price(self.spec, self.problem.loss_only.problem))

    def summarise_route(self, solver: Solver[KernelProblem, KernelSolution]) -> RouteSummary:
        summary = solver.summary(self.problem)
        return summary._replace(rewrites=[REPRESENTER, *summary.rewrites])

    def program_size(self) -> dict[str, int] | None:
        loss_only = self.problem.loss_only
        return program_size(loss_only.problem, int(np.prod(loss_only.shape)))

    def checkpoint_arrays(self, iterate: Any) -> dict[str, Array]:
        return arrays_of(iterate)

    def resume_from(self, arrays: Mapping[str, Array]) -> WarmStart[KernelSolution]:
        point = kernel_solution_in(arrays, self.problem.loss_only)
        if point.mix is not None and point.mix.shape != (len(self.problem.grams),):
            raise ValueError("other kernels")
        return WarmStart(point)

    def dual_view(self, outcome: SolveResult) -> DualView:
        assert outcome.products is not None and outcome.predictor.expansion is not None
        loss_only = self.problem.loss_only
        view = loss_only_view(loss_only, outcome.products)
        if not self.spec.constraints:
            return view
        G = loss_only.on_scores(outcome.certificate.solution.duals)
        work = -float(np.vdot(G, outcome.products))
        return view._replace(spectrum=(outcome.predictor.expansion.spectrum, work))


def loss_only_view(loss_only: LossOnlyProblem, products: Array) -> DualView:
    """Return the terms that the duals belong to, where the weights are not written out."""
    has_ordering = bool(loss_only.problem.penalties)
    return DualView(loss_only.problem, loss_only.given(products).penalties if has_ordering else ())


def intercept_is_finite(task: CompiledTask, loss_only: LossOnlyProblem, budget: Budget) -> bool:
    """Return whether the intercept has a best value. Under a penalty nothing else can run off."""
    problem = loss_only.problem
    loss = loss_only.loss
    w = np.zeros(problem.width)
    duals = problem.zero_solution().duals
    if loss.function.has_gradient and not loss.function.attains_minimum:
        # The origin is near the best constant, whose slopes spare the linear program.
        duals[0] = loss.function.local(loss.at(w)).slope
    return is_attained(task, problem, duals, budget)
