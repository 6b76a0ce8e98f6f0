"""Second derivatives of a function of a vector, in the shapes that linear algebra can exploit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from convexlearn.arrays import Array, Entrywise

# A symmetric matrix, as its product with each vector along the last axis.
Product: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True)
class Diagonal:
    """The curvature of a sum over entries."""

    diagonal: Entrywise

    def times(self, dz: Array) -> Array:
        return self.diagonal * dz


@dataclass(frozen=True)
class AmongChoices:
    """diag(q) − qq'/Σq in each row of the data, without its first choice, whose entry is fixed.

    q has a row for each choice and a column for each example.
    """

    q: Array

    @cached_property
    def probabilities(self) -> Array:
        return self.q / (self.q.sum(axis=0) + 1e-300)

    def diagonal_with_reference(self) -> Array:
        """Return the diagonal, including the first choice's."""
        diagonal = self.q * (1 - self.probabilities)
        diagonal[0] = self.probabilities[0] * self.q[1:].sum(axis=0)
        return diagonal

    def times(self, dz: Array) -> Array:
        change = dz.reshape(len(self.q) - 1, -1)
        return (self.q[1:] * (change - (self.probabilities[1:] * change).sum(axis=0))).ravel()


@dataclass(frozen=True)
class General:
    """A curvature that is known only by its products."""

    times: Product
    # Not the exact diagonal: only a stand-in for the matrix, to precondition with.
    diagonal: Entrywise


Curvature: TypeAlias = Diagonal | AmongChoices | General


class Local(NamedTuple):
    """A differentiable function at one point. The curvature is computed only if it is asked for."""

    value: float
    slope: Array
    curvature: Callable[[], Curvature]
