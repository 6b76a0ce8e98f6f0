"""Two convex problems that stand for clustering, on the divergences d between rows of weights w."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.problem.far_targets import FAR, WELL_BEYOND, typical_size

# So many rows are tried in the search for one that lies among the others.
_TRIED_CENTRES = 15


def ordinary_spread(divergences: Array, weight: Array) -> float:
    """Return the objective of one cluster around a central row, with wild rows pulled in."""
    tried = divergences.T[:: max(len(divergences) // _TRIED_CENTRES, 1)]
    distances = min(tried, key=typical_size)
    return float(weight @ np.minimum(distances, FAR * typical_size(distances))) or np.inf


class KMeansPoint(NamedTuple):
    """Z = factor·factor′ + ridge·I, and the multipliers of Z ≥ 0."""

    factor: Array
    ridge: float
    dual: Array

    def matrix(self) -> Array:
        """Return Z."""
        whole = self.factor @ self.factor.T
        whole.flat[:: len(whole) + 1] += self.ridge
        return whole


@dataclass(frozen=True, eq=False)
class KMeans:
    """The relaxation of Peng and Wei (2007), with d = ½‖xᵢ − xⱼ‖² and u = √(w/Σw):

        minimise ½ Σ √(wᵢwⱼ)·dᵢⱼ·Zᵢⱼ  subject to  Z ⪰ 0,  Z ≥ 0,  Zu = u,  tr Z = count.

    A clustering has Zᵢⱼ = √(wᵢwⱼ) / its cluster's weight within clusters, and zero between them.
    """

    divergences: Array
    weight: Array
    count: int

    @cached_property
    def u(self) -> Array:
        """The unit vector √(w/Σw), which every feasible Z leaves as it is."""
        return np.sqrt(self.weight / self.weight.sum())

    @cached_property
    def cost(self) -> Array:
        """The matrix C of the objective ⟨C, Z⟩."""
        return np.outer(self.u, self.u * (self.weight.sum() / 2)) * self.divergences

    @cached_property
    def reference(self) -> float:
        """The objective of one cluster."""
        return float(self.u @ self.cost @ self.u)

    @cached_property
    def robust_reference(self) -> float:
        """`reference` without what wild rows add, so that those cannot hide the other clusters."""
        return min(self.reference, ordinary_spread(self.divergences, self.weight))

    @cached_property
    def pulled_in(self) -> "KMeans | None":
        """The problem with its wild rows brought nearer, or None if there are none.

        They stay just so far from the others that joining them does not pay. No cost is higher
        there, so its lower bounds hold here.
        """
        if self.reference <= WELL_BEYOND * self.robust_reference:
            return None
        far = WELL_BEYOND * self.robust_reference / np.minimum.outer(self.weight, self.weight)
        return replace(self, divergences=np.minimum(self.divergences, far))

    def members(self, labels: Indices) -> Array:
        """Return each row's fraction of each cluster's weight."""
        weights = (labels[:, None] == np.arange(self.count)) * self.weight[:, None]
        return weights / np.maximum(weights.sum(axis=0), 1e-300)

    def to_centres(self, labels: Indices) -> Array:
        """Return the divergence from each row to each cluster's mean."""
        members = self.members(labels)
        mean = self.divergences @ members
        return mean - np.sum(members * mean, axis=0) / 2

    def value(self, labels: Indices) -> float:
        """Return the k-means objective of a clustering."""
        return float(self.weight @ self.to_centres(labels)[np.arange(len(labels)), labels])

    def across(self, matrix: Array) -> Array:
        """Return a symmetric matrix on the space orthogonal to u, with u below its spectrum."""
        image = matrix @ self.u
        depth = 2 * float(np.linalg.norm(matrix)) or 1.0
        half = np.outer(self.u, image - (self.u @ image - depth) / 2 * self.u)
        return matrix - half - half.T


@dataclass(frozen=True, eq=False)
class Exemplars:
    """The relaxation of Lashkari and Golland (2007), over the rows' mixing weights q.

        minimise −T Σᵢ wᵢ·log Σⱼ qⱼ·exp(−dᵢⱼ/T).

    It is below Σᵢ wᵢ·(dᵢⱼ − T·log qⱼ) for any choice of an exemplar j for each row.
    """

    divergences: Array
    weight: Array
    temperature: float

    @cached_property
    def nearest(self) -> Array:
        """Each row's least divergence from any exemplar."""
        return self.divergences.min(axis=1)

    @cached_property
    def similarity(self) -> Array:
        """exp(−d/T), with each row scaled to a largest of one."""
        logs = (self.nearest[:, None] - self.divergences) / self.temperature
        # Smaller ones change no digit, and their products would be slow subnormal numbers.
        return np.exp(np.maximum(logs, -200.0, out=logs), out=logs)

    @cached_property
    def reference(self) -> float:
        """The objective of the best single exemplar."""
        return float(np.min(self.weight @ self.divergences))

    @cached_property
    def robust_reference(self) -> float:
        """`reference` without what wild rows add, so that those cannot hide the other clusters."""
        return min(self.reference, ordinary_spread(self.divergences, self.weight))

    def value(self, exemplars: Indices, mixing_weights: Array, labels: Indices) -> float:
        """Return the cost of giving each row the exemplar of its cluster."""
        to_exemplar = self.divergences[np.arange(len(labels)), exemplars[labels]]
        return float(
            self.weight @ (to_exemplar - self.temperature * np.log(mixing_weights[labels]))
        )
