"""A model as the object that `solve --json` prints."""

from dataclasses import asdict
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.families.clipping.outliers import outliers_as_json
from convexlearn.families.latent.predictor.showing import latent_as_json
from convexlearn.model.state import ModelState
from convexlearn.uncertainty.prediction.posterior import coefficient_deviations
from convexlearn.uncertainty.prediction.showing import uncertainty_as_json

# A completed matrix with more cells than this is not listed.
MOST_LISTED_CELLS = 100_000


def as_json(record: ModelState) -> dict[str, Any]:
    def named(values: Array | None) -> dict[str, Any] | None:
        names = record.features.names
        return None if values is None else dict(zip(names, values.tolist(), strict=True))

    schema = record.schema
    too_large = schema.kind == "matrix" and np.prod(record.coef.shape) > MOST_LISTED_CELLS
    is_written = not (record.machine or record.latent)
    coef, intercept = (
        record.in_own_units() if is_written and not too_large else (None, record.intercept)
    )
    found = asdict(record.result) | {
        "coefficients": named(coef),
        "standardized_coefficients": named(record.standardized_coef()),
        "intercept": np.asarray(intercept).tolist(),
    }
    if record.machine is not None:
        found |= {"kernel": record.machine.kernel.to_dict(), "support_vectors": len(record.coef)}
    if (weights := record.kernel_weights()) is not None:
        found["kernel_weights"] = weights.tolist()
    if not record.latent and (deviations := coefficient_deviations(record)) is not None:
        found["coefficient_std"] = named(deviations)
    if record.structured is not None:
        weights_of = record.structured.named().items()
        found["structure_weights"] = {name: np.asarray(w).tolist() for name, w in weights_of}
    if schema.classes is not None:
        found["classes"] = schema.classes
    if schema.two_classes is not None:
        found["positive"] = schema.two_classes.negative_and_positive()[1]
    if schema.kind != "single":
        found["outputs"] = schema.names
    if schema.kind not in ("single", "matrix") and is_written:
        found["selected"] = record.selected()
    if (values := record.singular_values()) is not None:
        found |= {"rank": len(values), "singular_values": values.tolist()}
    return found | latent_as_json(record) | outliers_as_json(record) | uncertainty_as_json(record)
