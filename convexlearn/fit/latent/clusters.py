"""Solving, rounding, verifying and stating the two relaxations of clustering."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from convexlearn.arrays import Array, Indices, dense
from convexlearn.certificate.gap import FLOOR, Certificate
from convexlearn.certificate.latent.bounds import FAILED, certify_exemplars, certify_kmeans
from convexlearn.fit.explanation import Statement
from convexlearn.fit.latent.base import Found, Latent, on_variables
from convexlearn.fit.outcome import Outcome
from convexlearn.fit.task import Task
from convexlearn.functions.conic import Need, packed
from convexlearn.model.head import Head
from convexlearn.model.latent.clusters import Clusters
from convexlearn.model.machine import Machine
from convexlearn.model.record import Record
from convexlearn.model.relaxation import Relaxation
from convexlearn.problem.latent import programs
from convexlearn.problem.latent.clustering import Affinity, Exemplars, KMeans
from convexlearn.problem.terms import Solution
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.latent import exemplars, kmeans, rounding
from convexlearn.solvers.registry import MIXTURE, SPLITTING
from convexlearn.spec.spec import error_in

P = TypeVar("P")
_NOTE = "The certificate is that of the convex relaxation, from which the clusters are rounded."
_MOST_HALVINGS = 30


class Reached(NamedTuple):
    """What a saved model is worth on the data, from its proof and its labels."""

    certificate: Certificate
    # The hard objective.
    rounded: float
    # Those that it should give the rows.
    scores: Array


@dataclass(frozen=True, eq=False)
class _Clustering(Latent[P]):
    # Each row as a centre; with a kernel, its k(x, x).
    centres: Any

    @property
    def side(self) -> int:
        return int(self.centres.shape[0])

    @property
    @abstractmethod
    def reference(self) -> float:
        """The objective of one cluster."""

    def restated(self, task: Task) -> NoReturn:
        raise error_in(task.spec, "Clusters have no strength to vary.", "outputs")

    def largest_strength(self, task: Task, index: int, budget: Budget) -> NoReturn:
        self.restated(task)

    @abstractmethod
    def reached(self, model: Record, task: Task, own: Clusters) -> Reached:
        """For a model that has a label for each row, and as many clusters as the spec asks."""

    def recertify(self, model: Record, task: Task) -> tuple[Certificate, bool]:
        own, said = model.latent, model.result.relaxation
        assert isinstance(own, Clusters)
        table, count = task.training.table, task.spec.outputs.count
        if len(own.labels) != self.side or count not in (None, model.head.n_outputs):
            return FAILED, False
        found, rounded, expected = self.reached(model, task, own)
        scores, T = model.scores_at(model.inputs(table), 0.0), own.temperature or 1.0
        halves = np.zeros(1) if task.kernel is None else self.centres[:, None] / (2 * T)
        scale = max(rounded, FLOOR * self.reference) or 1.0
        # It predicts by the clusters that were judged, and gives each row its own.
        room = 1e-5 * (np.abs(expected).max() or 1.0) + 1e-12 * np.abs(halves).max()
        predicts = np.abs(scores - halves - expected).max() <= room and np.all(
            expected[np.arange(self.side), own.labels] >= expected.max(axis=1) - room
        )
        is_honest = (
            said is not None
            and abs(rounded - said.rounded) <= 1e-6 * scale
            and said.bound - found.lower_bound <= 1e-6 * scale
            and said.gap >= (rounded - found.lower_bound) / scale - 2e-6
        )
        return found, bool(predicts and is_honest)

    def _outcome(
        self,
        task: Task,
        found: Found[P],
        proof: dict[str, Array],
        own: Clusters,
        mixtures: Array,
        lengths: Array,
        hard: tuple[str, float],
    ) -> Outcome:
        """The centres are these `mixtures` of the rows. Under a kernel they have these squared
        `lengths`."""
        coef, intercept, machine = np.zeros(0), np.zeros(0), None
        if task.kernel is None:
            own = replace(own, centres=np.ascontiguousarray(dense(self.centres.T @ mixtures).T))
        else:
            if (kept := task.kept_space) is not None:
                mixtures = kept @ (kept.T @ mixtures)
            support, T = np.flatnonzero(mixtures.any(axis=1)), own.temperature or 1.0
            points = task.samples["train"].inputs.matrix
            machine = Machine.of(task.kernel, points, support, None, np.zeros(0))
            coef, intercept = mixtures[support] / T, own.log_shares - lengths / (2 * T)
        (of, rounded), bound = hard, min(found.certificate.lower_bound, hard[1])
        scale = max(rounded, FLOOR * self.reference) or 1.0
        return Outcome(
            found.certificate,
            True,
            coef,
            intercept,
            proof,
            found.finder,
            found.certify_seconds,
            notes=[_NOTE, *self.defaults(task)],
            machine=machine,
            relaxation=Relaxation(of, bound, rounded, (rounded - bound) / scale),
            latent=own,
            head=Head("clusters", list(range(mixtures.shape[1]))),
        )

    def _distance(self, task: Task) -> str:
        if task.kernel is not None:
            return f"d = ½k(x, x) + ½k(x′, x′) − k(x, x′), with k = {task.kernel.formula()}"
        return f"d is the sum over the columns of {task.spec.loss.formula()}"


def _by_size(labels: Indices, weight: Array, count: int) -> Indices:
    """The clusters from the heaviest down, and equals by their first row."""
    firsts = (labels[:, None] == np.arange(count)).argmax(axis=0)
    return np.lexsort((firsts, -np.round(np.bincount(labels, weight / weight.sum(), count), 12)))


@dataclass(frozen=True, eq=False)
class RelaxedKMeans(_Clustering[Affinity]):
    problem: KMeans
    # Whether the tolerance was raised for its size.
    is_loose: bool = False
    native = SPLITTING

    @property
    def reference(self) -> float:
        return self.problem.reference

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
        labels = np.argsort(_by_size(labels, problem.weight, problem.count))[labels]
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


@dataclass(frozen=True, eq=False)
class ConvexExemplars(_Clustering[Array]):
    problem: Exemplars
    smoothing: float
    native = MIXTURE

    @property
    def reference(self) -> float:
        return self.problem.reference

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
        order = _by_size(labels, problem.weight, k)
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
