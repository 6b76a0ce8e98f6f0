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
from convexlearn.families.clipping.certificate import certify_clipped, least_inside
from convexlearn.families.clipping.formulation.checks import check_relaxable
from convexlearn.families.clipping.formulation.design import ScaledDesign, factor_of, linear_design
from convexlearn.families.clipping.formulation.intercept import (
    central_rows,
    least_outside,
    range_for,
    relaxation_of,
)
from convexlearn.families.clipping.formulation.objective import ClippedObjective
from convexlearn.families.clipping.outliers import KEPT, LOSSES, by_row
from convexlearn.families.clipping.predictor import ClippedPredictor
from convexlearn.families.clipping.problem import ClippedRelaxation, InterceptRange
from convexlearn.families.clipping.saved_proof import SavedProof, as_saved
from convexlearn.families.clipping.solvers.conic_form import LiftedObjective, needs_of
from convexlearn.families.clipping.solvers.rounding import Alternation, base_task_on
from convexlearn.families.clipping.solvers.routes import (
    MOST_IN_RESERVE,
    MomentNewton,
    OnCones,
    RelaxedPoint,
    obstacle_to_cones,
    products_in,
    reserving_time,
)
from convexlearn.families.clipping.solvers.slices import sliced
from convexlearn.families.kernel.formulation import fit_kernel
from convexlearn.families.kernel.support import has_support_among
from convexlearn.families.linear.family import LinearFamily, on_variables
from convexlearn.features.columns import Columns
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.fitted import Features
from convexlearn.features.gram import Gram
from convexlearn.functions.conic import NO_CONIC_FORM, Need
from convexlearn.model.result import Relaxation
from convexlearn.model.state import ModelState
from convexlearn.solvers.base import ProblemSolver, RouteSummary, Solver
from convexlearn.solvers.budget import Budget, SolverInfo
from convexlearn.solvers.planner import plan
from convexlearn.solvers.registry import SOLVERS
from convexlearn.solvers.search import Incumbent, WarmStart, search
from convexlearn.spec.spec import Spec, error_in

_ROUNDED_SLICES = 3


class _LocalFits(NamedTuple):
    """What is known before the relaxation is solved: local fits, and the range that they give."""

    problem: ClippedRelaxation
    alternation: Alternation
    central: Mask
    limits: InterceptRange | None
    seconds_to_round: float = 0.0


def _local_fits(clipped: ClippedObjective, design: ScaledDesign, budget: Budget) -> _LocalFits:
    """Search locally, and pose the relaxation on the intercept's range that the best fit gives.

    The search uses only starts that draw nothing at random.
    """
    alternation = Alternation(clipped, budget)
    central = central_rows(design.matrix, clipped.weight)
    alternation.improve(alternation.first_starts(central))
    known = min(alternation.best.scored, clipped.constant, key=lambda each: each.objective)
    problem = relaxation_of(clipped, design.matrix, central, None, known.objective)
    limits = None
    if clipped.task.spec.intercept:
        limits = range_for(clipped, design.matrix, central, known, problem.size(known.objective))
        problem = relaxation_of(clipped, design.matrix, central, limits, known.objective)
    return _LocalFits(problem, alternation, central, limits)


def _floor(clipped: ClippedObjective, kept: Mask, refit: Certificate) -> float:
    """Return a lower bound from a refit, which is zero unless that keeps all the rows.

    A model either pays the cap for some row, or costs no less than the fit to all rows.
    """
    return min(clipped.least_cap, refit.lower_bound) if kept.all() else 0.0


def _bound(
    clipped: ClippedObjective,
    problem: ClippedRelaxation,
    proof: SavedProof,
    whole: Certificate,
    objective: float,
) -> float:
    """Return a lower bound on the clipped objective of any model, given that of one."""
    inside = least_inside(problem, proof.limits, proof.slices, objective)
    outside = least_outside(clipped, problem, proof.limits)
    return min(max(whole.lower_bound, inside), outside, objective)


def _outline(clipped: ClippedObjective, design: ScaledDesign) -> ClippedRelaxation:
    """Return a relaxation of the right shape, which needs no fit."""
    limits = InterceptRange(0.0, 1.0, 0.0, 1.0) if clipped.task.spec.intercept else None
    return relaxation_of(clipped, design.matrix, clipped.weight > 0, limits, 1.0)


def _design_of(clipped: ClippedObjective, factor: ScaledDesign | None) -> ScaledDesign:
    if factor is None:
        return linear_design(clipped.task)
    return factor.over(math.sqrt(clipped.strengths[0]))


@dataclass(frozen=True, kw_only=True, eq=False)
class ClippingFamily(Family[ClippedRelaxation, RelaxedPoint]):
    """The relaxation of a clipped loss, from which a convex fit to the kept rows is rounded.

    The intercept's range rests on local fits. So until `solve` has made those, `problem` has only
    the right shape.
    """

    clipped: ClippedObjective
    design: ScaledDesign
    # The kernel on the training rows, and its factor, which serve at every strength.
    gram: Gram | None
    factor: ScaledDesign | None
    # The local fits, while it is being solved.
    local_fits: _LocalFits | None = None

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
        clipped = ClippedObjective(task, gram)
        with np.errstate(all="ignore"):
            design = _design_of(clipped, factor)
            problem = _outline(clipped, design)
        return cls(
            **task.task_fields(),
            problem=problem,
            coordinates=Coordinates(np.zeros(0), np.zeros(0), False, 0.0),
            clipped=clipped,
            design=design,
            gram=gram,
            factor=factor,
        )

    @property
    def needs(self) -> frozenset[Need] | None:
        return needs_of(self.problem.rows.function)

    def as_problem(self) -> ExplicitTask:
        clipped = self.clipped
        has_intercept = self.spec.intercept
        if self.needs is None:
            raise error_in(self.spec, f"This loss {NO_CONIC_FORM}.", "loss")
        width = len(clipped.strengths) if self.gram is None else self.design.matrix.shape[1]
        if reason := obstacle_to_cones(len(clipped.weight), width + has_intercept):
            message = f"The relaxation cannot be written out: {reason}. Use fewer rows or features."
            raise error_in(self.spec, message, "loss")
        design = linear_design(self, written_out=True) if self.gram is None else self.design
        with np.errstate(all="ignore"):
            problem, _, central, limits, _ = _local_fits(clipped, design, Budget())
        lifted = LiftedObjective(problem)
        root = np.sqrt(clipped.strengths) * np.ones(width)
        centre: Array = np.average(design.matrix[central], axis=0, weights=clipped.weight[central])
        scale = root * lifted.unit / lifted.sizes[:width]
        origin = clipped.origin + (limits.middle if limits else 0.0)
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
        """Search locally, solve the relaxation, and round it."""
        routes = plan(self).routes
        budget.begin("alternation")
        started = clock.now()
        local_fits = _local_fits(self.clipped, self.design, budget)
        # Rounding has about twice as many starts as there were so far.
        local_fits = local_fits._replace(seconds_to_round=2 * (clock.now() - started))
        relaxed = replace(self, problem=local_fits.problem, local_fits=local_fits)
        # The best constant may be optimal as it is.
        constant = WarmStart(relaxed._constant(), SolverInfo(routes[0].name))
        with reserving_time(budget, local_fits.seconds_to_round):
            # One step can take seconds, so none is begun without time for it.
            in_time = [] if budget.spent else routes
            incumbent = search(relaxed, in_time, self.spec.solve.tolerance, budget, constant)
            was_stopped = budget.spent
        outcome = relaxed.outcome(incumbent, routes)
        return replace(outcome, limit="Stopped at the time limit") if was_stopped else outcome

    def _constant(self) -> RelaxedPoint:
        """Return the best constant model as a point of the relaxation."""
        assert self.local_fits is not None
        limits = self.local_fits.limits
        moments, dual = self.problem.zero_point()
        level = self.clipped.constant.scores[0] - (limits.middle if limits else 0.0)
        moments.mean[self.problem.n_features :] = level
        return RelaxedPoint(moments, dual)

    def certify(
        self, point: RelaxedPoint, tolerance: float, seconds: float = math.inf
    ) -> Certified[RelaxedPoint]:
        # The point is rounded the way that the model file will round it.
        moments = as_saved(self.design, point.moments)
        return Certified(point, certify_clipped(self.problem, moments, point.dual))

    def with_duals_of(self, point: RelaxedPoint, other: RelaxedPoint) -> RelaxedPoint:
        # A parabola is held by its slope at the mean score, and the two points' scores differ.
        change = self.problem.X @ (point.moments.mean - other.moments.mean)
        slope = other.dual.slope - other.dual.concavity * change
        return point._replace(dual=other.dual._replace(slope=slope))

    def fallback(self, incumbent: Incumbent[RelaxedPoint]) -> RelaxedPoint | None:
        return self._constant() if incumbent.leader is None else None

    def outcome(
        self,
        incumbent: Incumbent[RelaxedPoint],
        routes: Sequence[Solver[ClippedRelaxation, RelaxedPoint]],
    ) -> SolveResult:
        """Round the relaxation to a fit of the kept rows, and bound the clipped objective."""
        assert self.local_fits is not None
        clipped = self.clipped
        budget = incumbent.budget

        problem, alternation, central, limits, seconds_to_round = self.local_fits
        (point, dual), certificate, _ = incumbent.best
        alternation.improve(alternation.roundings(problem, point, self.spec.seed))
        known = alternation.best
        least = max(certificate.lower_bound, _floor(clipped, known.kept, known.outcome.certificate))
        with reserving_time(budget, seconds_to_round):
            slices = sliced(problem, limits, least, known.scored.objective, budget)
        alternation.improve(
            kept
            for each in slices[:_ROUNDED_SLICES]
            for kept in alternation.roundings(each.of(problem), each.point, None)
        )
        best = alternation.settled()
        proof = SavedProof(point, dual, central, limits, slices)
        rounded = best.scored.objective
        floor = min(_floor(clipped, best.kept, best.outcome.certificate), rounded)
        bound = max(_bound(clipped, problem, proof, certificate, rounded), floor)
        gap = (rounded - bound) / problem.size(rounded)
        rho = problem.envelope(point).kept
        arrays = proof.arrays(self.design)
        arrays |= by_row(self.training.table, best.kept, rho, clipped.losses(best.scored.scores))
        cautions = messages.cautions(clipped, best)
        if not best.is_proved:
            refit_gap = best.outcome.certificate.gap
            certificate = replace(certificate, gap=max(certificate.gap, refit_gap))
            cautions.append("The fit to the kept rows is not proved, and its gap counts too.")
        form = "kernel" if self.design.preimage else "primal"
        return replace(
            best.outcome,
            certificate=certificate,
            attained=best.is_proved,
            predictor=ClippedPredictor.over(best.outcome.predictor, arrays),
            duals=best.outcome.duals | arrays,
            found_by=incumbent.found_by._replace(form=form),
            certify_seconds=incumbent.certify_seconds,
            caveats=cautions,
            doubts=cautions + messages.doubts(clipped, best) + best.outcome.doubts,
            notes=[messages.NOTE],
            products=None,
            start=None,
            relaxation=Relaxation("clipped objective", bound, rounded, gap),
        )

    def recertify(self, model: ModelState) -> Recertified:
        """Certify the saved relaxation, and check the model against what it claims.

        The model must be the fit to its kept rows, and reach the rounded objective.
        """
        clipped = self.clipped
        design = self.design
        table = self.training.table
        claimed = model.result.relaxation
        flags = model.duals.get(KEPT, np.zeros(0))
        proof = SavedProof.of(model.duals, design, self.spec.intercept)
        if proof is None or claimed is None or len(flags) != table.n_all_rows:
            return Recertified(certify_clipped(self.problem, *self.problem.zero_point()), False)
        problem = relaxation_of(
            clipped, design.matrix, proof.central, proof.limits, claimed.rounded
        )
        certificate = certify_clipped(problem, proof.point, proof.dual)
        kept = flags[table.positions()] > 0
        refit = _proof_of_refit(model, clipped, kept)
        if refit is None:
            return Recertified(certificate, False)
        scored = clipped.of_model(model.affine)
        model_scores = model.scores_at(model.inputs(table), 0.0) - clipped.origin
        slack = max(self.spec.solve.tolerance, 1e-9) * problem.size(scored.objective)
        bound = _bound(clipped, problem, proof, certificate, scored.objective)
        bound = max(bound, _floor(clipped, kept, refit))
        gap = (claimed.rounded - claimed.bound) / problem.size(claimed.rounded)
        losses = np.minimum(model.duals.get(LOSSES, flags), clipped.loss.cap)
        costs = clipped.loss.clipped(clipped.shift + scored.scores)
        holds = bool(
            np.abs(model_scores - scored.scores).max()
            <= 1e-5 * np.abs(model_scores + clipped.origin).max()
            and abs(scored.objective - claimed.rounded) <= slack
            and max(claimed.bound, certificate.lower_bound) <= bound + slack
            and abs(gap - claimed.gap) <= 1e-6
            and len(losses) == len(flags)
            and clipped.weight @ np.abs(losses[table.positions()] - costs) <= slack
        )
        return Recertified(certificate, holds)

    def with_strength(self, index: int, strength: float) -> Self:
        spec = with_strength(self.spec, index, strength)
        return self._on(replace(self.without_problem(), spec=spec), self.gram, self.factor)

    def lambda_max(self, index: int, budget: Budget) -> PathStart:
        plain = base_task_on(self.clipped, np.arange(self.training.table.n_rows))
        return PathStart(plain.lambda_max(index, budget).strength)

    def describe(self, usual: Statement) -> Statement:
        remark = "and the program is the semidefinite relaxation of this"
        return usual._replace(notation=[*usual.notation, remark])

    def summarise_route(self, solver: Solver[ClippedRelaxation, RelaxedPoint]) -> RouteSummary:
        summary = solver.summary(self.problem)
        is_factored = self.design.preimage is not None
        steps = messages.rewrites_around(
            summary.rewrites, self.problem, is_factored, self.spec.intercept
        )
        return summary._replace(rewrites=steps, form="kernel" if is_factored else "primal")

    def program_size(self) -> dict[str, int] | None:
        return messages.relaxation_size(self.problem)


def _proof_of_refit(model: ModelState, clipped: ClippedObjective, kept: Mask) -> Certificate | None:
    """Return the proof that the model is optimal for the base loss on these rows, if it is."""
    if not kept.any():
        return None
    task = base_task_on(clipped, np.flatnonzero(kept))
    if model.predictor.expansion is not None and not has_support_among(task, model):
        return None
    certificate = task.recertify(model).certificate
    return certificate if certificate.proves(task.spec.solve.tolerance) else None
