"""Minimising the quadratic models of a loss on a working set, each in the way that costs least.

Any free column is minimised out. A model's Gram matrix is kept until the steps that its age has
cost would have paid for a new one.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.features.operators import LEAST_COMPILED
from convexlearn.features.per_output import Contrasts
from convexlearn.functions.of_norm import is_length
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.problem.groupwise import Groupwise
from convexlearn.problem.terms import Problem
from convexlearn.solvers.native.coordinate import costs
from convexlearn.solvers.native.coordinate.active_set import followed
from convexlearn.solvers.native.coordinate.block_descent import descend_blocks, on_columns, on_gram
from convexlearn.solvers.native.coordinate.column_descent import ColumnDescent
from convexlearn.solvers.native.coordinate.face_newton import SMALL_FACE
from convexlearn.solvers.native.coordinate.group_scales import rescaled, slack_before_rescaling
from convexlearn.solvers.native.coordinate.penalty_rows import Penalties
from convexlearn.solvers.native.coordinate.pivots import pivoted, ridges
from convexlearn.solvers.native.coordinate.rotated_columns import RotatedColumns
from convexlearn.solvers.native.coordinate.step import Step
from convexlearn.solvers.native.coordinate.sweep_state import Quadratic
from convexlearn.solvers.native.coordinate.work import Work
from convexlearn.solvers.native.coordinate.working_columns import WorkingColumns
from convexlearn.solvers.native.coordinate.working_gram import WorkingGram

# A step on a fresh model is taken to leave this fraction of the violation.
_FRESH_RATE = 0.03
# One on an old model that leaves more than this calls for a fresh one, whatever that costs.
_SLOW_RATE = 0.5
# A Gram matrix on codes that costs fewer steps than this is renewed at a lower rate already,
# while the mismatch shows that the optimum is still far.
_STEPS_PER_CHEAP_GRAM = 6
_USEFUL_RATE = 0.06
_FAR = 1e-5
# A solve takes about this many sweeps on the same Gram matrix. The first two are for a fixed
# curvature, and fewer are needed where each group's columns are orthogonal.
_SWEEPS_IF_FIXED = 200
_SWEEPS_IF_ROTATED = 40
_DENSE_SWEEPS = 18
_SPARSE_SWEEPS = 12
# On a path a Gram matrix serves about this many strengths: for squares, and for another loss.
_REUSE_OF_SQUARES = 20
_REUSE = 6
# A single fit on a design with fewer entries than this tries to do without numba.
_LEAST_FOR_NUMBA = 50_000


class Slopes(NamedTuple):
    """The loss's derivatives at the centre of a model, with a row for each output."""

    # In the scores, block by block.
    in_scores: Sequence[Array]
    # In the working set's columns, and in the free one.
    gradient: Array
    on_free: Array


def is_entrywise(penalty: Groupwise, X: Array) -> bool:
    """Return whether there is one output, and no penalty ties its coefficients together."""
    return len(X) == 1 and not penalty.has_groups


class QuadraticModels:
    """The models of one problem's loss, as its point and its working set change."""

    def __init__(
        self,
        problem: Problem,
        penalty: Groupwise,
        columns: WorkingColumns,
        work: Work,
        is_on_path: bool,
    ) -> None:
        self.columns = columns
        self._work = work
        p = len(penalty.l1)
        self._n_outputs = problem.width // p
        self._is_coupled = isinstance(problem.per_output, Contrasts)
        self._scores_are_arguments = problem.per_output is None
        self._is_length = is_length(problem.loss)
        self.is_quadratic = all(as_quadratic(block.function) for block in problem.blocks)
        # Whether the rows' curvatures change only by a common factor.
        self.has_fixed_curvature = self.is_quadratic or self._is_length
        # About how many solves a Gram matrix will serve.
        self._n_solves = 1
        if is_on_path:
            self._n_solves = _REUSE_OF_SQUARES if self.is_quadratic else _REUSE
        # Once they have, a Gram matrix is used at any cost.
        self.have_sweeps_stalled = False
        # The visits that have been lost to the age of the Gram matrix.
        self._lost_to_age = 0.0
        # Whether pivots in NumPy will be done long before numba would have loaded.
        is_small = not is_on_path and problem.n_rows * p < _LEAST_FOR_NUMBA
        is_simple = self._n_outputs == 1 and not penalty.has_groups
        # A loss that compares rows may have loaded it already.
        is_spared = is_small or (
            p <= SMALL_FACE + 1 and not (is_on_path and problem.loss.compares_rows)
        )
        self._may_pivot = is_simple and is_spared

    def gram(self, curvatures: Callable[[], list[Array]]) -> WorkingGram | None:
        """Return a Gram matrix of the whole working set, or None if that would not pay.

        `curvatures` gives the loss's present ones, block by block, with a row for each output.
        """
        columns = self.columns
        if not self._prefers_gram():
            return None
        if columns.gram is None:
            h = curvatures()
            self._lost_to_age = 0.0
            return columns.current_gram(h) if len(h[0]) == 1 else None
        if self._is_length:
            columns.gram.reweight(curvatures())
        return columns.current_gram(None)

    def _prefers_gram(self) -> bool:
        columns = self.columns
        m = len(columns.features)
        if m > costs.WIDEST_GRAM or self._is_coupled:
            return False
        is_small = m <= SMALL_FACE and columns.n_stored < LEAST_COMPILED
        if self.have_sweeps_stalled or self._may_pivot or is_small:
            return True
        n_sweeps = _DENSE_SWEEPS if columns.is_dense else _SPARSE_SWEEPS
        is_rotated = isinstance(columns, RotatedColumns)
        if self.has_fixed_curvature:
            n_sweeps = _SWEEPS_IF_ROTATED if is_rotated else _SWEEPS_IF_FIXED
        by_gram = costs.sweep_cost(columns, True)
        if self._n_outputs == 1 and not is_rotated:
            # Only entries that move cost a row, and Newton steps spare many sweeps.
            by_gram /= 4
        missing = 1 - (columns.gram.size / max(m, 1)) ** 2 if columns.gram else 1.0
        saved = self._n_outputs * n_sweeps * (costs.sweep_cost(columns, False) - by_gram)
        return missing * costs.gram_cost(columns) < self._n_solves * saved

    def age_gram(self, rate: float, mismatch: float) -> None:
        """Drop the Gram matrix if a new one is due, given the `rate` of the last step.

        `mismatch` is what that step's duals add to the relative gap.
        """
        columns = self.columns
        if columns.gram is None:
            return
        step_cost = (
            costs.MODEL_COST / 2 + 60 * columns.n_rows + costs.sweep_cost(columns, False) / 2
        )
        useful = math.log(max(rate, _FRESH_RATE)) / math.log(_FRESH_RATE)
        self._lost_to_age += (1 - useful) * step_cost
        renewal = costs.gram_cost(columns) + columns.gram.factor.size**3 / 12
        is_cheap = columns.designs[0].has_codes and renewal < _STEPS_PER_CHEAP_GRAM * step_cost
        is_due = is_cheap and rate > _USEFUL_RATE and mismatch > _FAR
        if is_due or rate > _SLOW_RATE or self._lost_to_age > renewal:
            columns.gram = None

    def minimise_on_gram(
        self,
        gram: WorkingGram,
        penalty: Groupwise,
        allowed: Array,
        X: Array,
        slopes: Slopes,
        size: float,
    ) -> Step:
        """Minimise the model at X that has this Gram matrix. `size` is that of the objective."""
        gradient = slopes.gradient - slopes.on_free[:, None] * gram.centre

        def step_to(minimiser: Array, has_stalled: bool) -> Step:
            on_free = -slopes.on_free / gram.free_curvature - (minimiser - X) @ gram.centre
            return Step(minimiser, on_free, has_stalled, gram.h)

        if not is_entrywise(penalty, X):
            q = on_gram(gram, gradient)
            return self._by_blocks(q, gram.h, penalty, allowed, X, slopes, size, step_to)
        rows = penalty.l1[None], penalty.l2[None], allowed[None]
        x = X[0].copy()
        path = self.minimisers(gram, Penalties(*rows, penalty.lower, penalty.upper), x, gradient[0])
        return step_to(path, False) if len(path) else step_to(x[None], True)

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
            rank = self.columns.n_rows - (self.columns.free is not None)
            if len(path := pivoted(gram.corner, rank, penalties, x, gradient)):
                return path
            self._may_pivot = False
        if not self._can_afford_model():
            return np.zeros((0, len(x)))
        return followed(gram.matrix, gram.factor, penalties, x, gradient, self._work)

    def _can_afford_model(self) -> bool:
        """Charge for a model in compiled code, and return whether there is work left for it."""
        self._work.visits_left -= costs.MODEL_COST
        return not self._work.is_spent

    def minimise_on_columns(
        self,
        h: list[Array],
        penalty: Groupwise,
        allowed: Array,
        X: Array,
        slopes: Slopes,
        size: float,
    ) -> Step:
        """Minimise the model at X whose curvatures are h, under groups or in many outputs."""
        q = on_columns(self.columns, slopes.in_scores, h, self._is_coupled)

        def step_to(minimiser: Array, has_stalled: bool) -> Step:
            return Step(minimiser, -q.T / q.free_curvature, has_stalled, h)

        return self._by_blocks(q, h, penalty, allowed, X, slopes, size, step_to)

    def column_descent(self, h: list[Array], slopes: Sequence[Array]) -> ColumnDescent | None:
        """Return the weighted columns of an entrywise model, or None if no work is left for it."""
        return ColumnDescent(self.columns, h, slopes) if self._can_afford_model() else None

    def minimise_by(
        self, descent: ColumnDescent, penalty: Groupwise, allowed: Array, X: Array, slopes: Slopes
    ) -> Step:
        """Minimise an entrywise model at X, by sweeps on its weighted columns."""
        columns = self.columns
        h = descent.h
        gradient = slopes.gradient[0] - slopes.on_free * descent.centre
        x, product, has_stalled = descent.minimise(penalty, allowed, X[0], gradient, self._work)
        on_free = -slopes.on_free / descent.free_curvature - (x - X[0]) @ descent.centre
        dz = np.split(product, np.cumsum([d.shape[1] for d in h[:-1]], dtype=np.intp))
        if columns.free is not None:
            dz = [d + on_free * v for d, v in zip(dz, columns.free, strict=True)]
        return Step(x[None], on_free, has_stalled, h, dz if self._scores_are_arguments else None)

    def _by_blocks(
        self,
        q: Quadratic,
        h: Sequence[Array],
        penalty: Groupwise,
        allowed: Array,
        X: Array,
        slopes: Slopes,
        size: float,
        step_to: Callable[[Array, bool], Step],
    ) -> Step:
        """Minimise a model under groups or in many outputs. `step_to` makes a step of its end."""
        columns = self.columns
        moving = np.array(X, order="C")
        if not self._can_afford_model():
            return step_to(moving, True)
        is_rotated = isinstance(columns, RotatedColumns) and self.has_fixed_curvature
        if is_rotated and all(d.min() == d.max() == h[0][0, 0] for d in h):
            # Each group's columns are orthogonal.
            columns.overlaps[:] = 1.0

        def descend(slack: float) -> Step:
            limits = slack * allowed
            has_stalled = descend_blocks(q, columns, penalty, limits, moving, size, self._work)
            return step_to(moving, has_stalled)

        slack = 1.0
        if self._scores_are_arguments and not self._is_length:
            slack = slack_before_rescaling(columns, penalty, allowed)
        step = descend(slack)
        if slack == 1 or step.has_stalled:
            return step
        return rescaled(columns, penalty, slopes.in_scores, X, step) or descend(1.0)
