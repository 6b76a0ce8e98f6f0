"""Uncertainty in `predict`'s columns, the summary and a notebook."""

from typing import Any

from convexlearn.arrays import Array
from convexlearn.data import Table
from convexlearn.markup import Html
from convexlearn.model.posterior import score_deviations
from convexlearn.model.record import Record


def uncertainty_columns(
    record: Record, table: Table, scores: Array, text: Any
) -> list[tuple[str, list[Any]]]:
    """`text` makes a user's text safe where it is to be written."""
    if (deviations := score_deviations(record, table)) is None:
        return []
    headings = [f"std_{name}" for name in record.head.texts] if deviations.ndim == 2 else ["std"]
    return list(zip(headings, deviations.reshape(table.n_rows, -1).T.tolist(), strict=True))


def uncertainty_tables(record: Record) -> list[tuple[list[list[str]], list[str]]]:
    """For the summary: tables with their headings first, each with the remarks under it."""
    return []


def uncertainty_html(record: Record) -> Html:
    return Html()


def uncertainty_as_json(record: Record) -> dict[str, Any]:
    """Keys beside those of the result."""
    return {}
