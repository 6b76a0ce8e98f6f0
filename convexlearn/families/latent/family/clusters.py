"""What the two relaxations of clustering share: their outcome, and its verification."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from convexlearn.arrays import Array, Indices, dense
from convexlearn.certificate.denominator import FLOOR
from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.family import Recertified
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.task import Task
from convexlearn.families.latent.certificate import FAILED
from convexlearn.families.latent.family.base import LatentFamily
from convexlearn.families.latent.predictor.clusters import (
    CentresPredictor,
    ClustersPredictor,
    FittedClusters,
    KernelClustersPredictor,
)
from convexlearn.families.latent.problem.divergences import divergences, scores_for, touches_edge
from convexlearn.model.charts import Chart
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.model.result import Relaxation
from convexlearn.model.schema import OutputSchema
from convexlearn.model.state import ModelState
from convexlearn.solvers.base import PointT, ProblemSolver, ProblemT, Solver, Unavailable
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import Incumbent
from convexlearn.spec.latent import is_squared
from convexlearn.spec.spec import error_in

_NOTE = "The certificate is that of the convex relaxation, from which the clusters are rounded."

_SMOOTHING = 0.1


class ClusterCheck(NamedTuple):
    """What a saved model is worth on the data, from its proof and its labels."""

    certificate: Certificate
    # The hard objective.
    rounded: float
    # The scores that it should give the rows.
    scores: Array


class Divergences(NamedTuple):
    """How far each row is from each row as a centre."""

    matrix: Array
    # Each row as a centre; with a kernel, its k(x, x).
    centres: Any
    # The fraction of the way to the mean that centres were moved, to keep divergences finite.
    smoothing: float
    # Where a kernel's negative eigenvalues were set to zero, the eigenvectors that are left.
    kept_space: Array | None


def divergences_of(task: Task) -> tuple[Task, Divergences]:
    """Return the task with any kernel fitted, and the divergences among its rows."""
    spec = task.spec
    rows = task.samples["train"]
    smoothing = spec.outputs.smoothing or 0.0
    kept_space = None
    if task.kernel is not None:
        from convexlearn.families.kernel.formulation import fit_kernel

        (gram,), kernel, kept_space = fit_kernel(spec, task.kernel, rows, task.training.table)
        task = replace(task, kernel=kernel)
        centres = gram.diagonal
        matrix = np.maximum((centres + centres[:, None]) / 2 - gram.pairs.matrix(), 0.0)
    else:
        cells = centres = rows.inputs.matrix
        if not is_squared(spec.loss) and touches_edge(spec.loss, cells):
            smoothing = smoothing or _SMOOTHING
        if smoothing:
            mean = rows.weight / rows.weight.sum() @ cells
            centres = (1 - smoothing) * cells + smoothing * mean
        if not is_squared(spec.loss):
            centres = scores_for(spec.loss, centres)
        matrix = divergences(spec.loss, cells, centres)
    excess = matrix - matrix.diagonal()[:, None]
    distinct = np.sum(~np.tril(np.abs(excess) <= 1e-14 * excess.max(), -1).any(axis=1))
    if (spec.outputs.count or 1) > distinct:
        some = f"are only {distinct:,} different rows" if len(matrix) > 1 else "is only one sample"
        raise error_in(spec, f"There {some}. Ask for no more clusters.", "outputs", "count")
    return task, Divergences(matrix, centres, smoothing, kept_space)


def weights_of_rows(task: Task) -> Array:
    """Return each row's weight in the objective."""
    weight = task.samples["train"].weight
    return weight / weight.sum() if task.spec.loss.reduction == "mean" else weight


@dataclass(frozen=True, kw_only=True, eq=False)
class ClusteringFamily(LatentFamily[ProblemT, PointT]):
    """A convex relaxation of clustering, from which the clusters are rounded."""

    predictor_type = ClustersPredictor

    # Each row as a centre; with a kernel, its k(x, x).
    centres: Any
    kept_space: Array | None

    @property
    def side(self) -> int:
        return int(self.centres.shape[0])

    @property
    @abstractmethod
    def reference(self) -> float:
        """The objective of one cluster, without what wild rows add."""

    def route_through(self, solver: ProblemSolver) -> Solver[ProblemT, PointT]:
        if solver.is_native:
            return Unavailable(solver.name, "it cannot cluster")
        return super().route_through(solver)

    def with_strength(self, index: int, strength: float) -> NoReturn:
        raise error_in(self.spec, "Clusters have no strength to vary.", "outputs")

    def lambda_max(self, index: int, budget: Budget) -> NoReturn:
        self.with_strength(index, 1.0)

    @abstractmethod
    def check_clusters(self, model: ModelState, clusters: FittedClusters) -> ClusterCheck:
        """Judge a model that has a label for each row, and as many clusters as the spec asks."""

    def recertify(self, model: ModelState) -> Recertified:
        clusters = _clusters_of(model)
        claimed = model.result.relaxation
        table = self.training.table
        count = self.spec.outputs.count
        if len(clusters.labels) != self.side or count not in (None, model.schema.n_outputs):
            return Recertified(FAILED, False)
        certificate, rounded, expected = self.check_clusters(model, clusters)
        scores = model.scores_at(model.inputs(table), 0.0)
        T = clusters.temperature or 1.0
        halves = np.zeros(1) if self.kernel is None else self.centres[:, None] / (2 * T)
        scale = max(rounded, FLOOR * self.reference) or 1.0
        # It predicts by the clusters that were judged, and gives each row its own.
        slack = 1e-5 * (np.abs(expected).max() or 1.0) + 1e-12 * np.abs(halves).max()
        predicts = np.abs(scores - halves - expected).max() <= slack and np.all(
            expected[np.arange(self.side), clusters.labels] >= expected.max(axis=1) - slack
        )
        is_honest = (
            claimed is not None
            and abs(rounded - claimed.rounded) <= 1e-6 * scale
            and claimed.bound - certificate.lower_bound <= 1e-6 * scale
            and claimed.gap >= (rounded - certificate.lower_bound) / scale - 2e-6
        )
        return Recertified(certificate, bool(predicts and is_honest))

    def differences(self, model: ModelState) -> list[str]:
        names = [str(k) for k in range(model.schema.n_outputs)]
        return [] if model.schema.texts == names else ["outputs"]

    def charts(self, model: ModelState) -> list[Chart]:
        from convexlearn.families.latent.predictor.charts import clusters_in_the_plane

        problem: Any = self.problem
        labels = _clusters_of(model).labels
        return [clusters_in_the_plane(problem.divergences, labels, model.schema.n_outputs)]

    def _outcome(
        self,
        incumbent: Incumbent[PointT],
        proof: dict[str, Array],
        clusters: FittedClusters,
        mixtures: Array,
        lengths: Array,
        objective_name: str,
        rounded: float,
    ) -> SolveResult:
        """Return the model whose centres are these `mixtures` of the rows.

        Under a kernel the centres have these squared `lengths`. `rounded` is the clustering's value
        of the objective that is relaxed.
        """
        schema = OutputSchema("clusters", list(range(mixtures.shape[1])))
        predictor: ClustersPredictor
        if self.kernel is None:
            centres = np.ascontiguousarray(dense(self.centres.T @ mixtures).T)
            clusters = replace(clusters, centres=centres)
            predictor = CentresPredictor(self.spec, self.features, schema, np.zeros(0), clusters)
        else:
            if (kept := self.kept_space) is not None:
                mixtures = kept @ (kept.T @ mixtures)
            support = np.flatnonzero(mixtures.any(axis=1))
            T = clusters.temperature or 1.0
            points = self.samples["train"].inputs.matrix
            expansion = KernelExpansion.of(self.kernel, points, support, None, np.zeros(0))
            coef = mixtures[support] / T
            intercept = clusters.log_shares - lengths / (2 * T)
            predictor = KernelClustersPredictor(
                self.spec, self.features, schema, intercept, coef, expansion, clusters
            )
        bound = min(incumbent.best.certificate.lower_bound, rounded)
        scale = max(rounded, FLOOR * self.reference) or 1.0
        return SolveResult(
            incumbent.best.certificate,
            True,
            predictor,
            proof,
            incumbent.found_by,
            incumbent.certify_seconds,
            notes=[_NOTE, *self.defaults()],
            relaxation=Relaxation(objective_name, bound, rounded, (rounded - bound) / scale),
        )

    def _distance(self) -> str:
        """Return the divergence in words, for `explain`."""
        if self.kernel is not None:
            return f"d = ½k(x, x) + ½k(x′, x′) − k(x, x′), with k = {self.kernel.formula()}"
        return f"d is the sum over the columns of {self.spec.loss.formula()}"


def by_size(labels: Indices, weight: Array, count: int) -> Indices:
    """Return the clusters from the heaviest down, and equals by their first row."""
    firsts = (labels[:, None] == np.arange(count)).argmax(axis=0)
    return np.lexsort((firsts, -np.round(np.bincount(labels, weight / weight.sum(), count), 12)))


def _clusters_of(model: ModelState) -> FittedClusters:
    assert isinstance(model.predictor, ClustersPredictor)
    return model.predictor.clusters
