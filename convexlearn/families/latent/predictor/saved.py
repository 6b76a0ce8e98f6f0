"""Codes and clusters from a model file."""

from dataclasses import fields
from typing import Any

import numpy as np

from convexlearn.families.latent.predictor.clusters import Clusters
from convexlearn.families.latent.predictor.codes import Codes
from convexlearn.features.fitted import Features
from convexlearn.model.packing import checked
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.spec import Spec

_PLAIN = (float, float | None, list[str])


def latent_from(
    saved: dict[str, Any], spec: Spec, schema: OutputSchema, features: Features, has_kernel: bool
) -> Codes | Clusters:
    kind = schema.kind if schema.kind in ("codes", "clusters") else "transduction"
    if kind != spec.outputs.latent or not set(saved.get("gappy", ())) <= set(features.columns):
        raise ValueError("the outputs are not the spec's")
    cls = Clusters if kind == "clusters" else Codes
    for field in fields(cls):
        value = saved[field.name]
        if field.type in _PLAIN:
            saved[field.name] = checked(field.type, value)
        elif not (value is None and field.default is None):
            is_whole = field.name in ("rows", "labels", "exemplars")
            if not isinstance(value, np.ndarray) or (value.dtype.kind == "i") != is_whole:
                raise ValueError("not an array")
    found = cls(**saved)
    found.check(spec, schema, 0 if has_kernel else len(features.names))
    return found
