"""Anderson's extrapolation of a fixed-point iteration x ← x + f(x) (Walker and Ni 2011)."""

import numpy as np

from convexlearn.arrays import Array


class Anderson:
    """The recent steps of an iteration, from which the next point is extrapolated.

    An extrapolated point that lengthens the residual is dropped for the plain step.
    """

    def __init__(self, size: int, memory: int) -> None:
        # Single precision will do for differences, which only steer.
        self._moves, self._changes = np.empty((2, memory, size), np.float32)
        self._gram = np.zeros((memory, memory))
        self.forget()

    def forget(self) -> None:
        """Drop the history, as when the iteration itself has changed."""
        self._count = 0
        self._length = np.inf
        self._scale = 0.0
        self._last: tuple[Array, np.ndarray] | None = None

    def after(self, x: Array, residual: Array) -> Array:
        """Return the iterate after x, given f(x)."""
        plain = x + residual
        length = float(np.linalg.norm(residual))
        memory = len(self._gram)
        if self._last is not None and self._count and not length <= 1.5 * self._length:
            plain = self._last[0]
            self.forget()
            return plain
        if not (length > 0 and memory):
            return plain
        self._scale = self._scale or 1 / length
        small = np.multiply(residual.ravel(), self._scale, dtype=np.float64).astype(np.float32)
        last = self._last
        self._last = (plain, small)
        self._length = min(length, self._length)
        if last is None:
            return plain
        slot = self._count % memory
        self._count = self._count + 1
        moves = self._moves[: self._count]
        changes = self._changes[: self._count]
        np.multiply((plain - last[0]).ravel(), self._scale, out=moves[slot], casting="same_kind")
        np.subtract(small, last[1], out=changes[slot])
        used = len(moves)
        self._gram[slot, :used] = self._gram[:used, slot] = changes @ changes[slot]
        gram = self._gram[:used, :used]
        ridge = np.diag(1e-6 * gram.diagonal() + 1e-10 * (length * self._scale) ** 2)
        coefficients = np.linalg.solve(gram + ridge, changes @ small).astype(np.float32)
        return plain - np.divide(coefficients @ moves, self._scale, dtype=np.float64).reshape(
            x.shape
        )
