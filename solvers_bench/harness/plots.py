"""The plots: time to accuracy, performance profiles, and scaling."""

import math
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from convexlearn.printable import printable
from solvers_bench.harness.benchmark_run import ProblemResult
from solvers_bench.harness.rankings import best_of, rankings
from solvers_bench.harness.repeat_timings import retimed
from solvers_bench.harness.sweep import error, fastest_accurate

_SMALLEST_ERROR = 1e-13  # less is drawn as this
_COLOURS = {"auto": "#d62728", "routes": "#ff9f40", "cvxpy": "#7f7f7f", "specialists": "#1f77b4"}
_LABELS = {
    "auto": "auto",
    "routes": "our best named route",
    "cvxpy": "CVXPY's best",
    "specialists": "fastest specialist",
}


def _panels(count: int, across: int, size: tuple[float, float]) -> tuple[Any, list[Any]]:
    """Return a figure with so many panels of this size, at most `across` in a row."""
    from matplotlib.figure import Figure

    across = min(across, count)
    down = math.ceil(count / across)
    figure = Figure(figsize=(size[0] * across, size[1] * down), layout="constrained")
    panels = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    for panel in panels:
        panel.grid(alpha=0.25)
    return figure, panels


def _label(name: str) -> str:
    """Return a name as plain text. Matplotlib reads what is between dollars as mathematics."""
    return printable(name).replace("$", r"\$")


def _logarithmic(panel: Any, axes: str) -> None:
    """Make these axes logarithmic, with plain numbers at 1, 2 and 5 where they fit."""
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    for name in axes:
        panel.set(**{f"{name}scale": "log"})
        axis = getattr(panel, f"{name}axis")
        low, high = axis.get_view_interval()
        if high < 3 * low:
            panel.set(**{f"{name}lim": (low / 2, high * 2)})
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axis.set_minor_formatter(NullFormatter())


def time_to_accuracy(results: Sequence[ProblemResult], path: Path) -> None:
    """Draw error against time, with a panel for each problem and a point for each run."""
    figure, panels = _panels(len(results), 4, (5.6, 3.4))
    for panel, result in zip(panels, results, strict=True):
        markers = {group: cycle("osD^vP<X>ph") for group in _COLOURS}
        scored = [run for run in result.runs if run.objectives and not run.heat]
        scored.sort(key=lambda run: -run.tolerance)
        for name in dict.fromkeys(run.contestant for run in result.runs if run.objectives):
            runs = [run for run in scored if run.contestant == name]
            errors = np.clip([error(run, result.runs) for run in runs], _SMALLEST_ERROR, 10)
            group = runs[0].group
            style = {"marker": next(markers[group]), "markersize": 4, "linewidth": 0.8}
            if group == "auto":
                style = {"marker": "*", "markersize": 13, "zorder": 3}
            counted = fastest_accurate(runs, result.runs)
            seconds = [(retimed(r, result.runs) if r is counted else r).seconds for r in runs]
            panel.plot(seconds, errors, color=_COLOURS[group], label=name, **style)
        panel.axhline(result.problem.target, color="black", linestyle=":", linewidth=1)
        panel.set(title=_label(result.problem.name), xlabel="seconds", ylabel="relative error")
        panel.set(yscale="log", ylim=(_SMALLEST_ERROR / 5, 50))
        _logarithmic(panel, "x")
        panel.legend(fontsize=6.5, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.savefig(path, dpi=90)


def profiles(results: Sequence[ProblemResult], limit: float, path: Path) -> None:
    """Draw Dolan and Moré's performance profiles.

    Each is the fraction of a group's problems that it solves within a factor of the fastest of
    anybody.
    """
    factors: dict[str, list[float]] = {group: [] for group in _COLOURS}
    for result in results:
        ranked = rankings(result.runs)
        fastest = best_of(ranked, _COLOURS, limit)
        for group, ratios in factors.items():
            if fastest and (best := best_of(ranked, [group], limit)):
                ratios.append(math.inf if best.charged else best.seconds / fastest.seconds)
    figure, (panel,) = _panels(1, 1, (7.5, 4.5))
    widest = 2 * max([5, *(f for ratios in factors.values() for f in ratios if f < math.inf)])
    for group, ratios in factors.items():
        if ratios:
            steps = [1, *sorted(f for f in ratios if f < math.inf), widest]
            fractions = [np.mean(np.less_equal(ratios, step)) for step in steps]
            label = f"{_LABELS[group]} ({len(ratios)})"
            panel.step(steps, fractions, where="post", color=_COLOURS[group], label=label)
    panel.set(xlim=(1, widest), ylim=(-0.02, 1.02), title="Performance profiles")
    panel.set(xlabel="time over that of the fastest", ylabel="share of its problems solved")
    _logarithmic(panel, "x")
    panel.legend(title="Group (problems it takes)")
    figure.savefig(path, dpi=110)


def scaling(series: dict[str, list[ProblemResult]], path: Path) -> None:
    """Draw time and memory against the data's size, beside a line that grows in proportion."""
    figure, (times, peaks) = _panels(2, 2, (6.5, 4.5))
    for name, results in series.items():
        done = [(c.data_bytes / 1e6, run) for c in results for run in c.runs if run.status == "ok"]
        sizes = [size for size, _ in done]
        times.plot(sizes, [run.seconds for _, run in done], marker="o", label=name)
        peaks.plot(sizes, [run.peak_bytes / 1e6 for _, run in done], marker="o")
    for panel, label in ((times, "seconds"), (peaks, "the whole process's peak, MB")):
        _logarithmic(panel, "xy")
        left, right = panel.get_xlim()
        bottom, top = panel.get_ylim()
        through = max(bottom / left, math.sqrt(bottom * top / (left * right)))
        guide = {"color": "black", "linestyle": ":", "linewidth": 1}
        line = [through * left, through * right]
        panel.plot([left, right], line, label="in proportion" if panel is times else None, **guide)
        panel.set(xlabel="data, MB", ylabel=label, xlim=(left, right), ylim=(bottom, top))
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)
