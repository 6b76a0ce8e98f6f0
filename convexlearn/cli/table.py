"""`convexlearn table`: a saved model's coefficients, or one column's curve, as CSV or Parquet."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from convexlearn.cli.destination import check_ending, check_output, check_table
from convexlearn.cli.table_output import is_parquet, write_table
from convexlearn.errors import ConvexLearnError
from convexlearn.fitted import file
from convexlearn.fitted.coefficient_table import coefficient_table
from convexlearn.fitted.term_curve import DEFAULT_POINTS, term_curve
from convexlearn.printable import printable, spreadsheet_text

# The headings that may follow "estimate".
_FIGURES = {
    *("corrected", "posterior_mean", "posterior_std", "std_error", "statistic", "p_value"),
    *("lower", "upper", "r_hat", "ess_bulk", "ratio", "ratio_lower", "ratio_upper"),
}


def run(
    model: Path,
    out: Path | None,
    level: float | None,
    curve: str | None,
    at: list[str] | None,
    points: int | None,
) -> None:
    """Write the table or the curve, and its notes to standard error."""
    if curve is None and (at or points is not None):
        raise ConvexLearnError("--at and --points are for a curve. Name its column with --curve.")
    if out is not None:
        check_output(out, [model])
        check_ending(out)
        check_table(out, "a table of estimates", _are_estimate_headings)
    record = file.read(model)
    if curve is None:
        estimates = coefficient_table(record, level)
    else:
        count = DEFAULT_POINTS if points is None else points
        estimates = term_curve(record, curve, at or None, count, level)
    escape = printable if out is None and sys.stdout.isatty() else str

    def cell(value: Any) -> Any:
        if isinstance(value, str) and not is_parquet(out):
            return escape(spreadsheet_text(value))
        return None if isinstance(value, float) and np.isnan(value) else value

    columns = (each if isinstance(each, list) else each.tolist() for each in estimates.values())
    write_table(out, [*estimates], (map(cell, row) for row in zip(*columns, strict=True)), escape)
    for note in estimates.notes:
        print(printable(note), file=sys.stderr)


def _are_estimate_headings(headings: list[str]) -> bool:
    """Return whether this command writes these headings."""
    if "estimate" not in headings[1:]:
        return False
    return _FIGURES.issuperset(headings[headings.index("estimate") + 1 :])
