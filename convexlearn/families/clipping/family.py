"""A clipped loss: local fits, the semidefinite relaxation, its rounding, and the proofs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from convexlearn import clock
from convexlearn.arrays import Array, Mask
from convexlearn.certificate.gap import Certificate, Certified
from convexlearn.compiler.description import Statement
from convexlearn.compiler.family import CompiledTask, ExplicitTask, Family, Recertified
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.strengths import PathStart, with_strength
from convexlearn.compiler.task import DataSplit, Task, prepare_task
from convexlearn.families.clipping import messages
from convexlearn.families.clipping.certificate import certify_clipped
from convexlearn.families.clipping.formulation.checks import check_relaxable
from convexlearn.families.clipping.formulation.design import ScaledDesign, factor_of, linear_design
from convexlearn.families.clipping.formulation.intercept import (
    InterceptRange,
    central_rows,
    least_outside,
    posed,
    range_for,
)
from convexlearn.families.clipping.outliers import KEPT, LOSSES, by_row
from convexlearn.families.clipping.problem import ClippedRelaxation
from convexlearn.families.clipping.solvers.conic_form import Lifted, needs_of
from convexlearn.families.clipping.solvers.rounding import Alternation, ClippedObjective
from convexlearn.families.clipping.solvers.routes import (
    MOST_IN_RESERVE,
    MomentNewton,
    OnCones,
    RelaxedPoint,
    obstacle_to_cones,
    products_in,
    sparing,
)
from convexlearn.families.clipping.solvers.slices import least_inside, sliced
from convexlearn.families.clipping.witness import Witness, as_saved
from convexlearn.families.kernel.formulation import fit_kernel
from convexlearn.families.kernel.support import has_support_among
from convexlearn.families.linear.family import LinearFamily, on_variables
from convexlearn.features.columns import Columns
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.fitted import Features
from convexlearn.features.gram import Gram
from convexlearn.functions.conic import Need
from convexlearn.model.relaxation import Relaxation
from convexlearn.model.state import ModelState
from convexlearn.solvers.base import ProblemSolver, RouteSummary, Solver
from convexlearn.solvers.budget import Budget, SolverInfo
from convexlearn.solvers.planner import plan
from convexlearn.solvers.registry import SOLVERS
from convexlearn.solvers.search import Incumbent, WarmStart, search
from convexlearn.spec.spec import Spec, error_in

_ROUNDED_SLICES = 3


class _Prepared(NamedTuple):
    problem: ClippedRelaxation
    alternation: Alternation
    central: Mask
    limits: InterceptRange | None
    seconds_to_round: float = 0.0


def _prepared(rows: ClippedObjective, design: ScaledDesign, budget: Budget) -> _Prepared:
    """The intercept's range rests on a model, which comes from starts that draw nothing."""
    alternation = Alternation(rows, budget)
    central = central_rows(design.matrix, rows.weight)
    alternation.improve(alternation.first_starts(central))
    known = min(alternation.best.scored, rows.constant, key=lambda each: each.objective)
    problem = posed(rows, design.matrix, central, None, known.objective)
    limits = None
    if rows.task.spec.intercept:
        limits = range_for(rows, design.matrix, central, known, problem.size(known.objective))
        problem = posed(rows, design.matrix, central, limits, known.objective)
    return _Prepared(problem, alternation, central, limits)


def _floor(rows: ClippedObjective, kept: Mask, refit: Certificate) -> float:
    """A model either pays the cap for some row, or costs no less than the fit to all rows."""
    return min(rows.least_cap, refit.lower_bound) if kept.all() else 0.0


def _bound(
    rows: ClippedObjective,
    problem: ClippedRelaxation,
    witness: Witness,
    whole: Certificate,
    objective: float,
) -> float:
    """On the clipped objective of any model, given that of one."""
    inside = least_inside(problem, witness.limits, witness.slices, objective)
    outside = least_outside(rows, problem, witness.limits)
    return min(max(whole.lower_bound, inside), outside, objective)


def _outline(rows: ClippedObjective, design: ScaledDesign) -> ClippedRelaxation:
    """A problem of the right shape, with no fit."""
    limits = InterceptRange(0.0, 1.0, 0.0, 1.0) if rows.task.spec.intercept else None
    return posed(rows, design.matrix, rows.weight > 0, limits, 1.0)


def _design_of(rows: ClippedObjective, factor: ScaledDesign | None) -> ScaledDesign:
    if factor is None:
        return linear_design(rows.task)
    return factor.over(math.sqrt(rows.strengths[0]))


@dataclass(frozen=True, kw_only=True, eq=False)
class ClippingFamily(Family[ClippedRelaxation, RelaxedPoint]):
    """The relaxation of a clipped loss, from which a convex fit to the kept rows is rounded.

    The intercept's range rests on local fits. So until `solve` has made those, `problem` has only
    the right shape.
    """

    rows: ClippedObjective
    design: ScaledDesign
    # The kernel on the training rows, and its factor, which serve at every strength.
    gram: Gram | None
    factor: ScaledDesign | None
    # The local fits, while it is being solved.
    prepared: _Prepared | None = None

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        task = prepare_task(spec, data)
        gram = None
        is_repaired = False
        if task.kernel is not None:
            fitted = fit_kernel(spec, task.kernel, task.samples["train"], task.training.table)
            task = replace(task, kernel=fitted.kernel)
            gram = fitted.grams[0]
            is_repaired = fitted.kept_space is not None
        elif task.schema.kind == "single":
            # This refuses columns and targets of sizes that no fit could take.
            LinearFamily.on_task(task)
        check_relaxable(task, is_repaired)
        return cls._on(task, gram, None if gram is None else factor_of(task, gram))

    @classmethod
    def _on(cls, task: Task, gram: Gram | None, factor: ScaledDesign | None) -> Self:
        rows = ClippedObjective(task, gram)
        with np.errstate(all="ignore"):
            design = _design_of(rows, factor)
            problem = _outline(rows, design)
        return cls(
            **task.task_fields(),
            problem=problem,
            coordinates=Coordinates(np.zeros(0), np.zeros(0), False, 0.0),
            rows=rows,
            design=design,
            gram=gram,
            factor=factor,
        )

    @property
    def needs(self) -> frozenset[Need] | None:
        return needs_of(self.problem.rows.function)

    def as_problem(self) -> ExplicitTask:
        rows = self.rows
        has_intercept = self.spec.intercept
        if self.needs is None:
            message = "A loss that is given by Python functions has no conic form."
            raise error_in(self.spec, message, "loss")
        width = len(rows.strengths) if self.gram is None else self.design.matrix.shape[1]
        if reason := obstacle_to_cones(len(rows.weight), width + has_intercept):
            message = f"The relaxation cannot be written out: {reason}. Use fewer rows or features."
            raise error_in(self.spec, message, "loss")
        design = linear_design(self, written_out=True) if self.gram is None else self.design
        with np.errstate(all="ignore"):
            problem, _, central, limits, _ = _prepared(rows, design, Budget())
        lifted = Lifted(problem)
        root = np.sqrt(rows.strengths) * np.ones(width)
        centre: Array = np.average(design.matrix[central], axis=0, weights=rows.weight[central])
        scale = root * lifted.unit / lifted.sizes[:width]
        origin = rows.origin + (limits.middle if limits else 0.0)
        coordinates = Coordinates(centre * root * has_intercept, scale, has_intercept, origin)
        task = self
        if self.gram is not None:
            names = [f"kernel feature {j + 1}" for j in range(width)]
            task = replace(task, features=Features([Columns(names)]))
        return on_variables(task, lifted.as_problem(), coordinates)

    def solvers(self) -> list[Solver[ClippedRelaxation, RelaxedPoint]]:
        return [MomentNewton()]

    def route_through(self, solver: ProblemSolver) -> Solver[ClippedRelaxation, RelaxedPoint]:
        return OnCones(solver)

    def preferred_routes(self, is_on_path: bool) -> list[Solver[ClippedRelaxation, RelaxedPoint]]:
        reserve = OnCones(SOLVERS["clarabel"])
        is_small = products_in(*self.problem.X.shape) <= MOST_IN_RESERVE
        if is_small and self.why_unsupported(reserve) is None:
            return [MomentNewton(), reserve]
        return [MomentNewton()]

    def solve(
        self, budget: Budget, start: WarmStart[RelaxedPoint] | None = None, is_on_path: bool = False
    ) -> SolveResult:
        routes = plan(self).routes
        budget.begin("alternation")
        started = clock.now()
        prepared = _prepared(self.rows, self.design, budget)
        # Rounding has about twice as many starts as there were so far.
        prepared = prepared._replace(seconds_to_round=2 * (clock.now() - started))
        relaxed = replace(self, problem=prepared.problem, prepared=prepared)
        # The best constant may be optimal as it is.
        constant = WarmStart(relaxed._constant(), SolverInfo(routes[0].name))
        with sparing(budget, prepared.seconds_to_round):
            incumbent = search(relaxed, routes, self.spec.solve.tolerance, budget, constant)
            budget.limit = "Stopped at the time limit" if budget.spent else ""
        return relaxed.outcome(incumbent, routes)

    def _constant(self) -> RelaxedPoint:
        assert self.prepared is not None
        limits = self.prepared.limits
        moments, dual = self.problem.nothing()
        level = self.rows.constant.scores[0] - (limits.middle if limits else 0.0)
        moments.mean[self.problem.n_features :] = level
        return RelaxedPoint(moments, dual)

    def certify(
        self, point: RelaxedPoint, tolerance: float, seconds: float = math.inf
    ) -> Certified[RelaxedPoint]:
        # The point is rounded the way that the model file will round it.
        moments = as_saved(self.design, point.moments)
        return Certified(point, certify_clipped(self.problem, moments, point.dual))

    def with_duals_of(self, point: RelaxedPoint, other: RelaxedPoint) -> RelaxedPoint:
        return point._replace(dual=other.dual)

    def fallback(self, incumbent: Incumbent[RelaxedPoint]) -> RelaxedPoint | None:
        return self._constant() if incumbent.leader is None else None

    def outcome(
        self,
        incumbent: Incumbent[RelaxedPoint],
        routes: Sequence[Solver[ClippedRelaxation, RelaxedPoint]],
    ) -> SolveResult:
        """Round the relaxation to a fit of the kept rows, and bound the clipped objective."""
        assert self.prepared is not None
        rows = self.rows
        budget = incumbent.budget
        limit = budget.limit
        problem, alternation, central, limits, seconds_to_round = self.prepared
        (point, dual), certificate, _ = incumbent.best
        alternation.improve(alternation.roundings(problem, point, self.spec.seed))
        known = alternation.best
        least = max(certificate.lower_bound, _floor(rows, known.kept, known.outcome.certificate))
        with sparing(budget, seconds_to_round):
            slices = sliced(problem, limits, least, known.scored.objective, budget)
        alternation.improve(
            kept
            for each in slices[:_ROUNDED_SLICES]
            for kept in alternation.roundings(each.of(problem), each.point, None)
        )
        best = alternation.settled()
        witness = Witness(point, dual, central, limits, slices)
        rounded = best.scored.objective
        floor = min(_floor(rows, best.kept, best.outcome.certificate), rounded)
        bound = max(_bound(rows, problem, witness, certificate, rounded), floor)
        gap = (rounded - bound) / problem.size(rounded)
        rho = problem.envelope(point).kept
        arrays = witness.arrays(self.design)
        arrays |= by_row(self.training.table, best.kept, rho, rows.losses(best.scored.scores))
        cautions = messages.cautions(rows, best)
        if not best.is_proved:
            refit_gap = best.outcome.certificate.gap
            certificate = replace(certificate, gap=max(certificate.gap, refit_gap))
            cautions.append("The fit to the kept rows is not proved, and its gap counts too.")
        form = "kernel" if self.design.preimage else "primal"
        return replace(
            best.outcome,
            certificate=certificate,
            attained=best.is_proved,
            duals=best.outcome.duals | arrays,
            found_by=incumbent.found_by._replace(form=form),
            certify_seconds=incumbent.certify_seconds,
            caveats=cautions,
            doubts=cautions + messages.doubts(rows, best) + best.outcome.doubts,
            limit=limit,
            notes=[messages.NOTE],
            products=None,
            start=None,
            relaxation=Relaxation("clipped objective", bound, rounded, gap),
        )

    def recertify(self, model: ModelState) -> Recertified:
        """The model must be the fit to its kept rows, and reach the objective that it claims."""
        rows = self.rows
        design = self.design
        table = self.training.table
        claimed = model.result.relaxation
        flags = model.duals.get(KEPT, np.zeros(0))
        witness = Witness.of(model.duals, design, self.spec.intercept)
        if witness is None or claimed is None or len(flags) != table.n_all_rows:
            return Recertified(certify_clipped(self.problem, *self.problem.nothing()), False)
        problem = posed(rows, design.matrix, witness.central, witness.limits, claimed.rounded)
        found = certify_clipped(problem, witness.point, witness.dual)
        if (refit := _proof_of_refit(model, rows, kept := flags[table.positions()] > 0)) is None:
            return Recertified(found, False)
        scored = rows.of_model(model.dense_coef(), float(model.intercept), model.machine)
        own = model.scores_at(model.inputs(table), 0.0) - rows.origin
        slack = max(self.spec.solve.tolerance, 1e-9) * problem.size(scored.objective)
        bound = _bound(rows, problem, witness, found, scored.objective)
        bound = max(bound, _floor(rows, kept, refit))
        gap = (claimed.rounded - claimed.bound) / problem.size(claimed.rounded)
        losses = np.minimum(model.duals.get(LOSSES, flags), rows.loss.cap)
        costs = rows.loss.clipped(rows.shift + scored.scores)
        holds = bool(
            np.abs(own - scored.scores).max() <= 1e-5 * np.abs(own + rows.origin).max()
            and abs(scored.objective - claimed.rounded) <= slack
            and max(claimed.bound, found.lower_bound) <= bound + slack
            and abs(gap - claimed.gap) <= 1e-6
            and len(losses) == len(flags)
            and rows.weight @ np.abs(losses[table.positions()] - costs) <= slack
        )
        return Recertified(found, holds)

    def with_strength(self, index: int, strength: float) -> Self:
        spec = with_strength(self.spec, index, strength)
        return self._on(replace(self.without_problem(), spec=spec), self.gram, self.factor)

    def lambda_max(self, index: int, budget: Budget) -> PathStart:
        plain = self.rows.on(np.arange(self.training.table.n_rows))
        return PathStart(plain.lambda_max(index, budget).strength)

    def describe(self, usual: Statement) -> Statement:
        said = "and the program is the semidefinite relaxation of this"
        return usual._replace(notation=[*usual.notation, said])

    def summarise_route(self, solver: Solver[ClippedRelaxation, RelaxedPoint]) -> RouteSummary:
        summary = solver.summary(self.problem)
        is_factored = self.design.preimage is not None
        steps = messages.rewrites_around(
            summary.rewrites, self.problem, is_factored, self.spec.intercept
        )
        return summary._replace(rewrites=steps, form="kernel" if is_factored else "primal")

    def program_size(self) -> dict[str, int] | None:
        return messages.relaxation_size(self.problem)


def _proof_of_refit(model: ModelState, rows: ClippedObjective, kept: Mask) -> Certificate | None:
    """Return the proof that the model is optimal for the base loss on these rows, if it is."""
    if not kept.any():
        return None
    task = rows.on(np.flatnonzero(kept))
    if model.machine is not None and not has_support_among(task, model):
        return None
    found = task.recertify(model).certificate
    return found if found.proves(task.spec.solve.tolerance) else None
