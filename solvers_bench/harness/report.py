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
    """Its text is Markdown, so whatever comes from outside goes through `escaped`."""

    title: str
    table: Table = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)  # all that were made, counted or not
    summary: list[str] = field(default_factory=list)
    sections: dict[str, Table] = field(default_factory=dict)  # more tables, by title
    figures: dict[str, Any] = field(default_factory=dict)  # the tables' numbers, for programs
    # By file name, what draws each plot.
    plots: dict[str, Callable[[Path], None]] = field(default_factory=dict)

    def markdown(self, conditions: dict[str, str]) -> str:
        blocks = [self.title, _table(self.table), "\n".join(f"- {line}" for line in self.summary)]
        blocks += [f"{title}\n\n{_table(rows)}" for title, rows in self.sections.items() if rows]
        blocks.append("\n".join(f"- {name}: {value}" for name, value in conditions.items()))
        return "\n\n".join(filter(None, blocks))

    def json(self, conditions: dict[str, str]) -> str:
        kept = {key: value for key, value in vars(self).items() if key != "plots"}
        return dumps({"conditions": conditions, **kept, "runs": list(map(asdict, self.runs))})


def _table(table: Table) -> str:
    headings = list(dict.fromkeys(heading for row in table for heading in row))
    rows = [headings, ["---"] * len(headings)]
    rows += [[row.get(heading, "") for heading in headings] for row in table]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) if table else ""


def escaped(text: str) -> str:
    """As plain text on one line, in a terminal and in Markdown."""
    return re.sub(r"[\\|`*\[\]<>&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def ratio(value: float) -> str:
    return f"{value:.2f}×" if value < 9.995 else f"{value:,.0f}×"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB" if count else ""


def summary(run: Run) -> str:
    """The run's time, or why it has none."""
    return duration(run.seconds) if run.status == "ok" else run.status
