"""The centres of clusters. A row's score for one is log(its share) − divergence/temperature for
exemplars, and −divergence for k-means."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.families.latent.problem.divergences import divergences
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.spec import Spec


@dataclass(frozen=True)
class Clusters:
    # The positions in the data of the training rows, and their clusters.
    rows: Indices
    labels: Indices
    # As scores. With a kernel they have no columns: the model's coefficients give the scores,
    # but for each row's ½k(x, x).
    centres: Array
    log_shares: Array
    # The training rows' mean divergence from a single centre.
    spread: float
    # These two are None for k-means.
    temperature: float | None = None
    exemplars: Indices | None = None

    def check(self, spec: Spec, schema: OutputSchema, width: int) -> None:
        k = schema.n_outputs
        chosen = self.log_shares if self.exemplars is None else self.exemplars
        shapes = [each.shape for each in (self.labels, self.centres, self.log_shares, chosen)]
        if shapes != [(len(self.rows),), (k, width), (k,), (k,)] or self.labels.max() >= k:
            raise ValueError("the centres do not match the clusters")
        if self.labels.min() < 0 or (self.temperature is not None and not self.temperature > 0):
            raise ValueError("no clusters")
        if (self.temperature is None) != (self.exemplars is None):
            raise ValueError("a temperature goes with exemplars, and with nothing else")

    def scores(self, spec: Spec, schema: OutputSchema, cells: Array, offset: Entrywise) -> Array:
        apart = divergences(spec.loss, cells, self.centres)
        return self.log_shares - apart / (self.temperature or 1.0)

    def sizes(self) -> list[int]:
        return np.bincount(self.labels, minlength=len(self.log_shares)).tolist()

    def measure(self, scores: Array, halves: Entrywise, weight: Array) -> dict[str, Any]:
        own = self.log_shares[scores.argmax(axis=1)] - scores.max(axis=1)
        loss = weight @ (own * (self.temperature or 1.0) + halves) / weight.sum()
        return {"explained": 1 - loss / self.spread, "loss": loss}
