"""A model as the object that `solve --json` prints."""

from dataclasses import asdict
from typing import Any

from convexlearn.fitted.coefficient_figures import posterior_deviations
from convexlearn.model.nuisance import Thresholds
from convexlearn.model.state import ModelState


def as_json(model: ModelState) -> dict[str, Any]:
    """Return the result, the predictor's parameters and the outputs, as plain data."""
    schema = model.schema
    entries = asdict(model.result) | model.predictor.json_entries(model.is_optimal)
    if (deviations := posterior_deviations(model)) is not None:
        names = model.features.names
        entries["coefficient_std"] = dict(zip(names, deviations.tolist(), strict=True))
    if model.predictor.classes is not None:
        entries["classes"] = model.predictor.classes
    if isinstance(thresholds := model.predictor.nuisance, Thresholds):
        entries["thresholds"] = dict(zip(thresholds.names, thresholds.values.tolist(), strict=True))
    if schema.two_classes is not None:
        entries["positive"] = schema.two_classes.negative_and_positive()[1]
    if schema.kind != "single":
        entries["outputs"] = schema.names
    if (values := model.predictor.singular_values()) is not None:
        entries["rank"] = len(values)
        entries["singular_values"] = values.tolist()
    if model.uncertainty_model is not None:
        from convexlearn.uncertainty.prediction.columns import uncertainty_as_json

        entries |= uncertainty_as_json(model)
    return entries
