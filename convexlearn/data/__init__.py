"""Files, frames and arrays to typed columns."""

from convexlearn.data.any_source import as_table
from convexlearn.data.labels import Label, Levels, label_text, match_levels
from convexlearn.data.memory import as_column, as_columns
from convexlearn.data.table import Table

__all__ = [
    "Label",
    "Levels",
    "Table",
    "as_column",
    "as_columns",
    "as_table",
    "label_text",
    "match_levels",
]
