"""The method of multipliers for a few linear constraints, around a solver that takes none.

Each constraint becomes a further row of the loss: the square of its violation, shifted by its
multiplier. The inner solver then sees only penalties that split over features. The slope of that
row at its answer is the next multiplier, and its duals are feasible for the constrained problem.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.features.operators import Dense, Explicit, Sparse, as_array
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.constraint_rows import linear_constraints
from convexlearn.problem.coupling import without
from convexlearn.problem.metric import natural_metric
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.subproblems import find_able, solve_by

MOST_ROWS = 50
# The solvers that take blocks of rows with unlike losses, in order of preference.
INNER_SOLVERS = "coordinate_descent", "dual_coordinate", "working_set"
# A constraint's curvature along a coefficient, as a multiple of the loss's. Stiff rows need fewer
# rounds, but they correlate the columns, which slows coordinate descent and no other.
_STIFFNESS_FOR_DESCENT = 0.3
_STIFFNESS = 1e4
_MOST_ROUNDS = 40
_FIRST_ACCURACY = 1e-2
_TIGHTEST = 1e-13


class Multipliers(ProblemSolver):
    """Rounds of another solver, on the loss with a soft row for each constraint."""

    name = "multipliers"
    rationale = "the linear constraints are few, and without them a fast route takes the problem"
    needs_polish = False

    def __init__(self, inner: ProblemSolver | None = None) -> None:
        """Set it to use this one of `INNER_SOLVERS`, or else the first that is able."""
        self._inner = inner

    def why_unsupported(self, problem: Problem) -> str | None:
        constraints = linear_constraints(problem)
        if problem.per_output is not None or problem.is_distributed:
            return "it takes one output, on rows in memory"
        if not constraints:
            return "no linear constraint joins coefficients"
        if sum(term.operator.shape[0] for term in constraints) > MOST_ROWS:
            return f"over {MOST_ROWS} linear constraints join coefficients"
        if not problem.loss.separable or problem.loss.is_constraint:
            return "the loss is not a finite sum over the rows"
        if self._inner_for(problem) is None:
            return "no coordinate or working-set method takes the problem without its constraints"
        return None

    def _inner_for(self, problem: Problem) -> ProblemSolver | None:
        if self._inner is not None:
            return self._inner
        relaxed = without(problem, linear_constraints(problem))
        return find_able(relaxed, INNER_SOLVERS)

    def rewrite(self, problem: Problem) -> Rewritten:
        inner = self._inner_for(problem)
        assert inner is not None
        step = f"Price the linear constraints by multipliers, and solve the rest by {inner.name}."
        return super().rewrite(problem).then(lambda same: Rewritten(same, steps=[step]))

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        inner = self._inner_for(problem)
        assert inner is not None
        is_descent = inner.name == "coordinate_descent"
        iterate = _Iterate(problem, _STIFFNESS_FOR_DESCENT if is_descent else _STIFFNESS)
        point = self.start
        goal = 0.3 * tolerance
        accuracy = _FIRST_ACCURACY if is_descent else goal
        last_error = np.inf
        for _ in range(_MOST_ROUNDS):
            relaxed = iterate.relaxed(point)
            start = point and iterate.as_relaxed(point)
            answer, is_solved = solve_by(inner, relaxed, start, accuracy, budget)
            if answer is None:
                return
            earlier = point
            point = iterate.as_stated(answer)
            error = iterate.error(earlier, point, relaxed)
            budget.report(error + accuracy)
            budget.keep(lambda: point)  # noqa: B023
            if budget.spent or not is_solved:
                break
            if max(error, accuracy) <= goal:
                yield point
                goal /= 30
                if goal < _TIGHTEST:
                    return
            if error > max(last_error / 10, accuracy):
                iterate.stiffen()
            last_error = error
            accuracy = max(min(accuracy, error / 1000), goal)
        assert point is not None
        yield point


class _Iterate:
    """The constraints as soft rows of the loss, and the way between the two problems' points."""

    def __init__(self, problem: Problem, stiffness: float) -> None:
        self.problem = problem
        self.constraints = linear_constraints(problem)
        self.others = without(problem, self.constraints).penalties
        curvatures = natural_metric(problem)
        # The penalty parameter ρ of each row.
        self.rho = [stiffness * _matching_weights(term, curvatures) for term in self.constraints]
        # The inner solvers need all blocks stored alike.
        is_sparse = problem.blocks[0].operator.is_sparse
        self.operators = [_stored(term, is_sparse) for term in self.constraints]

    def stiffen(self) -> None:
        self.rho = [10 * rho for rho in self.rho]

    def _multipliers(self, point: Solution | None) -> list[Array]:
        if point is None:
            return [np.zeros(term.operator.shape[0]) for term in self.constraints]
        dual_of = dict(zip(self.problem.terms, point.duals, strict=True))
        return [dual_of[term] for term in self.constraints]

    def relaxed(self, point: Solution | None) -> Problem:
        """Return the augmented Lagrangian at this point's multipliers, as a problem."""
        rows = []
        parts = self.constraints, self.operators, self.rho, self._multipliers(point)
        for term, operator, rho, multiplier in zip(*parts, strict=True):
            assert isinstance(term.function, Piecewise)
            soft = Piecewise(*(replace(piece, softness=1 / rho) for piece in term.function.pieces))
            rows.append(Term(soft, operator, term.shift + multiplier / rho))
        # Solvers remember their last scores by the first block, and those no longer hold.
        blocks = map(replace, self.problem.blocks)
        return replace(self.problem, blocks=(*blocks, *rows), penalties=self.others)

    def _relaxed_order(self) -> list[Term]:
        return [*self.problem.blocks, *self.constraints, *self.others]

    def as_relaxed(self, point: Solution) -> Solution:
        dual_of = dict(zip(self.problem.terms, point.duals, strict=True))
        return Solution(point.w, [dual_of[term] for term in self._relaxed_order()])

    def as_stated(self, point: Solution) -> Solution:
        dual_of = dict(zip(self._relaxed_order(), point.duals, strict=True))
        return Solution(point.w, [dual_of[term] for term in self.problem.terms])

    def error(self, earlier: Solution | None, point: Solution, relaxed: Problem) -> float:
        """Estimate the relative gap that is due to the multipliers, from how far they moved.

        Under a smooth loss, making up a violation costs its square. Otherwise it costs about the
        violation times its multiplier.
        """
        parts = self._multipliers(earlier), self._multipliers(point), self.rho
        error = 0.0
        for old, new, rho in zip(*parts, strict=True):
            price = np.abs(new - old) + (0.0 if self.problem.loss.smooth else np.abs(new))
            error += float(price @ (np.abs(new - old) / rho))
        return error / relaxed.size(self.problem.value(self.problem.arguments(point.w)))


def _matching_weights(constraint: Term, curvatures: Array) -> Array:
    """Return the weight at which each row is as curved as the loss, along a typical coefficient."""
    weights = np.ones(constraint.operator.shape[0])
    for index, row in enumerate(as_array(constraint.operator)):
        used = (row != 0) & (curvatures > 0)
        if used.any():
            weights[index] = 1 / np.mean(row[used] ** 2 / curvatures[used])
    return weights


def _stored(constraint: Term, is_sparse: bool) -> Explicit:
    if is_sparse:
        return Sparse(constraint.operator.to_sparse())
    return Dense(np.asfortranarray(as_array(constraint.operator)))
