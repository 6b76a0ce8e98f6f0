"""The report's section on the rows that a clipped fit sets aside."""

import numpy as np

from convexlearn.data import Table
from convexlearn.families.clipping.outliers import RowFigures
from convexlearn.losses.base import Loss
from convexlearn.losses.clipping import RelaxedClipping
from convexlearn.model.charts import (
    BLUE,
    GREY,
    ORANGE,
    Plot,
    ReportCell,
    ReportSection,
    Series,
    some_of,
)

_MAX_DOTS = 1_000
_MAX_LISTED = 10
# A loss below this fraction of the cap is drawn there.
_FLOOR = 1e-3


def outlier_section(loss: Loss, figures: RowFigures, training: Table) -> ReportSection:
    """Return a plot of each training row's loss and weight, and a table of the worst rows."""
    assert isinstance(loss, RelaxedClipping)
    cells: list[ReportCell] = ["These are not the rows that the model was fitted to."]
    if len(figures.kept) == training.n_all_rows:
        figures = figures.take(training.positions())
        cells = [_losses_and_weights(figures, loss.cap), figures.table(training.where, _MAX_LISTED)]
    return ReportSection("outliers", "Rows set aside", cells)


def _losses_and_weights(figures: RowFigures, cap: float) -> Plot:
    losses = np.clip(figures.base_losses, _FLOOR * cap, 1e12 * cap)
    series = [Series("upright", cap, 0, GREY, "cap")]
    for weight, colour, label in ((1, BLUE, "kept"), (0, ORANGE, "clipped")):
        rows = np.flatnonzero(figures.kept == weight)
        if len(rows):
            rows = rows[some_of(len(rows), _MAX_DOTS)]
            series.append(Series("dots", losses[rows], figures.relaxed[rows], colour, label))
    caption = (
        "A row beyond the cap costs only the cap, and does not pull on the model. The relaxation's "
        "ρ is its weight before rounding. Losses under a thousandth of the cap are drawn there."
    )
    return Plot("Each row's loss and weight", caption, "base loss", "relaxed ρ", series, "log")
