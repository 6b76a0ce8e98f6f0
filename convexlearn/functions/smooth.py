"""Weighted sums of a smooth curve:  f(z) = Σ cᵢ·ℓ(zᵢ, yᵢ),  f*(α) = Σ cᵢ·ℓ*(αᵢ/cᵢ)."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, greatest
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Face, Function, SeparableConjugate
from convexlearn.functions.conic import ConicForm, Need

# A sum over more rows than this is worked through so many at a time, which is twice as fast.
_LONG = 2**16
_CACHED = 2**14


class Curve(ABC):
    """A nonnegative convex function ℓ(z, y) of one score, applied entry by entry."""

    # What its conic description needs, or None if it has none.
    needs: frozenset[Need] | None = frozenset({"exponential"})
    attains_minimum = False
    twice_differentiable = True
    largest_curvature = np.inf
    # The exponent of the power cones in its description, if it has any.
    exponent: float | None = None

    @abstractmethod
    def value(self, z: Array, y: Array) -> Array:
        """Return ℓ(z, y) for each entry."""

    @abstractmethod
    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        """Return the slope and the curvature in z."""

    @abstractmethod
    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        """Return the interval that the slope lies in."""

    def conjugate(self, a: Array, y: Array) -> Array:
        """Return ℓ*(a, y) for a within `slopes(y)`.

        Unless a closed form replaces this, it is found numerically, and errs only upwards.
        """
        from convexlearn.functions.numerical_conjugate import supremum

        shape = np.broadcast(a, y).shape
        a, y = (np.broadcast_to(each, shape).ravel() for each in (a, y))
        lower, upper = self.slopes(y)
        # Where the slope only tends to zero, nonnegativity gives the bound.
        sought = np.flatnonzero((a != 0) | ((lower != 0) & (upper != 0)))
        slope = a[sought]
        target = y[sought]

        def evaluate(z: Array, entries: Indices) -> tuple[Array, Array, Array]:
            return self.value(z, target[entries]), *self.derivatives(z, target[entries])

        bound = np.zeros(len(a))
        start = self.score_near(slope, target)
        bound[sought] = supremum(evaluate, slope, self.slopes(target), start).bound
        return bound.reshape(shape)

    def score_near(self, a: Array, y: Array) -> Array:
        """Return a guess at the score whose slope is a, where the numerical conjugate starts."""
        return np.zeros(len(a))

    def epigraph(self, form: ConicForm, z: Affine, y: Array) -> Affine:
        """Return an expression whose least value under the cones added to `form` is ℓ(z, y)."""
        raise NotImplementedError(f"{type(self).__name__} has no conic description")

    def describe(self, form: ConicForm, z: Affine, y: Array, weight: Entrywise) -> None:
        """Write the weighted sum of the curve into `form`."""
        form.add_linear(self.epigraph(form, z, y) * weight)

    def separable_conjugate(self, y: Array) -> SeparableConjugate | None:
        """Return the conjugate's parameters at a weight of one, if it has that shape."""
        return None


class CurveSum(Function):
    """The weighted sum of a curve over the targets y."""

    separable = True
    smooth = True

    def __init__(self, curve: Curve, y: Array, weight: Entrywise) -> None:
        self.curve = curve
        self.y = y
        self.weight = weight
        self.needs = curve.needs
        self.exponent = curve.exponent
        self.attains_minimum = curve.attains_minimum

    @property
    def largest_curvature(self) -> float:
        return self.curve.largest_curvature * greatest(self.weight)

    def value(self, z: Array) -> float:
        if len(z) > _LONG:
            return sum(piece.value(z[rows]) for rows, piece in self._pieces())
        with np.errstate(over="ignore"):
            return float((self.weight * self.curve.value(z, self.y)).sum())

    def _pieces(self) -> Iterator[tuple[slice, "CurveSum"]]:
        """Yield runs of rows that stay in cache, each with its part of the sum."""
        for start in range(0, len(self.y), _CACHED):
            rows = slice(start, start + _CACHED)
            yield rows, self.rows(rows)

    def values(self, z: Array) -> Array:
        with np.errstate(over="ignore"):
            return self.weight * self.curve.value(z, self.y)

    def rows(self, kept: Indices | slice) -> "CurveSum":
        weight = self.weight[kept] if isinstance(self.weight, np.ndarray) else self.weight
        return CurveSum(self.curve, self.y[kept], weight)

    def derivatives(self, z: Array) -> tuple[Array, Array]:
        if len(z) > _LONG:
            slope, curvature = np.empty(len(z)), np.empty(len(z))
            for rows, piece in self._pieces():
                slope[rows], curvature[rows] = piece.derivatives(z[rows])
            return slope, curvature
        slope, curvature = self.curve.derivatives(z, self.y)
        return self.weight * slope, self.weight * curvature

    def conjugate(self, alpha: Array) -> float:
        if len(alpha) > _LONG:
            return sum(piece.conjugate(alpha[rows]) for rows, piece in self._pieces())
        return float(self.conjugates(alpha).sum())

    def conjugates(self, alpha: Array) -> Array:
        # Dividing by the weight can round a point on the boundary to just outside.
        lower, upper = self.curve.slopes(self.y)
        a = np.minimum(np.maximum(alpha / self.weight, lower), upper)
        return self.weight * self.curve.conjugate(a, self.y)

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        lower, upper = self.curve.slopes(self.y)
        return self.weight * lower, self.weight * upper

    def separable_conjugate(self) -> SeparableConjugate | None:
        if (plain := self.curve.separable_conjugate(self.y)) is None:
            return None
        lower, upper = self.dual_box()
        c = self.weight
        return SeparableConjugate(lower, upper, *plain[2:4], plain.softness / c, plain.barrier * c)

    def face(self, z: Array, alpha: Array, ratio: Entrywise) -> Face:
        return Face(np.zeros(len(z), bool), np.zeros_like(z), *self.derivatives(z))

    def describe(self, form: ConicForm, z: Affine) -> None:
        self.curve.describe(form, z, self.y, self.weight)


def xlogx(x: Array) -> Array:
    """Return x·log x, with 0·log 0 = 0."""
    return x * np.log(np.where(x > 0, x, 1.0))


def log_total(weight: Array, x: Entrywise) -> float:
    """Return log Σ weight·eˣ, without overflow."""
    highest = float(np.max(x))
    return highest + float(np.log(np.sum(weight * np.exp(x - highest))))


def sigmoid(z: Array) -> Array:
    """Return 1/(1 + e⁻ᶻ), without overflow."""
    small = np.exp(-np.abs(z))
    return np.where(z >= 0, 1.0, small) / (1 + small)
