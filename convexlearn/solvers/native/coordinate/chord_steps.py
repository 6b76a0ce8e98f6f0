"""Following a path by steps on an old Gram matrix, for a loss that compares rows.

The model's gradient drifts from the true one by about as much between any two neighbouring
strengths. Each point is therefore predicted from the model with the last drift added, which also
foresees the features that enter. Most points then need one evaluation of the loss, to check them.
"""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.curvature import Local
from convexlearn.problem.groupwise import Groupwise
from convexlearn.solvers.native.coordinate.penalty_rows import Penalties
from convexlearn.solvers.native.coordinate.proximal_newton import ProximalNewton
from convexlearn.solvers.native.coordinate.working_gram import WorkingGram

_MOST_STEPS = 8
# Each model is minimised to this fraction of the violation that its point is allowed.
_MODEL_ACCURACY = 0.1


class ChordSteps:
    """A point on a fixed working set under entrywise penalties, with the loss's gradient there."""

    def __init__(self, newton: ProximalNewton, gram: WorkingGram, last_step: Array) -> None:
        """Begin at Newton's point. `last_step` is how its coefficients changed to get there."""
        self._newton = newton
        self._gram = gram
        (self._block,) = newton.problem.blocks
        (self._columns,) = newton.columns.parts
        self.x = newton.W[0, newton.columns.features]
        (self._z,) = newton.z
        (self._local,) = newton.locals
        self._gradient = self._local.slope @ self._columns
        curved = self._local.curvature().times(self._columns @ last_step) @ self._columns
        self._drift = curved - gram.corner @ last_step

    def advance(self, penalty: Groupwise, allowed: Array, ratio: float) -> bool:
        """Move to the minimiser under these penalties, and return whether it was reached.

        `ratio` is the length of this step along the path over that of the last.
        """
        rows = penalty.l1[None], penalty.l2[None], _MODEL_ACCURACY * allowed[None]
        penalties = Penalties(*rows, penalty.lower, penalty.upper)
        start = self.x
        start_gradient = self._gradient
        gradient = start_gradient + ratio * self._drift
        worst = np.inf
        for count in range(_MOST_STEPS):
            minimisers = self._newton.models.minimisers(
                self._gram, penalties, self.x.copy(), gradient
            )
            if not len(minimisers) or not self._moved_to(minimisers[0], penalty):
                return False
            earlier = worst
            violations = penalty.violation(self.x[None], self._gradient[None])
            worst = float((np.abs(violations) / allowed).max(initial=0.0))
            if count:
                self._age_gram(worst / earlier)
            if worst <= 1:
                self._drift = self._gradient - start_gradient - self._gram.corner @ (self.x - start)
                return True
            gradient = self._gradient.copy()
        return False

    def _moved_to(self, x: Array, penalty: Groupwise) -> bool:
        """Move to x unless that raises the objective by more than a near miss would."""
        z = self._columns @ x + self._block.shift
        local: Local = self._block.function.local(z)
        rise = (
            local.value - self._local.value + penalty.value(x[None]) - penalty.value(self.x[None])
        )
        if not rise <= 1e-7 * self._newton.size:
            return False
        self.x = x
        self._z = z
        self._local = local
        self._gradient = local.slope @ self._columns
        return True

    def _age_gram(self, rate: float) -> None:
        """Renew the Gram matrix if its age has cost enough steps, the last at this rate."""
        newton = self._newton
        newton.models.age_gram(min(rate, 1.0), np.inf)
        if newton.columns.gram is None:
            self.hand_back()
            self._gram = newton.gram() or self._gram

    def hand_back(self) -> None:
        """Make the present point Newton's own."""
        W = self._newton.W.copy()
        W[0, self._newton.columns.features] = self.x
        self._newton.move_to(W, [self._z])
