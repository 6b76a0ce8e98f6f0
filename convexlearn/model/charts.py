"""What a chart of the report shows, apart from how it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.model.tables import SummaryTable

# They stay distinct to the colour-blind.
COLOURS = ("#2f6db5", "#d9772b", "#1f9470", "#b8508f", "#56b4e9", "#8a6d1d", "#5a46a8", "#222222")
BLUE = COLOURS[0]
ORANGE = COLOURS[1]
GREY = "#8b929b"
# The most points in a scatter plot, and the most names along an axis of a heatmap.
MAX_DOTS = 1200
MAX_LABELS = 30
_MAX_SINGULAR_VALUES = 100

# line     a line through the points
# joined   the same, with the points marked if they are few
# steps    a line that stays level from each point to the next
# trace    a faint line
# rule     a dashed line
# dots     a scatter of points
# mark     one large point
# band     the area between two rows of y
# spans    a stroke between two rows of x, at each y
# bars     a histogram, with one more x than y
# level    a dashed line across the plot at one y
# upright  the same at one x
# rug      ticks at some x
SeriesKind: TypeAlias = Literal[
    "line", "joined", "trace", "rule", "dots", "mark", "band", "spans", "bars", "level", "upright",
    "rug", "steps",
]  # fmt: skip
Scale: TypeAlias = Literal["linear", "log", "whole", "dates"]


@dataclass(frozen=True)
class Series:
    """One set of marks in a plot. It is in the legend if it has a label."""

    kind: SeriesKind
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
    """Series on two axes, whose titles are `x` and `y`."""

    title: str
    caption: str
    x: str
    y: str
    series: list[Series]
    x_scale: Scale = "linear"
    y_scale: Scale = "linear"
    # Where x counts names from zero.
    x_names: list[str] | None = None
    surface: Surface | None = None
    y_names: list[str] | None = None


@dataclass(frozen=True)
class Heatmap:
    """A shaded matrix: `counts` by their fraction of the row, and other values by sign and size."""

    title: str
    caption: str
    x: str
    y: str
    columns: list[str]
    rows: list[str]
    values: Array
    counts: bool = False


Chart: TypeAlias = Plot | Heatmap
# One cell in the grid of a report's section. Text is a remark, as on a chart that is absent.
ReportCell: TypeAlias = Chart | SummaryTable | str


class ReportSection(NamedTuple):
    """A section that a feature adds to the report."""

    # Its anchor in the page.
    key: str
    title: str
    cells: Sequence[ReportCell]


def some_of(count: int, limit: int) -> Indices:
    """Return all of `count` positions, or always the same random `limit` of them."""
    if count <= limit:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, limit, replace=False))


def colour(index: int) -> str:
    """Return the colour of the series at this index. Colours repeat."""
    return COLOURS[index % len(COLOURS)]


def spectrum_plot(values: Array, caption: str, x: str) -> Plot:
    """Return a plot of the leading singular values."""
    shown = values[:_MAX_SINGULAR_VALUES]
    if len(shown) < len(values):
        caption += f" The first {len(shown)} are drawn."
    series = [Series("level", 0, 0, GREY), Series("joined", np.arange(1, len(shown) + 1), shown)]
    return Plot("Singular values", caption, x, "singular value", series, "whole")


def rank_charts(singular_values: Array | None) -> list[Chart]:
    """Return a plot of a coefficient matrix's singular values, if it has any that count."""
    if singular_values is None or not len(singular_values):
        return []
    caption = (
        f"The coefficient matrix has rank {len(singular_values):,}: its outputs share that many "
        "patterns, with these sizes."
    )
    return [spectrum_plot(singular_values, caption, "pattern")]
