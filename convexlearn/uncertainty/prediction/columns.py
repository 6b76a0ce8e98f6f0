"""Uncertainty in `predict`'s columns, and in the JSON result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.data import Table, label_text
from convexlearn.model.nuisance import Thresholds
from convexlearn.model.state import ModelState
from convexlearn.uncertainty.prediction.base import Forecast, Interval, uncertainty_model_of
from convexlearn.uncertainty.prediction.coefficients import (
    coefficient_posterior_of,
    split_parameters,
)
from convexlearn.uncertainty.prediction.max_entropy import score_deviations


def uncertainty_columns(
    record: ModelState, table: Table, scores: Array, text: Callable[[str], str]
) -> list[tuple[str, np.ndarray]]:
    """Return the columns that uncertainty adds to predictions, each with its heading.

    `text` makes a user's text safe where it is to be written.
    """
    uncertainty_model = uncertainty_model_of(record)
    figures = record.result.uncertainty
    if uncertainty_model is not None and figures is not None:
        forecast = uncertainty_model.forecast(record, table, scores, figures.level)
    elif (deviations := score_deviations(record, table)) is not None:
        forecast = Forecast(record.schema.texts, Interval(deviations))
    else:
        return []
    named: dict[str, Any] = (forecast.outcome or forecast.mean or Interval(None))._asdict()
    if forecast.outcome and forecast.mean:
        named |= {f"mean_{key}": values for key, values in forecast.mean._asdict().items()}
    has_fixed_coefficients = uncertainty_model is not None and uncertainty_model.posterior is None
    if has_fixed_coefficients and named["std"] is not None:
        named["variance"] = named["std"] ** 2
    named["entropy"] = forecast.entropy
    if forecast.radius is not None:
        named["radius"] = np.full(table.n_rows, forecast.radius)
    if forecast.sets is not None:
        named |= _set_columns(record, forecast.sets, text)
    columns: list[tuple[str, np.ndarray]] = []
    for key, values in named.items():
        if values is not None:
            headings = [f"{key}_{name}" for name in forecast.names] if values.ndim == 2 else [key]
            columns += zip(headings, values.reshape(table.n_rows, -1).T, strict=True)
    return columns


def _set_columns(record: ModelState, sets: Mask, text: Callable[[str], str]) -> dict[str, Any]:
    """Return each set as its classes between bars, and its size."""
    labels = np.array(_joinable(list(map(label_text, record.schema.classes or ()))), object)
    distinct, which = np.unique(sets.reshape(-1, len(labels)), axis=0, return_inverse=True)
    cells = np.array([text("|".join(labels[members])) for members in distinct], object)
    shape = sets.shape[:2] if record.schema.kind == "targets" else sets.shape[:1]
    return {"set": cells[which].reshape(shape), "set_size": sets.sum(2).reshape(shape)}


def _joinable(names: list[str]) -> list[str]:
    """Return the names with any bars escaped, to tell those from the bars between names."""
    if not any("|" in name for name in names):
        return names
    return [name.replace("\\", "\\\\").replace("|", "\\|") for name in names]


def uncertainty_as_json(record: ModelState) -> dict[str, Any]:
    """Return the keys that uncertainty adds to the JSON result."""
    if (posterior := coefficient_posterior_of(record)) is None:
        return {}
    std = split_parameters(record, np.asarray(posterior.summary(record, 0.5)[1].std))
    entries = {
        "coefficient_std": dict(zip(record.features.names, std["coef"].tolist(), strict=True)),
        "intercept_std": std["intercept"].tolist(),
    }
    if isinstance(thresholds := record.predictor.nuisance, Thresholds):
        errors = std["thresholds"].tolist()
        entries["threshold_std"] = dict(zip(thresholds.names, errors, strict=True))
    return entries
