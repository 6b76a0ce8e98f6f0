"""L-BFGS on top of a cheap Hessian, for a smooth loss of one score with smooth penalties.

That Hessian comes from a sample of the rows. It is renewed while the fit still moves far; after
that, the differences of gradients correct it. So a step costs two products with the data.
"""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, total
from convexlearn.features.operators import Operator
from convexlearn.problem.linear_systems import Solve, cholesky
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term
from convexlearn.remote import each_held, each_summed, held, summed
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.lbfgs_history import LbfgsHistory

_ROWS_PER_COLUMN = 300
_WIDEST = 1000
_MEMORY = 12
# It gives up after this many steps that fail to divide the gap by ten.
_PATIENCE = 60


class QuasiNewton(ProblemSolver):
    """L-BFGS, preconditioned by the Hessian of a sample."""

    name = "quasi_newton"
    rationale = (
        "every term is smooth, and a rough Hessian with L-BFGS needs few passes over the data"
    )

    def why_unsupported(self, problem: Problem) -> str | None:
        if problem.per_output is not None:
            return "there is more than one output"
        if problem.width > min(problem.n_rows, _WIDEST):
            return f"there are more coefficients than rows, or over {_WIDEST:,}"
        nonsmooth = (term.origin for term in problem.terms if not term.function.smooth)
        return next((f"`{origin}` is not smooth entry by entry" for origin in nonsmooth), None)

    def rewrite(self, problem: Problem) -> Rewritten:
        return Rewritten(problem)

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        iterate = _Iterate(problem, np.zeros(problem.width) if self.start is None else self.start.w)
        goal = tolerance
        gap_to_beat = np.inf
        idle_steps = 0
        while not budget.spent and idle_steps < _PATIENCE:
            gap = iterate.step(goal)
            if gap is None:
                break
            budget.report(gap)
            budget.keep(iterate.solution)
            idle_steps += 1
            if gap < gap_to_beat / 10:
                gap_to_beat = gap
                idle_steps = 0
            if gap <= goal:
                if gap < 1e-17:
                    break
                goal = gap / 100
                yield iterate.solution()
        yield iterate.solution()


class _Evaluation(NamedTuple):
    """What one pass over a term's rows gives at one point."""

    slope: Array
    curvature: Callable[[], Any]
    # Its value and its gradient in w.
    sums: tuple[float, Array]


def _evaluate(w: Array, term: Term) -> _Evaluation:
    local = term.function.local(term.at(w))
    return _Evaluation(
        local.slope, local.curvature, (local.value, term.operator.adjoint(local.slope))
    )


def _sample(stride: int, block: Term) -> Operator:
    return block.operator.rows(np.arange(0, block.operator.shape[0], stride))


def _hessian_part(
    stride: int,
    term: Term,
    sample: Operator | None,
    evaluation: _Evaluation,
    floor: tuple[float, float] | None,
) -> Array:
    """Return a term's part of the Hessian, from the sample of its rows if there is one.

    The loss's curvature is at least its slope times floor[0], plus floor[1].
    """
    whole = term.operator
    h = evaluation.curvature().diagonal
    if floor is not None:
        h = np.maximum(h, np.abs(evaluation.slope) * floor[0] + floor[1])
    if sample is None:
        return whole.gram(h)
    gram = stride * sample.gram(h[::stride])
    # A rare column may be missing from the sample.
    missed = whole.column_norms**2 - 2 * stride * sample.column_norms**2
    return gram + np.diag(np.maximum(missed, 0.0) * h.mean())


class _Iterate:
    """The point and its gradient, the sampled Hessian, and the steps that correct it."""

    def __init__(self, problem: Problem, w: Array) -> None:
        self.problem = problem
        self.stride = max(problem.n_rows // (_ROWS_PER_COLUMN * problem.width), 1) | 1
        self.samples: list[Operator | None] = [None] * len(problem.terms)
        if self.stride > 1:
            sample = partial(_sample, self.stride)
            self.samples[: len(problem.blocks)] = each_held(sample, problem.blocks)
        self.history = LbfgsHistory(_MEMORY)
        self.gain = 1.0
        self.damping = 1e-6
        self._move_to(w)

    def _move_to(self, w: Array) -> None:
        evaluations = each_held(partial(_evaluate, w), self.problem.terms)
        values, parts = zip(
            *(summed(attrgetter("sums"), each) for each in evaluations), strict=True
        )
        self.evaluations = evaluations
        self.w = w
        self.gradient = total(parts)
        self.value = sum(values)

    def _hessian(self) -> Solve:
        problem = self.problem
        n = len(self.problem.blocks)
        least = self.damping**2 * problem.size(self.value) / problem.n_rows / problem.score_unit**2
        floors = [(self.damping / problem.score_unit, least)] * n + [None] * len(problem.penalties)
        hessian_part = partial(_hessian_part, self.stride)
        return cholesky(
            total(each_summed(hessian_part, problem.terms, self.samples, self.evaluations, floors))
        )

    def step(self, goal: float) -> float | None:
        """Move, unless the gap is within the goal. Return the gap, or None where it is stuck."""
        problem = self.problem
        size = self.problem.size(self.value + self.problem.constant)
        try:
            if not self.history or self.gain > 3e-3:
                self.solve = self._hessian()
                # A Hessian of all the rows needs no correction.
                self.history.keep_latest(1 if self.stride > 1 else 0)
        except np.linalg.LinAlgError:
            return None
        direction = -self.history.solve(self.gradient, self.solve)
        promised = -float(self.gradient @ direction)
        # The certificate makes the duals feasible at the expense of one block.
        cost = 2 * problem.n_blocks * promised
        if not 0 <= cost < np.inf:
            return None
        if cost <= goal * size:
            return cost / size
        before = vars(self).copy()
        length = 1.0
        w = self.w
        value = self.value
        gradient = self.gradient
        for _ in range(40):
            self._move_to(w + length * direction)
            excess = self.value - value + length * promised
            if excess <= 0.999 * length * promised + 1e-14 * value:
                break
            length *= max(length * promised / (2 * excess), 0.1) if excess < np.inf else 0.1
        else:
            vars(self).update(before)
            return None
        self.gain = (value - self.value) / size
        self.damping = min(self.damping * 30, 1.0) if length < 0.2 else max(self.damping / 10, 1e-6)
        self.history.add(self.w - w, self.gradient - gradient)
        return cost / size

    def solution(self) -> Solution:
        return Solution(self.w, [held(attrgetter("slope"), each) for each in self.evaluations])
