"""The allowance of work that coordinate descent has.

Costs are counted in visits to an entry of a dense matrix, not by a clock, so results repeat.
"""

import math
from dataclasses import dataclass

from convexlearn.solvers.budget import Budget

# The most visits before the clock is looked at, and for one model.
STRETCH = 1e8
MOST_VISITS = 1e10
# With fewer numbers than this in the data, more digits than were asked for cost next to nothing.
LEAST_COSTLY = 20_000
# A sweep meets violations about this many times as large as those that it leaves.
MET_PER_LEFT = 3.0


@dataclass
class Work:
    """The visits that are left before another route would have been faster."""

    visits_left: float
    budget: Budget

    @property
    def is_spent(self) -> bool:
        return self.visits_left < 0 or self.budget.spent


class Pace:
    """How fast sweeps are bringing the violation down to one, and whether they have stopped to."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self.visited = 0.0
        # What the rest would cost at the latest rate.
        self.ahead = 0.0
        self._latest = math.inf
        self._least = math.inf
        self._idle_checks = 0

    def note(self, violation: float, visits: float) -> None:
        """Take in the violation that these further visits have left."""
        self.visited += visits
        self._work.visits_left -= visits
        self._idle_checks += 1
        if violation < 0.7 * self._least:
            self._least = violation
            self._idle_checks = 0
        # Until a rate is known, it is taken to be a good one.
        fall = math.log(self._latest / violation) if self._latest < math.inf else 2.0
        self.ahead = visits * math.log(violation) / max(fall, 1e-3)
        self._latest = violation

    def forget_rate(self) -> None:
        """Say that something other than sweeps has moved the point."""
        self._latest = math.inf

    @property
    def has_stalled(self) -> bool:
        return self._work.is_spent or self.visited > MOST_VISITS or self._idle_checks > 8

    def is_slower_than(self, visits: float) -> bool:
        """Return whether another method, which costs so much, had better take over."""
        return min(6 * self.visited, self.ahead) > visits
