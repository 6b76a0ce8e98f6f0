"""Finding the rows of a table that only sum up its other rows.

Such a row lies far from the rest, so one is enough to turn a fit round. It is known by its
arithmetic. A label such as `Total`, or an empty one, lowers the evidence that is needed, and rows
with a label may be anywhere. Those without are looked for only at the ends of each file.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.data.columns import Cells, Column, NumberColumn, TextColumn, undeclared
from convexlearn.data.table import Table
from convexlearn.errors import DataError

_SUM = re.compile(r"(?:(?:grand|sub)[- ]?)?totals?|sum", re.IGNORECASE)
_MEAN = re.compile(r"average|avg|mean", re.IGNORECASE)
# As in "North Total" and "Total sales", but also in text that is no summary.
_PHRASE = re.compile(r".{1,40} (?:sub-?)?total|(?:sub-?)?totals? .{1,40}", re.IGNORECASE)
_LABEL_COLUMNS = 2
_MOST_COLUMNS = 24
# A table may end in a total, an average and the like.
_LAST_ROWS = 3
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


def summary_rows(table: Table, targets: Sequence[str]) -> Indices:
    """Return the rows that are totals or averages of others, and warn that they are left out.

    A last row that looks like one, but does not add up, is refused.
    """
    if table.array_width is not None or not table.is_whole or table.n_rows < 3:
        return np.zeros(0, np.intp)
    labels = _label_cells(table, targets)
    labelled = _labelled_rows(table, labels)
    ends = [row for row in (table.part_ends[1:] - 1).tolist() if row not in labelled]
    is_blank = {row: any(_is_blank_at(cells, row) for cells in labels) for row in ends}
    if not labelled and not any(is_blank.values()) and not _may_have_sum_at_an_end(table, targets):
        return np.zeros(0, np.intp)

    names = dict.fromkeys([*targets[:_MOST_COLUMNS], *table.names[:_MOST_COLUMNS]])
    figures = _figures(table, list(names))
    is_ordinary = np.ones(table.n_rows, bool)
    is_ordinary[list(labelled)] = False
    found = _labelled_summaries(table, figures, labelled, is_ordinary)
    for row in ends:
        is_level = not is_blank[row] and any(_recurs(cells, row) for cells in labels)
        if not is_level and _is_unlabelled_sum(table, figures, is_ordinary, row, is_blank[row]):
            found.append(row)
            is_ordinary[row] = False
    for row in table.part_ends[:-1].tolist():
        has_own_name = any(any(map(str.isalpha, cells.at(row))) for cells in labels)
        has_own_name = has_own_name and not any(_recurs(cells, row) for cells in labels)
        if is_ordinary[row] and has_own_name and _heads_its_terms(table, figures, is_ordinary, row):
            found.append(row)
    if found:
        others = f" So are {len(found) - 1:,} more such row(s)." if len(found) > 1 else ""
        table.warn(
            f"{table.where(min(found))}: this row sums up others, and is left out.{others} To fit "
            "every row, set `data.keep_totals: true`."
        )
    return np.array(sorted(found), np.intp)


def _column(table: Table, name: str) -> Column | None:
    with suppress(DataError), table._using(table._position(name)) as (column, _):
        return undeclared(column)
    return None


def _label_cells(table: Table, targets: Sequence[str]) -> list[Cells]:
    """Return the text of the columns that a summary's label would be in."""
    names = dict.fromkeys([*table.names[:_LABEL_COLUMNS], *targets[:1]])
    columns = (_column(table, name) for name in names if not table.is_known_numeric(name))
    return [column._cells for column in columns if isinstance(column, TextColumn)]


def _labelled_rows(table: Table, labels: list[Cells]) -> dict[int, str]:
    """Return the label of each row that has one like a summary's."""
    found: dict[int, str] = {}
    for cells in labels:
        for start, stop in pairwise(table.part_ends.tolist()):
            for row in range(max(start, stop - _LAST_ROWS), stop):
                text = _bare(cells.at(row))
                if _SUM.fullmatch(text) or _MEAN.fullmatch(text):
                    found.setdefault(row, text)
        if cells.may_contain("total"):
            texts, codes = cells.distinct()
            texts = list(map(_bare, texts))
            is_label = np.array([bool(_SUM.fullmatch(t) or _PHRASE.fullmatch(t)) for t in texts])
            for row in np.flatnonzero(is_label[codes]).tolist():
                found.setdefault(row, texts[codes[row]])
    return found


def _bare(text: str) -> str:
    return text.strip(" :*")


def _is_blank_at(cells: Cells, row: int) -> bool:
    return not cells.at(row).strip() and bool(cells.at(max(row - 1, 0)).strip())


def _recurs(cells: Cells, row: int) -> bool:
    """Return whether the row's cell is a word that other rows have too."""
    if not any(map(str.isalpha, cells.at(row))):
        return False
    codes = cells.distinct()[1]
    return bool(np.count_nonzero(codes == codes[row]) > 1)


def _figures(table: Table, names: Sequence[str]) -> Array:
    """Return a column for each of these that has numbers, with zero for any other cell."""
    columns = (_column(table, name) for name in names)
    found = [each.figures() for each in columns if isinstance(each, NumberColumn | TextColumn)]
    figures = np.array(found).reshape(len(found), table.n_rows).T
    return np.where(np.isfinite(figures), figures, 0.0)


def _may_have_sum_at_an_end(table: Table, targets: Sequence[str]) -> bool:
    """Return whether a file's first or last target is a sum. This spares most a closer look."""
    names = targets[:1] or [*table.names[:_LABEL_COLUMNS], table.names[-1]]
    figures = _figures(table, names)
    with np.errstate(all="ignore"):
        ends = figures[np.array([table.part_ends[:-1], table.part_ends[1:] - 1])]
        own = np.add.reduceat(figures, table.part_ends[:-1]) - ends
        whole = figures.sum(axis=0) - ends
        error = np.minimum(np.abs(own - ends), np.abs(whole - ends))
    return bool((error < _UNLABELLED_TOLERANCE * np.abs(ends)).any())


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
    is_precise = is_telling & (is_largest | is_mean) & ((np.abs(own) >= 10) | (own % 1 != 0))
    counts = (int(np.count_nonzero(each)) for each in (own, is_equal, is_telling, is_precise))
    return _Agreement(*counts)


def _part_of(table: Table, row: int) -> slice:
    k = int(np.searchsorted(table.part_ends, row, "right"))
    return slice(table.part_ends[k - 1], table.part_ends[k])


def _labelled_summaries(
    table: Table, figures: Array, labelled: dict[int, str], is_ordinary: Mask
) -> list[int]:
    """Return the labelled rows that add up. Rows with one label are judged together, so that a
    firm called Total keeps the rows that add up by chance."""
    rows = sorted(labelled)
    last_rows = set((table.part_ends[1:] - 1).tolist())
    by_label: dict[str, dict[int, _Agreement]] = defaultdict(dict)
    for above, row, below in zip([-1, *rows], rows, [*rows[1:], table.n_rows], strict=False):
        label = labelled[row]
        spans = [slice(above + 1, row), slice(row + 1, below)]
        if row in last_rows or row == rows[0] or row in rows[-_LAST_ROWS:]:
            spans.append(_part_of(table, row))
        if row == rows[0] or row in rows[-_LAST_ROWS:]:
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
    found = []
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
            for row in agreements:
                _check_not_larger(table, figures[row], figures[is_ordinary], row)
    return found


def _is_mostly_equal(agreement: _Agreement) -> bool:
    return agreement.precise > 1 or 2 * agreement.equal >= agreement.figures


def _check_not_larger(table: Table, own: Array, others: Array, row: int) -> None:
    is_larger = np.abs(own) > 2 * np.abs(others).max(axis=0, initial=0.0)
    if len(others) and 2 * is_larger.sum() > np.count_nonzero(own):
        raise DataError(
            f"{table.where(row)}: this last row looks like a total, but is not the sum of the rows "
            "above it. Remove it or, if it is an ordinary row, set `data.keep_totals: true`."
        )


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


def _heads_its_terms(table: Table, figures: Array, is_ordinary: Mask, row: int) -> bool:
    """Return whether a file's first row, such as `World` or `All ages`, is the sum of the rest."""
    below = slice(row + 1, _part_of(table, row).stop)
    terms = _without_doubling(figures[below][is_ordinary[below]])
    near = _agreement(figures[row], terms, _UNLABELLED_TOLERANCE, _LEAST_TERMS_UNMARKED)
    exact = _agreement(figures[row], terms, 1e-9, _LEAST_TERMS_UNMARKED)
    return near.precise > 1 or (exact.precise > 0 and 2 * near.equal > near.figures)


def _without_doubling(terms: Array) -> Array:
    return terms * [not _is_doubling(column) for column in terms.T]


def _is_doubling(column: Array) -> bool:
    """Return whether values grow like 1, 2, 4, 8, where each is about the sum of those before."""
    sizes = np.unique(np.abs(column))[-_DOUBLINGS - 1 :]
    return len(sizes) > _DOUBLINGS and bool(np.allclose(sizes[1:], 2 * sizes[:-1], 0.05, 0.0))


def _rows_above(table: Table, figures: Array, is_ordinary: Mask, row: int) -> Iterator[Array]:
    """Yield the ordinary rows of its own file, and for the very last row those of all files."""
    start = _part_of(table, row).start
    yield figures[start:row][is_ordinary[start:row]]
    if start and row == table.n_rows - 1:
        yield figures[:row][is_ordinary[:row]]
