"""Working-set coordinate descent and proximal Newton, for a smooth loss with `Groupwise` penalties.

A round takes the gradient in all features, which gives the duality gap. Features that the gap
proves to be zero are dropped (Ndiaye, Fercoq, Gramfort and Salmon 2017). Those that are in use, and
those that violate their optimality conditions most, form the working set, on which Newton steps
minimise quadratic models of the loss (see `quadratic_model`).
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, total
from convexlearn.features.operators import Dense, Explicit
from convexlearn.features.per_output import Contrasts
from convexlearn.functions.curvature import AmongChoices, Local
from convexlearn.functions.of_norm import is_length
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.problem.groupwise import Groupwise, groupwise, penalty_duals
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.coordinate.quadratic_model import (
    WIDEST_GRAM,
    QuadraticModel,
    Work,
    prefers_gram,
)
from convexlearn.solvers.native.coordinate.working_columns import (
    RotatedColumns,
    WorkingColumns,
    can_rotate,
)

_MOST_ROUNDS = 200
_MOST_STEPS = 12
# It gives up after this many rounds in which neither the gap nor the objective improves.
_PATIENCE = 5
_FIRST_SIZE = 100
# Screening takes effect once it leaves at most this fraction of the features.
_MOST_SURVIVING = 0.25
_LEAST_DAMPING = 1e-6
# With fewer numbers than this in the data, more digits than were asked for cost next to nothing.
_LEAST_COSTLY = 20_000


class _FinalState(NamedTuple):
    """Where a solve ended. None of it depends on the penalties, so it serves the next strength."""

    columns: WorkingColumns
    W: Array
    z: list[Array]
    locals: list[Local]
    G: Array


_final_states: WeakKeyDictionary[Term, _FinalState] = WeakKeyDictionary()


class CoordinateDescent(ProblemSolver):
    """Coordinate descent on a working set, within proximal Newton steps."""

    name = "coordinate_descent"
    rationale = (
        "the loss is smooth and the penalty sets coefficients to zero, so few features matter"
    )
    needs_polish = False

    def __init__(self, visits: float = np.inf) -> None:
        """Set it to give way after this many visits to an entry. With none it only pivots."""
        self._visits = visits

    def why_unsupported(self, problem: Problem) -> str | None:
        if not problem.loss.has_gradient and not is_length(problem.loss):
            return "the loss is not smooth"
        penalty = groupwise(problem)
        return penalty if isinstance(penalty, str) else None

    def rewrite(self, problem: Problem) -> Rewritten:
        design = problem.per_output.base if problem.per_output else problem.blocks[0].operator
        is_narrow = isinstance(design, Dense) and design.shape[1] <= _FIRST_SIZE
        if is_narrow and problem.n_rows > 2000:
            return super().rewrite(problem)
        return Rewritten(problem)

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        work = Work(self._visits, budget)
        iterate = _Iterate(problem, self.start, work)
        goal = 0.5 * tolerance
        if sum(block.operator.n_stored for block in problem.blocks) < _LEAST_COSTLY:
            goal *= 1e-4
        least_gap = np.inf
        least_objective = np.inf
        idle_rounds = 0
        for _ in range(_MOST_ROUNDS):
            gap = iterate.round(goal)
            budget.report(gap)
            budget.keep(iterate.solution)
            improved = (
                gap < 0.7 * least_gap or iterate.size < (1 - 0.1 * min(gap, 1e-3)) * least_objective
            )
            least_gap = min(gap, least_gap)
            least_objective = min(iterate.size, least_objective)
            idle_rounds = 0 if improved else idle_rounds + 1
            # A residual's length has a kink at zero, which steps on parabolas only creep towards.
            may_creep = is_length(problem.loss) and gap > goal
            if may_creep and np.count_nonzero(iterate.W) > 0.9 * problem.n_rows:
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
    """The coefficients W, their scores z and gradient G, and the working set."""

    def __init__(self, problem: Problem, start: Solution | None, work: Work) -> None:
        self.problem = problem
        self.work = work
        self.outputs = problem.per_output
        penalty = groupwise(problem)
        assert isinstance(penalty, Groupwise)
        self.penalty = penalty
        p = len(penalty.l1)
        operators = [self.outputs.base] if self.outputs else [b.operator for b in problem.blocks]
        self.designs = [each for each in operators if isinstance(each, Explicit)]
        self.is_coupled = isinstance(self.outputs, Contrasts)
        self.is_quadratic = all(as_quadratic(block.function) for block in problem.blocks)
        # Whether the rows' curvatures change only by a common factor.
        self.has_fixed_curvature = self.is_quadratic or is_length(problem.loss)
        self.damping = _LEAST_DAMPING
        self.has_stalled = False
        # The last column, which is the intercept's if there is one, is minimised out if it is free.
        self.has_free = bool(problem.free_columns[p - 1]) and not self.is_coupled
        w = np.zeros(problem.width) if start is None else start.w
        W = w.reshape(-1, p)
        self.W = np.clip(W, penalty.lower, penalty.upper) if penalty.has_bounds else W.copy()
        self.is_warm = start is not None
        final = _final_states.pop(problem.blocks[0], None)
        if final and not (self.is_warm and (final.columns.free is not None) == self.has_free):
            final = None
        self.columns = final.columns if final else self._new_columns()
        # The features that screening has left, and their columns; None for all.
        self.survivors: WorkingColumns | None = None
        if final and _is_same(final.W, self.W, problem.score_unit):
            self.z = final.z
            self.locals = final.locals
            self.G = final.G
            self.loss = sum(local.value for local in self.locals)
        else:
            self._set_scores(parallel.each(lambda block: block.at(self.W.ravel()), problem.blocks))
            self.G = self._gradient()
        self.size = problem.size(self.loss + problem.constant)
        self.lengths = reduce(np.hypot, (design.column_norms for design in self.designs))
        self.level = self._levels()
        self.entry_scores = penalty.entry_scores(self.G, self.level)
        # The gap for each unit of the largest violation.
        self.sensitivity = 1.0
        # The set grows faster where a round is dear beside the sweeps that more columns would cost.
        is_dense = isinstance(self.designs[0], Dense)
        n = self.columns.n_rows
        self.growth = 0.3 if is_dense and len(self.W) == 1 and not penalty.has_groups else 1.5
        multiple = min(max(500 / n / len(self.W), 1.0), 3.0) if is_dense else 5.0
        if penalty.has_groups and len(self.W) == 1:
            multiple *= 2
        self.least_growth = int(_FIRST_SIZE * multiple)

    def _levels(self) -> Array:
        """Return the gradient sizes that violations are measured against."""
        level = self.penalty.threshold.copy()
        problem = self.problem
        no_threshold = np.flatnonzero(level == 0)
        lengths = self.lengths[no_threshold]
        typical = self.size / problem.score_unit / np.sqrt(problem.n_rows)
        if len(no_threshold) < len(level):
            of_the_others = self.lengths.sum() - lengths.sum()
            if of_the_others > 0:
                typical = min(level.sum() / of_the_others, typical)
        level[no_threshold] = typical * np.where(lengths > 0, lengths, 1.0)
        return level

    def _new_columns(self) -> WorkingColumns:
        free = None
        last = np.array([self.W.shape[1] - 1])
        if self.has_free:
            free = [design.take(np.arange(design.shape[0]), last)[:, 0] for design in self.designs]
        if self.designs[0].has_codes:
            from convexlearn.solvers.native.coordinate.coded_columns import CodedColumns

            return CodedColumns(self.designs, free)
        if can_rotate(self.designs, self.penalty):
            return RotatedColumns(self.designs, free, self.penalty)
        return WorkingColumns(self.designs, free)

    def _set_scores(self, z: list[Array]) -> None:
        self.z = z
        self.locals = parallel.each(
            lambda b, scores: b.function.local(scores), self.problem.blocks, z
        )
        self.loss = sum(local.value for local in self.locals)

    def _slopes(self) -> list[Array]:
        """Return the loss's slopes in the scores, block by block, with a row for each output."""
        if self.outputs:
            return [self.outputs.on_scores(self.locals[0].slope)]
        return [local.slope[None] for local in self.locals]

    def _curvature(self, local: Local) -> Array:
        """Return one block's curvatures in the scores, with a row for each output.

        Levenberg's damping keeps any example from asking to move further than 1/damping.
        """
        curvature = local.curvature()
        problem = self.problem
        if isinstance(curvature, AmongChoices):
            assert isinstance(self.outputs, Contrasts)
            q = curvature.q
            return self.outputs.by_class(q + self.damping**2 * q.sum(axis=0))
        h = np.broadcast_to(curvature.diagonal, len(local.slope))
        if not self.has_fixed_curvature:
            least = self.damping**2 * self.size / (problem.n_rows * problem.score_unit**2)
            h = np.maximum(h, np.abs(local.slope) * (self.damping / problem.score_unit) + least)
        if not self.outputs:
            return h[None]
        by_output = self.outputs.on_scores(h)
        return by_output[:1] if (by_output == by_output[0]).all() else by_output

    def _gradient(self) -> Array:
        if self.survivors is not None:
            G = np.zeros(self.W.shape)
            G[:, self.survivors.features] = self.survivors.adjoint(self._slopes())
            return G
        parts = parallel.each(
            lambda block, local: block.operator.adjoint(local.slope),
            self.problem.blocks,
            self.locals,
        )
        return total(parts).reshape(self.W.shape)

    def _in_groups(self, features: Indices) -> Indices:
        """Return these features without the free column, and with each group in one run."""
        return self.penalty.in_runs(features[features < self.W.shape[1] - self.has_free])

    def _choose(self) -> float:
        """Renew the working set, and return the highest entry score that is left out."""
        columns = self.columns
        used = self.penalty.support(self.W)
        n_used = int(np.count_nonzero(used))
        scores = np.where(used, -np.inf, self.entry_scores)
        idle = (scores[columns.features] < -0.03) & ~used[columns.features]
        if np.count_nonzero(idle) > 0.15 * n_used + 30:
            columns.keep(np.flatnonzero(~idle))
        scores[columns.features] = -np.inf
        scores[len(scores) - self.has_free :] = -np.inf
        wanted = max(int(n_used * self.growth), self.least_growth)
        wanted = min(wanted, 2 * int(np.count_nonzero(scores > 0)) + _FIRST_SIZE // 5)
        near = np.flatnonzero(scores > -0.1)
        left_out = 0.0
        if len(near) > wanted:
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
        self._solve(
            max(0.2 * left_out, 0.3 * goal / self.sensitivity), float(self.entry_scores.max())
        )
        self.G = self._gradient()
        self.entry_scores = self.penalty.entry_scores(self.G, self.level)
        outside = self.entry_scores.copy()
        outside[self.columns.features] = outside[len(outside) - self.has_free :] = 0.0
        highest = float(outside.max())
        if highest > 0.05 and not self.work.is_spent:
            # The gap is about this, and too wide to screen by.
            return max(highest / (1 + highest), 2 * goal)
        gap = self._gap()
        if gap > goal * self.size:
            self._screen(gap)
        return gap / self.size

    def _solve(self, goal: float, outside: float) -> None:
        """Take Newton steps until the working set's violations are within goal·level."""
        columns = self.columns
        features = self.columns.features
        penalty = self.penalty.on(columns.penalised_as)
        level = self.level[columns.penalised_as]
        if not self.is_quadratic:
            # With features still to be found, more digits would be wasted.
            goal = max(goal, 1e-3 * outside)
        for step in range(_MOST_STEPS):
            X = columns.inward(self.W[:, features])
            slopes = self._slopes()
            gradient = columns.adjoint(slopes) if step else columns.slopes(self.G[:, features])
            worst = float(np.max(np.abs(penalty.violation(X, gradient)) / level, initial=0.0))
            if step and (worst <= goal or self.work.is_spent):
                return
            h = [self._curvature(local) for local in self.locals]
            by_gram = prefers_gram(columns, len(X), self.has_fixed_curvature)
            by_gram |= self.has_stalled and len(features) <= WIDEST_GRAM
            model = QuadraticModel(
                columns,
                slopes,
                gradient,
                h,
                is_coupled=self.is_coupled,
                has_fixed_curvature=self.has_fixed_curvature,
                by_gram=len(h[0]) == 1 and by_gram,
            )
            model_goal = goal if self.is_quadratic else max(goal / 2, min(0.05, worst) * worst)
            minimiser, on_free = model.minimise(penalty, level, X, model_goal, self.size, self.work)
            is_further = is_length(self.problem.loss) and self._overshoot(
                penalty, X, minimiser, on_free
            )
            if not is_further and not self._advance(penalty, X, minimiser, on_free):
                columns.overlaps[:] = 0.0
                return
            if model.has_stalled:
                columns.overlaps[:] = 0.0
            if model.has_stalled and not self.has_stalled:
                self.has_stalled = True
            elif self.is_quadratic or model.has_stalled:
                return

    def _change(self, step: Array, on_free: Array) -> list[Array]:
        """Return how a step changes the loss's arguments, block by block."""
        dz = [by_output.ravel() for by_output in self.columns.scores(step, on_free)]
        return [self.outputs.of_scores(dz[0])] if self.outputs else dz

    def _overshoot(self, penalty: Groupwise, X: Array, minimiser: Array, on_free: Array) -> bool:
        """Try a longer step, and return whether it was taken.

        Along the residual, a length has less curvature than its parabola.
        """
        (z,) = self.z
        (dz,) = self._change(minimiser - X, on_free)
        stretch = 1 / max(1 - float(z @ dz) ** 2 / float(z @ z * (dz @ dz) + 1e-300), 0.1)
        further = X + stretch * (minimiser - X)
        further = np.clip(further * (further * minimiser > 0), penalty.lower, penalty.upper)
        loss = self.problem.loss
        beyond = z + self._change(further - X, stretch * on_free)[0]
        if loss.value(beyond) + penalty.value(further) >= loss.value(z + dz) + penalty.value(
            minimiser
        ):
            return False
        return self._advance(penalty, X, further, stretch * on_free)

    def _advance(self, penalty: Groupwise, X: Array, minimiser: Array, on_free: Array) -> bool:
        """Backtrack until the objective falls by a fraction of what the slope promises.

        Return whether it did.
        """
        dz = self._change(minimiser - X, on_free)
        z = self.z
        locals_ = self.locals
        loss = self.loss
        before = penalty.value(X)
        promised = before - penalty.value(minimiser)
        promised -= sum(float(local.slope @ d) for local, d in zip(locals_, dz, strict=True))
        length = 1.0
        trial = minimiser
        for _ in range(50):
            self._set_scores([scores + length * d for scores, d in zip(z, dz, strict=True)])
            value = self.loss + penalty.value(trial)
            if value <= loss + before - 0.01 * length * promised + 1e-13 * (loss + before):
                break
            length /= 2
            trial = X + length * (minimiser - X)
        else:
            self.z = z
            self.locals = locals_
            self.loss = loss
            return False
        self.W[:, self.columns.features] = self.columns.outward(trial)
        self.W[:, -1] += length * on_free * self.has_free
        self.size = self.problem.size(value + self.problem.constant)
        if length == 1:
            self.damping = max(self.damping / 10, _LEAST_DAMPING)
        elif length < 0.2:
            self.columns.overlaps[:] = 0.0
            self.damping = min(max(self.damping / length, 1e-3), max(10 * self.damping, 1.0))
        return True

    def _gap(self) -> float:
        """Return the gap at the loss's slopes, shrunk by θ into the penalties' dual domain."""
        problem = self.problem
        near = self.entry_scores > 0
        near[self.columns.features] = True
        features = self._in_groups(np.flatnonzero(near))
        if self.has_free:
            features = np.append(features, self.W.shape[1] - 1)
        penalty = self.penalty.on(features)
        X = self.W[:, features]
        G = self.G[:, features]
        violation = np.abs(penalty.violation(X, G))
        relative = np.sqrt(
            penalty.over_groups(np.sum((violation / self.level[features]) ** 2, axis=0))
        )
        has_ridge = penalty.l2 > 0
        theta = 1 / (1 + np.max(relative, where=~has_ridge, initial=0.0))
        off = violation + (1 - theta) * np.abs(G)
        gap = float(np.sum(np.where(has_ridge, off**2 / (2 * penalty.l2), off * np.abs(X))))
        for block, local, z in zip(problem.blocks, self.locals, self.z, strict=True):
            alpha = theta * local.slope
            gap += max(local.value + block.function.conjugate(alpha) - float(alpha @ z), 0.0)
        # The certificate must cancel what is left where no penalty can take it up.
        no_threshold = ~has_ridge & (penalty.threshold == 0)
        gap += self.size * float(np.max(relative, where=no_threshold, initial=0.0)) ** 2
        worst = relative.max(initial=0.0)
        if 0 < worst < 1e-3:
            self.sensitivity = max(gap / self.size / worst, 1e-3)
        return gap

    def _screen(self, gap: float) -> None:
        """Drop the features that the gap proves to be zero.

        The optimal dual is within √(2·gap·curvature) of the one that gave the gap.
        """
        curvature = max(block.function.largest_curvature for block in self.problem.blocks)
        if self.survivors is not None or curvature == np.inf or self.W.shape[1] < 10 * _FIRST_SIZE:
            return
        group_norms = np.sqrt(self.penalty.over_groups((self.lengths / self.level) ** 2))
        survivors = self.entry_scores + np.sqrt(2 * gap * curvature) * group_norms >= 0
        survivors[self.columns.features] = True
        if (
            self.lengths[survivors].size <= _MOST_SURVIVING * len(survivors)
            and self.columns.is_dense
        ):
            self.survivors = WorkingColumns(self.designs, None)
            self.survivors.extend(np.flatnonzero(survivors | (self.penalty.threshold == 0)))

    def solution(self) -> Solution:
        """Return the point with its duals, and keep what the next strength can use."""
        if self.survivors is not None:
            self.survivors = None
            self.G = self._gradient()
            self.entry_scores = self.penalty.entry_scores(self.G, self.level)
        w = self.W.flatten()
        if self.is_warm:
            final = _FinalState(self.columns, w.reshape(self.W.shape), self.z, self.locals, self.G)
            _final_states[self.problem.blocks[0]] = final
        duals = penalty_duals(self.problem, w, self.G.ravel())
        return Solution(w, [local.slope for local in self.locals] + duals)
