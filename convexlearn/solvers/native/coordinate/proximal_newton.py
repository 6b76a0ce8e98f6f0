"""Proximal Newton steps on a working set, for a smooth loss with `Groupwise` penalties.

Each step minimises a quadratic model of the loss (see `quadratic_models`), and backtracks.

The slopes of a model at its minimiser are a feasible dual, however rough the model is. Their gap is
of second order in the model's error, where that of the loss's own slopes is of first order. So with
them a proof takes no more steps than an accurate objective does.
"""

import math
from functools import cached_property, reduce

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, total
from convexlearn.features.operators import Explicit
from convexlearn.features.per_output import Contrasts
from convexlearn.functions.curvature import AmongChoices, Local
from convexlearn.functions.of_norm import is_length
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.groupwise import Groupwise
from convexlearn.problem.terms import Problem
from convexlearn.solvers.native.coordinate.compared_columns import ComparedColumns
from convexlearn.solvers.native.coordinate.length_steps import LengthSteps
from convexlearn.solvers.native.coordinate.quadratic_models import (
    QuadraticModels,
    Slopes,
    is_entrywise,
)
from convexlearn.solvers.native.coordinate.rotated_columns import RotatedColumns, can_rotate
from convexlearn.solvers.native.coordinate.step import Step
from convexlearn.solvers.native.coordinate.work import Work
from convexlearn.solvers.native.coordinate.working_columns import WorkingColumns
from convexlearn.solvers.native.coordinate.working_gram import WorkingGram

_MOST_STEPS = 25
_LEAST_DAMPING = 1e-6
# Where few rows have any curvature at the start, sweeps on a less damped model would run far off.
_FLAT_START_DAMPING = 0.3
# A model that will not be the last is solved to this fraction of the violation.
_FORCING = 0.15
# The next model's mismatch is taken to be this fraction of the last one's.
_NEXT_MISMATCH = 0.005
# A model's duals are of no use if they add more than this to the gap.
_FURTHEST_DUALS = 1e-3
# A smaller mismatch is rounding, and says nothing of the model's age.
_ROUNDING = 1e-24
# A Hessian that couples the rows is applied to about this many columns in the time of a step.
_COLUMNS_PER_STEP = 10


def _empty_working_set(problem: Problem, penalty: Groupwise) -> WorkingColumns:
    """Return a working set with no features. The last column is minimised out if it is free."""
    outputs = problem.per_output
    operators = [outputs.base] if outputs else [block.operator for block in problem.blocks]
    designs = [each for each in operators if isinstance(each, Explicit)]
    last = np.array([len(penalty.l1) - 1])
    free = None
    if problem.free_columns[last[0]] and not isinstance(outputs, Contrasts):
        free = [design.take(np.arange(design.shape[0]), last)[:, 0] for design in designs]
    if problem.loss.compares_rows:
        return ComparedColumns(designs, None)
    if designs[0].has_codes:
        from convexlearn.solvers.native.coordinate.coded_columns import CodedColumns

        return CodedColumns(designs, free)
    if can_rotate(designs, penalty):
        return RotatedColumns(designs, free, penalty)
    return WorkingColumns(designs, free)


class ProximalNewton:
    """The coefficients W with the loss at their scores z, and the columns of the working set."""

    def __init__(
        self, problem: Problem, penalty: Groupwise, work: Work, is_on_path: bool = False
    ) -> None:
        """Prepare for steps from the point that `move_to` is given."""
        self.problem = problem
        self.work = work
        # Whether the latest solve reached its goal.
        self.has_converged = False
        self.outputs = problem.per_output
        columns = _empty_working_set(problem, penalty)
        self.designs = columns.designs
        self.has_free = columns.free is not None
        self.models = QuadraticModels(problem, penalty, columns, work, is_on_path)
        self.is_quadratic = self.models.is_quadratic
        self._compares_rows = problem.loss.compares_rows
        is_by_row = not (self.outputs or self._compares_rows)
        self.has_model_duals = is_by_row and not self.models.has_fixed_curvature
        self._damping = _LEAST_DAMPING
        self._steps_on_diagonal = 0
        # What the latest model's duals add to the relative gap, by differing from the slopes.
        self._mismatch = math.inf

    @property
    def columns(self) -> WorkingColumns:
        return self.models.columns

    def move_to(self, W: Array, z: list[Array] | None = None) -> None:
        """Go to the point W, which has a row for each output, and whose scores may be known."""
        self.W = W
        self._steps_on_diagonal = 0
        if z is None and not W.any():
            z = [np.zeros(block.operator.shape[0]) + block.shift for block in self.problem.blocks]
        self._set_scores(z or parallel.each(lambda block: block.at(W.ravel()), self.problem.blocks))
        self.size = self.problem.size(self.loss + self.problem.constant)

    def _set_scores(self, z: list[Array]) -> None:
        self.z = z
        self.locals = parallel.each(
            lambda block, scores: block.function.local(scores), self.problem.blocks, z
        )
        self.loss = sum(local.value for local in self.locals)
        # The loss's duals, block by block: its slopes, unless a model's are better.
        self.duals = [local.slope for local in self.locals]

    def slopes(self) -> list[Array]:
        """Return the loss's slopes in the scores, block by block, with a row for each output."""
        if self.outputs:
            return [self.outputs.on_scores(self.locals[0].slope)]
        return [local.slope[None] for local in self.locals]

    def full_gradient(self) -> Array:
        """Return the product of all the features with the loss's duals."""
        parts = parallel.each(
            lambda block, alpha: block.operator.adjoint(alpha), self.problem.blocks, self.duals
        )
        return total(parts).reshape(self.W.shape)

    @cached_property
    def lengths(self) -> Array:
        """The Euclidean length of each column."""
        return reduce(np.hypot, (design.column_norms for design in self.designs))

    @property
    def typical_slope(self) -> float:
        """The natural size of the gradient in a column of length one."""
        return self.size / self.problem.score_unit / math.sqrt(self.problem.n_rows)

    def _curvature(self, local: Local) -> Array:
        """Return one block's curvatures in the scores, with a row for each output.

        Levenberg's damping keeps any example from asking to move further than 1/damping.
        """
        curvature = local.curvature()
        problem = self.problem
        if isinstance(curvature, AmongChoices):
            assert isinstance(self.outputs, Contrasts)
            q = curvature.q
            return self.outputs.by_class(q + self._damping**2 * q.sum(axis=0))
        if self.models.has_fixed_curvature:
            h = np.broadcast_to(curvature.diagonal, len(local.slope))
        else:
            least = self._damping**2 * self.size / (problem.n_rows * problem.score_unit**2)
            floor = np.abs(local.slope) * (self._damping / problem.score_unit) + least
            h = np.maximum(curvature.diagonal, floor)
        if not self.outputs:
            return h[None]
        by_output = self.outputs.on_scores(h)
        return by_output[:1] if (by_output == by_output[0]).all() else by_output

    def _has_few_curved_rows(self, n_coefficients: int) -> bool:
        """Return whether so many rows are on a linear piece that the model may be unbounded."""
        if self.is_quadratic or not isinstance(self.problem.loss, Piecewise):
            return False
        pairs = zip(self.problem.blocks, self.z, strict=True)
        n_curved = sum(np.count_nonzero(block.function.derivatives(z)[1]) for block, z in pairs)
        return int(n_curved) < min(2 * n_coefficients, self.problem.n_rows)

    def _curvatures(self) -> list[Array]:
        return [self._curvature(local) for local in self.locals]

    def gram(self) -> WorkingGram | None:
        """Return a Gram matrix of the whole working set, or None if that would not pay."""
        self.columns.follow(self.locals)
        return self.models.gram(self._curvatures)

    def solve(
        self, penalty: Groupwise, allowed: Array, excess: float, gradient: Array | None = None
    ) -> None:
        """Take steps until the duals' violations are `allowed`, and they are near the slopes.

        Being off the slopes may add the fraction `excess` to the gap. The other arguments are those
        of the working set's columns. So is the loss's gradient, if that is known at the start.
        """
        columns = self.columns
        X = columns.inward(self.W[:, columns.features])
        self.has_converged = False
        loss = self.problem.loss
        if not X.any() and self._has_few_curved_rows(X.size):
            self._damping = max(self._damping, _FLAT_START_DAMPING)
        length_steps = LengthSteps(loss, penalty, self._change) if is_length(loss) else None
        worst = math.inf
        for count in range(_MOST_STEPS):
            slopes = self.slopes()
            gram = self.gram()
            descent = None
            if gram is None and is_entrywise(penalty, X):
                if (descent := self.models.column_descent(self._curvatures(), slopes)) is None:
                    break
                gradient = descent.gradient
            elif count or gradient is None:
                gradient = columns.adjoint(slopes)
            on_free = columns.along_free(slopes)
            # Newton steps on a Gram matrix have all their digits at no further cost.
            is_exact = self.is_quadratic or (gram is not None and is_entrywise(penalty, X))
            looseness = 1.0
            if not is_exact or count > 1 or self._compares_rows:
                earlier = worst
                worst = float((np.abs(penalty.violation(X, gradient)) / allowed).max(initial=0.0))
                is_centred = np.abs(on_free).max() * self.problem.score_unit <= excess * self.size
                if (count or self._compares_rows) and not worst > 1 and is_centred:
                    self.duals = [local.slope for local in self.locals]
                    self.has_converged = True
                    break
                if self._compares_rows and count and gram is not None:
                    # With no duals from the model, only the violations show the Gram matrix's age.
                    self.models.age_gram(worst / max(earlier, 1.0), math.inf)
                    gram = self.gram()
                if self._compares_rows and gram is None:
                    self._count_step_on_diagonal()
                if not is_exact and not (count and _NEXT_MISMATCH * self._mismatch <= excess):
                    looseness = max(_FORCING * worst, 0.5)
            model = penalty, looseness * allowed, X, Slopes(slopes, gradient, on_free)
            if descent is not None:
                step = self.models.minimise_by(descent, *model)
            elif gram is not None:
                step = self.models.minimise_on_gram(gram, *model, self.size)
            else:
                step = self.models.minimise_on_columns(self._curvatures(), *model, self.size)
            if length_steps is not None:
                step = length_steps.extended(X, self.W[:, -1] * self.has_free, self.z[0], step)
            moved = self._backtrack(penalty, X, step)
            if moved is None or step.has_stalled:
                columns.overlaps[:] = 0.0
            if moved is None:
                break
            X = moved
            if step.has_stalled and self.models.have_sweeps_stalled:
                break
            self.models.have_sweeps_stalled |= step.has_stalled
            is_true = self.is_quadratic or self._mismatch <= excess
            self.has_converged = is_true and looseness <= 1 and not step.has_stalled
            if self.has_converged or self.work.is_spent:
                break
        self.W[:, columns.features] = columns.outward(X)

    def _count_step_on_diagonal(self) -> None:
        """Turn to a Gram matrix once steps without one have cost as much as it would.

        Those see only the diagonal of a loss that compares rows. So they crawl along a combination
        of columns that is nearly constant, such as the sum of a category's levels.
        """
        self._steps_on_diagonal += 1
        if self._steps_on_diagonal > _MOST_STEPS + len(self.columns.features) / _COLUMNS_PER_STEP:
            self.models.have_sweeps_stalled = True

    def try_point(self, penalty: Groupwise, W: Array) -> None:
        """Move to W, which is zero where no step could move it, if that lowers the objective."""
        columns = self.columns
        old, new = (columns.inward(each[:, columns.features]) for each in (self.W, W))
        dz = self._change(new - old, (W[:, -1] - self.W[:, -1]) * self.has_free)
        before = self.z, self.locals, self.loss, self.duals
        value = self.loss + penalty.value(old)
        self._set_scores([z + d for z, d in zip(self.z, dz, strict=True)])
        if self.loss + penalty.value(new) < value:
            self.W = W
        else:
            self.z, self.locals, self.loss, self.duals = before

    def _take_model_duals(self, old: list[Local], step: Step, dz: list[Array]) -> None:
        """Make the model's slopes after a whole step the duals, if they are near the loss's."""
        duals = [local.slope + h[0] * d for local, h, d in zip(old, step.h, dz, strict=True)]
        mismatch = 0.0
        gain = 1e-300
        for alpha, local, before, d in zip(duals, self.locals, old, dz, strict=True):
            error = alpha - local.slope
            mismatch += float(error @ (error / self._curvature(local)[0])) / 2
            gain += abs(float((alpha - before.slope) @ d)) / 2
        self._mismatch = mismatch / self.size
        if self._mismatch < _FURTHEST_DUALS:
            self.duals = duals
        if self._mismatch > _ROUNDING:
            self.models.age_gram(math.sqrt(mismatch / gain), self._mismatch)

    def _change(self, step: Array, on_free: Array) -> list[Array]:
        """Return how a step changes the loss's arguments, block by block."""
        dz = [by_output.ravel() for by_output in self.columns.scores(step, on_free)]
        return [self.outputs.of_scores(dz[0])] if self.outputs else dz

    def _backtrack(self, penalty: Groupwise, X: Array, step: Step) -> Array | None:
        """Halve a step until the objective falls by a fraction of what the slope promises.

        Return the new X, or None if no length does.
        """
        dz = step.dz or self._change(step.X - X, step.on_free)
        z = self.z
        locals_ = self.locals
        loss = self.loss
        before = penalty.value(X)
        after = penalty.value(step.X)
        promised = before - after
        promised -= sum(float(local.slope @ d) for local, d in zip(locals_, dz, strict=True))
        length = 1.0
        trial = step.X
        for _ in range(50):
            self._set_scores([scores + length * d for scores, d in zip(z, dz, strict=True)])
            value = self.loss + after
            if value <= loss + before - 0.01 * length * promised + 1e-13 * (loss + before):
                break
            length /= 2
            trial = X + length * (step.X - X)
            after = penalty.value(trial)
        else:
            self._set_scores(z)
            length = 0.0
        self._mismatch = math.inf
        if (length < 1 or self.outputs) and not self.models.has_fixed_curvature:
            self.columns.gram = None
        if not length:
            return None
        if self.has_free:
            self.W[:, -1] += length * step.on_free
        self.size = self.problem.size(value + self.problem.constant)
        if length == 1:
            if self.has_model_duals:
                self._take_model_duals(locals_, step, dz)
            self._damping = max(self._damping / 10, _LEAST_DAMPING)
        elif length < 0.2:
            self.columns.overlaps[:] = 0.0
            self._damping = min(max(self._damping / length, 1e-3), max(10 * self._damping, 1.0))
        return trial
