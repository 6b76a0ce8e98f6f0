"""Structured outputs: a loss on whole sequences, trees or graphs, known through inference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array
from convexlearn.compiler.capabilities import CurvatureTerms, LocalForm
from convexlearn.compiler.description import Statement
from convexlearn.compiler.family import CompiledTask, ExplicitTask, Family, Recertified
from convexlearn.compiler.inputs.loading import in_order
from convexlearn.compiler.iterates import named_arrays
from convexlearn.compiler.outcome import SolveResult, duals_by_term
from convexlearn.compiler.strengths import (
    PathStart,
    Scales,
    charges_of,
    scales_from_sizes,
    with_strength,
)
from convexlearn.compiler.task import DataSplit, prepare_task
from convexlearn.errors import DataError, UnboundedError, dotted
from convexlearn.families.kernel.formulation import fit_kernel
from convexlearn.families.kernel.predictor import KernelPredictor
from convexlearn.families.kernel.spectrum import spread_of_spectrum
from convexlearn.families.kernel.support import has_support_among, on_all_rows, support_of
from convexlearn.families.linear.family import on_variables
from convexlearn.families.linear.predictor import LinearPredictor
from convexlearn.families.structured import curvature, diagnosis
from convexlearn.families.structured.certificate import certify_structured
from convexlearn.families.structured.description import (
    rewrites_of,
    size_with_messages,
    with_structure,
)
from convexlearn.families.structured.factored import on_factor
from convexlearn.families.structured.formulation import (
    formulate_structured,
    structure_of,
    with_spec_penalties,
)
from convexlearn.families.structured.layouts.base import StructureLayout
from convexlearn.families.structured.layouts.training import fit_layout
from convexlearn.families.structured.message_program import message_program, why_no_conic_form
from convexlearn.families.structured.predictor import StructuredPredictor
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.saved_points import (
    duals_to_save,
    point_in_checkpoint,
    saved_outputs,
)
from convexlearn.families.structured.search import StructuredSearch
from convexlearn.families.structured.solvers import preferences
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.families.structured.solvers.through_messages import ThroughMessages
from convexlearn.families.structured.structures.base import StructuredOutputs
from convexlearn.families.structured.structures.custom import CustomStructure
from convexlearn.families.structured.summed_problem import SummedProblem
from convexlearn.features.columns import Columns
from convexlearn.features.coordinates import StructuredCoordinates
from convexlearn.features.fitted import Features
from convexlearn.features.gram import singular_values
from convexlearn.functions.conic import Need
from convexlearn.model.capabilities import AffinePredictor
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.model.state import ModelState
from convexlearn.problem.penalty_path import times, with_functions
from convexlearn.solvers.base import ProblemSolver, RouteSummary, Solver, Unavailable
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import Incumbent, WarmStart
from convexlearn.spec.spec import Spec, error_in

Route: TypeAlias = Solver[Any, StructuredSolution]


@dataclass(frozen=True, kw_only=True, eq=False)
class SummedFamily(Family[Any, StructuredSolution], StructuredSearch):
    """What needs only sums over the examples, wherever those are held."""

    problem: SummedProblem
    coordinates: StructuredCoordinates
    # How rows become structures and back. The F-measure of plain labels has none.
    layout: StructureLayout | None
    # Where a kernel's negative eigenvalues were set to zero, the eigenvectors that are left.
    kept_space: Array | None = None

    def why_unsupported(self, solver: Route) -> str | None:
        return preferences.why_unsupported(solver, self.problem, self.spec.solve.form)

    def solve(
        self,
        budget: Budget,
        start: WarmStart[StructuredSolution] | None = None,
        is_on_path: bool = False,
    ) -> SolveResult:
        with parallel.team():
            return super().solve(budget, start, is_on_path)

    def check_minimiser(self, budget: Budget) -> bool:
        diagnosis.check_constraints(self, self.problem, budget)
        return diagnosis.has_minimiser(self, self.problem, budget)

    @property
    def has_bound(self) -> bool:
        return self.problem.is_exact

    def outcome(
        self, incumbent: Incumbent[StructuredSolution], routes: Sequence[Route]
    ) -> SolveResult:
        problem = self.problem
        point, certificate, image = incumbent.best
        coef, intercept = self.coordinates.to_user(point.w)
        predictor: AffinePredictor
        KA = None
        if self.kernel is None:
            predictor = LinearPredictor(self.spec, self.features, self.schema, intercept, coef)
        else:
            assert image is not None
            A, KA = (each[: problem.n_coupled].reshape(-1, problem.k) for each in (point.w, image))
            support, A = support_of(A, self.kept_space)
            rows = self.samples["train"].inputs.matrix
            expansion = KernelExpansion.of(self.kernel, rows, support, None, singular_values(A, KA))
            coef = A[support, 0] if self.coordinates.is_single else A[support]
            predictor = KernelPredictor(
                self.spec, self.features, self.schema, intercept, coef, expansion
            )
        if self.layout is not None:
            shared = self.coordinates.shared(point.w)
            predictor = StructuredPredictor.over(predictor, self.layout, shared)
        return SolveResult(
            certificate,
            incumbent.has_minimiser,
            predictor,
            duals_to_save(problem, point),
            incumbent.found_by,
            incumbent.certify_seconds,
            products=KA,
            start=WarmStart(point, routes=routes, has_minimiser=incumbent.has_minimiser),
        )

    def weights_of(self, model: ModelState) -> Array:
        """Return a model's weights as the problem's variables. Raise if it is another problem's."""
        shared = model.affine.shared_weights
        is_same = len(shared) == self.coordinates.n_shared
        if is_same and self.layout is not None:
            is_same = list(self.layout.named(shared)) == list(model.affine.named_shared_weights())
        if not is_same or (model.predictor.expansion and not has_support_among(self, model)):
            raise DataError(
                "The model does not belong to this spec and its data: its pairs, rules or support "
                "vectors are not theirs. Give the spec and the data that it was fitted with."
            )
        has_kernel = model.predictor.expansion is not None
        coef = on_all_rows(self, model) if has_kernel else model.affine.dense_coef()
        return self.coordinates.joined(coef, model.intercept, shared)

    def recertify_with(self, model: ModelState, outputs: StructuredOutputs | None) -> Recertified:
        """Certify a model, with these outputs in its dual point. The products are its image."""
        problem = self.problem
        w = self.weights_of(model)
        duals = duals_by_term(problem.on_cut(w, 0.0, 1.0), model.duals)[1:]
        point = StructuredSolution(w, outputs, model.duals.get("loss"), duals)
        with parallel.team():
            _, certificate, image = certify_structured(problem, point, self.spec.solve.tolerance)
            try:
                holds = problem.is_exact and diagnosis.has_minimiser(self, problem, Budget())
            except UnboundedError:
                holds = False
        return Recertified(certificate, holds, image)

    def differences(self, model: ModelState) -> list[str]:
        predictor = model.predictor
        if self.layout is None or not isinstance(predictor, StructuredPredictor):
            return []
        return [] if self.layout.agrees_with(predictor.layout) else ["outputs"]

    def lambda_max(self, index: int, budget: Budget) -> PathStart:
        from convexlearn.families.structured.lambda_max import structured_lambda_max

        if self.spec.loss.is_constraint:
            return PathStart(0.0)
        return structured_lambda_max(self, index, budget)

    def scales(self, index: int, vanishes: bool) -> Scales:
        problem = self.problem
        if problem.gram is not None:
            return Scales(spread_of_spectrum([problem.gram]))
        # Its scores and columns are of size one.
        charges = charges_of(self.spec, index, problem.penalties, problem.width)
        return scales_from_sizes(self.spec, index, vanishes, charges[charges > 0])


@dataclass(frozen=True, kw_only=True, eq=False)
class StructuredFamily(SummedFamily):
    """A structured problem whose examples are in memory, so that any one can be decoded."""

    runs_on_dask = True

    problem: StructuredProblem

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        layout = None
        if data.kind is None:
            test = data.test and in_order(spec, data.test)
            data = data._replace(training=in_order(spec, data.training), test=test)
            layout = fit_layout(spec, data.training)
        task = prepare_task(spec, data, None if layout is None else layout.schema)
        rows = task.samples["train"]
        gram = None
        kept_space = None
        if task.kernel is not None:
            (gram,), kernel, kept_space = fit_kernel(spec, task.kernel, rows, task.training.table)
            task = replace(task, kernel=kernel)
        structure = structure_of(layout, task.training, rows)
        problem, coordinates = formulate_structured(
            spec, structure, task.training, rows, task.features, task.schema.kind == "single", gram
        )
        return cls(
            **task.task_fields(),
            problem=problem,
            coordinates=coordinates,
            layout=layout,
            kept_space=kept_space,
        )

    @property
    def needs(self) -> frozenset[Need] | None:
        return self.problem.needs

    def curvature_terms(self) -> CurvatureTerms:
        return curvature.curvature_terms(self, self.problem)

    def local_form(self, model: ModelState, max_coefficients: int) -> LocalForm:
        return curvature.local_form(self, self.problem, model)

    def as_problem(self) -> ExplicitTask:
        problem = self.problem
        if reason := why_no_conic_form(problem):
            raise error_in(self.spec, f"This problem cannot be written out: {reason}.", "loss")
        if problem.gram is None:
            return on_variables(self, message_program(problem).problem, self.coordinates)
        problem = on_factor(self.spec, problem).problem
        rank = problem.design.shape[1] - self.spec.intercept
        features = Features([Columns([f"kernel feature {j + 1}" for j in range(rank)])])
        coordinates = replace(self.coordinates, centre=np.zeros(rank), scale=np.ones(rank))
        return on_variables(
            replace(self, features=features), message_program(problem).problem, coordinates
        )

    def solvers(self) -> list[Route]:
        return [*preferences.native_solvers()]

    def route_through(self, solver: ProblemSolver) -> Route:
        if solver.is_native:
            return Unavailable(solver.name, "it has no route for a structured loss")
        return ThroughMessages(solver)

    def preferred_routes(self, is_on_path: bool) -> list[Route]:
        return preferences.in_preferred_order(self.problem, self.spec.solve)

    def diagnose(self, incumbent: Incumbent[StructuredSolution]) -> None:
        if self.problem.kind == "hard" and incumbent.routes_tried == 1 and not incumbent.is_final:
            diagnosis.check_margins(self, self.problem, incumbent.budget)

    def outcome(
        self, incumbent: Incumbent[StructuredSolution], routes: Sequence[Route]
    ) -> SolveResult:
        outcome = super().outcome(incumbent, routes)
        structure = self.problem.structure
        outputs = incumbent.best.point.outputs
        predictor = outcome.predictor
        if isinstance(structure, CustomStructure) and outputs is not None:
            assert isinstance(predictor, StructuredPredictor)
            seen = [structure.seen[part].output for part in outputs.parts.tolist()]
            predictor = replace(predictor, dual_outputs=seen)
        notes = [structure.caveat] if structure.caveat and structure.is_exact else []
        return replace(outcome, notes=notes, predictor=predictor)

    def recertify(self, model: ModelState) -> Recertified:
        recertified = self.recertify_with(model, saved_outputs(model, self.problem))
        if model.predictor.expansion is not None and recertified.products is not None:
            return recertified._replace(products=recertified.products[: self.problem.n_coupled])
        products = self.samples["train"].inputs.matrix @ model.affine.dense_coef()
        return recertified._replace(products=products)

    def with_strength(self, index: int, strength: float) -> Self:
        spec = with_strength(self.spec, index, strength)
        problem = self.problem
        origin = dotted(("regularizer", index))
        factor = strength / self.spec.regularizer[index].strength
        functions = [times(t.function, factor) for t in problem.penalties if t.origin == origin]
        if problem.gram is None and None not in functions:
            problem = replace(
                problem, penalties=with_functions(problem.penalties, origin, functions)
            )
        else:
            problem = with_spec_penalties(
                spec, problem, self.coordinates, self.features, self.training
            )
        return replace(self, spec=spec, problem=problem)

    def describe(self, usual: Statement) -> Statement:
        if self.spec.structure is None:
            return usual
        structure = self.problem.structure
        return with_structure(usual, self.spec.structure, structure.n_examples, structure.n_shared)

    def summarise_route(self, solver: Route) -> RouteSummary:
        assert isinstance(solver, StructuredSolver)
        is_factored = self.needs_factor(solver)
        form = "kernel" if is_factored else solver.forms[0]
        steps = rewrites_of(self.problem, solver, is_factored)
        return RouteSummary(steps, solver.name, form, solver.rationale)

    def program_size(self) -> dict[str, int] | None:
        return size_with_messages(self.problem) if self.problem.structure.has_program else None

    def checkpoint_arrays(self, iterate: Any) -> dict[str, Array]:
        return named_arrays(iterate)

    def resume_from(self, arrays: Mapping[str, Array]) -> WarmStart[StructuredSolution]:
        return WarmStart(point_in_checkpoint(self.problem, arrays))
