"""Bases in each numeric input alone, for additive models. Indicators pass through unchanged."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter, WrapValidator

from convexlearn.arrays import Array, SparseMatrix, dense, side_by_side
from convexlearn.components.values import Count, Number, Positive
from convexlearn.errors import SpecError
from convexlearn.expansions.base import (
    Expansion,
    Feature,
    FitContext,
    Pieces,
    Powers,
    State,
    short_numbers,
)
from convexlearn.expansions.knots import at_quantiles, even_levels, interpolated
from convexlearn.expansions.truncated_powers import amplification, b_splines, in_b_splines
from convexlearn.expansions.working_basis import (
    LARGEST_GROUP,
    BasisChange,
    Demand,
    FeatureGroup,
    decimals,
    factored,
    mixed,
)

_FunctionCount = Annotated[Count, Field(le=10_000)]


class _Univariate(Expansion):
    """An expansion of each numeric input by itself. Its state has an entry for each input."""

    keeps_levels = True

    @abstractmethod
    def fit_one(self, x: Array, index: int, context: FitContext) -> Any:
        """Return the state of one input, given its training values."""

    @abstractmethod
    def names(self, name: str, fitted: Any) -> list[str]:
        """Return the names of the features of one input."""

    @abstractmethod
    def basis_at(self, x: Array, fitted: Any) -> Array | SparseMatrix:
        """Return the features of one input at these values."""

    def fit(self, X: Any, context: FitContext) -> State:
        fitted = [
            None if each.is_level else self.fit_one(dense(X[:, [j]])[:, 0], j, context)
            for j, each in enumerate(context.inputs)
        ]
        return {"inputs": fitted}

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        features = []
        for each, fitted in zip(inputs, state["inputs"], strict=True):
            if fitted is None:
                features.append(each)
            else:
                features += [Feature(name, each.sources) for name in self.names(each.name, fitted)]
        return features

    def apply(self, X: Any, state: State) -> Array | SparseMatrix:
        blocks = [
            X[:, [j]] if fitted is None else self.basis_at(dense(X[:, [j]])[:, 0], fitted)
            for j, fitted in enumerate(state["inputs"])
        ]
        return side_by_side(blocks or [X])


class Trigonometric(_Univariate):
    """sin and cos of 2πkx/period, for k from 1 to `harmonics`. The period is in the column's own
    unit, unless it is `in_units: standardized`."""

    type: Literal["trigonometric"] = "trigonometric"
    period: Positive
    harmonics: Annotated[_FunctionCount, Field(ge=1)] = 1
    in_units: Literal["standardized"] | None = None
    positional = ("period", "harmonics")
    learns = "shape"

    @property
    def needs_own_units(self) -> bool:
        return self.in_units is None

    @classmethod
    def other_meaning_of_list(cls, key: str, given: Mapping[str, Any]) -> str | None:
        return "For several periods at once, write a block for each." if key == "period" else None

    def fit_one(self, x: Array, index: int, context: FitContext) -> bool:
        context.reserve(2 * self.harmonics * len(context.inputs))
        return True

    def names(self, name: str, fitted: Any) -> list[str]:
        orders = range(1, self.harmonics + 1)
        return [f"{f}({2 * k}π*{name}/{self.period:g})" for k in orders for f in ("sin", "cos")]

    def basis_at(self, x: Array, fitted: Any) -> Array:
        phases = x % self.period / self.period
        angles = np.outer(phases, 2 * np.pi * np.arange(1, self.harmonics + 1))
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(x), -1)
        # Rounding would turn a wave that is zero on all the rows into a column of noise.
        return np.where(np.abs(waves) < 4e-15 * self.harmonics, 0.0, waves)


def _count_or_positions(given: Any, _: Any) -> Any:
    given = given.tolist() if hasattr(given, "tolist") else given
    is_list = isinstance(given, list | tuple)
    return TypeAdapter(list[Number] if is_list else _FunctionCount).validate_python(given)


class Spline(_Univariate, Powers):
    """Piecewise polynomials. `knots` is a list of the inner ones, or how many to put at quantiles.
    Listed knots are in the column's own unit, unless they are `in_units: standardized`. Beyond the
    training range, `bspline` goes on in a straight line, and `truncated_power` as its formulas
    do. As R's `bs` has it, `constant: false` always leaves the first B-spline out, and
    `interpolated: true` takes quantiles between values and without weights."""

    type: Literal["spline"] = "spline"
    knots: Annotated[_FunctionCount | list[Number], WrapValidator(_count_or_positions)] = 5
    basis: Literal["bspline", "truncated_power"] = "bspline"
    degree: Annotated[Count, Field(ge=1, le=10)] = 3
    in_units: Literal["standardized"] | None = None
    constant: bool | None = None
    interpolated: bool | None = None
    positional = ("knots", "basis")
    learns = "quantiles"

    @property
    def is_bspline(self) -> bool:
        return self.basis == "bspline" and self.constant is not False

    def fit(self, X: Any, context: FitContext) -> State:
        if self.interpolated:
            context = replace(context, weight=np.ones(len(context.weight)))
        return super().fit(X, context)

    def quantile_levels(self, columns: Iterable[tuple[Array, Array]] = ()) -> Array:
        """Return the levels of the quantiles that decide the knots, in order.

        Tied values call for further ones, which the distinct values and weights of `columns` show.
        """
        count = 0 if isinstance(self.knots, list) else self.knots
        further = [
            at_quantiles(values, weights, count).levels
            for values, weights in columns
            if count < len(values) - self.degree - 1
        ]
        return np.unique(np.concatenate([even_levels(count), *further]).round(12))

    def fit_each(self, columns: dict[int, tuple[Array, Array]], context: FitContext) -> State:
        """Return the state, given values and weights for each numeric input.

        They may be a summary of the input, and need not be those of rows.
        """
        fitted: list[Any] = [None] * len(context.inputs)
        for j, (x, weight) in columns.items():
            fitted[j] = self.fit_one(x, j, replace(context, weight=weight))
        return {"inputs": fitted}

    def fit_one(self, x: Array, index: int, context: FitContext) -> dict[str, Any]:
        values, codes = np.unique(x, return_inverse=True)
        low = values[0]
        high = values[-1]
        # A column with few values gets no more functions than it can tell apart.
        degree = min(self.degree, len(values) - 1)
        if isinstance(self.knots, list):
            inner = self._listed_knots(low, high, index, context)
            degree = self.degree if low < high else 0
        elif self.knots >= len(values) - degree - 1:
            inner = values[(degree + 1) // 2 :][: len(values) - degree - 1]
        else:
            weights = np.bincount(codes, context.weight).view(np.float64)
            between = interpolated(values, weights, self.knots) if self.interpolated else None
            inner = (
                at_quantiles(values, weights, self.knots).positions if between is None else between
            )
        width = len(inner) + degree + 1
        density = min(10 * (degree + 1) / width, 1.0) if self.basis == "bspline" else 1.0
        context.reserve(width * len(context.inputs), density)
        breaks = [low, *inner.tolist(), high]
        has_baseline = not context.baselines.isdisjoint(context.inputs[index].sources)
        has_baseline |= self.constant is False
        return {"breaks": breaks, "degree": degree, "first": int(has_baseline)}

    def _listed_knots(self, low: float, high: float, index: int, context: FitContext) -> Array:
        """Return the listed knots in the units of one input, which runs from `low` to `high`."""
        if self.in_units == "standardized":
            name = context.inputs[index].name
            context = replace(context, means=None, deviations=None)
        elif context.deviations is None:
            name = context.inputs[index].name
        else:
            (name,) = context.inputs[index].sources
        listed = np.unique(self.knots)
        knots = context.standardised(index, listed)
        is_inside = (knots > low) & (knots < high)
        if not is_inside.all() and not context.is_fold:
            low, high = (context.in_own_units(index, end) for end in (low, high))
            raise SpecError(
                f"The knot {listed[~is_inside][0]:g} is not inside the training range of {name}, "
                f"{low:g} to {high:g}. Remove it."
            )
        return knots[is_inside]

    def names(self, name: str, fitted: Any) -> list[str]:
        inner = fitted["breaks"][1:-1]
        degree = fitted["degree"]
        if self.basis == "bspline":
            return [
                f"spline{j + 1}({name})" for j in range(fitted["first"], len(inner) + degree + 1)
            ]
        powers = [name if k == 1 else f"{name}^{k}" for k in range(1, degree + 1)]
        shifts = (f"({name}-{knot})".replace("--", "+") for knot in short_numbers(inner))
        return powers + [f"{shift}₊^{degree}" for shift in shifts]

    def basis_at(self, x: Array, fitted: Any) -> Array | SparseMatrix:
        breaks = np.array(fitted["breaks"])
        degree = fitted["degree"]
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
        for end, (outer, inner) in ((0, (0, 1)), (-1, (-1, -2))):
            rows = np.flatnonzero((x != inside) & (inside == breaks[end]))
            if not len(rows):
                continue
            rise = degree * (x[rows] - breaks[outer]) / (breaks[outer] - breaks[inner])
            positions = np.tile(rows, 2), np.repeat([outer, inner], len(rows)) % basis.shape[1]
            basis = basis + sparse.csr_array((np.append(rise, -rise), positions), shape=basis.shape)
        return basis[:, fitted["first"] :] if fitted["first"] else basis

    def pieces(self, state: State, index: int) -> Pieces | None:
        return state["inputs"][index] and _pieces(state, index)

    def apply(self, X: Any, state: State) -> Array | SparseMatrix:
        stated = super().apply(X, state)
        basis = state.get("basis")
        if basis is None:
            return stated
        stable = [b_splines(dense(X[:, [j]])[:, 0], *_pieces(state, j)) for j in basis["anchors"]]
        return mixed(side_by_side([stated, *stable]), basis["mixing"])

    def anchors(
        self,
        state: State,
        inputs: list[Feature],
        values_of: Callable[[list[int]], list[Array]],
        limit: float,
    ) -> list[Any]:
        """Return the position of each ill-conditioned input. Its knots say the rest."""
        if self.basis == "bspline":
            return []
        return [
            j
            for j, width in enumerate(_truncated_widths(state))
            if width > 1 and amplification(*_pieces(state, j)) > limit
        ]

    def change(self, state: State, anchors: list[Any], demand: Demand) -> BasisChange | None:
        """Return the change of basis, or None if it is too large.

        The stable functions are the stated features, and then each anchored input's B-splines.
        """
        widths = _truncated_widths(state)
        if max(widths[j] for j in anchors) > LARGEST_GROUP:
            return None
        starts = np.cumsum([0, *widths]).tolist()
        groups = []
        first = starts[-1]
        for j in anchors:
            breaks, degree = _pieces(state, j)
            matrix = in_b_splines(decimals(breaks), degree)
            functions = list(range(first, first + len(matrix)))
            constant = np.ones(len(matrix)) if demand.has_intercept else None
            groups.append(
                FeatureGroup(functions, list(range(starts[j], starts[j + 1])), matrix, constant)
            )
            first += len(matrix)
        return factored(groups, first, starts[-1], demand)


def _pieces(state: State, index: int) -> Pieces:
    fitted = state["inputs"][index]
    return Pieces(np.array(fitted["breaks"]), fitted["degree"])


def _truncated_widths(state: State) -> list[int]:
    """Return how many features each input has in the truncated power basis."""
    return [
        1 if fitted is None else len(fitted["breaks"]) - 2 + fitted["degree"]
        for fitted in state["inputs"]
    ]
