"""Reverse prediction: rows are reconstructed as Z + b, with Z = codes·dictionary.

    minimise  loss(Z + b) + β Σₖ ‖atom k‖₂·‖codes of atom k‖

Over dictionaries of any size the penalty is a norm of Z (Zhang, Yu, White, Huang and Schuurmans
2011). The Euclidean length of an atom's codes gives the trace norm of √weight·Z, and their l1 norm
gives Σ weightᵢ·‖Zᵢ‖₂.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.families.latent.problem.cell_losses import CellLoss
from convexlearn.functions.conic import Need


class CodesPoint(NamedTuple):
    """A factorisation of Z with its intercepts, and a guess at the loss's dual."""

    # A row for each example, and a column for each atom.
    codes: Array
    # A row for each atom.
    dictionary: Array
    # The intercepts, measured from their origin.
    bias: Array
    dual: Array


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """The problem of codes and of transduction."""

    # Side by side: the features, and then any labels.
    parts: tuple[CellLoss, ...]
    weight: Array
    strength: float
    has_intercept: bool
    # Whether the codes' norm is l1.
    by_rows: bool = False

    @property
    def needs(self) -> frozenset[Need] | None:
        each = [part.function.needs for part in self.parts]
        of_norm = frozenset[Need]({"second_order" if self.by_rows else "semidefinite"})
        return None if None in each else of_norm.union(*filter(None, each))

    @cached_property
    def origin(self) -> Array:
        return np.concatenate([part.origin for part in self.parts])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.weight), len(self.origin)

    @cached_property
    def root(self) -> Array:
        """√weight, as a column."""
        return np.sqrt(self.weight)[:, None]

    def spans(self) -> Iterator[tuple[CellLoss, slice]]:
        """Yield each part of the loss with its columns."""
        first = 0
        for part in self.parts:
            yield part, slice(first, first + len(part.origin))
            first += len(part.origin)

    def loss(self, scores: Array) -> float:
        return sum(part.value(scores[:, span]) for part, span in self.spans())

    def pulled_in(self, scores: Array, stretch: float = 1.0) -> "Reconstruction":
        """Return the problem with its far cells pulled in towards these scores, or else itself."""
        parts = tuple(part.pulled_in(scores[:, span], stretch) for part, span in self.spans())
        return self if parts == self.parts else replace(self, parts=parts)

    @cached_property
    def reference(self) -> float:
        """The loss of good constants, or else of scores a unit away from them."""
        zero = np.zeros(self.shape)
        return self.loss(zero) or self.loss(zero + self.parts[0].unit) or 1.0

    def sizes(self, codes: Array) -> Array:
        """Return the norm of each atom's codes."""
        return self.weight @ np.abs(codes) if self.by_rows else np.sqrt(self.weight @ codes**2)

    def dual_norm(self, alpha: Array) -> float:
        """Return the dual of the penalty's norm at α."""
        if self.by_rows:
            return float(np.max(np.sqrt(row_squares(alpha)) / self.weight))
        alpha = alpha / self.root
        top = float(np.abs(alpha).max())
        if not top:
            return 0.0
        tall = (alpha if len(alpha) >= alpha.shape[1] else alpha.T) / top
        return top * float(np.sqrt(np.linalg.eigvalsh(tall.T @ tall)[-1]))
