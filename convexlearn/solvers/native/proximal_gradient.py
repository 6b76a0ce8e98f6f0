"""Accelerated proximal gradients (Beck and Teboulle 2009), with backtracking and the restarts of
O'Donoghue and Candès (2015), for a smooth loss with penalties whose sum has a prox.

An iteration is two products with the data and one prox. Steps are scaled column by column, and
taken as if the columns were centred, where a free intercept can make up for that.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from convexlearn.arrays import Array, Entrywise, total
from convexlearn.features.operators import Selection, Sparse
from convexlearn.functions.curvature import AmongChoices
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.metric import column_means, natural_metric
from convexlearn.problem.terms import Problem, Solution, Term
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.composite.support import why_no_prox
from convexlearn.solvers.native.partial_svd import PartialProx

if TYPE_CHECKING:
    from convexlearn.solvers.native.composite.prox import CompositeProx

# Progress is judged over this many iterations.
_WINDOW = 50
# A composite prox is swept until it moves by this fraction of the step, but at most this often.
_PROX_ACCURACY = 0.1
_MOST_SWEEPS = 30
# This many sweeps take about as long as the rest of a step.
_SWEEPS_PER_STEP = 5
# With fewer coefficients than this, a compiled prox is not worth loading numba for.
_LEAST_COMPILED = 500


class ProximalGradient(ProblemSolver):
    """FISTA in a diagonal metric."""

    name = "proximal_gradient"
    rationale = "the loss is smooth and the penalties have a prox, so steps are cheap"

    def __init__(self, patience: float = np.inf) -> None:
        """Set it to give way once it would need more than `patience` iterations."""
        self.patience = patience

    def why_unsupported(self, problem: Problem) -> str | None:
        if not problem.loss.has_gradient:
            return "the loss is not smooth"
        nonsmooth = [term for term in problem.penalties if not term.function.has_gradient]
        return None if are_penalties_apart(problem) else why_no_prox(nonsmooth)

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        iterate = _Iterate(problem, self.start or problem.zero_solution())
        goal = 0.1 * tolerance
        if any(isinstance(term.operator, Sparse) for term in problem.penalties):
            # Along a chain of differences, the errors of the duals add up.
            goal /= 10
        least = earlier = np.inf
        for iteration in range(1, 100_000):
            gap = None if budget.spent else iterate.step()
            if gap is None:
                break
            if gap <= goal:
                # A short step may show only that an iterative prox is stuck.
                gap += iterate.prox.complementarity_gap(iterate.w) / iterate.size
            budget.report(gap)
            budget.keep(iterate.solution)
            least = min(least, gap)
            if gap <= goal:
                if gap < 1e-15:
                    break
                goal = gap / 10
                yield iterate.solution()
            if (iterate.prox.sweeps - iteration) / _SWEEPS_PER_STEP > self.patience:
                return
            if iteration % _WINDOW == 0:
                windows = np.log(least / goal) / max(np.log(earlier / least), 1e-9)
                if iteration + _WINDOW * windows > self.patience and iteration >= 3 * _WINDOW:
                    return
                earlier = least
        yield iterate.solution()


def are_penalties_apart(problem: Problem) -> bool:
    """Return whether each penalty with kinks has coefficients of its own, and does not mix them."""
    uses = np.zeros(problem.width, int)
    for term in problem.penalties:
        if term.function.has_gradient:
            continue
        if not isinstance(term.operator, Selection):
            return False
        uses += np.bincount(term.operator.columns, minlength=problem.width)
    return bool(uses.max() <= 1)


class _SeparateProx:
    """The prox of penalties that are apart, from each function's own."""

    sweeps = 0

    def __init__(self, terms: Sequence[Term], metric: Array) -> None:
        """Make the metric even, in place, under each function that needs one step for all."""
        self.terms = terms
        self._partials = [PartialProx.suiting(term.function) for term in terms]
        self._duals = [np.zeros(term.operator.shape[0]) for term in terms]
        self.pull = np.zeros(len(metric))
        for term in terms:
            assert isinstance(term.operator, Selection)
            if not isinstance(term.function, Piecewise):
                squares = term.operator.scale**2
                columns = term.operator.columns
                metric[columns] = np.mean(metric[columns] / squares) * squares

    def duals(self) -> list[Array]:
        return list(self._duals)

    def complementarity_gap(self, x: Array) -> float:
        return 0.0

    def __call__(self, v: Array, mobility: Array, *_: object) -> Array:
        x = v.copy()
        for j, (term, partial) in enumerate(zip(self.terms, self._partials, strict=True)):
            operator = term.operator
            assert isinstance(operator, Selection)
            z = term.at(v)
            sigma: Entrywise = 1 / (mobility[operator.places] * operator.scale**2)
            if not isinstance(term.function, Piecewise):
                sigma = float(np.mean(sigma))
            if partial is None:
                self._duals[j] = term.function.envelope(z, sigma).slope
            else:
                self._duals[j] = sigma * (z - partial(z, float(sigma)))
            x[operator.places] = (z - self._duals[j] / sigma) / operator.scale
        self.pull = (v - x) / mobility
        return x


class _Iterate:
    """The point, and the extrapolated point `ahead` from which the next step is taken."""

    def __init__(self, problem: Problem, start: Solution) -> None:
        self.problem = problem
        self.smooth = [term for term in problem.terms if term.function.has_gradient]
        self.nonsmooth = [term for term in problem.terms if not term.function.has_gradient]
        self.w = start.w
        self.z = [term.at(self.w) for term in self.smooth]
        self.ahead = self.w
        self.z_ahead = self.z
        self.momentum = 1.0
        self.means = column_means(problem)
        self.metric = natural_metric(problem, self.means)
        for term, z in zip(self.smooth, self.z, strict=True):
            if term in problem.penalties:
                curvature = term.function.local(z).curvature()
                assert not isinstance(curvature, AmongChoices)
                self.metric += term.operator.diagonal(curvature.diagonal)
        self.metric = np.maximum(self.metric, 1e-6 * self.metric.max() + 1e-300)
        self.lipschitz = 1.0
        self.prox = self._new_prox(start)

    def _new_prox(self, start: Solution) -> "_SeparateProx | CompositeProx":
        problem = self.problem
        is_plain = problem.width < _LEAST_COMPILED or why_no_prox(self.nonsmooth)
        if is_plain and are_penalties_apart(problem):
            return _SeparateProx(self.nonsmooth, self.metric)
        from convexlearn.solvers.native.composite.prox import CompositeProx

        prox = CompositeProx(self.nonsmooth, problem.width)
        dual_of = dict(zip(problem.terms, start.duals, strict=True))
        prox.start([dual_of[term] for term in self.nonsmooth])
        return prox

    def step(self) -> float | None:
        """Take one step, and return an estimate of the gap, or None if none lowers the loss."""
        locals_ahead = [t.function.local(z) for t, z in zip(self.smooth, self.z_ahead, strict=True)]
        value = sum(local.value for local in locals_ahead)
        gradient = total(
            t.operator.adjoint(g.slope) for t, g in zip(self.smooth, locals_ahead, strict=True)
        )
        if not np.isfinite(gradient @ gradient):
            return None
        gradient = gradient - gradient[-1] * self.means
        for _ in range(200):
            mobility = 1 / (self.lipschitz * self.metric)
            v = self.ahead - mobility * gradient
            w = self.prox(v, mobility, self.ahead, _PROX_ACCURACY, _MOST_SWEEPS)
            step = w - self.ahead
            w[-1] -= self.means @ step
            z = [term.at(w) for term in self.smooth]
            scaled_step = step / mobility
            loss = sum(t.function.value(x) for t, x in zip(self.smooth, z, strict=True))
            bound = float(scaled_step @ step) / 2
            remainder = loss - value - float(gradient @ step)
            if bound < 1e-11 * value:
                # Values have lost their digits, and slopes have not.
                pairs = zip(self.smooth, z, self.z_ahead, locals_ahead, strict=True)
                curvatures = (
                    (t.function.local(x).slope - g.slope) @ (x - y) for t, x, y, g in pairs
                )
                remainder = float(sum(curvatures)) / 2
            if remainder <= bound:
                break
            self.lipschitz *= 2
        else:
            return None
        if remainder < 0.4 * bound:
            self.lipschitz *= 0.8
        # The momentum restarts where the step turns against it.
        move = w - self.w
        turn = scaled_step @ move + scaled_step[-1] * (self.means @ move)
        earlier = 1.0 if turn < 0 else self.momentum
        self.momentum = (1 + np.sqrt(1 + 4 * earlier**2)) / 2
        extrapolation = (earlier - 1) / self.momentum
        self.ahead = w + extrapolation * move
        self.z_ahead = [
            new + extrapolation * (new - old) for new, old in zip(z, self.z, strict=True)
        ]
        self.w = w
        self.z = z
        radius = max(float(np.linalg.norm(w)), self.problem.score_unit)
        # Σ α'z is about the penalties' value.
        self.size = self.problem.size(
            loss + max(float(self.prox.pull @ w), 0.0) + self.problem.constant
        )
        return float(np.linalg.norm(scaled_step)) * radius / self.size

    def solution(self) -> Solution:
        duals = {t: t.function.local(z).slope for t, z in zip(self.smooth, self.z, strict=True)}
        duals |= zip(self.nonsmooth, self.prox.duals(), strict=True)
        return Solution(self.w, [duals[term] for term in self.problem.terms])
