"""The outer loop of the methods that ascend the dual in rounds."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from convexlearn.problem.terms import Solution
from convexlearn.solvers.budget import Budget

_MOST_ROUNDS = 2000


class Ascent(Protocol):
    """A dual method's iterate, which improves one round at a time."""

    def round(self, number: int, goal: float) -> float:
        """Make one round of sweeps, and return the gap."""

    def is_too_slow(self, gap: float, goal: float) -> bool:
        """Return whether to give way to another solver."""

    def solution(self) -> Solution: ...


def in_rounds(ascent: Ascent, goal: float, patience: int, budget: Budget) -> Iterator[Solution]:
    """Yield a solution whenever the gap meets a goal, which then tightens.

    It ends after `patience` rounds that fail to halve the gap.
    """
    gap_to_beat = np.inf
    last_halved = 0
    for number in range(_MOST_ROUNDS):
        gap = ascent.round(number, goal)
        if gap < gap_to_beat / 2:
            gap_to_beat = gap
            last_halved = number
        budget.report(gap)
        budget.keep(ascent.solution)
        if budget.spent or not 1e-15 < gap < np.inf or number > last_halved + patience:
            break
        if gap <= goal:
            goal = gap / 10
            yield ascent.solution()
        elif ascent.is_too_slow(gap, goal):
            return
    yield ascent.solution()
