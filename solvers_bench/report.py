"""A suite's results, as Markdown and as JSON."""

import json
from dataclasses import asdict, dataclass, field

from solvers_bench.measure import Run


@dataclass
class Report:
    title: str
    table: list[dict[str, str]] = field(default_factory=list)  # rows, from heading to cell
    runs: list[Run] = field(default_factory=list)  # all that were made, counted or not

    def markdown(self, conditions: dict[str, str]) -> str:
        headings = list(dict.fromkeys(heading for row in self.table for heading in row))
        rows = [headings, ["---"] * len(headings)]
        rows += [[row.get(heading, "") for heading in headings] for row in self.table]
        table = [f"| {' | '.join(row)} |" for row in rows]
        notes = [f"- {name}: {value}" for name, value in conditions.items()]
        return "\n".join([self.title, "", *table, "", *notes])

    def json(self, conditions: dict[str, str]) -> str:
        return json.dumps({"conditions": conditions, **asdict(self)}, indent=1, allow_nan=False)


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def ratio(value: float) -> str:
    return f"{value:.2f}×" if value < 10 else f"{value:.0f}×"


def summary(run: Run) -> str:
    """The run's time, or why it has none."""
    return duration(run.seconds) if run.status == "ok" else run.status
