"""Solving and verifying a problem whose rows stay with the workers, by the usual search."""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TYPE_CHECKING, NoReturn

from convexlearn.arrays import Array
from convexlearn.certificate.dual import feasible_dual
from convexlearn.certificate.existence import surely_attained
from convexlearn.certificate.gap import Certificate, certify
from convexlearn.compiler.description import Route
from convexlearn.compiler.family import Bespoke
from convexlearn.compiler.formulation import Coefficients, penalty_parts
from convexlearn.compiler.outcome import Outcome, duals_by_origin, duals_by_term
from convexlearn.compiler.task import Task
from convexlearn.distributed.fitting.few_duals import MOST_KEPT, PLACES, VALUES, exceptions, rebuilt
from convexlearn.distributed.parts.refusals import refusal
from convexlearn.errors import UnboundedError, dotted, listing
from convexlearn.families.linear.diagnosis.separation import is_attained
from convexlearn.families.linear.family import LinearState, unresolved_warnings
from convexlearn.families.linear.lambda_max import of_linear
from convexlearn.families.linear.solving import run_routes, search_for
from convexlearn.families.linear.strengths import with_penalties
from convexlearn.families.linear.threshold import Largest
from convexlearn.functions.conic import Need
from convexlearn.model.record import Record
from convexlearn.problem.terms import Problem, Solution
from convexlearn.remote import Crew
from convexlearn.solvers.attempts import prepare
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.planner import Plan
from convexlearn.solvers.preferences import on_parts
from convexlearn.solvers.registry import ON_PARTS, SOLVERS
from convexlearn.spec.spec import Spec, error_in

if TYPE_CHECKING:
    from convexlearn.compiler.description import Statement


def routes_for(spec: Spec, problem: Problem) -> list[Solver]:
    name, form = spec.solve.solver.lower(), spec.solve.form
    if name not in ("auto", "native", *ON_PARTS):
        reason = f"only {listing(ON_PARTS)} work from sums over the rows"
        raise refusal(spec, reason, "solve", "solver", instead="Use `auto`")
    if name in ON_PARTS and (why := SOLVERS[name].obstacle(problem)):
        raise refusal(spec, f"for {name}, {why}", "solve", "solver", instead="Use `auto`")
    if not (solvers := [SOLVERS[name]] if name in ON_PARTS else on_parts(problem)):
        general = (SOLVERS["newton"], SOLVERS["interior_point"])
        reasons = "; ".join(f"for {each.name}, {each.obstacle(problem)}" for each in general)
        instead = "Use a smooth loss, such as `huber`, `logistic` or `softmax`"
        raise refusal(spec, reasons, "loss", instead=instead)
    routes = [able for solver in solvers if (able := solver.in_form(form))]
    if not routes or form == "kernel":
        reason = f"its solvers have no {form} form of this problem"
        raise refusal(spec, reason, "solve", "form", instead="Use `auto`")
    return routes


@dataclass(frozen=True)
class Parted(Bespoke):
    problem: Problem
    crew: Crew

    @property
    def needs(self) -> frozenset[Need] | None:
        return self.problem.needs

    def outcome(self, task: Task, budget: Budget, start: LinearState | None) -> Outcome:
        """A checkpoint holds the point alone, since the rows' duals cannot be had here."""
        problem, plain = self.problem, replace(task, posed=self.problem)
        w, begin = budget.resumed, start and start.solution
        if w is not None and w.shape == (problem.width,):
            begin = self._point(w, {})
        search = search_for(plain, task.spec.solve.tolerance, budget, begin)
        if start and start.finder:
            search.adopt(start.solution, start.finder)
        with budget.keeping(attrgetter("w")):
            routes = Plan([] if search.proved else routes_for(task.spec, problem), "")
            attained = run_routes(plain, search, planned=routes)
        best = search.conclude()
        attained = attained or is_attained(plain, best.solution.duals, budget)
        w, (alpha, *others) = best.solution.w, best.solution.duals
        duals = duals_by_origin(replace(problem, blocks=()), others)
        duals[PLACES], duals[VALUES] = exceptions(problem, w, alpha)
        crowded = (
            f"Over {MOST_KEPT:,} rows lie at a kink of the loss, and the model keeps the duals of "
            "only so many. `verify` may find a wider gap."
        )
        return Outcome(
            best,
            attained,
            *task.coordinates.to_user(w),
            duals,
            search.finder,
            search.certify_seconds,
            doubts=unresolved_warnings(task, best),
            notes=[crowded] * (len(duals[PLACES]) == MOST_KEPT),
            state=LinearState(best.solution, task.coordinates),
        )

    def recertify(self, model: Record, task: Task) -> tuple[Certificate, bool]:
        w = task.coordinates.from_user(model.dense_coef(), model.intercept)
        problem, tolerance = self.problem, task.spec.solve.tolerance
        point = self._point(w, model.duals)
        found, turned = certify(problem, point, tolerance), prepare(problem)
        if not found.proves(tolerance) and turned.problem is not problem:
            # Slopes are only near a feasible dual, which nearly dependent columns would hide.
            duals = feasible_dual(turned.problem, point.duals, found.objective)
            found = certify(problem, Solution(w, duals or point.duals), tolerance)
        if not found.proves(tolerance):
            return found, False
        if surely_attained(turned.problem, found.solution.duals):
            return found, True
        try:
            return found, is_attained(task, found.solution.duals, Budget(), self.problem)
        except UnboundedError:
            return found, False

    def _point(self, w: Array, saved: dict[str, Array]) -> Solution:
        others = {origin: each for origin, each in saved.items() if origin != "loss"}
        own = rebuilt(self.problem, w, saved)
        return Solution(w, own + duals_by_term(self.problem, others)[1:])

    def route(self, task: Task) -> Route:
        first, *reserve = routes_for(task.spec, self.problem)
        steps = [
            "Scale the columns for numerical health; the answer is in the original units.",
            "Leave the rows with the workers, which send only sums over them.",
            *first.rewrite(self.problem).steps,
        ]
        others = dict.fromkeys(SOLVERS, "it would need the rows in one place")
        for name in ON_PARTS:
            others[name] = SOLVERS[name].obstacle(self.problem) or "another route suits it better"
        others |= {solver.name: "it is kept in reserve" for solver in reserve}
        del others[first.name]
        return Route(steps, None, first.name, first.forms[0], first.merit, others)

    def statement(self, task: Task, usual: Statement) -> Statement:
        return usual

    def rows_in(self, task: Task) -> int:
        return self.problem.n_rows // max(task.head.n_outputs - 1, 1)

    def written_out(self, task: Task) -> NoReturn:
        message = (
            "A program holds every row, and these stay with the workers. Use `engine: memory`."
        )
        raise error_in(task.spec, message, "solve", "engine")

    def restated(self, task: Task) -> Task:
        spec, seen = task.spec, Coefficients(task.features, task.head.n_outputs)
        functions = {
            dotted(("regularizer", j)): iter(penalty_parts(spec, "regularizer", j, seen))
            for j in range(len(spec.regularizer))
            if spec.regularizer[j].strength
        }
        penalties = tuple(
            replace(t, function=next(functions[t.origin]).function) if t.origin in functions else t
            for t in self.problem.penalties
        )
        return replace(task, posed=replace(self, problem=with_penalties(self.problem, penalties)))

    def largest_strength(self, task: Task, index: int, budget: Budget) -> Largest:
        return of_linear(task, self.problem, index, budget)
