"""The outer loop of the methods that ascend the dual in rounds."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from convexlearn.problem.terms import Solution
from convexlearn.solvers.budget import Budget

_MOST_ROUNDS = 2000


class Ascent(Protocol):
    def round(self, number: int, goal: float) -> float:
        """Returns the gap."""

    def is_too_slow(self, gap: float, goal: float) -> bool:
        """Whether to give way to another solver."""

    def solution(self) -> Solution: ...


def in_rounds(ascent: Ascent, goal: float, patience: int, budget: Budget) -> Iterator[Solution]:
    """It ends after `patience` rounds that fail to halve the gap."""
    mark = np.inf
    marked = 0
    for number in range(_MOST_ROUNDS):
        gap = ascent.round(number, goal)
        mark, marked = (gap, number) if gap < mark / 2 else (mark, marked)
        budget.report(gap)
        budget.keep(ascent.solution)
        if budget.spent or not 1e-15 < gap < np.inf or number > marked + patience:
            break
        if gap <= goal:
            goal = gap / 10
            yield ascent.solution()
        elif ascent.is_too_slow(gap, goal):
            return
    yield ascent.solution()
