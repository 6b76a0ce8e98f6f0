"""The blocks of duals that the prox of a sum maximises over, one or two for each penalty.

Each block has `sweep`, which moves its duals and the point, and `dual`, its part of its term's α.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix, ends_of
from convexlearn.compiled import unsigned
from convexlearn.features.operators import Selection
from convexlearn.features.sparse_loops import stored
from convexlearn.functions.norms import GroupNorm, MaxNorm
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.problem.spaces import has_short_rows
from convexlearn.problem.subspace import Differences, differences_in
from convexlearn.problem.terms import Term
from convexlearn.solvers.native.composite import sweeps

_MOST_SECANT_STEPS = 30
# A secant's slope is trusted to fall by at most this factor in one step.
_STEEPEST_FALL = 8


class Block(ABC):
    """Some of one term's duals."""

    term: Term
    # Whether one sweep maximises over all of its duals.
    is_exact = False
    # Whether it only ever moves a coefficient towards zero, and whether its one kink is there.
    keeps_signs = False
    holds_at_zero = False

    @abstractmethod
    def sweep(self, x: Array, mobility: Array) -> float:
        """Maximise over its duals, move x to match, and return the move's squared length."""

    @abstractmethod
    def dual(self) -> Array:
        """Return its part of the term's α."""

    @abstractmethod
    def start(self, alpha: Array) -> None:
        """Take its duals from the term's α."""


class _OfPiece(Block):
    """The duals u of some rows of a piece, whose sign is folded into the rows."""

    def __init__(self, term: Term, piece: Piece, rows: Indices) -> None:
        n = term.operator.shape[0]
        self.term = term
        self.rows = rows
        self.sign = np.broadcast_to(piece.sign, n)[rows]
        parts = piece.lower, piece.upper, piece.softness, piece.kink - piece.sign * term.shift
        self.parameters = np.array([np.broadcast_to(part, n)[rows] for part in parts], float)
        self.u = np.zeros(len(rows))

    def dual(self) -> Array:
        alpha = np.zeros(self.term.operator.shape[0])
        alpha[self.rows] = self.sign * self.u
        return alpha

    def start(self, alpha: Array) -> None:
        self.u[:] = np.clip(self.sign * alpha[self.rows], *self.parameters[:2])


class _ShortRows(_OfPiece):
    """Rows of few entries, which are taken one by one."""

    def __init__(self, term: Term, piece: Piece, rows: Indices, matrix: SparseMatrix) -> None:
        super().__init__(term, piece, rows)
        values, columns, starts = stored(matrix if len(rows) == matrix.shape[0] else matrix[rows])
        values = values * self.sign.repeat(np.diff(starts).astype(np.intp))
        self._matrix = values, columns.astype(np.uint32), starts.astype(np.uint32)
        self.is_exact = np.bincount(self._matrix[1], minlength=1).max() <= 1
        if isinstance(term.operator, Selection):
            lower, _, softness, kink = self.parameters
            self.keeps_signs = not np.any((kink < 0) | ((kink > 0) & (lower != 0)))
            self.holds_at_zero = self.is_exact and not (softness.any() or kink.any())

    def sweep(self, x: Array, mobility: Array) -> float:
        moved: float = sweeps.over_rows(*self._matrix, self.parameters, self.u, x, mobility)
        return moved


class _Chains(_OfPiece):
    """Differences of neighbours, with a kink at zero. Those that follow on form one chain."""

    def __init__(self, term: Term, piece: Piece, links: Differences) -> None:
        super().__init__(term, piece, links.rows)
        follows = (links.starts[1:] == links.ends[:-1]) & (
            links.start_scales[1:] == links.end_scales[:-1]
        )
        chain = np.append(0, np.cumsum(~follows))
        # Each link's place among the nodes, of which a chain has one more than links.
        self._places = np.arange(len(chain)) + chain
        n_nodes = self._places[-1] + 2
        nodes = np.empty(n_nodes, np.uint32)
        scales = np.empty(n_nodes)
        nodes[self._places + 1] = links.ends
        nodes[self._places] = links.starts
        scales[self._places + 1] = links.end_scales
        scales[self._places] = links.start_scales
        ends = np.append(self._places[np.append(True, ~follows)], n_nodes)
        self._chains = nodes, scales, ends
        self._links, self._own = np.zeros((2, 3, n_nodes))
        self._links[:2, self._places] = np.sort(self.sign * self.parameters[:2], axis=0)
        self.is_exact = np.bincount(nodes).max() == 1
        self._partner: _ShortRows | None = None

    def join(self, partner: _ShortRows) -> None:
        """Maximise over these duals too, which hold single coefficients at zero.

        In turns with the chain's, they would take as many sweeps as a run of zeros is long.
        """
        operator = partner.term.operator
        assert isinstance(operator, Selection)
        nodes, scales, _ = self._chains
        _, self._shared, rows = np.intersect1d(nodes, operator.columns, return_indices=True)
        self._partner = partner
        self._partner_rows = rows
        self._factors = (partner.sign * operator.scale)[rows] / scales[self._shared]
        self._own[:2, self._shared] = np.sort(self._factors * partner.parameters[:2, rows], axis=0)

    def sweep(self, x: Array, mobility: Array) -> float:
        partner = self._partner
        if partner is not None:
            self._own[sweeps.DUAL, self._shared] = self._factors * partner.u[self._partner_rows]
        moved: float = sweeps.over_chains(*self._chains, self._links, self._own, x, mobility)
        if partner is not None:
            partner.u[self._partner_rows] = self._own[sweeps.DUAL, self._shared] / self._factors
        return moved

    def dual(self) -> Array:
        self.u = self.sign * self._links[sweeps.DUAL, self._places]
        return super().dual()

    def start(self, alpha: Array) -> None:
        super().start(alpha)
        self._links[sweeps.DUAL, self._places] = self.sign * self.u


class LongRow(_OfPiece):
    """A sum of many coefficients, most of which the other penalties may be holding still.

    A plain step would then be far too short, so its dual is found by the secant method, with the
    other blocks settled for each trial.
    """

    def __init__(self, term: Term, piece: Piece, row: int) -> None:
        super().__init__(term, piece, np.array([row]))
        self._row = self.sign * term.operator.take(self.rows, np.arange(term.operator.shape[1]))[0]
        # How much of the row's compliance the other penalties leave.
        self._yield = 1.0

    def sweep(self, x: Array, mobility: Array) -> float:
        return self.search(x, mobility, lambda: None, 0.0)

    def search(
        self, x: Array, mobility: Array, settle: Callable[[], None], allowed: float
    ) -> float:
        """Move its dual until a further step's squared length would be `allowed`, or less."""
        lower, upper, softness, kink = self.parameters[:, 0].tolist()
        direction = mobility * self._row
        compliance = float(self._row @ direction) + softness + 1e-300
        u = first = self.u.item()
        residual = float(self._row @ x) - kink - softness * u
        below, above = -np.inf, np.inf
        for _ in range(_MOST_SECANT_STEPS):
            slope = self._yield * compliance
            trial = min(max(u + residual / slope, lower), upper)
            if slope * (trial - u) ** 2 <= allowed:
                break
            below, above = (u, above) if residual > 0 else (below, u)
            if not below < trial < above:
                trial = (below + above) / 2
            if trial == u:
                break
            x -= (trial - u) * direction
            settle()
            earlier = residual
            residual = float(self._row @ x) - kink - softness * trial
            secant = (earlier - residual) / (trial - u) / compliance
            self._yield = min(max(secant, self._yield / _STEEPEST_FALL, 1e-6), 1.0)
            u = trial
        self.u[0] = u
        return self._yield * compliance * (u - first) ** 2


class _OfNorm(Block):
    """The duals of a function of a norm of some coefficients."""

    keeps_signs = True

    def __init__(self, term: Term) -> None:
        assert isinstance(term.function, OfNorm) and isinstance(term.operator, Selection)
        self.term = term
        self.operator = term.operator
        (self.outer,) = term.function.outer.pieces
        self.alpha = np.zeros(term.operator.shape[0])
        self.level = 0.0

    def dual(self) -> Array:
        return self.alpha.copy()

    def start(self, alpha: Array) -> None:
        self.alpha = self.term.function.clip(alpha).copy()

    def compliance(self, mobility: Array) -> Array:
        return self.operator.scale**2 * mobility[self.operator.places]


class _Groups(_OfNorm):
    """A sum of Euclidean norms, whose duals have a common length at most: the level."""

    def __init__(self, term: Term) -> None:
        super().__init__(term)
        assert isinstance(term.function, OfNorm)
        norm = term.function.norm
        self._sizes = norm.sizes if isinstance(norm, GroupNorm) else None
        sizes = np.ones(len(self.alpha), np.intp) if self._sizes is None else self._sizes
        self._starts = ends_of(sizes)
        columns = self.operator.columns
        self._groups = self.operator.scale, unsigned(columns.copy()), unsigned(self._starts)
        self._overlap = int(np.bincount(columns).max())
        self.is_exact = self._overlap == 1 and (self._sizes is None or self.outer.sides == 2)

    def sweep(self, x: Array, mobility: Array) -> float:
        self.level = self._next_level(x, mobility)
        moved: float = sweeps.over_groups(*self._groups, self.level, self.alpha, x, mobility)
        return moved

    def _next_level(self, x: Array, mobility: Array) -> float:
        """Return the strength, or for a ball or a square about the level that it calls for."""
        if self.outer.sides == 2:
            return float(self.outer.upper)
        z = self.operator.apply(x)
        h = self._overlap * self.compliance(mobility)
        if self._sizes is None:
            heights = np.abs(self.alpha + z / h)
        else:
            firsts = self._starts[:-1]
            weights = self.alpha**2 + 1e-150
            h = np.add.reduceat(h * weights, firsts) / np.add.reduceat(weights, firsts)
            heights = np.sqrt(
                np.add.reduceat((self.alpha + z / h.repeat(self._sizes)) ** 2, firsts)
            )
        radius, softness = float(self.outer.kink), float(self.outer.softness)
        level: float = sweeps.water_level(heights, h, radius, softness, self.level)
        return level


class _OverlappingGroups(_Groups):
    """Groups that share coefficients. Their sweeps would crawl without Nesterov's momentum."""

    def __init__(self, term: Term) -> None:
        super().__init__(term)
        self._latest_move = np.zeros(len(self.alpha))
        self._streak = 0

    def start(self, alpha: Array) -> None:
        super().start(alpha)
        self._streak = 0

    def sweep(self, x: Array, mobility: Array) -> float:
        before = self.alpha
        ahead = self._streak / (self._streak + 3) * self._latest_move
        self.alpha = before + ahead
        x -= mobility * self.operator.adjoint(ahead)
        moved = super().sweep(x, mobility)
        self._latest_move = move = self.alpha - before
        # The momentum restarts where the sweep turns against it.
        self._streak = self._streak + 1 if (move - ahead) @ move >= 0 else 0
        return moved


class _Maximum(_OfNorm):
    """A largest absolute value, which clips the entries at a common level."""

    is_exact = True

    def sweep(self, x: Array, mobility: Array) -> float:
        h = self.compliance(mobility)
        pushed = h * self.alpha + self.operator.apply(x)
        if self.outer.curved:
            volume, growth = 0.0, 1 / float(self.outer.softness)
        else:
            volume, growth = float(self.outer.upper), 0.0
        self.level = sweeps.water_level(np.abs(pushed), 1 / h, volume, growth, self.level)
        z = np.clip(pushed, -self.level, self.level)
        change = (pushed - z) / h - self.alpha
        self.alpha = self.alpha + change
        x[self.operator.places] = z / self.operator.scale
        return float(change @ (h * change))


def blocks_of(terms: Sequence[Term]) -> list[Block]:
    """Return the blocks of terms that `support.why_no_prox` accepts, in the order of a sweep."""
    blocks = sorted((block for term in terms for block in _blocks_of(term)), key=_rank)
    partner = next((b for b in blocks if isinstance(b, _ShortRows) and b.holds_at_zero), None)
    for block in blocks:
        if isinstance(block, _Chains) and partner is not None:
            block.join(partner)
    return blocks


def _blocks_of(term: Term) -> list[Block]:
    function = term.function
    if isinstance(function, OfNorm):
        assert isinstance(term.operator, Selection)
        if isinstance(function.norm, MaxNorm):
            return [_Maximum(term)]
        has_overlaps = np.bincount(term.operator.columns).max() > 1
        return [_OverlappingGroups(term) if has_overlaps else _Groups(term)]
    assert isinstance(function, Piecewise)
    every = np.arange(term.operator.shape[0])
    if not has_short_rows(term):
        return [LongRow(term, piece, row) for piece in function.pieces for row in every.tolist()]
    matrix = term.operator.to_sparse()
    blocks: list[Block] = []
    for piece in function.pieces:
        others = every
        is_kink_at_zero = not (piece.curved or np.any(piece.kink) or np.any(term.shift))
        if is_kink_at_zero and len((links := differences_in(matrix)).rows):
            chains = _Chains(term, piece, links)
            blocks.append(chains)
            others = np.delete(every, chains.rows)
        if len(others):
            blocks.append(_ShortRows(term, piece, others, matrix))
    return blocks


def _rank(block: Block) -> int:
    """Return a block's place in a sweep. In this order, one sweep is often exact."""
    if isinstance(block, _Chains):
        return 0
    if isinstance(block, _ShortRows):
        return 4 if block.term.is_bound else 1
    return 3 if block.term.function.is_constraint else 2
