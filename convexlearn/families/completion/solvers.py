"""Matrix completion on factors W = UV', which stay as narrow as the rank.

Two steps alternate. L-BFGS minimises
loss(UV' + b) + (β/2)(‖U‖² + ‖V‖²), whose least value over the factors of a W is the objective at W.
That is fast but cannot change the rank, and is not convex. A proximal step on the singular values
then removes those that belong at zero, and adds the directions in which the loss's gradient, a
sparse matrix, exceeds β. A partial SVD finds them. At a point that neither step can improve, the
convex problem is solved.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.families.completion.problem import Completion, LowRankSolution
from convexlearn.features.factors import Factors
from convexlearn.rewrite.outliers import with_outliers_pulled_in
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.lbfgs_history import LbfgsHistory
from convexlearn.solvers.registry import LOW_RANK

_MOST_ROUNDS = 200
_MOST_STEPS = 300
_MEMORY = 8


class _Point(NamedTuple):
    """The factored objective at x, which is U, V and the intercept in one vector."""

    x: Array
    value: float
    gradient: Array
    # Of the loss, in each observed cell.
    slope: Array
    curvature: Array


class LowRank(Solver[Completion, LowRankSolution]):
    """Descends on two factors of the matrix, and changes their rank as the dual calls for it."""

    name = LOW_RANK
    rationale = (
        "the loss is smooth and the trace norm keeps the rank low, so W is held as two factors"
    )

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def rewrites(self, problem: Completion) -> list[str]:
        return ["Write W as UV′, and its trace norm as the least (‖U‖² + ‖V‖²)/2."]

    def solutions(
        self, problem: Completion, tolerance: float, budget: Budget
    ) -> Iterator[LowRankSolution]:
        for guess in with_outliers_pulled_in(problem.scalar):
            is_as_stated = guess.problem is problem.scalar
            nearer = problem if is_as_stated else replace(problem, scalar=guess.problem)
            yield from _rounds(nearer, tolerance, budget, self.seed, self.start)


def _rounds(
    problem: Completion, tolerance: float, budget: Budget, seed: int, start: LowRankSolution | None
) -> Iterator[LowRankSolution]:
    """Alternate the two steps, and yield each point whose estimated gap meets the goal."""
    iterate = _Iterate(problem, budget, seed)
    goal = 0.3 * tolerance
    accuracy = 1e-2
    if start is not None:
        iterate.begin_at(start)
    for _ in range(_MOST_ROUNDS):
        error = iterate.descend(accuracy)
        if budget.spent:
            break
        latest = iterate.solution()
        rank = iterate.rank
        excess = iterate.change_rank()
        gap = error + excess
        if gap <= goal and iterate.rank == rank:
            if gap < 1e-14:
                break
            goal = gap / 4
            yield latest
        accuracy = max(min(accuracy, 0.03 * gap if iterate.rank == rank else 0.1 * gap), goal / 2)
    yield iterate.solution()


class _Iterate:
    """The factors at their current rank."""

    def __init__(self, problem: Completion, budget: Budget, seed: int) -> None:
        self.problem = problem
        self.budget = budget
        self.random = np.random.default_rng(seed)
        self.rank = 0
        self.gap = 1.0
        # Directions beyond V that the last partial SVD found.
        self.spare = np.zeros((problem.shape[1], 0))
        self.point = self._at(np.zeros(problem.scalar.width))

    def begin_at(self, start: LowRankSolution) -> None:
        left, right = start.factors.balanced()
        self.rank = left.shape[1]
        self.point = self._at(np.concatenate([left.ravel(), right.ravel(), start.w]))

    def _unpacked(self, x: Array) -> tuple[Factors, Array]:
        m, n = self.problem.shape
        r = self.rank
        factors = Factors(x[: m * r].reshape(m, r), x[m * r : (m + n) * r].reshape(n, r))
        return factors, x[(m + n) * r :]

    def _at(self, x: Array) -> _Point:
        problem = self.problem
        factors, w = self._unpacked(x)
        (block,) = problem.given(factors).blocks
        z = np.asarray(block.shift) + w.sum()
        slope, curvature = block.function.derivatives(z)
        G = problem.spread(slope)
        entries = x[: len(x) - len(w)]
        parts = (G @ factors.right).ravel(), (G.T @ factors.left).ravel()
        gradient = np.concatenate([*parts, np.full(len(w), slope.sum())])
        gradient[: len(entries)] += problem.strength * entries
        value = block.function.value(z) + problem.strength * float(entries @ entries) / 2
        return _Point(x, value, gradient, slope, curvature)

    def solution(self) -> LowRankSolution:
        factors, w = self._unpacked(self.point.x)
        return LowRankSolution(factors.balanced(), w, self.point.slope)

    def _cell_curvatures(self) -> Array:
        """Return each cell's curvature, kept away from zero."""
        scalar = self.problem.scalar
        curvature = self.point.curvature
        natural = np.abs(self.point.slope).mean() / scalar.score_unit
        return np.maximum(curvature, 0.3 * curvature.mean() + 1e-3 * natural + 1e-300)

    def descend(self, accuracy: float) -> float:
        """Run L-BFGS, scaled by the Hessian's diagonal. Return the gradient's part of the gap."""
        (left, right), w = self._unpacked(self.point.x)
        curvatures = self.problem.spread(self._cell_curvatures())
        diagonal = np.concatenate(
            [(curvatures @ right**2).ravel(), (curvatures.T @ left**2).ravel()]
        )
        diagonal = np.append(
            diagonal + self.problem.strength, np.full(len(w), curvatures.data.sum())
        )
        history = LbfgsHistory(_MEMORY)
        for _ in range(_MOST_STEPS):
            if self._error() <= accuracy or self.budget.spent:
                break
            old = self.point
            if not self._line_search(-history.solve_from_diagonal(old.gradient, diagonal)):
                break
            history.add(self.point.x - old.x, self.point.gradient - old.gradient)
            self.budget.report(
                max(self.gap, self._error()) if self.gap > accuracy else self._error()
            )
            self.budget.keep(self.solution)
        return self._error()

    def _error(self) -> float:
        """Return the part of the relative gap that the gradient accounts for.

        That is how far it can put the dual's spectral norm above the strength, and the intercept's
        part.
        """
        problem = self.problem
        left, right = self._unpacked(self.point.x)[0]
        (on_left, on_right), on_intercept = self._unpacked(self.point.gradient)
        size = problem.scalar.size(self.point.value)
        error = float(np.abs(on_intercept).sum()) * problem.scalar.score_unit / size
        if self.rank:
            lengths = np.sqrt(np.sum(left**2, axis=0) + np.sum(right**2, axis=0)) + 1e-300
            misses = np.sqrt(np.sum(on_left**2, axis=0) + np.sum(on_right**2, axis=0))
            error += float(np.max(misses / lengths)) / problem.strength * self._penalty_fraction()
        return error

    def _penalty_fraction(self) -> float:
        """Return the penalty as a fraction of the objective."""
        entries = self.point.x[: len(self.point.x) - self.problem.scalar.width]
        penalty = self.problem.strength * float(entries @ entries) / 2
        return penalty / self.problem.scalar.size(self.point.value)

    def _line_search(self, direction: Array) -> bool:
        """Backtrack along a direction, and return whether a step was taken."""
        start = self.point
        length = 1.0
        descent = float(start.gradient @ direction)
        if not descent < 0:
            return False
        for _ in range(30):
            trial = self._at(start.x + length * direction)
            # Near the optimum values have lost their digits, and slopes have not.
            is_flat = (
                trial.value <= start.value * (1 + 1e-13) and trial.gradient @ direction < -descent
            )
            if is_flat or trial.value <= start.value + 1e-4 * length * descent:
                self.point = trial
                return True
            length *= 0.3
        return False

    def change_rank(self) -> float:
        """Take a proximal gradient step. Return the part of the gap due to missing directions."""
        problem = self.problem
        factors, w = self._unpacked(self.point.x)
        start = self.point
        rank = self.rank
        G = problem.spread(self.point.slope)
        u, values, v = factors.svd()
        extra_u, extra, extra_v = self._leading_beyond(G, u, v)
        excess = max(float(extra.max(initial=0.0)) / problem.strength - 1, 0.0)
        self.gap = min(excess, 1.0) * max(self._penalty_fraction(), min(excess, 1.0))
        # Each direction moves by its own Newton step, which is long where few cells are seen.
        curvatures = problem.spread(self._cell_curvatures())
        u = np.hstack([u, extra_u])
        v = np.hstack([v, extra_v])
        descents = -np.sum(u * (G @ v), axis=0) - problem.strength
        steps = descents / (np.sum(u**2 * (curvatures @ v**2), axis=0) + 1e-300)
        values = np.append(values, np.zeros(len(extra)))
        for _ in range(12):
            moved = values + steps
            kept = moved > 0
            root = np.sqrt(moved[kept])
            self.rank = int(kept.sum())
            x = np.concatenate([(u[:, kept] * root).ravel(), (v[:, kept] * root).ravel(), w])
            self.point = self._at(x)
            if self.point.value <= start.value * (1 + 1e-13):
                return self.gap
            steps /= 2
        self.point = start
        self.rank = rank
        return self.gap

    def _leading_beyond(self, G: SparseMatrix, u: Array, v: Array) -> tuple[Array, Array, Array]:
        """Return the leading singular triplets of −G outside the spans of u and v.

        They come from a block Krylov space.
        """
        n_free = min(self.problem.shape) - v.shape[1]
        count = min(max(v.shape[1] // 2, 8), n_free)
        fresh = self.random.standard_normal((len(v), count))
        block = np.hstack([self.spare[:, : max(count - 2, 0)], fresh])[:, :count]
        blocks = [v]

        def image(x: Array) -> Array:
            y = G @ x
            return y - u @ (u.T @ y)

        for taken in range(0, min(6 * count, n_free), max(count, 1)):
            block = block[:, : n_free - taken]
            for _ in range(2):
                for earlier in blocks:
                    block = block - earlier @ (earlier.T @ block)
                block = np.linalg.qr(block)[0]
            blocks.append(block)
            block = G.T @ image(block)
        basis = np.hstack([v[:, :0], *blocks[1:]])
        left, values, right = np.linalg.svd(image(basis), full_matrices=False)
        self.spare = basis @ right[:count].T
        return -left[:, :count], values[:count], self.spare
