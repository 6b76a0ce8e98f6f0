"""Smaller problems made of some rows of a piecewise loss: a sample that stands for all the rows,
and the rows near a kink with the rest summed up (Portnoy and Koenker 1997).

Away from its kinks a row's loss is a line or a parabola. The lines add up to one row, and the
parabolas to a triangle. Where every such row is still on its piece, a solution of the smaller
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
    """These rows of the design, and their shifts and pieces' parameters."""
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
    operators, parts = zip(*taken, strict=True)
    design = stacked(operators)
    numbers = np.hstack(parts)

    def block(rows: slice) -> Term:
        shift, *parameters = numbers[:, rows]
        plain = [x[0].item() if (x == x[0]).all() else x for x in parameters]
        pieces = (Piece(*plain[at : at + 5]) for at in range(0, len(plain), 5))
        own = design.matrix[rows]
        operator = operator_of(np.asfortranarray(own) if isinstance(design, Dense) else own)
        function = Piecewise(*pieces, weight=weight)
        return Term(function, operator, shift, like.origin, like.size)

    return tuple(map(block, parallel.row_blocks(*design.shape)))


def sample(problem: Problem, size: int) -> Problem:
    """About this many rows, drawn by a fixed seed and weighted up. Workers send theirs here."""
    share = size / problem.n_rows
    if problem.is_distributed:
        drawn = summed(partial(_drawn, share), problem.blocks[0], add=listed)
        taken = [rows for _, rows in sorted(drawn, key=itemgetter(0))]
    else:
        random = np.random.default_rng(0)
        counts = (b.operator.shape[0] for b in problem.blocks)
        taken = parallel.each(_taken, problem.blocks, [_draw(random, share, n) for n in counts])
    weight = problem.n_rows / sum(operator.shape[0] for operator, _ in taken)
    return replace(problem, blocks=_blocks_of(problem.blocks[0], taken, weight))


def _draw(random: np.random.Generator, share: float, n: int) -> Indices:
    return np.sort(random.choice(n, int(share * n) + 1, replace=False))


def _drawn(share: float, block: WorkerBlock) -> list[tuple[int, tuple[Explicit, Array]]]:
    rows = _draw(np.random.default_rng(block.start), share, block.operator.shape[0])
    return [(block.start, _taken(block, rows))]


def distance_to_kink(block: Term, z: Array) -> Array:
    """Zero where a constraint is broken."""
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
    """Each row's slope and curvature, away from kinks."""
    if block.function.smooth:
        return block.function.derivatives(z)
    ends = (p.sign * np.where(p.residual(z) > 0, p.upper, p.lower) for p in _pieces(block))
    return total(ends), None


class _Aside:
    """One block's rows that are not `near` a kink, on the pieces that they have at z."""

    def __init__(self, block: Term, z: Array, near: Mask) -> None:
        self.block = block
        self.z = z
        self.near = near
        self.kept = np.flatnonzero(near)
        slope, self.bend = _slopes(block, z)
        self.slope = np.where(near, 0.0, slope)
        if self.bend is not None:
            self.bend[near] = 0.0

    def line(self) -> tuple[Array, float]:
        block = self.block
        straight = self.slope if self.bend is None else self.slope * (self.bend == 0)
        constant = float(np.sum(straight * block.shift)) - block.function.conjugate(straight)
        return block.operator.adjoint(straight), constant

    def target(self) -> Array:
        """Where each parabola is least."""
        assert self.bend is not None
        return self.z - self.block.shift - self.slope / np.where(self.bend > 0, self.bend, 1.0)

    def at(self, w: Array, of_kept: Array) -> tuple[Array, Array, Mask]:
        z = self.block.at(w)
        dual = self.slope.copy()
        bend = self.bend
        slope, now = _slopes(self.block, z)
        if bend is None:
            strayed = slope != dual
        else:
            dual += bend * (z - self.z)
            strayed = (now != bend) | (slope * dual < 0) & (bend == 0)
        dual[self.kept] = of_kept
        return dual, z, strayed & ~self.near


class SetAside:
    """`problem` keeps the rows `near` a kink; the others stay on the piece that they have at z.
    Rows that workers hold stay with them, and their loss must then have no parabolas."""

    def __init__(self, whole: Problem, z: Sequence[Array], near: Sequence[Mask]) -> None:
        self.whole = whole
        self._asides = each_held(_Aside, whole.blocks, z, near)
        self._kept = [held(attrgetter("kept"), aside) for aside in self._asides]
        lines, constants = zip(*each_summed(_Aside.line, self._asides), strict=True)
        extra = []
        n = whole.n_rows
        constant = sum(constants)
        if np.any(line := total(lines)):
            # On their pieces these rows' losses are positive, so the hinge changes nothing there.
            extra.append(Term(Piecewise(Piece(0.0, float(n))), Dense(line[None] / n), constant / n))
            constant = 0.0
        if whole.loss.smooth and any(aside.bend.any() for aside in self._asides):
            factor, target, left = triangle_of(
                [block.operator for block in whole.blocks],
                [aside.bend for aside in self._asides],
                [aside.target() for aside in self._asides],
            )
            used = factor.any(axis=1)
            square = Piecewise(Piece(softness=1.0))
            extra.append(Term(square, Dense(factor[used]), -target[used]))
            constant += (left + float(np.sum(target[~used] ** 2))) / 2
        if isinstance(first := whole.blocks[0], DistributedTerm):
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
        n_blocks = len(self._kept)
        w = solution.w
        rows = [held(np.take, a, k) for a, k in zip(solution.duals, self._kept, strict=False)]
        if not self.whole.is_distributed:
            ends = np.cumsum([block.operator.shape[0] for block in self.problem.blocks])[:-1]
            rows = np.split(np.concatenate(rows), ends)
        extra = self.problem.penalties[len(self.whole.penalties) :]
        own = [_slopes(term, term.at(w))[0] for term in extra]
        return Solution(w, [*rows, *solution.duals[n_blocks:], *own])

    def postsolve(self, solution: Solution) -> tuple[Solution, list[Array], list[Mask]]:
        """Also the scores, and the rows set aside that have left their pieces."""
        n_blocks = len(self.problem.blocks)
        w = solution.w
        of_kept = solution.duals[:n_blocks]
        if not self.whole.is_distributed:
            ends = np.cumsum([len(rows) for rows in self._kept])[:-1]
            of_kept = np.split(np.concatenate(of_kept), ends)
        visits = each_held(lambda aside, alpha: aside.at(w, alpha), self._asides, of_kept)
        duals, z, strayed = ([held(itemgetter(k), each) for each in visits] for k in range(3))
        own = solution.duals[n_blocks : n_blocks + len(self.whole.penalties)]
        return Solution(w, duals + own), z, strayed
