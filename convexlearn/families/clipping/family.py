"""A clipped loss's way through: local fits, the relaxation, its rounding, and the proofs."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexlearn import clock
from convexlearn.arrays import Array, Mask
from convexlearn.certificate.gap import Certificate, certify
from convexlearn.compiler.description import Route, Statement
from convexlearn.compiler.family import Bespoke
from convexlearn.compiler.outcome import Outcome, duals_by_term
from convexlearn.compiler.task import Task
from convexlearn.families.clipping import messages as describing
from convexlearn.families.clipping.certificate import certify_clipped
from convexlearn.families.clipping.conic_form import Lifted, needs_of
from convexlearn.families.clipping.design import Design, factor_of, linear_design
from convexlearn.families.clipping.intercept import (
    Range,
    central_rows,
    least_outside,
    posed,
    range_for,
)
from convexlearn.families.clipping.outliers import KEPT, LOSSES, by_row
from convexlearn.families.clipping.problem import Clipped
from convexlearn.families.clipping.rounding import Alternation, Rows
from convexlearn.families.clipping.slices import least_inside, sliced
from convexlearn.families.clipping.solvers import (
    obstacle_to_cones,
    routes_for,
    solve_relaxation,
    sparing,
)
from convexlearn.families.clipping.witness import Witness, as_saved
from convexlearn.families.kernel.family import recertify_kernel
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.families.linear.lambda_max import largest_strength
from convexlearn.families.linear.threshold import Largest
from convexlearn.features.columns import Columns
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.fitted import Features
from convexlearn.features.gram import Gram
from convexlearn.functions.base import Function
from convexlearn.functions.conic import Need
from convexlearn.model.record import Record
from convexlearn.model.relaxation import Relaxation
from convexlearn.problem.terms import Solution
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import error_in

_ROUNDED_SLICES = 3


class _Prepared(NamedTuple):
    problem: Clipped
    search: Alternation
    central: Mask
    limits: Range | None


def _prepared(rows: Rows, design: Design, budget: Budget) -> _Prepared:
    """The intercept's range rests on a model, which comes from starts that draw nothing."""
    search, central = Alternation(rows, budget), central_rows(design.matrix, rows.weight)
    search.improve(search.first_starts(central))
    known = min(search.best.scored, rows.constant, key=lambda each: each.objective)
    problem, limits = posed(rows, design.matrix, central, None, known.objective), None
    if rows.task.spec.intercept:
        limits = range_for(rows, design.matrix, central, known, problem.size(known.objective))
        problem = posed(rows, design.matrix, central, limits, known.objective)
    return _Prepared(problem, search, central, limits)


def _floor(rows: Rows, kept: Mask, refit: Certificate) -> float:
    """A model either pays the cap for some row, or costs no less than the fit to all rows."""
    return min(rows.least_cap, refit.lower_bound) if kept.all() else 0.0


def _bound(
    rows: Rows, problem: Clipped, witness: Witness, whole: Certificate, objective: float
) -> float:
    """On the clipped objective of any model, given that of one."""
    inside = least_inside(problem, witness.limits, witness.slices, objective)
    outside = least_outside(rows, problem, witness.limits)
    return min(max(whole.lower_bound, inside), outside, objective)


def _outline(rows: Rows, design: Design) -> Clipped:
    """A problem of the right shape, with no fit."""
    limits = Range(0.0, 1.0, 0.0, 1.0) if rows.task.spec.intercept else None
    return posed(rows, design.matrix, rows.weight > 0, limits, 1.0)


@dataclass(frozen=True, eq=False)
class Relaxed(Bespoke):
    gram: Gram | None
    # The base loss, on some of the rows.
    loss: Function
    # The kernel's factor once it is made, which serves at every strength.
    _factor: list[Design] = field(default_factory=list)

    @property
    def needs(self) -> frozenset[Need] | None:
        return needs_of(self.loss)

    def _design(self, rows: Rows, written_out: bool = False) -> Design:
        if self.gram is None:
            return linear_design(rows.task, written_out)
        self._factor[:] = self._factor or [factor_of(rows.task, self.gram)]
        return self._factor[0].over(math.sqrt(rows.strengths[0]))

    def outcome(self, task: Task, budget: Budget, start: Any) -> Outcome:
        spec, rows = task.spec, Rows(task, self.gram)
        design, tolerance = self._design(rows), spec.solve.tolerance
        routes = routes_for(spec, _outline(rows, design))
        budget.begin("alternation")
        started = clock.now()
        problem, search, central, limits = _prepared(rows, design, budget)
        # Rounding has about twice as many starts as there were so far.
        for_rounding = 2 * (clock.now() - started)
        level = rows.constant.scores[0] - (limits.middle if limits else 0.0)
        with sparing(budget, for_rounding):
            certificate, point, dual, finder, seconds = solve_relaxation(
                problem, routes, tolerance, budget, level, partial(as_saved, design)
            )
            was_stopped = budget.spent
        search.improve(search.roundings(problem, point, spec.seed))
        known = search.best.scored.objective
        floor = _floor(rows, search.best.kept, search.best.outcome.certificate)
        with sparing(budget, for_rounding):
            slices = sliced(problem, limits, max(certificate.lower_bound, floor), known, budget)
        search.improve(
            kept
            for each in slices[:_ROUNDED_SLICES]
            for kept in search.roundings(each.of(problem), each.point, None)
        )
        best, witness = search.settled(), Witness(point, dual, central, limits, slices)
        rounded, doubts = best.scored.objective, describing.cautions(rows, best)
        floor = min(_floor(rows, best.kept, best.outcome.certificate), rounded)
        bound = max(_bound(rows, problem, witness, certificate, rounded), floor)
        relaxation = Relaxation(
            "clipped objective", bound, rounded, (rounded - bound) / problem.size(rounded)
        )
        arrays = witness.arrays(design)
        rho, losses = problem.envelope(point).kept, rows.losses(best.scored.scores)
        arrays |= by_row(task.training.table, best.kept, rho, losses)
        if not best.is_proved:
            certificate = replace(
                certificate, gap=max(certificate.gap, best.outcome.certificate.gap)
            )
            doubts.append("The fit to the kept rows is not proved, and its gap counts too.")
        return replace(
            best.outcome,
            certificate=certificate,
            attained=best.is_proved,
            duals=best.outcome.duals | arrays,
            finder=finder._replace(form="kernel" if design.preimage else "primal"),
            certify_seconds=seconds,
            caveats=doubts,
            doubts=doubts + describing.doubts(rows, best) + best.outcome.doubts,
            limit="Stopped at the time limit" if was_stopped else best.outcome.limit,
            notes=[describing.NOTE],
            products=None,
            state=None,
            relaxation=relaxation,
        )

    def recertify(self, model: Record, task: Task) -> tuple[Certificate, bool]:
        """The model must be the fit to its kept rows, and reach the objective that it claims."""
        rows, table, claimed = Rows(task, self.gram), task.training.table, model.result.relaxation
        design, flags = self._design(rows), model.duals.get(KEPT, np.zeros(0))
        witness = Witness.of(model.duals, design, task.spec.intercept)
        if witness is None or claimed is None or len(flags) != table.n_all_rows:
            problem = _outline(rows, design)
            return certify_clipped(problem, *problem.nothing()), False
        problem = posed(rows, design.matrix, witness.central, witness.limits, claimed.rounded)
        found = certify_clipped(problem, witness.point, witness.dual)
        if (refit := _proof_of_refit(model, rows, kept := flags[table.positions()] > 0)) is None:
            return found, False
        scored = rows.of_model(model.dense_coef(), float(model.intercept), model.machine)
        own = model.scores_at(model.inputs(table), 0.0) - rows.origin
        slack = max(task.spec.solve.tolerance, 1e-9) * problem.size(scored.objective)
        bound = _bound(rows, problem, witness, found, scored.objective)
        bound = max(bound, _floor(rows, kept, refit))
        gap = (claimed.rounded - claimed.bound) / problem.size(claimed.rounded)
        losses = np.minimum(model.duals.get(LOSSES, flags), rows.loss.cap)
        costs = rows.loss.clipped(rows.shift + scored.scores)
        return found, bool(
            np.abs(own - scored.scores).max() <= 1e-5 * np.abs(own + rows.origin).max()
            and abs(scored.objective - claimed.rounded) <= slack
            and max(claimed.bound, found.lower_bound) <= bound + slack
            and abs(gap - claimed.gap) <= 1e-6
            and len(losses) == len(flags)
            and rows.weight @ np.abs(losses[table.positions()] - costs) <= slack
        )

    def route(self, task: Task) -> Route:
        design = self._design(rows := Rows(task, self.gram))
        return describing.route_of(task, _outline(rows, design), design.preimage is not None)

    def statement(self, task: Task, usual: Statement) -> Statement:
        said = "and the program is the semidefinite relaxation of this"
        return usual._replace(notation=[*usual.notation, said])

    def written_out(self, task: Task) -> Task:
        rows, has_intercept = Rows(task, self.gram), task.spec.intercept
        if self.needs is None:
            message = "A loss that is given by Python functions has no conic form."
            raise error_in(task.spec, message, "loss")
        width = len(rows.strengths) if self.gram is None else self._design(rows).matrix.shape[1]
        if reason := obstacle_to_cones(len(rows.weight), width + has_intercept):
            message = f"The relaxation cannot be written out: {reason}. Use fewer rows or features."
            raise error_in(task.spec, message, "loss")
        design = self._design(rows, written_out=True)
        with np.errstate(all="ignore"):
            problem, _, central, limits = _prepared(rows, design, Budget())
        lifted, root = Lifted(problem), np.sqrt(rows.strengths) * np.ones(width)
        centre: Array = np.average(design.matrix[central], axis=0, weights=rows.weight[central])
        scale = root * lifted.unit / lifted.sizes[:width]
        origin = rows.origin + (limits.middle if limits else 0.0)
        coordinates = Coordinates(centre * root * has_intercept, scale, has_intercept, origin)
        if self.gram is not None:
            names = [f"kernel feature {j + 1}" for j in range(width)]
            task = replace(task, features=Features([Columns(names)]))
        return replace(task, posed=lifted.as_problem(), coordinates=coordinates)

    def restated(self, task: Task) -> Task:
        return task

    def largest_strength(self, task: Task, index: int, budget: Budget) -> Largest:
        plain = Rows(task, self.gram).on(np.arange(task.training.table.n_rows))
        return Largest(largest_strength(plain, index, budget).strength)


def _proof_of_refit(model: Record, rows: Rows, kept: Mask) -> Certificate | None:
    """That the model is optimal for the base loss on these rows, if it is."""
    if not kept.any():
        return None
    task = rows.on(np.flatnonzero(kept))
    tolerance = task.spec.solve.tolerance
    if isinstance(task.posed, KernelProblem):
        assert model.machine is not None
        if not np.isin(model.machine.support.rows, task.samples["train"].inputs.matrix.rows).all():
            return None
        found = recertify_kernel(model, task, task.posed)[0].certificate
    else:
        w = task.coordinates.from_user(model.dense_coef(), model.intercept)
        point = Solution(w, duals_by_term(task.problem, model.duals))
        found = certify(task.problem, point, tolerance)
    return found if found.proves(tolerance) else None
