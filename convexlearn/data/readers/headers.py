"""Which of the first rows of a CSV file or a sheet is the header, if any, and the columns' names.

A row of data that is taken for the header is lost, and a header that is taken for data is invented.
So the first row is compared with those below it, and is refused if it is not what it is said to be.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from convexlearn.data.numerals import is_number, parse
from convexlearn.data.options import ReadOptions, folded
from convexlearn.data.readers.profiles import VALUE_KINDS, ColumnProfile, kind_of
from convexlearn.data.readers.records import CsvRecord
from convexlearn.errors import DataError, listing

# A header with known names is looked for among this many rows.
_MOST_TITLES = 20
_YEARS = range(1800, 2101)


class TableHeader(NamedTuple):
    """The names, with "" for an unnamed column, and the row that they are in or stand for."""

    names: list[str]
    row: CsvRecord | None
    # The first rows of data.
    sample: list[CsvRecord]
    # Whether the names are made up for a later file, so that only the columns' order counts.
    is_positional: bool = False

    def is_repeated_in(self, row: CsvRecord) -> bool:
        """Return whether the row is the header again, as where files were joined."""
        if self.row is None or len(self.names) < 2 or row.cells[1:] != self.row.cells[1:]:
            return False
        is_same = row.cells[0].lstrip("\ufeff") == self.row.cells[0]
        return is_same and not all(map(is_number, filter(None, self.names)))


def find_header(
    rows: list[CsvRecord], source: str, options: ReadOptions, warnings: list[str]
) -> TableHeader:
    """Return the header among a file's first rows that are not empty."""
    position = _position_by_names(rows, options)
    if position is None and options.is_headerless:
        return _without_header(rows, source, options)
    is_named = position is not None
    if position is None:
        position = _position_by_shape(rows, options)
    row = rows[position]
    sample = rows[position + 1 :]
    names = [cell.strip() for cell in row.cells[: row.extent]]
    place = f"{source}, line {row.line}"
    below = [other for other in sample if other.cells[1:] != row.cells[1:] or len(names) < 2]
    if not is_named and options.columns is not None:
        names = _stated_names(len(names), place, options)
    elif not is_named and not options.header and _is_data(names, below, options.wanted):
        raise DataError(
            f"{place} looks like a row of data, not like names: {listing(names, 5)}. Add a header "
            "line, name the columns in data.columns, or set data.header to false to call them x0, "
            "x1 and so on. If it is the header, set data.header to true."
        )
    if position:
        warnings.append(f"{source}: line {row.line} is the header; the text above is skipped.")
    return TableHeader(names, row, sample)


def named_columns(
    names: list[str], is_filled: Callable[[int], bool], source: str, warnings: list[str]
) -> list[int]:
    """Return the positions of the columns that have a name, and warn of others that have values."""
    kept = []
    for j, name in enumerate(names):
        if name and (j, name) != (0, "Unnamed: 0"):
            kept.append(j)
        elif is_filled(j):
            warnings.append(
                f"{source}: column {j + 1} has no name and is left out. Name it to use it."
            )
    return kept


def repeated_header(source: str, line: int) -> str:
    """Return the warning that the header is there again."""
    return f"{source}, line {line}: the header is repeated, and is skipped wherever it is."


def _folded_cells(row: CsvRecord) -> set[str]:
    return {folded(cell) for cell in row.cells if cell.strip()}


def _position_by_names(rows: list[CsvRecord], options: ReadOptions) -> int | None:
    """Return the position of the first row that has the columns that the file is known to have."""
    expected = set(map(folded, options.expected))
    stated = set(map(folded, options.columns or ()))
    if not expected and not stated:
        return None
    if options.header is False and options.training_file is None:
        return None
    widest = max(row.extent for row in rows)
    for position, row in enumerate(rows[:_MOST_TITLES]):
        cells = _folded_cells(row)
        if row.extent == 1 < widest:  # A title may well be the name of a column.
            continue
        if (expected and expected <= cells) or len(cells & stated) >= min(len(cells), 2):
            return position
    return None


def _position_by_shape(rows: list[CsvRecord], options: ReadOptions) -> int:
    """Return the position of the first row as wide as the table. Narrower rows above are titles."""
    extents = [row.extent for row in rows]
    width = max(Counter(extents).items(), key=lambda item: item[::-1])[0]
    position = next(i for i, extent in enumerate(extents) if extent >= width)
    # A wide row with numbers is more likely data under a header that is too short.
    if position and _has_number(rows[position]):
        filled = [cell.strip() for cell in rows[position].cells if cell.strip()]
        if extents[position - 1] > 1 or all(map(is_number, filled)):
            return next((i for i in range(position) if extents[i] > 1), position - 1)
    # A title with commas can be as wide as the table, but a blank line sets it apart.
    if len(rows) > position + 2:
        title, header, first = rows[position : position + 3]
        is_apart = header.line > title.last_line + 1 and first.line == header.last_line + 1
        has_names = not _folded_cells(title).isdisjoint(map(folded, options.wanted))
        if is_apart and not has_names and not _has_number(header) and _has_number(first):
            return position + 1
    return position


def _has_number(row: CsvRecord) -> bool:
    return any(is_number(cell.strip()) for cell in row.cells)


def _without_header(rows: list[CsvRecord], source: str, options: ReadOptions) -> TableHeader:
    """Return the names for a file whose first row is said to be data, and refuse if it is not."""
    place = f"{source}, line {rows[0].line}"
    first = [cell.strip() for cell in rows[0].cells]
    if options.header is None and _has_a_name_over_values(first, rows[1:]):
        raise DataError(
            f"{place} looks like a header, but does not have the names of data.columns. Remove "
            "that key, or set data.header: to true if those names replace this line's, and to "
            "false if it is a row of data."
        )
    width = max(row.extent for row in rows)
    if options.columns is not None:
        # The last columns may be empty in all of these rows.
        width = max(width, min(len(first), len(options.columns)))
        return TableHeader(_stated_names(width, place, options), None, rows)
    dialect = options.training_file.dialect if options.training_file else None
    if dialect and dialect.width:
        numbered = [f"x{j}" for j in range(dialect.width)]
        width = max(width, min(len(first), dialect.width))
        return TableHeader(_fitted_names(numbered, width, place, options), None, rows)
    names = [f"x{j}" for j in range(len(first))]
    return TableHeader(names, None, rows, is_positional=options.training_file is not None)


def _stated_names(width: int, place: str, options: ReadOptions) -> list[str]:
    return _fitted_names(list(options.columns or ()), width, place, options)


def _fitted_names(names: list[str], width: int, place: str, options: ReadOptions) -> list[str]:
    """Return the names for this many columns.

    A later file may lack the targets, or have only the columns that it must have.
    """
    choices = [names]
    if options.training_file is not None:
        targets = set(map(folded, options.targets))
        expected = set(map(folded, options.expected))
        choices.append([name for name in names if folded(name) not in targets])
        choices.append([name for name in names if folded(name) in expected])
    for choice in choices:
        if len(choice) == width:
            return choice
    raise DataError(
        f"{place} has {width} column(s), but {len(names)} are named: {listing(names)}. Give each "
        "column one name in data.columns, or check data.separator."
    )


def _beside_profiles(
    first: list[str], below: list[CsvRecord]
) -> Iterator[tuple[str, ColumnProfile]]:
    """Yield each cell of the first row with the profile of the column below it."""
    for j, cell in enumerate(first):
        yield cell, ColumnProfile(row.cells[j] for row in below if j < len(row.cells))


def _has_a_name_over_values(first: list[str], below: list[CsvRecord]) -> bool:
    """Return whether some column of numbers, dates or booleans starts with something else."""
    return any(
        profile.kind in VALUE_KINDS
        and kind_of(cell) not in (profile.kind, "missing")
        and cell not in profile.counts
        for cell, profile in _beside_profiles(first, below)
    )


def _is_data(first: list[str], below: list[CsvRecord], wanted: Sequence[str]) -> bool:
    """Return whether the first row is more like the rows below it than like their names."""
    if _has_a_name_over_values(first, below):
        return False
    values = []
    has_a_level = False
    has_a_name = False
    for cell, profile in _beside_profiles(first, below):
        kind = kind_of(cell)
        if kind in VALUE_KINDS and profile.kind in (kind, "missing"):
            values.append((cell, profile))
        elif cell in profile.counts:
            has_a_level = True
        elif kind == "text" and profile.kind == "text":
            is_short = profile.is_prose and len(cell.split()) == 1
            has_a_name = has_a_name or profile.is_repetitive or is_short
    if has_a_level and not has_a_name:
        return True
    is_wanted = any(cell in wanted for cell, _ in values)
    return bool(values) and not _are_numbered_names(values, has_a_name or is_wanted)


def _are_numbered_names(columns: list[tuple[str, ColumnProfile]], is_likely: bool) -> bool:
    """Return whether the numbers above these columns count them, as years or wavelengths do.

    It takes less to show that if they are likely to be names on other grounds.
    """
    names = [parse(cell, ".") for cell, _ in columns]
    steps = [after - before for before, after in pairwise(names)]
    is_monotone = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    if not is_monotone or any(name != name for name in names):
        return False
    is_even = bool(steps) and all(abs(step - steps[0]) < 0.01 * abs(step) for step in steps)
    if is_even and len(names) > 4:
        return True
    if all(cell in profile.counts for cell, profile in columns):
        return False
    if is_even and names[:2] == [0, 1]:
        return not all(map(_is_whole, (profile for _, profile in columns))) or len(names) > 2
    if all(_is_far(name, profile) for name, (_, profile) in zip(names, columns, strict=True)):
        return True
    are_years = all(name in _YEARS for name in names)
    has_years = all(parse(cell, ".") in _YEARS for cell in columns[0][1].counts)
    return are_years and not has_years and (len(names) > 1 or is_likely)


def _is_whole(profile: ColumnProfile) -> bool:
    return all(cell.lstrip("-+").isdecimal() for cell in profile.counts)


def _is_far(number: float, profile: ColumnProfile) -> bool:
    """Return whether the number is many times the size of any in the column."""
    sizes = [abs(parse(cell.replace(",", "."), ".")) for cell in profile.counts]
    return bool(sizes) and all(10 * size < abs(number) for size in sizes)
