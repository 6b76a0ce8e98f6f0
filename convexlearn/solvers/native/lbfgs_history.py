"""L-BFGS's latest steps, and the inverse Hessian that they imply (Nocedal 1980)."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from convexlearn.arrays import Array


class _SecantPair(NamedTuple):
    """A step s, the change y in the gradient along it, and the curvature s'y."""

    step: Array
    change: Array
    curvature: float


class LbfgsHistory:
    """The latest `memory` steps along which the objective has positive curvature."""

    def __init__(self, memory: int) -> None:
        self._pairs: deque[_SecantPair] = deque(maxlen=memory)

    def __len__(self) -> int:
        return len(self._pairs)

    def add(self, step: Array, change: Array) -> None:
        """Remember a step and its change in the gradient, unless they show no curvature."""
        curvature = float(step @ change)
        if curvature > 0:
            self._pairs.append(_SecantPair(step, change, curvature))

    def keep_latest(self, count: int) -> None:
        """Forget all but this many of the latest steps."""
        while len(self._pairs) > count:
            self._pairs.popleft()

    def solve(self, gradient: Array, initial: Callable[[Array], Array]) -> Array:
        """Return the inverse Hessian times a gradient, by the two-loop recursion.

        `initial` applies the inverse Hessian that the steps correct.
        """
        r = gradient.copy()
        coefficients = []
        for s, y, curvature in reversed(self._pairs):
            coefficients.append(float(s @ r) / curvature)
            r -= coefficients[-1] * y
        r = initial(r)
        for s, y, curvature in self._pairs:
            r += (coefficients.pop() - float(y @ r) / curvature) * s
        return r

    def solve_from_diagonal(self, gradient: Array, diagonal: Array) -> Array:
        """Return `solve` from a diagonal Hessian, scaled to agree with the latest step."""
        scale = 1.0
        if self._pairs:
            _, change, curvature = self._pairs[-1]
            scale = curvature / float(change @ (change / diagonal))
        return self.solve(gradient, lambda r: r / diagonal * scale)
