"""From a problem's runs to each method's counted time, and to ratios between groups."""

import statistics
from collections.abc import Collection, Sequence
from typing import NamedTuple

from solvers_bench.harness.repeat_timings import retimed
from solvers_bench.harness.report import duration, ratio
from solvers_bench.harness.runs import Run
from solvers_bench.harness.sweep import error, fastest_accurate


class Ranking(NamedTuple):
    """How one method did on one problem."""

    run: Run  # the one that counts, or else the one that tells why none does
    error: float  # the least that it reached, where no run counts
    counts: bool

    @property
    def competes(self) -> bool:
        """Whether the method is installed, and can express the problem."""
        return self.run.status not in ("unable", "missing")

    def __str__(self) -> str:
        if self.counts:
            return duration(self.run.seconds)
        if self.run.status == "ok":
            return f"inaccurate ({self.error:.1e})"
        return self.run.status


def rankings(runs: Sequence[Run]) -> dict[str, Ranking]:
    """Return how each method did, by its name, from all the runs of one problem."""
    ranked = {}
    for name in dict.fromkeys(run.contestant for run in runs):
        swept = [run for run in runs if run.contestant == name and not run.heat]
        if counted := fastest_accurate(swept, runs):
            ranked[name] = Ranking(retimed(counted, runs), error(counted, runs), True)
        else:
            tightest = min(swept, key=lambda run: run.tolerance)
            ranked[name] = Ranking(tightest, min(error(run, runs) for run in swept), False)
    return ranked


class Best(NamedTuple):
    """The fastest of a group. If all who competed failed, it is charged the time limit."""

    name: str
    seconds: float
    charged: bool

    def __str__(self) -> str:
        if self.charged:
            return f"failed, charged {duration(self.seconds)}"
        return f"{duration(self.seconds)}, {self.name}"


def best_of(ranked: dict[str, Ranking], groups: Collection[str], limit: float) -> Best | None:
    """Return the fastest method of these groups, or None if none of them competes."""
    members = [each for each in ranked.values() if each.run.group in groups and each.competes]
    counted = [
        Best(each.run.contestant, each.run.seconds, False) for each in members if each.counts
    ]
    charge = Best("", limit, True) if members else None
    return min(counted, key=lambda best: best.seconds, default=charge)


class Ratio(NamedTuple):
    """A ratio of two times.

    It is a lower bound if its numerator was charged the time limit, and an upper bound if its
    denominator was.
    """

    value: float
    at_least: bool = False
    at_most: bool = False

    @classmethod
    def of(cls, numerator: Best | None, denominator: Best | None) -> "Ratio | None":
        if numerator is None or denominator is None:
            return None
        return cls(numerator.seconds / denominator.seconds, numerator.charged, denominator.charged)

    @classmethod
    def geometric_mean(cls, ratios: Sequence["Ratio"]) -> "Ratio":
        values, at_least, at_most = zip(*ratios, strict=True)
        return cls(statistics.geometric_mean(values), any(at_least), any(at_most))

    def __str__(self) -> str:
        if self.at_least and self.at_most:
            return f"≈ {ratio(self.value)}"
        if self.at_least:
            return f"≥ {ratio(self.value)}"
        if self.at_most:
            return f"≤ {ratio(self.value)}"
        return ratio(self.value)


def claim_is_true(run: Run, runs: Sequence[Run]) -> bool:
    """Return whether a run is within its tolerance, or its target if that is looser."""
    return error(run, runs) <= max(run.tolerance, run.target)
