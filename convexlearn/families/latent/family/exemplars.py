"""Clustering under a Bregman divergence, with some of the rows as centres."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.certificate.gap import Certified
from convexlearn.compiler.description import Statement
from convexlearn.compiler.family import CompiledTask, ExplicitTask
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.task import DataSplit
from convexlearn.families.latent.certificate import certify_exemplars
from convexlearn.families.latent.family.base import on_named_variables
from convexlearn.families.latent.family.clusters import (
    ClusterCheck,
    ClusteringFamily,
    by_size,
    divergences_of,
    weights_of_rows,
)
from convexlearn.families.latent.formulation.rows import prepare_latent
from convexlearn.families.latent.predictor.clusters import FittedClusters
from convexlearn.families.latent.problem import programs
from convexlearn.families.latent.problem.clustering import Exemplars
from convexlearn.families.latent.solvers import rounding
from convexlearn.families.latent.solvers.routes import MixtureNewton
from convexlearn.functions.conic import Need
from convexlearn.model.state import ModelState
from convexlearn.problem.terms import Solution
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.planner import plan
from convexlearn.solvers.search import Incumbent, WarmStart, search
from convexlearn.spec.spec import Spec

_MOST_HALVINGS = 30


@dataclass(frozen=True, kw_only=True, eq=False)
class ExemplarsFamily(ClusteringFamily[Exemplars, Array]):
    """The convex mixture of Lashkari and Golland. A point is each row's mixing weight."""

    smoothing: float

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        task, divergences = divergences_of(prepare_latent(spec, data)[0])
        matrix = divergences.matrix
        weight = weights_of_rows(task)
        fractions = weight / weight.sum()
        spread = float(fractions @ matrix @ fractions - fractions @ matrix.min(axis=1))
        usual = spread / math.log(max(len(matrix), 2)) if spread > 0 else 1.0
        return cls(
            **task.task_fields(),
            problem=Exemplars(matrix, weight, spec.outputs.temperature or usual),
            centres=divergences.centres,
            kept_space=divergences.kept_space,
            smoothing=divergences.smoothing,
        )

    @property
    def reference(self) -> float:
        return self.problem.robust_reference

    def defaults(self) -> list[str]:
        outputs = self.spec.outputs
        temperature = self.problem.temperature
        notes = []
        if outputs.temperature is None:
            notes.append(f"`outputs.temperature` is {temperature:.6g}, from the rows' spread.")
        if outputs.smoothing is None and self.smoothing > 0:
            notes.append(
                f"`outputs.smoothing` is {self.smoothing:g}, to keep the divergences finite."
            )
        return notes

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({"exponential"})

    def _at(self, temperature: float) -> Self:
        return replace(self, problem=replace(self.problem, temperature=temperature))

    def describe(self, usual: Statement) -> Statement:
        weight = "weightᵢ·" if (self.problem.weight != 1).any() else ""
        notation = [f"T = {self.problem.temperature:.6g}", self._distance()]
        if self.spec.outputs.count and not self.spec.outputs.temperature:
            notation[0] += " at first, and is halved while clusters are too few"
        if self.kernel is None:
            moved = f", moved {self.smoothing:g} of the way to the mean" if self.smoothing else ""
            notation.append(f"y is row i, and z is the score that predicts row j{moved}")
        objective = f"−T·Σᵢ {weight}log Σⱼ qⱼ·exp(−dᵢⱼ/T)"
        return Statement(objective, ["q ≥ 0", "Σq = 1"], notation)

    def write_out(self) -> ExplicitTask:
        names = [f"share of position {row}" for row in self.training.table.positions()]
        return on_named_variables(self, programs.of_exemplars(self.problem), names)

    def read(self, solution: Solution) -> Array:
        mixing_weights = np.maximum(solution.w, 1e-300)
        return mixing_weights / mixing_weights.sum()

    def solvers(self) -> list[Solver[Exemplars, Array]]:
        return [MixtureNewton(self.spec.seed)]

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
            incumbent = search(task, plan(task).routes, self.spec.solve.tolerance, budget)
            chosen, weights = rounding.exemplars_of(
                task.problem, incumbent.best.point, None, budget
            )
            if outputs.temperature or len(chosen) >= (outputs.count or 0) or budget.spent:
                break
        outcome = task._with_exemplars(incumbent, chosen, weights)
        notes = [outcome.notes[0], *self.defaults()]
        if halvings:
            notes.append(
                f"The temperature was then lowered to {task.problem.temperature:.6g}, to part the "
                f"rows into {outcome.predictor.schema.n_outputs} clusters."
            )
        return replace(outcome, notes=notes)

    def outcome(
        self, incumbent: Incumbent[Array], routes: Sequence[Solver[Exemplars, Array]]
    ) -> SolveResult:
        mixture = incumbent.best.point
        chosen, weights = rounding.exemplars_of(self.problem, mixture, None, incumbent.budget)
        return self._with_exemplars(incumbent, chosen, weights)

    def _with_exemplars(
        self, incumbent: Incumbent[Array], chosen: Indices, mixing_weights: Array
    ) -> SolveResult:
        """Return the model of these exemplars, or of as many as the spec asks for."""
        problem = self.problem
        outputs = self.spec.outputs
        budget = incumbent.budget
        mixture = incumbent.best.point
        if outputs.count not in (None, len(chosen)):
            chosen, mixing_weights = rounding.exemplars_of(problem, mixture, outputs.count, budget)
        T = problem.temperature
        k = len(chosen)
        rows = self.training.table.positions()
        labels = np.argmin(problem.divergences[:, chosen] - T * np.log(mixing_weights), axis=1)
        order = by_size(labels, problem.weight, k)
        chosen = chosen[order]
        mixing_weights = mixing_weights[order]
        labels = np.argsort(order)[labels]
        spread = problem.reference / problem.weight.sum()
        clusters = FittedClusters(
            rows, labels, np.zeros((k, 0)), np.log(mixing_weights), spread, T, rows[chosen]
        )
        picks = 1.0 * (np.arange(self.side)[:, None] == chosen)
        lengths = self.centres[chosen] if self.kernel else np.zeros(k)
        cost = problem.value(chosen, mixing_weights, labels)
        proof = {"shares": mixture}
        outcome = self._outcome(
            incumbent, proof, clusters, picks, lengths, "cost of exemplars", cost
        )
        if 0 not in clusters.sizes():
            return outcome
        empty = f"{clusters.sizes().count(0)} cluster(s) win no row. Lower `outputs.temperature`."
        return replace(outcome, caveats=[empty])

    def check_clusters(self, model: ModelState, clusters: FittedClusters) -> ClusterCheck:
        outputs = self.spec.outputs
        rows = self.training.table.positions()
        T = clusters.temperature
        halvings = 0
        if T and outputs.temperature is None and outputs.count is not None:
            halvings = round(np.log2(self.problem.temperature / T))
            halvings = min(max(halvings, 0), _MOST_HALVINGS)
        problem = self._at(self.problem.temperature / 2**halvings).problem
        mixing_weights = model.duals.get("shares", np.zeros(0))
        certificate = certify_exemplars(
            problem, mixing_weights if len(mixing_weights) == len(rows) else np.zeros(0)
        )
        if clusters.exemplars is None or not np.isin(clusters.exemplars, rows).all():
            return ClusterCheck(
                certificate, np.nan, np.full((len(rows), len(clusters.log_shares)), np.nan)
            )
        chosen = np.argmax(clusters.exemplars[:, None] == rows, axis=1)
        mixed = np.exp(clusters.log_shares)
        mixed = mixed / mixed.sum()
        scores = np.log(mixed) - problem.divergences[:, chosen] / problem.temperature
        return ClusterCheck(certificate, problem.value(chosen, mixed, clusters.labels), scores)
