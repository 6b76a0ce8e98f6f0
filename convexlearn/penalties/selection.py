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
    strength: float
    # That of each unit of μ; None for the simplex.
    price: float | None

    @property
    def _knee(self) -> float:
        return math.sqrt(2 * (self.price or 0.0) / self.strength)

    def parts(self, widths: list[int], n_outputs: int) -> list[Part]:
        """On features that belong to each kernel in turn."""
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
        """The best μ for these t."""
        if self.price is None:
            return (
                lengths / lengths.sum()
                if lengths.any()
                else np.full(len(lengths), 1 / len(lengths))
            )
        return np.minimum(lengths / self._knee, 1.0) if self.price else np.ones(len(lengths))

    def conjugate(self, squares: Array) -> float:
        """At the dual whose α′Kⱼα are these."""
        gains = squares / (2 * self.strength)
        return float(gains.max() if self.price is None else np.maximum(gains - self.price, 0).sum())
