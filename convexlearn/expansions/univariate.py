"""Bases in each numeric input alone, for additive models. Indicators pass through unchanged."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter, WrapValidator

from convexlearn.arrays import Array, SparseMatrix, dense, side_by_side
from convexlearn.components.values import Count, Number, Positive
from convexlearn.errors import SpecError
from convexlearn.expansions.base import Expansion, Feature, Pieces, Setting, State, short_numbers
from convexlearn.in_fold import is_fold

_Many = Annotated[Count, Field(le=10_000)]


class _Univariate(Expansion):
    keeps_levels = True

    @abstractmethod
    def fit_one(self, x: Array, name: str, setting: Setting) -> Any: ...

    @abstractmethod
    def names(self, name: str, fitted: Any) -> list[str]: ...

    @abstractmethod
    def basis_at(self, x: Array, fitted: Any) -> Array | SparseMatrix: ...

    def fit(self, X: Any, setting: Setting) -> State:
        fitted = [
            None if each.is_level else self.fit_one(dense(X[:, [j]])[:, 0], each.name, setting)
            for j, each in enumerate(setting.inputs)
        ]
        return {"inputs": fitted}

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        found = []
        for each, fitted in zip(inputs, state["inputs"], strict=True):
            names = [] if fitted is None else self.names(each.name, fitted)
            found += [each] if fitted is None else [Feature(name, each.sources) for name in names]
        return found

    def apply(self, X: Any, state: State) -> Array | SparseMatrix:
        blocks = [
            X[:, [j]] if fitted is None else self.basis_at(dense(X[:, [j]])[:, 0], fitted)
            for j, fitted in enumerate(state["inputs"])
        ]
        return side_by_side(blocks or [X])


class Trigonometric(_Univariate):
    """sin and cos of 2πkx/period, for k from 1 to `harmonics`."""

    type: Literal["trigonometric"] = "trigonometric"
    period: Positive
    harmonics: Annotated[_Many, Field(ge=1)] = 1
    positional = ("period", "harmonics")
    learns = "shape"

    def fit_one(self, x: Array, name: str, setting: Setting) -> bool:
        setting.reserve(2 * self.harmonics * len(setting.inputs))
        return True

    def names(self, name: str, fitted: Any) -> list[str]:
        orders = range(1, self.harmonics + 1)
        return [f"{f}({2 * k}π*{name}/{self.period:g})" for k in orders for f in ("sin", "cos")]

    def basis_at(self, x: Array, fitted: Any) -> Array:
        angles = np.outer(
            x % self.period / self.period, 2 * np.pi * np.arange(1, self.harmonics + 1)
        )
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(x), -1)
        # Rounding would turn a wave that is zero on all the rows into a column of noise.
        return np.where(np.abs(waves) < 4e-15 * self.harmonics, 0.0, waves)


def _count_or_places(given: Any, _: Any) -> Any:
    given = given.tolist() if hasattr(given, "tolist") else given
    is_list = isinstance(given, list | tuple)
    return TypeAdapter(list[Number] if is_list else _Many).validate_python(given)


class Spline(_Univariate):
    """Piecewise polynomials. `knots` is a list of the inner ones, or how many to put at quantiles.
    Beyond the training range, `bspline` goes on in a straight line, and `truncated_power` as its
    formulas do."""

    type: Literal["spline"] = "spline"
    knots: Annotated[_Many | list[Number], WrapValidator(_count_or_places)] = 5
    basis: Literal["bspline", "truncated_power"] = "bspline"
    degree: Annotated[Count, Field(ge=1, le=10)] = 3
    positional = ("knots", "basis")
    learns = "quantiles"

    def shares(self) -> Array:
        """The quantiles that it looks at."""
        count = 0 if isinstance(self.knots, list) else self.knots
        return np.arange(1, count + 1) / (count + 1)

    def fit_each(self, columns: dict[int, tuple[Array, Array]], setting: Setting) -> State:
        """From values and weights for each numeric input, which need not be those of rows."""
        fitted: list[Any] = [None] * len(setting.inputs)
        for j, (x, weight) in columns.items():
            fitted[j] = self.fit_one(x, setting.inputs[j].name, replace(setting, weight=weight))
        return {"inputs": fitted}

    def fit_one(self, x: Array, name: str, setting: Setting) -> dict[str, Any]:
        values, codes = np.unique(x, return_inverse=True)
        low, high = values[0], values[-1]
        # A column with few values gets no more functions than it can tell apart.
        degree = min(self.degree, len(values) - 1)
        if isinstance(self.knots, list):
            inner, degree = np.unique(self.knots), self.degree if low < high else 0
            inner = inner[(inner > low) & (inner < high)] if is_fold.get() else inner
            if len(outside := inner[(inner <= low) | (inner >= high)]):
                raise SpecError(
                    f"The knot {outside[0]:g} is not inside the training range of {name}, "
                    f"{low:g} to {high:g}. Remove it."
                )
        elif self.knots >= len(values) - degree - 1:
            inner = values[(degree + 1) // 2 :][: len(values) - degree - 1]
        else:
            reached = np.cumsum(np.bincount(codes, setting.weight))
            shares = self.shares()
            inner = np.unique(values[np.searchsorted(reached, shares * reached[-1] * (1 - 1e-12))])
            inner = inner[(inner > low) & (inner < high)]
        width = len(inner) + degree + 1
        filled = min(10 * (degree + 1) / width, 1.0) if self.basis == "bspline" else 1.0
        setting.reserve(width * len(setting.inputs), filled)
        breaks = [low, *inner.tolist(), high]
        return {"breaks": breaks, "degree": degree, "first": int(setting.has_baseline)}

    def names(self, name: str, fitted: Any) -> list[str]:
        inner, degree = fitted["breaks"][1:-1], fitted["degree"]
        if self.basis == "bspline":
            return [
                f"spline{j + 1}({name})" for j in range(fitted["first"], len(inner) + degree + 1)
            ]
        powers = [name if k == 1 else f"{name}^{k}" for k in range(1, degree + 1)]
        shifts = (f"({name}-{knot})".replace("--", "+") for knot in short_numbers(inner))
        return powers + [f"{shift}₊^{degree}" for shift in shifts]

    def basis_at(self, x: Array, fitted: Any) -> Array | SparseMatrix:
        breaks, degree = np.array(fitted["breaks"]), fitted["degree"]
        if self.basis == "truncated_power":
            beyond = np.maximum(x[:, None] - breaks[1:-1], 0.0)
            return np.hstack([x[:, None] ** np.arange(1, degree + 1), beyond**degree])
        if degree == 0:
            return np.ones((len(x), 1 - fitted["first"]))
        from scipy import sparse
        from scipy.interpolate import BSpline

        inside = np.clip(x, breaks[0], breaks[-1])
        basis = BSpline.design_matrix(inside, np.pad(breaks, degree, "edge"), degree)
        # At each end, just the two outermost functions have a slope.
        for end, (own, other) in ((0, (0, 1)), (-1, (-1, -2))):
            rows = np.flatnonzero((x != inside) & (inside == breaks[end]))
            rise = degree * (x[rows] - breaks[own]) / (breaks[own] - breaks[other])
            places = np.tile(rows, 2), np.repeat([own, other], len(rows)) % basis.shape[1]
            basis = basis + sparse.csr_array((np.append(rise, -rise), places), shape=basis.shape)
        return basis[:, fitted["first"] :]

    def pieces(self, state: State, index: int) -> Pieces | None:
        fitted = state["inputs"][index]
        return fitted and Pieces(np.array(fitted["breaks"]), fitted["degree"])
