"""What a clipped fit says of its training rows."""

from typing import Any

from convexlearn.arrays import Array
from convexlearn.model.record import Record


def outlier_weights(record: Record) -> Array | None:
    return None


def outliers_as_json(record: Record) -> dict[str, Any]:
    return {}


def outlier_rows(record: Record) -> list[list[str]]:
    """A table for the summary, with its heading first."""
    return []
