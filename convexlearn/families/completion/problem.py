"""Matrix completion at a size where the matrix is never formed:

minimise  loss(Wᵢⱼ + b over the observed cells) + strength·‖W‖_trace.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.families.kernel.loss_only import LossOnlyProblem
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.factors import Factors
from convexlearn.functions.conic import Need
from convexlearn.problem.terms import Problem


class LowRankSolution(NamedTuple):
    """A point of a completion. The fields' names are keys in checkpoints."""

    factors: Factors
    # The intercept, measured from its origin; empty where there is none.
    w: Array
    # One for each observed cell.
    dual: Array


@dataclass(frozen=True, eq=False)
class Completion:
    """A smooth loss on the observed cells, at `rows` and `columns`, with the trace norm."""

    # The problem in the intercept alone, at W = 0, in one block.
    scalar: Problem
    rows: Indices
    columns: Indices
    shape: tuple[int, int]
    strength: float

    @property
    def needs(self) -> frozenset[Need] | None:
        """What its conic form needs beyond a linear program, or None if it has no such form."""
        needs = self.scalar.needs
        return None if needs is None else needs | {"semidefinite"}

    @cached_property
    def loss_only(self) -> LossOnlyProblem:
        """The loss, with one score for each observed cell."""
        nothing = Coordinates(np.zeros(0), np.zeros(0), self.scalar.width > 0, 0.0)
        return LossOnlyProblem(self.scalar, nothing, (len(self.rows), 1))

    def given(self, factors: Factors) -> Problem:
        """Return the problem in the intercept alone at this W, without the regularizer."""
        (block,) = self.scalar.blocks
        shift = block.shift + factors.at(self.rows, self.columns)
        return replace(self.scalar, blocks=(replace(block, shift=shift),))

    @cached_property
    def _csr_pattern(self) -> tuple[Indices, Indices, Indices]:
        """The cells' order in a CSR matrix, with its indices and row pointers."""
        order = np.lexsort((self.columns, self.rows))
        starts = np.append(0, np.cumsum(np.bincount(self.rows, minlength=self.shape[0])))
        return order, self.columns[order], starts

    def spread(self, values: Array) -> SparseMatrix:
        """Return the matrix with these values in the observed cells, summed where one repeats."""
        from scipy import sparse

        order, columns, starts = self._csr_pattern
        return sparse.csr_array((values[order], columns, starts), self.shape)
