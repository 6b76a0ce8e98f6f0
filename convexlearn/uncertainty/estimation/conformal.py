"""`conformal`: keeping rows out of the fit, and ranking their nonconformity scores."""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.inputs.holdout import split
from convexlearn.compiler.inputs.loading import in_order
from convexlearn.compiler.task import encode_rows
from convexlearn.errors import SpecError
from convexlearn.families.compiling import recompiled
from convexlearn.model.state import ModelState
from convexlearn.model.uncertainty import Uncertainty
from convexlearn.spec.uncertainty import Conformal
from convexlearn.uncertainty.estimation.metrics import distances_of
from convexlearn.uncertainty.estimation.result import (
    UncertaintyResult,
    finite,
    refusal,
    training_scores,
)
from convexlearn.uncertainty.estimation.weights import are_equal, populations
from convexlearn.uncertainty.prediction.base import distance_of, has_sets, truth_by_label
from convexlearn.uncertainty.prediction.conformal import (
    CalibrationScores,
    ConformalPredictor,
    band_of,
    class_nonconformity,
    targets_of,
)


def units_of(task: CompiledTask, examples: Dataset) -> Indices:
    """Return, for each row, the group or example that it is in, or else a number of its own."""
    tune = task.spec.tune
    groups = examples.by if tune and tune.has_groups else examples.groups
    return np.arange(examples.table.n_rows) if groups is None else groups.levels().codes


def split_calibration_rows(task: CompiledTask) -> tuple[CompiledTask, Dataset | None]:
    """Return the task on the rows to fit, and the calibration rows, drawn as a holdout is."""
    spec = task.spec
    method = task.spec.uncertainty
    examples = task.training
    if not isinstance(method, Conformal):
        return task, None
    strata = examples.targets if has_sets(task.schema) and spec.structure is None else []
    strata = [examples.key] if task.schema.kind == "tasks" and examples.key else strata
    data = spec.data.model_copy(update={"holdout": method.calibration})
    try:
        kept, calibration = split(spec.model_copy(update={"data": data}), examples, strata)
    except SpecError:
        raise _too_few(task, method, 0, np.ones(1)) from None
    units = units_of(task, calibration)
    is_whole = method.joint or spec.structure == "parse"
    ranking = calibration_scores(
        np.zeros(len(units)), populations(task, calibration.weight), units, is_whole
    )
    if np.isinf(ranking.threshold(method.level)):
        raise _too_few(task, method, len(np.unique(units)), calibration.weight)
    smaller = recompiled(task, spec, kept, task.test)
    warnings = list(dict.fromkeys([*task.warnings, *smaller.warnings]))
    return replace(
        smaller, warnings=warnings, timings=task.timings, tuning=task.tuning
    ), calibration


def _too_few(task: CompiledTask, method: Conformal, count: int, weight: Array) -> SpecError:
    """Return the refusal for a calibration set of so many units, with these weights."""
    needed = int(np.ceil(method.level / (1 - method.level) - 1e-9))
    is_grouped = units_of(task, task.training).max() + 1 < task.training.table.n_rows
    message = (
        f"This leaves {count:,} {'group' if is_grouped else 'row'}(s) to calibrate on, and the "
        f"level {method.level:g} needs {needed:,} of equal weight. "
    )
    if count >= needed:
        message += "A few of them hold most of the weight. "
    message += "Raise this share, lower `level`, or use more data."
    if count >= needed and method.weights is None and not are_equal(weight):
        message += " If the weights are precisions or exposures, write `weights: precision`."
    return refusal(task, message, "calibration")


def calibration_scores(
    nonconformity: Array, weights: list[Array], units: Indices, joint: bool
) -> CalibrationScores:
    """Return the ranked scores, with thresholds high enough under each of these weightings."""
    weighted = [_ranking(nonconformity, weight, units, joint) for weight in weights]
    return CalibrationScores(
        weighted[0].values, np.min([each.fractions for each in weighted], axis=0)
    )


def _ranking(nonconformity: Array, weight: Array, units: Indices, joint: bool) -> CalibrationScores:
    """Return the scores in rising order, with their cumulative weights.

    A new unit counts as one more whose score is infinite. Where units differ in weight, its weight
    is that of the unit of a random row.
    """
    seen = ~np.isnan(nonconformity)
    nonconformity = nonconformity[seen]
    weight = weight[seen]
    units = np.unique(units[seen], return_inverse=True)[1]
    masses = np.bincount(units, weight).astype(float)
    if joint:
        worst = np.full(len(masses), -np.inf)
        np.maximum.at(worst, units, nonconformity)
        masses = masses / np.bincount(units)
        nonconformity = worst
        weight = masses
    order = np.argsort(nonconformity, kind="stable")[: np.isfinite(nonconformity).sum()]
    total_weight = masses.sum() + masses @ masses / (masses.sum() or 1.0)
    return CalibrationScores(nonconformity[order], np.cumsum(weight[order]) / total_weight)


def _misses(record: ModelState, scores: Array, y: Array) -> Array:
    """Return the nonconformity of real targets: how far each is outside its band, in its units."""
    (low, high, unit) = band_of(record, scores)
    y = targets_of(record, y)
    return np.maximum(low - y, y - high) / unit


def calibrated(
    task: CompiledTask, record: ModelState, figures: Uncertainty, calibration: Dataset
) -> UncertaintyResult:
    """Return the conformal predictor that the calibration rows give this model."""
    spec = task.spec
    method = task.spec.uncertainty
    assert isinstance(method, Conformal)
    if spec.structure is not None:
        calibration = in_order(spec, calibration)
    n_old_warnings = len(calibration.table.warnings)
    rows = encode_rows(spec, record.schema, calibration, record.inputs(calibration.table))
    scores = record.scores_at(rows.inputs, rows.offset)
    weight = rows.weight
    if distance := distance_of(record):
        nonconformity, weight = distances_of(record, calibration, rows.y, scores)
        nonconformity = nonconformity[:, None]
        scales = np.ones(1)
        weight = rows.weight if method.joint else weight
    elif has_sets(record.schema):
        each = class_nonconformity(record, calibration.table, scores)
        nonconformity = np.where(truth_by_label(record, rows.y), each, np.inf).min(axis=2)
        is_missing = np.isnan(rows.y).reshape(len(nonconformity), -1)
        nonconformity[is_missing[:, : nonconformity.shape[1]]] = np.nan
        scales = np.ones(nonconformity.shape[1])
    else:
        nonconformity = _misses(record, scores, rows.y)
        scales = np.ones(nonconformity.shape[1])
        if method.joint and len(scales) > 1:
            in_training = _misses(record, training_scores(task, record), task.samples["train"].y)
            typical = np.nanmean(np.abs(in_training), axis=0)
            scales = np.where(typical > 0, typical, 1.0)
    columns = [np.fmax.reduce(nonconformity / scales, axis=1)] if method.joint else nonconformity.T
    units = units_of(task, calibration)
    weights = [each * (weight / rows.weight) for each in populations(task, rows.weight)]
    rankings = [calibration_scores(column, weights, units, method.joint) for column in columns]
    fitted = task.training.table.n_rows
    count = calibration.table.n_rows
    notes = [
        f"The fit and its certificate are for {fitted:,} of the {fitted + count:,} training rows.",
        "The others calibrate it. Coverage holds on average over rows like those"
        + (", for all outcomes of a row or group at once." if method.joint else "."),
    ]
    if distance:
        figures = replace(figures, radius=finite(rankings[0].threshold(method.level)))
        notes.append(f"The set is all outputs within `radius` of the predicted one, by {distance}.")
    warnings = calibration.table.warnings[n_old_warnings:]
    if any(np.isinf(ranking.threshold(method.level)) for ranking in rankings):
        warnings.append(
            "Some intervals are endless, or sets hold every class: too few calibration rows have "
            "that target, or a class that the fit has seen. Raise `calibration`, or lower `level`."
        )
    figures = replace(figures, notes=notes, fitted_rows=fitted, calibration_rows=count)
    return UncertaintyResult(ConformalPredictor(rankings, scales), figures, warnings)
