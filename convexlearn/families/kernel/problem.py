"""The kernel form:  minimise  loss(KA + b) + R(A′KA),  with a row of A for each example.

The weights W = Φ′A are never formed. R depends only on their singular values, the roots of the
eigenvalues of A′KA, so each regularizer is evaluated on a k × k diagonal matrix that holds those.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.families.kernel.loss_only import LossOnlyProblem
from convexlearn.features.gram import Gram
from convexlearn.functions.conic import Need
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.kernels.pairs import ScaledPairs, Sum
from convexlearn.penalties.base import Part
from convexlearn.penalties.selection import KernelSelection


class KernelSolution(NamedTuple):
    """A point of the kernel form. The fields' names are keys in checkpoints."""

    # A, with a row for each example.
    coef: Array
    # The variables of the loss-only problem, and a dual for each of its terms.
    w: Array
    duals: list[Array]
    # Where there are several penalties, how they share the singular values of Φ′α: a row for each.
    shares: Array | None = None
    # The kernels' weights, where they are learnt.
    mix: Array | None = None


@dataclass(frozen=True, eq=False)
class KernelProblem:
    """A loss on the scores KA + b, with penalties on the singular values of the weights."""

    loss_only: LossOnlyProblem
    # One, unless there is a selection among them.
    grams: list[Gram]
    penalties: list[Part]
    # The memory budget, in bytes.
    memory_budget: float
    selection: KernelSelection | None = None
    # None where the kernel's whole rank shows above rounding. Otherwise a number for each row,
    # which is the same for equal rows.
    unresolved: Callable[[], Indices | None] = lambda: None
    # For each row, a number that it shares with the rows that are equal to it, where that is known.
    duplicates: Callable[[], Indices | None] = lambda: None

    @property
    def gram(self) -> Gram:
        """The kernel's matrix, where there is only one."""
        (only,) = self.grams
        return only

    @cached_property
    def strength(self) -> float | None:
        """β, if the penalties add up to (β/2)‖W‖² and nothing else."""
        squares = [as_quadratic(part.function) for part in self.penalties]
        if not all(piece and piece.curved for piece in squares):
            return None
        return sum(1 / float(piece.softness) for piece in squares if piece) or None

    @cached_property
    def needs(self) -> frozenset[Need] | None:
        """What its conic form needs beyond a linear program, or None if it has no such form."""
        parts = self.penalties
        if self.selection is not None:
            parts = self.selection.parts([2] * len(self.grams), 1)
        needs = self.loss_only.problem.needs
        return None if needs is None else needs.union(*(p.function.needs or () for p in parts))

    def mixed(self, mix: Array) -> KernelProblem:
        """Return the problem for one kernel, the sum of all at these weights."""
        used = [(gram, mu) for gram, mu in zip(self.grams, mix.tolist(), strict=True) if mu > 0]
        n = self.loss_only.shape[0]
        diagonal = sum((mu * gram.diagonal for gram, mu in used), np.zeros(n))
        pairs = Sum([ScaledPairs(gram, mu) for gram, mu in used], (n, n))
        return replace(self, grams=[Gram(pairs, diagonal, 0.0)], selection=None)

    def zero_solution(self) -> KernelSolution:
        zero = self.loss_only.problem.zero_solution()
        count = len(self.grams)
        mix = None if self.selection is None else self.selection.weights(np.zeros(count))
        return KernelSolution(np.zeros(self.loss_only.shape), zero.w, zero.duals, mix=mix)
