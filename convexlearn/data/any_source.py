"""A table from whatever a caller passes: a path or data in memory."""

from typing import Any

from convexlearn.data.memory import from_memory
from convexlearn.data.paths import is_on_disk
from convexlearn.data.table import Table


def as_table(data: Any, source: str = "X") -> Table:
    """Return the table in a file, or in any data in memory."""
    if isinstance(data, Table):
        return data
    if is_on_disk(data):
        from convexlearn.data.files import read_table

        return read_table(data)
    return from_memory(data, source)
