"""The centres of clusters, and the predictor that assigns rows to them.

A row's score for a cluster is log(its share) − divergence/temperature for exemplars, and
−divergence for k-means.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.data import Table
from convexlearn.families.kernel.predictor import KernelPredictor
from convexlearn.families.latent.predictor.cells import cells_in, in_own_units
from convexlearn.families.latent.predictor.common import by_feature, corner_table, saved_fields
from convexlearn.families.latent.problem.divergences import divergences, values_of
from convexlearn.losses.multiclass import Softmax
from convexlearn.model.metrics import defined
from convexlearn.model.predictor import Headline, ModelSize, Predictor
from convexlearn.model.result import Result
from convexlearn.model.saved import PredictorState, SavedModel
from convexlearn.model.scoring import Inputs, ScoredRows
from convexlearn.model.tables import SummaryTable, TableOptions

if TYPE_CHECKING:
    from convexlearn.model.charts import Chart


@dataclass(frozen=True)
class FittedClusters:
    """The clusters that a fit found. The fields' names are keys of the model file."""

    # The positions in the data of the training rows, and their clusters.
    rows: Indices
    labels: Indices
    # As scores. With a kernel they have no columns: the dual coefficients give the scores, but for
    # each row's ½k(x, x).
    centres: Array
    log_shares: Array
    # The training rows' mean divergence from a single centre.
    spread: float
    # These two are None for k-means.
    temperature: float | None = None
    exemplars: Indices | None = None

    def check(self, n_clusters: int, width: int) -> None:
        """Raise ValueError unless the fields suit this many centres with `width` columns."""
        exemplars = self.log_shares if self.exemplars is None else self.exemplars
        shapes = [each.shape for each in (self.labels, self.centres, self.log_shares, exemplars)]
        if shapes != [(len(self.rows),), (n_clusters, width), (n_clusters,), (n_clusters,)]:
            raise ValueError("the centres do not match the clusters")
        if self.labels.min() < 0 or self.labels.max() >= n_clusters:
            raise ValueError("a label is no cluster")
        if self.temperature is not None and not self.temperature > 0:
            raise ValueError("a temperature is positive")
        if (self.temperature is None) != (self.exemplars is None):
            raise ValueError("a temperature goes with exemplars, and with nothing else")

    def sizes(self) -> list[int]:
        """Return the number of training rows in each cluster."""
        return np.bincount(self.labels, minlength=len(self.log_shares)).tolist()


@dataclass(frozen=True, eq=False)
class ClustersPredictor(Predictor):
    """What clusters have in common, whether their centres are written out or behind a kernel."""

    clusters: FittedClusters

    @property
    def predicts_in_parts(self) -> bool:
        return False

    def probabilities(self, scores: Array) -> Array | None:
        if self.clusters.temperature is None:
            return None
        return Softmax().class_probabilities(scores)

    def measure(self, rows: ScoredRows) -> dict[str, float | None]:
        clusters = self.clusters
        scores = rows.scores
        nearest = clusters.log_shares[scores.argmax(axis=1)] - scores.max(axis=1)
        losses = nearest * (clusters.temperature or 1.0) + self._omitted_from_scores(rows)
        loss = rows.weight @ losses / rows.weight.sum()
        return defined({"explained": 1 - loss / clusters.spread, "loss": loss})

    def _omitted_from_scores(self, rows: ScoredRows) -> Entrywise:
        """Return the part of each row's divergence that is the same for every cluster."""
        expansion = self.expansion
        if expansion is None:
            return 0.0
        if expansion.is_precomputed and not rows.is_training:
            # Such a kernel has k(x, x) only for the training rows.
            return np.nan
        return expansion.kernel.diagonal(rows.inputs.matrix) / 2

    def centres(self) -> Array | None:
        """Return the centres in the columns' own units. A kernel gives none."""
        if self.expansion is not None:
            return None
        return in_own_units(self.features, values_of(self.spec.loss, self.clusters.centres))

    def singular_values(self) -> Array | None:
        return None

    def attribute(self, name: str) -> Any:
        match name:
            case "rows":
                return self.clusters.rows
            case "labels":
                return self.clusters.labels
            case "centres":
                return self.centres()
            case "exemplars":
                return self.clusters.exemplars
        return super().attribute(name)

    def size(self) -> ModelSize:
        return ModelSize("clusters", self.schema.n_outputs)

    def tables(self, options: TableOptions) -> list[SummaryTable]:
        clusters = self.clusters
        top = [["Cluster", *self.schema.texts], ["(rows)", *(f"{n:,}" for n in clusters.sizes())]]
        notes = []
        if self.expansion is not None:
            notes.append(f"Kernel {self.expansion.kernel.formula()}.")
        if clusters.exemplars is not None:
            top.append(["(exemplar's position)", *map(str, clusters.exemplars)])
            notes.append(f"The temperature is {clusters.temperature:.6g}.")
        centres = self.centres()
        matrix = clusters.centres if centres is None else centres
        return [corner_table(top, self.features.names, matrix, clusters.centres.std(axis=0), notes)]

    def json_entries(self, is_optimal: bool) -> dict[str, Any]:
        clusters = self.clusters
        entries = super().json_entries(is_optimal) | {
            "rows": clusters.rows.tolist(),
            "labels": clusters.labels.tolist(),
            "centres": by_feature(self.features.names, self.centres()),
            "sizes": clusters.sizes(),
        }
        if self.expansion is None:
            entries["intercept"] = None
        if clusters.exemplars is not None:
            entries["exemplars"] = clusters.exemplars.tolist()
            entries["temperature"] = clusters.temperature
        return entries

    def headline(self, result: Result, n_rows: int) -> Headline:
        assert result.relaxation is not None
        remark = f"Within {100 * result.relaxation.gap:.3g}% of the best possible"
        return Headline("Clusters", f"{self.schema.n_outputs:,}", remark)

    def introduction(self) -> str:
        return ""

    def charts(self) -> "list[Chart]":
        from convexlearn.families.latent.predictor.charts import cluster_charts

        clusters = self.clusters
        centres = clusters.centres if self.expansion is None else None
        return cluster_charts(clusters.sizes(), centres, self.features.names)

    @classmethod
    def from_state(cls, saved: SavedModel) -> Any:
        clusters = FittedClusters(**saved_fields(saved, FittedClusters))
        n_clusters = saved.schema.n_outputs
        if saved.has_nonlinear_kernel:
            clusters.check(n_clusters, width=0)
            scorer = KernelPredictor.from_state(saved)
            return KernelClustersPredictor(**scorer.as_fields(), clusters=clusters)
        clusters.check(n_clusters, len(saved.features.names))
        return CentresPredictor(saved.spec, saved.features, saved.schema, np.zeros(0), clusters)


@dataclass(frozen=True, eq=False)
class CentresPredictor(ClustersPredictor):
    """Clusters whose centres are written out. Its `intercept` is empty."""

    def inputs(self, table: Table) -> Inputs:
        return Inputs(cells_in(self.spec, self.features, table))

    def scores_at(self, inputs: Inputs, offset: Entrywise) -> Array:
        clusters = self.clusters
        to_centres = divergences(self.spec.loss, inputs.matrix, clusters.centres)
        return clusters.log_shares - to_centres / (clusters.temperature or 1.0)

    def state(self) -> PredictorState:
        return PredictorState({"coef": np.zeros(0)}, {"latent": vars(self.clusters)})


@dataclass(frozen=True, eq=False)
class KernelClustersPredictor(ClustersPredictor, KernelPredictor):
    """Clusters whose centres are mixtures of the training rows, in a kernel's feature space."""

    def state(self) -> PredictorState:
        return super().state().with_section("latent", vars(self.clusters))
