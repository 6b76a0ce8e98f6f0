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
_PALE = "#cdd2d8"


def coefficient_path(task: CompiledTask, record: ModelState) -> Plot | str:
    """Return the plot of the first regularizer's path.

    Where there is none, return a remark on why, or an empty one if none is to be expected.
    """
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
    sizes, is_complete = _trace_sizes(task, record, index, Budget(seconds))
    if len(sizes) < 3:
        return "The coefficient path could not be traced quickly. `convexlearn path` computes it."
    return _plot(record, index, sizes, is_complete)


def _sizes(record: ModelState) -> Array:
    """Return what the curves show: singular values, coefficients, or each feature's norm."""
    standardized = record.affine.standardized_coef()
    coef = record.affine.stated_coef() if standardized is None else standardized
    if (values := record.predictor.singular_values()) is not None:
        return np.pad(values, (0, min(coef.shape) - len(values)))
    return coef if coef.ndim == 1 else np.linalg.norm(coef, axis=1)


def _trace_sizes(
    task: CompiledTask, record: ModelState, index: int, budget: Budget
) -> tuple[dict[float, Array], bool]:
    """Return the sizes by falling strength, and whether all are there. Only proved points count."""
    spec = task.spec
    fitted_strength = task.spec.regularizer[index].strength
    tolerance = max(spec.solve.tolerance, _TOLERANCE)
    solve = spec.solve.model_copy(update={"tolerance": tolerance})
    task = replace(task, spec=spec.model_copy(update={"solve": solve}))
    sizes = {}
    with suppress(ConvexLearnError), solve_conditions(task, budget, 0.0), budget.abandoning():
        largest = lambda_max(task, index, budget)
        top = largest.strength if largest.vanishes else min(largest.strength, 1e4 * fitted_strength)
        strengths = np.geomspace(
            max(top, fitted_strength), min(fitted_strength / 10, top / 100), _POINTS
        ).tolist()
        for strength, point in zip(
            strengths, points(task, index, strengths, budget, largest.start), strict=False
        ):
            if point.outcome.certificate.proves(tolerance):
                sizes[strength] = _sizes(replace(record, predictor=point.outcome.predictor))
    is_complete = len(sizes) == _POINTS
    if sizes and min(sizes) <= fitted_strength:
        sizes[fitted_strength] = _sizes(record)
    return dict(sorted(sizes.items(), reverse=True)), is_complete


def _plot(record: ModelState, index: int, sizes: dict[float, Array], is_complete: bool) -> Plot:
    strengths = np.array(list(sizes))
    curves = np.array(list(sizes.values())).T
    fitted_strength = record.spec.regularizer[index].strength
    peaks = np.abs(curves).max(axis=1)
    order = np.lexsort((-peaks, -np.abs(_sizes(record))))
    order = order[peaks[order] > 0]
    names = record.features.names
    y_label = "coefficient" if record.features.deviations is None else "standardised coefficient"
    if record.predictor.singular_values() is not None:
        y_label = "singular value"
        names = [f"σ{j + 1}" for j in range(len(curves))]
    elif record.schema.kind != "single":
        y_label = "norm of a feature's coefficients"
    named = zip(order, COLOURS, strict=False)
    series = [Series("line", strengths, curves[j], hue, names[j]) for j, hue in named]
    series += [
        Series("line", strengths, curves[j], _PALE) for j in order[len(COLOURS) : _MOST_LINES]
    ]
    series.append(
        Series("upright", fitted_strength, 0, GREY, f"this model: {number(fitted_strength)}")
    )
    caption = "The model refitted to the training rows at other strengths of "
    caption += f"{record.spec.regularizer[index].type}. Further right, it is simpler."
    if len(order) > _MOST_LINES:
        caption += f" The largest {_MOST_LINES} of {len(order):,} lines."
    if not is_complete:
        caption += " Some strengths are left out to save time."
    x = dotted(("regularizer", index, "strength"))
    return Plot("Coefficient path", caption, x, y_label, series, "log")
