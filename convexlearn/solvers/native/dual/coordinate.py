"""Coordinate ascent on the dual of a piecewise linear-quadratic loss with `l2` (Hsieh, Chang, Lin,
Keerthi and Sundararajan 2008), which may come with `l1` and bounds.

A step visits one row and costs its nonzeros, whatever n and p are. Sweeps run over the rows that
are still in play, and between them all scores are computed at once, which gives the gap and the
next rows. A column without `l2`, such as the intercept, couples the rows. It gets a penalty on its
distance from an anchor, which then follows it: the method of multipliers, whose limit has no such
penalty.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.features.operators import Dense
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.groupwise import Groupwise, groupwise, penalty_duals
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.dual.rounds import in_rounds

# A round makes at most this many visits for each row of the data.
_PASSES = 30
_PATIENCE = 40


class DualCoordinate(ProblemSolver):
    """Dual ascent on one row's variable at a time."""

    name = "dual_coordinate"
    forms = ("dual",)
    rationale = (
        "the dual has one bounded variable for each row, and a step costs only that row's entries"
    )
    needs_polish = False

    def __init__(self, passes: float = np.inf) -> None:
        """Set it to give way once it would need more than this many passes over the data."""
        self._passes = passes

    def why_unsupported(self, problem: Problem) -> str | None:
        if not isinstance(problem.loss, Piecewise):
            return "the loss is not piecewise linear-quadratic entry by entry"
        if problem.per_output is not None:
            return "there is more than one output"
        penalty = groupwise(problem)
        if isinstance(penalty, str):
            return penalty
        if penalty.has_groups:
            return "it takes no Euclidean norms"
        return None if penalty.l2.any() else "it needs an `l2` regularizer"

    def rewrite(self, problem: Problem) -> Rewritten:
        return Rewritten(problem)

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        yield from in_rounds(
            _Iterate(problem, self.start, self._passes), 0.8 * tolerance, _PATIENCE, budget
        )


class _Iterate:
    """The duals α, the scaled coefficients that they imply, and the rows still in play."""

    def __init__(self, problem: Problem, start: Solution | None, most_passes: float) -> None:
        from convexlearn.features import sparse_loops
        from convexlearn.solvers.native.dual import coordinate_sweeps as sweeps

        penalty = groupwise(problem)
        design = problem.coupling_rows
        assert isinstance(penalty, Groupwise)
        self.problem = problem
        self.penalty = penalty
        self.most_passes = most_passes
        strength = penalty.l2.copy()
        lengths = design.column_norms**2
        is_anchored = strength == 0
        penalised_length = float(np.sum(lengths[~is_anchored] / strength[~is_anchored]))
        # Together the anchored columns weigh a fraction of the others in each row's length.
        strength[is_anchored] = (
            lengths[is_anchored] * is_anchored.sum() / (0.05 * penalised_length + 1e-300)
        )
        self.scale = 1 / np.sqrt(np.where(strength > 0, strength, 1.0))
        n, p = design.shape
        stored: Any
        if isinstance(design, Dense):
            self.A = np.multiply(design.matrix, self.scale, order="C")
            index = np.uint32 if n * p < 2**32 else np.uint64
            stored = self.A.ravel(), np.zeros(0, index), (np.arange(n + 1) * p).astype(index)
            squares = row_squares(self.A)
        else:
            self.A = sparse_loops.scaled(design.matrix, self.scale, with_ones=False)
            stored = sparse_loops.stored(self.A)
            squares = sparse_loops.row_squares(self.A)
        self.table = table = np.zeros((n, 8))
        table[:, sweeps.SQUARE] = squares + (1e-12 * squares.mean() + 1e-300)
        self.ends = np.cumsum([block.operator.shape[0] for block in problem.blocks])[:-1]
        for block, part in zip(problem.blocks, np.split(table, self.ends), strict=True):
            conjugate = block.function.separable_conjugate()
            assert conjugate is not None
            part[:, sweeps.LOWER] = conjugate.lower
            part[:, sweeps.UPPER] = conjugate.upper
            part[:, sweeps.BELOW] = conjugate.below - block.shift
            part[:, sweeps.ABOVE] = conjugate.above - block.shift
            part[:, sweeps.SOFTNESS] = conjugate.softness
        # Copies that numpy can run through quickly.
        self.conjugate = table[:, sweeps.LOWER : sweeps.ALPHA].T.copy()
        self.rows = sweeps.DualRows._make([*stored, table])
        self.alpha = table[:, sweeps.ALPHA]
        v = np.zeros(p)
        anchored = np.flatnonzero(is_anchored)
        if start is not None:
            self.alpha[:] = np.concatenate(start.duals[: len(problem.blocks)])
            v[anchored] = (start.w / self.scale)[anchored]
        anchor = v[anchored]
        if start is not None:
            v -= self.alpha @ self.A
        shrinks = bool(penalty.l1.any()) or penalty.has_bounds
        box = penalty.lower / self.scale, penalty.upper / self.scale
        self.primal = sweeps.PrimalState(
            v, v.copy() if shrinks else v, shrinks, penalty.l1 * self.scale, *box, anchored, anchor
        )
        self.active = np.arange(n)
        self.margin = np.inf
        self.passes = 0.0
        self.size = self.shortfall = problem.objective_unit

    def round(self, number: int, goal: float) -> float:
        """Sweep over the rows in play, and return the gap."""
        from convexlearn.solvers.native.dual.coordinate_sweeps import ascend

        enough = 0.0 if self.problem.loss.is_constraint else 0.5 * goal * self.size
        sweep_goal = max(0.03 * self.shortfall, enough)
        n = len(self.alpha)
        visits_left = ascend(
            self.rows, self.primal, self.active, self.margin, sweep_goal, float(_PASSES * n), number
        )
        self.passes += _PASSES + 1 - visits_left / n
        return self._evaluate()

    def _evaluate(self) -> float:
        """Compute all scores, choose the rows in play, and return the gap."""
        problem = self.problem
        primal = self.primal
        alpha = self.alpha.copy()
        products = self.A @ primal.w
        self.w = np.clip(primal.w * self.scale, self.penalty.lower, self.penalty.upper)
        value = self.penalty.value(self.w[None])
        self.shortfall = 0.0
        violation = 0.0
        by_block = np.split(products, self.ends), np.split(alpha, self.ends)
        for block, z, block_alpha in zip(problem.blocks, *by_block, strict=True):
            function = block.function
            z = z + block.shift
            loss = function.value(z)
            value += loss
            self.shortfall += abs(loss + function.conjugate(block_alpha) - float(block_alpha @ z))
            if function.is_constraint:
                excess = function.excess(z)
                self.shortfall += float(excess @ np.abs(block_alpha))
                violation = max(violation, float(excess.max()) / block.size)
        self.size = problem.size(value + problem.constant)
        # Which way each dual is pushed, and how far a resting one is from moving.
        lower, upper, below, above, softness = self.conjugate
        free = products - softness * alpha
        up = free - np.where(alpha < 0, below, above)
        down = np.where(alpha > 0, above, below) - free
        ascent = np.maximum(
            np.where(alpha < upper, up, -np.inf), np.where(alpha > lower, down, -np.inf)
        )
        self.margin = max(float(ascent.max()), 0.0)
        self.active = np.flatnonzero(ascent >= -self.margin)
        # This is what the anchored columns' dual constraints are missed by.
        drift = primal.w[primal.anchored] - primal.anchor
        missed = np.linalg.norm(drift) * (
            np.linalg.norm(primal.w[primal.anchored]) + np.linalg.norm(drift)
        )
        # Constraints must hold a hundred times more closely than the usual tolerance.
        return max((self.shortfall + float(missed)) / self.size, 100 * violation)

    def is_too_slow(self, gap: float, goal: float) -> bool:
        """Extrapolate the gap, which falls about evenly in the logarithm from about one."""
        if self.passes <= self.most_passes / 5:
            return False
        done = max(np.log(min(gap, 0.5)) / np.log(goal), 1e-9)
        return bool(self.passes / done > 2 * self.most_passes)

    def solution(self) -> Solution:
        primal = self.primal
        gradient = -primal.v
        gradient[primal.anchored] += primal.anchor
        duals: list[Array] = np.split(self.alpha.copy(), self.ends)
        return Solution(
            self.w, duals + penalty_duals(self.problem.penalties, self.w, gradient / self.scale)
        )
