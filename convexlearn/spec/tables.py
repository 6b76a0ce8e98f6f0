"""Opening a table the way a spec says, and finding the columns that it gives a role."""

from dataclasses import dataclass
from typing import Any

from convexlearn.arrays import Array
from convexlearn.data import Table, as_column, as_table, read_table
from convexlearn.errors import DataError
from convexlearn.spec.spec import Spec


@dataclass(frozen=True)
class Role:
    """One column of a table: the main one, or a table of its own if it was given apart."""

    table: Table
    name: str

    def numbers(self) -> Array:
        return self.table.numbers(self.name)

    def fault(self, row: int, message: str) -> DataError:
        return DataError(f"{self.table.where(row)}, column {self.name!r}: {message}")


def open_table(spec: Spec, data: Any, source: str = "X") -> Table:
    """A table from a path, read as the spec says, or from anything in memory."""
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        how = spec.data
        return read_table(data, separator=how.separator, decimal=how.decimal, encoding=how.encoding)
    return as_table(data, source)


def role(table: Table, given: Any, named: str | None, what: str) -> Role | None:
    """The column that was passed or named in the call, or else the one that the spec names."""
    if given is None or isinstance(given, str):
        name = named if given is None else given
        return None if name is None else Role(table, table.find(name))
    apart = as_column(given, what)
    if apart.n_rows != table.n_rows:
        raise DataError(
            f"{what} has {apart.n_rows:,} rows, but {table.source} has {table.n_rows:,}. "
            "Give one value for each row."
        )
    return Role(apart, what)
