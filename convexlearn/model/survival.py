"""Survival curves and the baseline hazard of a fitted Cox model."""

from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data import Table
from convexlearn.errors import DataError, SpecError, listing
from convexlearn.memory import shortage
from convexlearn.model.nuisance import BaselineHazard
from convexlearn.model.predictor import Predictor

# A curve's point takes this many bytes on the way to its probability.
_BYTES_PER_POINT = 32.0


def _baseline_of(predictor: Predictor) -> BaselineHazard:
    if not isinstance(predictor.nuisance, BaselineHazard):
        raise SpecError("This model has no survival curves. They need the loss `cox`.")
    return predictor.nuisance


def checked_times(times: Any) -> Array:
    """Return one or more times as a vector of finite numbers."""
    try:
        values = np.atleast_1d(np.asarray(times, float))
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim > 1 or not len(values) or not np.isfinite(values).all():
        raise DataError(f"The times must be numbers, such as 365 and 730, not {times!r:.80}.")
    return values


def survival_curves(predictor: Predictor, table: Table, scores: Array, times: Array) -> Array:
    """Return each row's probability of outliving each time, with a column for each time."""
    baseline = _baseline_of(predictor)
    if lack := shortage(_BYTES_PER_POINT * len(scores) * len(times)):
        raise DataError(
            f"{table.source}: {len(times):,} times for each of {len(scores):,} rows would take "
            f"{lack}. Ask for fewer times, or predict the rows in batches."
        )
    if times.max() > baseline.longest_follow_up:
        table.warn(
            f"No training row was followed beyond the time {baseline.longest_follow_up:g}, so the "
            "curves stay level after it."
        )
    return baseline.survival(scores, _strata_of(predictor, table), times)


def _strata_of(predictor: Predictor, table: Table) -> Indices:
    """Return the position of each row's stratum, and refuse one that training lacked."""
    name = predictor.spec.outputs.strata
    if name is None:
        return np.zeros(table.n_rows, np.intp)
    known = predictor.schema.levels
    positions, unseen = table.match(table.find(name), known)
    if unseen:
        raise DataError(
            f"{table.where(int(positions.argmin()))}, column {name!r}: the stratum is not one of "
            f"those trained on ({listing(known)}), so it has no baseline hazard. Correct or remove "
            "the row."
        )
    return positions


def baseline_columns(predictor: Predictor) -> dict[str, np.ndarray]:
    """Return the baseline at each time that had an event, as columns for a data frame."""
    baseline = _baseline_of(predictor)
    with np.errstate(over="ignore"):
        hazards = np.exp(baseline.log_hazards)
    columns = {"time": baseline.times.copy(), "cumulative_hazard": hazards}
    columns["survival"] = np.exp(-hazards)
    if predictor.spec.outputs.strata is None:
        return columns
    return {"stratum": np.array(predictor.schema.levels)[baseline.strata], **columns}
