"""Half the squared distance of each group from a ball:  (β/2) Σ max(0, ‖z_g‖ − radius)².

Its conjugate is  Σ radius·‖α_g‖ + ‖α_g‖²/2β.
"""

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Face, Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.curvature import General, Local
from convexlearn.functions.piecewise import Piece, Piecewise


def beyond_ball(sizes: list[int], radius: float, strength: float) -> Function:
    """Return the function for consecutive groups of these sizes, piecewise if it can be."""
    if max(sizes) > 1:
        return _BeyondBall(sizes, radius, strength)
    return Piecewise(*(Piece(0.0, np.inf, 1 / strength, radius, sign) for sign in (1.0, -1.0)))


class _BeyondBall(Function):
    needs = frozenset({"quadratic", "second_order"})
    differentiable = True

    def __init__(self, sizes: list[int], radius: float, strength: float) -> None:
        self.sizes = np.array(sizes)
        self.radius = radius
        self.strength = strength
        self._starts = np.cumsum(self.sizes) - self.sizes

    def _dots(self, a: Array, b: Array) -> Array:
        return np.add.reduceat(a * b, self._starts, axis=-1)

    def value(self, z: Array) -> float:
        return self.local(z).value

    def local(self, z: Array) -> Local:
        lengths = np.maximum(np.sqrt(self._dots(z, z)), self.radius)
        beyond = lengths - self.radius
        gain = self.strength * np.repeat(beyond / lengths, self.sizes)
        radial_curvature = self.strength * (beyond > 0) * self.radius / lengths**3

        def times(dz: Array) -> Array:
            return gain * dz + z * np.repeat(
                radial_curvature * self._dots(z, dz), self.sizes, axis=-1
            )

        value = self.strength * float(beyond @ beyond) / 2
        return Local(value, gain * z, lambda: General(times, gain))

    def conjugate(self, alpha: Array) -> float:
        squares = self._dots(alpha, alpha)
        return float(np.sum(self.radius * np.sqrt(squares) + squares / (2 * self.strength)))

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        return -np.inf, np.inf

    def slack(self, alpha: Array, fraction: float, objective: float) -> Array:
        return np.full(len(alpha), fraction * objective / (self.radius * len(alpha)))

    def face(self, z: Array, alpha: Array, ratio: Entrywise) -> Face:
        return Face(np.zeros(len(z), bool), np.zeros_like(z))

    def describe(self, form: ConicForm, z: Affine) -> None:
        beyond = form.variable(np.maximum.reduceat(z.magnitude(), self._starts))
        form.second_order(beyond + self.radius, z, self.sizes)
        form.add_squares(beyond, self.strength)
