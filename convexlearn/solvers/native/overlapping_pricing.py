"""The working set of features under norms that overlap, such as `total_variation` with `l1`.

A feature at zero has no threshold of its own there, since several norms share the work of holding
it. So pricing is a small problem too: the rows that the subproblem saw keep their duals, and the
others' are chosen within their balls to cancel as much of the loss's gradient as they can. What is
left over shows the features that must join. Its steps make no pass over the data.
"""

from dataclasses import replace

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, SparseMatrix, total
from convexlearn.problem.overlapping import SumOfNorms
from convexlearn.problem.terms import Problem, Solution
from convexlearn.solvers.subproblems import on_columns, some_slope

_FIRST_SIZE = 100
_MOST_STEPS = 2000
_STEPS_PER_CHECK = 10
# A gradient that is cancelled to this fraction of what the norms can bear counts as cancelled.
_CANCELLED = 1e-10
# A coefficient below this fraction of the largest is taken for a rough solver's zero.
_NEGLIGIBLE = 1e-3


class OverlappingIterate:
    """The coefficients and duals of the whole problem, and which features are in the set."""

    def __init__(self, problem: Problem, start: Solution | None) -> None:
        self.problem = problem
        self.norms = SumOfNorms(problem)
        # The largest gradient that the norms could cancel in each feature.
        self.level = abs(self.norms.matrix).sum(axis=0)
        self.always = self.level == 0
        self.w = np.zeros(problem.width) if start is None else start.w
        self.chosen = self.always | (self.w != 0)
        # How often each feature has been dropped, which is limited so that the rounds end.
        self.dropped = np.zeros(problem.width)
        self.is_warm = start is not None
        n_blocks = len(problem.blocks)
        if start is None:
            self.loss_duals = [some_slope(block, problem.score_unit) for block in problem.blocks]
            self.duals = np.zeros(len(self.norms.group))
        else:
            self.loss_duals = start.duals[:n_blocks]
            self.duals = np.concatenate(start.duals[n_blocks:])
        self._price(np.zeros(0, np.intp), np.flatnonzero(~self.always))

    def _price(self, seen_rows: Indices, features: Indices) -> None:
        """Choose the duals of the other rows, and score these features by what is left over."""
        norms = self.norms
        parts = parallel.each(
            lambda block, alpha: block.operator.adjoint(alpha), self.problem.blocks, self.loss_duals
        )
        is_norm = norms.strength > 0
        in_unit_balls = self.duals / np.where(is_norm, norms.strength, np.inf)
        is_free = is_norm.copy()
        is_free[seen_rows] = False
        free = np.flatnonzero(is_free)
        settled = np.where(is_free, 0.0, in_unit_balls)
        gradient = (total(parts) + settled @ norms.matrix)[features] / self.level[features]
        self.scores = np.zeros(self.problem.width)
        if len(free):
            groups, group = np.unique(norms.group[free], return_inverse=True)
            radii = np.sqrt(np.maximum(1 - np.bincount(norms.group, settled**2)[groups], 0.0))
            matrix = (norms.matrix[free][:, features] / self.level[features]).tocsr()
            alpha, gradient = _cancel(gradient, matrix, group, radii, in_unit_balls[free])
            self.duals[free] = alpha * norms.strength[free]
        self.scores[features] = np.abs(gradient)

    def next_subproblem(self) -> tuple[Problem, Solution | None]:
        """Return the problem on the next set of features, and where to start on it."""
        outside = np.where(self.chosen, 0.0, self.scores)
        is_zero = np.abs(self.w) <= _NEGLIGIBLE * np.abs(self.w[~self.always]).max()
        idle = self.chosen & is_zero & ~self.always & (self.dropped < 1) & (outside.max() > 0.02)
        self.dropped += idle
        self.chosen = self.chosen & ~idle
        wanted = min(max(int(self.chosen.sum()), _FIRST_SIZE), len(outside))
        best = np.argpartition(outside, -wanted)[-wanted:]
        self.chosen[best[outside[best] >= max(1e-3 * outside.max(), _CANCELLED)]] = True
        if not self.chosen.any():
            self.chosen[0] = True
        self.features = np.flatnonzero(self.chosen)
        terms, self.kept_rows = self.norms.on_features(self.features)
        blocks = tuple(on_columns(block, self.features) for block in self.problem.blocks)
        subproblem = replace(self.problem, blocks=blocks, penalties=tuple(terms))
        duals = self.loss_duals + [self.duals[rows] for rows in self.kept_rows]
        return subproblem, Solution(self.w[self.features], duals) if self.is_warm else None

    def adopt(self, solution: Solution, is_exact: bool) -> float:
        """Take over a subproblem's solution, and return the highest score left outside it."""
        n_blocks = len(self.problem.blocks)
        self.is_warm = True
        self.w = np.zeros(self.problem.width)
        self.w[self.features] = solution.w
        self.loss_duals = solution.duals[:n_blocks]
        # A ridge pulls on no coefficient that is zero.
        self.duals = np.where(self.norms.strength > 0, self.duals, 0.0)
        for rows, alpha in zip(self.kept_rows, solution.duals[n_blocks:], strict=True):
            self.duals[rows] = alpha
        seen_rows = np.concatenate([np.zeros(0, np.intp), *self.kept_rows])
        self._price(seen_rows, np.flatnonzero(~self.chosen))
        return float(self.scores.max())

    def solution(self) -> Solution:
        return Solution(self.w, self.loss_duals + self.norms.by_term(self.duals.copy()))


def _cancel(
    gradient: Array, matrix: SparseMatrix, group: Indices, radii: Array, alpha: Array
) -> tuple[Array, Array]:
    """Minimise ‖gradient + matrix'α‖ with each group of α in its ball. Return α and that vector.

    This is the accelerated projected gradient method. No column's sizes add up to more than one, so
    a row's own sum bounds its curvature.
    """
    transpose = matrix.T.tocsr()
    curvature = np.full(len(radii), 1e-300)
    np.maximum.at(curvature, group, abs(matrix).sum(axis=1))
    step = 1 / curvature[group]

    def projected(alpha: Array) -> Array:
        lengths = np.sqrt(np.bincount(group, alpha * alpha))
        return alpha * np.minimum(radii / (lengths + 1e-150), 1.0)[group]

    alpha = ahead = projected(alpha)
    last_length = np.inf
    for count in range(_MOST_STEPS):
        if count % _STEPS_PER_CHECK == 0:
            left_over = gradient + transpose @ alpha
            length = float(np.linalg.norm(left_over))
            if length <= _CANCELLED or length > 0.99 * last_length:
                break
            last_length = length
        moved = projected(ahead - step * (matrix @ (gradient + transpose @ ahead)))
        ahead = moved + count / (count + 3) * (moved - alpha)
        alpha = moved
    return alpha, gradient + transpose @ alpha
