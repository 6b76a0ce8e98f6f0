"""Poisson and gamma regression, in t = z − log y, where both are multiples of e^(±t) ∓ t − 1."""

from typing import Literal

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.smooth import Curve, CurveSum, log_total, xlogx
from convexlearn.losses.base import Loss
from convexlearn.losses.likelihoods import GammaLaw, Likelihood, PoissonLaw


class LogLink(Loss):
    """A loss whose prediction is eᶻ."""

    matches = "exp"

    def anchor(self, y: Array) -> Entrywise:
        return np.log(reference_mean(y))

    def class_codes(self) -> None:
        return None

    def mean(self, z: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(z)


class Poisson(LogLink):
    """eᶻ − y − yz + y·log y, for counts and rates. The prediction is eᶻ."""

    type: Literal["poisson"] = "poisson"

    def function(self, y: Array, weight: Entrywise) -> Function:
        return CurveSum(_PoissonCurve(), y, weight)

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        return log_total(weight * y if y.any() else weight, 0.0) - log_total(weight, offset)

    def target_range(self) -> tuple[float, float]:
        return 0.0, np.inf

    def likelihood(self) -> Likelihood:
        return PoissonLaw()

    def formula(self) -> str:
        return "(exp(z) − y − y·z + y·log y)"


class Gamma(LogLink):
    """ye⁻ᶻ + z − log y − 1, for positive amounts. The prediction is eᶻ."""

    type: Literal["gamma"] = "gamma"

    def function(self, y: Array, weight: Entrywise) -> Function:
        return CurveSum(_GammaCurve(), y, weight)

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        return log_total(weight * y, -offset) - log_total(weight, 0.0)

    def target_range(self) -> tuple[float, float]:
        return float(np.finfo(float).tiny), np.inf

    def likelihood(self) -> Likelihood:
        return GammaLaw()

    def formula(self) -> str:
        return "(y·exp(−z) + z − log y − 1)"


def reference_mean(y: Array) -> Array:
    """Return what exp(z) is measured against: y, or one where the count is zero."""
    return y + (y == 0)


class _PoissonCurve(Curve):
    """y·(eᵗ − t − 1), or eᵗ where y = 0."""

    def value(self, z: Array, y: Array) -> Array:
        # The term that does not apply is zero, or NaN after an overflow. `where` is twice as slow.
        with np.errstate(invalid="ignore"):
            return np.fmax(y * (np.expm1(z) - z), (y == 0) * np.exp(z))

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        mean = reference_mean(y) * np.exp(z)
        return mean - y, mean

    def conjugate(self, a: Array, y: Array) -> Array:
        return poisson_conjugate(a, y)

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        return -y, np.inf

    def epigraph(self, form: ConicForm, z: Affine, y: Array) -> Affine:
        loss = form.variable(np.ones(len(y)))
        form.exponential(z, loss + (z + 1.0) * np.sign(y))
        return loss * reference_mean(y)


class _GammaCurve(Curve):
    """e⁻ᵗ + t − 1."""

    attains_minimum = True

    def value(self, z: Array, y: Array) -> Array:
        return np.expm1(-z) + z

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        return -np.expm1(-z), np.exp(-z)

    def conjugate(self, a: Array, y: Array) -> Array:
        return excess_entropy(-a)

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        return -np.inf, 1.0

    def epigraph(self, form: ConicForm, z: Affine, y: Array) -> Affine:
        loss = form.variable(np.ones(len(y)))
        form.exponential(-z, loss - z + 1.0)
        return loss


def poisson_conjugate(a: Array, y: Array) -> Array:
    """Return the conjugate of Poisson's loss in t, for a ≥ −y."""
    return np.where(y > 0, y * excess_entropy(a / reference_mean(y)), xlogx(a) - a)


def excess_entropy(a: Array) -> Array:
    """Return (1 + a)·log(1 + a) − a, the conjugate of eᵗ − t − 1, for a ≥ −1."""
    return (1 + a) * np.log1p(np.where(a > -1, a, 0.0)) - a
