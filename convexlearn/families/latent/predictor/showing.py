"""Codes and clusters as JSON, and as small tables."""

from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.families.latent.predictor.clusters import Clusters
from convexlearn.families.latent.predictor.codes import Codes
from convexlearn.families.latent.predictor.methods import centres_of, labels_of
from convexlearn.model.state import ModelState

_MOST_LISTED = 100_000
_MOST_ROWS = 12
_MOST_COLUMNS = 6
Rows = list[list[str]]


def column_names(record: ModelState) -> list[str]:
    """Those of the dictionary."""
    schema = record.schema
    names = record.features.names
    if schema.kind in ("codes", "clusters"):
        return names
    return names + ([f"target {text}" for text in schema.texts] or ["(target)"])


def latent_as_json(record: ModelState) -> dict[str, Any]:
    def named(lines: Array | None) -> dict[str, Any] | None:
        if lines is None or lines.size > _MOST_LISTED:
            return None
        return dict(zip(column_names(record), lines.T.tolist(), strict=True))

    found: dict[str, Any] = {}
    if (own := record.latent) is not None and (labels := labels_of(record)) is not None:
        found |= {"rows": own.rows.tolist(), "labels": labels.tolist()}
    if isinstance(own, Codes):
        found["dictionary"] = named(own.dictionary)
        if own.label_weight is not None:
            found |= {"label_weight": own.label_weight, "label_scale": own.label_scale}
    if isinstance(own, Clusters):
        found |= {"centres": named(centres_of(record)), "sizes": own.sizes()}
        found |= {} if record.machine else {"intercept": None}
        if own.exemplars is not None:
            found |= {"exemplars": own.exemplars.tolist(), "temperature": own.temperature}
    return found


def latent_table(record: ModelState) -> tuple[Rows, list[str]]:
    """A corner of the dictionary or the centres, with its heading first, and remarks on it."""
    names = column_names(record)
    own = record.latent
    if isinstance(own, Codes):
        lines = own.dictionary
        spread = np.linalg.norm(own.dictionary[:_MOST_COLUMNS], axis=0)
        top = [["Dictionary", *(f"atom {k + 1}" for k in range(len(lines)))]]
        said = [f"{len(lines):,} atom(s) for {len(own.rows):,} rows."]
        if own.label_weight is not None:
            said.append(f"Labels have weight {own.label_weight:.4g}, scale {own.label_scale:.4g}.")
        count = len(lines)
    else:
        assert isinstance(own, Clusters)
        centres = centres_of(record)
        count = record.schema.n_outputs
        lines = own.centres if centres is None else centres
        spread = own.centres.std(axis=0)
        top = [["Cluster", *record.schema.texts], ["(rows)", *(f"{n:,}" for n in own.sizes())]]
        said = [f"Kernel {record.machine.kernel.formula()}."] if record.machine else []
        if own.exemplars is not None:
            top.append(["(exemplar's position)", *map(str, own.exemplars)])
            said.append(f"The temperature is {own.temperature:.6g}.")
    shown = np.sort(np.argsort(-spread, kind="stable")[: _MOST_ROWS * bool(count)])
    rows = [
        [names[j], *(f"{value + 0.0:.4g}" for value in lines[:_MOST_COLUMNS, j])] for j in shown
    ]
    if count and (len(shown) < len(spread) or count > _MOST_COLUMNS):
        part = f"{len(shown)} of {len(spread):,} features, " * bool(len(spread))
        said.append(f"Shown: {part}{min(count, _MOST_COLUMNS)} of {count:,} columns.")
    return [row[: _MOST_COLUMNS + 1] for row in top] + rows, said
