"""Linear models: the problem is a sum of terms, and every coefficient is written out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, SparseMatrix, total
from convexlearn.certificate.few_duals import PLACES, can_be_rebuilt, rebuilt
from convexlearn.certificate.gap import certify
from convexlearn.certificate.residuals import NOTE
from convexlearn.compiler.capabilities import CurvatureTerms, DualView, LocalForm
from convexlearn.compiler.description import program_size
from convexlearn.compiler.family import CompiledTask, ExplicitTask, Family, Recertified
from convexlearn.compiler.forms import why_no_representer
from convexlearn.compiler.formulation import formulate, formulate_on
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.iterates import named_arrays, solution_in
from convexlearn.compiler.outcome import SolveResult, duals_by_origin, duals_by_term
from convexlearn.compiler.strengths import (
    PathStart,
    Scales,
    charges_of,
    scales_from_sizes,
    spread_of_price,
    with_strength,
)
from convexlearn.compiler.task import DataSplit, EncodedRows, Task, prepare_task, threaded_shape
from convexlearn.errors import UnboundedError
from convexlearn.families.linear.diagnosis.checks import check_solvable, has_minimiser
from convexlearn.families.linear.diagnosis.warnings import (
    identification_warnings,
    unresolved_warnings,
)
from convexlearn.families.linear.predictor import LinearPredictor
from convexlearn.families.linear.strengths import at_strength
from convexlearn.features.columns import Columns
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.fitted import Features
from convexlearn.features.per_output import Contrasts
from convexlearn.functions.conic import Need
from convexlearn.model.state import ModelState
from convexlearn.problem.custom import (
    CONE_MULTIPLIERS,
    cone_multipliers_of,
    has_custom,
    has_negative,
    with_cone_multipliers,
)
from convexlearn.problem.penalty_path import with_penalties
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.solvers import preferences
from convexlearn.solvers.attempts import ExplicitSearch, first_attempt, prepare
from convexlearn.solvers.base import ProblemSolver, RouteSummary, Solver, Unavailable
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import KERNEL_SOLVERS
from convexlearn.solvers.search import Incumbent, WarmStart
from convexlearn.spec.spec import Spec

# A scaled coefficient below this fraction of the scores' unit is rounding error.
_ROUNDING = 1e-14


@dataclass(frozen=True, kw_only=True)
class LinearStart(WarmStart[Solution]):
    """A start with the coordinates that it is in, since those may change along a path."""

    coordinates: Coordinates


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearFamily(Family[Problem, Solution], ExplicitSearch):
    """A linear model, which the solvers of the explicit form take as it is."""

    runs_on_dask = True

    # On a path, the regularizer that varies and the task as it was last formulated.
    _path_base: tuple[int, Self] | None = field(default=None, repr=False)

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        return cls.on_task(prepare_task(spec, data, takes_codes=True))

    @classmethod
    def on_task(cls, task: Task) -> Self:
        """Pose a task's loss and penalties on its own features."""
        rows = task.samples["train"]
        with parallel.threads(*threaded_shape(task.schema, rows.inputs)):
            problem, coordinates = formulate(
                task.spec, task.schema, rows, task.features, task.training.table
            )
        return cls(**task.task_fields(), problem=problem, coordinates=coordinates)

    def on_rows(self, training: Dataset, sample: EncodedRows) -> Self:
        return self.on_task(replace(self, training=training, samples={"train": sample}))

    def design_and_coefficients(self, model: ModelState) -> tuple[Any, Array]:
        return self.samples["train"].inputs.matrix, model.affine.dense_coef()

    def curvature_terms(self) -> CurvatureTerms:
        return CurvatureTerms(self.problem)

    def local_form(self, model: ModelState, max_coefficients: int) -> LocalForm:
        minimiser = self.coordinates.from_user(model.affine.dense_coef(), model.intercept)
        duals = duals_by_term(self.problem, model.duals)[len(self.problem.blocks) :]
        return LocalForm(self, self.problem, minimiser, duals)

    @property
    def needs(self) -> frozenset[Need] | None:
        return self.problem.needs

    def as_problem(self) -> ExplicitTask:
        return self

    @property
    def explicit(self) -> ExplicitTask | None:
        return self

    def solvers(self) -> list[Solver[Problem, Solution]]:
        objection = why_no_representer(self.spec)
        reason = f"there is no kernel form, as {objection[0]}" if objection else "it needs `l2`"
        return [Unavailable(name, reason) for name in KERNEL_SOLVERS]

    def route_through(self, solver: ProblemSolver) -> Solver[Problem, Solution]:
        return solver.remembering()

    def preferred_routes(self, is_on_path: bool) -> Sequence[Solver[Problem, Solution]]:
        return preferences.preferred_routes(self.problem, self.spec, is_on_path)

    def why_unsupported(self, solver: Solver[Problem, Solution]) -> str | None:
        return preferences.why_unsupported(solver, self.problem)

    @cached_property
    def prepared(self) -> Rewritten:
        if self._path_base is None:
            return prepare(self.problem)
        base = self._path_base[1]
        if base.prepared.problem is base.problem:
            return Rewritten(self.problem)
        # The rewrites depend on the operators alone, which are the same at every strength.
        pairs = zip(base.prepared.problem.penalties, self.problem.penalties, strict=True)
        penalties = tuple(replace(old, function=new.function) for old, new in pairs)
        return replace(base.prepared, problem=with_penalties(base.prepared.problem, penalties))

    @cached_property
    def _behind_mixed_kinks(self) -> Indices | None:
        """The variables whose penalty has its kinks behind a change of basis, if there are any."""
        is_mixed = self.features.have_mixed_kinks
        if not is_mixed.any():
            return None
        return self.coordinates.places()[np.flatnonzero(is_mixed)].ravel()

    def as_returned(self, w: Array) -> Array:
        if (mixed := self._behind_mixed_kinks) is not None:
            # No solver can hit such kinks exactly.
            w = w.copy()
            w[mixed[abs(w[mixed]) < _ROUNDING * self.problem.score_unit]] = 0.0
        return self.coordinates.from_user(*self.coordinates.to_user(w))

    def check_minimiser(self, budget: Budget) -> bool:
        # The check is far cheaper with a solver's duals, so `diagnose` makes it.
        return False

    def carried(self, start: WarmStart[Solution]) -> WarmStart[Solution]:
        point = start.point
        if isinstance(start, LinearStart) and start.coordinates is not self.coordinates:
            w = self.coordinates.from_user(*start.coordinates.to_user(point.w))
            point = replace(point, w=w)
        if start.found_by is not None or start.running:
            # It will be certified as it stands.
            point = replace(point, w=self.as_it_stands(Rewritten(self.problem), point).w)
        return replace(start, point=point)

    def diagnose(self, incumbent: Incumbent[Solution]) -> None:
        budget = incumbent.budget
        if incumbent.routes_tried == 1 and not budget.spent and not incumbent.is_proved:
            check_solvable(self, budget)
        if not incumbent.has_minimiser:
            best = incumbent.leader and incumbent.leader.certificate
            incumbent.has_minimiser = has_minimiser(self, best, budget)

    def outcome(
        self, incumbent: Incumbent[Solution], routes: Sequence[Solver[Problem, Solution]]
    ) -> SolveResult:
        point, certificate, _ = incumbent.best
        is_custom = has_custom(self.problem)
        # A term that can be negative may outweigh the others at one strength and not at another.
        always_has_minimiser = incumbent.has_minimiser and not has_negative(self.problem)
        start = LinearStart(
            point, routes=routes, has_minimiser=always_has_minimiser, coordinates=self.coordinates
        )
        coef, intercept = self.coordinates.to_user(point.w)
        return SolveResult(
            certificate,
            incumbent.has_minimiser,
            LinearPredictor(self.spec, self.features, self.schema, intercept, coef),
            self.saved_duals(point),
            incumbent.found_by,
            incumbent.certify_seconds,
            doubts=unresolved_warnings(self, certificate),
            notes=[NOTE] if is_custom else [],
            start=start,
        )

    def saved_duals(self, point: Solution) -> dict[str, Array]:
        """Return the duals that the model keeps, by the spec's keys."""
        duals = duals_by_origin(self.problem, point.duals)
        if (multipliers := cone_multipliers_of(point)) is not None:
            duals[CONE_MULTIPLIERS] = multipliers
        return duals

    def caveats(self, outcome: SolveResult) -> list[str]:
        return identification_warnings(self, outcome.certificate)

    def recertify(self, model: ModelState) -> Recertified:
        problem = self.problem
        tolerance = self.spec.solve.tolerance
        w = self.coordinates.from_user(model.affine.dense_coef(), model.intercept)
        duals = duals_by_term(problem, model.duals)
        if PLACES in model.duals and can_be_rebuilt(problem):
            # The model was fitted on a cluster, and keeps the duals of only a few rows.
            duals[: len(problem.blocks)] = rebuilt(problem, w, model.duals)
        point = with_cone_multipliers(w, duals, model.duals.get(CONE_MULTIPLIERS))
        certificate = certify(problem, point, tolerance)
        products = None
        if self.schema.kind != "matrix":
            products = self.samples["train"].inputs.matrix @ model.affine.dense_coef()
        try:
            holds = certificate.proves(tolerance) and has_minimiser(self, certificate, Budget())
        except UnboundedError:
            holds = False
        return Recertified(certificate, holds, products)

    def with_strength(self, index: int, strength: float) -> Self:
        base = self._path_base[1] if self._path_base and self._path_base[0] == index else self
        spec = with_strength(self.spec, index, strength)
        problem = at_strength(base, self.problem, index, spec)
        if problem is not None:
            return replace(self, spec=spec, problem=problem, _path_base=(index, base))
        rows = self.samples["train"]
        problem, coordinates = formulate(
            spec, self.schema, rows, self.features, self.training.table
        )
        return replace(self, spec=spec, problem=problem, coordinates=coordinates, _path_base=None)

    def lambda_max(self, index: int, budget: Budget) -> PathStart:
        from convexlearn.families.linear.lambda_max import linear_lambda_max

        path_start = linear_lambda_max(self, index, budget)
        start = path_start.start
        if start is None or isinstance(start, LinearStart):
            return path_start
        start = LinearStart(start.point, start.found_by, coordinates=self.coordinates)
        return path_start._replace(start=start)

    def scales(self, index: int, vanishes: bool) -> Scales:
        problem = self.problem
        charges = charges_of(self.spec, index, problem.penalties, problem.width)
        lengths = np.sqrt(total(block.operator.column_norms**2 for block in problem.blocks))
        seen = (lengths > 0) & (charges > 0)
        rows = problem.n_rows if problem.per_output is None else problem.per_output.base.shape[0]
        sizes = problem.score_unit * np.sqrt(rows) * charges[seen] / lengths[seen]
        scales = scales_from_sizes(self.spec, index, vanishes, sizes)
        return scales._replace(spread=scales.spread * spread_of_price(self.spec, problem))

    @property
    def rows_per_coefficient(self) -> float:
        return self.problem.n_rows / max(self.problem.width, 1)

    def summarise_route(self, solver: Solver[Problem, Solution]) -> RouteSummary:
        conditioning = "Centre and scale" if self.spec.intercept else "Scale"
        steps = [
            f"{conditioning} the columns for numerical health; the answer is in the original units."
        ]
        if isinstance(self.problem.per_output, Contrasts):
            steps.append("Measure each class's score from that of the row's own class.")
        attempt = first_attempt(self.prepared)
        summary = solver.summary(attempt.problem)
        summary = summary._replace(rewrites=[*steps, *attempt.steps, *summary.rewrites])
        if has_custom(self.problem):
            return summary._replace(rationale=preferences.ONLY_CONIC)
        return summary

    def program_size(self) -> dict[str, int] | None:
        return program_size(self.problem)

    def checkpoint_arrays(self, iterate: Any) -> dict[str, Array]:
        return named_arrays(iterate)

    def resume_from(self, arrays: Mapping[str, Array]) -> WarmStart[Solution] | Array | None:
        return WarmStart(solution_in(arrays, self.problem))

    def dual_view(self, outcome: SolveResult) -> DualView | None:
        return DualView(self.problem, self.problem.penalties)


def on_design(
    task: Task,
    matrix: Array | SparseMatrix,
    name: Callable[[int], str],
    widths: list[int] | None = None,
) -> LinearFamily:
    """Pose a task's loss and penalties on other features, which `name` names by their position.

    `widths` are those of the kernels to select from, if the features are their factors.
    """
    features = Features([Columns(list(map(name, range(matrix.shape[1]))))])
    problem, coordinates = formulate_on(
        task.spec, task.schema, task.samples["train"], matrix, widths
    )
    return replace(on_variables(task, problem, coordinates), features=features)


def on_variables(task: Task, problem: Problem, coordinates: Coordinates) -> LinearFamily:
    """Return an explicit problem that another family has written out, as a linear model."""
    return LinearFamily(**task.task_fields(), problem=problem, coordinates=coordinates)


def why_unsupported_on_design(
    solver: ProblemSolver, task: Task, width: int, widths: list[int] | None = None
) -> str | None:
    """Return why a solver cannot take a task's loss and penalties on features yet to be made.

    That depends on the terms and not on the numbers, so a few columns stand in for them.
    """
    stand_in = np.eye(len(task.samples["train"].y), width)
    return on_design(task, stand_in, str, widths).why_unsupported(solver)
