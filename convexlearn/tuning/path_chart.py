"""The coefficient path around the model's own strength, for as long as a report can wait."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.solve_run import solve_conditions
from convexlearn.errors import ConvexLearnError, dotted
from convexlearn.model.charts import COLOURS, GREY, Plot, Series
from convexlearn.model.numerals import number
from convexlearn.model.state import ModelState
from convexlearn.solvers.budget import Budget
from convexlearn.tuning.path import lambda_max, points

# The path may take this long, and as long again as the fit did, up to the most.
SPARE_SECONDS = 2.0
_MOST_SECONDS = 30.0
_POINTS = 25
_MOST_LINES = 40
# No eye sees more.
_TOLERANCE = 1e-5
_FAINT = "#cdd2d8"


def coefficient_path(task: CompiledTask, record: ModelState) -> Plot | str:
    """Where there is none, a remark on why, or nothing if none is to be expected."""
    strengths = [each.strength for each in task.spec.regularizer]
    result = record.result
    if task.explicit is None or task.schema.kind == "matrix":
        return ""
    if not any(strengths) or not record.features.names or task.spec.kernel is not None:
        return ""
    if result.status != "optimal":
        return "The coefficient path is left out, as the fit itself is not proved optimal."
    index = next(j for j, strength in enumerate(strengths) if strength)
    seconds = min(
        SPARE_SECONDS + result.timings["solve"] + result.timings["certify"], _MOST_SECONDS
    )
    found, is_whole = _traced(task, record, index, Budget(seconds))
    if len(found) < 3:
        return "The coefficient path could not be traced quickly. `convexlearn path` computes it."
    return _plot(record, index, found, is_whole)


def _sizes(record: ModelState) -> Array:
    """What a line shows: a singular value, a coefficient, or the norm of a feature's."""
    seen = record.standardized_coef()
    coef = record.stated_coef() if seen is None else seen
    if (values := record.singular_values()) is not None:
        return np.pad(values, (0, min(coef.shape) - len(values)))
    return coef if coef.ndim == 1 else np.linalg.norm(coef, axis=1)


def _traced(
    task: CompiledTask, record: ModelState, index: int, budget: Budget
) -> tuple[dict[float, Array], bool]:
    """The sizes by falling strength, and whether all are there. Only proved points count."""
    spec = task.spec
    own = task.spec.regularizer[index].strength
    tolerance = max(spec.solve.tolerance, _TOLERANCE)
    solve = spec.solve.model_copy(update={"tolerance": tolerance})
    task = replace(task, spec=spec.model_copy(update={"solve": solve}))
    found = {}
    with suppress(ConvexLearnError), solve_conditions(task, budget, 0.0), budget.abandoning():
        largest = lambda_max(task, index, budget)
        top = largest.strength if largest.vanishes else min(largest.strength, 1e4 * own)
        strengths = np.geomspace(max(top, own), min(own / 10, top / 100), _POINTS).tolist()
        for strength, point in zip(
            strengths, points(task, index, strengths, budget, largest.start), strict=False
        ):
            if point.outcome.certificate.proves(tolerance):
                found[strength] = _sizes(replace(record, coef=point.outcome.coef))
    is_whole = len(found) == _POINTS
    if found and min(found) <= own:
        found[own] = _sizes(record)
    return dict(sorted(found.items(), reverse=True)), is_whole


def _plot(record: ModelState, index: int, found: dict[float, Array], is_whole: bool) -> Plot:
    strengths = np.array(list(found))
    lines = np.array(list(found.values())).T
    own = record.spec.regularizer[index].strength
    peaks = np.abs(lines).max(axis=1)
    order = np.lexsort((-peaks, -np.abs(_sizes(record))))
    order = order[peaks[order] > 0]
    names = record.features.names
    what = "standardised " * (record.features.deviations is not None) + "coefficient"
    if record.singular_values() is not None:
        what = "singular value"
        names = [f"σ{j + 1}" for j in range(len(lines))]
    elif record.schema.kind != "single":
        what = "norm of a feature's coefficients"
    named = zip(order, COLOURS, strict=False)
    series = [Series("line", strengths, lines[j], hue, names[j]) for j, hue in named]
    series += [
        Series("line", strengths, lines[j], _FAINT) for j in order[len(COLOURS) : _MOST_LINES]
    ]
    series.append(Series("upright", own, 0, GREY, f"this model: {number(own)}"))
    caption = "The model refitted to the training rows at other strengths of "
    caption += f"{record.spec.regularizer[index].type}. Further right, it is simpler."
    caption += f" The largest {_MOST_LINES} of {len(order):,} lines." * (len(order) > _MOST_LINES)
    caption += " Some strengths are left out to save time." * (not is_whole)
    x = dotted(("regularizer", index, "strength"))
    return Plot("Coefficient path", caption, x, what, series, "log")
