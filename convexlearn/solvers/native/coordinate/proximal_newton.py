"""Proximal Newton steps on a working set, for a smooth loss with `Groupwise` penalties.

Each step minimises a quadratic model of the loss, with any free column minimised out. A model's
Gram matrix is kept until the steps that its age has cost would have paid for a new one.

The slopes of a model at its minimiser are a feasible dual, however rough the model is. Their gap is
of second order in the model's error, where that of the loss's own slopes is of first order. So with
them a proof takes no more steps than an accurate objective does.
"""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, total
from convexlearn.features.operators import LEAST_COMPILED, Explicit
from convexlearn.features.per_output import Contrasts
from convexlearn.functions.curvature import AmongChoices, Local
from convexlearn.functions.of_norm import is_length
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.problem.groupwise import Groupwise
from convexlearn.problem.terms import Problem
from convexlearn.solvers.native.coordinate import costs
from convexlearn.solvers.native.coordinate.active_set import Penalties, followed
from convexlearn.solvers.native.coordinate.block_descent import descend_blocks, on_columns, on_gram
from convexlearn.solvers.native.coordinate.column_descent import ColumnDescent
from convexlearn.solvers.native.coordinate.face_newton import SMALL_FACE
from convexlearn.solvers.native.coordinate.pivots import pivoted, ridges
from convexlearn.solvers.native.coordinate.sweep_state import Quadratic
from convexlearn.solvers.native.coordinate.work import Work
from convexlearn.solvers.native.coordinate.working_columns import (
    RotatedColumns,
    WorkingColumns,
    can_rotate,
)
from convexlearn.solvers.native.coordinate.working_gram import WorkingGram

_MOST_STEPS = 25
_LEAST_DAMPING = 1e-6
# A step on a fresh model is taken to leave this fraction of the violation.
_FRESH_RATE = 0.03
# One on an old model that leaves more than this calls for a fresh one, whatever that costs.
_SLOW_RATE = 0.5
# A Gram matrix on codes that costs fewer steps than this is renewed at a lower rate already,
# while the mismatch shows that the optimum is still far.
_STEPS_PER_CHEAP_GRAM = 6
_USEFUL_RATE = 0.06
_FAR = 1e-5
# A model that will not be the last is solved to this fraction of the violation.
_FORCING = 0.1
# The next model's mismatch is taken to be this fraction of the last one's.
_NEXT_MISMATCH = 0.005
# A model's duals are of no use if they add more than this to the gap.
_FURTHEST_DUALS = 1e-3
_ROUNDING = 1e-24
_MOST_STRETCH = 10.0
# On a path a Gram matrix serves about this many strengths: for squares, and for another loss.
_REUSE_OF_SQUARES = 20
_REUSE = 6
# A single fit on a design with fewer entries than this tries to do without numba.
_LEAST_FOR_NUMBA = 50_000


class _Step(NamedTuple):
    """Where a model's minimisation ended."""

    X: Array
    on_free: Array
    # Whether it gave up, because it was too slow.
    has_stalled: bool
    # The model's curvatures in the scores, block by block.
    h: Sequence[Array]
    # The change in each block's scores, where that is known already.
    dz: list[Array] | None = None


def _is_entrywise(penalty: Groupwise, X: Array) -> bool:
    """Return whether there is one output, and no penalty ties its coefficients together."""
    return len(X) == 1 and not penalty.has_groups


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
        operators = [self.outputs.base] if self.outputs else [b.operator for b in problem.blocks]
        self.designs = [each for each in operators if isinstance(each, Explicit)]
        self._is_coupled = isinstance(self.outputs, Contrasts)
        self.is_quadratic = all(as_quadratic(block.function) for block in problem.blocks)
        # Whether the rows' curvatures change only by a common factor.
        self._has_fixed_curvature = self.is_quadratic or is_length(problem.loss)
        self.has_model_duals = not (self._has_fixed_curvature or self.outputs)
        # About how many solves a Gram matrix will serve.
        self._n_solves = 1
        if is_on_path:
            self._n_solves = _REUSE_OF_SQUARES if self.is_quadratic else _REUSE
        self._damping = _LEAST_DAMPING
        self._have_sweeps_stalled = False
        # The visits that have been lost to the age of the Gram matrix.
        self._lost_to_age = 0.0
        # What the latest model's duals add to the relative gap, by differing from the slopes.
        self._mismatch = math.inf
        p = len(penalty.l1)
        # Whether pivots in NumPy will be done long before numba would have loaded.
        is_small = not is_on_path and problem.n_rows * p < _LEAST_FOR_NUMBA
        is_entrywise = problem.width == p and not penalty.has_groups
        self._may_pivot = is_entrywise and (is_small or p <= SMALL_FACE + 1)
        # The last column, which is the intercept's if there is one, is minimised out if it is free.
        self.has_free = bool(problem.free_columns[p - 1]) and not self._is_coupled
        free = None
        if self.has_free:
            last = np.array([p - 1])
            free = [design.take(np.arange(design.shape[0]), last)[:, 0] for design in self.designs]
        self.columns: WorkingColumns
        if self.designs[0].has_codes:
            from convexlearn.solvers.native.coordinate.coded_columns import CodedColumns

            self.columns = CodedColumns(self.designs, free)
        elif can_rotate(self.designs, penalty):
            self.columns = RotatedColumns(self.designs, free, penalty)
        else:
            self.columns = WorkingColumns(self.designs, free)

    def move_to(self, W: Array, z: list[Array] | None = None) -> None:
        """Go to the point W, which has a row for each output, and whose scores may be known."""
        self.W = W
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
        if self._has_fixed_curvature:
            h = np.broadcast_to(curvature.diagonal, len(local.slope))
        else:
            least = self._damping**2 * self.size / (problem.n_rows * problem.score_unit**2)
            floor = np.abs(local.slope) * (self._damping / problem.score_unit) + least
            h = np.maximum(curvature.diagonal, floor)
        if not self.outputs:
            return h[None]
        by_output = self.outputs.on_scores(h)
        return by_output[:1] if (by_output == by_output[0]).all() else by_output

    def _curvatures(self) -> list[Array]:
        return [self._curvature(local) for local in self.locals]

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
        for count in range(_MOST_STEPS):
            slopes = self.slopes()
            if count or gradient is None:
                gradient = columns.adjoint(slopes)
            on_free = columns.along_free(slopes)
            gram = self.gram()
            # Newton steps on a Gram matrix have all their digits at no further cost.
            is_exact = self.is_quadratic or (gram is not None and _is_entrywise(penalty, X))
            looseness = 1.0
            if not is_exact or count > 1:
                worst = float((np.abs(penalty.violation(X, gradient)) / allowed).max(initial=0.0))
                is_centred = np.abs(on_free).max() * self.problem.score_unit <= excess * self.size
                if count and not worst > 1 and is_centred:
                    self.duals = [local.slope for local in self.locals]
                    self.has_converged = True
                    break
                if not is_exact and not (count and _NEXT_MISMATCH * self._mismatch <= excess):
                    looseness = max(_FORCING * worst, 0.5)
            step = self._minimise_model(gram, penalty, looseness * allowed, X, gradient, on_free)
            moved = self._advance(penalty, X, step)
            if moved is None or step.has_stalled:
                columns.overlaps[:] = 0.0
            if moved is None:
                break
            X = moved
            if step.has_stalled and self._have_sweeps_stalled:
                break
            self._have_sweeps_stalled |= step.has_stalled
            is_true = self.is_quadratic or self._mismatch <= excess
            self.has_converged = is_true and looseness <= 1 and not step.has_stalled
            if self.has_converged or self.work.is_spent:
                break
        self.W[:, columns.features] = columns.outward(X)

    def _take_model_duals(self, old: list[Local], step: _Step, dz: list[Array]) -> None:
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
            self._age_gram(math.sqrt(mismatch / gain))

    def _age_gram(self, rate: float) -> None:
        """Drop the Gram matrix if a new one is due, given what the last step left to do."""
        columns = self.columns
        if columns.gram is None:
            return
        step_cost = (
            costs.MODEL_COST / 2 + 60 * columns.n_rows + costs.sweep_cost(columns, False) / 2
        )
        useful = math.log(max(rate, _FRESH_RATE)) / math.log(_FRESH_RATE)
        self._lost_to_age += (1 - useful) * step_cost
        renewal = costs.gram_cost(columns) + columns.gram.factor.size**3 / 12
        is_cheap = self.designs[0].has_codes and renewal < _STEPS_PER_CHEAP_GRAM * step_cost
        is_due = is_cheap and rate > _USEFUL_RATE and self._mismatch > _FAR
        if is_due or rate > _SLOW_RATE or self._lost_to_age > renewal:
            columns.gram = None

    def gram(self) -> WorkingGram | None:
        """Return a Gram matrix of the whole working set, or None if that would not pay."""
        columns = self.columns
        if not self._prefers_gram():
            return None
        if columns.gram is None:
            h = self._curvatures()
            self._lost_to_age = 0.0
            return columns.current_gram(h) if len(h[0]) == 1 else None
        if is_length(self.problem.loss):
            columns.gram.reweight(self._curvatures())
        return columns.current_gram(None)

    def _prefers_gram(self) -> bool:
        columns = self.columns
        m = len(columns.features)
        if m > costs.WIDEST_GRAM or self._is_coupled:
            return False
        is_small = m <= SMALL_FACE and columns.n_stored < LEAST_COMPILED
        if self._have_sweeps_stalled or self._may_pivot or is_small:
            return True
        n_sweeps = 200 if self._has_fixed_curvature else 18 if columns.is_dense else 12
        sweeps = len(self.W) * n_sweeps * self._n_solves
        by_gram = costs.sweep_cost(columns, True)
        if len(self.W) == 1 and not isinstance(columns, RotatedColumns):
            # Only entries that move cost a row, and Newton steps spare many sweeps.
            by_gram /= 4
        missing = 1 - (columns.gram.size / max(m, 1)) ** 2 if columns.gram else 1.0
        saved = sweeps * (costs.sweep_cost(columns, False) - by_gram)
        return missing * costs.gram_cost(columns) < saved

    def _minimise_model(
        self,
        gram: WorkingGram | None,
        penalty: Groupwise,
        allowed: Array,
        X: Array,
        gradient: Array,
        on_free: Array,
    ) -> _Step:
        """Minimise the model at X. `on_free` is the loss's slope along the free column."""
        columns = self.columns
        is_entrywise = _is_entrywise(penalty, X)
        if gram is not None:
            gradient = gradient - on_free[:, None] * gram.centre
            if is_entrywise:
                l1, l2 = penalty.l1[None], penalty.l2[None]
                penalties = Penalties(l1, l2, allowed[None], penalty.lower, penalty.upper)
                x = X[0].copy()
                path = self.minimisers(gram, penalties, x, gradient[0])
                minimiser = path if len(path) else x[None]
                has_stalled = not len(path)
            else:
                minimiser, has_stalled = self._by_blocks(
                    on_gram(gram, gradient), penalty, allowed, X
                )
            free_step = -on_free / gram.free_curvature - (minimiser - X) @ gram.centre
            return _Step(minimiser, free_step, has_stalled, gram.h)
        if is_entrywise:
            return self._by_columns(penalty, allowed, X, gradient, on_free)
        h = self._curvatures()
        q = on_columns(columns, self.slopes(), h, self._is_coupled)
        minimiser, has_stalled = self._by_blocks(q, penalty, allowed, X)
        return _Step(minimiser, -q.T / q.free_curvature, has_stalled, h)

    def minimisers(
        self, gram: WorkingGram, penalties: Penalties, x: Array, gradient: Array
    ) -> Array:
        """Return the model's minimisers under as many rows of penalties as are reached.

        Where the first is not, x is moved towards it in place. The gradient is spent.
        """
        is_smooth = not penalties.l1.any() and np.isinf([penalties.lower, penalties.upper]).all()
        if is_smooth and len(path := ridges(gram.corner, penalties, x, gradient)):
            return path
        if self._may_pivot:
            rank = self.columns.n_rows - self.has_free
            if len(path := pivoted(gram.corner, rank, penalties, x, gradient)):
                return path
            self._may_pivot = False
        self.work.visits_left -= costs.MODEL_COST
        if self.work.is_spent:
            return np.zeros((0, len(x)))
        return followed(gram.matrix, gram.factor, penalties, x, gradient, self.work)

    def _by_columns(
        self, penalty: Groupwise, allowed: Array, X: Array, gradient: Array, on_free: Array
    ) -> _Step:
        h = self._curvatures()
        self.work.visits_left -= costs.MODEL_COST
        if self.work.is_spent:
            return _Step(X, 0 * on_free, True, h)
        columns = self.columns
        descent = ColumnDescent(columns, h)
        gradient = gradient[0] - on_free * descent.centre
        x, product, has_stalled = descent.minimise(penalty, allowed, X[0], gradient, self.work)
        free_step = -on_free / descent.free_curvature - (x - X[0]) @ descent.centre
        dz = np.split(product, np.cumsum([len(z) for z in self.z[:-1]], dtype=np.intp))
        if columns.free is not None:
            dz = [d + free_step * v for d, v in zip(dz, columns.free, strict=True)]
        return _Step(x[None], free_step, has_stalled, h, None if self.outputs else dz)

    def _by_blocks(
        self, q: Quadratic, penalty: Groupwise, allowed: Array, X: Array
    ) -> tuple[Array, bool]:
        X = np.array(X, order="C")
        self.work.visits_left -= costs.MODEL_COST
        if self.work.is_spent:
            return X, True
        if self._has_orthogonal_groups():
            self.columns.overlaps[:] = 1.0
        return X, descend_blocks(q, self.columns, penalty, allowed, X, self.size, self.work)

    def _has_orthogonal_groups(self) -> bool:
        if not (isinstance(self.columns, RotatedColumns) and self._has_fixed_curvature):
            return False
        h = self._curvatures()
        return all(d.min() == d.max() == h[0][0, 0] for d in h)

    def _change(self, step: Array, on_free: Array) -> list[Array]:
        """Return how a step changes the loss's arguments, block by block."""
        dz = [by_output.ravel() for by_output in self.columns.scores(step, on_free)]
        return [self.outputs.of_scores(dz[0])] if self.outputs else dz

    def _advance(self, penalty: Groupwise, X: Array, step: _Step) -> Array | None:
        """Move along a step as far as helps, and return the new X, or None if no length does."""
        dz = step.dz or self._change(step.X - X, step.on_free)
        if is_length(self.problem.loss):
            step, dz = self._stretched(penalty, X, step, dz)
        return self._backtrack(penalty, X, step, dz)

    def _stretched(
        self, penalty: Groupwise, X: Array, step: _Step, change: Sequence[Array]
    ) -> tuple[_Step, list[Array]]:
        """Return a longer step with its change in the scores, if that is better than this one.

        Along the residual, a length has less curvature than its parabola.
        """
        (z,) = self.z
        (dz,) = change
        loss = self.problem.loss
        after = penalty.value(step.X)
        # The objective along the step is β·‖z + t·dz‖ + rise·t, whose least point has a closed form.
        squares, across, step_squares = float(z @ z), float(z @ dz), float(dz @ dz)
        rise = (after - penalty.value(X)) * math.sqrt(squares) / (self.loss + 1e-300)
        if not step_squares > rise**2:
            return step, [dz]
        aside = max(squares * step_squares - across**2, 0.0) / (step_squares - rise**2)
        stretch = min(-(across + rise * math.sqrt(aside)) / step_squares, _MOST_STRETCH)
        if not stretch > 1:
            return step, [dz]
        further = X + stretch * (step.X - X)
        further = np.clip(further * (further * step.X > 0), penalty.lower, penalty.upper)
        (beyond,) = self._change(further - X, stretch * step.on_free)
        plain = loss.value(z + dz) + after
        if loss.value(z + beyond) + penalty.value(further) < plain:
            return step._replace(X=further, on_free=stretch * step.on_free), [beyond]
        return step, [dz]

    def _backtrack(
        self, penalty: Groupwise, X: Array, step: _Step, dz: list[Array]
    ) -> Array | None:
        """Halve a step until the objective falls by a fraction of what the slope promises."""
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
        if (length < 1 or self.outputs) and not self._has_fixed_curvature:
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
