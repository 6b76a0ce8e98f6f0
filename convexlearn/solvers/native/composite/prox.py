"""The prox of a sum of penalties that may overlap or mix coefficients:

    argmin over x of  ½ Σ (x − v)²/mobility  +  Σⱼ fⱼ(Aⱼx).

Block coordinate ascent on its dual, which is Dykstra's algorithm, needs only each term's own prox.
The duals are kept from one call to the next, so that a solver's steps need few sweeps each. No
sweep visits the data.

Norms and boxes around zero never change a sign. Where they are all that follows, the prox of `l1`
and of sign constraints therefore comes first, once, and takes no part in the sweeps.
"""

from collections.abc import Callable, Sequence

import numpy as np

from convexlearn.arrays import Array, total
from convexlearn.problem.terms import Term
from convexlearn.solvers.native.composite.blocks import Block, LongRow, blocks_of

_MOST_PASSES = 10
# The searches for the long rows share as many sweeps as this many full settlings may take.
_SETTLINGS = 4
# Moves below this fraction of the point's own squared length are rounding errors.
_ROUNDING = 1e-29


class CompositeProx:
    """The prox of some penalties, with the duals of its latest call."""

    def __init__(self, terms: Sequence[Term], width: int) -> None:
        self.terms = terms
        self._blocks = blocks_of(terms)
        self._long_rows = [block for block in self._blocks if isinstance(block, LongRow)]
        short = [block for block in self._blocks if not isinstance(block, LongRow)]
        are_in_order = all(block.keeps_signs for block in short)
        self._first = [block for block in short if are_in_order and block.holds_at_zero]
        self._swept = [block for block in short if block not in self._first]
        # Σ A'α, and the part of it that is due to the blocks that are swept.
        self.pull = np.zeros(width)
        self._swept_pull = np.zeros(width)
        self.sweeps = 0

    def start(self, duals: Sequence[Array]) -> None:
        """Begin the next call from these duals, one for each term."""
        dual_of = dict(zip(self.terms, duals, strict=True))
        for block in self._blocks:
            block.start(dual_of[block.term])
        self.pull = self._pull_of(self._blocks)
        self._swept_pull = self._pull_of(self._swept)

    def _pull_of(self, blocks: Sequence[Block]) -> Array:
        pulls = (block.term.operator.adjoint(block.dual()) for block in blocks)
        return sum(pulls, np.zeros(len(self.pull)))

    def duals(self) -> list[Array]:
        """Return each term's α."""
        return [total(b.dual() for b in self._blocks if b.term is term) for term in self.terms]

    def complementarity_gap(self, x: Array) -> float:
        """Return how far its duals are from suiting a point: the terms' Fenchel–Young gaps."""
        pairs = zip(self.terms, self.duals(), strict=True)
        return sum(term.function.fenchel_young_gap(term.at(x), alpha) for term, alpha in pairs)

    def __call__(
        self, v: Array, mobility: Array, origin: Array, accuracy: float, most_sweeps: int
    ) -> Array:
        """Return the prox, once a sweep moves it by only `accuracy` times its way from `origin`."""
        x = v - mobility * self.pull
        # What the blocks that come first leave of x. Their zeros are final.
        thresholded = np.ones(len(x))
        last_sweep = self.sweeps + _SETTLINGS * most_sweeps
        rounding = _ROUNDING * float(v @ (v / mobility))

        def allowed() -> float:
            way = x - origin
            return accuracy**2 * float(way @ (way / mobility)) + rounding

        def settle() -> None:
            if self._first:
                x[:] += mobility * self._swept_pull
                for block in self._first:
                    block.sweep(x, mobility)
                thresholded[:] = x
                x[:] -= mobility * self._swept_pull
            moved = self._sweep(x, mobility)
            enough = allowed() if moved else 0.0
            for _ in range(most_sweeps):
                if moved <= enough or self.sweeps >= last_sweep:
                    break
                moved = self._sweep(x, mobility)
            if self._first:
                self._swept_pull = (thresholded - x) / mobility

        settle()
        if self._long_rows:
            self._search_long_rows(x, mobility, settle, allowed())
        self.pull = (v - x) / mobility
        x[thresholded == 0] = 0.0
        return x

    def _search_long_rows(
        self, x: Array, mobility: Array, settle: Callable[[], None], allowed: float
    ) -> None:
        rows = self._long_rows
        for _ in range(_MOST_PASSES if len(rows) > 1 else 1):
            if sum(row.search(x, mobility, settle, allowed) for row in rows) <= allowed:
                break

    def _sweep(self, x: Array, mobility: Array) -> float:
        """Sweep the blocks once, and return the squared length of the moves that are not final.

        An exact first block is done unless the later ones move the point again.
        """
        self.sweeps += 1
        moves = [block.sweep(x, mobility) for block in self._swept]
        return sum(moves[1:] if moves and self._swept[0].is_exact else moves)
