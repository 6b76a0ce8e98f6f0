"""Expansions that only say how a block's columns are read: as categories, logarithms or bands."""

import math
from collections.abc import Mapping
from datetime import date
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.components.values import Count, Number, invalid
from convexlearn.data.intervals import number_or_days
from convexlearn.expansions.base import Expansion, Feature, FitContext, State
from convexlearn.expansions.knots import even_levels

_MOST_BANDS = 10_000
_USUAL_BANDS = 5


class Reading(Expansion):
    """An expansion that reading the columns carries out, before any standardising."""

    is_reading = True

    def fit(self, X: Any, context: FitContext) -> State:
        return {}

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        return inputs

    def apply(self, X: Any, state: State) -> Array | SparseMatrix:
        return X


class OneHot(Reading):
    """An indicator for each value, as with `categorical: true`."""

    type: Literal["one_hot"] = "one_hot"


class Log(Reading):
    """The natural logarithm of each number plus `shift`, which must be positive."""

    type: Literal["log"] = "log"
    shift: Number = 0.0
    positional = ("shift",)


def _edge_list(given: Any) -> Any:
    """Return the edges with dates as days, and without the infinite ends that the bands have."""
    given = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(given, list | tuple | range):
        raise invalid("List the edges, as in [25, 40, 65]. For a number of bands, use `count`.")
    edges = []
    for edge in given:
        if isinstance(edge, str | date):
            number = number_or_days(str(edge).replace(".inf", "inf"))
            edge = edge if math.isnan(number) else number
        if not (isinstance(edge, float) and math.isinf(edge)):
            edges.append(edge)
    return edges


_Edges = Annotated[
    list[Number],
    Field(min_length=1, max_length=_MOST_BANDS),
    BeforeValidator(_edge_list, json_schema_input_type=list[float | str]),
]


class Bins(Reading):
    """An ordered category of bands, cut at `edges` or else into `count` bands at quantiles (five by
    default). A band includes its right edge, unless it is `closed: left`. The outer bands have no
    end."""

    type: Literal["bins"] = "bins"
    edges: _Edges | None = None
    count: Annotated[Count, Field(ge=2, le=_MOST_BANDS)] | None = None
    closed: Literal["left", "right"] = "right"
    positional = ("edges",)

    @model_validator(mode="after")
    def _cuts_in_one_way(self) -> "Bins":
        if self.edges is not None and self.count is not None:
            raise invalid("Give `edges` or `count`, not both.", "count")
        if self.edges is None and self.closed == "left":
            raise invalid("This is for listed `edges`. Add those, or remove it.", "closed")
        for before, after in pairwise(self.edges or ()):
            if before >= after:
                message = f"The edges must rise, but {after:g} follows {before:g}. Reorder them."
                raise invalid(message, "edges")
        return self

    @classmethod
    def other_meaning_of_list(cls, key: str, given: Mapping[str, Any]) -> str | None:
        return "To cut at these values, list them as `edges`." if key == "count" else None

    @property
    def quantile_levels(self) -> Array:
        """The levels of the quantiles that are its edges, if it lists none."""
        return even_levels((self.count or _USUAL_BANDS) - 1)

    def edges_among(self, values: Array, weights: Array) -> tuple[float, ...]:
        """Return its quantiles of sorted distinct values. Those that tie make one edge."""
        if len(values) < 2:
            return ()
        cumulative = np.cumsum(weights)
        chosen = np.searchsorted(cumulative, self.quantile_levels * cumulative[-1] * (1 - 1e-12))
        # An edge at the greatest value would part nothing, so that value gets a band of its own.
        return tuple(values[np.unique(np.minimum(chosen, len(values) - 2))].tolist())
