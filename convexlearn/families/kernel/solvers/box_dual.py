"""The dual for one output:  minimise ½α′Kα/β + Σ fᵢ*(αᵢ) − α·shift,  with Σα = 0 for an intercept.

Each round takes a working set: the variables that are off their bounds, and the worst violators.
Its block of K is computed by BLAS and solved by pair steps, and only the rows of K whose
variables moved are fetched to update the rest. So the settled variables are shrunk away within a
round, and all are checked between rounds. Where pair steps crawl, a Newton step finishes the face.
"""

import math
from contextlib import suppress

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.families.kernel.solvers.smo_steps import BLOCKED, descend, slopes
from convexlearn.problem.linear_systems import cholesky
from convexlearn.solvers.budget import Budget

_USUAL_SET = 768
_LARGEST_SET = 6000


def largest_set(problem: KernelProblem) -> int:
    """Return the size of the largest working set.

    Its block, and a factor of that, take the part of the budget that the kernel's cache leaves.
    """
    return max(min(int(math.sqrt(0.1 * problem.memory_budget / 8)), _LARGEST_SET), 16)


class BoxDual:
    """The dual variables α of one output, with f = Kα/β and the slopes of the objective."""

    def __init__(
        self, problem: KernelProblem, rows: Indices, costs: Array, alpha: Array, budget: Budget
    ) -> None:
        """Begin at α. `costs` has a row for each variable, as in `smo_steps`, with the shift."""
        assert problem.strength is not None
        self.gram = problem.gram
        self.beta = problem.strength
        self.paired = problem.loss_only.has_intercept
        self.rows = rows
        self.costs = costs
        self.alpha = alpha
        self.budget = budget
        self.largest = largest_set(problem)
        self.steps = 0
        self.up, self.down = np.empty((2, len(rows)))
        self.f = self._product(alpha)
        self._last_block: tuple[Indices, Array | None] = np.zeros(0, np.intp), None
        self._update_slopes()

    def _product(self, alpha: Array) -> Array:
        on_all_rows = np.zeros(self.gram.shape[0])
        on_all_rows[self.rows] = alpha / self.beta
        return (self.gram @ on_all_rows)[self.rows]

    def _update_slopes(self) -> None:
        """Find the slopes for raising and lowering each variable, and the intercept they imply."""
        slopes(self.costs, self.alpha, self.up, self.down, 0, len(self.rows))
        self.rise = self.f + self.up
        self.fall = self.f + self.down
        self.free = self.up == self.down
        least = self.rise.min()
        highest = self.fall.max()
        if not self.paired:
            self.intercept = 0.0
            self.steepest = max(highest, -least, 0.0)
            return
        ends = [end for end in (least, highest) if abs(end) < BLOCKED / 2]
        self.intercept = float(
            np.median(self.rise[self.free]) if self.free.any() else np.mean(ends)
        )
        self.steepest = max(highest - least, 0.0)

    def _working_set(self) -> Indices:
        """Return the variables for the next round, in order."""
        n = len(self.rows)
        free = np.flatnonzero(self.free)
        if n <= min(3 * _USUAL_SET, self.largest):
            return np.arange(n)
        violations = np.maximum(self.intercept - self.rise, self.fall - self.intercept)
        n_violating = int(np.count_nonzero((violations > 0) & ~self.free))
        if len(free) + n_violating <= self.largest and n_violating <= max(
            len(free) // 8, _USUAL_SET // 2
        ):
            # Near the end everything that is in doubt fits, with some room for changes of mind.
            if not np.delete(violations > 0, self._last_block[0]).any():
                return self._last_block[0]
            size = min(len(free) + 2 * n_violating + 64, self.largest, n - 1)
            chosen = np.argpartition(-violations, size)[:size]
            return np.union1d(chosen, [self.rise.argmin(), self.fall.argmax()])
        third = min(_USUAL_SET, self.largest) // 3
        kept = np.intersect1d(free, self._last_block[0])
        kept = np.random.default_rng(self.steps).permutation(kept)[:third]
        count = (3 * third - len(kept)) // 2
        ends = [np.argpartition(side, count)[:count] for side in (self.rise, -self.fall)]
        return np.unique(np.concatenate([kept, *ends]))

    def forget(self) -> None:
        """Give back the memory of the last block."""
        self._last_block = self._last_block[0], None

    def round(self, goal: float) -> None:
        """Improve one working set. `goal` is the slope that should be flat enough in the end."""
        if self.steepest == 0:
            return
        chosen = self._working_set()
        K = self._last_block[1] if np.array_equal(chosen, self._last_block[0]) else None
        if K is None:
            self.forget()
            K = self.gram.matrix(self.rows[chosen], self.rows[chosen])
            if self.beta != 1:
                K /= self.beta
            self._last_block = chosen, K
        costs = self.costs[chosen]
        alpha = self.alpha[chosen]
        f = self.f[chosen]
        has_all_free = not np.delete(self.free, chosen).any()
        aim = max(self.steepest * (0.02 if has_all_free else 0.2), min(goal, self.steepest / 2))
        for _ in range(8 if has_all_free else 1):
            # A Newton step waits until the pair steps have cost about as much as it will.
            free = np.count_nonzero(self.free)
            most = 4 * len(chosen) + (free**3 // (100 * len(chosen)) if has_all_free else 0)
            taken, steepest = descend(
                K, costs, alpha, f, self.paired, aim, min(most, 10**9 // len(chosen))
            )
            self.steps += taken
            if steepest <= aim or self.budget.spent:
                break
            if has_all_free and not costs[:, 5].any():
                with suppress(np.linalg.LinAlgError):
                    _newton_on_face(K, costs, alpha, f, self.paired)
        change = np.zeros(len(self.rows))
        change[chosen] = alpha - self.alpha[chosen]
        self.alpha[chosen] = alpha
        self.f = f if len(chosen) == len(self.f) else self.f + self._product(change)
        self._update_slopes()


def _newton_on_face(K: Array, costs: Array, alpha: Array, f: Array, paired: bool) -> None:
    """Minimise over the variables that are off their bounds, as far as that helps within them."""
    up, down = np.empty((2, len(alpha)))
    slopes(costs, alpha, up, down, 0, len(alpha))
    free = np.flatnonzero(up == down)
    if len(free) < 2:
        return
    lower, upper, below, above, softness, _ = costs[free].T
    x = alpha[free]
    lower = np.where((below != above) & (x > 0), 0.0, lower) - x
    upper = np.where((below != above) & (x < 0), 0.0, upper) - x
    H = K[np.ix_(free, free)] + np.diag(softness)
    slope = (f + up)[free]
    if paired:
        slope = slope - slope.mean()
    solve = cholesky(H + 1e-12 * np.diag(H.diagonal()))
    step, balance = solve(np.column_stack([-slope, np.ones(len(x))])).T
    if paired:
        step -= balance * (step.sum() / balance.sum())
    longest = min(float(np.min(np.where(step > 0, upper, lower) / (step + 1e-300))), 1.0)
    lengths = np.geomspace(max(longest, 1e-12), 1.0, 6) if longest < 1 else [1.0]
    moves = np.array([_projected(t * step, lower, upper, paired) for t in lengths])
    values = moves @ slope + np.einsum("ij,ij->i", moves @ H, moves) / 2
    if values.min() < 0:
        move = np.zeros(len(alpha))
        best = moves[values.argmin()]
        move[free] = best
        ends = np.where(best == upper, costs[free, 1], costs[free, 0])
        landed = (best == upper) | (best == lower)
        alpha[free] = np.where(landed & (x + best != 0), ends, x + best)
        f += move @ K


def _projected(move: Array, lower: Array, upper: Array, paired: bool) -> Array:
    """Return the nearest move within the bounds, of sum zero if `paired`."""
    if not paired:
        return np.clip(move, lower, upper)
    high = float(np.abs(move).max())
    low = -high
    for _ in range(60):
        middle = (low + high) / 2
        if np.clip(move - middle, lower, upper).sum() > 0:
            low = middle
        else:
            high = middle
    return np.clip(move - (low + high) / 2, lower, upper)
