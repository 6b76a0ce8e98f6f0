"""A suite's results, as Markdown and as JSON."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from convexlearn.printable import printable
from convexlearn.strict_json import dumps
from solvers_bench.harness.runs import Run

Table = list[dict[str, str]]  # rows, from heading to cell


@dataclass
class Report:
    """A suite's results. The text is Markdown, so outside text must go through `escaped`."""

    title: str
    table: Table = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)  # all that were made, counted or not
    summary: list[str] = field(default_factory=list)
    sections: dict[str, Table] = field(default_factory=dict)  # more tables, by title
    figures: dict[str, Any] = field(default_factory=dict)  # the tables' numbers, for programs
    # By file name, what draws each plot.
    plots: dict[str, Callable[[Path], None]] = field(default_factory=dict)

    def markdown(self, conditions: dict[str, str]) -> str:
        """Return the tables and the summary, followed by the conditions of the benchmark."""
        blocks = [self.title, _table(self.table), "\n".join(f"- {line}" for line in self.summary)]
        blocks += [f"{title}\n\n{_table(rows)}" for title, rows in self.sections.items() if rows]
        blocks.append("\n".join(f"- {name}: {value}" for name, value in conditions.items()))
        return "\n\n".join(filter(None, blocks))

    def json(self, conditions: dict[str, str]) -> str:
        """Return the conditions and everything but the plots, as JSON."""
        kept = {key: value for key, value in vars(self).items() if key != "plots"}
        return dumps({"conditions": conditions, **kept, "runs": list(map(asdict, self.runs))})


def _table(table: Table) -> str:
    headings = list(dict.fromkeys(heading for row in table for heading in row))
    rows = [headings, ["---"] * len(headings)]
    rows += [[row.get(heading, "") for heading in headings] for row in table]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) if table else ""


def escaped(text: str) -> str:
    """Return text that shows as it is, on one line, in a terminal and in Markdown."""
    return re.sub(r"[\\|`*\[\]<>&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def duration(seconds: float) -> str:
    """Return a time to three digits, in milliseconds or seconds."""
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def ratio(value: float) -> str:
    """Return a factor, such as 1.25× or 40×."""
    return f"{value:.2f}×" if value < 9.995 else f"{value:,.0f}×"


def megabytes(count: float) -> str:
    """Return a number of bytes in MB, or an empty string for zero."""
    return f"{count / 1e6:,.0f} MB" if count else ""


def summary(run: Run) -> str:
    """Return the run's time, or why it has none."""
    return duration(run.seconds) if run.status == "ok" else run.status
