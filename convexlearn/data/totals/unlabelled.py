"""Finding the rows that are sums of others though no label says so."""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.data.columns import TextCells
from convexlearn.data.table import Table
from convexlearn.data.totals.arithmetic import (
    UNLABELLED_TOLERANCE,
    agreement_of,
    check_not_larger,
    doubtful_row,
    file_of_row,
    file_spans,
    is_sum_of_the_rest,
)
from convexlearn.data.totals.row_marks import RowMarks, is_blank_at, label_recurs

# Fewer values than these add up to the next one by chance too often.
_LEAST_TERMS_BLANK = 3
_LEAST_TERMS_UNMARKED = 5
# So many in a row among a column's largest values are no chance.
_DOUBLINGS = 3


def unlabelled_sums(
    table: Table,
    labels: list[TextCells],
    figures: Array,
    marks: RowMarks,
    totals: list[int],
    is_ordinary: Mask,
) -> list[int]:
    """Return the rows that are sums, though no label says so. `totals` are those that have one."""
    is_ordinary = is_ordinary.copy()
    sums = []

    def is_open(row: int) -> bool:
        # A row that a total below it counts is one of its terms.
        is_term = any(row < total < file_of_row(table, row).stop for total in totals)
        return bool(is_ordinary[row]) and not is_term and row not in marks.zeros

    def is_blank(row: int) -> bool:
        return any(is_blank_at(cells, row) for cells in labels)

    def is_level(row: int) -> bool:
        return any(label_recurs(cells, row) for cells in labels)

    for row in filter(is_open, marks.ends):
        may_be_sum = is_blank(row) or not is_level(row)
        if may_be_sum and _is_unlabelled_sum(table, figures, is_ordinary, row, is_blank(row)):
            sums.append(row)
            is_ordinary[row] = False
    for span in file_spans(table):
        rows = span.start + np.flatnonzero(is_ordinary[span])
        if not len(rows):
            continue
        largest = np.unique(np.abs(figures[rows]).argmax(axis=0))
        candidates = largest[is_sum_of_the_rest(figures[rows])[largest].any(axis=1)]
        for row in rows[candidates].tolist():
            has_word = any(any(map(str.isalpha, cells.at(row))) for cells in labels)
            has_own_name = has_word and not is_level(row)
            is_first = row == span.start and row not in marks.zeros
            if not (has_own_name or is_blank(row)) or not (is_first or is_open(row)):
                continue
            if _sums_the_rest(table, figures, rows[rows != row], row, is_first):
                sums.append(row)
                is_ordinary[row] = False
                break
    return sums


def _is_unlabelled_sum(
    table: Table, figures: Array, is_ordinary: Mask, row: int, is_blank: bool
) -> bool:
    """Return whether a file's last row is the sum of the rows above it."""
    least_terms = _LEAST_TERMS_BLANK if is_blank else _LEAST_TERMS_UNMARKED
    for above in _rows_above(table, figures, is_ordinary, row):
        terms = above if is_blank else _without_doubling(above)
        near = agreement_of(figures[row], terms, UNLABELLED_TOLERANCE, least_terms)
        exact = agreement_of(figures[row], terms, 1e-9, least_terms)
        is_sum = near.telling > 1 or exact.telling > 0
        if is_sum and (is_blank or 2 * near.equal > near.figures or near.telling > 1):
            return True
    # Of a table in parts that are read apart, the last may end in the total of all.
    if is_blank and len(terms) >= _LEAST_TERMS_UNMARKED and np.count_nonzero(figures[row]) > 1:
        check_not_larger(table, 2 * figures[row], np.abs(terms).sum(axis=0)[None], row)
    return False


def _sums_the_rest(table: Table, figures: Array, rest: Indices, row: int, is_first: bool) -> bool:
    """Return whether a row such as `World` or `All ages` is the sum of the rest.

    In skewed data the largest row may come to that by chance. So after the first row, the sum
    must be exact in two columns that are not proportional, and less evidence is an error.
    """
    row_figures = figures[row]
    terms = _without_doubling(figures[rest])
    near = agreement_of(row_figures, terms, UNLABELLED_TOLERANCE, _LEAST_TERMS_UNMARKED)
    exact = agreement_of(row_figures, terms, 1e-9, _LEAST_TERMS_UNMARKED)
    is_likely = near.precise > 1 or (exact.precise > 0 and 2 * near.equal > near.figures)
    if is_first or not is_likely:
        return is_likely
    is_exact = np.isclose(terms.sum(axis=0), row_figures, 1e-9, 0.0) & (row_figures != 0)
    if (
        exact.precise > 1
        and np.linalg.matrix_rank(terms[:, is_exact] / row_figures[is_exact], 1e-9) > 1
    ):
        return True
    raise doubtful_row(table, row, "is about the sum of all the others, and may be their total")


def _without_doubling(terms: Array) -> Array:
    """Return the terms with zeros for each column whose values keep doubling."""
    return terms * [not _is_doubling(column) for column in terms.T]


def _is_doubling(column: Array) -> bool:
    """Return whether values grow like 1, 2, 4, 8, where each is about the sum of those before."""
    sizes = np.unique(np.abs(column))[-_DOUBLINGS - 1 :]
    return len(sizes) > _DOUBLINGS and bool(np.allclose(sizes[1:], 2 * sizes[:-1], 0.05, 0.0))


def _rows_above(table: Table, figures: Array, is_ordinary: Mask, row: int) -> Iterator[Array]:
    """Yield the ordinary rows of its own file, and in the last file those of all files."""
    start = file_of_row(table, row).start
    yield figures[start:row][is_ordinary[start:row]]
    if start and file_of_row(table, row).stop == table.n_rows:
        yield figures[:row][is_ordinary[:row]]
