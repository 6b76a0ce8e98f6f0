"""Bipartite matchings. Each row is a link that may be made, and each end is in at most one.

The parts are the links, and then each end's being left alone. Δ counts the rows that are wrong.
"""

from functools import cached_property

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.families.structured.structures.base import (
    BestOutputs,
    SparseEntries,
    Structure,
    StructuredOutputs,
    StructureSize,
)


class Matchings(Structure):
    """The matchings among each example's candidate links."""

    method = "the assignment problem"

    def __init__(
        self,
        rows: Indices,
        ends: Indices,
        sides: tuple[Indices, Indices],
        linked: Mask | None = None,
        scales: Array | None = None,
    ) -> None:
        """Number the ends of the links.

        `sides` names the two ends of each of `rows` within its example, and `linked` says which
        links are true. `scales` has a factor on Δ for each example.
        """
        super().__init__(rows, ends, (len(rows), 1), 0)
        self.n = len(rows)
        self.example_of = np.repeat(np.arange(len(ends) - 1), np.diff(ends))
        width = int(np.max(sides)) + 1
        keys = [(2 * self.example_of + side) * width + names for side, names in enumerate(sides)]
        names, numbers = np.unique(keys, return_inverse=True)
        self.left, self.right = numbers.reshape(2, -1)
        self._owners = names // (2 * width)
        self._linked = linked
        self._scales = scales

    def _outputs_with(self, examples: Indices, links: Indices) -> StructuredOutputs:
        """Return the outputs of these examples in which just these links are made."""
        position = np.full(self.n_examples, -1)
        position[examples] = np.arange(len(examples))
        alone = position[self._owners] >= 0
        alone[self.left[links]] = alone[self.right[links]] = False
        owners = position[np.append(self.example_of[links], self._owners[alone])]
        return StructuredOutputs.of(
            examples, owners, np.append(links, self.n + np.flatnonzero(alone))
        )

    @cached_property
    def truth(self) -> StructuredOutputs:
        assert self._linked is not None
        return self._outputs_with(np.arange(self.n_examples), np.flatnonzero(self._linked))

    @cached_property
    def _costs(self) -> Array:
        """Each part's Δ. A link that is missed is charged to whatever its left end does instead."""
        linked = self._linked
        scales = self._scales
        assert linked is not None and scales is not None
        missed = np.bincount(self.left, linked, len(self._owners))
        of_links = np.where(linked, 0.0, 1 + missed[self.left])
        return np.append(of_links * scales[self.example_of], missed * scales[self._owners])

    def best(self, z: Array, examples: Indices, augmented: bool) -> BestOutputs:
        from scipy.optimize import linear_sum_assignment

        costs = self._costs if augmented else np.zeros(self.n + len(self._owners))
        scores = z[self.rows] + costs[: self.n]
        chosen = []
        gains = scores - costs[self.n + self.left]
        for start, end in zip(self.ends[examples], self.ends[examples + 1], strict=True):
            links = start + np.flatnonzero(gains[start:end] > 0)
            a, b = (np.unique(s[links], return_inverse=True)[1] for s in (self.left, self.right))
            link_at = np.full((a.max(initial=-1) + 1, b.max(initial=-1) + 1), -1)
            link_at[a, b] = links
            picked = link_at[linear_sum_assignment(np.where(link_at >= 0, -gains[link_at], 0.0))]
            chosen.append(picked[picked >= 0])
        outputs = self._outputs_with(examples, np.concatenate(chosen))
        of_parts = np.append(scores, costs[self.n :])[outputs.parts]
        return BestOutputs(outputs, np.add.reduceat(of_parts, outputs.ends[:-1]))

    def usage(self, parts: Indices) -> SparseEntries:
        at = np.flatnonzero(parts < self.n)
        return SparseEntries.of((at, self.rows[parts[at]], 1.0))

    def cost(self, parts: Indices) -> Array:
        return self._costs[parts]

    def balance(self, parts: Indices) -> SparseEntries:
        at = np.flatnonzero(parts < self.n)
        alone = np.flatnonzero(parts >= self.n)
        ends = ((at, side[parts[at]], 1.0) for side in (self.left, self.right))
        return SparseEntries.of(*ends, (alone, parts[alone] - self.n, 1.0))

    def supply(self) -> SparseEntries:
        return SparseEntries.of((self._owners, np.arange(len(self._owners)), 1.0))

    def all_parts(self) -> Indices:
        return np.arange(self.n + len(self._owners))

    def knows(self, parts: Indices) -> Mask:
        return (parts >= 0) & (parts < self.n + len(self._owners))

    def size(self) -> StructureSize:
        """Return the size. The outputs are overcounted: each left end has one link or none."""
        choices = np.log1p(np.bincount(self.left, minlength=len(self._owners)))
        logs = np.bincount(self._owners, choices)
        return StructureSize(
            self.n + len(self._owners), len(self._owners), float(np.logaddexp.reduce(logs))
        )
