"""Boosting: a linear model on features that a weak learner supplies on demand."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certified
from convexlearn.compiler.capabilities import DualView
from convexlearn.compiler.description import program_size
from convexlearn.compiler.family import CompiledTask, ExplicitTask, Family, Recertified
from convexlearn.compiler.forms import boosting_strengths
from convexlearn.compiler.iterates import floats_in, indices_in, solution_in
from convexlearn.compiler.outcome import SolveResult, duals_by_origin, duals_by_term
from convexlearn.compiler.strengths import PathStart, Scales, scales_from_sizes, with_strength
from convexlearn.compiler.task import DataSplit, prepare_task
from convexlearn.families.boosting.certificate import certify_boosting
from convexlearn.families.boosting.problem import Boosting, Ensemble
from convexlearn.families.boosting.solvers.column_generation import ColumnGeneration
from convexlearn.families.boosting.solvers.greedy import Greedy
from convexlearn.families.boosting.solvers.stump_kernel import (
    OnStumpKernel,
    on_stump_kernel,
    why_no_kernel_form,
)
from convexlearn.families.kernel.family import KernelFamily, intercept_is_finite, loss_only_view
from convexlearn.families.kernel.formulation import loss_only_of
from convexlearn.families.kernel.linear_form import with_any_kernel
from convexlearn.families.kernel.saved_points import (
    arrays_of,
    holds_kernel_solution,
    kernel_solution_in,
)
from convexlearn.families.linear.family import LinearFamily
from convexlearn.families.linear.null_fit import constant_fit
from convexlearn.families.linear.predictor import LinearPredictor
from convexlearn.families.linear.threshold import under_square
from convexlearn.features.columns import moments_of, standardised
from convexlearn.features.expanded import Expanded
from convexlearn.functions.conic import Need
from convexlearn.model.state import ModelState
from convexlearn.solvers.base import ProblemSolver, RouteSummary, Solver, Unavailable
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.planner import automatic_routes
from convexlearn.solvers.registry import KERNEL_SOLVERS
from convexlearn.solvers.search import Incumbent, WarmStart
from convexlearn.spec.spec import Spec, error_in

FOUND_ONLY = (
    "The weak learner is approximate, so the certificate is for the columns that it found, and not "
    "for all that it might give."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class BoostingFamily(Family[Boosting, Ensemble]):
    """A model whose features are partly written out, and partly found while it is solved."""

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        task = prepare_task(spec, data)
        if task.learner is None:
            # Every stump has been written out.
            return with_any_kernel(task)
        rows = task.samples["train"]
        part = task.features.parts[task.features.generated or 0]
        assert isinstance(part, Expanded)
        explicit = standardised(rows.inputs.matrix, None, task.features.deviations)
        rounds = vars(part.steps[-1])["rounds"]
        loss_only = loss_only_of(spec, task.schema, rows)
        bare = Boosting(
            loss_only, explicit, task.learner, 0.0, 0.0, rounds, spec.solve.memory * 1e9
        )
        problem = _with_spec_strengths(bare, spec)
        return cls(**task.task_fields(), problem=problem, coordinates=loss_only.coordinates)

    @property
    def needs(self) -> frozenset[Need] | None:
        return self.problem.needs

    def as_problem(self) -> ExplicitTask:
        learner = self.problem.learner
        table = self.training.table
        if not learner.is_exact or 32.0 * table.n_rows * learner.count > self.problem.memory_budget:
            remedy = "Raise `solve.memory`." if learner.is_exact else "Use `stumps`."
            message = f"Its features are too many to write out. {remedy}"
            raise error_in(self.spec, message, "features")
        features = self.features.with_generated(learner.state(np.arange(learner.count)))[0]
        rows = self.samples["train"]
        rows = rows._replace(inputs=rows.inputs._replace(matrix=features.matrix(table)))
        whole = replace(self, features=features, samples={"train": rows}, learner=None)
        return LinearFamily.on_task(whole)

    @cached_property
    def in_kernel_form(self) -> KernelFamily:
        """The same task as a kernel problem, where `why_no_kernel_form` has no objection."""
        return on_stump_kernel(self, self.problem)

    def solvers(self) -> list[Solver[Boosting, Ensemble]]:
        native: list[Solver[Boosting, Ensemble]] = [Greedy(), ColumnGeneration(self)]
        if reason := why_no_kernel_form(self.problem):
            return [*native, *(Unavailable(name, reason) for name in KERNEL_SOLVERS)]
        return [*native, *(OnStumpKernel(self, [each]) for each in self.in_kernel_form.solvers())]

    def route_through(self, solver: ProblemSolver) -> Solver[Boosting, Ensemble]:
        if self.spec.solve.form == "kernel" and why_no_kernel_form(self.problem) is None:
            return OnStumpKernel(self, [self.in_kernel_form.route_through(solver)])
        return ColumnGeneration(self, solver)

    def why_unsupported(self, solver: Solver[Boosting, Ensemble]) -> str | None:
        if self.spec.solve.form == "kernel" and isinstance(solver, ColumnGeneration):
            return why_no_kernel_form(self.problem) or "it has no kernel form"
        return solver.why_unsupported(self.problem)

    def preferred_routes(self, is_on_path: bool) -> list[Solver[Boosting, Ensemble]]:
        problem = self.problem
        form = self.spec.solve.form
        reason = why_no_kernel_form(problem)
        if reason is not None and form == "kernel":
            raise error_in(self.spec, f"{reason.capitalize()}. Use `auto`.", "solve", "form")
        if reason is None and form != "primal":
            first = OnStumpKernel(self, list(automatic_routes(self.in_kernel_form)))
            return [first, ColumnGeneration(self)] if form == "auto" else [first]
        is_plain = problem.loss_only.loss.function.has_gradient and not (problem.l1 or problem.l2)
        return [Greedy()] if is_plain and form != "dual" else [ColumnGeneration(self)]

    def solve(
        self, budget: Budget, start: WarmStart[Ensemble] | None = None, is_on_path: bool = False
    ) -> SolveResult:
        # A number of `rounds` is part of the model, so those count from nothing.
        return super().solve(budget, None if self.problem.rounds else start, is_on_path)

    def check_minimiser(self, budget: Budget) -> bool:
        problem = self.problem
        is_held = bool(problem.l1 or problem.l2) or problem.loss_only.loss.function.attains_minimum
        return intercept_is_finite(self, problem.loss_only, budget) and is_held

    def certify(
        self, point: Ensemble, tolerance: float, seconds: float = math.inf
    ) -> Certified[Ensemble]:
        scores = self.problem.scores(point)
        return Certified(point, certify_boosting(self.problem, point, scores), scores)

    def fallback(self, incumbent: Incumbent[Ensemble]) -> Ensemble | None:
        return self.problem.zero_solution() if incumbent.leader is None else None

    def outcome(
        self, incumbent: Incumbent[Ensemble], routes: Sequence[Solver[Boosting, Ensemble]]
    ) -> SolveResult:
        problem = self.problem
        ensemble, certificate, scores = incumbent.best
        if not incumbent.is_proved:
            # Its bound may be for fewer columns than are known by now.
            certificate = incumbent.certify(ensemble).certificate
        n_explicit = problem.n_explicit
        used = np.flatnonzero(ensemble.coef[n_explicit:].any(axis=1))
        features, place = self.features.with_generated(problem.learner.state(ensemble.chosen[used]))
        generated = ensemble.coef[n_explicit + used]
        coef = np.insert(ensemble.coef[:n_explicit], [place] * len(used), generated, axis=0)
        if features.deviations is not None:
            coef = coef / features.deviations[:, None]
        if self.schema.kind == "single":
            coef = coef[:, 0]
        intercept = problem.loss_only.intercept(ensemble.w)
        return SolveResult(
            certificate,
            incumbent.has_minimiser or ensemble.has_minimiser,
            LinearPredictor(self.spec, features, self.schema, intercept, coef),
            duals_by_origin(problem.loss_only.problem, certificate.solution.duals),
            incumbent.found_by,
            incumbent.certify_seconds,
            notes=[] if problem.learner.is_exact else [FOUND_ONLY],
            limit="" if incumbent.is_proved else incumbent.budget.limit,
            products=scores,
            start=WarmStart(ensemble),
        )

    def recertify(self, model: ModelState) -> Recertified:
        loss_only = self.problem.loss_only
        coef = model.affine.dense_coef()
        state = model.features.generated_state()
        self.problem.learner.adopt(state)
        # The spec's own features, and of the model's only those that boosting found.
        features = self.features.with_generated(state)[0]
        scores = (features.read(self.training.table) @ coef).reshape(loss_only.shape)
        if features.deviations is not None:
            # The penalties see the coefficients of standardised features.
            coef = (coef.T * features.deviations).T
        duals = duals_by_term(loss_only.problem, model.duals)
        ensemble = Ensemble(np.zeros(0, np.intp), coef, loss_only.w_of(model.intercept), duals)
        certificate = certify_boosting(self.problem, ensemble, scores)
        return Recertified(certificate, self.check_minimiser(Budget()), scores)

    def with_strength(self, index: int, strength: float) -> Self:
        spec = with_strength(self.spec, index, strength)
        return replace(self, spec=spec, problem=_with_spec_strengths(self.problem, spec))

    def lambda_max(self, index: int, budget: Budget) -> PathStart:
        if self.spec.loss.is_constraint:
            return PathStart(0.0)
        problem = self.problem
        regularizer = self.spec.regularizer[index]
        null = constant_fit(self, problem.loss_only.problem, budget)
        G = problem.loss_only.on_scores(null.solution.duals)
        problem.learner.search(G)
        l1, l2 = regularizer.entrywise() or (0.0, 0.0)
        excess = np.maximum(np.abs(problem.edges(G)) - (problem.l1 - l1), 0.0)
        if l1:
            return PathStart(regularizer.strength * excess.max(initial=0.0) / l1, True)
        strength = under_square(float(np.sum(excess**2)), null.objective)
        return PathStart(regularizer.strength * strength / l2)

    def scales(self, index: int, vanishes: bool) -> Scales:
        explicit = self.problem.explicit
        # Generated features are ±1.
        deviations = np.ones(1)
        if explicit.shape[1]:
            n = explicit.shape[0]
            deviations = np.append(deviations, moments_of(explicit, np.full(n, 1 / n))[1])
        sizes = self.problem.loss_only.problem.score_unit / deviations[deviations > 0]
        return scales_from_sizes(self.spec, index, vanishes, sizes)

    def summarise_route(self, solver: Solver[Boosting, Ensemble]) -> RouteSummary:
        summary = solver.summary(self.problem)
        if isinstance(solver, OnStumpKernel):
            return summary
        learner = self.problem.learner
        supply = f"the {learner.count:,} stumps" if learner.is_exact else "the weak learner"
        step = f"Take features from {supply} as their edges call for them."
        return summary._replace(rewrites=[step, *summary.rewrites])

    def program_size(self) -> dict[str, int] | None:
        problem = self.problem
        n_features = problem.n_explicit + problem.learner.count
        return program_size(problem.loss_only.problem, problem.loss_only.shape[1] * n_features)

    def checkpoint_arrays(self, iterate: Any) -> dict[str, Array]:
        return arrays_of(iterate)

    def resume_from(self, arrays: Mapping[str, Array]) -> WarmStart[Ensemble] | None:
        problem = self.problem
        # The columns of a learner that searches are not kept, and `rounds` count from nothing.
        if problem.rounds or not problem.learner.is_exact:
            return None
        n, k = problem.loss_only.shape
        n_explicit = problem.n_explicit
        if holds_kernel_solution(arrays):
            A, w, duals, *_ = kernel_solution_in(arrays, problem.loss_only)
            every = np.arange(problem.learner.count)
            return WarmStart(Ensemble(every, problem.edges(A), w, duals, A))
        of_loss = solution_in(arrays, problem.loss_only.problem)
        chosen = indices_in(arrays, "chosen", problem.learner.count)
        coef = floats_in(arrays, "coef", n_explicit + len(chosen), k)
        per_example = floats_in(arrays, "per_example", n, k) if "per_example" in arrays else None
        return WarmStart(Ensemble(chosen, coef, of_loss.w, of_loss.duals, per_example))

    def dual_view(self, outcome: SolveResult) -> DualView:
        assert outcome.products is not None
        return loss_only_view(self.problem.loss_only, outcome.products)


def _with_spec_strengths(problem: Boosting, spec: Spec) -> Boosting:
    strengths = boosting_strengths(spec)
    assert strengths is not None
    return problem.at_strengths(*strengths)
