"""Where rows stand within the examples that they are items of."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexlearn.arrays import Indices

# The column that numbers the sentences of annotated text, from one.
SENTENCE = "sentence"


@dataclass(frozen=True, eq=False)
class Places:
    """The example that each row is an item of, and its position in that example."""

    # Example i is rows[ends[i]:ends[i + 1]], in the order of their coordinates.
    rows: Indices
    ends: Indices
    # For each row: its position, or in a grid its row and column, from zero.
    coordinates: Indices

    @cached_property
    def example_of(self) -> Indices:
        """The example that each row belongs to."""
        examples = np.empty(len(self.rows), np.intp)
        examples[self.rows] = np.repeat(np.arange(len(self.ends) - 1), np.diff(self.ends))
        return examples

    def find(self, keys: Indices, wanted: Indices) -> Indices:
        """Return for each row the row of its example whose key it has `wanted`, or −1."""
        stride = int(max(keys.max(), wanted.max())) + 2
        have, need = (self.example_of * stride + each + 1 for each in (keys, wanted))
        order = np.argsort(have, kind="stable")
        nearest = order[np.minimum(np.searchsorted(have[order], need), len(order) - 1)]
        return np.where(have[nearest] == need, nearest, -1)

    def shifted(self, offset: tuple[int, ...]) -> Indices:
        """Return for each row the row of its example that is at this offset from it, or −1."""
        if len(offset) == 1:
            wanted = self.rows.argsort() + offset[0]
            inside = (wanted >= self.ends[self.example_of]) & (
                wanted < self.ends[1:][self.example_of]
            )
            return np.where(inside, self.rows.take(wanted, mode="clip"), -1)
        sides = self.coordinates.max(axis=0) + 1
        moved = self.coordinates + offset
        inside = ((moved >= 0) & (moved < sides)).all(axis=1)
        keys = np.ravel_multi_index(tuple(self.coordinates.T), sides, "clip")
        wanted = np.ravel_multi_index(tuple(moved.T), sides, "clip")
        return self.find(keys, np.where(inside, wanted, -1))
