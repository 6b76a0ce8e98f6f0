"""k-means through its semidefinite relaxation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.certificate.gap import Certified
from convexlearn.compiler.description import Statement
from convexlearn.compiler.family import CompiledTask, ExplicitTask, Family
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.task import DataSplit
from convexlearn.families.latent.certificate import certify_kmeans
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
from convexlearn.families.latent.problem.clustering import KMeans, KMeansPoint
from convexlearn.families.latent.solvers import kmeans, rounding
from convexlearn.families.latent.solvers.routes import KMeansSplitting
from convexlearn.functions.conic import Need, packed
from convexlearn.model.state import ModelState
from convexlearn.problem.terms import Solution
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import SPLITTING
from convexlearn.solvers.search import Incumbent, WarmStart
from convexlearn.spec.spec import Spec

# Past this many rows, k-means's last digits take minutes and hardly move its bound.
MOST_TIGHT_ROWS = 500
_LOOSE_TOLERANCE = 1e-4


@dataclass(frozen=True, kw_only=True, eq=False)
class KMeansFamily(ClusteringFamily[KMeans, KMeansPoint]):
    """The relaxation of Peng and Wei, whose bound holds for every clustering."""

    # Whether the tolerance was raised for its size.
    is_loose: bool
    # While it is being solved, the best clustering that local search found without the relaxation.
    first_labels: Indices | None = None

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        task, divergences = divergences_of(prepare_latent(spec, data)[0])
        symmetric = (divergences.matrix + divergences.matrix.T) / 2
        np.fill_diagonal(symmetric, 0.0)
        is_open = "tolerance" not in spec.solve.model_fields_set
        is_native = spec.solve.named_solver in (None, SPLITTING)
        is_loose = is_open and is_native and len(symmetric) > MOST_TIGHT_ROWS
        if is_loose:
            solve = spec.solve.model_copy(update={"tolerance": _LOOSE_TOLERANCE})
            task = replace(task, spec=spec.model_copy(update={"solve": solve}))
        return cls(
            **task.task_fields(),
            problem=KMeans(symmetric, weights_of_rows(task), spec.outputs.count or 1),
            centres=divergences.centres,
            kept_space=divergences.kept_space,
            is_loose=is_loose,
        )

    @property
    def reference(self) -> float:
        return self.problem.robust_reference

    def defaults(self) -> list[str]:
        if not self.is_loose:
            return []
        return [f"With this many rows, `solve.tolerance` is {self.spec.solve.tolerance:g}."]

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({"semidefinite"})

    def describe(self, usual: Statement) -> Statement:
        limits = ["Z is semidefinite", "Z ≥ 0", "Z·u = u", f"tr Z = {self.problem.count}"]
        weight = "√(weight/Σ weight)" if self.spec.loss.reduction == "mean" else "√weight"
        notation = [f"u = {weight}", self._distance()]
        if self.kernel is None:
            notation.append("r is the difference of two rows")
        return Statement("½ Σᵢⱼ uᵢ·uⱼ·dᵢⱼ·Zᵢⱼ", limits, notation)

    def write_out(self) -> ExplicitTask:
        names = [f"Z[{i}, {j}]" for i in range(self.side) for j in range(i + 1)]
        return on_named_variables(self, programs.of_kmeans(self.problem), names)

    def read(self, solution: Solution) -> KMeansPoint:
        n = self.side
        values, vectors = np.linalg.eigh(solution.w[packed(n)])
        dual = -solution.duals[1][packed(n)] * (1 + np.eye(n)) / 2
        factor = (vectors * np.sqrt(np.abs(values)))[:, values > 0]
        return kmeans.repaired(self.problem, factor, dual)

    def solvers(self) -> list[Solver[KMeans, KMeansPoint]]:
        return [KMeansSplitting(self.first_labels, self.spec.solve.memory)]

    def solve(
        self, budget: Budget, start: WarmStart[KMeansPoint] | None = None, is_on_path: bool = False
    ) -> SolveResult:
        """Search locally, and then solve the relaxation from the best clustering found."""
        labels = rounding.best_clustering(self.problem, self.spec.seed, budget)
        return Family.solve(replace(self, first_labels=labels), budget, start, is_on_path)

    def certify(
        self, point: KMeansPoint, tolerance: float, seconds: float = math.inf
    ) -> Certified[KMeansPoint]:
        return Certified(point, certify_kmeans(self.problem, point))

    def with_duals_of(self, point: KMeansPoint, other: KMeansPoint) -> KMeansPoint:
        return point._replace(dual=other.dual)

    def fallback(self, incumbent: Incumbent[KMeansPoint]) -> KMeansPoint | None:
        if incumbent.leader is not None:
            return None
        assert self.first_labels is not None
        return kmeans.of_clustering(
            self.problem, self.first_labels, np.zeros((self.side, self.side))
        )

    def outcome(
        self, incumbent: Incumbent[KMeansPoint], routes: Sequence[Solver[KMeans, KMeansPoint]]
    ) -> SolveResult:
        problem = self.problem
        budget = incumbent.budget
        n = self.side
        first = self.first_labels
        assert first is not None
        (factor, ridge, dual) = incumbent.best.point
        labels = first
        if problem.value(first) > incumbent.best.certificate.lower_bound * (1 + 1e-9):
            second = rounding.best_clustering(problem, self.spec.seed, budget, factor)
            labels = min(first, second, key=problem.value)
        labels = np.argsort(by_size(labels, problem.weight, problem.count))[labels]
        members = problem.members(labels)
        k = problem.count
        spread = problem.reference / problem.weight.sum()
        clusters = FittedClusters(
            self.training.table.positions(), labels, np.zeros((k, 0)), np.zeros(k), spread
        )
        lengths = np.zeros(k)
        if self.kernel is not None:
            lengths = self.centres @ members - np.sum(members * (problem.divergences @ members), 0)
        proof = {"factor": factor.ravel(), "ridge": np.array([ridge])}
        proof["pairs"] = dual[np.tril_indices(n)]
        rounded = problem.value(labels)
        return self._outcome(
            incumbent, proof, clusters, members, lengths, "k-means objective", rounded
        )

    def check_clusters(self, model: ModelState, clusters: FittedClusters) -> ClusterCheck:
        n = self.side
        none = np.zeros(0)
        factor, ridge, pairs = (model.duals.get(key, none) for key in ("factor", "ridge", "pairs"))
        fits = len(pairs) == n * (n + 1) // 2 and len(factor) % n == 0
        point = kmeans.of_clustering(self.problem, np.arange(n) % self.problem.count, np.eye(n))
        if fits and np.isfinite(factor).all():
            point = KMeansPoint(factor.reshape(n, -1), float(ridge.sum()), pairs[packed(n)])
        rounded = self.problem.value(clusters.labels)
        scores = -self.problem.to_centres(clusters.labels)
        return ClusterCheck(certify_kmeans(self.problem, point), rounded, scores)
