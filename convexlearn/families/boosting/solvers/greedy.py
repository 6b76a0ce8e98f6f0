"""Greedy coordinate descent for a smooth loss.

Each round moves the coefficient with the steepest slope, and then the intercepts, to their best
values. On the exponential loss it is AdaBoost.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np

from convexlearn.arrays import Array, dense
from convexlearn.families.boosting.problem import Boosting, Ensemble
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import GREEDY

USUAL_ROUNDS = 1000


class Greedy(Solver[Boosting, Ensemble]):
    """Changes one coefficient in each round: that of the feature with the largest edge."""

    name = GREEDY
    rationale = "the loss is smooth, so each round is one search and one exact step"

    def why_unsupported(self, problem: Boosting) -> str | None:
        return None if problem.loss_only.loss.function.has_gradient else "it needs a smooth loss"

    def in_form(self, form: str) -> Self | None:
        return None if form == "kernel" else super().in_form(form)

    def solutions(self, problem: Boosting, tolerance: float, budget: Budget) -> Iterator[Ensemble]:
        yield from _rounds(problem, budget, self.start)
        budget.limit = f"Stopped after {budget.iterations:,} rounds"


def _rounds(problem: Boosting, budget: Budget, start: Ensemble | None) -> Iterator[Ensemble]:
    """Yield the ensemble after ever longer runs of rounds."""
    loss_only = problem.loss_only
    n, k = problem.loss_only.shape
    n_explicit = problem.n_explicit
    coef = np.zeros((0, k))
    scores = np.zeros((n, k))
    w = np.zeros(loss_only.problem.width)
    if start is not None:
        coef = np.zeros((n_explicit + problem.learner.count, k))
        w = start.w.copy()
        coef[np.append(np.arange(n_explicit), n_explicit + start.chosen)] = start.coef
        scores = problem.design(start.chosen) @ start.coef + (w if len(w) else 0.0)
    rounds = problem.rounds or USUAL_ROUNDS
    next_check = 1

    def ensemble() -> Ensemble:
        chosen = np.flatnonzero(coef[n_explicit:].any(axis=1))
        in_use = np.vstack([coef[:n_explicit], coef[n_explicit + chosen]])
        return Ensemble(chosen, in_use, w.copy(), [slope])

    for number in range(rounds + 1):
        for c in range(len(w)):
            change = _best_step(problem, scores, c, np.ones(n), 0.0, 0.0, 0.0)
            w[c] += change
            scores[:, c] += change
        slope = _slope(problem, scores)
        G = loss_only.on_scores([slope])
        is_last = number == rounds or budget.spent
        if not is_last:
            problem.learner.search(G)
        edges = problem.edges(G)
        coef = np.vstack([coef, np.zeros((len(edges) - len(coef), k))])
        gradient = edges + problem.l2 * coef + problem.l1 * np.sign(coef)
        steepness = np.abs(gradient) - problem.l1 * (coef == 0)
        is_last = is_last or not steepness.max(initial=0.0) > 0
        if is_last or number == next_check:
            next_check *= 2
            yield ensemble()
        if is_last:
            return
        j, c = np.unravel_index(steepness.argmax(), steepness.shape)
        if j < n_explicit:
            column = dense(problem.explicit[:, [j]])[:, 0]
        else:
            column = dense(problem.learner.columns(np.array([j - n_explicit])))[:, 0]
        change = _best_step(
            problem, scores, int(c), column, float(coef[j, c]), problem.l1, problem.l2
        )
        coef[j, c] += change
        scores[:, c] += change * column
        budget.report(None)
        budget.keep(ensemble)


def _slope(problem: Boosting, scores: Array) -> Array:
    """Return the loss's gradient in its entries, at these scores with the intercept."""
    block = problem.loss_only.given(scores).blocks[0]
    return block.function.local(np.asarray(block.shift)).slope


def _best_step(
    problem: Boosting, scores: Array, c: int, column: Array, current: float, l1: float, l2: float
) -> float:
    """Return the change in one coefficient at which the objective's slope crosses zero."""
    from scipy.optimize import brentq

    def slope(t: float, side: float) -> float:
        moved = scores.copy()
        moved[:, c] += t * column
        edge = column @ problem.loss_only.on_scores([_slope(problem, moved)])[:, c]
        return float(np.nan_to_num(edge, nan=np.sign(t))) + l2 * (current + t) + l1 * side

    # The coefficient ends on the side of zero that the slope there points to, or at zero.
    at_zero = slope(-current, 0.0)
    if abs(at_zero) <= l1:
        return -current
    side = -np.sign(at_zero)
    near = -current
    far = -current + side * problem.loss_only.problem.score_unit / np.abs(column).max()
    for _ in range(10):
        if side * slope(far, side) >= 0:
            return float(
                brentq(slope, near, far, (side,), xtol=1e-13 * abs(far - near), disp=False)
            )
        near, far = far, far + (far - near) * 2
    return near
