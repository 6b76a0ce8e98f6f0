"""What the solvers said of their gap on the way."""

import math
from collections.abc import Callable

from convexlearn.progress import Progress

_MOST_KEPT = 400


class History:
    """A listener that keeps evenly spaced estimates and the last, and tells another of all.
    Iterations are counted on from one solver to the next."""

    def __init__(self, other: Callable[[Progress], None] | None = None) -> None:
        self._other = other
        self._kept: list[Progress] = []
        self._latest: Progress | None = None
        self._heard = 0
        self._stride = 1
        self._before = 0
        self._iteration = 0

    def __call__(self, progress: Progress) -> None:
        if self._other is not None:
            self._other(progress)
        if progress.iteration < self._iteration:
            self._before += self._iteration
        self._iteration = progress.iteration
        if progress.gap is None or not math.isfinite(progress.gap):
            return
        self._latest = Progress(progress.solver, self._before + progress.iteration, progress.gap)
        if self._heard % self._stride == 0:
            self._kept.append(self._latest)
        self._heard += 1
        if len(self._kept) > _MOST_KEPT:
            self._kept, self._stride = self._kept[::2], 2 * self._stride

    @property
    def estimates(self) -> list[Progress]:
        if self._latest is None or self._latest is self._kept[-1]:
            return self._kept
        return [*self._kept, self._latest]
