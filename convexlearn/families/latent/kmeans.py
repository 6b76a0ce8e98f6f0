"""k-means through its semidefinite relaxation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from convexlearn.compiler.description import Statement
from convexlearn.compiler.outcome import Outcome
from convexlearn.compiler.task import Task
from convexlearn.families.latent.certificate import certify_kmeans
from convexlearn.families.latent.clusters import Clustering, Reached, by_size
from convexlearn.families.latent.family import on_variables
from convexlearn.families.latent.predictor.clusters import Clusters
from convexlearn.families.latent.problem import programs
from convexlearn.families.latent.problem.clustering import Affinity, KMeans
from convexlearn.families.latent.solvers import kmeans, rounding
from convexlearn.functions.conic import Need, packed
from convexlearn.model.record import Record
from convexlearn.problem.terms import Solution
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import SPLITTING


@dataclass(frozen=True, eq=False)
class RelaxedKMeans(Clustering[Affinity]):
    problem: KMeans
    # Whether the tolerance was raised for its size.
    is_loose: bool = False
    native = SPLITTING

    @property
    def reference(self) -> float:
        return self.problem.ordinary

    def defaults(self, task: Task) -> list[str]:
        said = f"With this many rows, `solve.tolerance` is {task.spec.solve.tolerance:g}."
        return [said] * self.is_loose

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({"semidefinite"})

    def method(self) -> tuple[list[str], str]:
        steps = [
            "Write a clustering as the matrix Z that averages within clusters, and keep only its "
            "convex properties.",
            "Round Z by clustering its factor, and improve that by Lloyd's method.",
        ]
        return steps, "Z has low rank, so each projection needs only its leading eigenvectors"

    def statement(self, task: Task, usual: Statement) -> Statement:
        limits = ["Z is semidefinite", "Z ≥ 0", "Z·u = u", f"tr Z = {self.problem.count}"]
        weight = "√(weight/Σ weight)" if task.spec.loss.reduction == "mean" else "√weight"
        notation = [f"u = {weight}", self._distance(task), "r is the difference of two rows"]
        return Statement(
            "½ Σᵢⱼ uᵢ·uⱼ·dᵢⱼ·Zᵢⱼ", limits, notation[: 3 - bool(task.kernel)], usual.names
        )

    def program(self, task: Task) -> Task:
        names = [f"Z[{i}, {j}]" for i in range(self.side) for j in range(i + 1)]
        return on_variables(task, programs.of_kmeans(self.problem), names)

    def outcome(self, task: Task, budget: Budget, start: Any) -> Outcome:
        problem, spec, n = self.problem, task.spec, self.side
        first = rounding.best_clustering(problem, spec.seed, budget)

        def read(solution: Solution) -> Affinity:
            values, vectors = np.linalg.eigh(solution.w[packed(n)])
            dual = -solution.duals[1][packed(n)] * (1 + np.eye(n)) / 2
            return kmeans.repaired(
                problem, (vectors * np.sqrt(np.abs(values)))[:, values > 0], dual
            )

        found = self.search(
            task,
            budget,
            kmeans.solutions(problem, first, spec.solve.tolerance, budget, spec.solve.memory * 5e8),
            read,
            lambda point: certify_kmeans(problem, point),
            lambda: kmeans.of_clustering(problem, first, np.zeros((n, n))),
        )
        (factor, ridge, dual), labels = found.point, first
        if problem.value(first) > found.certificate.lower_bound * (1 + 1e-9):
            second = rounding.best_clustering(problem, spec.seed, budget, factor)
            labels = min(first, second, key=problem.value)
        labels = np.argsort(by_size(labels, problem.weight, problem.count))[labels]
        members, k = problem.members(labels), problem.count
        spread = problem.reference / problem.weight.sum()
        own = Clusters(
            task.training.table.positions(), labels, np.zeros((k, 0)), np.zeros(k), spread
        )
        lengths = np.zeros(k)
        if task.kernel is not None:
            lengths = self.centres @ members - np.sum(members * (problem.divergences @ members), 0)
        proof = {"factor": factor.ravel(), "ridge": np.array([ridge])}
        proof["pairs"] = dual[np.tril_indices(n)]
        hard = "k-means objective", problem.value(labels)
        return self._outcome(task, found, proof, own, members, lengths, hard)

    def reached(self, model: Record, task: Task, own: Clusters) -> Reached:
        n, none = self.side, np.zeros(0)
        factor, ridge, pairs = (model.duals.get(key, none) for key in ("factor", "ridge", "pairs"))
        fits = len(pairs) == n * (n + 1) // 2 and len(factor) % n == 0
        point = kmeans.of_clustering(self.problem, np.arange(n) % self.problem.count, np.eye(n))
        if fits and np.isfinite(factor).all():
            point = Affinity(factor.reshape(n, -1), float(ridge.sum()), pairs[packed(n)])
        hard = self.problem.value(own.labels), -self.problem.to_centres(own.labels)
        return Reached(certify_kmeans(self.problem, point), *hard)
