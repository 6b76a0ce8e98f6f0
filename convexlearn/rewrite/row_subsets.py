"""Smaller problems made of some rows of a piecewise loss: a sample that stands for all the rows,
and the rows near a kink with the rest summed up (Portnoy and Koenker 1997).

Away from its kinks a row's loss is linear or quadratic. The linear ones add up to one row, and the
quadratic ones to a triangle. Where every such row is still on its piece, a solution of the smaller
problem solves the whole.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, Indices, Mask, total
from convexlearn.features.operators import Dense, Explicit, stacked
from convexlearn.features.operators import as_operator as operator_of
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.problem.distributed_terms import DistributedTerm, WorkerBlock
from convexlearn.problem.terms import Problem, Solution, Term
from convexlearn.remote import each_held, each_summed, held, listed, summed
from convexlearn.rewrite.compress import triangle_of


def _pieces(term: Term) -> tuple[Piece, ...]:
    assert isinstance(term.function, Piecewise)
    return term.function.pieces


def _parameters(piece: Piece) -> tuple[Entrywise, ...]:
    return piece.lower, piece.upper, piece.softness, piece.kink, piece.sign


def _taken(block: Term, rows: Indices) -> tuple[Explicit, Array]:
    """Return these rows of the design, and their shifts and pieces' parameters."""
    assert isinstance(block.operator, Explicit)
    each = [block.shift, *(x for piece in _pieces(block) for x in _parameters(piece))]
    numbers = [x[rows] if isinstance(x, np.ndarray) else np.full(len(rows), x) for x in each]
    return block.operator.rows(rows), np.array(numbers)


def _restricted(block: Term, rows: Indices) -> Term:
    function = Piecewise(*(piece.rows(rows) for piece in _pieces(block)))
    operator = block.operator.rows(rows)
    shift = np.asarray(block.shift)[rows]
    return replace(block, function=function, operator=operator, shift=shift)


def _blocks_of(
    like: Term, taken: Sequence[tuple[Explicit, Array]], weight: float
) -> tuple[Term, ...]:
    """Return terms for the rows that were taken, cut into blocks anew and weighted."""
    operators, parts = zip(*taken, strict=True)
    design = stacked(operators)
    numbers = np.hstack(parts)

    def block(rows: slice) -> Term:
        shift, *parameters = numbers[:, rows]
        plain = [x[0].item() if (x == x[0]).all() else x for x in parameters]
        pieces = (Piece(*plain[at : at + 5]) for at in range(0, len(plain), 5))
        matrix = design.matrix[rows]
        operator = operator_of(np.asfortranarray(matrix) if isinstance(design, Dense) else matrix)
        function = Piecewise(*pieces, weight=weight)
        return Term(function, operator, shift, like.origin, like.size)

    return tuple(map(block, parallel.row_blocks(*design.shape)))


def sample(problem: Problem, size: int) -> Problem:
    """Return the problem on about this many rows, drawn by a fixed seed and weighted up.

    Workers send theirs here.
    """
    fraction = size / problem.n_rows
    if problem.is_distributed:
        drawn = summed(partial(_drawn, fraction), problem.blocks[0], add=listed)
        taken = [rows for _, rows in sorted(drawn, key=itemgetter(0))]
    else:
        random = np.random.default_rng(0)
        counts = (b.operator.shape[0] for b in problem.blocks)
        taken = parallel.each(_taken, problem.blocks, [_draw(random, fraction, n) for n in counts])
    weight = problem.n_rows / sum(operator.shape[0] for operator, _ in taken)
    return replace(problem, blocks=_blocks_of(problem.blocks[0], taken, weight))


def _draw(random: np.random.Generator, fraction: float, n: int) -> Indices:
    return np.sort(random.choice(n, int(fraction * n) + 1, replace=False))


def _drawn(fraction: float, block: WorkerBlock) -> list[tuple[int, tuple[Explicit, Array]]]:
    rows = _draw(np.random.default_rng(block.start), fraction, block.operator.shape[0])
    return [(block.start, _taken(block, rows))]


def distance_to_kink(block: Term, z: Array) -> Array:
    """Return each row's distance from its nearest kink, or zero if it breaks a constraint."""
    nearest = np.full(len(z), np.inf)
    for piece in _pieces(block):
        r = piece.residual(z)
        if piece.hard:
            np.minimum(nearest, np.maximum(-r, 0.0), out=nearest)
            continue
        for end in (piece.lower, piece.upper)[: piece.sides if piece.curved else 1]:
            np.minimum(
                nearest, np.abs(r - piece.softness * end if piece.curved else r), out=nearest
            )
    return nearest


def _slopes(block: Term, z: Array) -> tuple[Array, Array | None]:
    """Return each row's slope and curvature, away from kinks."""
    if block.function.smooth:
        return block.function.derivatives(z)
    ends = (p.sign * np.where(p.residual(z) > 0, p.upper, p.lower) for p in _pieces(block))
    return total(ends), None


class _RowsAside:
    """One block's rows that are not `near` a kink, on the pieces that they have at z."""

    def __init__(self, block: Term, z: Array, near: Mask) -> None:
        self.block = block
        self.z = z
        self.near = near
        self.kept = np.flatnonzero(near)
        slope, self.curvature = _slopes(block, z)
        self.slope = np.where(near, 0.0, slope)
        if self.curvature is not None:
            self.curvature[near] = 0.0

    def linear_loss(self) -> tuple[Array, float]:
        """Return the slope in w and the constant of the rows whose loss is linear."""
        block = self.block
        straight = self.slope if self.curvature is None else self.slope * (self.curvature == 0)
        constant = float(np.sum(straight * block.shift)) - block.function.conjugate(straight)
        return block.operator.adjoint(straight), constant

    def target(self) -> Array:
        """Return where each quadratic loss is least."""
        assert self.curvature is not None
        return (
            self.z
            - self.block.shift
            - self.slope / np.where(self.curvature > 0, self.curvature, 1.0)
        )

    def at(self, w: Array, of_kept: Array) -> tuple[Array, Array, Mask]:
        """Return all the rows' duals and scores at w, and which rows have left their pieces."""
        z = self.block.at(w)
        dual = self.slope.copy()
        curvature = self.curvature
        slope, new_curvature = _slopes(self.block, z)
        if curvature is None:
            strayed = slope != dual
        else:
            dual += curvature * (z - self.z)
            strayed = (new_curvature != curvature) | (slope * dual < 0) & (curvature == 0)
        dual[self.kept] = of_kept
        return dual, z, strayed & ~self.near


class SetAside:
    """A problem with only the rows `near` a kink, and the others on the piece they have at z.

    Rows that workers hold stay with them, and their loss must then have no quadratic pieces.
    """

    def __init__(self, whole: Problem, z: Sequence[Array], near: Sequence[Mask]) -> None:
        self.whole = whole
        self._asides = each_held(_RowsAside, whole.blocks, z, near)
        self._kept = [held(attrgetter("kept"), aside) for aside in self._asides]
        slopes, constants = zip(*each_summed(_RowsAside.linear_loss, self._asides), strict=True)
        extra = []
        n = whole.n_rows
        constant = sum(constants)
        slope = total(slopes)
        if np.any(slope):
            # On their pieces these rows' losses are positive, so the hinge changes nothing there.
            extra.append(
                Term(Piecewise(Piece(0.0, float(n))), Dense(slope[None] / n), constant / n)
            )
            constant = 0.0
        if whole.loss.smooth and any(aside.curvature.any() for aside in self._asides):
            factor, target, left_over = triangle_of(
                [block.operator for block in whole.blocks],
                [aside.curvature for aside in self._asides],
                [aside.target() for aside in self._asides],
            )
            used = factor.any(axis=1)
            square = Piecewise(Piece(softness=1.0))
            extra.append(Term(square, Dense(factor[used]), -target[used]))
            constant += (left_over + float(np.sum(target[~used] ** 2))) / 2
        first = whole.blocks[0]
        if isinstance(first, DistributedTerm):
            blocks: tuple[Term, ...] = (first.of(held(_restricted, first, self._kept[0])),)
        else:
            blocks = _blocks_of(first, parallel.each(_taken, whole.blocks, self._kept), 1.0)
        self.problem = replace(
            whole,
            blocks=blocks,
            penalties=(*whole.penalties, *(replace(term, origin="rows") for term in extra)),
            constant=whole.constant + constant,
        )

    def map_start(self, solution: Solution) -> Solution:
        """Return a solution of the whole problem as a start for the smaller one."""
        n_blocks = len(self._kept)
        w = solution.w
        rows = [held(np.take, a, k) for a, k in zip(solution.duals, self._kept, strict=False)]
        if not self.whole.is_distributed:
            ends = np.cumsum([block.operator.shape[0] for block in self.problem.blocks])[:-1]
            rows = np.split(np.concatenate(rows), ends)
        extra = self.problem.penalties[len(self.whole.penalties) :]
        others = [_slopes(term, term.at(w))[0] for term in extra]
        return Solution(w, [*rows, *solution.duals[n_blocks:], *others])

    def postsolve(self, solution: Solution) -> tuple[Solution, list[Array], list[Mask]]:
        """Return the whole's solution, its scores, and the rows that have left their pieces."""
        n_blocks = len(self.problem.blocks)
        w = solution.w
        of_kept = solution.duals[:n_blocks]
        if not self.whole.is_distributed:
            ends = np.cumsum([len(rows) for rows in self._kept])[:-1]
            of_kept = np.split(np.concatenate(of_kept), ends)
        visits = each_held(lambda aside, alpha: aside.at(w, alpha), self._asides, of_kept)
        duals, z, strayed = ([held(itemgetter(k), each) for each in visits] for k in range(3))
        others = solution.duals[n_blocks : n_blocks + len(self.whole.penalties)]
        return Solution(w, duals + others), z, strayed
