"""A sheet of a workbook (xlsx, xlsb, xls or ods) as a table. Its lines are the sheet's rows."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from convexlearn.data.columns import Column
from convexlearn.data.faults import NoRowsError
from convexlearn.data.options import ReadOptions, rows_that_count
from convexlearn.data.readers.footers import MOST_FOOTER_LINES, footer_line, footer_warning
from convexlearn.data.readers.headers import (
    TableHeader,
    find_header,
    named_columns,
    repeated_header,
)
from convexlearn.data.readers.later_files import column_notations
from convexlearn.data.readers.records import SAMPLE_ROWS, CsvRecord
from convexlearn.data.readers.typed_cells import cell_text, column_of, notation_of
from convexlearn.data.table import Table
from convexlearn.errors import DataError, listing, suggest

# Rows, each with its number.
_NumberedRows: TypeAlias = list[tuple[int, list[Any]]]


def read_workbook(source: str, data: bytes, options: ReadOptions) -> Table:
    """Return the table in one sheet of a workbook.

    That is the sheet that the options name, or give the position of from one. Without either, it is
    the first of those that show the most of the columns that are wanted.
    """
    sheet = options.sheet
    wanted = [*options.expected, *options.wanted]
    with _reading(source):
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    names = [each.name for each in sheets]
    warnings = list[str]()
    chosen = None if sheet is None else _named(sheet, names)
    if sheet is not None and chosen is None and options.needs_sheet:
        raise DataError(f"{source} has no sheet {sheet!r} (data.sheet). {suggest(sheet, names)}")
    shown = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    with _reading(source):
        grids = {name: _rows(book, name) for name in ([chosen] if chosen else shown)}
    grids = {name: rows for name, rows in grids.items() if _filled(rows)}
    if not grids:
        raise DataError(f"{source}{f', sheet {chosen!r},' if chosen else ''} is empty.")
    chosen = max(grids, key=lambda name: _score(_filled(grids[name]), wanted))
    if others := [name for name in grids if name != chosen]:
        warnings.append(
            f"{source}: the sheet {chosen!r} is read, and not {listing(others)}. To choose, set "
            "data.sheet."
        )
    return _table(source, grids[chosen], options, warnings)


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
    """Return the name of the sheet that a name or a position from one denotes, or None."""
    by_position = {str(k): name for k, name in enumerate(names, 1)}
    folded = {name.strip().casefold(): name for name in names}
    return sheet if sheet in names else (by_position | folded).get(sheet.strip().casefold())


def _rows(book: CalamineWorkbook, name: str) -> _NumberedRows:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    return list(enumerate(sheet.to_python(skip_empty_area=False) if sheet.height else [], 1))


def _filled(rows: _NumberedRows) -> _NumberedRows:
    return [(line, row) for line, row in rows if not all(map(_is_blank, row))]


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def _score(rows: _NumberedRows, wanted: Sequence[str]) -> tuple[int, bool]:
    """Return how many wanted columns a sheet shows, and whether it is a table and not notes."""
    top = {cell_text(value).strip().casefold() for _, row in rows[:20] for value in row}
    is_table = sum(sum(not _is_blank(value) for value in row) > 1 for _, row in rows[:20]) > 1
    return len(top & {name.casefold() for name in wanted}), is_table


def _records(rows: _NumberedRows) -> list[CsvRecord]:
    return [CsvRecord(line, line, list(map(cell_text, row))) for line, row in rows]


def _table(source: str, rows: _NumberedRows, options: ReadOptions, warnings: list[str]) -> Table:
    header = find_header(_records(_filled(rows)[:SAMPLE_ROWS]), source, options, warnings)
    body = _body(source, rows, header, warnings)
    columns = list(zip(*(row for _, row in body), strict=True))
    names = header.names + [""] * (len(columns) - len(header.names))
    kept = named_columns(names, lambda j: not all(map(_is_blank, columns[j])), source, warnings)
    # A remark beside the table makes no row of it.
    is_empty = [all(_is_blank(row[j]) for j in kept) for _, row in body]
    counted = rows_that_count(is_empty, options.empty_rows)
    lines = np.array([body[i][0] for i in counted], np.intp)
    values = (value for _, row in body for value in row)
    notation = notation_of(values, options.decimal, is_local=True)

    def first_rows() -> dict[str, Sequence[Any]]:
        return {names[j]: columns[j][:SAMPLE_ROWS] for j in kept}

    notation_for = column_notations(notation, "xlsx", first_rows, options.training_file)

    def load(j: int) -> Column:
        values = (columns[kept[j]][i] for i in counted)
        cells = [None if _is_blank(value) else value for value in values]
        return column_of(cells, notation_for(names[kept[j]]))

    kept_names = tuple(names[j] for j in kept)
    table = Table(
        source, kept_names, len(lines), load, lines=lines, positional=header.is_positional
    )
    table.warnings += warnings
    table.form = "xlsx"
    table.is_headerless = header.row is None
    return table


def _body(
    source: str, rows: _NumberedRows, header: TableHeader, warnings: list[str]
) -> _NumberedRows:
    """Return the rows between the header and any remarks below the table."""
    if not header.sample:
        raise NoRowsError(f"{source} has a header but no rows.")
    body = rows[header.row.line if header.row else header.sample[0].line - 1 :]
    filled = _filled(body)
    ending = _records(filled[-MOST_FOOTER_LINES:])
    if footer := footer_line(ending, header.sample, len(body[0][1])):
        warnings.append(footer_warning(source, footer))
        last = max(line for line, _ in filled if line < footer)
        body = [(line, row) for line, row in body if line <= last]
    if header.row is not None:
        alike = [(line, row) for line, row in body if row == rows[header.row.line - 1][1]]
        if repeats := {row.line for row in _records(alike) if header.is_repeated_in(row)}:
            warnings.append(repeated_header(source, min(repeats)))
            body = [(line, row) for line, row in body if line not in repeats]
    if not body:
        raise NoRowsError(f"{source} has a header but no rows.")
    return body
