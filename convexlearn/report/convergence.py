"""The chart of a solve's progress."""

import numpy as np

from convexlearn.model.charts import GREY, Plot, Series, colour
from convexlearn.model.result import Result
from convexlearn.progress import Progress

# Zero has no place on a log scale.
_FLOOR = 1e-16


def convergence(estimates: list[Progress], result: Result) -> Plot | str:
    """Return a plot of the solvers' estimates of the gap, or a remark on why there is none."""
    if len(estimates) < 2:
        why = "it took one iteration" if result.iterations == 1 else "it gave no running estimates"
        return f"There is no plot of the solver's convergence, as {why}."
    series = []
    for j, solver in enumerate(dict.fromkeys(each.solver for each in estimates)):
        reported = [each for each in estimates if each.solver == solver]
        iterations = [each.iteration for each in reported]
        gaps = np.maximum(np.array([each.gap for each in reported], float), _FLOOR)
        series.append(Series("joined", iterations, gaps, colour(j), solver))
    series.append(Series("level", 0, result.tolerance, GREY, "tolerance"))
    if result.gap is not None and np.isfinite(result.gap):
        end = [estimates[-1].iteration], [max(result.gap, _FLOOR)]
        series.append(Series("mark", *end, colour(-1), "certified gap"))
    caption = (
        "The line is the solver's own estimate of the gap, which proves nothing. Only the "
        "certified gap is checked outside the solver."
    )
    return Plot("Convergence", caption, "iteration", "relative gap", series, "whole", "log")
