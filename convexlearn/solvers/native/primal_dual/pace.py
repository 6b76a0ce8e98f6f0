"""What the gaps so far say of those to come: when to measure again, and when to stop.

The gap is about proportional to the fixed-point residual, which costs far less to compute. On
linear programs it falls about as the inverse square of the work, until the face is found.
"""

import math

# The gap is measured when the residual predicts this multiple of the goal, and whenever the work
# has grown by the second factor.
_NEAR = 1.5
_GROWTH = 2.0
# No verdict comes before this share of the allowance is spent, as gaps can begin on a plateau.
_TRIAL_SHARE = 0.2
# The verdict is optimistic: the gap is taken to fall at least as this power of the work.
_LEAST_ORDER = 5.0
# The method has stalled if the gap has not halved in this many times the iterations that came
# before, and this many more.
_PATIENCE_FACTOR = 4
_LEAST_PATIENCE = 50_000
# No smaller gap can be told from rounding.
_LEAST_GAP = 1e-15


class Pace:
    """The latest measured gap, and how fast it has been falling with the visits spent."""

    def __init__(self, allowance: float) -> None:
        self.gap: float | None = None
        self._allowance = allowance
        self._visits = 0.0
        self._residual = math.inf
        self._order = _LEAST_ORDER
        # The gap, the visits and the iterations when the gap was last halved.
        self._halved = math.inf, 0.0, 0

    def is_time_to_measure(self, visits: float, residual: float, goal: float) -> bool:
        """Return whether the gap is worth measuring after this much work, at this residual."""
        if self.gap is None or visits >= min(_GROWTH * self._visits, self._allowance):
            return True
        return self.gap * residual <= _NEAR * goal * self._residual

    def record(self, iterations: int, visits: float, residual: float, gap: float) -> None:
        """Take note of a measured gap."""
        self.gap = gap
        self._visits = visits
        self._residual = residual
        earlier_gap, earlier_visits, _ = self._halved
        if 0 < gap < earlier_gap / 2:
            if earlier_visits:
                order = math.log(earlier_gap / gap) / math.log(visits / earlier_visits)
                self._order = max(order, _LEAST_ORDER)
            self._halved = gap, visits, iterations

    def is_too_slow(self, goal: float) -> bool:
        """Return whether the allowance is spent, or will be before the gap meets the goal."""
        if self.gap is None or self._visits < _TRIAL_SHARE * self._allowance:
            return False
        return bool(self.gap * (self._visits / self._allowance) ** self._order > goal)

    def has_stalled(self, iterations: int) -> bool:
        """Return whether more iterations are unlikely to help."""
        if self.gap is not None and not _LEAST_GAP < self.gap < math.inf:
            return True
        return iterations > (1 + _PATIENCE_FACTOR) * self._halved[2] + _LEAST_PATIENCE
