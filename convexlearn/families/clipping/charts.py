"""The rows that a clipped fit sets aside."""

import numpy as np

from convexlearn.compiler.family import CompiledTask
from convexlearn.families.clipping.outliers import clipped_rows, row_figures
from convexlearn.html.markup import note, table, tag
from convexlearn.losses.clipping import RelaxedClipping
from convexlearn.model.charts import BLUE, GREY, ORANGE, Chart, Plot, Series, some_of
from convexlearn.model.state import ModelState

_MOST_DOTS = 1_000
_MOST_LISTED = 10
# A loss below this share of the cap is drawn there.
_FLOOR = 1e-3


def outlier_cells(task: CompiledTask, record: ModelState) -> list[Chart | str]:
    loss = record.spec.loss
    data = task.training.table
    if (figures := row_figures(record)) is None or not isinstance(loss, RelaxedClipping):
        return []
    if figures.shape[1] != data.n_all_rows:
        return ["These are not the rows that the model was fitted to."]
    kept, rho, losses = figures = figures[:, data.positions()]
    shown = np.clip(losses, _FLOOR * loss.cap, 1e12 * loss.cap)
    series = [Series("upright", loss.cap, 0, GREY, "cap")]
    for flag, colour, label in ((1, BLUE, "kept"), (0, ORANGE, "clipped")):
        if len(rows := np.flatnonzero(kept == flag)):
            rows = rows[some_of(len(rows), _MOST_DOTS)]
            series.append(Series("dots", shown[rows], rho[rows], colour, label))
    caption = (
        "A row beyond the cap costs only the cap, and does not pull on the model. The relaxation's "
        "ρ is its weight before rounding. Losses under a thousandth of the cap are drawn there."
    )
    plot = Plot("Each row's loss and weight", caption, "base loss", "relaxed ρ", series, "log")
    worst = clipped_rows(figures)
    said = f"{len(worst):,} of the {len(kept):,} training rows are clipped."
    said += f" These are the {_MOST_LISTED} worst." * (len(worst) > _MOST_LISTED)
    lines = [[data.where(i), f"{losses[i]:.4g}", f"{rho[i]:.3f}"] for i in worst[:_MOST_LISTED]]
    listed = table(["Row", "Base loss", "Relaxed ρ"], lines) if lines else ""
    return [plot, tag("div", note(said), listed)]
