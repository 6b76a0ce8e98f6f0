"""The tables of `tables` as HTML, for notebooks and the report."""

from convexlearn.html import markup
from convexlearn.html.markup import Html, joined, note, tag
from convexlearn.model.numerals import figure, number
from convexlearn.model.tables import Badge, Cell, Figure, SummaryTable, Term


def status_badge(status: str) -> Html:
    return tag("span", status, class_=f"status {status}")


def table_html(table: SummaryTable, with_meanings: bool = False) -> Html:
    """Return a table and its notes. `with_meanings` explains each term below it."""
    heading = [_cell(cell, with_meanings) for cell in table.heading]
    notes = [note(text) for text in table.notes]
    if not table.rows and len(heading) == 1:
        return joined([tag("p", heading[0]), *notes])
    rows = [[_cell(cell, with_meanings) for cell in row] for row in table.rows]
    if table.bars:
        longest = max(abs(length or 0.0) for length in table.bars) or 1.0
        heading.append("")
        for row, length in zip(rows, table.bars, strict=True):
            row.append("" if length is None else markup.bar(length / longest))
    return joined([markup.table(heading, rows), *notes])


def _cell(cell: Cell, with_meanings: bool) -> str:
    if isinstance(cell, Figure):
        if cell.text_format.endswith("g"):
            return number(cell.value, cell.html_digits)
        text = figure(cell.value, cell.text_format)
        return "−" + text[1:] if text.startswith("-") else text
    if isinstance(cell, Term):
        text = cell.html_text or cell.text[:1].upper() + cell.text[1:]
        return markup.explained(text, cell.meaning if with_meanings else "")
    return status_badge(cell.status) if isinstance(cell, Badge) else cell
