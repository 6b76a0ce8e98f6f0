"""Following the minimiser of a smooth loss on few columns, as its `Groupwise` penalties change.

Proximal Newton steps keep one Hessian for as long as it serves, which for a sum of squares is for
ever: then no step visits the data. A point is accepted once its step promises less than the
tolerance. Nothing is proved, so this is for fits that only rank candidates.
"""

import numpy as np

from convexlearn.arrays import Array, total
from convexlearn.features.operators import Explicit
from convexlearn.functions.curvature import Diagonal
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.problem.groupwise import Groupwise, groupwise
from convexlearn.problem.terms import Problem
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.coordinate.quadratic_model import QuadraticModel, Work
from convexlearn.solvers.native.coordinate.working_columns import WorkingColumns

_WIDEST = 1000
_MOST_STEPS = 25
_MOST_VISITS = 3e8
# The Hessian is renewed once a step promises more than this fraction of what the last one did.
_SLOW = 0.03


def can_follow(problem: Problem) -> bool:
    """Return whether a `PathFollower` takes this problem.

    Only the intercept may be free, so that a minimiser exists.
    """
    if problem.per_output or not problem.loss.smooth or problem.free_columns[:-1].any():
        return False
    penalty = groupwise(problem)
    is_narrow = problem.width <= min(problem.n_rows // 2, _WIDEST)
    return is_narrow and isinstance(penalty, Groupwise) and not penalty.has_groups


class PathFollower:
    """The minimiser X under the latest penalty, and a quadratic model of the loss near it."""

    def __init__(self, problem: Problem, tolerance: float, budget: Budget) -> None:
        self.problem = problem
        self.tolerance = tolerance
        self.budget = budget
        designs = [b.operator for b in problem.blocks if isinstance(b.operator, Explicit)]
        self.columns = WorkingColumns.whole(designs)
        self.is_quadratic = as_quadratic(problem.loss) is not None
        penalty = groupwise(problem)
        assert isinstance(penalty, Groupwise)
        self.X = np.clip(np.zeros((1, problem.width)), penalty.lower, penalty.upper)
        self._recentre(self.X)
        self._renew_hessian()

    def _recentre(self, X: Array) -> None:
        """Make X the centre of the model, with the loss and gradient there."""
        blocks = self.problem.blocks
        self.centre = X
        self.locals = [block.function.local(block.at(X[0])) for block in blocks]
        self.loss = sum(local.value for local in self.locals)
        pairs = zip(blocks, self.locals, strict=True)
        self.G = total(block.operator.adjoint(local.slope) for block, local in pairs)[None]

    def _renew_hessian(self) -> None:
        """Compute the Hessian at the centre of the model."""
        self.h: list[Array] = []
        for local in self.locals:
            curvature = local.curvature()
            assert isinstance(curvature, Diagonal)
            self.h.append(np.broadcast_to(curvature.diagonal, (1, len(local.slope))))
        self.gram = self.columns.gram(self.h, has_fixed_curvature=False)

    def _minimiser(self, penalty: Groupwise, X: Array) -> Array | None:
        """Return the minimiser of the model, starting from X, or None if that is slow."""
        G = self.G + (X - self.centre) @ self.gram
        if not penalty.l1.any() and not penalty.has_bounds:
            return X - np.linalg.solve(self.gram + np.diag(penalty.l2), (G + penalty.l2 * X)[0])
        size = self.problem.size(self.loss)
        work = Work(_MOST_VISITS, self.budget)
        level = np.where(
            penalty.l1 > 0, penalty.l1, penalty.l1.mean() or size / self.problem.score_unit
        )
        model = QuadraticModel(
            self.columns, [], G, self.h, is_coupled=False, has_fixed_curvature=True, by_gram=True
        )
        minimiser = model.minimise(penalty, level, X, 10 * self.tolerance, size, work)[0]
        return None if model.has_stalled or work.is_spent else minimiser

    def follow(self, penalty: Groupwise) -> Array | None:
        """Return the minimiser under this penalty, or None where the steps do not settle.

        The penalty must have the problem's bounds.
        """
        minimise = self._minimiser if self.is_quadratic else self._descend
        try:
            X = minimise(penalty, self.X)
        except np.linalg.LinAlgError:
            return None
        if X is None or not np.isfinite(X).all():
            return None
        self.X = X
        return X[0]

    def _descend(self, penalty: Groupwise, X: Array) -> Array | None:
        """Take proximal Newton steps, the first from the centre of the model."""
        earlier = np.inf
        for _ in range(_MOST_STEPS):
            target = self._minimiser(penalty, X)
            if target is None:
                return None
            start = self.centre
            value = self.loss + penalty.value(self.centre)
            promised = (
                value - self.loss - penalty.value(target) - float(np.vdot(self.G, target - start))
            )
            if abs(promised) <= self.tolerance * self.problem.size(value):
                return target
            for length in 0.25 ** np.arange(8):
                X = start + length * (target - start)
                self._recentre(X)
                if self.loss + penalty.value(X) <= value - 0.1 * length * abs(promised):
                    break
            else:
                return None
            is_slow = length < 1 or promised > _SLOW * earlier
            earlier = np.inf if is_slow else promised
            if is_slow:
                self._renew_hessian()
        return None
