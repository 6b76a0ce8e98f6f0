"""What a chart shows, apart from how it is drawn."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from convexlearn.arrays import Array, Indices

# They stay distinct to the colour-blind.
COLOURS = ("#2f6db5", "#d9772b", "#1f9470", "#b8508f", "#56b4e9", "#8a6d1d", "#5a46a8", "#222222")
BLUE = COLOURS[0]
ORANGE = COLOURS[1]
GREY = "#8b929b"


@dataclass(frozen=True)
class Series:
    """A `band` has two rows of y, `bars` one more x than y, and a `rule` is a dashed line. A
    `level` crosses the plot at one y, an `upright` at one x, and a `rug` marks some x. `spans` have
    two rows of x, and a `trace` is a faint line."""

    kind: Literal[
        "line", "joined", "dots", "mark", "band", "bars", "rule", "level", "upright", "rug",
        "spans", "trace",
    ]  # fmt: skip
    x: Any
    y: Any
    colour: str = BLUE
    label: str = ""


@dataclass(frozen=True)
class Surface:
    """Values on a grid, with a row for each y. If `signed`, the line of zeros is drawn."""

    x: Array
    y: Array
    values: Array
    signed: bool


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    x: str
    y: str
    series: list[Series]
    x_scale: Literal["linear", "log", "whole", "dates"] = "linear"
    y_scale: Literal["linear", "log", "dates"] = "linear"
    # Where x counts names from zero.
    x_names: list[str] | None = None
    surface: Surface | None = None
    y_names: list[str] | None = None


@dataclass(frozen=True)
class Heatmap:
    """`counts` are shaded by their share of the row, and other values by sign and size."""

    title: str
    caption: str
    x: str
    y: str
    columns: list[str]
    rows: list[str]
    values: Array
    counts: bool = False


Chart: TypeAlias = Plot | Heatmap


def some_of(count: int, most: int) -> Indices:
    """All of so many rows, or always the same random `most`."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def colour(place: int) -> str:
    return COLOURS[place % len(COLOURS)]
