"""A structured problem as far as sums over its examples tell.

That is all that the solvers and the certificate of a smooth loss ask, so the examples may be
anywhere. `problem.py` says how w is laid out, and what its image is.
"""

import math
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
    """The weighted use U that the true outputs make of the cells, with the design X.

    Every field adds up over examples.
    """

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
    """A structured loss with penalties, whose examples are in memory or on a cluster."""

    kind: LossKind
    penalties: tuple[Term, ...]
    # The memory budget, in bytes.
    memory_budget: float
    # With a kernel, the penalty on its rows A of W is (strength/2)·tr(A′KA).
    gram: Gram | None = None
    strength: float = 0.0

    @property
    @abstractmethod
    def k(self) -> int:
        """The number of columns of the cells, and of W."""

    @property
    @abstractmethod
    def n_columns(self) -> int:
        """The number of columns of the design."""

    @property
    @abstractmethod
    def n_shared(self) -> int:
        """The number of shared weights."""

    @property
    @abstractmethod
    def is_exact(self) -> bool:
        """Whether inference is exact."""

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
        """The sum of each example's weight times its length."""

    @abstractmethod
    def tangent(self, image: Array) -> tuple[float, Array]:
        """Return the smooth loss and its gradient."""

    @abstractmethod
    def usage(self) -> FeatureUsage:
        """Return the use that the true outputs make of the features."""

    @abstractmethod
    def design_products(self) -> Array:
        """Return X′X."""

    @abstractmethod
    def largest_score(self, image: Array) -> float:
        """Return the largest score in absolute value."""

    @abstractmethod
    def outscoring(self, direction: Array, columns: Indices) -> Array:
        """Return a row for some outputs that outscore a true one along this direction.

        Each row is the slope of that lead on these entries of w. It is empty only if there are no
        such outputs.
        """

    @property
    def first_shared(self) -> int:
        """The position in w of the first shared weight."""
        return self.n_columns * self.k

    @property
    def width(self) -> int:
        """The length of w, in which the shared weights are padded to whole rows of W."""
        return self.first_shared + math.ceil(self.n_shared / self.k) * self.k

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
        """Return what the loss sees of w: w itself, but under a kernel with KA in place of A."""
        return w

    def tangents_near(self, image: Array, entries: Indices, steps: Array) -> tuple[Array, Array]:
        """Return the loss and its gradient after each of these steps, along its entry alone."""
        values = np.empty(len(steps))
        slopes = np.empty((len(steps), len(image)))
        for i, (j, step) in enumerate(zip(entries, steps, strict=True)):
            point = image.copy()
            point[j] += step
            values[i], slopes[i] = self.tangent(point)
        return values, slopes

    def with_loss(self, loss: Term, size: float) -> Problem:
        """Return the explicit problem of this loss and our penalties, of objective `size`."""
        return Problem((loss,), self.penalties, 1.0, size, self.reference, lambda: None)

    def on_cut(self, slope: Array, constant: float, size: float) -> Problem:
        """Return the explicit problem with one cut in place of the loss.

        If the cut is below the whole loss, its optimum is no higher than ours.
        """
        hinge = Piecewise(Piece(0.0, 1.0))
        return self.with_loss(Term(hinge, Dense(slope[None, :]), np.array([constant])), size)
