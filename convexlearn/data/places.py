"""Where rows stand within the examples that they are items of."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexlearn.arrays import Indices

# The column that numbers the sentences of annotated text, from one.
SENTENCE = "sentence"


@dataclass(frozen=True, eq=False)
class Places:
    # Example i is rows[ends[i]:ends[i + 1]], in the order of their coordinates.
    rows: Indices
    ends: Indices
    # For each row: its position, or in a grid its row and column, from zero.
    coordinates: Indices

    @cached_property
    def example_of(self) -> Indices:
        """For each row."""
        examples = np.empty(len(self.rows), np.intp)
        examples[self.rows] = np.repeat(np.arange(len(self.ends) - 1), np.diff(self.ends))
        return examples

    def find(self, keys: Indices, wanted: Indices) -> Indices:
        """For each row, the one of its example that has the key that it wants, or −1."""
        stride = int(max(keys.max(), wanted.max())) + 2
        have, need = (self.example_of * stride + each + 1 for each in (keys, wanted))
        order = np.argsort(have, kind="stable")
        found = order[np.minimum(np.searchsorted(have[order], need), len(order) - 1)]
        return np.where(have[found] == need, found, -1)

    def shifted(self, offset: tuple[int, ...]) -> Indices:
        """For each row, the one that is this far away, or −1."""
        sides = self.coordinates.max(axis=0) + 1
        moved = self.coordinates + offset
        inside = ((moved >= 0) & (moved < sides)).all(axis=1)
        keys, wanted = (
            np.ravel_multi_index(tuple(c.T), sides, "clip") for c in (self.coordinates, moved)
        )
        return self.find(keys, np.where(inside, wanted, -1))
