"""The prox of a sum of penalties that may overlap or mix coefficients:

    argmin over x of  ½ Σ (x − v)²/mobility  +  Σⱼ fⱼ(Aⱼx).

Block coordinate ascent on its dual, which is Dykstra's algorithm, needs only each term's own prox.
The duals are kept from one call to the next, so that a solver's steps need few sweeps each. No
sweep visits the data.
"""

from collections.abc import Sequence

import numpy as np

from convexlearn.arrays import Array, total
from convexlearn.problem.terms import Term
from convexlearn.solvers.native.composite.blocks import LongRow, blocks_of

_MOST_PASSES = 10
# Moves below this fraction of the point's own squared length are rounding errors.
_ROUNDING = 1e-29


class CompositeProx:
    """The prox of some penalties, with the duals of its latest call."""

    def __init__(self, terms: Sequence[Term], width: int) -> None:
        self.terms = terms
        self._blocks = blocks = blocks_of(terms)
        self._long_rows = [block for block in blocks if isinstance(block, LongRow)]
        self._others = [block for block in blocks if not isinstance(block, LongRow)]
        # Σ A'α.
        self.pull = np.zeros(width)

    def start(self, duals: Sequence[Array]) -> None:
        """Begin the next call from these duals, one for each term."""
        dual_of = dict(zip(self.terms, duals, strict=True))
        for block in self._blocks:
            block.start(dual_of[block.term])
        pulls = (block.term.operator.adjoint(block.dual()) for block in self._blocks)
        self.pull = sum(pulls, np.zeros(len(self.pull)))

    def duals(self) -> list[Array]:
        """Return each term's α."""
        return [total(b.dual() for b in self._blocks if b.term is term) for term in self.terms]

    def __call__(
        self, v: Array, mobility: Array, origin: Array, accuracy: float, most_sweeps: int
    ) -> Array:
        """Return the prox, once a sweep moves it by only `accuracy` times its way from `origin`."""
        x = v - mobility * self.pull
        moved = self._sweep(x, mobility)
        way = x - origin
        allowed = accuracy**2 * float(way @ (way / mobility)) + _ROUNDING * float(
            v @ (v / mobility)
        )

        def settle(moved: float = np.inf) -> None:
            for _ in range(most_sweeps):
                if moved <= allowed:
                    return
                moved = self._sweep(x, mobility)

        settle(moved)
        for _ in range(_MOST_PASSES if len(self._long_rows) > 1 else 1):
            if sum(row.search(x, mobility, settle, allowed) for row in self._long_rows) <= allowed:
                break
        self.pull = (v - x) / mobility
        return x

    def _sweep(self, x: Array, mobility: Array) -> float:
        """Sweep the blocks once, and return the squared length of the moves that are not final.

        An exact first block is done unless the later ones move the point again.
        """
        moves = [block.sweep(x, mobility) for block in self._others]
        return sum(moves[1:] if moves and self._others[0].is_exact else moves)
