"""k-means through its semidefinite relaxation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.certificate.gap import Certified
from convexlearn.compiler.description import Statement
from convexlearn.compiler.family import CompiledTask, ExplicitTask
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.task import DataSplit
from convexlearn.families.latent.certificate import certify_kmeans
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
from convexlearn.families.latent.problem.clustering import Affinity, KMeans
from convexlearn.families.latent.solvers import kmeans, rounding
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


class KMeansSplitting(Solver[KMeans, Affinity]):
    """Splitting between the semidefinite and the nonnegative matrices, from a good clustering."""

    name = SPLITTING
    rationale = "Z has low rank, so each projection needs only its leading eigenvectors"

    def __init__(self, task: KMeansFamily) -> None:
        self.task = task

    def rewrites(self, problem: KMeans) -> list[str]:
        return [
            "Write a clustering as the matrix Z that averages within clusters, and keep only its "
            "convex properties.",
            "Round Z by clustering its factor, and improve that by Lloyd's method.",
        ]

    def solutions(self, problem: KMeans, tolerance: float, budget: Budget) -> Iterator[Affinity]:
        labels = self.task.first_clustering(budget)
        return kmeans.solutions(
            problem, labels, tolerance, budget, self.task.spec.solve.memory * 5e8
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class KMeansFamily(Clustering[KMeans, Affinity]):
    """The relaxation of Peng and Wei, whose bound holds for every clustering."""

    # Whether the tolerance was raised for its size.
    is_loose: bool
    # The clustering that local search found for the solve in hand.
    _first: list[Indices] = field(default_factory=list, repr=False)

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        task, found = divergences_of(prepare_latent(spec, data)[0])
        apart = (found.matrix + found.matrix.T) / 2
        np.fill_diagonal(apart, 0.0)
        is_open = "tolerance" not in spec.solve.model_fields_set
        is_native = spec.solve.named_solver in (None, SPLITTING)
        is_loose = is_open and is_native and len(apart) > MOST_TIGHT_ROWS
        if is_loose:
            solve = spec.solve.model_copy(update={"tolerance": _LOOSE_TOLERANCE})
            task = replace(task, spec=spec.model_copy(update={"solve": solve}))
        return cls(
            **task.task_fields(),
            problem=KMeans(apart, weights_of_rows(task), spec.outputs.count or 1),
            centres=found.centres,
            kept_space=found.kept_space,
            is_loose=is_loose,
        )

    @property
    def reference(self) -> float:
        return self.problem.ordinary

    def defaults(self) -> list[str]:
        said = f"With this many rows, `solve.tolerance` is {self.spec.solve.tolerance:g}."
        return [said] * self.is_loose

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({"semidefinite"})

    def describe(self, usual: Statement) -> Statement:
        limits = ["Z is semidefinite", "Z ≥ 0", "Z·u = u", f"tr Z = {self.problem.count}"]
        weight = "√(weight/Σ weight)" if self.spec.loss.reduction == "mean" else "√weight"
        notation = [f"u = {weight}", self._distance(), "r is the difference of two rows"]
        return Statement("½ Σᵢⱼ uᵢ·uⱼ·dᵢⱼ·Zᵢⱼ", limits, notation[: 3 - bool(self.kernel)])

    def write_out(self) -> ExplicitTask:
        names = [f"Z[{i}, {j}]" for i in range(self.side) for j in range(i + 1)]
        return on_named_variables(self, programs.of_kmeans(self.problem), names)

    def read(self, solution: Solution) -> Affinity:
        n = self.side
        values, vectors = np.linalg.eigh(solution.w[packed(n)])
        dual = -solution.duals[1][packed(n)] * (1 + np.eye(n)) / 2
        factor = (vectors * np.sqrt(np.abs(values)))[:, values > 0]
        return kmeans.repaired(self.problem, factor, dual)

    def solvers(self) -> list[Solver[KMeans, Affinity]]:
        return [KMeansSplitting(self)]

    def solve(
        self, budget: Budget, start: WarmStart[Affinity] | None = None, is_on_path: bool = False
    ) -> SolveResult:
        self._first.clear()
        return super().solve(budget, start, is_on_path)

    def first_clustering(self, budget: Budget) -> Indices:
        """Return the best clustering that local search finds without the relaxation."""
        if not self._first:
            self._first.append(rounding.best_clustering(self.problem, self.spec.seed, budget))
        return self._first[0]

    def certify(
        self, point: Affinity, tolerance: float, seconds: float = math.inf
    ) -> Certified[Affinity]:
        return Certified(point, certify_kmeans(self.problem, point))

    def with_duals_of(self, point: Affinity, other: Affinity) -> Affinity:
        return point._replace(dual=other.dual)

    def fallback(self, incumbent: Incumbent[Affinity]) -> Affinity | None:
        if incumbent.leader is not None:
            return None
        labels = self.first_clustering(incumbent.budget)
        return kmeans.of_clustering(self.problem, labels, np.zeros((self.side, self.side)))

    def outcome(
        self, incumbent: Incumbent[Affinity], routes: Sequence[Solver[KMeans, Affinity]]
    ) -> SolveResult:
        problem = self.problem
        budget = incumbent.budget
        n = self.side
        first = self.first_clustering(budget)
        (factor, ridge, dual) = incumbent.best.point
        labels = first
        if problem.value(first) > incumbent.best.certificate.lower_bound * (1 + 1e-9):
            second = rounding.best_clustering(problem, self.spec.seed, budget, factor)
            labels = min(first, second, key=problem.value)
        labels = np.argsort(by_size(labels, problem.weight, problem.count))[labels]
        members = problem.members(labels)
        k = problem.count
        spread = problem.reference / problem.weight.sum()
        own = Clusters(
            self.training.table.positions(), labels, np.zeros((k, 0)), np.zeros(k), spread
        )
        lengths = np.zeros(k)
        if self.kernel is not None:
            lengths = self.centres @ members - np.sum(members * (problem.divergences @ members), 0)
        proof = {"factor": factor.ravel(), "ridge": np.array([ridge])}
        proof["pairs"] = dual[np.tril_indices(n)]
        hard = "k-means objective", problem.value(labels)
        return self._outcome(incumbent, proof, own, members, lengths, hard)

    def reached(self, model: ModelState, own: Clusters) -> Reached:
        n = self.side
        none = np.zeros(0)
        factor, ridge, pairs = (model.duals.get(key, none) for key in ("factor", "ridge", "pairs"))
        fits = len(pairs) == n * (n + 1) // 2 and len(factor) % n == 0
        point = kmeans.of_clustering(self.problem, np.arange(n) % self.problem.count, np.eye(n))
        if fits and np.isfinite(factor).all():
            point = Affinity(factor.reshape(n, -1), float(ridge.sum()), pairs[packed(n)])
        hard = self.problem.value(own.labels), -self.problem.to_centres(own.labels)
        return Reached(certify_kmeans(self.problem, point), *hard)
