"""A norm ball as a regularizer, whose strength is searched for around any other route.

The regularized fit's norm falls as the strength λ grows, and the ball's multiplier is the λ at
which that norm is the radius. Each fit starts from the one before, as on a path, and its duals are
feasible for the ball's problem. Between two fits on either side of the radius, a weighted mean lies
in the ball, with a gap of the second order in their distance.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import total
from convexlearn.features.operators import Selection
from convexlearn.functions.of_norm import OfNorm
from convexlearn.problem.coupling import is_euclidean, norm_balls, with_ball_as_penalty
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.subproblems import find_able, solve_by, some_slope

# What takes the regularized problem where the planner has not said, in order of preference.
_INNER_SOLVERS = "least_squares", "coordinate_descent", "interior_point", "working_set"
_MOST_FITS = 60
_TIGHTEST = 1e-13


def _default_route(problem: Problem) -> ProblemSolver | None:
    return find_able(problem, _INNER_SOLVERS)


class StrengthSearch(ProblemSolver):
    """A safeguarded secant search in the strength, with another solver for each fit."""

    name = "strength_search"
    rationale = "the ball is a regularizer of unknown strength, which a fast route takes"
    needs_polish = False

    def __init__(
        self, route_for: Callable[[Problem], ProblemSolver | None] = _default_route
    ) -> None:
        """Set it to fit each regularized problem by the solver that this function picks."""
        self._route_for = route_for

    def why_unsupported(self, problem: Problem) -> str | None:
        balls = norm_balls(problem)
        if len(balls) != 1:
            return "it needs exactly one `norm_ball` on the coefficients themselves"
        if problem.is_distributed:
            return "it takes rows in memory"
        if problem.loss.is_constraint:
            return "the loss is a constraint, which may leave nothing in the ball"
        if self._route_for(with_ball_as_penalty(problem, balls[0], 1.0)) is None:
            return "no fast route takes the problem with the ball as a regularizer"
        return None

    def rewrite(self, problem: Problem) -> Rewritten:
        (ball,) = norm_balls(problem)
        inner = self._route_for(with_ball_as_penalty(problem, ball, 1.0))
        assert inner is not None
        step = f"Make the ball a regularizer, and search for its strength with {inner.name}."
        return super().rewrite(problem).then(lambda same: Rewritten(same, steps=[step]))

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        (ball,) = norm_balls(problem)
        bracket = _Bracket(problem, ball)
        strength = bracket.first_strength(self.start)
        inner = self._route_for(with_ball_as_penalty(problem, ball, strength))
        assert inner is not None
        point = self.start
        goal = 0.3 * tolerance
        for _ in range(_MOST_FITS):
            regularized = with_ball_as_penalty(problem, ball, strength)
            point, is_solved = solve_by(inner, regularized, point, goal, budget)
            if point is None:
                return
            bracket.add(strength, point)
            best, gap = bracket.best()
            budget.report(gap)
            budget.keep(lambda: best)  # noqa: B023
            if budget.spent or not is_solved:
                break
            strength = bracket.next_strength()
            if gap <= goal:
                yield best
                goal /= 30
                if goal < _TIGHTEST:
                    return
                # The earlier fits are too rough for the new goal.
                bracket = _Bracket(problem, ball)
        yield best


class _Fit(NamedTuple):
    strength: float
    # The regularizer at strength one, less its value on the ball's surface.
    excess: float
    # The logarithm of the norm over the radius.
    log_ratio: float
    point: Solution


class _Bracket:
    """The fits so far, and the nearest ones inside and outside the ball."""

    def __init__(self, problem: Problem, ball: Term) -> None:
        assert isinstance(ball.function, OfNorm)
        self.problem = problem
        self.ball = ball
        self.norm = ball.function.norm
        self.radius = float(ball.function.outer.pieces[0].kink)
        self.is_ridge = is_euclidean(ball)
        self.fits: list[_Fit] = []
        self.inside: _Fit | None = None
        self.outside: _Fit | None = None

    def first_strength(self, start: Solution | None) -> float:
        """Guess the multiplier from a start's duals, or else from the loss's slope at zero."""
        problem = self.problem
        level = 0.0
        if start is not None:
            level = self.norm.dual(start.duals[problem.terms.index(self.ball)])
        if not level > 0:
            operator = self.ball.operator
            assert isinstance(operator, Selection)
            gradient = total(
                block.operator.adjoint(some_slope(block, problem.score_unit))
                for block in problem.blocks
            )
            level = 0.3 * self.norm.dual(gradient[operator.columns] / operator.scale)
        if not 0 < level < math.inf:
            level = problem.objective_unit / self.radius
        return level / self.radius if self.is_ridge else level

    def add(self, strength: float, point: Solution) -> None:
        length = self.norm.value(self.ball.at(point.w))
        excess = (length**2 - self.radius**2) / 2 if self.is_ridge else length - self.radius
        log_ratio = math.log(max(length / self.radius, 1e-3))
        fit = _Fit(strength, excess, log_ratio, point)
        self.fits.append(fit)
        if excess > 0:
            self.outside = fit
        else:
            self.inside = fit

    def best(self) -> tuple[Solution, float]:
        """Return the best point, and the relative gap that it would have if each fit were exact."""
        inside, outside = self.inside, self.outside
        if inside is None or outside is None:
            latest = self.fits[-1]
            point = latest.point
            gap = latest.strength * abs(latest.excess)
        else:
            weight = inside.excess / (inside.excess - outside.excess)
            point = _between(inside.point, outside.point, weight)
            gap = weight * outside.excess * abs(inside.strength - outside.strength)
        return point, gap / self.problem.size(self.problem.value(self.problem.arguments(point.w)))

    def next_strength(self) -> float:
        """Return where the latest two fits put the radius, on logarithmic scales, within limits."""
        latest = self.fits[-1]
        slope = -1.0
        if len(self.fits) > 1:
            earlier = self.fits[-2]
            run = math.log(latest.strength / earlier.strength)
            slope = (latest.log_ratio - earlier.log_ratio) / run if run else 0.0
        step = -latest.log_ratio / min(slope, -1e-12)
        if self.inside is None or self.outside is None:
            # Long steps waste the warm start, but a ball that does not bind needs λ near zero.
            longest = 0.7 * 1.5 ** len(self.fits)
            return latest.strength * math.exp(np.clip(step, -longest, longest))
        ends = sorted(math.log(fit.strength) for fit in (self.inside, self.outside))
        guess = math.log(latest.strength) + step
        misses = [abs(fit.log_ratio) for fit in self.fits]
        is_creeping = len(misses) > 3 and misses[-1] > misses[-3] / 2
        if is_creeping or not ends[0] < guess < ends[1]:
            guess = sum(ends) / 2
        return math.exp(guess)


def _between(first: Solution, second: Solution, weight: float) -> Solution:
    """Return the point, with its duals, this fraction of the way from the first to the second."""
    duals = [a + weight * (b - a) for a, b in zip(first.duals, second.duals, strict=True)]
    return Solution(first.w + weight * (second.w - first.w), duals)
