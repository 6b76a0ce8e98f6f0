"""The parts of a folder or a glob as one table, typed as if they were one file."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain

import numpy as np

from convexlearn.arrays import Array, Indices, ends_of
from convexlearn.data.columns import (
    CategoryColumn,
    Column,
    NumberColumn,
    TagColumn,
    TextCells,
    TextColumn,
    undeclared,
)
from convexlearn.data.dates import DateColumn
from convexlearn.data.faults import ColumnFault, NoRowsError
from convexlearn.data.labels import common_order
from convexlearn.data.numerals import Notation
from convexlearn.data.parts import empty_parts, folder_values
from convexlearn.data.places import SENTENCE
from convexlearn.data.table import Table
from convexlearn.errors import DataError, listing

_ALL = slice(None)


def read_parts(source: str, files: Sequence[str], read: Callable[[str], Table]) -> Table:
    """Return these files as one table. A part with no rows is passed over."""
    tables = []
    for file in files:
        try:
            table = with_constants(read(file), folder_values(source, file))
        except NoRowsError:
            continue
        tables.append(table)
        check_joinable(table)
        check_alike(table.source, table.names, tables[0].source, tables[0].names)
    if not tables:
        raise NoRowsError(f"{source} has no rows in any of its {len(files):,} part(s).")
    whole = _Joined(source, tables)
    whole.warnings += empty_parts(source)
    return whole


def with_constants(table: Table, constants: Mapping[str, str]) -> Table:
    """Return the table with a column for each constant that it lacks, the same in every row."""
    names = [name for name in constants if name not in table.names]
    if not names:
        return table
    check_joinable(table)

    def load(j: int) -> Column:
        if j < len(table.names):
            return table._load(j)
        cells = TextCells([constants[names[j - len(table.names)]]] * table.n_rows)
        return TextColumn(cells, Notation("."), from_file=True)

    other = table.renamed([*table.names, *names])
    other._load = load
    return other


class _Joined(Table):
    """The rows of several tables in turn, whose messages name the part that a row is in."""

    def __init__(self, source: str, tables: list[Table]) -> None:
        first = tables[0]
        ends = ends_of(np.array([table.n_rows for table in tables]))
        self._tables = tables

        def load(j: int) -> Column:
            columns = []
            for table, start in zip(tables, ends.tolist(), strict=False):
                try:
                    columns.append(table._load(position_in(table, first.names, j)))
                except ColumnFault as fault:
                    raise ColumnFault(start + (fault.row or 0), str(fault)) from None
            if j == 0 and is_corpus(first):
                return _counted_on(columns)
            return _joined(columns, ends)

        super().__init__(source, first.names, int(ends[-1]), load)
        self.warnings = list(chain.from_iterable(table.warnings for table in tables))
        self.form = first.form
        self.targets = first.targets
        self.reserved = first.reserved
        self.is_headerless = first.is_headerless
        self.assumed_encoding = first.assumed_encoding
        self.part_ends = ends

    def _place(self, row: int) -> str:
        k = int(np.searchsorted(self.part_ends, row, "right")) - 1
        return self._tables[k]._place(row - int(self.part_ends[k]))

    def gaps(self) -> list[str]:
        return [warning for table in self._tables for warning in table.gaps()][:1]


def is_corpus(table: Table) -> bool:
    """Return whether the table was read from annotated text."""
    return table.names[0] == SENTENCE and table.form is None and table.has_a_row_a_line


def position_in(table: Table, names: tuple[str, ...], j: int) -> int:
    """Return the position in the table of the j-th of these names."""
    return j if table.names == names else table.names.index(names[j])


def _counted_on(columns: list[Column]) -> Column:
    """Return the parts' sentence numbers, which start from one in each, as a single count."""
    numbers = [np.array(column.texts(_ALL), np.int64) for column in columns]
    before = np.cumsum([0, *(each.max() for each in numbers)])
    return NumberColumn(np.concatenate([a + b for a, b in zip(numbers, before, strict=False)]))


def _joined(columns: list[Column], ends: Indices) -> Column:
    """Return the parts of a column as one. If their types differ, it is typed from their text."""
    if any(isinstance(column, CategoryColumn) for column in columns):
        orders = [column.order for column in columns if isinstance(column, CategoryColumn)]
        return CategoryColumn(_joined(list(map(undeclared, columns)), ends), common_order(orders))
    numbers = [column for column in columns if isinstance(column, NumberColumn)]
    if len(numbers) == len(columns):
        values = np.concatenate([column._values for column in numbers])
        if all(column._missing is None for column in numbers):
            return NumberColumn(values)
        return NumberColumn(values, np.concatenate([column.missing() for column in numbers]))
    dates = [column for column in columns if isinstance(column, DateColumn)]
    if len(dates) == len(columns) and len({column.is_duration for column in dates}) == 1:
        return DateColumn(np.concatenate([column._values for column in dates]))
    if all(isinstance(column, TagColumn) for column in columns):
        texts = [text for column in columns for text in column.texts(_ALL)]
        return TagColumn(texts, vars(columns[0])["_absent"])
    written = [column for column in columns if isinstance(column, TextColumn)]
    notation = common_notation([column._notation for column in written])
    cells = _JoinedCells([cells_of(column, notation) for column in columns], ends)
    return TextColumn(cells, notation, any(column._from_file for column in written))


def common_notation(notations: Sequence[Notation]) -> Notation:
    """Return the notation of the first part whose first rows show one."""
    fallback = notations[0] if notations else Notation()
    chosen = next((notation for notation in notations if notation.comma), fallback)
    orders = (notation.usual_order for notation in notations if notation.usual_order)
    return chosen._replace(usual_order=next(orders, None))


def cells_of(column: Column, notation: Notation) -> TextCells:
    """Return a column's cells as they are written, or would be in this notation."""
    if isinstance(column, TextColumn):
        return column._cells
    texts = column.texts(_ALL)
    if isinstance(column, NumberColumn) and (notation.stated or notation.comma) == ",":
        texts = [text.replace(".", ",") for text in texts]
    return TextCells(texts)


class _JoinedCells(TextCells):
    def __init__(self, parts: list[TextCells], ends: Indices) -> None:
        self._parts = parts
        self._ends = ends

    def at(self, row: int) -> str:
        k = int(np.searchsorted(self._ends, row, "right")) - 1
        return self._parts[k].at(row - int(self._ends[k]))

    def may_contain(self, word: str) -> bool:
        return any(part.may_contain(word) for part in self._parts)

    def distinct(self) -> tuple[list[str], Indices]:
        places: dict[str, int] = {}
        codes = [
            np.array([places.setdefault(text, len(places)) for text in texts], np.intp)[part_codes]
            for texts, part_codes in (part.distinct() for part in self._parts)
        ]
        return list(places), np.concatenate(codes)

    def floats(self, mark: str) -> Array | None:
        by_part = []
        for part in self._parts:
            if (values := part.floats(mark)) is None:
                return None
            by_part.append(values)
        return np.concatenate(by_part)


def check_joinable(table: Table) -> None:
    """Refuse a part whose columns have no names to be matched by."""
    if table.array_width is not None:
        raise DataError(
            f"{table.source}: parts are matched by the names of their columns, and this format "
            "has none. Write Parquet or CSV parts, or join them into one file."
        )


def check_alike(source: str, names: Sequence[str], first: str, first_names: Sequence[str]) -> None:
    """Refuse a part whose columns are not those of the first part, in any order."""
    if sorted(names) == sorted(first_names):
        return
    present = set(names)
    expected = set(first_names)
    if lacking := [name for name in first_names if name not in present]:
        difference = f"lacks the column {listing(lacking)} of {first}"
    elif extra := [name for name in names if name not in expected]:
        difference = f"has the column {listing(extra)}, which {first} lacks"
    else:
        difference = f"repeats other columns than {first} does"
    raise DataError(
        f"{source} {difference}. Give every part the same header, or name only the parts by a glob."
    )
