"""Block coordinate ascent on the dual of the multiclass hinge with `l2` (Keerthi et al. 2008).

With columns scaled so that the penalty is ½‖W‖², row i spreads its weight over the classes as uᵢ,
and W = Σ (weight at the true class − uᵢ) xᵢ'. The best uᵢ, given the rest, is a projection on a
simplex. Sweeps visit only the classes of each row that are in play, and between them all scores are
computed at once, which gives the gap and the next working set.

A free column, such as the intercept, couples the rows. It gets a penalty on its distance from an
anchor, which then follows it: the method of multipliers, whose limit has no such penalty.
"""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import total
from convexlearn.features.operators import Dense, Selection
from convexlearn.features.per_output import Contrasts
from convexlearn.functions.choices import Highest, choices_around
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.problem.terms import Problem, Solution
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.dual.rounds import in_rounds

# A round makes about this many visits for each row of the data.
_PASSES = 100
_PATIENCE = 12


class DualBlock(ProblemSolver):
    """Dual ascent for the multiclass hinge, on all of one row's classes at a time."""

    name = "dual_block"
    forms = ("dual",)
    rationale = "the dual splits into one small simplex for each row, and few rows stay in play"

    def why_unsupported(self, problem: Problem) -> str | None:
        if not isinstance(problem.loss, Highest):
            return "the loss is not the multiclass hinge"
        for term in problem.penalties:
            if not (as_quadratic(term.function) and isinstance(term.operator, Selection)):
                return f"`{term.origin}` is not `l2`"
        return None if problem.penalties else "it needs an `l2` regularizer"

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        yield from in_rounds(_Iterate(problem, self.start), 0.3 * tolerance, _PATIENCE, budget)


class _Iterate:
    """The duals u and the scaled coefficients W that they imply."""

    def __init__(self, problem: Problem, start: Solution | None) -> None:
        design = problem.per_output
        loss = problem.loss
        assert isinstance(design, Contrasts) and isinstance(loss, Highest)
        self.problem = problem
        self.design = design
        strength = total(
            term.operator.diagonal(term.function.derivatives(np.zeros(term.operator.shape[0]))[1])
            for term in problem.penalties
        )[: design.p]
        self.free = strength == 0
        lengths = design.base.diagonal(1.0)
        penalised_length = float(np.sum(lengths[~self.free] / strength[~self.free]))
        # Together the free columns weigh a fraction of the others in each row's length.
        strength[self.free] = (
            lengths[self.free] * self.free.sum() / (0.5 * penalised_length + 1e-300)
        )
        self.scale = 1 / np.sqrt(np.where(strength > 0, strength, 1.0))
        if isinstance(design.base, Dense):
            self.X = np.multiply(design.base.matrix, self.scale, order="C")
            self.stored = self.X.ravel(), np.zeros(0, np.intp), np.arange(design.n + 1) * design.p
            self.squares = np.einsum("ij,ij->i", self.X, self.X)
        else:
            self.X = design.base.matrix.multiply(self.scale).tocsr()
            self.stored = self.X.data, self.X.indices.astype(np.intp), self.X.indptr.astype(np.intp)
            self.squares = self.X.power(2) @ np.ones(design.p)
        self.squares += 1e-12 * self.squares.mean() + 1e-300
        shifted = loss.costs + loss.with_reference(np.asarray(problem.blocks[0].shift))
        self.costs = np.ascontiguousarray(design.by_class(shifted).T)
        self.truth = np.ascontiguousarray(design.by_class(loss.targets * loss.weight).T)
        self.u = self.truth.copy()
        self.W = np.zeros((design.k, design.p))
        self.anchor = self.W[:, self.free]
        if start is not None:
            moved = design.on_scores(loss.clip(start.duals[0])).T
            self.u = np.maximum(self.truth + moved, 0.0, order="C")
            self.W = np.ascontiguousarray((self.X.T @ (self.truth - self.u)).T)
            self.anchor = (start.w.reshape(design.k, -1) / self.scale)[:, self.free]
            self.W[:, self.free] += self.anchor
        self._evaluate()

    def _evaluate(self) -> None:
        """Compute all scores, and from them the gap and each row's classes in use."""
        # Classes along the first axis, where numpy reduces fastest.
        self.r = (self.X @ self.W.T + self.costs).T.copy()
        weights = self.u.T
        highest = self.r.max(axis=0)
        self.shortfall = float(np.vdot(weights, highest - self.r))
        loss = float(np.vdot(self.truth.T, highest - self.r) + np.vdot(self.truth, self.costs))
        self.size = self.problem.size(loss + float(np.sum(self.W[:, ~self.free] ** 2)) / 2)
        self.lowest_used = np.where(weights > 0, self.r, np.inf).min(axis=0)
        self.worst = float(np.max(highest - self.lowest_used))

    def round(self, number: int, goal: float) -> float:
        """Sweep over a working set, and return the gap."""
        from convexlearn.solvers.native.dual.block_sweeps import ClassRows, sweep

        in_play = self.r >= self.lowest_used - min(self.worst, 0.1 * self.costs.max())
        sweep_goal = max(0.1 * self.shortfall, 0.3 * goal * self.size)
        data = ClassRows(*self.stored, self.squares, self.costs)
        sweep(data, self.u, self.W, in_play.T, sweep_goal, _PASSES * self.design.n, number)
        self._evaluate()
        # This is what the free columns' dual constraints are missed by.
        drift = self.W[:, self.free] - self.anchor
        missed = float(np.linalg.norm(drift) * np.linalg.norm(self.W[:, self.free]))
        self.coefficients = self.W * self.scale
        self.anchor = self.W[:, self.free]
        self.W[:, self.free] += drift
        return (self.shortfall + missed) / self.size

    def is_too_slow(self, gap: float, goal: float) -> bool:
        return False

    def solution(self) -> Solution:
        w = self.coefficients.ravel()
        design = self.design
        others = choices_around(design.reference, design.k)[1:]
        alpha = self.u[np.arange(design.n), others].ravel()
        slopes = [term.function.derivatives(term.at(w))[0] for term in self.problem.penalties]
        return Solution(w, [alpha, *slopes])
