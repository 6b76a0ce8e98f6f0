"""Column generation: any loss, with penalties that set coefficients to zero or fuse neighbours.

Another solver fits a few features. Its duals show which of the others would leave zero, and those
that violate their optimality conditions most join, until there are none. `Groupwise` penalties
give each feature a threshold, and any others are priced by their prox (see `composite.pricing`).
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, total
from convexlearn.features.per_output import PerOutput, on_features
from convexlearn.problem.groupwise import Groupwise, groupwise, penalty_duals
from convexlearn.problem.subspace import may_vanish, possible_ties
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.solvers import costs
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.composite.support import why_no_prox
from convexlearn.solvers.subproblems import solve_roughly, solve_subproblem, some_slope

if TYPE_CHECKING:
    from convexlearn.solvers.native.composite.pricing import SubspaceIterate

_MOST_ROUNDS = 100
_FIRST_SIZE = 100
# Rounds are solved roughly until no feature that is left out has a larger `entry_score` than this.
_NEARLY = 0.02
# If the certificate is not met at this fraction of the tolerance, more digits will not help.
_TIGHTEST = 1e-3
# The gap of the roughest rounds, whose duals still rank the features well.
_ROUGHEST = 0.03
_INNER_SOLVERS = "interior_point", "newton", "clarabel", "augmented_lagrangian"


class WorkingSet(ProblemSolver):
    """Column generation around a general solver."""

    name = "working_set"
    rationale = (
        "the penalty sets most of many coefficients to zero, so a few columns at a time suffice"
    )
    needs_polish = False

    def __init__(self, seconds: float = math.inf) -> None:
        """Set it to give way before its rounds are estimated to take longer than this in all."""
        self._seconds = seconds

    def why_unsupported(self, problem: Problem) -> str | None:
        if problem.loss.is_constraint:
            return "the loss is a constraint, which a few features may be unable to meet"
        if problem.loss.compares_rows and not problem.loss.has_gradient:
            return "the loss has neither a gradient nor a prox"
        if _has_thresholds(problem):
            return None
        if (reason := why_no_prox(problem.penalties)) is not None:
            return reason
        for term in problem.penalties:
            if isinstance(term.operator, PerOutput) and term.operator.plus is not None:
                return f"`{term.origin}` mixes the outputs"
        selects = may_vanish(problem).any() or len(possible_ties(problem).rows)
        return None if selects else "no penalty sets coefficients to zero"

    def rewrite(self, problem: Problem) -> Rewritten:
        return Rewritten(problem, steps=["Solve on a growing set of the features."])

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        iterate = _first_iterate(problem, self.start)
        goal = 0.3 * tolerance
        worst_outside = 1.0 if self.start is None else 0.1
        solving = 0.0
        for _ in range(_MOST_ROUNDS):
            subproblem, start = iterate.next_subproblem()
            if self._seconds < math.inf:
                pricing = iterate.sweeps * costs.sweep(problem)
                if solving + pricing + costs.factorising(subproblem) > self._seconds:
                    return
            earlier_iterations = budget.all_iterations
            proved = None
            if worst_outside > _NEARLY:
                accuracy = min(3 * worst_outside**2, _ROUGHEST)
                solution = solve_roughly(subproblem, start, accuracy, budget, _INNER_SOLVERS)
            else:
                proved = solve_subproblem(subproblem, start, goal, budget, _INNER_SOLVERS)
                solution = None if proved is None else proved.solution
            if solution is None:
                return
            solving += (budget.all_iterations - earlier_iterations) * costs.iteration(subproblem)
            worst_outside = iterate.adopt(solution, is_exact=proved is not None)
            budget.report(
                worst_outside / (1 + worst_outside)
                if proved is None
                else worst_outside + proved.gap
            )
            budget.keep(iterate.solution)
            if budget.spent or (proved is not None and worst_outside <= goal):
                yield iterate.solution()
                if budget.spent or proved is None or not proved.proves(goal):
                    return
                if goal < _TIGHTEST * tolerance:
                    return
                goal /= 30


def _first_iterate(problem: Problem, start: Solution | None) -> "_Iterate | SubspaceIterate":
    if _has_thresholds(problem):
        return _Iterate(problem, start)
    from convexlearn.solvers.native.composite.pricing import SubspaceIterate

    return SubspaceIterate(problem, start)


def _has_thresholds(problem: Problem) -> bool:
    penalty = groupwise(problem)
    return isinstance(penalty, Groupwise) and bool(penalty.threshold.any())


class _Iterate:
    """The coefficients of all the features, and which of them are in the working set."""

    # Its pricing needs no prox.
    sweeps = 0

    def __init__(self, problem: Problem, start: Solution | None) -> None:
        penalty = groupwise(problem)
        assert isinstance(penalty, Groupwise)
        self.problem = problem
        self.penalty = penalty
        p = len(penalty.l1)
        self.level = np.where(penalty.threshold > 0, penalty.threshold, 1.0)
        self.always = (penalty.threshold == 0) | (penalty.lower > 0) | (penalty.upper < 0)
        self.W = (np.zeros(problem.width) if start is None else start.w).reshape(-1, p)
        self.chosen = self.used = self.always | penalty.support(self.W)
        # How often each feature has been dropped, which is limited so that the rounds end.
        self.dropped = np.zeros(p)
        self.is_warm = start is not None
        if start is None:
            self._price([some_slope(block, problem.score_unit) for block in problem.blocks])
        else:
            self._price(start.duals[: len(problem.blocks)])

    def _price(self, duals: list[Array]) -> None:
        """Score every feature by how far these duals violate its optimality condition."""
        parts = parallel.each(
            lambda b, alpha: b.operator.adjoint(alpha), self.problem.blocks, duals
        )
        self.duals = duals
        self.G = total(parts).reshape(self.W.shape)
        self.entry_scores = self.penalty.entry_scores(self.G, self.level)

    def next_subproblem(self) -> tuple[Problem, Solution | None]:
        """Return the problem on the next set of features, and where to start on it."""
        idle = self.chosen & ~self.used & (self.entry_scores < -0.2) & (self.dropped < 2)
        self.dropped += idle
        outside = np.where(self.chosen & ~idle, -np.inf, self.entry_scores)
        n_violators = int(np.sum(outside > 0))
        wanted = min(max(int(self.used.sum()), _FIRST_SIZE), 3 * n_violators + 10, len(outside))
        self.chosen = outside >= np.partition(outside, -wanted)[-wanted]
        self.chosen |= outside == -np.inf
        self.features = features = self.penalty.in_runs(np.flatnonzero(self.chosen))
        subproblem = _on_features(self.problem, self.penalty, features)
        w = self.W[:, features].ravel()
        duals = self.duals + penalty_duals(subproblem.penalties, w, self.G[:, features].ravel())
        return subproblem, Solution(w, duals) if self.is_warm else None

    def adopt(self, solution: Solution, is_exact: bool) -> float:
        """Take over a subproblem's solution, and return the highest score left outside it."""
        self.W = np.zeros(self.W.shape)
        self.is_warm = True
        self.W[:, self.features] = solution.w.reshape(len(self.W), -1)
        self._price(solution.duals[: len(self.problem.blocks)])
        # Without a polish, only the duals tell which coefficients are zero.
        in_use = (
            self.penalty.support(self.W) if is_exact else self.chosen & (self.entry_scores > -0.02)
        )
        self.used = self.always | in_use
        return float(np.max(self.entry_scores, where=~self.chosen, initial=0.0))

    def solution(self) -> Solution:
        w = self.W.ravel()
        of_penalties = penalty_duals(self.problem.penalties, w, self.G.ravel(), is_w_exact=False)
        return Solution(w, self.duals + of_penalties)


def _on_features(problem: Problem, penalty: Groupwise, features: Indices) -> Problem:
    """Return the problem on these features alone."""
    k = problem.width // len(penalty.l1)
    blocks = tuple(replace(b, operator=on_features(b.operator, features)) for b in problem.blocks)
    return replace(problem, blocks=blocks, penalties=penalty.on(features).terms(k))
