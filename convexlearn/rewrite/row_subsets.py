"""Smaller problems made of some rows of a piecewise loss: a sample that stands for all the rows,
and the rows near a kink with the rest summed up (Portnoy and Koenker 1997).

Away from its kinks a row's loss is a line or a parabola. The lines add up to one row, and the
parabolas to a triangle. Where every such row is still on its piece, a solution of the smaller
problem solves the whole.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, Indices, Mask, total
from convexlearn.features.operators import Dense, Explicit, held, stacked
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.problem.terms import Problem, Solution, Term
from convexlearn.rewrite.compress import triangle_of


def _pieces(term: Term) -> tuple[Piece, ...]:
    assert isinstance(term.function, Piecewise)
    return term.function.pieces


def _parameters(piece: Piece) -> tuple[Entrywise, ...]:
    return piece.lower, piece.upper, piece.softness, piece.kink, piece.sign


def _of_rows(problem: Problem, kept: Sequence[Indices], weight: float) -> tuple[Term, ...]:
    """Blocks of these rows of each block."""

    def part(block: Term, rows: Indices) -> tuple[Explicit, Array]:
        assert isinstance(block.operator, Explicit)
        each = [block.shift, *(x for piece in _pieces(block) for x in _parameters(piece))]
        numbers = [x[rows] if isinstance(x, np.ndarray) else np.full(len(rows), x) for x in each]
        return block.operator.rows(rows), np.array(numbers)

    operators, parts = zip(*parallel.each(part, problem.blocks, kept), strict=True)
    design, numbers = stacked(operators), np.hstack(parts)

    def block(rows: slice) -> Term:
        shift, *parameters = numbers[:, rows]
        plain = [x[0].item() if (x == x[0]).all() else x for x in parameters]
        pieces = (Piece(*plain[at : at + 5]) for at in range(0, len(plain), 5))
        own = design.matrix[rows]
        operator = held(np.asfortranarray(own) if isinstance(design, Dense) else own)
        function = Piecewise(*pieces, weight=weight)
        return replace(problem.blocks[0], function=function, operator=operator, shift=shift)

    return tuple(map(block, parallel.row_blocks(*design.shape)))


def sample(problem: Problem, size: int) -> Problem:
    """About this many rows, drawn by a fixed seed and weighted up."""
    random, share = np.random.default_rng(0), size / problem.n_rows
    counts = (block.operator.shape[0] for block in problem.blocks)
    kept = [np.sort(random.choice(n, int(share * n) + 1, replace=False)) for n in counts]
    return replace(problem, blocks=_of_rows(problem, kept, problem.n_rows / sum(map(len, kept))))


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


class SetAside:
    """`problem` keeps the rows `near` a kink; the others stay on the piece that they have at z."""

    def __init__(self, whole: Problem, z: Sequence[Array], near: Sequence[Mask]) -> None:
        self.whole, self.near = whole, near
        self.kept = [np.flatnonzero(mask) for mask in near]
        self._z, extra = z, []
        made = parallel.each(self._summed, whole.blocks, z, near)
        self.slopes, self.bends, lines, constants = zip(*made, strict=True)
        self._has_line, n, constant = (
            bool(np.any(line := total(lines))),
            whole.n_rows,
            sum(constants),
        )
        if self._has_line:
            # On their pieces these rows' losses are positive, so the hinge changes nothing there.
            extra.append(Term(Piecewise(Piece(0.0, float(n))), Dense(line[None] / n), constant / n))
            constant = 0.0
        if self.bends[0] is not None and any(bend.any() for bend in self.bends):
            pairs = zip(whole.blocks, z, self.slopes, self.bends, strict=True)
            targets = [own - b.shift - g / np.where(h > 0, h, 1.0) for b, own, g, h in pairs]
            factor, target, left = triangle_of(
                [b.operator for b in whole.blocks], self.bends, targets
            )
            used, square = factor.any(axis=1), Piecewise(Piece(softness=1.0))
            extra.append(Term(square, Dense(factor[used]), -target[used]))
            constant += (left + float(np.sum(target[~used] ** 2))) / 2
        self.problem = replace(
            whole,
            blocks=_of_rows(whole, self.kept, 1.0),
            penalties=(*whole.penalties, *(replace(term, origin="rows") for term in extra)),
            constant=whole.constant + constant,
        )

    @staticmethod
    def _summed(block: Term, z: Array, near: Mask) -> tuple[Array, Array | None, Array, float]:
        slope, bend = _slopes(block, z)
        slope = straight = np.where(near, 0.0, slope)
        if bend is not None:
            bend[near] = 0.0
            straight = slope * (bend == 0)
        constant = float(np.sum(straight * block.shift)) - block.function.conjugate(straight)
        return slope, bend, block.operator.adjoint(straight), constant

    def carry(self, solution: Solution) -> Solution:
        n_blocks, w = len(self.kept), solution.w
        rows = np.concatenate([a[k] for a, k in zip(solution.duals, self.kept, strict=False)])
        ends = np.cumsum([block.operator.shape[0] for block in self.problem.blocks])[:-1]
        extra = self.problem.penalties[len(self.whole.penalties) :]
        own = [_slopes(term, term.at(w))[0] for term in extra]
        return Solution(w, [*np.split(rows, ends), *solution.duals[n_blocks:], *own])

    def restore(self, solution: Solution) -> tuple[Solution, list[Array], list[Mask]]:
        """Also the scores, and the rows set aside that have left their pieces."""
        n_blocks = len(self.problem.blocks)
        ends = np.cumsum([len(rows) for rows in self.kept])[:-1]
        of_kept = np.split(np.concatenate(solution.duals[:n_blocks]), ends)

        def visit(j: int) -> tuple[Array, Array, Mask]:
            block = self.whole.blocks[j]
            z, dual, bend = block.at(solution.w), self.slopes[j].copy(), self.bends[j]
            slope, now = _slopes(block, z)
            if bend is None:
                strayed = slope != dual
            else:
                dual += bend * (z - self._z[j])
                strayed = (now != bend) | (slope * dual < 0) & (bend == 0)
            dual[self.kept[j]] = of_kept[j]
            return dual, z, strayed & ~self.near[j]

        duals, z, strayed = map(
            list, zip(*parallel.each(visit, range(len(self.kept))), strict=True)
        )
        own = solution.duals[n_blocks : n_blocks + len(self.whole.penalties)]
        return Solution(solution.w, duals + own), z, strayed
