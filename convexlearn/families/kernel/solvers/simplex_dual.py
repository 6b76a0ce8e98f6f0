"""The dual of the multiclass hinge, solved in rounds as in `box_dual`.

Each row spreads its weight over the classes as u, and its coefficients are (weight at the true
class − u)/β.

Free intercepts need each class's coefficients to sum to zero. That is met by the method of
multipliers: the kernel is centred and given a constant, whose coefficient's anchor follows it.
"""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.kernel.solvers.box_dual import largest_set
from convexlearn.families.kernel.solvers.smo_steps import descend_on_simplices
from convexlearn.features.per_output import Contrasts
from convexlearn.functions.choices import Highest

_USUAL_SET = 1024
_CENTRE_ROWS = 64


class SimplexDual:
    """The dual variables u, with the scores r. Its arrays have a row for each class."""

    def __init__(self, problem: KernelProblem, start: KernelSolution) -> None:
        loss_only = problem.loss_only
        gram = problem.gram
        design = loss_only.problem.per_output
        loss = loss_only.loss.function
        assert isinstance(design, Contrasts) and isinstance(loss, Highest) and problem.strength
        self.problem = problem
        self.beta = problem.strength
        self.steps = 0
        n = design.n
        self.costs = design.by_class(
            loss.costs + loss.with_reference(np.asarray(loss_only.loss.shift))
        )
        self.truth = design.by_class(loss.targets * loss.weight)
        self.u = np.maximum(self.truth + design.on_scores(loss.clip(start.duals[0])), 0.0)
        # The kernel becomes K − m·1′ − 1·m′ + constant.
        self.m = np.zeros(n)
        self.constant = 0.0
        self.proximal_step = 0.0
        if loss_only.has_intercept:
            sample = np.zeros(n)
            sample[:: max(n // _CENTRE_ROWS, 1)] = 1.0
            self.m = gram @ (sample / sample.sum())
            middle = float(self.m @ sample / sample.sum())
            self.proximal_step = (
                0.5 * float(np.mean(gram.diagonal - 2 * self.m + middle))
                + 1e-9 * gram.diagonal.mean()
            )
            self.proximal_step = self.proximal_step or self.beta / n
            self.constant = middle + self.proximal_step
        self.KA = (gram @ self.coef().T).T
        self.anchor = self.coef() @ self.m + (start.w if loss_only.has_intercept else 0.0)
        self._last_block = np.zeros(0, np.intp), np.zeros((0, 0))
        self._update_slopes()

    def coef(self) -> Array:
        """Return the transposed coefficients per example."""
        return (self.truth - self.u) / self.beta

    def _update_slopes(self) -> None:
        """Find the scores, and how far each example is from its optimality conditions."""
        A = self.coef()
        self.sums = A.sum(axis=1)
        self.intercepts = self.anchor - A @ self.m + self.constant * self.sums
        self.r = self.KA + self.costs + self.intercepts[:, None] - np.outer(self.sums, self.m)
        self.violations = self.r.max(axis=0) - np.where(self.u > 0, self.r, np.inf).min(axis=0)
        self.steepest = float(self.violations.max())

    def round(self, goal: float) -> None:
        """Improve one working set. `goal` is the slope that should be flat enough in the end."""
        n = len(self.violations)
        largest = largest_set(self.problem)
        free = np.count_nonzero(self.u, axis=0) > 1
        doubtful = free | (self.violations > 0)
        if n <= min(2 * _USUAL_SET, largest):
            chosen = np.arange(n)
        elif not np.delete(doubtful, self._last_block[0]).any():
            chosen = self._last_block[0]
        else:
            whole = doubtful.sum() <= min(1.2 * free.sum() + _USUAL_SET, largest)
            # A set with the rows that are nearly in doubt lasts for many rounds.
            size = min(int(1.15 * doubtful.sum()) + 32 if whole else _USUAL_SET, largest)
            second, first = np.partition(self.r, -2, axis=0)[-2:]
            chosen = np.sort(
                np.argsort(np.where(doubtful, -self.violations, first - second))[:size]
            )
        if not np.array_equal(chosen, self._last_block[0]):
            K = self.problem.gram.matrix(chosen, chosen)
            K -= self.m[chosen, None] - self.constant
            K -= self.m[chosen]
            self._last_block = chosen, np.divide(K, self.beta, out=K)
        before = self.coef()
        u, r = (np.ascontiguousarray(by_class[:, chosen]) for by_class in (self.u, self.r))
        aim = max(self.steepest / 5, min(goal, self.steepest / 2))
        self.steps += descend_on_simplices(self._last_block[1], u, r, aim, 50 * len(chosen))
        self.u[:, chosen] = u
        self.KA += (self.problem.gram @ (self.coef() - before).T).T
        self._update_slopes()

    def move_anchor(self) -> float:
        """Move the intercepts' anchor, and return how much the sums' miss may cost."""
        missed = self.beta * float(np.abs(self.sums).sum())
        self.anchor = self.anchor + self.proximal_step * self.sums
        self._update_slopes()
        return missed

    def solution(self) -> KernelSolution:
        loss_only = self.problem.loss_only
        w = self.intercepts[: loss_only.problem.width]
        return KernelSolution(self.coef().T, w, [loss_only.dual_of((self.u - self.truth).T)])
