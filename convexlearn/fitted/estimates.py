"""Estimates as columns for a data frame, and the ratios that a link turns them into."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.errors import SpecError
from convexlearn.model.state import ModelState
from convexlearn.model.tables import Cell, Figure, SummaryTable, text_lines

# The level of intervals where neither the caller nor the spec's `uncertainty` gives one.
_DEFAULT_LEVEL = 0.95
_MAX_PRINTED_ROWS = 60
_RATIOS = {"cox": "hazard ratio", "ordinal": "odds ratio", "sigmoid": "odds ratio", "exp": "ratio"}


class Estimates(dict[str, Any]):
    """Columns of equal length by name, as `pandas.DataFrame` and `polars.DataFrame` take them.

    A figure that does not apply is NaN. `notes` says what the errors rest on, or how to get some.
    """

    def __init__(self, columns: Mapping[str, Any] | None = None, notes: Sequence[str] = ()) -> None:
        super().__init__(columns or {})
        self.notes = list(notes)

    def _excerpt(self) -> SummaryTable:
        firsts = (values[:_MAX_PRINTED_ROWS] for values in self.values())
        rows = [list(map(cell_of, row)) for row in zip(*firsts, strict=True)]
        n_rows = max(map(len, self.values()), default=0)
        notes = [f"The first {len(rows)} of {n_rows:,} rows."] if len(rows) < n_rows else []
        return SummaryTable([*self] or [""], rows, notes + self.notes)

    def __repr__(self) -> str:
        return "\n".join(text_lines(self._excerpt()))

    def _repr_html_(self) -> str:
        from convexlearn.html.markup import for_notebook
        from convexlearn.model.table_html import table_html

        return for_notebook(table_html(self._excerpt()))


def cell_of(value: Any, text_format: str = ".6g", html_digits: int = 4) -> Cell:
    """Return a value as a cell, which is empty for NaN."""
    if not isinstance(value, float):
        return str(value)
    return "" if np.isnan(value) else Figure(value, text_format, html_digits)


class Errors(NamedTuple):
    """The standard errors and limits of some estimates, with NaN where there are none."""

    std_error: Array
    lower: Array
    upper: Array


def level_of(model: ModelState, level: float | None) -> float:
    """Return the level that a user gave, or else the default. Refuse one that is no chance."""
    if level is None:
        figures = model.result.uncertainty
        return figures.level if figures else _DEFAULT_LEVEL
    return checked_level(level)


def checked_level(level: Any) -> float:
    """Return the level of an interval, and refuse one that is no chance."""
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise SpecError(f"`level` is a chance between 0 and 1, such as 0.9, not {level!r:.80}.")
    return float(level)


def ratio_name(model: ModelState) -> str | None:
    """Return what the exponential of a coefficient is, or None if the link gives it no meaning."""
    loss = model.spec.loss
    if model.spec.structure or model.schema.kind == "shares":
        return None
    if model.schema.kind == "classes" and loss.across_classes != "never":
        return None
    transfer = getattr(loss, "transfer", loss.matches)
    return _RATIOS.get(loss.type) or (_RATIOS.get(transfer) if isinstance(transfer, str) else None)


def ratio_columns(columns: Mapping[str, Array]) -> dict[str, Array]:
    """Return the exponentials of the estimates and of any limits."""
    names = {"estimate": "ratio", "lower": "ratio_lower", "upper": "ratio_upper"}
    with np.errstate(over="ignore"):
        return {name: np.exp(columns[key]) for key, name in names.items() if key in columns}
