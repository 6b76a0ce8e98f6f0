"""The proximal maps of vector norms,  x = argmin t‖x‖ + ½‖x − z‖²,  with their Jacobians."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.curvature import Product

T = TypeVar("T")


class Shrunk(NamedTuple):
    """A prox x, with its Jacobian in z."""

    x: Array
    jacobian: Product
    # The Jacobian's diagonal, leaving out its terms of low rank.
    diagonal: Entrywise

    def plus_outer(self, vector: Array, factor: float) -> "Shrunk":
        """Return it with factor·vector·vector' added to the Jacobian."""

        def jacobian(dz: Array) -> Array:
            return self.jacobian(dz) + factor * (dz @ vector)[..., None] * vector

        return self._replace(jacobian=jacobian)


def entrywise(x: Array, diagonal: Entrywise) -> Shrunk:
    """Return a prox whose Jacobian is diagonal."""
    return Shrunk(x, lambda dz: diagonal * dz, diagonal)


def falling_root(measure: Callable[[float], tuple[float, float, T]], highest: float) -> T:
    """Return the third result of `measure` where its first falls through zero.

    The second is the first's slope, and the root is in (0, highest). It is found by Newton's
    method, kept inside a bracket.
    """
    low = 0.0
    high = highest
    t = highest / 2
    for _ in range(200):
        value, slope, result = measure(t)
        low, high = (t, high) if value > 0 else (low, t)
        step = -value / slope if slope < 0 else np.inf
        if value == 0 or min(abs(step), high - low) <= 1e-15 * highest:
            break
        t = t + step if low < t + step < high else (low + high) / 2
    return result


def of_sum(z: Array, t: float) -> Shrunk:
    """Return the prox of t‖·‖₁, which is soft thresholding."""
    kept = np.abs(z) > t
    return entrywise(kept * (z - np.copysign(t, z)), kept.astype(float))


def of_largest_sum(z: Array, t: float, shape: tuple[int, int], axis: int) -> Shrunk:
    """Return the prox of t times the largest of the absolute sums along `axis`.

    The sums above some common level are soft-thresholded down to it, by amounts that add up to t.
    """
    sizes = np.abs(z.reshape(shape))
    if sizes.max(axis=axis).sum() <= t:
        return entrywise(np.zeros_like(z), 0.0)
    sums = np.cumsum(-np.sort(-sizes, axis=axis), axis=axis)
    counts = np.expand_dims(np.arange(1.0, shape[axis] + 1), 1 - axis)
    level = 0.0
    # The total amount is convex and piecewise linear in the level, so Newton's method ends.
    for _ in range(z.size + 1):
        candidates = (sums - level) / counts
        amounts = np.maximum(candidates.max(axis=axis, keepdims=True), 0.0)
        mobility = (amounts > 0) / (candidates.argmax(axis=axis, keepdims=True) + 1)
        step = (amounts.sum() - t) / max(mobility.sum(), 1e-300)
        if step <= 1e-16 * level:
            break
        level += step
    kept = (sizes > amounts) | (amounts == 0)
    signs = kept * np.sign(z.reshape(shape))

    def jacobian(dz: Array) -> Array:
        change = dz.reshape(*dz.shape[:-1], *shape)
        along = (signs * change).sum(axis=axis - 2, keepdims=True)
        return (kept * change - signs * mobility * along).reshape(dz.shape)

    x = (signs * (sizes - amounts)).ravel()
    diagonal = (kept * (1 - mobility)).ravel()
    common = (signs * mobility).ravel()
    return Shrunk(x, jacobian, diagonal).plus_outer(common, 1 / max(mobility.sum(), 1e-300))


def of_power(z: Array, t: float, p: float) -> Shrunk:
    """Return the prox of t times the p-norm, for z ≥ 0.

    With N = ‖x‖, a = x/N and u = a^(p − 1), it solves N·a + t·u = z.
    """
    if power_norm(z, p / (p - 1)) <= t:
        return entrywise(np.zeros_like(z), 0.0)
    e = max(p - 1, 1 / (p - 1))

    def measure(length: float) -> tuple[float, float, tuple[float, Array, Array, Array]]:
        # Solved for the larger of a and u, in which the equation is convex.
        linear, curved = (length, t) if p >= 2 else (t, length)
        s = np.minimum(z / linear, (z / curved) ** (1 / e))
        for _ in range(100):
            step = (linear * s + curved * s**e - z) / (linear + curved * e * s ** (e - 1))
            s = s - step
            if np.all(step <= 1e-15 * s):
                break
        curved_slope = curved * e * s ** (e - 1)
        a, u = (s, s**e) if p >= 2 else (s**e, s)
        diagonal = (linear if p >= 2 else curved_slope) / (linear + curved_slope)
        mass = float(a @ u)
        slope = -p * float((a * u) @ diagonal) / (length * mass)
        return float(np.log(mass)), slope, (length, a, u, diagonal)

    length, a, u, diagonal = falling_root(measure, power_norm(z, p))
    factor = t * (p - 1) / length / max(float((a * u) @ diagonal), 1e-300)
    return entrywise(length * a, diagonal).plus_outer(diagonal * u, factor)


def power_norm(z: Array, p: float) -> float:
    """Return the p-norm of z, without overflow."""
    largest = float(np.abs(z).max())
    return largest * float(np.sum(np.abs(z / largest) ** p) ** (1 / p)) if largest else 0.0
