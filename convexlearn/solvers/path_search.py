"""The search loop of a whole path: propose some points, certify them together, and go on."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import NamedTuple

from convexlearn.arrays import Array
from convexlearn.certificate.existence import surely_attained
from convexlearn.certificate.gap import Certificate
from convexlearn.certificate.path import (
    PathCertifier,
    PointDuals,
    has_path_certificate,
    has_smooth_scores,
)
from convexlearn.problem.penalty_path import PenaltyPath, with_penalties
from convexlearn.problem.terms import Problem
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.coordinate.path_follower import PathFollower, can_follow

SOLVER = "coordinate_descent"


class ProvedPoints(NamedTuple):
    """Consecutive points of a path, each of them optimal."""

    # A row for each point.
    W: Array
    # Their solutions leave the duals out.
    certificates: list[Certificate]
    duals: list[PointDuals]
    # The loss's arguments, block by block.
    arguments: list[Array]
    iterations: list[int]
    # Each point's share of the time.
    solve_seconds: float
    certify_seconds: float


def searchable_path(problem: Problem, origin: str) -> PenaltyPath | None:
    """Return the path of this origin's terms if a `PathSearch` takes it, or else None."""
    if not has_smooth_scores(problem):
        return None
    path = PenaltyPath.of(problem, origin)
    if path is None or not (has_path_certificate(problem, path) and can_follow(problem, path)):
        return None
    return path


class PathSearch:
    """One way down a path, which can be taken up again at further factors."""

    def __init__(
        self, problem: Problem, path: PenaltyPath, tolerance: float, budget: Budget
    ) -> None:
        self._problem = problem
        self._path = path
        self._tolerance = tolerance
        self._budget = budget
        self._follower = PathFollower(problem, path, tolerance, budget)
        self._certifier = PathCertifier(problem, path)
        self._has_minimiser = False

    def proved(
        self, factors: Array, as_returned: Callable[[Array], Array] | None = None
    ) -> Iterator[ProvedPoints]:
        """Yield the points at these falling factors, until the budget is spent or one is unproved.

        `as_returned` rounds a point the way that handing it to the user will.
        """
        budget = self._budget
        follower = self._follower
        budget.begin(SOLVER)
        factors = self._clear(factors)
        solve_seconds = 0.0
        certify_seconds = 0.0
        n_rounds = 0
        while len(factors) and not (budget.spent or follower.is_lost):
            started = time.perf_counter()
            W, duals = follower.propose(factors)
            if as_returned is not None:
                for w in W:
                    w[:] = as_returned(w)
            proposed = time.perf_counter()
            batch = factors[: len(W)]
            proofs = self._certifier.certify(batch, W, duals)
            are_proved = [each.proves(self._tolerance) for each in proofs.certificates]
            count = [*are_proved, False].index(False)
            solve_seconds += proposed - started
            certify_seconds += time.perf_counter() - proposed
            n_rounds += 1
            gap = proofs.certificates[min(count, len(W) - 1)].gap
            budget.report(gap)
            if count and not self._is_attained(proofs.duals[0], W[0]):
                return
            if math.isfinite(gap):
                follower.learn(batch, W, proofs.arguments, proofs.gradients, count)
            if count:
                yield ProvedPoints(
                    W[:count],
                    proofs.certificates[:count],
                    proofs.duals[:count],
                    [Z[:count] for Z in proofs.arguments],
                    [n_rounds] + [1] * (count - 1),
                    solve_seconds / count,
                    certify_seconds / count,
                )
                solve_seconds = 0.0
                certify_seconds = 0.0
                n_rounds = 0
            if not math.isfinite(gap):
                return
            factors = factors[count:]

    def _clear(self, factors: Array) -> Array:
        """Return the first factors, as far as they need no account of weak directions."""
        is_clear_at = self._certifier.is_clear_at
        # One look at the last usually serves for all.
        if is_clear_at(float(factors[-1])):
            return factors
        return factors[: bisect_left(factors.tolist(), True, key=lambda f: not is_clear_at(f))]

    def _is_attained(self, duals: PointDuals, w: Array) -> bool:
        """Return whether a minimiser surely exists. If one does, it does at every factor."""
        problem = self._problem
        if not self._has_minimiser and not problem.loss.attains_minimum:
            at_factor = with_penalties(problem, self._path.terms_at(duals.factor))
            self._has_minimiser = surely_attained(at_factor, duals.by_term(), w)
            return self._has_minimiser
        return True
