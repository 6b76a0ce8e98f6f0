"""A structured loss as a function of its parts' scores z, for lowering to cones.

By linear-programming duality, the highest score over the polytope {u ≥ 0, B′u = s} is the least s·m
over *messages* m with Bm ≥ z + Δ. On a chain these are the inequalities of Viterbi's recursion.
With log Σ exp in place of each maximum they give the log total instead.
"""

from typing import Literal, NamedTuple, NoReturn, TypeAlias

import numpy as np

from convexlearn.arrays import Array, Entrywise, SparseMatrix
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Function
from convexlearn.functions.conic import ConicForm

# The highest score, that as a constraint, or the log total.
LossKind: TypeAlias = Literal["hinge", "hard", "crf"]


class Polytope(NamedTuple):
    """The polytopes of all the examples, with each part's Δ."""

    # B, with a row for each part.
    balance: SparseMatrix
    # With a row for each example: its s, and its true parts.
    supply: SparseMatrix
    truth: SparseMatrix
    cost: Array


class ThroughOracle(Function):
    """A structured loss for a solver that needs only one side of it.

    Its value and its conjugate are left to the structure.
    """

    def _elsewhere(self) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} leaves this to the structure")

    def value(self, z: Array) -> float:
        self._elsewhere()

    def conjugate(self, alpha: Array) -> float:
        self._elsewhere()

    def dual_box(self) -> NoReturn:
        self._elsewhere()

    def describe(self, form: ConicForm, z: Affine) -> None:
        self._elsewhere()

    def face(self, z: Array, alpha: Array, ratio: Entrywise) -> NoReturn:
        self._elsewhere()


class LossOverParts(ThroughOracle):
    """A structured loss that can describe itself in cones.

    Its dual is each example's weight times the shares of its parts, less the true ones.
    """

    def __init__(self, polytope: Polytope, weight: Array, kind: LossKind) -> None:
        self.polytope = polytope
        self.weight = weight
        self.kind = kind
        self.needs = frozenset({"exponential"} if kind == "crf" else ())

    def describe(self, form: ConicForm, z: Affine) -> None:
        balance, supply, truth, cost = self.polytope
        messages = form.variable(np.ones(balance.shape[1]))
        excess = z - _times(balance, messages)
        losses = _times(supply, messages) - _times(truth, z)
        if self.kind == "crf":
            probabilities = form.variable(np.ones(len(z)))
            heads = balance.indices[balance.data > 0]
            form.exponential(excess, probabilities)
            form.nonnegative(1.0 - probabilities.summed(heads, balance.shape[1]))
        else:
            form.nonnegative(-(excess + cost))
        if self.kind == "hard":
            form.nonnegative(-losses)
        else:
            form.add_linear(losses * self.weight)


def _times(matrix: SparseMatrix, x: Affine) -> Affine:
    stored = matrix.tocoo()
    return (x.take(stored.col) * stored.data).summed(stored.row, matrix.shape[0])
