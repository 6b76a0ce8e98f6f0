"""Kernel selection: by the level method on fits with one kernel, or as one conic program."""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.families.kernel.certificate import KernelCertificate
from convexlearn.families.kernel.factored import factored, largest_rank, required_factors
from convexlearn.families.kernel.preferences import selects_by_levels
from convexlearn.families.kernel.problem import KernelSolution
from convexlearn.families.kernel.search import KernelSearch
from convexlearn.families.kernel.solvers.levels import Cuts
from convexlearn.solvers.registry import LEVEL_METHOD

_MOST_STEPS = 500
# It gives up after this many steps that fail to halve the gap.
_PATIENCE = 60
# The conic form is kept in reserve up to this many features in all.
_WIDEST_RESERVE = 2000


def select_kernels(search: KernelSearch, start: KernelSolution | None) -> None:
    task, problem = search.task, search.problem
    assert problem.selection is not None
    with search.budget.abandoning():
        for gram in problem.grams:
            gram.keep(np.arange(gram.shape[0] * (gram.capacity == gram.shape[0])))
    if search.budget.spent:
        return
    if selects_by_levels(problem, task.spec.solve):
        _by_levels(search, start)
        if search.over or task.spec.solve.solver.lower() not in ("auto", "native"):
            return
        found = factored(task, problem, min(largest_rank(problem), _WIDEST_RESERVE))
    else:
        found = required_factors(task, problem)
    for share in (0.1, 1e-3) if found else ():
        assert found is not None
        joint = search.solve_factored(found, share * search.tolerance)
        solution = joint.conclude().solution
        mix = problem.selection.weights(found.lengths(solution))
        # One vector of coefficients must serve all the kernels, which a fit at these weights gives.
        fit = _fit_at(search, mix, search.tolerance / 4, None).solution
        search.judge(fit._replace(mix=mix, duals=found.duals(solution)))
        if search.over or not joint.proved:
            return


def _fit_at(
    search: KernelSearch, mix: Array, tolerance: float, start: KernelSolution | None
) -> KernelCertificate:
    inner = KernelSearch(search.task, search.problem.mixed(mix), tolerance, search.budget)
    with search.budget.nested():
        inner.run(start and start._replace(mix=None))
    return inner.conclude()


def _by_levels(search: KernelSearch, start: KernelSolution | None) -> None:
    problem, budget, selection = search.problem, search.budget, search.problem.selection
    assert selection is not None
    cuts, price, duals = Cuts(selection.price is None), selection.price or 0.0, []
    mix: Array | None = selection.weights(np.full(len(problem.grams), 1e100))
    mix = mix if start is None or start.mix is None else start.mix
    gap, mark, marked = 1.0, np.inf, 0
    budget.begin(LEVEL_METHOD)
    for step in range(_MOST_STEPS):
        if mix is None or step > marked + _PATIENCE:
            return
        fit = _fit_at(search, mix, min(max(gap, search.tolerance) / 20, 1e-3), start)
        start, G = fit.solution, problem.skeleton.on_scores(fit.solution.duals)
        squares = np.array([np.vdot(G, gram @ G) for gram in problem.grams])
        value = fit.certificate.lower_bound + price * mix.sum()
        cuts.add(mix, value, price - squares / (2 * selection.strength))
        duals.append(start.duals)
        search.judge(start._replace(mix=mix))
        assert search.best is not None and search.best.solution.mix is not None
        best = search.best.certificate
        if not search.over and np.isfinite(best.objective):
            mix, shares = cuts.propose(
                search.best.solution.mix, best.objective, best.objective - best.lower_bound
            )
            averaged = [shares @ np.array(each) for each in zip(*duals, strict=True)]
            search.judge(search.best.solution._replace(duals=averaged))
        gap = search.best.certificate.gap
        mark, marked = (gap, step) if gap < mark / 2 else (mark, marked)
        budget.report(gap)
        budget.keep(lambda: search.best and search.best.solution)
        if search.over:
            break
    if search.proved:
        _drop_idle_kernels(search)


def _drop_idle_kernels(search: KernelSearch) -> None:
    """Give exact zeros to kernels whose gain is clearly below their price."""
    problem, selection, best = search.problem, search.problem.selection, search.best
    assert selection is not None and best is not None and best.solution.mix is not None
    G = problem.skeleton.on_scores(best.solution.duals)
    gains = np.array([np.vdot(G, gram @ G) for gram in problem.grams]) / (2 * selection.strength)
    idle = gains < 0.99 * (gains.max() if selection.price is None else selection.price)
    if best.solution.mix[idle].any():
        mix = best.solution.mix * ~idle
        mix /= mix.sum() if selection.price is None else 1.0
        fit = _fit_at(search, mix, search.tolerance / 100, best.solution).solution
        search.judge(fit._replace(mix=mix, duals=best.solution.duals))
