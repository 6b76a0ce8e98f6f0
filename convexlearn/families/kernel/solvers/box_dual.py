"""The dual for one output:  minimise ½α′Kα/β + Σ fᵢ*(αᵢ) − α·shift,  with Σα = 0 for an intercept.

Each round takes a working set: the variables that are off their bounds, and those that most want to
move. Its block of K is computed by BLAS and solved by pair steps, and only the rows of K whose
variables moved are fetched to update the rest. So the settled variables are shrunk away within a
round, and all are checked between rounds. Where pair steps crawl, a Newton step finishes the face.
"""

import math
from contextlib import suppress

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.families.kernel.solvers.smo_steps import BLOCKED, descend, slopes
from convexlearn.problem.normal import cholesky
from convexlearn.solvers.budget import Budget

_USUAL_SET = 768
_LARGEST_SET = 6000


def largest_set(problem: KernelProblem) -> int:
    """Its block, and a factor of that, take the part of the budget that the store leaves."""
    return max(min(int(math.sqrt(0.1 * problem.memory_budget / 8)), _LARGEST_SET), 16)


class BoxDual:
    def __init__(
        self, problem: KernelProblem, rows: Indices, shape: Array, alpha: Array, budget: Budget
    ) -> None:
        """`shape` has a line for each variable, as in `SeparableConjugate`, with the shift."""
        assert problem.strength is not None
        self.gram = problem.gram
        self.beta = problem.strength
        self.paired = problem.loss_only.has_intercept
        self.rows = rows
        self.shape = shape
        self.alpha = alpha
        self.budget = budget
        self.largest = largest_set(problem)
        self.steps = 0
        self.up, self.down = np.empty((2, len(rows)))
        self.f = self._product(alpha)
        self._last: tuple[Indices, Array | None] = np.zeros(0, np.intp), None
        self._take_stock()

    def _product(self, alpha: Array) -> Array:
        spread = np.zeros(self.gram.shape[0])
        spread[self.rows] = alpha / self.beta
        return (self.gram @ spread)[self.rows]

    def _take_stock(self) -> None:
        slopes(self.shape, self.alpha, self.up, self.down, 0, len(self.rows))
        self.rise, self.fall = self.f + self.up, self.f + self.down
        self.free, least, highest = self.up == self.down, self.rise.min(), self.fall.max()
        self.level = 0.0
        if self.paired:
            ends = [end for end in (least, highest) if abs(end) < BLOCKED / 2]
            self.level = float(
                np.median(self.rise[self.free]) if self.free.any() else np.mean(ends)
            )
        self.steepest = max(highest - least if self.paired else max(highest, -least), 0.0)

    def _working_set(self) -> Indices:
        n = len(self.rows)
        free = np.flatnonzero(self.free)
        if n <= min(3 * _USUAL_SET, self.largest):
            return np.arange(n)
        wanting = np.maximum(self.level - self.rise, self.fall - self.level)
        eager = int(np.count_nonzero((wanting > 0) & ~self.free))
        if len(free) + eager <= self.largest and eager <= max(len(free) // 8, _USUAL_SET // 2):
            # Near the end everything that is in doubt fits, with some room for changes of mind.
            if not np.delete(wanting > 0, self._last[0]).any():
                return self._last[0]
            size = min(len(free) + 2 * eager + 64, self.largest, n - 1)
            chosen = np.argpartition(-wanting, size)[:size]
            return np.union1d(chosen, [self.rise.argmin(), self.fall.argmax()])
        third = min(_USUAL_SET, self.largest) // 3
        kept = np.intersect1d(free, self._last[0])
        kept = np.random.default_rng(self.steps).permutation(kept)[:third]
        count = (3 * third - len(kept)) // 2
        ends = [np.argpartition(side, count)[:count] for side in (self.rise, -self.fall)]
        return np.unique(np.concatenate([kept, *ends]))

    def forget(self) -> None:
        """Give back the memory of the last block."""
        self._last = self._last[0], None

    def round(self, goal: float) -> None:
        """`goal` is the slope that is expected to be flat enough in the end."""
        if self.steepest == 0:
            return
        chosen = self._working_set()
        K = self._last[1] if np.array_equal(chosen, self._last[0]) else None
        if K is None:
            self.forget()
            K = self.gram.matrix(self.rows[chosen], self.rows[chosen])
            self._last = chosen, K if self.beta == 1 else np.divide(K, self.beta, out=K)
        shape = self.shape[chosen]
        alpha = self.alpha[chosen]
        f = self.f[chosen]
        whole = not np.delete(self.free, chosen).any()
        aim = max(self.steepest * (0.02 if whole else 0.2), min(goal, self.steepest / 2))
        for _ in range(8 if whole else 1):
            # A Newton step waits until the pair steps have cost about as much as it will.
            free = np.count_nonzero(self.free)
            most = 4 * len(chosen) + (free**3 // (100 * len(chosen)) if whole else 0)
            taken, left = descend(
                K, shape, alpha, f, self.paired, aim, min(most, 10**9 // len(chosen))
            )
            self.steps += taken
            if left <= aim or self.budget.spent:
                break
            if whole and not shape[:, 5].any():
                with suppress(np.linalg.LinAlgError):
                    _newton_on_face(K, shape, alpha, f, self.paired)
        change = np.zeros(len(self.rows))
        change[chosen], self.alpha[chosen] = alpha - self.alpha[chosen], alpha
        self.f = f if len(chosen) == len(self.f) else self.f + self._product(change)
        self._take_stock()


def _newton_on_face(K: Array, shape: Array, alpha: Array, f: Array, paired: bool) -> None:
    """Minimise over the variables that are off their bounds, as far as that helps within them."""
    up, down = np.empty((2, len(alpha)))
    slopes(shape, alpha, up, down, 0, len(alpha))
    if len(free := np.flatnonzero(up == down)) < 2:
        return
    lower, upper, below, above, softness, _ = shape[free].T
    x = alpha[free]
    lower = np.where((below != above) & (x > 0), 0.0, lower) - x
    upper = np.where((below != above) & (x < 0), 0.0, upper) - x
    H = K[np.ix_(free, free)] + np.diag(softness)
    slope = (f + up)[free]
    slope = slope - slope.mean() * paired
    step, balance = cholesky(H + 1e-12 * np.diag(H.diagonal()))(
        np.column_stack([-slope, x * 0 + 1])
    ).T
    if paired:
        step -= balance * (step.sum() / balance.sum())
    reach = min(float(np.min(np.where(step > 0, upper, lower) / (step + 1e-300))), 1.0)
    lengths = np.geomspace(max(reach, 1e-12), 1.0, 6) if reach < 1 else [1.0]
    moves = np.array([_projected(t * step, lower, upper, paired) for t in lengths])
    values = moves @ slope + np.einsum("ij,ij->i", moves @ H, moves) / 2
    if values.min() < 0:
        move = np.zeros(len(alpha))
        move[free] = best = moves[values.argmin()]
        ends = np.where(best == upper, shape[free, 1], shape[free, 0])
        landed = (best == upper) | (best == lower)
        alpha[free] = np.where(landed & (x + best != 0), ends, x + best)
        f += move @ K


def _projected(move: Array, lower: Array, upper: Array, paired: bool) -> Array:
    """The nearest move within the bounds, of sum zero if `paired`."""
    low = -float(np.abs(move).max())
    high = float(np.abs(move).max())
    for _ in range(60 * paired):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if np.clip(move - middle, lower, upper).sum() > 0 else (low, middle)
        )
    return np.clip(move - (low + high) / 2, lower, upper)
