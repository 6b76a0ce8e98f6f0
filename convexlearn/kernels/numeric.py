"""Kernels on features. d is the distance between two rows, and s² the sum of the variances of the
columns in the training rows, which is their number once they are standardised."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from convexlearn.arrays import Array, Entrywise, Indices, dense, row_squares
from convexlearn.components.values import Count, NonNegative, Positive
from convexlearn.kernels.base import Kernel, Points
from convexlearn.kernels.distances import (
    GaussianCentres,
    exact_distances,
    gaussian,
    in_same_format,
    total_variance,
)
from convexlearn.kernels.pairs import Inner, Pairs, mapped


class LinearKernel(Kernel):
    """x·x′."""

    type: Literal["linear"] = "linear"

    def is_linear(self, select: Callable[[Sequence[str] | None], Indices]) -> bool:
        return (
            self.scale == 1
            and not self.normalize
            and len(select(self.columns)) == len(select(None))
        )

    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        return Inner(*in_same_format(left.numbers(self.columns), right.numbers(self.columns)))

    def plain_diagonal(self, points: Points) -> Array:
        return row_squares(points.numbers(self.columns))

    def dimension(self, points: Points) -> float:
        return points.numbers(self.columns).shape[1]

    def plain_formula(self) -> str:
        return "x·x′"


class PolynomialKernel(Kernel):
    """(γ·x·x′ + coef0)^degree."""

    type: Literal["polynomial"] = "polynomial"
    degree: Annotated[Count, Field(ge=1, le=100)] = 3
    gamma: Positive = 1.0
    coef0: NonNegative = 1.0
    positional = ("degree",)

    def _from_products(self, products: Array) -> Array:
        base = self.gamma * products + self.coef0
        power = base.copy()
        # Many times faster than numpy's general power.
        for _ in range(self.degree - 1):
            power *= base
        return power

    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        return mapped(
            LinearKernel(columns=self.columns).plain_pairs(left, right), self._from_products
        )

    def plain_diagonal(self, points: Points) -> Array:
        return self._from_products(row_squares(points.numbers(self.columns)))

    def dimension(self, points: Points) -> float:
        inputs = points.numbers(self.columns).shape[1] + (self.coef0 > 0)
        return math.comb(inputs + self.degree - 1, self.degree)

    def plain_formula(self) -> str:
        return f"({self.gamma:g}·x·x′ + {self.coef0:g})^{self.degree}"


class _Stationary(Kernel):
    """A kernel that depends only on x − x′, and is one where that is zero."""

    @classmethod
    def other_meaning_of_list(cls, key: str, given: Mapping[str, Any]) -> str | None:
        """Refuse a list of as many length scales as columns, which reads like one for each."""
        columns = given.get("columns")
        scales = given.get(key)
        if key != "length_scale" or not isinstance(columns, list) or not isinstance(scales, list):
            return None
        if len(columns) == len(scales) > 1:
            return "For a length scale on each column, write a `product` of a kernel for each."
        return None

    def plain_diagonal(self, points: Points) -> Array:
        return np.ones(len(points))

    def _with_default(self, key: str, value: float) -> Self:
        """Return the kernel with this value for `key`, unless it has one already."""
        return self if getattr(self, key) is not None else self.model_copy(update={key: value})


class RBFKernel(_Stationary):
    """exp(−γ‖x − x′‖²). By default γ is 1/s²."""

    type: Literal["rbf"] = "rbf"
    gamma: Positive | None = None
    positional = ("gamma",)

    def fitted(self, points: Points, weight: Array) -> Self:
        gamma = self.gamma or 1 / total_variance(points.numbers(self.columns), weight)
        return self._with_default("gamma", gamma)

    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        assert self.gamma is not None
        gamma = self.gamma
        centres = right.remembered(
            self, "centres", lambda: GaussianCentres.of(right.numbers(self.columns), gamma)
        )
        return gaussian(left.numbers(self.columns), centres)

    def plain_formula(self) -> str:
        return f"exp(−{self.gamma:g}·‖x − x′‖²)"


class LaplacianKernel(_Stationary):
    """exp(−γ‖x − x′‖₁). By default γ is 1/(s√p), for p columns."""

    type: Literal["laplacian"] = "laplacian"
    gamma: Positive | None = None
    positional = ("gamma",)

    def fitted(self, points: Points, weight: Array) -> Self:
        matrix = points.numbers(self.columns)
        return self._with_default(
            "gamma", (total_variance(matrix, weight) * matrix.shape[1]) ** -0.5
        )

    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        gamma = self.gamma
        assert gamma is not None
        distances = exact_distances(
            left.numbers(self.columns), right.numbers(self.columns), "cityblock"
        )
        return mapped(distances, lambda d: np.exp(-gamma * d))

    def plain_formula(self) -> str:
        return f"exp(−{self.gamma:g}·‖x − x′‖₁)"


class MaternKernel(_Stationary):
    """2^(1−ν)/Γ(ν)·t^ν·K_ν(t) at t = √(2ν)·‖x − x′‖/length_scale. A larger `nu` is smoother, and
    0.5, 1.5 and 2.5 are the fast ones. By default the length scale is s."""

    type: Literal["matern"] = "matern"
    nu: Annotated[Positive, Field(le=30)] = 1.5
    length_scale: Positive | None = None
    positional = ("nu", "length_scale")

    def fitted(self, points: Points, weight: Array) -> Self:
        return self._with_default(
            "length_scale", total_variance(points.numbers(self.columns), weight) ** 0.5
        )

    def _from_distances(self, distances: Array) -> Array:
        assert self.length_scale is not None
        nu = self.nu
        t = distances * (math.sqrt(2 * self.nu) / self.length_scale)
        if nu == 0.5:
            return np.exp(-t)
        if nu == 1.5:
            return (1 + t) * np.exp(-t)
        if nu == 2.5:
            return (1 + t + t * t / 3) * np.exp(-t)
        from scipy.special import kv

        with np.errstate(all="ignore"):
            values = 2 ** (1 - nu) / math.gamma(nu) * t**nu * kv(nu, t)
        # Where the formula overflows or underflows, the value is its limit: one near, and zero far.
        return np.where(np.isfinite(values) & (values > 0), values, t < 1)

    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        a = left.numbers(self.columns)
        b = right.numbers(self.columns)
        return mapped(exact_distances(a, b, "euclidean"), self._from_distances)

    def plain_formula(self) -> str:
        return f"Matérn(ν = {self.nu:g}) of ‖x − x′‖/{self.length_scale:g}"


class PeriodicKernel(_Stationary):
    """exp(−2·Σⱼ sin²(π(xⱼ − x′ⱼ)/period)/length_scale²). The period is in the columns' own units,
    unless it is `in_units: standardized`."""

    type: Literal["periodic"] = "periodic"
    period: Positive
    length_scale: Positive = 1.0
    in_units: Literal["standardized"] | None = None
    positional = ("period", "length_scale")

    @classmethod
    def other_meaning_of_list(cls, key: str, given: Mapping[str, Any]) -> str | None:
        if key == "period":
            return "For several periods at once, write a `sum` or `product` of kernels."
        return super().other_meaning_of_list(key, given)

    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        periods: Entrywise = self.period
        if self.in_units is None:
            periods = self.period / right.deviations_of(self.columns)

        def on_circles(points: Points) -> Array:
            angles = dense(points.numbers(self.columns)) % periods * (2 * np.pi / periods)
            return np.hstack([np.cos(angles), np.sin(angles)])

        gamma = 0.5 / self.length_scale**2
        centres = right.remembered(
            self, "centres", lambda: GaussianCentres.of(on_circles(right), gamma)
        )
        return gaussian(on_circles(left), centres)

    def plain_formula(self) -> str:
        return f"exp(−2·sin²(π(x − x′)/{self.period:g})/{self.length_scale:g}²)"
