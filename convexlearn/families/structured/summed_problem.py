"""A structured problem as far as sums over its examples tell. That is all that the solvers and the
certificate of a smooth loss ask, so the examples may be anywhere."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.families.structured.loss_over_parts import LossKind
from convexlearn.features.gram import Gram
from convexlearn.features.operators import Dense
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.problem.terms import Problem, Term


class FeatureUsage(NamedTuple):
    """The weighted use U that the true outputs make of the cells, with the design X. Every field
    adds up over examples."""

    # (X∘X)′U and (X∘X)′1.
    weighted_squares: Array
    squares: Array
    # Of the shared weights.
    shared: Array
    # Σ U, and its number of cells.
    total: float
    n_cells: int
    weight: float
    n_examples: int


class SummedProblem(ABC):
    kind: LossKind
    penalties: tuple[Term, ...]
    # The memory budget, in bytes.
    memory_budget: float
    # With a kernel, the penalty on its lines is (strength/2)·tr(A′KA).
    gram: Gram | None = None
    strength: float = 0.0

    @property
    @abstractmethod
    def k(self) -> int: ...

    @property
    @abstractmethod
    def n_columns(self) -> int:
        """Of the design."""

    @property
    @abstractmethod
    def n_shared(self) -> int: ...

    @property
    @abstractmethod
    def is_exact(self) -> bool:
        """Whether inference is."""

    @property
    @abstractmethod
    def is_associative(self) -> bool:
        """Whether the shared weights must be nonnegative."""

    @property
    @abstractmethod
    def reference(self) -> float:
        """The scale s: the loss at zero, or for a constraint the penalty on a weight of one."""

    @property
    @abstractmethod
    def weight_of_items(self) -> float:
        """Each example's weight times its length."""

    @abstractmethod
    def tangent(self, image: Array) -> tuple[float, Array]:
        """The smooth loss and its gradient."""

    @abstractmethod
    def usage(self) -> FeatureUsage: ...

    @abstractmethod
    def design_products(self) -> Array:
        """X′X."""

    @abstractmethod
    def largest_score(self, image: Array) -> float:
        """In absolute value."""

    @abstractmethod
    def outscoring(self, direction: Array, columns: Indices) -> Array:
        """For outputs that outscore a true one along this direction, their lead's slope on these
        entries of w. Empty only if there are none."""

    @property
    def first_shared(self) -> int:
        return self.n_columns * self.k

    @property
    def width(self) -> int:
        return self.first_shared - self.n_shared // -self.k * self.k

    @property
    def n_coupled(self) -> int:
        """How many entries of w the kernel acts on."""
        return 0

    @cached_property
    def free(self) -> Mask:
        """The entries of w that only the loss sees."""
        free = np.zeros(self.width, bool)
        free[self.n_coupled : self.first_shared + self.n_shared] = True
        for term in self.penalties:
            free &= term.operator.column_norms == 0
        return free

    def image(self, w: Array) -> Array:
        return w

    def tangents_near(self, image: Array, entries: Indices, steps: Array) -> tuple[Array, Array]:
        """The tangent's value and gradient after each of these steps, along its entry alone."""
        values = np.empty(len(steps))
        slopes = np.empty((len(steps), len(image)))
        for i, (j, step) in enumerate(zip(entries, steps, strict=True)):
            (point := image.copy())[j] += step
            values[i], slopes[i] = self.tangent(point)
        return values, slopes

    def with_loss(self, loss: Term, size: float) -> Problem:
        """The usual problem of this loss with our penalties. `size` is its objective's."""
        return Problem((loss,), self.penalties, 1.0, size, self.reference, lambda: None)

    def on_cut(self, slope: Array, constant: float, size: float) -> Problem:
        """One whose optimum is no higher than ours, if the cut is below the whole loss."""
        hinge = Piecewise(Piece(0.0, 1.0))
        return self.with_loss(Term(hinge, Dense(slope[None, :]), np.array([constant])), size)
