"""Charts as figures of inline SVG, drawn by matplotlib.

Their text stays text, and legends are HTML, which wraps.
"""

import io
import threading
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.html.markup import Html, tag
from convexlearn.model.charts import BLUE, ORANGE, Chart, Heatmap, Plot, Series, Surface
from convexlearn.model.numerals import number
from convexlearn.printable import printable
from convexlearn.quiet import ignoring_warnings
from convexlearn.report.svg import inlined

_INK = "#3d444d"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "convexlearn",
    "text.parse_math": False,
    "text.color": _INK,
    "font.size": 9.5,
    "axes.edgecolor": "#aab1ba",
    "axes.labelcolor": _INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 7),
    "grid.color": "#e8ebef",
    "xtick.color": "#aab1ba",
    "ytick.color": "#aab1ba",
    "xtick.labelcolor": _INK,
    "ytick.labelcolor": _INK,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "lines.linewidth": 1.7,
}
_WIDTH = 4.7
# Beyond this, matplotlib's own arithmetic overflows.
_LARGEST = 1e150
# Matplotlib's settings are global.
_LOCK = threading.Lock()


def drawn(chart: Chart, key: str) -> Html:
    """Return a chart with its title, legend and caption. `key` is unique in its page."""
    from matplotlib import style
    from matplotlib.figure import Figure

    # The browser's fonts draw the text, so a glyph that matplotlib's lack is no fault.
    missing_glyph = "Glyph .* missing|Matplotlib currently does not support"
    with _LOCK, style.context(["default", _STYLE]), ignoring_warnings(missing_glyph):
        height = 3.2 if isinstance(chart, Plot) else min(2.5 + 0.13 * len(chart.rows), 4.8)
        figure = Figure((_WIDTH, height), layout="constrained")
        if isinstance(chart, Plot):
            _plot(figure.add_subplot(), chart)
        else:
            _heatmap(figure.add_subplot(), chart)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", transparent=True)
    series = chart.series if isinstance(chart, Plot) else []
    legend = [_legend_entry(each) for each in series if each.label]
    return tag(
        "figure",
        tag("h3", chart.title),
        inlined(svg.getvalue(), key, printable(chart.title)),
        tag("ul", *legend, class_="legend") if legend else "",
        tag("figcaption", chart.caption),
    )


def _legend_entry(series: Series) -> Html:
    shapes = {"dots": "dot", "mark": "dot", "bars": "box", "band": "box"}
    shape = "dashed" if series.kind in ("rule", "level", "upright") else shapes.get(series.kind, "")
    return tag("li", tag("i", class_=shape, style=f"color:{series.colour}"), series.label)


def _short(text: str, limit: int) -> str:
    """Return a long text without its middle, since long names often begin alike."""
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def _finite(values: Any) -> Any:
    """Return the values, with NaN for any that is too large to draw."""
    values = np.asarray(values, float)
    return np.where(np.abs(values) < _LARGEST, values, np.nan)


def _plot(axes: Any, plot: Plot) -> None:
    from matplotlib import dates, ticker

    if plot.surface is not None:
        _surface(axes, plot.surface)
    axes.set_xscale("log" if plot.x_scale == "log" else "linear")
    axes.set_yscale("log" if plot.y_scale == "log" else "linear")
    for series in plot.series:
        _series(axes, series)
    axes.grid(plot.surface is None)
    axes.set(xlabel=_short(plot.x, 50), ylabel=_short(plot.y, 36))
    for axis, scale in ((axes.xaxis, plot.x_scale), (axes.yaxis, plot.y_scale)):
        if scale == "log":
            _log_ticks(axis)
        elif scale == "dates":
            locator = dates.AutoDateLocator(minticks=3, maxticks=7)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        else:
            steps = [1, 2, 5, 10]
            axis.set_major_locator(ticker.MaxNLocator(6, steps=steps, integer=scale == "whole"))
    if plot.x_names is not None:
        _name_ticks(axes.xaxis, plot.x_names)
    if plot.y_names is not None:
        _name_ticks(axes.yaxis, plot.y_names)
        axes.set_ylim(-0.6, len(plot.y_names) - 0.4)


def _log_ticks(axis: Any) -> None:
    """Label a logarithmic axis in plain text. Mathtext is off, so that $x$ is a name."""
    from matplotlib import ticker

    def label(value: float, _: Any) -> str:
        if is_narrow or (low > -5 and high < 6):
            return f"{value:g}"
        return f"{value:.0e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")

    low, high = np.log10(sorted(axis.get_view_interval()))
    subs = (1.0,) if high - low > 2.2 else (1.0, 2.0, 5.0)
    is_narrow = high - low < 0.7
    axis.set_major_locator(
        ticker.MaxNLocator(5) if is_narrow else ticker.LogLocator(subs=subs, numticks=7)
    )
    axis.set_major_formatter(ticker.FuncFormatter(label))
    axis.set_minor_locator(ticker.NullLocator())


def _name_ticks(axis: Any, names: list[str]) -> None:
    """Put a name at each whole number of an axis, upright if they would not fit across."""
    labels = [_short(name, 28 if axis.axis_name == "y" else 16) for name in names]
    axis.set_ticks(range(len(names)), labels)
    axis.set_tick_params(labelsize=8.5 if len(names) <= 16 else 7)
    characters_across = 36 if len(names) <= 16 else 56
    if axis.axis_name == "x" and len(names) * max(map(len, labels)) > characters_across:
        axis.set_tick_params(labelrotation=90)


def _series(axes: Any, series: Series) -> None:
    """Draw one series. `SeriesKind` lists what each kind looks like."""
    kind = series.kind
    x = _finite(series.x)
    y = _finite(series.y)
    colour = series.colour
    dashed = {"color": colour, "linewidth": 1, "linestyle": (0, (4, 3))}
    if kind in ("line", "joined"):
        marker = "o" if kind == "joined" and len(x) <= 40 else ""
        axes.plot(
            x, y, color=colour, marker=marker, markersize=3, zorder=3 if series.label else 2.5
        )
    elif kind == "steps":
        axes.plot(x, y, color=colour, drawstyle="steps-post")
    elif kind == "dots":
        size, opacity = (4.5, 0.65) if len(x) <= 200 else (3, 0.4)
        axes.plot(x, y, "o", color=colour, markersize=size, alpha=opacity, markeredgewidth=0)
    elif kind == "mark":
        axes.plot(x, y, "o", color=colour, markersize=8, markeredgecolor="white", zorder=5)
    elif kind == "band":
        axes.fill_between(x, *y, color=colour, alpha=0.16, linewidth=0)
    elif kind == "spans":
        axes.hlines(y, *x, color=colour)
    elif kind == "trace":
        axes.plot(x, y, color=colour, linewidth=0.6, alpha=0.7)
    elif kind == "bars":
        axes.stairs(y, x, fill=True, color=colour, alpha=0.6)
    elif kind == "rule":
        axes.plot(x, y, **dashed)
    elif kind == "level":
        axes.axhline(float(y), **dashed)
    elif kind == "upright":
        axes.axvline(float(x), **dashed)
    else:
        axes.plot(x, 0 * x + 0.02, "|", color=colour, transform=axes.get_xaxis_transform())


def _shades(*colours: str) -> Any:
    from matplotlib.colors import LinearSegmentedColormap

    return LinearSegmentedColormap.from_list("", colours)


def _surface(axes: Any, surface: Surface) -> None:
    x = surface.x
    y = surface.y
    values = np.nan_to_num(_finite(surface.values))
    if not surface.signed:
        filled = axes.contourf(x, y, values, 10, cmap=_shades("white", BLUE))
        axes.figure.colorbar(filled).outline.set_visible(False)
        return
    top = 1.01 * np.abs(values).max() or 1.0
    axes.contourf(x, y, values, [-top, 0, top], colors=[ORANGE, BLUE], alpha=0.12)
    if values.min() < 0 < values.max():
        axes.contour(x, y, values, [0], colors=_INK, linewidths=1.2)


def _heatmap(axes: Any, chart: Heatmap) -> None:
    values = np.nan_to_num(_finite(chart.values))
    if chart.counts:
        totals = values.sum(axis=1, keepdims=True)
        shade = values / np.where(totals > 0, totals, 1)
        colours = _shades("#f6f8fa", BLUE)
        high = 1.0
        low = 0.0
    else:
        shade = values
        colours = _shades(ORANGE, "#f6f8fa", BLUE)
        high = float(np.abs(values).max()) or 1.0
        low = -high
    image = axes.imshow(shade, colours, aspect="auto", interpolation="none", vmin=low, vmax=high)
    if len(chart.columns) <= 12 and len(chart.rows) <= 16:
        _print_values(axes, values, is_dark=shade > 0.65 * high, are_counts=chart.counts)
    else:
        scale = axes.figure.colorbar(image, aspect=35, format="{x:.0%}" if chart.counts else None)
        scale.outline.set_visible(False)
    _name_ticks(axes.xaxis, chart.columns)
    _name_ticks(axes.yaxis, chart.rows)
    axes.set(xlabel=_short(chart.x, 50), ylabel=_short(chart.y, 30))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _print_values(axes: Any, values: Array, is_dark: Mask, are_counts: bool) -> None:
    """Write a heatmap's values in its cells. Zeros are left out of a wide one."""
    n_columns = values.shape[1]
    if n_columns <= 4:
        size = 11.0
    elif n_columns <= 7:
        size = 8.5
    else:
        size = 7.5 if are_counts and values.max() < 1e3 else 6.5
    for (i, j), value in np.ndenumerate(values):
        if not value and n_columns > 4:
            continue
        if are_counts and value == round(value):
            text = f"{value:,.0f}"
        else:
            text = number(value, 3 if abs(value) >= 10 else 2)
        ink = "white" if is_dark[i, j] else "#111111"
        axes.text(j, i, text, ha="center", va="center", size=size, color=ink, in_layout=False)
