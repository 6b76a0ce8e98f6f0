"""Finding the rows of a table that only sum up its other rows.

Such a row lies far from the rest, so one is enough to turn a fit round. It is known by its
arithmetic. A label such as `Total`, or an empty one, lowers the evidence that is needed, and so
does a place at either end of a file. A file's last row is the last that has a target and is no
labelled summary, since remarks and further statistics may follow a total.
"""

from collections.abc import Sequence

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data.columns import TextCells
from convexlearn.data.table import Table
from convexlearn.data.totals.arithmetic import (
    as_terms,
    check_not_larger,
    file_of_row,
    file_spans,
    has_a_number,
    is_sum_of_the_rest,
    numbers_in,
)
from convexlearn.data.totals.labelled import labelled_summaries
from convexlearn.data.totals.row_marks import (
    LABEL_COLUMNS,
    MEAN_LABEL,
    RowMarks,
    is_blank_at,
    label_cells,
    row_marks,
)
from convexlearn.data.totals.statistics import statistic_rows
from convexlearn.data.totals.unlabelled import unlabelled_sums

_MOST_COLUMNS = 24


def summary_rows(table: Table, targets: Sequence[str]) -> Indices:
    """Return the rows that are totals or statistics of others, and warn that they are left out.

    A row that may be one or may be an ordinary row is refused.
    """
    if table.array_width is not None or not table.is_whole or table.n_rows < 3:
        return np.zeros(0, np.intp)
    labels = label_cells(table, targets)
    probed = targets[:LABEL_COLUMNS] or [*table.names[:LABEL_COLUMNS], table.names[-1]]
    probe = numbers_in(table, probed)
    has_target = has_a_number(probe) | (not np.isfinite(probe).any())
    marks = row_marks(table, labels, has_target)
    has_blank_end = any(is_blank_at(cells, row) for cells in labels for row in marks.ends)
    if not (marks.labelled or marks.statistics or has_blank_end or _may_have_sum(table, probe)):
        return np.zeros(0, np.intp)

    if targets and probe.size and as_terms(probe[:, 0]).sum():
        marks = marks._replace(zeros=frozenset(np.flatnonzero(probe[:, 0] == 0).tolist()))
    names = dict.fromkeys([*targets[:_MOST_COLUMNS], *table.names[:_MOST_COLUMNS]])
    summaries = _summaries(table, labels, numbers_in(table, list(names)), marks)
    if summaries:
        others = f" So are {len(summaries) - 1:,} more such row(s)." if len(summaries) > 1 else ""
        table.warn(
            f"{table.where(min(summaries))}: this row sums up others, and is left out.{others} "
            "To fit every row, set `data.keep_totals: true`."
        )
    return np.array(sorted(summaries), np.intp)


def _summaries(table: Table, labels: list[TextCells], numbers: Array, marks: RowMarks) -> list[int]:
    """Return the rows that the arithmetic shows to be summaries."""
    figures = as_terms(numbers)
    is_ordinary = has_a_number(numbers)
    is_ordinary[[*marks.labelled, *marks.statistics]] = False
    labelled, unequal = labelled_summaries(table, figures, marks, is_ordinary)
    sums = [row for row in labelled if not MEAN_LABEL.fullmatch(marks.labelled[row])]
    unlabelled = unlabelled_sums(table, labels, figures, marks, sums, is_ordinary)
    if unlabelled:
        is_ordinary[unlabelled] = False
        labelled, unequal = labelled_summaries(table, figures, marks, is_ordinary)
    summaries = labelled + unlabelled
    last = [row for row in summaries if row in marks.closing or row in marks.ends]
    statistics = statistic_rows(table, numbers, marks.statistics, last, is_ordinary)
    if len(statistics) < len(marks.statistics):
        # The others are ordinary rows, and so are among the terms of every sum.
        closing = marks.closing.copy()
        for row in marks.statistics.keys() - statistics.keys():
            if np.isfinite(numbers[row]).any():
                start = file_of_row(table, row).start
                closing -= {other for other in closing if start <= other <= row}
        marks = marks._replace(statistics=statistics, closing=closing)
        return _summaries(table, labels, numbers, marks)
    for row in unequal:
        check_not_larger(table, figures[row], figures[is_ordinary], row)
    return summaries + list(statistics)


def _may_have_sum(table: Table, probe: Array) -> bool:
    """Return whether any target is the sum of the others. This spares most tables a closer look."""
    figures = as_terms(probe)
    return any(is_sum_of_the_rest(figures[span]).any() for span in file_spans(table))
