"""Tables about a model, described once and rendered as text here or as HTML in `table_html`."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.model.numerals import figure
from convexlearn.printable import printable

# A table has columns for at most this many outputs.
MAX_OUTPUTS = 6
_MAX_SINGULAR_VALUES = 8


class Figure(NamedTuple):
    """A number in a table. None stands for one that is not defined."""

    value: float | None
    # As `format` takes it.
    text_format: str = ".6g"
    # The significant digits that HTML shows of a number whose format ends in "g".
    html_digits: int = 4


class Term(NamedTuple):
    """A word of ours in a table, as against a name from the user's data."""

    text: str
    # What HTML shows, by default the text with a capital letter.
    html_text: str = ""
    # What it means, for the report.
    meaning: str = ""


class Badge(NamedTuple):
    """A status, which HTML shows in its colour."""

    status: str


Cell: TypeAlias = str | Figure | Term | Badge


class SummaryTable(NamedTuple):
    """A heading and rows that each begin with their name. A heading alone is a line of text."""

    heading: Sequence[Cell]
    rows: Sequence[Sequence[Cell]] = ()
    notes: Sequence[str] = ()
    # For each row the length of a bar that HTML draws beside it, or None for no bar.
    bars: Sequence[float | None] = ()

    def with_notes(self, notes: Sequence[str]) -> "SummaryTable":
        """Return the table with these notes after its own."""
        return self._replace(notes=[*self.notes, *notes])


class TableOptions(NamedTuple):
    """How much of a predictor to show, and what the rest of the model adds to it."""

    is_optimal: bool
    # The most rows in a list of coefficients, and in any other table of weights.
    max_coefficients: int
    max_rows: int
    # Whether an excerpt lists the largest first. Otherwise it keeps the features' order.
    is_ranked: bool
    # The table with a row for each coefficient, for a linear model of one output or with errors.
    coefficients: SummaryTable | None = None

    def ordered(self, positions: Indices) -> Indices:
        """Return positions that come largest first, in the order in which to list them."""
        return positions if self.is_ranked else np.sort(positions)


def largest(sizes: Array, limit: int) -> Indices:
    """Return all positions in order if they are few, or else those of the largest nonzero sizes."""
    if len(sizes) <= limit:
        return np.arange(len(sizes))
    order = np.argsort(-np.abs(sizes), kind="stable")[:limit]
    return order[sizes[order] != 0]


def percent(level: float) -> str:
    """Return the level of an interval, as in "95%"."""
    return f"{100 * level:.10g}%"


def first_figures(values: Array, limit: int, text_format: str = ".6g") -> str:
    """Return the first few values between commas, with an ellipsis if there are more."""
    shown = [format(value, text_format) for value in values[:limit]]
    if len(values) > limit:
        shown.append("…")
    return ", ".join(shown)


def rank_notes(singular_values: Array | None) -> list[str]:
    """Return a note on the rank and the leading singular values, if there are such."""
    if singular_values is None:
        return []
    if not len(singular_values):
        return ["Rank 0"]
    leading = first_figures(singular_values, _MAX_SINGULAR_VALUES, ".4g")
    return [f"Rank {len(singular_values)}, with singular values {leading}"]


def kernel_weights_table(
    names: Sequence[str], weights: Array, options: TableOptions
) -> SummaryTable:
    """Return the largest weights of a kernel selection."""
    shown = options.ordered(largest(weights, options.max_coefficients))
    heading = ["Kernel weights", f"{np.count_nonzero(weights):,} of {len(weights):,} used"]
    rows: list[list[Cell]] = [[names[j], Figure(weights[j])] for j in shown]
    return SummaryTable(heading, rows, bars=weights[shown].tolist())


def cell_text(cell: Cell) -> str:
    """Return a cell as text that is safe to print in a terminal."""
    if isinstance(cell, Figure):
        return figure(cell.value, cell.text_format)
    if isinstance(cell, Term):
        return printable(cell.text)
    return printable(cell.status if isinstance(cell, Badge) else cell)


def text_lines(table: SummaryTable) -> list[str]:
    """Return a table as text, with its rows indented: names to the left, values to the right."""
    grid = [[cell_text(cell) for cell in row] for row in (table.heading, *table.rows)]
    for row in grid[1:]:
        row[0] = f"  {row[0]}"
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = [
        "   ".join([name.ljust(widths[0]), *map(str.rjust, values, widths[1:])]).rstrip()
        for name, *values in grid
    ]
    return lines + [f"  {printable(note)}" for note in table.notes]


def column_lines(table: SummaryTable) -> list[str]:
    """Return a table whose rows have no names as text, with every column to the right."""
    grid = [[cell_text(cell) for cell in row] for row in (table.heading, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    return ["   ".join(map(str.rjust, row, widths)) for row in grid]
