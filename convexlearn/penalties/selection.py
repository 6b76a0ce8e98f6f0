"""Kernel selection as a penalty. With t the length of a kernel's own weights, it is the least of

    Σ β·t²/2μ  on the simplex:            (β/2)(Σt)²,                       at μ = t/Σt;
    Σ β·t²/2μ + price·μ  for μ in [0, 1]:  Σ β·t₀·t + (β/2)·max(0, t − t₀)²,  at μ = min(1, t/t₀),

where t₀ = √(2·price/β).
"""

import math
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions import of_norm
from convexlearn.functions.beyond_ball import beyond_ball
from convexlearn.functions.norms import group_norm
from convexlearn.penalties.base import Part, View


class KernelSelection(NamedTuple):
    """The penalty that `l2` at this strength becomes when the kernels' weights μ are learnt."""

    strength: float
    # The price of each unit of μ, or None where μ lies on the simplex.
    price: float | None

    @property
    def _knee(self) -> float:
        """The length t₀ at which a kernel's weight reaches one."""
        return math.sqrt(2 * (self.price or 0.0) / self.strength)

    def parts(self, widths: list[int], n_outputs: int) -> list[Part]:
        """Return the penalty on features that belong to each kernel in turn, so many to each."""
        sizes = [width * n_outputs for width in widths]
        view = View(np.arange(sum(widths)))
        if not self.price:
            norm = group_norm(sizes if self.price is None else [sum(sizes)])
            return [Part(of_norm.squared(norm, self.strength, sum(sizes)), view)]
        return [
            Part(of_norm.scaled(group_norm(sizes), self.strength * self._knee), view),
            Part(beyond_ball(sizes, self._knee, self.strength), view),
        ]

    def weights(self, lengths: Array) -> Array:
        """Return the best kernel weights μ for these lengths t."""
        if self.price is None:
            if not lengths.any():
                return np.full(len(lengths), 1 / len(lengths))
            return lengths / lengths.sum()
        if self.price == 0:
            return np.ones(len(lengths))
        return np.minimum(lengths / self._knee, 1.0)

    def conjugate(self, squares: Array) -> float:
        """Return the penalty's conjugate at a dual α, given α′Kⱼα for each kernel."""
        gains = squares / (2 * self.strength)
        return float(gains.max() if self.price is None else np.maximum(gains - self.price, 0).sum())
