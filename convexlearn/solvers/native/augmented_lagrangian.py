"""The proximal method of multipliers, with semismooth Newton steps (Rockafellar 1976; Li, Sun and
Toh 2018). It takes any terms that have a gradient or a prox.

Each round replaces every other term f by the envelope of f at z + α/σ, which is smooth, minimises
the sum, and takes the envelopes' slopes as the new duals α. They stay inside the conjugates'
domains throughout. The larger σ, the more a round gains and the harder it is, so σ follows how many
Newton steps the last round took.
"""

from collections.abc import Callable, Iterator

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.curvature import Local
from convexlearn.functions.norms import typical
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.hessian import NewtonSystems
from convexlearn.problem.terms import Problem, Solution, Term
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.second_order import Point, Smoothed

_MOST_ROUNDS = 200
_MOST_STEPS = 40
# It gives up after this many rounds without a better estimate of the gap.
_PATIENCE = 12
_STIFFEST = 1e7


class AugmentedLagrangian(Solver):
    name = "augmented_lagrangian"
    merit = "every term has a prox, so Newton steps on their envelopes need no cones"

    def obstacle(self, problem: Problem) -> str | None:
        return None

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        iterate, goal = _Iterate(problem), 0.05 * tolerance
        least, waited = np.inf, 0
        for _ in range(_MOST_ROUNDS):
            gap = iterate.round(goal, budget)
            least, waited = (gap, 0) if gap < 0.9 * least else (least, waited + 1)
            if budget.spent or waited > _PATIENCE or not 1e-15 < gap < np.inf:
                break
            if gap <= goal:
                goal = gap / 10
                yield iterate.solution
        yield iterate.solution


def _natural_sigma(term: Term, unit: Entrywise, dual_unit: Entrywise) -> Entrywise:
    """The size of the term's duals over that of its argument."""
    lower, upper = term.function.dual_box()
    sigma = np.minimum(dual_unit, upper - lower) / unit
    return sigma if isinstance(term.function, Piecewise) else typical(np.atleast_1d(sigma)).item()


class _Iterate:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.solution, self.stiffness = problem, problem.zero_solution(), 1.0
        self.systems = NewtonSystems(problem)
        pairs = zip(problem.terms, problem.units, strict=True)
        self.sigmas = [_natural_sigma(term, *units) for term, units in pairs]

    def _part(self, term: Term, alpha: Array, sigma: Entrywise) -> Callable[[Array], Local]:
        if term.function.has_gradient:
            return term.function.local
        push = alpha / sigma
        return lambda z: term.function.envelope(z + push, sigma)

    def _errors(self, point: Point, sigmas: list[Entrywise]) -> tuple[float, float]:
        """The objective, and about how much of it is due to arguments that are off their prox."""
        objective, error = self.problem.constant, 0.0
        described = zip(self.problem.terms, point.arguments, point.locals, strict=True)
        for j, (term, z, local) in enumerate(described):
            if term.function.has_gradient:
                objective += local.value
                continue
            value = term.function.value(z)
            objective += value
            off = (local.slope - self.solution.duals[j]) / sigmas[j]
            error += float(np.abs(off) @ np.abs(local.slope))
            if not term.function.is_constraint:
                error += abs(value + term.function.conjugate(local.slope) - float(local.slope @ z))
        return objective, error

    def round(self, goal: float, budget: Budget) -> float:
        """One update of the duals. Returns an estimate of the gap."""
        problem, (w, duals) = self.problem, (self.solution.w, self.solution.duals)
        sigmas = [self.stiffness * sigma for sigma in self.sigmas]
        parts = list(map(self._part, problem.terms, duals, sigmas))
        pull = 1e-3 * problem.objective_unit / problem.n_rows / problem.score_unit**2
        objective = Smoothed(problem, parts, w, pull / self.stiffness)
        point, steps = objective.at(w), 0
        while True:
            gradient = objective.gradient(point)
            value, error = self._errors(point, sigmas)
            size, reach = (
                problem.size(value),
                max(float(np.linalg.norm(point.w)), problem.score_unit),
            )
            drift = objective.pull * (point.w - w)
            error += float(np.linalg.norm(drift)) * reach
            unsolved = float(np.linalg.norm(gradient)) * reach
            gap = (error + unsolved) / size
            if steps:
                budget.report(gap)
            enough = unsolved <= max(min(error, size), 0.5 * goal * size) and (steps or gap <= goal)
            if enough or steps == _MOST_STEPS or budget.spent:
                break
            steps += 1
            if (found := objective.step(point, gradient, self.systems, 0.05)) is None:
                break
            point = found
        self.solution = Solution(point.w, point.slopes)
        growth = 8 if steps <= 3 else 4 if steps <= 8 else 2 if steps <= 20 else 1
        self.stiffness = min(self.stiffness * (growth if enough else 0.3), _STIFFEST)
        return gap
