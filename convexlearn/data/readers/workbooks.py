"""A sheet of a workbook (xlsx, xlsb, xls or ods) as a table. Its lines are the sheet's rows."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from convexlearn.data.columns import Column
from convexlearn.data.dialects import Precedent, notations
from convexlearn.data.readers.cells import cell_text, column_of, notation_of
from convexlearn.data.readers.csv_layout import (
    SAMPLE_ROWS,
    Record,
    find_header,
    named_columns,
    warn_of_total,
)
from convexlearn.data.readers.footers import MOST_FOOTER_LINES, footer_line, skipped
from convexlearn.data.table import Table
from convexlearn.errors import DataError, listing, suggest

# The rows that are not empty, each with its number.
_Rows: TypeAlias = list[tuple[int, list[Any]]]


def read_workbook(
    source: str,
    data: bytes,
    sheet: str | None,
    must_have_it: bool,
    decimal: str | None,
    wanted: Sequence[str],
    precedent: Precedent | None = None,
) -> Table:
    """`sheet` is a name, or else a position from one. Without it, the sheet is the first of those
    that show the most of the `wanted` columns."""
    with _reading(source):
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    names, warnings = [each.name for each in sheets], list[str]()
    chosen = None if sheet is None else _named(sheet, names)
    if sheet is not None and chosen is None and must_have_it:
        raise DataError(f"{source} has no sheet {sheet!r} (data.sheet). {suggest(sheet, names)}")
    shown = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    with _reading(source):
        grids = {name: _rows(book, name) for name in ([chosen] if chosen else shown)}
    if not (grids := {name: rows for name, rows in grids.items() if rows}):
        raise DataError(f"{source}{f', sheet {chosen!r},' if chosen else ''} is empty.")
    chosen = max(grids, key=lambda name: _merit(grids[name], wanted))
    if others := [name for name in grids if name != chosen]:
        warnings.append(
            f"{source}: the sheet {chosen!r} is read, and not {listing(others)}. To choose, set "
            "data.sheet."
        )
    return _table(source, grids[chosen], decimal, precedent, warnings)


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in the library's Rust is no Exception.
        raise DataError(
            f"{source} cannot be read as a workbook ({error}). It is damaged, has a password, or "
            "is another kind of archive. Unpack it, or save it again as xlsx or CSV."
        ) from None


def _named(sheet: str, names: list[str]) -> str | None:
    by_position = {str(k): name for k, name in enumerate(names, 1)}
    folded = {name.strip().casefold(): name for name in names}
    return sheet if sheet in names else (by_position | folded).get(sheet.strip().casefold())


def _rows(book: CalamineWorkbook, name: str) -> _Rows:
    sheet = book.get_sheet_by_name(name)
    rows = enumerate(sheet.to_python(skip_empty_area=False) if sheet.height else [], 1)
    return [(line, row) for line, row in rows if not all(map(_is_blank, row))]


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def _merit(rows: _Rows, wanted: Sequence[str]) -> tuple[int, bool]:
    """A page of notes has one column."""
    top = {cell_text(value).strip().casefold() for _, row in rows[:20] for value in row}
    is_table = sum(sum(not _is_blank(value) for value in row) > 1 for _, row in rows[:20]) > 1
    return len(top & {name.casefold() for name in wanted}), is_table


def _records(rows: _Rows) -> list[Record]:
    return [Record(line, line, list(map(cell_text, row))) for line, row in rows]


def _table(
    source: str, rows: _Rows, decimal: str | None, precedent: Precedent | None, warnings: list[str]
) -> Table:
    sample = _records(rows[:SAMPLE_ROWS])
    position, names = find_header(sample, source, warnings)
    if not (body := rows[position + 1 :]):
        raise DataError(f"{source} has a header but no rows.")
    ending = _records(body[-MOST_FOOTER_LINES:])
    if footer := footer_line(ending, _records(body[:SAMPLE_ROWS]), len(body[0][1])):
        warnings.append(skipped(source, footer))
        body = [(line, row) for line, row in body if line < footer]
    columns = list(zip(*(row for _, row in body), strict=True))
    names += [""] * (len(columns) - len(names))
    kept = named_columns(names, lambda j: not all(map(_is_blank, columns[j])), source, warnings)
    # A remark beside the table makes no row of it.
    filled = [i for i, (_, row) in enumerate(body) if not all(_is_blank(row[j]) for j in kept)]
    lines = np.array([body[i][0] for i in filled], np.intp)
    last = "\t".join(map(cell_text, body[-1][1])).encode(errors="replace")
    warn_of_total(last + b"\t", f"{source}, line {body[-1][0]}", warnings)
    notation = notation_of((value for _, row in body for value in row), decimal, is_local=True)
    notation_for = notations(
        notation, "xlsx", lambda: {names[j]: columns[j][:SAMPLE_ROWS] for j in kept}, precedent
    )

    def load(j: int) -> Column:
        values = (columns[kept[j]][i] for i in filled)
        cells = [None if _is_blank(value) else value for value in values]
        return column_of(cells, notation_for(names[kept[j]]))

    table = Table(source, tuple(names[j] for j in kept), len(lines), load, lines=lines)
    table.warnings += warnings
    table.form = "xlsx"
    return table
