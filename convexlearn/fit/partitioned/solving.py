"""Solving and verifying a problem whose rows stay with the workers, by the usual search."""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.existence import surely_attained
from convexlearn.certificate.few_duals import MOST_KEPT, exceptions, rebuilt
from convexlearn.certificate.gap import Certificate, certify
from convexlearn.fit.bespoke import Bespoke
from convexlearn.fit.infeasibility import check_feasible
from convexlearn.fit.linear import search_for
from convexlearn.fit.outcome import Outcome, duals_by_origin, duals_by_term
from convexlearn.fit.partitioned.refusals import refusal
from convexlearn.fit.routes import Route
from convexlearn.fit.task import Task
from convexlearn.functions.conic import Need
from convexlearn.model.record import Record
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.remote import Crew
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import SOLVERS
from convexlearn.spec.spec import Spec, error_in

if TYPE_CHECKING:
    from convexlearn.fit.explanation import Statement

_ABLE = "newton", "interior_point"
# Under these keys a model keeps what `few_duals` makes of the loss's dual.
_PLACES, _VALUES = "loss.places", "loss.values"


def routes_for(spec: Spec, problem: Problem) -> list[Solver]:
    name, form = spec.solve.solver.lower(), spec.solve.form
    if name not in ("auto", "native", *_ABLE):
        reason = f"only {' and '.join(_ABLE)} need no more than sums over the rows"
        raise refusal(spec, reason, "solve", "solver", instead="Use `auto`")
    solvers = [SOLVERS[each] for each in _ABLE if name in (each, "auto", "native")]
    obstacles = {solver.name: solver.obstacle(problem) for solver in solvers}
    if all(obstacles.values()):
        reasons = "; ".join(f"for {each}, {why}" for each, why in obstacles.items())
        if name in _ABLE:
            raise refusal(spec, reasons, "solve", "solver", instead="Use `auto`")
        instead = "Use a smooth loss, such as `huber`, `logistic` or `softmax`"
        raise refusal(spec, reasons, "loss", instead=instead)
    routes = [able for s in solvers if not obstacles[s.name] and (able := s.in_form(form))]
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

    def outcome(self, task: Task, budget: Budget, start: None) -> Outcome:
        """Its state is the point alone, since the rows' duals cannot be had here."""
        problem, plain = self.problem, replace(task, posed=self.problem)
        w, begin = budget.resumed, None
        if w is not None and w.shape == (problem.width,):
            begin = self._point(w, {})
        search = search_for(plain, task.spec.solve.tolerance, budget, begin, Rewritten)
        for solver in routes_for(task.spec, problem):
            with budget.keeping(attrgetter("w")):
                search.run(solver)
            if search.proved or budget.spent:
                break
            check_feasible(plain, budget)
        best = search.conclude()
        w, (alpha, *others) = best.solution.w, best.solution.duals
        duals = duals_by_origin(replace(problem, blocks=()), others)
        duals[_PLACES], duals[_VALUES] = exceptions(problem, w, alpha)
        attained = surely_attained(problem, best.solution.duals)
        separable = "The data may be separable, and then no minimiser exists. Add a regularizer."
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
            doubts=[separable] * (not attained),
            notes=[crowded] * (len(duals[_PLACES]) == MOST_KEPT),
            state=w,
        )

    def recertify(self, model: Record, task: Task) -> tuple[Certificate, bool]:
        w = task.coordinates.from_user(model.dense_coef(), model.intercept)
        found = certify(self.problem, self._point(w, model.duals), task.spec.solve.tolerance)
        return found, surely_attained(self.problem, found.solution.duals)

    def _point(self, w: Array, saved: dict[str, Array]) -> Solution:
        """A model that was fitted in memory has a dual for every row."""
        problem = self.problem
        places, values = (saved.get(key, np.zeros(0)) for key in (_PLACES, _VALUES))
        if "loss" in saved and not problem.loss.has_gradient and problem.per_output is None:
            places, values = np.arange(len(saved["loss"]), dtype=float), saved["loss"]
        alpha = rebuilt(problem, w, places[: len(values)], values)
        others = {origin: each for origin, each in saved.items() if origin != "loss"}
        return Solution(w, [alpha, *duals_by_term(problem, others)[1:]])

    def route(self, task: Task) -> Route:
        first, *reserve = routes_for(task.spec, self.problem)
        steps = [
            "Scale the columns for numerical health; the answer is in the original units.",
            "Leave the rows with the workers, which send only sums over them.",
            *first.rewrite(self.problem).steps,
        ]
        others = dict.fromkeys(SOLVERS, "it would need the rows in one place")
        for name in _ABLE:
            others[name] = SOLVERS[name].obstacle(self.problem) or "the spec asks for another"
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

    def restated(self, task: Task) -> NoReturn:
        self.largest_strength(task)

    def largest_strength(self, task: Task, *_: Any, **__: Any) -> NoReturn:
        reason = "a fit to parts has one strength"
        raise refusal(task.spec, reason, "regularizer", instead="Solve at each strength")
