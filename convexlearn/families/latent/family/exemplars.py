"""Clustering under a Bregman divergence, with some of the rows as centres."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certified
from convexlearn.compiler.description import Statement
from convexlearn.compiler.family import CompiledTask, ExplicitTask
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.task import DataSplit
from convexlearn.families.latent.certificate import certify_exemplars
from convexlearn.families.latent.family.base import on_named_variables
from convexlearn.families.latent.family.clusters import (
    Clustering,
    Reached,
    by_size,
    divergences_of,
    weights_of_rows,
)
from convexlearn.families.latent.formulation.rows import prepare_latent
from convexlearn.families.latent.predictor.clusters import Clusters
from convexlearn.families.latent.problem import programs
from convexlearn.families.latent.problem.clustering import Exemplars
from convexlearn.families.latent.solvers import exemplars, rounding
from convexlearn.functions.conic import Need
from convexlearn.model.state import ModelState
from convexlearn.problem.terms import Solution
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.planner import plan
from convexlearn.solvers.registry import MIXTURE
from convexlearn.solvers.search import Incumbent, WarmStart, search
from convexlearn.spec.spec import Spec

_MOST_HALVINGS = 30


class Mixture(Solver[Exemplars, Array]):
    """Newton's method on the shares of a working set of exemplars."""

    name = MIXTURE
    rationale = "few rows are exemplars, so Newton's method runs on a working set of them"

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def rewrites(self, problem: Exemplars) -> list[str]:
        return [
            "Offer every row as a centre, so that only the mixture's shares q are unknown.",
            "Round by giving each row its likeliest exemplar, and merging clusters.",
        ]

    def solutions(self, problem: Exemplars, tolerance: float, budget: Budget) -> Iterator[Array]:
        return exemplars.solutions(problem, budget, self.seed)


@dataclass(frozen=True, kw_only=True, eq=False)
class ExemplarsFamily(Clustering[Exemplars, Array]):
    """The convex mixture of Lashkari and Golland. A point is each row's share as an exemplar."""

    smoothing: float

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        task, found = divergences_of(prepare_latent(spec, data)[0])
        apart = found.matrix
        weight = weights_of_rows(task)
        share = weight / weight.sum()
        spread = float(share @ apart @ share - share @ apart.min(axis=1))
        usual = spread / math.log(max(len(apart), 2)) if spread > 0 else 1.0
        return cls(
            **task.task_fields(),
            problem=Exemplars(apart, weight, spec.outputs.temperature or usual),
            centres=found.centres,
            kept_space=found.kept_space,
            smoothing=found.smoothing,
        )

    @property
    def reference(self) -> float:
        return self.problem.ordinary

    def defaults(self) -> list[str]:
        outputs = self.spec.outputs
        warmth = f"`outputs.temperature` is {self.problem.temperature:.6g}, from the rows' spread."
        moved = f"`outputs.smoothing` is {self.smoothing:g}, to keep the divergences finite."
        is_moved = outputs.smoothing is None and self.smoothing > 0
        return [warmth] * (outputs.temperature is None) + [moved] * is_moved

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({"exponential"})

    def _at(self, temperature: float) -> Self:
        return replace(self, problem=replace(self.problem, temperature=temperature))

    def describe(self, usual: Statement) -> Statement:
        weight = "weightᵢ·" * bool((self.problem.weight != 1).any())
        notation = [f"T = {self.problem.temperature:.6g}", self._distance()]
        if self.spec.outputs.count and not self.spec.outputs.temperature:
            notation[0] += " at first, and is halved while clusters are too few"
        if self.kernel is None:
            moved = f", moved {self.smoothing:g} of the way to the mean" * bool(self.smoothing)
            notation.append(f"y is row i, and z is the score that predicts row j{moved}")
        objective = f"−T·Σᵢ {weight}log Σⱼ qⱼ·exp(−dᵢⱼ/T)"
        return Statement(objective, ["q ≥ 0", "Σq = 1"], notation)

    def write_out(self) -> ExplicitTask:
        names = [f"share of position {row}" for row in self.training.table.positions()]
        return on_named_variables(self, programs.of_exemplars(self.problem), names)

    def read(self, solution: Solution) -> Array:
        shares = np.maximum(solution.w, 1e-300)
        return shares / shares.sum()

    def solvers(self) -> list[Solver[Exemplars, Array]]:
        return [Mixture(self.spec.seed)]

    def certify(
        self, point: Array, tolerance: float, seconds: float = math.inf
    ) -> Certified[Array]:
        return Certified(point, certify_exemplars(self.problem, point))

    def fallback(self, incumbent: Incumbent[Array]) -> Array | None:
        return np.full(self.side, 1 / self.side) if incumbent.leader is None else None

    def solve(
        self, budget: Budget, start: WarmStart[Array] | None = None, is_on_path: bool = False
    ) -> SolveResult:
        """Halve a temperature that the spec leaves open, until there are enough clusters."""
        outputs = self.spec.outputs
        for halvings in range(_MOST_HALVINGS):
            task = self._at(self.problem.temperature / 2**halvings)
            routes = plan(task).routes
            incumbent = search(task, routes, self.spec.solve.tolerance, budget)
            if outputs.temperature or not outputs.count or budget.spent:
                break
            chosen, _ = rounding.exemplars_of(task.problem, incumbent.best.point, None, budget)
            if len(chosen) >= outputs.count:
                break
        outcome = task.outcome(incumbent, routes)
        notes = [outcome.notes[0], *self.defaults()]
        if halvings:
            assert outcome.schema is not None
            notes.append(
                f"The temperature was then lowered to {task.problem.temperature:.6g}, to part the "
                f"rows into {outcome.schema.n_outputs} clusters."
            )
        return replace(outcome, notes=notes)

    def outcome(
        self, incumbent: Incumbent[Array], routes: Sequence[Solver[Exemplars, Array]]
    ) -> SolveResult:
        problem = self.problem
        outputs = self.spec.outputs
        budget = incumbent.budget
        mixture = incumbent.best.point
        chosen, shares = rounding.exemplars_of(problem, mixture, None, budget)
        if outputs.count not in (None, len(chosen)):
            chosen, shares = rounding.exemplars_of(problem, mixture, outputs.count, budget)
        T = problem.temperature
        k = len(chosen)
        rows = self.training.table.positions()
        labels = np.argmin(problem.divergences[:, chosen] - T * np.log(shares), axis=1)
        order = by_size(labels, problem.weight, k)
        chosen = chosen[order]
        shares = shares[order]
        labels = np.argsort(order)[labels]
        spread = problem.reference / problem.weight.sum()
        own = Clusters(rows, labels, np.zeros((k, 0)), np.log(shares), spread, T, rows[chosen])
        picks = 1.0 * (np.arange(self.side)[:, None] == chosen)
        lengths = self.centres[chosen] if self.kernel else np.zeros(k)
        hard = "cost of exemplars", problem.value(chosen, shares, labels)
        outcome = self._outcome(incumbent, {"shares": mixture}, own, picks, lengths, hard)
        if 0 not in own.sizes():
            return outcome
        empty = f"{own.sizes().count(0)} cluster(s) win no row. Lower `outputs.temperature`."
        return replace(outcome, caveats=[empty])

    def reached(self, model: ModelState, own: Clusters) -> Reached:
        outputs = self.spec.outputs
        rows = self.training.table.positions()
        T = own.temperature
        halvings = round(np.log2(self.problem.temperature / T)) if T else 0
        is_open = outputs.temperature is None and outputs.count is not None
        halvings = min(max(halvings, 0), _MOST_HALVINGS) * is_open
        problem = self._at(self.problem.temperature / 2**halvings).problem
        shares = model.duals.get("shares", np.zeros(0))
        found = certify_exemplars(problem, shares if len(shares) == len(rows) else np.zeros(0))
        if own.exemplars is None or not np.isin(own.exemplars, rows).all():
            return Reached(found, np.nan, np.full((len(rows), len(own.log_shares)), np.nan))
        chosen = np.argmax(own.exemplars[:, None] == rows, axis=1)
        mixed = np.exp(own.log_shares)
        scores = np.log(mixed := mixed / mixed.sum())
        scores = scores - problem.divergences[:, chosen] / problem.temperature
        return Reached(found, problem.value(chosen, mixed, own.labels), scores)
