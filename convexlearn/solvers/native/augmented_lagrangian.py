"""The proximal method of multipliers, with semismooth Newton steps (Rockafellar 1976; Li, Sun and
Toh 2018). It takes any terms that have a gradient or a prox.

Each round replaces every other term f by the envelope of f at z + α/σ, which is smooth, minimises
the sum, and takes the envelopes' slopes as the new duals α. They stay inside the conjugates'
domains throughout. The larger σ, the more a round gains and the harder it is, so σ grows only for
the terms that hold up progress, and by less the more Newton steps the last round took.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.curvature import Local
from convexlearn.functions.norms import typical
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.hessian import NewtonSystems
from convexlearn.problem.terms import Problem, Solution, Term
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.second_order import Smoothed

_MOST_ROUNDS = 200
_MOST_STEPS = 40
# It gives up after this many rounds without a better estimate of the gap.
_PATIENCE = 12
_STIFFEST = 1e12
# Near the solution rounds are easy, so a start from elsewhere than zero skips the softest.
_WARM_STIFFNESS = 30.0
# σ magnifies the rounding of z in the duals, so σ·z may be only this many times their size.
_MOST_MAGNIFIED = 1e6


class AugmentedLagrangian(ProblemSolver):
    """The proximal method of multipliers, which takes any problem."""

    name = "augmented_lagrangian"
    # The method of multipliers is the proximal point method on the dual.
    forms = ("primal", "dual")
    rationale = "every term has a prox, so Newton steps on their envelopes need no cones"

    def why_unsupported(self, problem: Problem) -> str | None:
        has_prox = problem.loss.has_gradient or not problem.loss.compares_rows
        return None if has_prox else "the loss has neither a gradient nor a prox"

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        iterate = _Iterate(problem, self.start or problem.zero_solution())
        goal = 0.05 * tolerance
        least_gap = np.inf
        idle_rounds = 0
        for _ in range(_MOST_ROUNDS):
            gap = iterate.round(goal, budget)
            idle_rounds += 1
            if gap < 0.9 * least_gap:
                least_gap = gap
                idle_rounds = 0
            if budget.spent or idle_rounds > _PATIENCE or not 1e-15 < gap < np.inf:
                break
            if gap <= goal:
                goal = gap / 10
                yield iterate.solution
            elif idle_rounds % 3 == 1 and gap < 1e3 * goal:
                # The estimate errs on the safe side, and may have met its own rounding error.
                yield iterate.solution
        yield iterate.solution


class _TermState:
    """One term's σ. A term that is smooth enough stands for itself, and needs none."""

    def __init__(self, term: Term, unit: Entrywise, dual_unit: Entrywise) -> None:
        self.function = function = term.function
        lower, upper = function.dual_box()
        # The size of its duals over that of its argument.
        self.natural_sigma: Entrywise = np.minimum(dual_unit, upper - lower) / unit
        self.is_smooth = function.has_gradient
        if not isinstance(function, Piecewise):
            self.natural_sigma = typical(np.atleast_1d(self.natural_sigma)).item()
        elif self.is_smooth and function.pieces[0].sides:
            # A Huber loss with a small δ has all but a kink.
            self.is_smooth = bool(np.all(function.pieces[0].softness * self.natural_sigma > 0.03))

    def begin(self, z: Array, alpha: Array, stiffness: float) -> None:
        """Set the duals and σ for a round that starts at z."""
        sizes = float(np.abs(alpha).max()), float(np.abs(self.natural_sigma * z).max())
        most = _MOST_MAGNIFIED * (sizes[0] / sizes[1] if all(sizes) else 1.0)
        self.alpha = alpha
        self.sigma = min(stiffness, max(most, 1e-3)) * self.natural_sigma
        self.offset = alpha / self.sigma

    def local(self, z: Array) -> Local:
        """Return the term's smooth stand-in at z."""
        if self.is_smooth:
            return self.function.local(z)
        return self.function.envelope(z + self.offset, self.sigma)

    def value_and_error(self, z: Array, local: Local) -> tuple[float, float]:
        """Return its value, and about how much of that is due to z being off its prox."""
        if self.is_smooth:
            return local.value, 0.0
        value = self.function.value(z)
        alpha = local.slope
        error = float(np.abs((alpha - self.alpha) / self.sigma) @ np.abs(alpha))
        if not self.function.is_constraint:
            error += abs(value + self.function.conjugate(alpha) - float(alpha @ z))
        return value, error


class _Iterate:
    """The point and duals between rounds, and how stiff each term has become."""

    def __init__(self, problem: Problem, start: Solution) -> None:
        self.problem = problem
        self.solution = start
        self.systems = NewtonSystems(problem)
        pairs = zip(problem.terms, problem.units, strict=True)
        self.states = [_TermState(term, *units) for term, units in pairs]
        # Each term's σ over its natural size, and last how loosely w is tied to where it was.
        self.stiffness = np.full(len(self.states) + 1, _WARM_STIFFNESS if start.w.any() else 1.0)

    def round(self, goal: float, budget: Budget) -> float:
        """Update the duals once, and return an estimate of the gap."""
        problem = self.problem
        w = self.solution.w
        arguments = self.problem.arguments(self.solution.w)
        for j, state in enumerate(self.states):
            state.begin(arguments[j], self.solution.duals[j], float(self.stiffness[j]))
        proximal_weight = 1e-4 * problem.objective_unit / problem.n_rows / problem.score_unit**2
        objective = Smoothed(
            problem, [s.local for s in self.states], w, proximal_weight / self.stiffness[-1]
        )
        point = objective.at(w, arguments)
        steps = 0
        while True:
            gradient = objective.gradient(point)
            values, errors = zip(
                *map(_TermState.value_and_error, self.states, point.arguments, point.locals),
                strict=True,
            )
            size = problem.size(sum(values) + problem.constant)
            radius = max(float(np.linalg.norm(point.w)), problem.score_unit)
            errors += (objective.proximal_weight * float(np.linalg.norm(point.w - w)) * radius,)
            unsolved = float(np.linalg.norm(gradient)) * radius
            gap = (sum(errors) + unsolved) / size
            if steps:
                budget.report(gap)
                budget.keep(partial(Solution, point.w, point.slopes))
            allowed = max(min(sum(errors), size), 0.5 * goal * size)
            is_solved = unsolved <= allowed and (steps > 0 or gap <= goal)
            if is_solved or steps == _MOST_STEPS or budget.spent:
                break
            steps += 1
            next_point = objective.step(point, gradient, self.systems, 0.05)
            if next_point is None:
                break
            point = next_point
        if is_solved:
            self.stiffness[np.array(errors) >= 0.1 * max(errors)] *= _growth(steps)
        else:
            self.stiffness *= 0.3
        self.stiffness = np.minimum(self.stiffness, _STIFFEST)
        self.solution = Solution(point.w, point.slopes)
        return gap


def _growth(newton_steps: int) -> float:
    """Return the factor by which σ may grow after a round that took this many steps."""
    for most_steps, factor in ((3, 8), (8, 4), (20, 2)):
        if newton_steps <= most_steps:
            return factor
    return 1.2
