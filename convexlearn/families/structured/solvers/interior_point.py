"""Mehrotra's predictor-corrector method, on the program with message variables.

Its variables x are the weights, the messages, and a bound on the size of each weight under `l1`:

    minimise  ½·x′Qx + q′x    subject to    Gx − h = s ≥ 0,

with Q diagonal. The rows of G are the parts, both sides of each size, and the weights' bounds. The
multipliers u of the parts are their marginals, times their example's weight.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.families.structured.message_program import (
    MessageProgram,
    message_program,
    why_no_conic_form,
)
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.separable_penalty import SeparablePenalty, separable_penalty
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.families.structured.solvers.elimination import Elimination, effort_of
from convexlearn.memory import shortage
from convexlearn.problem.linear_systems import Solve, conjugate_gradients
from convexlearn.solvers.budget import Budget

_MOST_ITERATIONS = 100
# The slacks begin at this fraction of one mistake's Δ. Longer ones take iterations to shrink.
_FIRST_SLACK = 0.1
# Below this relative gap rounding errors steer the steps.
_SMALLEST_GAP = 1e-12
# Down to this fraction of the tolerance, only a point with exact zeros is offered.
_SETTLING = 1e-2
# The fraction of the way to the boundary that a step goes.
_TO_BOUNDARY = 0.99
# Gondzio's correctors bring the products s∘u within this factor of their target, for a longer step.
_MOST_CORRECTORS = 3
_SPREAD = 10
# Conjugate gradients remove what the elimination loses to rounding, in at most so many products.
_ACCURACY = 1e-7
_MOST_PRODUCTS = 10
# The least curvature that a weight is factorised with, for an example of weight one.
_LEAST_CURVATURE = 1e-8


class InteriorPoint(StructuredSolver):
    """Solves the program with messages of a structured hinge with separable penalties."""

    name = "interior_point"
    rationale = "each example's messages can be eliminated, which leaves one small dense system"
    forms = ("primal", "dual", "kernel")

    def why_unsupported(self, problem: StructuredProblem) -> str | None:
        if problem.kind != "hinge":
            return "the loss is not a hinge"
        penalty = separable_penalty(problem)
        if penalty is None or penalty.rate.any():
            return "it needs `l2`, `l1`, `elastic_net` and bounds"
        if reason := why_no_conic_form(problem):
            return reason
        lack = shortage(effort_of(problem).n_bytes)
        return lack and f"its dense systems would take {lack}"

    def rewrites(self, problem: StructuredProblem) -> list[str]:
        return ["Eliminate each example's messages from the Newton system."]

    def solutions(
        self, problem: StructuredProblem, tolerance: float, budget: Budget
    ) -> Iterator[StructuredSolution]:
        penalty = separable_penalty(problem)
        assert penalty is not None
        iterate = _Iterate(message_program(problem), penalty)
        goal = tolerance
        for _ in range(_MOST_ITERATIONS):
            try:
                with budget.abandoning():
                    iterate.step()
            except np.linalg.LinAlgError:
                break
            gap = iterate.gap()
            budget.report(min(gap, 1.0))
            if budget.spent or not gap > _SMALLEST_GAP:
                break
            if gap <= goal:
                yield from iterate.solutions(is_last=gap <= _SETTLING * tolerance)
                goal = gap / 2
        yield from iterate.solutions(is_last=True)


class _Direction(NamedTuple):
    x: Array
    s: Array
    u: Array


class _Iterate:
    """The program's matrices, with the variables x, the slacks s and the multipliers u."""

    def __init__(self, program: MessageProgram, penalty: SeparablePenalty) -> None:
        from scipy import sparse

        self.program = program
        problem = program.source
        self._elimination = Elimination(program)
        balance, supply, truth, cost = program.polytope
        slopes, shift = program.scores
        l1, l2, _, lower, upper = (np.repeat(each, problem.k) for each in penalty)
        self._sized = np.flatnonzero(l1)
        floored = np.flatnonzero(np.isfinite(lower))
        capped = np.flatnonzero(np.isfinite(upper))
        self._bounded = np.append(floored, capped)
        self._bounds = np.append(lower[floored], upper[capped])
        eye = sparse.eye_array(problem.width, format="csr")
        sizes = sparse.eye_array(len(self._sized))
        self.G = sparse.block_array(
            [
                [-slopes, balance, None],
                [-eye[self._sized], None, sizes],
                [eye[self._sized], None, sizes],
                [sparse.vstack([eye[floored], -eye[capped]]), None, None],
            ],
            format="csr",
        )
        self._row_ends = np.cumsum([len(cost), len(self._sized), len(self._sized)])
        self._column_ends = np.cumsum([problem.width, balance.shape[1]])
        on_sizes = np.zeros(2 * len(self._sized))
        self.h = np.concatenate([cost + shift, on_sizes, lower[floored], -upper[capped]])
        on_truth = problem.weight @ truth
        self.q = np.concatenate([-(on_truth @ slopes), problem.weight @ supply, l1[self._sized]])
        self.Q = np.append(l2, np.zeros(len(self.q) - len(l2)))
        self._constant = -float(on_truth @ shift)
        self.x = np.zeros(len(self.q))
        mistake = problem.reference / problem.weight_of_items
        self.s = np.full(len(self.h), _FIRST_SLACK * mistake)
        self.u = np.full(len(self.h), problem.weight.mean())
        self._infeasibility = 1.0

    def gap(self) -> float:
        """Return an estimate of the relative gap, from complementarity and the residuals."""
        problem = self.program.source
        objective = float((self.Q * self.x / 2 + self.q) @ self.x) + self._constant
        gap = float(self.s @ self.u) / max(objective, 1e-7 * problem.reference)
        return max(gap, self._infeasibility)

    def step(self) -> None:
        """Take one predicted and corrected step."""
        x, s, u, G = self.x, self.s, self.u, self.G
        solve = self._newton_solve(u / s)
        primal_residual = G @ x - self.h - s
        dual_residual = self.Q * x + self.q - u @ G

        def towards(change: Array) -> _Direction:
            """Return the direction that removes the residuals, and changes s∘u by so much."""
            dx = solve((change - u * primal_residual) / s @ G - dual_residual)
            ds = G @ dx + primal_residual
            return _Direction(dx, ds, (change - u * ds) / s)

        predicted = towards(-s * u)
        length = min(self._longest(predicted), 1.0)
        reached = (s + length * predicted.s) @ (u + length * predicted.u)
        target = (reached / (s @ u)) ** 3 * (s @ u) / len(s)
        change = target - s * u - predicted.s * predicted.u
        direction = towards(change)
        length = min(_TO_BOUNDARY * self._longest(direction), 1.0)
        for _ in range(_MOST_CORRECTORS):
            trial = min(1.5 * length + 0.1, 1.0)
            products = (s + trial * direction.s) * (u + trial * direction.u)
            shortfall = np.clip(products, target / _SPREAD, target * _SPREAD) - products
            change = change + np.maximum(shortfall, -_SPREAD * target)
            centred = towards(change)
            longer = min(_TO_BOUNDARY * self._longest(centred), 1.0)
            if not longer > 1.01 * length:
                break
            direction = centred
            length = longer
        if not np.isfinite(direction.x).all():
            raise np.linalg.LinAlgError("the Newton system is singular")
        self.x = x + length * direction.x
        self.s = s + length * direction.s
        self.u = u + length * direction.u
        self._infeasibility *= 1 - length

    def _longest(self, direction: _Direction) -> float:
        """Return the length at which a slack or a multiplier reaches zero."""
        return 1 / max(-(direction.s / self.s).min(), -(direction.u / self.u).min(), 1e-300)

    def _newton_solve(self, D: Array) -> Solve:
        """Return the solve with Q + G′DG."""
        problem = self.program.source
        G = self.G
        width = problem.width
        on_parts, above, below, on_bounds = np.split(D, self._row_ends)
        R = self.Q[:width] + np.bincount(self._bounded, on_bounds, width)
        R[self._sized] += 4 * above * below / (above + below)
        R = np.maximum(R, _LEAST_CURVATURE * problem.weight.mean())
        among_messages, among_weights = self._elimination.factorised(on_parts, R)

        def times(x: Array) -> Array:
            return self.Q * x + (D * (G @ x)) @ G

        def with_weights(dw: Array, right: Array) -> Array:
            """Return these weights, with the other variables solved for."""
            _, of_messages, of_sizes = np.split(right, self._column_ends)
            return np.concatenate([dw, among_messages(of_messages), of_sizes / (above + below)])

        def eliminating(right: Array) -> Array:
            first = with_weights(np.zeros(width), right)
            dw = among_weights((right - times(first))[:width])
            return with_weights(dw, right - times(np.append(dw, np.zeros(len(right) - width))))

        def solve(right: Array) -> Array:
            return conjugate_gradients(times, eliminating, right, _ACCURACY, _MOST_PRODUCTS)[0]

        return solve

    def solutions(self, is_last: bool) -> Iterator[StructuredSolution]:
        """Yield the point with its weights put on the kinks and bounds that hold.

        If it `is_last`, it is then also offered as it is.
        """
        problem = self.program.source
        w = self.x[: problem.width]
        _, above, below, on_bounds = np.split(self.s / self.u, self._row_ends)
        on_truth = problem.weight @ self.program.polytope.truth
        point = StructuredSolution(w, *self.program.mixture(self.u[: len(on_truth)] - on_truth))
        # A constraint holds where its slack has fallen below its multiplier.
        unit = 1 / problem.weight.mean()
        settled = w.copy()
        settled[self._sized[np.maximum(above, below) < unit]] = 0.0
        settled[self._bounded[on_bounds < unit]] = self._bounds[on_bounds < unit]
        yield point._replace(w=settled)
        if is_last and (settled != w).any():
            yield point
