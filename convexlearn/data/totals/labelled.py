"""Whether the rows that are labelled like a total or a mean do add up."""

from collections import defaultdict

from convexlearn.arrays import Array, Mask
from convexlearn.data.table import Table
from convexlearn.data.totals.arithmetic import Agreement, agreement_of, file_of_row
from convexlearn.data.totals.row_marks import MEAN_LABEL, OTHER_CLOSING_ROWS, SUM_LABEL, RowMarks

# How closely a figure must agree with the sum of figures that were rounded for the file.
_LABELLED_TOLERANCE = 1e-2
# Fewer values than these add up to the next one by chance too often.
_LEAST_TERMS_LABELLED = 2


def labelled_summaries(
    table: Table, figures: Array, marks: RowMarks, is_ordinary: Mask
) -> tuple[list[int], list[int]]:
    """Return the labelled rows that add up, and those that close a file but do not.

    Rows with one label are judged together, so that a firm called Total keeps the rows that add
    up by chance.
    """
    labelled = marks.labelled
    last_rows = marks.closing
    rows = sorted(labelled)
    outer_rows = {*rows[:1], *rows[-OTHER_CLOSING_ROWS:], *last_rows}
    by_label: dict[str, dict[int, Agreement]] = defaultdict(dict)
    for above, row, below in zip([-1, *rows], rows, [*rows[1:], table.n_rows], strict=False):
        label = labelled[row]
        spans = [slice(above + 1, row), slice(row + 1, below)]
        if row in outer_rows:
            spans.append(file_of_row(table, row))
        if row == rows[0] or row in rows[-OTHER_CLOSING_ROWS:]:
            spans.append(slice(None))
        candidates = (
            agreement_of(
                figures[row],
                figures[span][is_ordinary[span]],
                _LABELLED_TOLERANCE,
                _LEAST_TERMS_LABELLED,
                bool(MEAN_LABEL.fullmatch(label)),
            )
            for span in spans
        )
        is_phrase = not (SUM_LABEL.fullmatch(label) or MEAN_LABEL.fullmatch(label))
        best = max(candidates, key=lambda each: (each.telling, each.equal))
        by_label["" if is_phrase else label.casefold()][row] = best
    summaries = list[int]()
    unequal = list[int]()
    for label, agreements in by_label.items():
        equal = [row for row, each in agreements.items() if each.equal]
        if agreements.keys() <= last_rows:
            is_convincing = any(each.telling for each in agreements.values())
        else:
            is_convincing = any(
                each.precise and _is_mostly_equal(each) for each in agreements.values()
            )
        is_lone_phrase = not label and len(equal) == 1 and equal[0] not in last_rows
        if is_convincing and not is_lone_phrase and len(equal) >= 0.8 * len(agreements):
            summaries += equal
        elif agreements.keys() <= last_rows:
            unequal += agreements
    return summaries, unequal


def _is_mostly_equal(agreement: Agreement) -> bool:
    return agreement.precise > 1 or 2 * agreement.equal >= agreement.figures
