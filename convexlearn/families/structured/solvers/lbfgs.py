"""L-BFGS for a smooth structured loss.

With `l1` or bounds each step keeps to one orthant and to the box (Andrew and Gao 2007). It works in
variables in which a guess at the Hessian is the identity. The two-loop recursion runs on the
history's inner products, so an iteration reads the history twice.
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
# The guess at a score's curvature, as a fraction of the use that the true outputs make of it.
_CURVATURE = 0.05
# Frequent features that are not whitened stand in for each other, which only the penalty resists.
_WIDE_CURVATURE = 0.002


class LBFGS(StructuredSolver):
    """Minimises a CRF's objective under separable penalties, as OWL-QN does."""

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
            gap = iterate.gap()
            budget.report(min(gap, 1.0))
            if gap <= goal:
                yield StructuredSolution(iterate.W.ravel())
                goal = gap / (30 if problem.free.any() else 2)
        yield StructuredSolution(iterate.W.ravel())


class _Preconditioner:
    """The change of variables W = Mx.

    M scales each entry, after whitening the design's rows of W where that is allowed.
    """

    def __init__(self, problem: SummedProblem, penalty: SeparablePenalty) -> None:
        k = problem.k
        p = problem.n_columns
        usage = problem.usage()
        shared = usage.shared
        mean = usage.total / max(usage.n_cells, 1)
        # Some of a row's doubt falls on the labels that it does not have.
        spread = 0.5 * mean + 1e-3 * usage.weight / usage.n_examples
        of_penalty = penalty.l2 + penalty.rate**2 / 2 + penalty.l1
        curvature = np.zeros(problem.width)
        curvature[: p * k] = (
            0.5 * usage.weighted_squares + spread * usage.squares[:, None]
        ).ravel()
        if len(shared):
            curvature[p * k :][: len(shared)] = 0.5 * shared + 0.5 * shared.mean()
        is_wide = penalty.is_smooth and p > _MOST_WHITENED
        self.curvature = (_WIDE_CURVATURE if is_wide else _CURVATURE) * curvature.reshape(
            -1, k
        ) + of_penalty
        self.curvature[self.curvature == 0] = 1.0
        self.scale = self.curvature**-0.5
        self._mixing = np.zeros((0, 0))
        if penalty.is_smooth and 0 < p <= _MOST_WHITENED:
            gram = problem.design_products() * _CURVATURE * (0.5 * mean + spread) + np.diag(
                of_penalty[:p, 0]
            )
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
    """The last steps s and changes of the gradient y.

    They are kept in single precision, which a direction can bear.
    """

    def __init__(self, width: int, memory_budget: float) -> None:
        self.size = int(min(max(memory_budget / (16 * width), 3), 10 if width > 100_000 else 30))
        self._vectors = np.zeros((2 * self.size, width), np.float32)
        self._products = np.zeros((2 * self.size,) * 2)
        # The slots in use, the oldest first.
        self.order: list[int] = []
        pieces = parallel.shares(np.arange(width), min(self._vectors.size / 4, 1e7))
        self._spans = [slice(piece[0], piece[-1] + 1) for piece in pieces]

    def forget(self) -> bool:
        """Empty the history, and return whether it held anything."""
        held_any = bool(self.order)
        self.order = []
        return held_any

    def direction(self, g: Array, s: Array | None, y: Array | None) -> Array:
        """Add the pair (s, y) if its curvature is positive, and return −Hg."""
        m = self.size
        vectors = self._vectors
        unit = float(np.linalg.norm(g)) or 1.0
        new_vectors = [(g / unit).astype(np.float32)]
        if s is not None and y is not None and (curvature := float(s @ y)) > 1e-300:
            slot = self.order.pop(0) if len(self.order) == m else len(self.order)
            self.order.append(slot)
            vectors[slot] = s * curvature**-0.5
            vectors[m + slot] = y * curvature**-0.5
            new_vectors.append(vectors[m + slot])
        stacked = np.array(new_vectors)
        by_span = parallel.each(lambda span: stacked[:, span] @ vectors[:, span].T, self._spans)
        products = total(by_span).astype(float)
        if len(products) > 1:
            self._products[m + slot] = products[1]
            self._products[:, m + slot] = products[1]
        if not self.order:
            return -g
        on_g = products[0]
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
        mixed = parallel.each(lambda span: weights @ vectors[:, span], self._spans)
        return -gamma * g - unit * np.concatenate(mixed)


class _Iterate:
    """The weights W, with the objective's value and the gradient G of its smooth part."""

    def __init__(self, problem: SummedProblem, penalty: SeparablePenalty, w: Array) -> None:
        self.problem = problem
        self.penalty = penalty
        self.is_smooth = penalty.is_smooth
        self.preconditioner = _Preconditioner(problem, penalty)
        self.history = _History(problem.width, problem.memory_budget)
        self.W = np.clip(w.reshape(self.preconditioner.scale.shape), penalty.lower, penalty.upper)
        self.value, self.G = self._at(self.W)
        self.subgradient = self._shortest_subgradient()
        self._g = self.preconditioner.adjoint(self.G)
        self._pair: tuple[Array | None, Array | None] = None, None

    def _at(self, W: Array) -> tuple[float, Array]:
        """Return the objective, and the gradient of its smooth part."""
        loss, slope = self.problem.tangent(W.ravel())
        value, gradient = self.penalty.smooth_part(W)
        of_l1 = 0.0 if self.is_smooth else float(self.penalty.l1[:, 0] @ np.abs(W).sum(axis=1))
        gradient += slope.reshape(W.shape)
        return loss + value + of_l1, gradient

    def _shortest_subgradient(self) -> Array:
        """Return the shortest subgradient of the objective at W."""
        if self.is_smooth:
            return self.G
        W = self.W
        G = self.G
        l1, _, _, lower, upper = self.penalty
        G = np.where(W == 0, G - np.clip(G, -l1, l1), G + np.copysign(l1, W))
        return G * np.where(G > 0, lower < W, upper > W)

    def gap(self) -> float:
        """Return an estimate of the certificate's relative gap."""
        l1, l2, rate = (each[:, 0] for each in self.penalty[:3])
        square = l2 + rate**2 / 2
        squares = np.einsum("ij,ij->i", self.subgradient, self.subgradient)
        gap = squares @ (0.5 / np.where(square > 0, square, self.preconditioner.curvature[:, 0]))
        size = max(self.value, 1e-7 * self.problem.reference)
        only_l1 = np.flatnonzero((square == 0) & (l1 > 0))
        if len(only_l1):
            # The dual is shrunk until it fits, which gives up that fraction of the penalty.
            overshoot = (np.abs(self.G[only_l1]) / l1[only_l1, None]).max() - 1
            given_up = max(overshoot, 0.0) * float(l1 @ np.abs(self.W).sum(axis=1))
            gap += given_up + abs(np.vdot(self.subgradient, self.W))
        return float(gap / size)

    def step(self) -> bool:
        """Take one step with a line search. Return False if no step can lower the objective."""
        g = self._g if self.is_smooth else self.preconditioner.adjoint(self.subgradient)
        x = self.history.direction(g, *self._pair)
        self._pair = (None, None)
        D = self.preconditioner.times(x)
        # Correlated features add up, so a step that has no history behind it can be far too long.
        length = 1.0 if self.history.order else 3 / max(self.problem.largest_score(D.ravel()), 3.0)
        if not self.is_smooth:
            held = self.W == 0 if self.penalty.l1.any() else np.zeros(D.shape, bool)
            held |= (self.penalty.lower == self.W) | (self.penalty.upper == self.W)
            D *= ~held | (D * self.subgradient < 0)
            side = np.where(self.W == 0, -self.subgradient, self.W) * (self.penalty.l1 > 0)
        for _ in range(30):
            W = self.W + length * D
            if self.is_smooth:
                descent = length * float(g @ x)
            else:
                W = np.clip(W * (W * side >= 0), self.penalty.lower, self.penalty.upper)
                descent = float(np.vdot(self.subgradient, W - self.W))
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
                scale = self.preconditioner.scale
                s = length * x if self.is_smooth else ((W - self.W) / scale).ravel()
                self._move_to(W, value, G, s)
                return True
            best = -descent / (2 * (value - self.value - descent) + 1e-300)
            length *= min(max(best, 0.1), 0.5) if np.isfinite(best) else 0.1
        return self.history.forget()

    def _move_to(self, W: Array, value: float, G: Array, s: Array) -> None:
        """Accept the step s, and keep it with its change of the gradient for the history."""
        g = self.preconditioner.adjoint(G)
        y = g - self._g
        self._pair = (s, y if self.is_smooth else y * (s != 0))
        self.W = W
        self.value = value
        self.G = G
        self._g = g
        self.subgradient = self._shortest_subgradient()
