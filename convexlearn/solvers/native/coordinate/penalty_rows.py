"""Entrywise penalties at several points of a path, as plain arrays."""

from typing import NamedTuple

from convexlearn.arrays import Array


class Penalties(NamedTuple):
    """Entrywise penalties with a row for each point of a path, and the bounds that all share."""

    l1: Array
    l2: Array
    # How far each entry's least subgradient may be from zero.
    allowed: Array
    lower: Array
    upper: Array

    def rows(self, chosen: slice) -> "Penalties":
        """Return the penalties of these points."""
        return self._replace(l1=self.l1[chosen], l2=self.l2[chosen], allowed=self.allowed[chosen])
