"""What a column raises. It knows nothing of names or lines, so its table adds the place."""

from collections.abc import Callable
from typing import TypeAlias

from convexlearn.arrays import Indices, Mask
from convexlearn.errors import DataError

RowSelection: TypeAlias = Indices | slice
Warn: TypeAlias = Callable[[str], None]

CATEGORICAL = "set `categorical: true` on its feature block"
OR_CATEGORICAL = f" or, if the column holds categories, {CATEGORICAL}"


class ColumnFault(Exception):
    """An unusable value in `row` of the whole column, or an unusable column if `row` is None."""

    def __init__(self, row: int | None, cause: str) -> None:
        super().__init__(cause)
        self.row = row

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle it, since Dask may send an error together with the fault that led to it."""
        return ColumnFault, (self.row, str(self))


class MissingValueFault(ColumnFault):
    """A missing value, perhaps with how it is spelt."""

    def __init__(self, row: int, shown: str = "") -> None:
        spelling = f" ({shown})" if shown else ""
        super().__init__(row, f"the value is missing{spelling}. Fill it in or remove the row.")


class MissingValueError(DataError):
    """A gap with its place. Where the column is a feature, there are more remedies."""


class NoRowsError(DataError):
    """The data have no rows, or none that count. Of one part among others, that is no fault."""


def for_role(message: str) -> str:
    """Return the message without the remedies that a target, weight or offset does not have."""
    return message.replace(OR_CATEGORICAL, "")


def read_as(encoding: str | None) -> str:
    """Return a sentence for an error that may come of reading a file in training's encoding."""
    if encoding is None:
        return ""
    return f" It is read as {encoding}, like training's file. For another, set data.encoding."


def first_row(bad: Mask, rows: RowSelection) -> int:
    """Return the position in the whole column of the first of these rows that is `bad`."""
    position = int(bad.argmax())
    return position if isinstance(rows, slice) else int(rows[position])


def quoted(text: str) -> str:
    """Return the text in quotes for a message, cut short if it is long."""
    return repr(text if len(text) <= 40 else text[:40] + "…")
