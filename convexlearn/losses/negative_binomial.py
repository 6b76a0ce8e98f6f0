"""Negative binomial regression with a log link, for counts of variance μ + μ²/θ.

With t = z − log y, half the deviance is  (y + θ)·log(1 + y·(eᵗ − 1)/(y + θ)) − y·t,  or
θ·log(1 + eᶻ/θ) where y = 0. It is convex in the score for each θ, but not in both together.
"""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, WithJsonSchema

from convexlearn.arrays import Array, Entrywise
from convexlearn.components.choices import AUTO
from convexlearn.components.values import Positive
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.smooth import Curve, CurveSum
from convexlearn.losses import negative_binomial_law
from convexlearn.losses.count_shape import LARGEST_THETA, LEAST_THETA
from convexlearn.losses.likelihoods import Likelihood
from convexlearn.losses.log_link import (
    LogLink,
    Poisson,
    excess_entropy,
    poisson_conjugate,
    reference_mean,
)

# Beyond this score the loss is a straight line to rounding, for any θ that is allowed.
_STRAIGHT = 300.0


class NegativeBinomial(LogLink):
    """y·log(y/μ) − (y + θ)·log((y + θ)/(μ + θ)), for counts of variance μ + μ²/θ. The prediction
    is μ = eᶻ. With `theta: auto`, θ is estimated by maximum likelihood."""

    type: Literal["negative_binomial"] = "negative_binomial"
    theta: Annotated[
        Positive,
        Field(ge=LEAST_THETA, le=LARGEST_THETA, default=AUTO, validate_default=True),
        WithJsonSchema({"anyOf": [{"type": "number", "exclusiveMinimum": 0}, {"const": AUTO}]}),
    ]
    positional = ("theta",)
    estimable = ("theta",)

    def function(self, y: Array, weight: Entrywise) -> Function:
        return CurveSum(_NegativeBinomialCurve(self.theta), y, weight)

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        return Poisson().centre(y, weight, offset)

    def target_range(self) -> tuple[float, float]:
        return 0.0, np.inf

    def likelihood(self) -> Likelihood:
        return negative_binomial_law.NegativeBinomial(excess=1 / self.theta)

    def formula(self) -> str:
        theta = f"{self.theta:g}"
        return f"(y·log y − y·z − (y + {theta})·log((y + {theta})/(exp(z) + {theta})))"


class _NegativeBinomialCurve(Curve):
    def __init__(self, theta: float) -> None:
        self.theta = theta

    def value(self, z: Array, y: Array) -> Array:
        # Exchanging y and θ turns t round. With the smaller in y's place, the least cancels.
        theta = self.theta
        t = np.where(y > theta, -z, z)
        curved = np.minimum(t, _STRAIGHT)
        smaller = np.minimum(y, theta)
        growth = np.where(y > 0, smaller * np.expm1(curved), np.exp(curved))
        total = y + theta
        return total * (np.log1p(growth / total) + (t - curved)) - smaller * t

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        mean = reference_mean(y) * np.exp(np.minimum(z, _STRAIGHT))
        inverse = 1 / (mean + self.theta)
        damping = self.theta * inverse
        return damping * (mean - y), (y + self.theta) * damping * (mean * inverse)

    def conjugate(self, a: Array, y: Array) -> Array:
        return poisson_conjugate(a, y) + self.theta * excess_entropy(-a / self.theta)

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        return -y, self.theta

    def epigraph(self, form: ConicForm, z: Affine, y: Array) -> Affine:
        # log((θ + reference·eᵗ)/(y + θ)) ≤ b is  θ·e⁻ᵇ + reference·eᵗ⁻ᵇ ≤ y + θ.
        total = y + self.theta
        reference = reference_mean(y)
        loss = form.variable(np.minimum(reference, self.theta))
        bound = (loss + z * y) * (1 / total)
        # The terms are measured from their values at a perfect fit, in units of the smaller.
        moved = form.variable(np.minimum(reference, self.theta))
        form.exponential(-bound, 1.0 - moved * (1 / self.theta))
        form.exponential(z - bound, (moved + y) * (1 / reference))
        return loss
