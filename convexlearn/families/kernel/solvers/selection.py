"""Kernel selection: by the level method on fits with one kernel, or as one conic program."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certified
from convexlearn.compiler.task import Task
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.kernel.search import BareKernel
from convexlearn.families.kernel.solvers.base import KernelSolver
from convexlearn.families.kernel.solvers.level_cuts import RATIONALE, LevelCuts
from convexlearn.families.kernel.solvers.preferences import single_kernel_routes
from convexlearn.families.kernel.solvers.through_factor import ThroughFactor
from convexlearn.solvers.base import RouteSummary, Solver
from convexlearn.solvers.budget import Budget, SolverInfo
from convexlearn.solvers.registry import LEVEL_METHOD
from convexlearn.solvers.search import Incumbent, WarmStart, search

_MOST_STEPS = 500
# It gives up after this many steps that fail to halve the gap.
_PATIENCE = 60
# The conic form is kept in reserve up to this many features in all.
_WIDEST_RESERVE = 2000

Routes: TypeAlias = list[Solver[KernelProblem, KernelSolution]]


def _fit_at(
    problem: KernelProblem,
    routes_for: Callable[[KernelProblem], Routes],
    tolerance: float,
    budget: Budget,
    start: KernelSolution | None = None,
) -> Certified[KernelSolution]:
    """Return the fit with one mixture of the kernels."""
    begin = start and WarmStart(start._replace(mix=None))
    with budget.nested():
        return search(BareKernel(problem), routes_for(problem), tolerance, budget, begin).best


def _store_kernels(problem: KernelProblem, budget: Budget) -> None:
    """Compute each kernel that fits in memory whole, since every step multiplies by all."""
    with budget.abandoning():
        for gram in problem.grams:
            if gram.capacity == gram.shape[0]:
                gram.keep(np.arange(gram.shape[0]))


class LevelMethod(Solver[KernelProblem, KernelSolution]):
    """Fits at fixed weights of the kernels, and cuts the weights' region by each fit's dual.

    The fits are made by `inner`, or else by the preferred routes for one kernel.
    """

    rationale = RATIONALE
    forms: tuple[str, ...] = ("kernel", "dual")

    def __init__(self, task: Task, inner: KernelSolver | None = None) -> None:
        self.task = task
        self.inner = inner
        self.name = LEVEL_METHOD if inner is None else inner.name
        if inner is None:
            # Under `form: primal` its fits go through a factor.
            self.forms = (*self.forms, "primal")

    def why_unsupported(self, problem: KernelProblem) -> str | None:
        return None if self.inner is None else self.inner.why_unsupported(problem)

    def summary(self, problem: KernelProblem) -> RouteSummary:
        step = "Fit at fixed weights μ, and bound the joint problem by each fit's dual."
        return RouteSummary([step], LEVEL_METHOD, "kernel", self.rationale)

    def _routes_for(self, problem: KernelProblem) -> Routes:
        return single_kernel_routes(self.task, problem) if self.inner is None else [self.inner]

    def solutions(
        self, problem: KernelProblem, tolerance: float, budget: Budget
    ) -> Iterator[KernelSolution]:
        _store_kernels(problem, budget)
        if budget.spent:
            return
        budget.credit(SolverInfo(LEVEL_METHOD, 0, "kernel"))
        # Each step's level lies between the best objective and the best bound so far.
        incumbent = Incumbent(BareKernel(problem), tolerance, budget)
        self._close_gap(problem, incumbent)
        if incumbent.is_proved:
            self._drop_idle_kernels(problem, incumbent)
        yield incumbent.best.point

    def _close_gap(self, problem: KernelProblem, incumbent: Incumbent[KernelSolution]) -> None:
        """Take steps of the level method, until the incumbent is final or progress stalls."""
        budget = incumbent.budget
        selection = problem.selection
        assert selection is not None
        cuts = LevelCuts(selection.price is None)
        price = selection.price or 0.0
        start = self.start
        mix: Array | None = selection.weights(np.full(len(problem.grams), 1e100))
        if start is not None and start.mix is not None:
            mix = start.mix
        duals = []
        gap = 1.0
        gap_to_halve = np.inf
        last_halving = 0
        for step in range(_MOST_STEPS):
            if mix is None or step > last_halving + _PATIENCE:
                return
            accuracy = min(max(gap, incumbent.tolerance) / 20, 1e-3)
            start, fit, _ = _fit_at(problem.mixed(mix), self._routes_for, accuracy, budget, start)
            slopes = price - _gains(problem, start)
            cuts.add(mix, fit.lower_bound + price * mix.sum(), slopes)
            duals.append(start.duals)
            incumbent.update(start._replace(mix=mix))
            point, best, _ = incumbent.best
            if not incumbent.is_final and np.isfinite(best.objective):
                assert point.mix is not None
                distance = best.objective - best.lower_bound
                mix, weights = cuts.propose(point.mix, best.objective, distance)
                averaged = [weights @ np.array(each) for each in zip(*duals, strict=True)]
                incumbent.update(point._replace(duals=averaged))
            gap = incumbent.best.certificate.gap
            if gap < gap_to_halve / 2:
                gap_to_halve = gap
                last_halving = step
            budget.report(gap)
            budget.keep(lambda: incumbent.best.point)
            if incumbent.is_final:
                return

    def _drop_idle_kernels(
        self, problem: KernelProblem, incumbent: Incumbent[KernelSolution]
    ) -> None:
        """Give exact zeros to kernels whose gain is clearly below their price."""
        selection = problem.selection
        best = incumbent.best.point
        assert selection is not None and best.mix is not None
        gains = _gains(problem, best)
        idle = gains < 0.99 * (gains.max() if selection.price is None else selection.price)
        if not best.mix[idle].any():
            return
        mix = best.mix * ~idle
        if selection.price is None:
            mix /= mix.sum()
        accuracy = incumbent.tolerance / 100
        fit = _fit_at(problem.mixed(mix), self._routes_for, accuracy, incumbent.budget, best)
        incumbent.update(fit.point._replace(mix=mix, duals=best.duals))


def _gains(problem: KernelProblem, point: KernelSolution) -> Array:
    """Return α′Kα/2β for each kernel: what a unit of its weight takes off the objective."""
    assert problem.selection is not None
    G = problem.loss_only.on_scores(point.duals)
    squares = np.array([np.vdot(G, gram @ G) for gram in problem.grams])
    return squares / (2 * problem.selection.strength)


class JointProgram(ThroughFactor):
    """Solves for all the kernels' own weights at once, on their factors side by side."""

    def _routes_for(self, problem: KernelProblem) -> Routes:
        if self.inner is None:
            return single_kernel_routes(self.task, problem)
        return [ThroughFactor(self.task, self.inner)]

    def solutions(
        self, problem: KernelProblem, tolerance: float, budget: Budget
    ) -> Iterator[KernelSolution]:
        assert problem.selection is not None
        _store_kernels(problem, budget)
        on_factors = None if budget.spent else self.factor_of(problem, _WIDEST_RESERVE)
        if on_factors is None:
            return
        for fraction in (0.1, 1e-3):
            joint = self.solve_linear(on_factors, fraction * tolerance, budget)
            mix = problem.selection.weights(on_factors.lengths(joint.best.point))
            # One vector of coefficients must serve all the kernels. A fit at this mix gives it.
            fit = _fit_at(problem.mixed(mix), self._routes_for, tolerance / 4, budget)
            yield fit.point._replace(mix=mix, duals=on_factors.duals(joint.best.point))
            if budget.spent or not joint.is_proved:
                return
