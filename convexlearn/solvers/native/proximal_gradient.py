"""Accelerated proximal gradients (Beck and Teboulle 2009), with backtracking and the restarts of
O'Donoghue and Candès (2015), for a smooth loss with penalties that each have a prox.

An iteration is two products with the data and one prox. Steps are scaled column by column, except
that all the columns under one norm must share a step.
"""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array, Entrywise, total
from convexlearn.features.operators import Selection
from convexlearn.functions.curvature import AmongChoices
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.terms import Problem, Solution, Term
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.partial_svd import PartialProx

# Progress is judged over this many iterations.
_WINDOW = 50


class ProximalGradient(ProblemSolver):
    """FISTA in a diagonal metric."""

    name = "proximal_gradient"
    rationale = "the loss is smooth and the penalties have a prox, so steps are cheap"

    def __init__(self, patience: int | None = None) -> None:
        """Set it to give way once it would need more than `patience` iterations."""
        self.patience = patience

    def why_unsupported(self, problem: Problem) -> str | None:
        if not problem.loss.has_gradient:
            return "the loss is not smooth"
        uses = np.zeros(problem.width, int)
        for term in problem.penalties:
            if term.function.has_gradient:
                continue
            if not isinstance(term.operator, Selection):
                return f"`{term.origin}` mixes coefficients, which leaves it no simple prox"
            uses += np.bincount(term.operator.columns, minlength=problem.width)
            if uses.max() > 1:
                return f"`{term.origin}` overlaps a penalty, which leaves no simple prox"
        return None

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        w = np.zeros(problem.width) if self.start is None else self.start.w
        iterate = _Iterate(problem, w)
        goal = 0.1 * tolerance
        least = earlier = np.inf
        for iteration in range(1, 100_000):
            gap = None if budget.spent else iterate.step()
            if gap is None:
                break
            budget.report(gap)
            budget.keep(iterate.solution)
            least = min(least, gap)
            if gap <= goal:
                if gap < 1e-15:
                    break
                goal = gap / 10
                yield iterate.solution()
            if self.patience and iteration % _WINDOW == 0:
                windows = np.log(least / goal) / max(np.log(earlier / least), 1e-9)
                if iteration + _WINDOW * windows > self.patience and iteration >= 3 * _WINDOW:
                    return
                earlier = least
        yield iterate.solution()


class _Iterate:
    """The point, and the extrapolated point `ahead` from which the next step is taken."""

    def __init__(self, problem: Problem, w: Array) -> None:
        self.problem = problem
        self.smooth = [term for term in problem.terms if term.function.has_gradient]
        self.nonsmooth = [term for term in problem.terms if not term.function.has_gradient]
        self.w = w
        self.z = [term.at(self.w) for term in self.smooth]
        self.ahead = self.w
        self.z_ahead = self.z
        self.momentum = 1.0
        self.duals = {term: np.zeros(term.operator.shape[0]) for term in self.nonsmooth}
        row_curvature = problem.objective_unit / problem.n_rows / problem.score_unit**2
        self.metric = row_curvature * total(
            block.operator.diagonal(1.0) for block in problem.blocks
        )
        for term, z in zip(self.smooth, self.z, strict=True):
            if term in problem.penalties:
                curvature = term.function.local(z).curvature()
                assert not isinstance(curvature, AmongChoices)
                self.metric += term.operator.diagonal(curvature.diagonal)
        self.metric = np.maximum(self.metric, 1e-6 * self.metric.max() + 1e-300)
        self.sigmas = [self._sigma(term) for term in self.nonsmooth]
        self.partials = [PartialProx.suiting(term.function) for term in self.nonsmooth]
        self.lipschitz = 1.0

    def _sigma(self, term: Term) -> Entrywise:
        """Return the metric in a term's argument, made even where its prox needs that."""
        assert isinstance(term.operator, Selection)
        columns = term.operator.columns
        squares = term.operator.scale**2
        if isinstance(term.function, Piecewise):
            return self.metric[columns] / squares
        sigma = float(np.mean(self.metric[columns] / squares))
        self.metric[columns] = sigma * squares
        return sigma

    def _prox(self, w: Array) -> tuple[Array, float]:
        """Overwrite w with its prox. Return it with Σ α'z, which is about the penalties' value."""
        penalty = 0.0
        for term, sigma, partial in zip(self.nonsmooth, self.sigmas, self.partials, strict=True):
            assert isinstance(term.operator, Selection)
            v = term.at(w)
            stiffness = self.lipschitz * sigma
            if partial is None:
                self.duals[term] = alpha = term.function.envelope(v, stiffness).slope
            else:
                self.duals[term] = alpha = stiffness * (v - partial(v, float(stiffness)))
            z = v - alpha / stiffness
            w[term.operator.columns] = z / term.operator.scale
            if not term.function.is_constraint:
                penalty += float(alpha @ z)
        return w, penalty

    def step(self) -> float | None:
        """Take one step, and return an estimate of the gap, or None if none lowers the loss."""
        locals_ahead = [t.function.local(z) for t, z in zip(self.smooth, self.z_ahead, strict=True)]
        value = sum(local.value for local in locals_ahead)
        gradient = total(
            t.operator.adjoint(g.slope) for t, g in zip(self.smooth, locals_ahead, strict=True)
        )
        if not np.isfinite(gradient).all():
            return None
        for _ in range(200):
            w, penalty = self._prox(self.ahead - gradient / (self.lipschitz * self.metric))
            step = w - self.ahead
            z = [term.at(w) for term in self.smooth]
            scaled_step = self.lipschitz * self.metric * step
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
        earlier = 1.0 if scaled_step @ (w - self.w) < 0 else self.momentum
        self.momentum = (1 + np.sqrt(1 + 4 * earlier**2)) / 2
        extrapolation = (earlier - 1) / self.momentum
        self.ahead = w + extrapolation * (w - self.w)
        self.z_ahead = [
            new + extrapolation * (new - old) for new, old in zip(z, self.z, strict=True)
        ]
        self.w = w
        self.z = z
        radius = max(float(np.linalg.norm(w)), self.problem.score_unit)
        size = self.problem.size(loss + penalty + self.problem.constant)
        return float(np.linalg.norm(scaled_step)) * radius / size

    def solution(self) -> Solution:
        slopes = {t: t.function.local(z).slope for t, z in zip(self.smooth, self.z, strict=True)}
        return Solution(self.w, [(slopes | self.duals)[term] for term in self.problem.terms])
