"""From a problem's runs to each contestant's counted time, and to ratios between groups."""

import statistics
from collections.abc import Collection, Sequence
from typing import NamedTuple

from solvers_bench.harness.heats import retimed
from solvers_bench.harness.report import duration, ratio
from solvers_bench.harness.runs import Run
from solvers_bench.harness.sweep import error, fastest_accurate


class Standing(NamedTuple):
    """One contestant on one problem."""

    run: Run  # the one that counts, or else the one that tells why none does
    error: float  # the least that it reached, where no run counts
    counts: bool

    @property
    def competes(self) -> bool:
        return self.run.status not in ("unable", "missing")

    def __str__(self) -> str:
        if self.counts:
            return duration(self.run.seconds)
        if self.run.status == "ok":
            return f"inaccurate ({self.error:.1e})"
        return self.run.status


def standings(runs: Sequence[Run]) -> dict[str, Standing]:
    found = {}
    for name in dict.fromkeys(run.contestant for run in runs):
        own = [run for run in runs if run.contestant == name and not run.heat]
        if counted := fastest_accurate(own, runs):
            found[name] = Standing(retimed(counted, runs), error(counted, runs), True)
        else:
            tightest = min(own, key=lambda run: run.tolerance)
            found[name] = Standing(tightest, min(error(run, runs) for run in own), False)
    return found


class Best(NamedTuple):
    """The fastest of a group. If all who competed failed, it is charged the time limit."""

    name: str
    seconds: float
    charged: bool

    def __str__(self) -> str:
        if self.charged:
            return f"failed, charged {duration(self.seconds)}"
        return f"{duration(self.seconds)}, {self.name}"


def best_of(found: dict[str, Standing], groups: Collection[str], limit: float) -> Best | None:
    members = [each for each in found.values() if each.run.group in groups and each.competes]
    counted = [
        Best(each.run.contestant, each.run.seconds, False) for each in members if each.counts
    ]
    charge = Best("", limit, True) if members else None
    return min(counted, key=lambda best: best.seconds, default=charge)


class Ratio(NamedTuple):
    """A charge above the line makes it a lower bound, and one below an upper bound."""

    value: float
    at_least: bool = False
    at_most: bool = False

    @classmethod
    def of(cls, above: Best | None, below: Best | None) -> "Ratio | None":
        if above is None or below is None:
            return None
        return cls(above.seconds / below.seconds, above.charged, below.charged)

    @classmethod
    def geometric_mean(cls, ratios: Sequence["Ratio"]) -> "Ratio":
        values, at_least, at_most = zip(*ratios, strict=True)
        return cls(statistics.geometric_mean(values), any(at_least), any(at_most))

    def __str__(self) -> str:
        return ["", "≥ ", "≤ ", "≈ "][self.at_least + 2 * self.at_most] + ratio(self.value)


def claim_is_true(run: Run, runs: Sequence[Run]) -> bool:
    """Within the tolerance that the run was given, or within the target if that is looser."""
    return error(run, runs) <= max(run.tolerance, run.target)
