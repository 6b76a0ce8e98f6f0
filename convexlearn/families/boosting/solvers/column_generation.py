"""Totally corrective boosting: add the features with the largest edges, and refit them all."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.compiler.family import ExplicitTask
from convexlearn.compiler.outcome import duals_by_origin, duals_by_term
from convexlearn.compiler.task import Task
from convexlearn.families.boosting.problem import Boosting, Ensemble
from convexlearn.families.linear.diagnosis.infeasibility import softened
from convexlearn.families.linear.family import on_design, why_unsupported_on_design
from convexlearn.problem.terms import Solution
from convexlearn.solvers.base import Adapter, ProblemSolver
from convexlearn.solvers.budget import Budget, SolverInfo
from convexlearn.solvers.planner import inner_routes
from convexlearn.solvers.registry import COLUMN_GENERATION
from convexlearn.solvers.search import WarmStart, search

_MOST_ROUNDS = 10_000
_LEAST_BATCH = 30
# A loss that is a constraint is priced at first at this multiple of the penalty, then ever higher.
_PRICES = (1e2, 1e4, 1e6, 1e8)


class ColumnGeneration(Adapter[Boosting, Ensemble]):
    """Solves a linear model on the columns found so far, whose duals price all the others."""

    name = COLUMN_GENERATION
    rationale = "few of the features are needed at the optimum"
    drawback = "another route comes first"

    def __init__(self, task: Task, inner: ProblemSolver | None = None) -> None:
        super().__init__(inner)
        self.task = task

    def why_unsupported(self, problem: Boosting) -> str | None:
        return None if self.inner is None else why_unsupported_on_design(self.inner, self.task, 2)

    def rewrites(self, problem: Boosting) -> list[str]:
        return ["Refit all the columns found so far after each round."]

    def solutions(self, problem: Boosting, tolerance: float, budget: Budget) -> Iterator[Ensemble]:
        loss_only = problem.loss_only
        learner = problem.learner
        n_explicit = problem.n_explicit
        prices = list(_PRICES) if loss_only.loss.function.is_constraint else []
        ensemble = self.start if self.start and self.start.per_example is None else None
        chosen = ensemble.chosen if ensemble else np.zeros(0, np.intp)
        lowest = np.inf
        for number in range(_MOST_ROUNDS):
            price = prices[0] if prices else None
            earlier = self.start and ensemble
            ensemble, objective = self._restricted(
                problem, chosen, price, earlier, tolerance, budget
            )
            G = loss_only.on_scores(ensemble.duals)
            is_last = number == problem.rounds
            if not is_last:
                learner.search(G)
            budget.credit(SolverInfo(self.name, number))
            yield ensemble
            gap = budget.certified_gap
            budget.report(gap)
            budget.keep(lambda: ensemble)  # noqa: B023
            edges = np.abs(learner.edges(G))
            # An edge counts from where it is above both the penalty and its own output's rounding.
            least = problem.l1 * (1 + tolerance / 10) + 1e-13 * np.abs(G).sum(axis=0)
            excess = (edges - least).max(axis=1, initial=0.0)
            excess[chosen] = 0.0
            # Under `l2` every feature with an edge will be needed, however like its neighbours.
            if not (problem.l2 and gap < 0.1):
                excess = learner.promising(excess)
            is_one_a_round = problem.rounds and learner.is_exact
            count = 1 if is_one_a_round else max(_LEAST_BATCH, len(chosen) // 2)
            new = np.argsort(-excess)[: min(count, np.count_nonzero(excess))]
            if len(new) and objective < lowest and learner.is_exact:
                is_weak = edges.max(axis=1, initial=0.0)[chosen] < 0.9 * problem.l1
                chosen = chosen[ensemble.coef[n_explicit:].any(axis=1) | ~is_weak]
                lowest = objective * (1 - 1e-9)
            if not len(new):
                if not prices:
                    return
                prices = prices[1:]
                lowest = np.inf
            if is_last:
                budget.limit = f"Stopped after {number:,} rounds"
                return
            if 32.0 * loss_only.shape[0] * (len(chosen) + len(new)) > problem.memory_budget:
                budget.limit = (
                    f"Stopped at {len(chosen):,} columns, which is all that `solve.memory` allows"
                )
                return
            chosen = np.union1d(chosen, new)

    def _restricted(
        self,
        problem: Boosting,
        chosen: Indices,
        price: float | None,
        earlier: Ensemble | None,
        tolerance: float,
        budget: Budget,
    ) -> tuple[Ensemble, float]:
        """Return the optimum over the chosen columns, and its objective.

        With too few columns a constraint could not be met, so breaking it has a `price` instead.
        """
        loss_only = problem.loss_only
        n_explicit = problem.n_explicit
        names = self.task.features.names
        design = problem.design(chosen)
        linear = on_design(
            self.task,
            # Solvers need a column, and one of zeros changes nothing.
            design
            if design.shape[1] or loss_only.has_intercept
            else np.zeros((design.shape[0], 1)),
            lambda j: names[j] if j < n_explicit else f"boosted feature {j - n_explicit + 1}",
        )
        if price is not None:
            unit = loss_only.problem.score_unit
            cost = price * ((problem.l1 + problem.l2 * unit) * unit or 1.0)
            blocks = tuple(softened(linear.problem, block, cost) for block in linear.problem.blocks)
            linear = replace(linear, problem=replace(linear.problem, blocks=blocks))
        start = None
        if earlier is not None and design.shape[1]:
            start = WarmStart(_carried(linear, problem, earlier, chosen))
        routes = inner_routes(self, linear)
        is_penalised = bool(problem.l1 or problem.l2)
        with budget.nested():
            inner = search(linear, routes, tolerance / 10, budget, start, is_penalised)
        point, certificate, _ = inner.best
        coef, intercept = linear.coordinates.to_user(point.w)
        coef = coef.reshape(-1, loss_only.shape[1])[: n_explicit + len(chosen)]
        duals = duals_by_term(loss_only.problem, duals_by_origin(linear.problem, point.duals))
        # Under a penalty the search took a minimiser for granted. The family's own check decides.
        has_minimiser = inner.has_minimiser and not is_penalised
        ensemble = Ensemble(chosen, coef, loss_only.w_of(intercept), duals, None, has_minimiser)
        return ensemble, certificate.objective


def _carried(task: ExplicitTask, problem: Boosting, earlier: Ensemble, chosen: Indices) -> Solution:
    """Return an ensemble as a point of the task on these columns."""
    loss_only = problem.loss_only
    n_explicit = problem.n_explicit
    _, here, there = np.intersect1d(chosen, earlier.chosen, return_indices=True)
    coef = np.zeros((n_explicit + len(chosen), loss_only.shape[1]))
    coef[:n_explicit] = earlier.coef[:n_explicit]
    coef[n_explicit + here] = earlier.coef[n_explicit + there]
    coef = coef[:, 0] if task.schema.kind == "single" else coef
    duals = duals_by_term(task.problem, duals_by_origin(loss_only.problem, earlier.duals))
    return Solution(task.coordinates.from_user(coef, loss_only.intercept(earlier.w)), duals)
