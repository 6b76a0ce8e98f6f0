"""The rounds of `coordinate_descent`, each of which solves on a working set of features.

A round takes the gradient in all features, which gives the duality gap. The features that are in
use, and those that violate their optimality conditions most, form the working set, on which Newton
steps minimise quadratic models of the loss (see `proximal_newton`).
"""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.features.operators import Dense
from convexlearn.functions.of_norm import is_length
from convexlearn.problem.groupwise import Groupwise, groupwise, penalty_duals
from convexlearn.problem.terms import Problem, Solution, Term
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.coordinate.proximal_newton import ProximalNewton
from convexlearn.solvers.native.coordinate.work import LEAST_COSTLY, Work
from convexlearn.solvers.native.coordinate.working_columns import WorkingColumns

_MOST_ROUNDS = 200
# It gives up after this many rounds in which neither the gap nor the objective improves.
_PATIENCE = 5
_FIRST_SIZE = 100
# A working set is full when this fraction of it is in use.
_FULL = 0.95
# One on sparse data that is to gain more than this share of all the features takes them all.
_MOST_SHARE = 0.3
# So does any on tall sparse data, where this share of the features violate their conditions.
_CROWDED = 0.6


class _FinalState(NamedTuple):
    """Where a solve ended. None of it depends on the penalties, so it serves the next strength."""

    columns: WorkingColumns
    W: Array
    z: list[Array]
    G: Array


_final_states: WeakKeyDictionary[Term, _FinalState] = WeakKeyDictionary()


def solutions_by_rounds(
    problem: Problem, start: Solution | None, tolerance: float, budget: Budget, visits: float
) -> Iterator[Solution]:
    """Yield ever better solutions, until the rounds stop gaining or have made so many visits."""
    work = Work(visits, budget)
    iterate = _Iterate(problem, start, work)
    goal = 0.8 * tolerance
    if sum(block.operator.n_stored for block in problem.blocks) < LEAST_COSTLY:
        goal *= 1e-4
    least_gap = np.inf
    least_objective = np.inf
    idle_rounds = 0
    for _ in range(_MOST_ROUNDS):
        gap = iterate.round(goal)
        budget.report(gap)
        budget.keep(iterate.solution)
        size = iterate.newton.size
        improved = gap < 0.7 * least_gap or size < (1 - 0.1 * min(gap, 1e-3)) * least_objective
        least_gap = min(gap, least_gap)
        least_objective = min(size, least_objective)
        idle_rounds = 0 if improved else idle_rounds + 1
        # A residual's length has a kink at zero, which steps on parabolas only creep towards.
        may_creep = is_length(problem.loss) and gap > goal
        if may_creep and np.count_nonzero(iterate.newton.W) > 0.9 * problem.n_rows:
            break
        if work.is_spent or idle_rounds > _PATIENCE or not 1e-15 < gap < np.inf:
            break
        if gap <= goal:
            goal = gap / 30
            yield iterate.solution()
    yield iterate.solution()


def _is_same(old: Array, new: Array, unit: float) -> bool:
    """Return whether two points are equal but for the rounding of their intercepts.

    The intercepts are last, and handing a point to the user and back rounds them.
    """
    is_near = np.abs(old[:, -1] - new[:, -1]).max() <= 1e-13 * unit
    return bool(is_near) and np.array_equal(old[:, :-1], new[:, :-1])


class _Iterate:
    """The choice of the working set, from the gradient G in all features."""

    def __init__(self, problem: Problem, start: Solution | None, work: Work) -> None:
        self.problem = problem
        self.work = work
        penalty = groupwise(problem)
        assert isinstance(penalty, Groupwise)
        self.penalty = penalty
        self.newton = newton = ProximalNewton(problem, penalty, work)
        self.has_free = newton.has_free
        w = np.zeros(problem.width) if start is None else start.w
        W = w.reshape(-1, len(penalty.l1))
        W = np.clip(W, penalty.lower, penalty.upper) if penalty.has_bounds else W.copy()
        self.is_warm = start is not None
        final = _final_states.pop(problem.blocks[0], None)
        if final and not (self.is_warm and (final.columns.free is not None) == self.has_free):
            final = None
        if final:
            newton.models.columns = final.columns
        self.columns = newton.columns
        if final and _is_same(final.W, W, problem.score_unit):
            newton.move_to(W, final.z)
            self.G = final.G
        else:
            newton.move_to(W)
            self.G = self.newton.full_gradient()
        self.level = self._levels()
        self.entry_scores = penalty.entry_scores(self.G, self.level)
        # The gap for each unit of the largest violation.
        self.sensitivity = 1.0
        self._growth, self._least_growth = self._rates_of_growth()

    def _rates_of_growth(self) -> tuple[float, int]:
        """Return how many features a round may add for each one in use, and how many in any case.

        The set grows faster where a round is dear beside the sweeps that more columns would cost.
        """
        k = len(self.newton.W)
        n = self.columns.n_rows
        has_groups = self.penalty.has_groups
        is_dense = isinstance(self.newton.designs[0], Dense)
        if is_dense and k == 1 and not has_groups:
            # Seldom are more features in use than there are rows.
            return 0.5, min(max(n, _FIRST_SIZE // 2), _FIRST_SIZE)
        multiple = min(max(500 / n / k, 1.0), 3.0) if is_dense else 5.0
        if has_groups and k == 1:
            multiple *= 2
        least = int(_FIRST_SIZE * multiple)
        if self.newton.designs[0].has_codes:
            # More levels add nothing to a pass over the codes, only to the Gram matrix.
            least = max(least, int(np.sqrt(self.columns.n_stored) / 2))
        return 1.5, least

    def _levels(self) -> Array:
        """Return the gradient sizes that violations are measured against."""
        level = self.penalty.threshold.copy()
        no_threshold = np.flatnonzero(level == 0)
        lengths = self.newton.lengths[no_threshold]
        typical = self.newton.typical_slope
        if len(no_threshold) < len(level):
            of_the_others = self.newton.lengths.sum() - lengths.sum()
            if of_the_others > 0:
                typical = min(level.sum() / of_the_others, typical)
        level[no_threshold] = typical * np.where(lengths > 0, lengths, 1.0)
        return level

    def _in_groups(self, features: Indices) -> Indices:
        """Return these features without the free column, and with each group in one run."""
        return self.penalty.in_runs(features[features < self.newton.W.shape[1] - self.has_free])

    def _choose(self) -> float:
        """Renew the working set, and return the highest entry score that is left out."""
        columns = self.columns
        if columns.takes_all:
            missing = np.setdiff1d(np.arange(len(self.level)), columns.features)
            columns.extend(self._in_groups(missing))
            return 0.0
        used = self.penalty.support(self.newton.W)
        n_used = int(np.count_nonzero(used))
        scores = np.where(used, -np.inf, self.entry_scores)
        idle = (scores[columns.features] < -0.03) & ~used[columns.features]
        if np.count_nonzero(idle) > 0.15 * n_used + 30:
            columns.keep(np.flatnonzero(~idle))
        scores[columns.features] = -np.inf
        scores[len(scores) - self.has_free :] = -np.inf
        # Where nearly all that was taken is in use, many more features will be. Only
        # sparse columns are cheap enough to bet on that.
        is_sparse = self.newton.designs[0].is_sparse
        is_full = is_sparse and n_used > _FULL * len(columns.features)
        wanted = max(int(n_used * self._growth * (4 if is_full else 1)), self._least_growth)
        n_violators = int(np.count_nonzero(scores > 0))
        is_crowded = columns.n_rows >= len(scores) and n_violators > _CROWDED * len(scores)
        # Where each round takes several Newton steps, the small ones are not worth it.
        if is_sparse and is_crowded and not self.newton.is_quadratic:
            wanted = n_violators
        wanted = min(wanted, 2 * n_violators + _FIRST_SIZE // 5)
        near = np.flatnonzero(scores > -0.1)
        left_out = 0.0
        if is_sparse and _MOST_SHARE * len(scores) < min(len(near), wanted):
            # Gathering them afresh is cheaper than joining two sets.
            near = np.arange(len(scores))
            columns.keep(near[:0])
        elif len(near) > wanted:
            left_out = float(
                np.partition(scores[near], len(near) - wanted - 1)[len(near) - wanted - 1]
            )
            # The highest scores are taken even where they tie with all the rest.
            ties = wanted and left_out == scores.max()
            near = near[scores[near] >= left_out] if ties else near[scores[near] > left_out]
        used[near] = True
        used[columns.features] = False
        columns.extend(self._in_groups(np.flatnonzero(used)))
        return max(left_out, 0.0)

    def round(self, goal: float) -> float:
        """Solve on a working set, and return the gap."""
        left_out = self._choose()
        violation = max(0.2 * left_out, 0.6 * goal / self.sensitivity)
        is_whole = len(self.columns.features) + self.has_free == len(self.level)
        if not (self.newton.is_quadratic or is_whole):
            # With features still to be found, more digits would be wasted.
            is_unused = ~self.penalty.support(self.newton.W)
            highest = float(self.entry_scores.max(where=is_unused, initial=0.0))
            violation = max(violation, min(1e-3 * highest, 0.01))
        columns = self.columns
        penalised_as = columns.penalised_as
        gradient = None
        if not self.newton.has_model_duals:
            gradient = columns.slopes(self.G[:, columns.features])
        allowed = violation * self.level[penalised_as]
        excess = max(0.4 * goal, 0.1 * violation**2)
        self.newton.solve(self.penalty.on(penalised_as), allowed, excess, gradient)
        self.G = self.newton.full_gradient()
        self.entry_scores = self.penalty.entry_scores(self.G, self.level)
        outside = self.entry_scores.copy()
        outside[self.columns.features] = outside[len(outside) - self.has_free :] = 0.0
        highest = float(outside.max())
        if highest > 0.05 and not self.work.is_spent:
            # The gap is about this.
            return max(highest / (1 + highest), 2 * goal)
        return self._gap() / self.newton.size

    def _gap(self) -> float:
        """Return the gap at the loss's duals, shrunk by θ into the penalties' dual domain."""
        problem = self.problem
        near = self.entry_scores > 0
        near[self.columns.features] = True
        features = self._in_groups(np.flatnonzero(near))
        if self.has_free:
            features = np.append(features, self.newton.W.shape[1] - 1)
        penalty = self.penalty.on(features)
        X = self.newton.W[:, features]
        G = self.G[:, features]
        violation = np.abs(penalty.violation(X, G))
        relative = np.sqrt(
            penalty.over_groups(np.sum((violation / self.level[features]) ** 2, axis=0))
        )
        has_ridge = penalty.l2 > 0
        # A group's dual may point anywhere: only its length counts against its domain.
        is_ball = (penalty.weight > 0) & ~has_ridge
        relative = np.where(is_ball, np.maximum(self.entry_scores[features], 0.0), relative)
        theta = 1 / (1 + np.max(relative, where=~has_ridge, initial=0.0))
        off = violation + (1 - theta) * np.abs(G)
        parts = np.where(has_ridge, off**2 / (2 * penalty.l2), off * np.abs(X))
        gap = float(np.sum(parts, where=~is_ball))
        if is_ball.any():
            in_balls = X * is_ball
            gap += max(penalty.value(in_balls) + theta * float(np.vdot(G, in_balls)), 0.0)
        first_order = gap
        newton = self.newton
        for block, local, z, dual in zip(
            problem.blocks, newton.locals, newton.z, newton.duals, strict=True
        ):
            alpha = theta * dual
            conjugate = block.function.minorant(z, local).conjugate(alpha)
            gap += max(local.value + conjugate - float(alpha @ z), 0.0)
        # The certificate must cancel what is left where no penalty can take it up.
        no_threshold = ~has_ridge & (penalty.threshold == 0)
        gap += self.newton.size * float(np.max(relative, where=no_threshold, initial=0.0)) ** 2
        worst = relative.max(initial=0.0)
        if 0 < worst < 1e-3:
            self.sensitivity = max(
                (first_order if newton.has_model_duals else gap) / self.newton.size / worst, 1e-3
            )
        return gap

    def solution(self) -> Solution:
        """Return the point with its duals, and keep what the next strength can use."""
        w = self.newton.W.flatten()
        if self.is_warm:
            final = _FinalState(self.columns, w.reshape(self.newton.W.shape), self.newton.z, self.G)
            _final_states[self.problem.blocks[0]] = final
        duals = penalty_duals(self.problem.penalties, w, self.G.ravel())
        return Solution(w, self.newton.duals + duals)
