"""Opening a table the way a spec says, and finding the columns that it gives a role."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.components.values import listed
from convexlearn.data import Label, Levels, Table, as_column, as_columns, as_table, read_table
from convexlearn.data.dialects import Dialect, Precedent
from convexlearn.data.memory import objects_table
from convexlearn.data.numerals import MISSING
from convexlearn.data.pieces import Piece
from convexlearn.data.readers.corpora import SENTENCE
from convexlearn.errors import DataError
from convexlearn.spec.sections import Data
from convexlearn.spec.spec import Spec

# The keys of `data` that say how to read a file.
READING_KEYS = (
    "separator",
    "decimal",
    "encoding",
    "format",
    "sheet",
    "date_order",
    "missing_values",
    "columns",
)


@dataclass(frozen=True)
class Role:
    """One column of a table: the main one, or a table of its own if it was given apart."""

    table: Table
    name: str
    # One of several columns that may each hold yes or no.
    is_label: bool = False

    def __post_init__(self) -> None:
        self.table.roles.add(self.name)

    def numbers(self) -> Array:
        return self.table.numbers(self.name)

    def moments(self) -> Array:
        """Numbers, or dates as days."""
        return self.numbers()

    def levels(self) -> Levels:
        return self.table.levels(self.name)

    def rarest(self) -> tuple[Label, str]:
        """That level, and the place of its first row."""
        labels, codes = self.levels()
        rarest = int(np.bincount(codes).argmin())
        return labels[rarest], self.table.where(int(np.argmax(codes == rarest)))

    def is_numeric(self) -> bool:
        return self.table.is_numeric(self.name)

    def missing(self) -> Mask:
        missing = self.table.missing(self.name)
        if self.is_label and not missing.all() and not self.is_numeric():
            # Among other words NA may be a country, but not beside a label's two classes.
            rows = np.flatnonzero(~missing)
            probe = self.table.take(rows)
            probe.warnings = []
            labels, codes = probe.levels(self.name)
            marks = np.array([str(label).strip().lower() in MISSING for label in labels])
            if np.count_nonzero(~marks) <= 2:
                missing = missing.copy()
                missing[rows] = marks[codes]
        return missing

    def take(self, rows: Indices) -> "Role":
        return replace(self, table=self.table.take(rows))

    def fault(self, row: int, message: str) -> DataError:
        return DataError(f"{self.table.where(row)}, column {self.name!r}: {message}")


def open_table(
    spec: Spec,
    data: Any,
    expected: Sequence[str] = (),
    is_training: bool = False,
    dialect: Dialect | None = None,
    stated: Data | None = None,
) -> Table:
    """A table from a path or from anything in memory. `expected` are the columns that it must have.

    The spec's keys bind the training file. For a later one they, and training's `dialect`, count
    only where they fit, and just the keys that are `stated` for that file bind.
    """
    if spec.structure == "custom":
        return objects_table(data, "X")
    binding = spec.data if is_training else stated or Data()
    keys = {key: getattr(binding, key) for key in binding.model_fields_set & {*READING_KEYS}}
    how = spec.data.model_copy(update=keys)
    if isinstance(data, str | Piece) or hasattr(data, "__fspath__"):
        precedent = Precedent(how.separator, how.decimal, how.encoding, dialect)

        def read(path: Any) -> Table:
            return _read(spec, path, expected, how, binding, None if is_training else precedent)

        table = data.table(read) if isinstance(data, Piece) else read(data)
    else:
        table = as_table(data, "X")
    if how.date_order is None and not how.missing_values:
        return table
    return table.told(how.date_order, how.missing_values or ())


def _read(
    spec: Spec,
    path: Any,
    expected: Sequence[str],
    how: Data,
    binding: Data,
    precedent: Precedent | None,
) -> Table:
    outputs = spec.outputs
    named = [*(listed(outputs.target) or ())]
    named += [name for block in spec.features or () for name in block.columns or ()]
    may_be_text = spec.structure in ("sequence", "tree", "parse")
    return read_table(
        path,
        separator=binding.separator,
        decimal=binding.decimal,
        encoding=binding.encoding,
        expected=[*expected, outputs.group or SENTENCE, *named] if may_be_text else expected,
        kind=how.format or (None if may_be_text else "table"),
        columns=how.columns,
        sheet=how.sheet,
        wanted=named,
        precedent=precedent,
        needs_kind=binding.format is not None,
        needs_sheet=binding.sheet is not None,
    )


def role(table: Table, given: Any, named: str | None, what: str) -> Role | None:
    """The column that was passed or named in the call, or else the one that the spec names."""
    if given is None or isinstance(given, str):
        name = named if given is None else given
        return None if name is None else Role(table, table.find(name))
    return Role(_beside(table, as_column(given, what), what), what)


def roles(
    table: Table, given: Any, named: str | list[str] | None, what: str, as_objects: bool = False
) -> list[Role]:
    """Likewise for any number of columns, or for one of Python objects."""
    if given is None:
        names = [named] if isinstance(named, str) else named or []
        return [Role(table, table.find(name)) for name in names]
    apart = _beside(table, (objects_table if as_objects else as_columns)(given, what), what)
    return [Role(apart, apart.find(name)) for name in apart.names]


def _beside(table: Table, apart: Table, what: str) -> Table:
    if apart.n_rows != table.n_rows:
        raise DataError(
            f"{what} has {apart.n_rows:,} rows, but {table.source} has {table.n_rows:,}. "
            "Give one value for each row."
        )
    return apart
