"""Setting aside the rows whose side of the kink is already clear (Portnoy and Koenker 1997).

Beyond its kink a row's loss is linear and its dual sits at an end of its interval. Once a row is
several times further from the kink than the last step moved it, it is replaced by that linear
function, and the interior-point method goes on with the rest. Such a function never exceeds the
loss, so if the rows are still on their sides at the end, the answer is the full problem's.
"""

import copy
from dataclasses import dataclass, replace

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, total
from convexlearn.features.operators import Explicit
from convexlearn.functions.piecewise import Piecewise
from convexlearn.solvers.native.complementarity import PieceState, TermState


def undecided(state: TermState, caution: float) -> Mask:
    """Return the rows that `caution` times the last step could still carry over a kink."""
    unclear = np.zeros(state.term.operator.shape[0], bool)
    for piece in state.pieces:
        typical = np.sqrt(piece.dr @ piece.dr / len(piece.dr))
        distance = np.abs(piece.S[0] - piece.S[1]) if piece.piece.sides == 2 else -piece.r
        unclear |= distance < caution * np.maximum(typical, 0.5 * np.abs(piece.dr))
    return unclear


def _end(state: PieceState) -> Array:
    """Return the end of its interval that each dual is heading for."""
    if state.piece.sides == 1:
        return np.zeros_like(state.u)
    return np.where(state.S[0] > state.S[1], state.piece.lower, state.piece.upper)


@dataclass(frozen=True)
class SettledRows:
    """One block's rows that were set aside."""

    whole: TermState
    kept: Indices
    # Their duals, and zero for the kept rows.
    dual: Array

    def linear_loss(self) -> tuple[Array, float]:
        """Return the slope in w and the constant of the function that stands in for them."""
        term = self.whole.term
        constant = float(np.sum(self.dual * term.shift)) - term.function.conjugate(self.dual)
        return term.operator.adjoint(self.dual), constant

    def shortfall(self, w: Array) -> float:
        """Return how far that is below their true loss at w, or ∞ if a constraint breaks."""
        term = self.whole.term
        z = term.at(w)
        gap = -float(self.dual @ z) + term.function.conjugate(self.dual)
        for state in self.whole.pieces:
            r = state.piece.residual(z)
            r[self.kept] = 0.0
            gap += np.inf if state.piece.hard and r.max() > 0 else state.piece.value(r)
        return gap

    def full_dual(self, of_kept: Array) -> Array:
        """Return the dual of all the rows, given that of the kept ones."""
        dual = self.dual.copy()
        dual[self.kept] = of_kept
        return dual


def settle(state: TermState, keep: Mask) -> tuple[TermState, SettledRows]:
    """Return the state of the kept rows and the record of the others, leaving `state` as it was."""
    # A block keeps at least one row, so that its sums and extremes are defined.
    keep = np.append(True, keep[1:])
    term = state.term
    kept = np.flatnonzero(keep)
    assert isinstance(term.operator, Explicit)
    dual = np.where(keep, 0.0, total(piece.oriented(_end(piece)) for piece in state.pieces))
    narrowed = copy.copy(state)
    narrowed.pieces = [piece.rows(kept) for piece in state.pieces]
    narrowed.term = replace(
        term,
        function=Piecewise(*(piece.piece for piece in narrowed.pieces)),
        operator=term.operator.rows(kept),
        shift=np.asarray(term.shift)[kept],
    )
    return narrowed, SettledRows(state, kept, dual)
