"""What the solvers said of their gap on the way."""

import math
from collections.abc import Callable

from convexlearn.progress import Progress

_MAX_KEPT = 400


class History:
    """A listener that keeps evenly spaced estimates and the last, and passes all on to `other`.

    Iterations are counted on from one solver to the next.
    """

    def __init__(self, other: Callable[[Progress], None] | None = None) -> None:
        self._other = other
        self._kept: list[Progress] = []
        self._latest: Progress | None = None
        self._n_estimates = 0
        # One estimate in this many is kept.
        self._stride = 1
        self._earlier_iterations = 0
        self._iteration = 0

    def __call__(self, progress: Progress) -> None:
        if self._other is not None:
            self._other(progress)
        if progress.iteration < self._iteration:
            # Another solver has begun.
            self._earlier_iterations += self._iteration
        self._iteration = progress.iteration
        if progress.gap is None or not math.isfinite(progress.gap):
            return
        self._latest = Progress(
            progress.solver, self._earlier_iterations + progress.iteration, progress.gap
        )
        if self._n_estimates % self._stride == 0:
            self._kept.append(self._latest)
        self._n_estimates += 1
        if len(self._kept) > _MAX_KEPT:
            self._kept = self._kept[::2]
            self._stride *= 2

    @property
    def estimates(self) -> list[Progress]:
        """The estimates that were kept, ending with the latest."""
        if self._latest is None or self._latest is self._kept[-1]:
            return self._kept
        return [*self._kept, self._latest]
