"""Clustering under a Bregman divergence, with some of the rows as centres."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.description import Statement
from convexlearn.compiler.outcome import Outcome
from convexlearn.compiler.task import Task
from convexlearn.families.latent.certificate import certify_exemplars
from convexlearn.families.latent.clusters import Clustering, Reached, by_size
from convexlearn.families.latent.family import Found, on_variables
from convexlearn.families.latent.predictor.clusters import Clusters
from convexlearn.families.latent.problem import programs
from convexlearn.families.latent.problem.clustering import Exemplars
from convexlearn.families.latent.solvers import exemplars, rounding
from convexlearn.functions.conic import Need
from convexlearn.model.record import Record
from convexlearn.problem.terms import Solution
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import MIXTURE

_MOST_HALVINGS = 30


@dataclass(frozen=True, eq=False)
class ConvexExemplars(Clustering[Array]):
    problem: Exemplars
    smoothing: float
    native = MIXTURE

    @property
    def reference(self) -> float:
        return self.problem.ordinary

    def defaults(self, task: Task) -> list[str]:
        outputs = task.spec.outputs
        warmth = f"`outputs.temperature` is {self.problem.temperature:.6g}, from the rows' spread."
        moved = f"`outputs.smoothing` is {self.smoothing:g}, to keep the divergences finite."
        is_moved = outputs.smoothing is None and self.smoothing > 0
        return [warmth] * (outputs.temperature is None) + [moved] * is_moved

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({"exponential"})

    def _at(self, temperature: float) -> "ConvexExemplars":
        return replace(self, problem=replace(self.problem, temperature=temperature))

    def method(self) -> tuple[list[str], str]:
        steps = [
            "Offer every row as a centre, so that only the mixture's shares q are unknown.",
            "Round by giving each row its likeliest exemplar, and merging clusters.",
        ]
        return steps, "few rows are exemplars, so Newton's method runs on a working set of them"

    def statement(self, task: Task, usual: Statement) -> Statement:
        weight = "weightᵢ·" * bool((self.problem.weight != 1).any())
        notation = [f"T = {self.problem.temperature:.6g}", self._distance(task)]
        if task.spec.outputs.count and not task.spec.outputs.temperature:
            notation[0] += " at first, and is halved while clusters are too few"
        if task.kernel is None:
            moved = f", moved {self.smoothing:g} of the way to the mean" * bool(self.smoothing)
            notation.append(f"y is row i, and z is the score that predicts row j{moved}")
        objective = f"−T·Σᵢ {weight}log Σⱼ qⱼ·exp(−dᵢⱼ/T)"
        return Statement(objective, ["q ≥ 0", "Σq = 1"], notation, usual.names)

    def program(self, task: Task) -> Task:
        names = [f"share of position {row}" for row in task.training.table.positions()]
        return on_variables(task, programs.of_exemplars(self.problem), names)

    def _solve(self, task: Task, budget: Budget) -> Found[Array]:
        def read(solution: Solution) -> Array:
            shares = np.maximum(solution.w, 1e-300)
            return shares / shares.sum()

        return self.search(
            task,
            budget,
            exemplars.solutions(self.problem, budget, task.spec.seed),
            read,
            lambda shares: certify_exemplars(self.problem, shares),
            lambda: np.full(self.side, 1 / self.side),
        )

    def outcome(self, task: Task, budget: Budget, start: Any) -> Outcome:
        outputs, posed = task.spec.outputs, self
        for halvings in range(_MOST_HALVINGS):
            posed = self._at(self.problem.temperature / 2**halvings)
            found, problem = posed._solve(task, budget), posed.problem
            chosen, shares = rounding.exemplars_of(problem, found.point, None, budget)
            if len(chosen) >= (outputs.count or 0) or outputs.temperature or budget.spent:
                break
        if outputs.count not in (None, len(chosen)):
            chosen, shares = rounding.exemplars_of(problem, found.point, outputs.count, budget)
        T, k, rows = problem.temperature, len(chosen), task.training.table.positions()
        labels = np.argmin(problem.divergences[:, chosen] - T * np.log(shares), axis=1)
        order = by_size(labels, problem.weight, k)
        chosen, shares, labels = chosen[order], shares[order], np.argsort(order)[labels]
        spread = problem.reference / problem.weight.sum()
        own = Clusters(rows, labels, np.zeros((k, 0)), np.log(shares), spread, T, rows[chosen])
        picks = 1.0 * (np.arange(self.side)[:, None] == chosen)
        lengths = self.centres[chosen] if task.kernel else np.zeros(k)
        hard = "cost of exemplars", problem.value(chosen, shares, labels)
        outcome = self._outcome(task, found, {"shares": found.point}, own, picks, lengths, hard)
        said = f"The temperature was then lowered to {T:.6g}, to part the rows into {k} clusters."
        outcome.notes.extend([said] * bool(halvings))
        empty = f"{own.sizes().count(0)} cluster(s) win no row. Lower `outputs.temperature`."
        return replace(outcome, caveats=[empty] * (0 in own.sizes()))

    def reached(self, model: Record, task: Task, own: Clusters) -> Reached:
        outputs, rows, T = task.spec.outputs, task.training.table.positions(), own.temperature
        halvings = round(np.log2(self.problem.temperature / T)) if T else 0
        is_open = outputs.temperature is None and outputs.count is not None
        halvings = min(max(halvings, 0), _MOST_HALVINGS) * is_open
        problem = self._at(self.problem.temperature / 2**halvings).problem
        shares = model.duals.get("shares", np.zeros(0))
        found = certify_exemplars(problem, shares if len(shares) == len(rows) else np.zeros(0))
        if own.exemplars is None or not np.isin(own.exemplars, rows).all():
            return Reached(found, np.nan, np.full((len(rows), len(own.log_shares)), np.nan))
        chosen, mixed = np.argmax(own.exemplars[:, None] == rows, axis=1), np.exp(own.log_shares)
        scores = np.log(mixed := mixed / mixed.sum())
        scores = scores - problem.divergences[:, chosen] / problem.temperature
        return Reached(found, problem.value(chosen, mixed, own.labels), scores)
