"""Finding the rows of a table that only sum up its other rows.

Such a row lies far from the rest, so one is enough to turn a fit round. It is known by its
arithmetic. A label such as `Total`, or an empty one, lowers the evidence that is needed, and so
does a place at either end of a file. A file's last row is the last that has a target and is no
labelled summary, since remarks and further statistics may follow a total.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.data.columns import Column, NumberColumn, TextCells, TextColumn, undeclared
from convexlearn.data.table import Table
from convexlearn.data.totals.statistics import is_statistic_of, may_be_a_name, names_a_statistic
from convexlearn.errors import DataError

_SUM = re.compile(r"(?:(?:grand|sub)[- ]?)?totals?|sum", re.IGNORECASE)
_MEAN = re.compile(r"average|avg|mean", re.IGNORECASE)
# As in "North Total" and "Total sales", but also in text that is no summary.
_PHRASE = re.compile(r".{1,40} (?:sub-?)?total|(?:sub-?)?totals? .{1,40}", re.IGNORECASE)
_LABEL_COLUMNS = 2
_MOST_COLUMNS = 24
# The summaries that close a file are looked for up to so many other rows from its end.
_OTHER_CLOSING_ROWS = 3
# Below the last target, so many rows are searched for labels.
_MOST_REMARKS = 30
# How closely a figure must agree with the sum of figures that were rounded for the file.
_LABELLED_TOLERANCE = 1e-2
_UNLABELLED_TOLERANCE = 1e-3
# Fewer values than these add up to the next one by chance too often.
_LEAST_TERMS_LABELLED = 2
_LEAST_TERMS_BLANK = 3
_LEAST_TERMS_UNMARKED = 5
# So many in a row among a column's largest values are no chance.
_DOUBLINGS = 3


class _Agreement(NamedTuple):
    """How a row's figures compare with the sums of some other rows, counted in columns."""

    figures: int
    equal: int
    # Those that are equal, and would hardly be so by chance.
    telling: int
    # Those among them that have more than one digit, as a small count has not.
    precise: int


class _Layout(NamedTuple):
    """What labels and gaps say of a table's rows, before any arithmetic."""

    # The label of each row that has one like a sum's or a mean's.
    labelled: dict[int, str]
    # The label of each closing row that has one like another statistic's.
    statistics: dict[int, str]
    # The labelled rows that no ordinary row follows in their file.
    closing: set[int]
    # Each file's last row that has a target and no such label.
    ends: list[int]
    # The rows whose target is written as zero, where the others' sum is not.
    zeros: frozenset[int] = frozenset()


def summary_rows(table: Table, targets: Sequence[str]) -> Indices:
    """Return the rows that are totals or statistics of others, and warn that they are left out.

    A row that may be one or may be an ordinary row is refused.
    """
    if table.array_width is not None or not table.is_whole or table.n_rows < 3:
        return np.zeros(0, np.intp)
    labels = _label_cells(table, targets)
    probed = targets[:_LABEL_COLUMNS] or [*table.names[:_LABEL_COLUMNS], table.names[-1]]
    probe = _numbers(table, probed)
    has_target = _has_a_number(probe) | (not np.isfinite(probe).any())
    layout = _layout(table, labels, has_target)
    has_blank_end = any(_is_blank_at(cells, row) for cells in labels for row in layout.ends)
    if not (layout.labelled or layout.statistics or has_blank_end or _may_have_sum(table, probe)):
        return np.zeros(0, np.intp)

    if targets and probe.size and _figures(probe[:, 0]).sum():
        layout = layout._replace(zeros=frozenset(np.flatnonzero(probe[:, 0] == 0).tolist()))
    names = dict.fromkeys([*targets[:_MOST_COLUMNS], *table.names[:_MOST_COLUMNS]])
    found = _summaries(table, labels, _numbers(table, list(names)), layout)
    if found:
        others = f" So are {len(found) - 1:,} more such row(s)." if len(found) > 1 else ""
        table.warn(
            f"{table.where(min(found))}: this row sums up others, and is left out.{others} To fit "
            "every row, set `data.keep_totals: true`."
        )
    return np.array(sorted(found), np.intp)


def _summaries(table: Table, labels: list[TextCells], numbers: Array, layout: _Layout) -> list[int]:
    """Return the rows that the arithmetic shows to be summaries."""
    figures = _figures(numbers)
    is_ordinary = _has_a_number(numbers)
    is_ordinary[[*layout.labelled, *layout.statistics]] = False
    labelled, unequal = _labelled_summaries(table, figures, layout, is_ordinary)
    sums = [row for row in labelled if not _MEAN.fullmatch(layout.labelled[row])]
    unlabelled = _unlabelled_sums(table, labels, figures, layout, sums, is_ordinary)
    if unlabelled:
        is_ordinary[unlabelled] = False
        labelled, unequal = _labelled_summaries(table, figures, layout, is_ordinary)
    found = labelled + unlabelled
    last = [row for row in found if row in layout.closing or row in layout.ends]
    statistics = _statistics(table, numbers, layout.statistics, last, is_ordinary)
    if len(statistics) < len(layout.statistics):
        # The others are ordinary rows, and so are among the terms of every sum.
        closing = layout.closing.copy()
        for row in layout.statistics.keys() - statistics.keys():
            if np.isfinite(numbers[row]).any():
                start = _part_of(table, row).start
                closing -= {other for other in closing if start <= other <= row}
        layout = layout._replace(statistics=statistics, closing=closing)
        return _summaries(table, labels, numbers, layout)
    for row in unequal:
        _check_not_larger(table, figures[row], figures[is_ordinary], row)
    return found + list(statistics)


def _statistics(
    table: Table, numbers: Array, claimed: dict[int, str], totals: list[int], is_ordinary: Mask
) -> dict[int, str]:
    """Return those of the `claimed` rows that are statistics. `totals` close their files."""

    def agrees(row: int) -> bool:
        spans = _part_of(table, row), slice(None)
        others = (numbers[span][is_ordinary[span]] for span in spans)
        return any(is_statistic_of(claimed[row], numbers[row], each) for each in others)

    agreeing = list(filter(agrees, claimed))
    found = {}
    for row, label in claimed.items():
        part = _part_of(table, row)
        follows_total = any(part.start <= other < row for other in totals)
        has_company = any(part.start <= other < part.stop and other != row for other in agreeing)
        if row not in agreeing:
            if follows_total and np.isfinite(numbers[row]).any():
                raise _in_doubt(table, row, f"follows a total, but is not the others' {label!r}")
        elif follows_total or has_company or not may_be_a_name(label):
            found[row] = label
        elif np.count_nonzero(_has_digits(_figures(numbers[row]))) > 1:
            raise _in_doubt(table, row, f"may only give the others' {label!r}")
    return found


def _in_doubt(table: Table, row: int, cause: str) -> DataError:
    return DataError(
        f"{table.where(row)}: this row {cause}. Remove it or, if it is an ordinary row, set "
        "`data.keep_totals: true`."
    )


def _column(table: Table, name: str) -> Column | None:
    with suppress(DataError), table._using(table._position(name)) as (column, _):
        return undeclared(column)
    return None


def _label_cells(table: Table, targets: Sequence[str]) -> list[TextCells]:
    """Return the text of the columns that a summary's label would be in."""
    names = dict.fromkeys([*table.names[:_LABEL_COLUMNS], *targets[:1]])
    columns = (_column(table, name) for name in names if not table.is_known_numeric(name))
    return [column._cells for column in columns if isinstance(column, TextColumn)]


def _layout(table: Table, labels: list[TextCells], has_target: Mask) -> _Layout:
    """Return the layout, for which each file is read upwards from its last target."""
    layout = _Layout(_rows_called_total(labels), {}, set(), [])
    for start, stop in pairwise(table.part_ends.tolist()):
        with_target = np.flatnonzero(has_target[start:stop])
        last = start + int(with_target[-1]) if len(with_target) else start
        seen = set[str]()
        n_others = 0
        for row in reversed(range(start, min(stop, last + 1 + _MOST_REMARKS))):
            label = _closing_label(labels, row, slice(start, stop)) or layout.labelled.get(row)
            # A label that recurs is a level, as that of a firm called Total is.
            if label is not None and label not in seen:
                seen.add(label)
                (layout.statistics if names_a_statistic(label) else layout.labelled)[row] = label
                if not n_others:
                    layout.closing.add(row)
                n_others += not _is_closing_label(label)
            elif row <= last:
                if not n_others and row not in layout.labelled:
                    layout.ends.append(row)
                n_others += 1
            if n_others == _OTHER_CLOSING_ROWS:
                break
    return layout


def _closing_label(labels: list[TextCells], row: int, part: slice) -> str | None:
    """Return the row's label if it names a statistic and no other row of its file has it."""
    for cells in labels:
        if _is_closing_label(text := _bare(cells.at(row))):
            codes = cells.distinct()[1]
            if np.count_nonzero(codes[part] == codes[row]) == 1:
                return text
    return None


def _is_closing_label(text: str) -> bool:
    return bool(_SUM.fullmatch(text) or _MEAN.fullmatch(text) or names_a_statistic(text))


def _rows_called_total(labels: list[TextCells]) -> dict[int, str]:
    """Return the label of each row that has one like a total's, wherever the row is."""
    found: dict[int, str] = {}
    for cells in labels:
        if cells.may_contain("total"):
            texts, codes = cells.distinct()
            texts = list(map(_bare, texts))
            is_label = np.array([bool(_SUM.fullmatch(t) or _PHRASE.fullmatch(t)) for t in texts])
            for row in np.flatnonzero(is_label[codes]).tolist():
                found.setdefault(row, texts[codes[row]])
    return found


def _bare(text: str) -> str:
    return text.strip(" :*")


def _is_blank_at(cells: TextCells, row: int) -> bool:
    return not cells.at(row).strip() and bool(cells.at(max(row - 1, 0)).strip())


def _recurs(cells: TextCells, row: int) -> bool:
    """Return whether the row's cell is a word that other rows have too."""
    if not any(map(str.isalpha, cells.at(row))):
        return False
    codes = cells.distinct()[1]
    return bool(np.count_nonzero(codes == codes[row]) > 1)


def _numbers(table: Table, names: Sequence[str]) -> Array:
    """Return a column for each of these that has numbers, with NaN for any other cell."""
    columns = (_column(table, name) for name in names)
    found = [each.figures() for each in columns if isinstance(each, NumberColumn | TextColumn)]
    return np.array(found).reshape(len(found), table.n_rows).T


def _figures(numbers: Array) -> Array:
    """Return the numbers as terms of a sum, with zero where there is none."""
    return np.where(np.isfinite(numbers), numbers, 0.0)


def _has_a_number(numbers: Array) -> Mask:
    """Return which rows have any number."""
    return np.asarray(np.isfinite(numbers).any(axis=1))


def _has_digits(figures: Array) -> Mask:
    """Return which figures have more than one digit, as a small count has not."""
    return (np.abs(figures) >= 10) | (figures % 1 != 0)


def _is_sum_of_the_rest(figures: Array) -> Mask:
    """Return which figures are about the sum of the others in their column."""
    with np.errstate(all="ignore"):
        return np.abs(figures.sum(axis=0) - 2 * figures) < _UNLABELLED_TOLERANCE * np.abs(figures)


def _spans(table: Table) -> list[slice]:
    """Return the rows of each file and, if there are several, those of all."""
    parts = [slice(*ends) for ends in pairwise(table.part_ends.tolist())]
    return parts if len(parts) == 1 else [*parts, slice(0, table.n_rows)]


def _may_have_sum(table: Table, probe: Array) -> bool:
    """Return whether any target is the sum of the others. This spares most tables a closer look."""
    figures = _figures(probe)
    return any(_is_sum_of_the_rest(figures[span]).any() for span in _spans(table))


def _agreement(
    own: Array, terms: Array, tolerance: float, least_terms: int, is_mean: bool = False
) -> _Agreement:
    with np.errstate(all="ignore"):
        summary = terms.sum(axis=0) / (max(len(terms), 1) if is_mean else 1)
        error = np.abs(summary - own)
    is_equal = error < tolerance * np.abs(own)
    is_largest = np.abs(own) > np.abs(terms).max(axis=0, initial=0.0)
    is_exact_fraction = (own % 1 != 0) & (error < 1e-9 * np.abs(own))
    has_terms = np.count_nonzero(terms, axis=0) >= least_terms
    is_telling = is_equal & has_terms & (is_largest | is_exact_fraction | is_mean)
    is_precise = is_telling & (is_largest | is_mean) & _has_digits(own)
    counts = (int(np.count_nonzero(each)) for each in (own, is_equal, is_telling, is_precise))
    return _Agreement(*counts)


def _part_of(table: Table, row: int) -> slice:
    k = int(np.searchsorted(table.part_ends, row, "right"))
    return slice(table.part_ends[k - 1], table.part_ends[k])


def _labelled_summaries(
    table: Table, figures: Array, layout: _Layout, is_ordinary: Mask
) -> tuple[list[int], list[int]]:
    """Return the labelled rows that add up, and those that close a file but do not.

    Rows with one label are judged together, so that a firm called Total keeps the rows that add
    up by chance.
    """
    labelled = layout.labelled
    last_rows = layout.closing
    rows = sorted(labelled)
    outer_rows = {*rows[:1], *rows[-_OTHER_CLOSING_ROWS:], *last_rows}
    by_label: dict[str, dict[int, _Agreement]] = defaultdict(dict)
    for above, row, below in zip([-1, *rows], rows, [*rows[1:], table.n_rows], strict=False):
        label = labelled[row]
        spans = [slice(above + 1, row), slice(row + 1, below)]
        if row in outer_rows:
            spans.append(_part_of(table, row))
        if row == rows[0] or row in rows[-_OTHER_CLOSING_ROWS:]:
            spans.append(slice(None))
        candidates = (
            _agreement(
                figures[row],
                figures[span][is_ordinary[span]],
                _LABELLED_TOLERANCE,
                _LEAST_TERMS_LABELLED,
                bool(_MEAN.fullmatch(label)),
            )
            for span in spans
        )
        is_phrase = not (_SUM.fullmatch(label) or _MEAN.fullmatch(label))
        best = max(candidates, key=lambda each: (each.telling, each.equal))
        by_label["" if is_phrase else label.casefold()][row] = best
    found = list[int]()
    unequal = list[int]()
    for label, agreements in by_label.items():
        equal = [row for row, each in agreements.items() if each.equal]
        if agreements.keys() <= last_rows:
            is_told = any(each.telling for each in agreements.values())
        else:
            is_told = any(each.precise and _is_mostly_equal(each) for each in agreements.values())
        is_lone_phrase = not label and len(equal) == 1 and equal[0] not in last_rows
        if is_told and not is_lone_phrase and len(equal) >= 0.8 * len(agreements):
            found += equal
        elif agreements.keys() <= last_rows:
            unequal += agreements
    return found, unequal


def _is_mostly_equal(agreement: _Agreement) -> bool:
    return agreement.precise > 1 or 2 * agreement.equal >= agreement.figures


def _check_not_larger(table: Table, own: Array, others: Array, row: int) -> None:
    is_larger = np.abs(own) > 2 * np.abs(others).max(axis=0, initial=0.0)
    if len(others) and 2 * is_larger.sum() > np.count_nonzero(own):
        raise DataError(
            f"{table.where(row)}: this last row looks like a total, but is not the sum of the rows "
            "above it. Remove it or, if it is an ordinary row, set `data.keep_totals: true`."
        )


def _unlabelled_sums(
    table: Table,
    labels: list[TextCells],
    figures: Array,
    layout: _Layout,
    totals: list[int],
    is_ordinary: Mask,
) -> list[int]:
    """Return the rows that are sums, though no label says so. `totals` are those that have one."""
    is_ordinary = is_ordinary.copy()
    found = []

    def is_open(row: int) -> bool:
        # A row that a total below it counts is one of its terms.
        is_term = any(row < total < _part_of(table, row).stop for total in totals)
        return bool(is_ordinary[row]) and not is_term and row not in layout.zeros

    def is_blank(row: int) -> bool:
        return any(_is_blank_at(cells, row) for cells in labels)

    def is_level(row: int) -> bool:
        return any(_recurs(cells, row) for cells in labels)

    for row in filter(is_open, layout.ends):
        may_be_sum = is_blank(row) or not is_level(row)
        if may_be_sum and _is_unlabelled_sum(table, figures, is_ordinary, row, is_blank(row)):
            found.append(row)
            is_ordinary[row] = False
    for span in _spans(table):
        rows = span.start + np.flatnonzero(is_ordinary[span])
        if not len(rows):
            continue
        largest = np.unique(np.abs(figures[rows]).argmax(axis=0))
        candidates = largest[_is_sum_of_the_rest(figures[rows])[largest].any(axis=1)]
        for row in rows[candidates].tolist():
            has_word = any(any(map(str.isalpha, cells.at(row))) for cells in labels)
            has_own_name = has_word and not is_level(row)
            is_first = row == span.start and row not in layout.zeros
            if not (has_own_name or is_blank(row)) or not (is_first or is_open(row)):
                continue
            if _sums_the_rest(table, figures, rows[rows != row], row, is_first):
                found.append(row)
                is_ordinary[row] = False
                break
    return found


def _is_unlabelled_sum(
    table: Table, figures: Array, is_ordinary: Mask, row: int, is_blank: bool
) -> bool:
    least_terms = _LEAST_TERMS_BLANK if is_blank else _LEAST_TERMS_UNMARKED
    for above in _rows_above(table, figures, is_ordinary, row):
        terms = above if is_blank else _without_doubling(above)
        near = _agreement(figures[row], terms, _UNLABELLED_TOLERANCE, least_terms)
        exact = _agreement(figures[row], terms, 1e-9, least_terms)
        is_sum = near.telling > 1 or exact.telling > 0
        if is_sum and (is_blank or 2 * near.equal > near.figures or near.telling > 1):
            return True
    # Of a table in parts that are read apart, the last may end in the total of all.
    if is_blank and len(terms) >= _LEAST_TERMS_UNMARKED and np.count_nonzero(figures[row]) > 1:
        _check_not_larger(table, 2 * figures[row], np.abs(terms).sum(axis=0)[None], row)
    return False


def _sums_the_rest(table: Table, figures: Array, rest: Indices, row: int, is_first: bool) -> bool:
    """Return whether a row such as `World` or `All ages` is the sum of the rest.

    In skewed data the largest row may come to that by chance. So after the first row, the sum
    must be exact in two columns that are not proportional, and less evidence is an error.
    """
    own = figures[row]
    terms = _without_doubling(figures[rest])
    near = _agreement(own, terms, _UNLABELLED_TOLERANCE, _LEAST_TERMS_UNMARKED)
    exact = _agreement(own, terms, 1e-9, _LEAST_TERMS_UNMARKED)
    is_likely = near.precise > 1 or (exact.precise > 0 and 2 * near.equal > near.figures)
    if is_first or not is_likely:
        return is_likely
    is_exact = np.isclose(terms.sum(axis=0), own, 1e-9, 0.0) & (own != 0)
    if exact.precise > 1 and np.linalg.matrix_rank(terms[:, is_exact] / own[is_exact], 1e-9) > 1:
        return True
    raise _in_doubt(table, row, "is about the sum of all the others, and may be their total")


def _without_doubling(terms: Array) -> Array:
    return terms * [not _is_doubling(column) for column in terms.T]


def _is_doubling(column: Array) -> bool:
    """Return whether values grow like 1, 2, 4, 8, where each is about the sum of those before."""
    sizes = np.unique(np.abs(column))[-_DOUBLINGS - 1 :]
    return len(sizes) > _DOUBLINGS and bool(np.allclose(sizes[1:], 2 * sizes[:-1], 0.05, 0.0))


def _rows_above(table: Table, figures: Array, is_ordinary: Mask, row: int) -> Iterator[Array]:
    """Yield the ordinary rows of its own file, and in the last file those of all files."""
    start = _part_of(table, row).start
    yield figures[start:row][is_ordinary[start:row]]
    if start and _part_of(table, row).stop == table.n_rows:
        yield figures[:row][is_ordinary[:row]]
