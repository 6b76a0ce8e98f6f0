"""L-BFGS for a smooth structured loss. With `l1` or bounds each step keeps to one orthant and to
the box (Andrew and Gao 2007).

It works in variables in which a guess at the Hessian is the identity. The two-loop recursion runs
on the history's inner products, so an iteration reads the history twice.
"""

from collections.abc import Iterator

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, total
from convexlearn.families.structured.problem import StructuredSolution
from convexlearn.families.structured.separable_penalty import SeparablePenalty, separable_penalty
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.families.structured.summed_problem import SummedProblem
from convexlearn.solvers.budget import Budget

_MOST_ITERATIONS = 20_000
# It stops when this many iterations have gained next to nothing.
_PATIENCE = 100
# Up to this many features their correlations are taken out too.
_MOST_WHITENED = 1000
# The guess at a score's curvature, as a share of the use that the true outputs make of it.
_BEND = 0.05
# Frequent features that are not whitened stand in for each other, which only the penalty resists.
_WIDE_BEND = 0.002


class LBFGS(StructuredSolver):
    name = "lbfgs"
    rationale = "the loss is smooth, and each gradient is one pass of inference"

    def why_unsupported(self, problem: SummedProblem) -> str | None:
        if problem.kind != "crf":
            return "the loss is not smooth"
        if separable_penalty(problem) is None:
            return "it needs `l2`, `l1`, `elastic_net`, `relative_entropy` or bounds"
        return None

    def rewrites(self, problem: SummedProblem) -> list[str]:
        return []

    def solutions(
        self, problem: SummedProblem, tolerance: float, budget: Budget
    ) -> Iterator[StructuredSolution]:
        penalty = separable_penalty(problem)
        assert penalty is not None
        w = np.zeros(problem.width) if self.start is None else self.start.w
        if (kept := budget.resumed) is not None and kept.shape == w.shape:
            w = kept
        iterate = _Iterate(problem, penalty, w)
        goal = 0.95 * tolerance
        earlier = np.inf
        for number in range(_MOST_ITERATIONS):
            if budget.spent or not iterate.step():
                break
            budget.keep(iterate.W.ravel)
            if number % _PATIENCE == 0:
                if earlier - iterate.value <= 1e-6 * tolerance * iterate.value:
                    break
                earlier = iterate.value
            budget.report(min(gap := iterate.gap(), 1.0))
            if gap <= goal:
                yield StructuredSolution(iterate.W.ravel())
                goal = gap / (30 if problem.free.any() else 2)
        yield StructuredSolution(iterate.W.ravel())


class _Metric:
    """W = Mx. M scales each entry, after mixing the design's lines where that is allowed."""

    def __init__(self, problem: SummedProblem, penalty: SeparablePenalty) -> None:
        k = problem.k
        p = problem.n_columns
        usage = problem.usage()
        shared = usage.shared
        mean = usage.total / max(usage.n_cells, 1)
        # Some of a row's doubt falls on the labels that it does not have.
        spread = 0.5 * mean + 1e-3 * usage.weight / usage.n_examples
        own = penalty.l2 + penalty.rate**2 / 2 + penalty.l1
        bend = np.zeros(problem.width)
        bend[: p * k] = (0.5 * usage.weighted_squares + spread * usage.squares[:, None]).ravel()
        bend[p * k :][: len(shared)] = 0.5 * shared + 0.5 * shared.mean() if len(shared) else 0.0
        is_wide = penalty.is_smooth and p > _MOST_WHITENED
        self.bend = (_WIDE_BEND if is_wide else _BEND) * bend.reshape(-1, k) + own
        self.bend[self.bend == 0] = 1.0
        self.scale = self.bend**-0.5
        self._mixing = np.zeros((0, 0))
        if penalty.is_smooth and 0 < p <= _MOST_WHITENED:
            gram = problem.design_products() * _BEND * (0.5 * mean + spread) + np.diag(own[:p, 0])
            values, vectors = np.linalg.eigh(gram)
            self._mixing = vectors / np.sqrt(np.maximum(values, 1e-12 * values.max() + 1e-300))
            self.scale[:p] = 1.0

    def times(self, x: Array) -> Array:
        W = self.scale * x.reshape(self.scale.shape)
        W[: len(self._mixing)] = self._mixing @ W[: len(self._mixing)]
        return W

    def adjoint(self, G: Array) -> Array:
        x = self.scale * G
        x[: len(self._mixing)] = self._mixing.T @ x[: len(self._mixing)]
        return x.ravel()


class _History:
    """The last steps s and changes of the gradient y, in single precision, which a direction can
    bear."""

    def __init__(self, width: int, memory_budget: float) -> None:
        self.size = int(min(max(memory_budget / (16 * width), 3), 10 if width > 100_000 else 30))
        self._lines = np.zeros((2 * self.size, width), np.float32)
        self._products = np.zeros((2 * self.size,) * 2)
        self.order = list[int]()
        pieces = parallel.shares(np.arange(width), min(self._lines.size / 4, 1e7))
        self._spans = [slice(piece[0], piece[-1] + 1) for piece in pieces]

    def forget(self) -> bool:
        """Whether there was anything to."""
        had = bool(self.order)
        self.order = []
        return had

    def direction(self, g: Array, s: Array | None, y: Array | None) -> Array:
        """−Hg, once the pair is added."""
        m = self.size
        lines = self._lines
        unit = float(np.linalg.norm(g)) or 1.0
        asked = [(g / unit).astype(np.float32)]
        if s is not None and y is not None and (bend := float(s @ y)) > 1e-300:
            slot = self.order.pop(0) if len(self.order) == m else len(self.order)
            self.order.append(slot)
            lines[slot], lines[m + slot] = s * bend**-0.5, y * bend**-0.5
            asked.append(lines[m + slot])
        some = np.array(asked)
        found = total(
            parallel.each(lambda span: some[:, span] @ lines[:, span].T, self._spans)
        ).astype(float)
        if len(found) > 1:
            self._products[m + slot] = self._products[:, m + slot] = found[1]
        if not self.order:
            return -g
        on_g = found[0]
        mix = np.zeros(2 * m)
        alphas = np.zeros(m)
        # Only the products of a step with later changes count, and s·y is one.
        for i in reversed(self.order):
            alphas[i] = on_g[i] + self._products[i, m:] @ mix[m:]
            mix[m + i] = -alphas[i]
        gamma = 1 / self._products[m + self.order[-1], m + self.order[-1]]
        mix *= gamma
        for i in self.order:
            mix[i] = alphas[i] - gamma * on_g[m + i] - self._products[m + i] @ mix
        weights = mix.astype(np.float32)
        return -gamma * g - unit * np.concatenate(
            parallel.each(lambda span: weights @ lines[:, span], self._spans)
        )


class _Iterate:
    def __init__(self, problem: SummedProblem, penalty: SeparablePenalty, w: Array) -> None:
        self.problem = problem
        self.penalty = penalty
        self.is_smooth = penalty.is_smooth
        self.metric = _Metric(problem, penalty)
        self.history = _History(problem.width, problem.memory_budget)
        self.W = np.clip(w.reshape(self.metric.scale.shape), penalty.lower, penalty.upper)
        self.value, self.G = self._at(self.W)
        self.steepest, self._g = self._steepest(), self.metric.adjoint(self.G)
        self._pair: tuple[Array | None, Array | None] = None, None

    def _at(self, W: Array) -> tuple[float, Array]:
        """The objective, and the gradient of its smooth part."""
        (loss, slope) = self.problem.tangent(W.ravel())
        (value, own) = self.penalty.smooth_part(W)
        rough = 0.0 if self.is_smooth else float(self.penalty.l1[:, 0] @ np.abs(W).sum(axis=1))
        own += slope.reshape(W.shape)
        return loss + value + rough, own

    def _steepest(self) -> Array:
        """The shortest subgradient."""
        if self.is_smooth:
            return self.G
        W = self.W
        G = self.G
        (l1, _, _, lower, upper) = self.penalty
        G = np.where(W == 0, G - np.clip(G, -l1, l1), G + np.copysign(l1, W))
        return G * np.where(G > 0, lower < W, upper > W)

    def gap(self) -> float:
        """An estimate of the certificate's."""
        l1, l2, rate = (each[:, 0] for each in self.penalty[:3])
        square = l2 + rate**2 / 2
        squares = np.einsum("ij,ij->i", self.steepest, self.steepest)
        lacking = squares @ (0.5 / np.where(square > 0, square, self.metric.bend[:, 0]))
        size = max(self.value, 1e-7 * self.problem.reference)
        if len(rough := np.flatnonzero((square == 0) & (l1 > 0))):
            # The dual is shrunk until it fits, which gives up that share of the penalty.
            over = (np.abs(self.G[rough]) / l1[rough, None]).max() - 1
            lacking += max(over, 0.0) * float(l1 @ np.abs(self.W).sum(axis=1)) + abs(
                np.vdot(self.steepest, self.W)
            )
        return float(lacking / size)

    def step(self) -> bool:
        """False if no step lowers the objective."""
        g = self._g if self.is_smooth else self.metric.adjoint(self.steepest)
        x = self.history.direction(g, *self._pair)
        self._pair = (None, None)
        D = self.metric.times(x)
        # Correlated features add up, so a step that has no history behind it can be far too long.
        length = 1.0 if self.history.order else 3 / max(self.problem.largest_score(D.ravel()), 3.0)
        if not self.is_smooth:
            held = self.W == 0 if self.penalty.l1.any() else np.zeros(D.shape, bool)
            held |= (self.penalty.lower == self.W) | (self.penalty.upper == self.W)
            D *= ~held | (D * self.steepest < 0)
            side = np.where(self.W == 0, -self.steepest, self.W) * (self.penalty.l1 > 0)
        for _ in range(30):
            W = self.W + length * D
            if not self.is_smooth:
                W = np.clip(W * (W * side >= 0), self.penalty.lower, self.penalty.upper)
            descent = (
                length * float(g @ x)
                if self.is_smooth
                else float(np.vdot(self.steepest, W - self.W))
            )
            if not descent < 0 and self.is_smooth:
                break
            value, G = self._at(W)
            # Once values have lost their digits, the slope along the step decides.
            flat = (
                abs(value - self.value) <= 1e-13 * self.value
                and np.vdot(G - self.G, W - self.W) < -1.9 * descent
            )
            if descent < 0 and (
                value <= self.value + 1e-4 * descent or (flat and descent < -1e-28 * value)
            ):
                s = length * x if self.is_smooth else ((W - self.W) / self.metric.scale).ravel()
                before = self._g
                self.W, self.value, self.G, self._g = W, value, G, self.metric.adjoint(G)
                self.steepest, y = self._steepest(), self._g - before
                self._pair = s, y if self.is_smooth else y * (s != 0)
                return True
            best = -descent / (2 * (value - self.value - descent) + 1e-300)
            length *= min(max(best, 0.1), 0.5) if np.isfinite(best) else 0.1
        return self.history.forget()
