"""The features as the terms of a table, among which each reference level has a place."""

from typing import NamedTuple

import numpy as np

from convexlearn.data import label_text
from convexlearn.expansions.base import Feature
from convexlearn.features.columns import Columns
from convexlearn.features.crossed import Crossed, positions_among
from convexlearn.features.fitted import LEFT_OUT, Features


class TermRow(NamedTuple):
    """A feature, or a reference level."""

    name: str
    # The columns that it is made from, and its level of those that are categories, between colons.
    column: str
    level: str
    # Its position among the features, or `LEFT_OUT`.
    position: int


def term_rows(features: Features) -> list[TermRow]:
    """Return the features in order, with each reference level where its feature would be."""
    before, after = _references(features)
    rows: list[TermRow] = []
    for part, span in zip(features.parts, features.spans, strict=True):
        if isinstance(part, Crossed):
            rows += _rows_of_products(part, span.start)
            continue
        for j, feature in enumerate(part.features, span.start):
            row = TermRow(feature.name, ":".join(feature.sources), _level_of(feature), j)
            rows += filter(None, (before.get(j), row, after.get(j)))
    return rows


def _level_of(feature: Feature) -> str:
    """Return the level that a feature is the indicator of, if it is one."""
    if not feature.is_level or not feature.name.startswith(prefix := f"{feature.sources[0]}="):
        return ""
    return feature.name.removeprefix(prefix)


def _references(features: Features) -> tuple[dict[int, TermRow], dict[int, TermRow]]:
    """Return the reference levels that come before a feature, and those after one, by position."""
    before = {}
    after = {}
    for column, encoder in features.level_encoders.items():
        positions = features.level_positions[column].tolist()
        baseline = encoder.baseline(column)
        if baseline is None or len(positions) == 1:
            continue
        level = label_text(encoder.levels[column][baseline])
        reference = TermRow(encoder.level_names(column)[baseline], column, level, LEFT_OUT)
        if baseline:
            after[positions[baseline - 1]] = reference
        else:
            before[positions[1]] = reference
    return before, after


def _rows_of_products(part: Crossed, start: int) -> list[TermRow]:
    """Return an interaction's cells. Those that are fixed at zero are its references.

    A spline's function that is left out is no reference, here as in a block without `by`.
    """
    is_of_columns = all(isinstance(factor, Columns) for factor in part.factors)
    cells = np.union1d(part.kept, part.fixed) if is_of_columns else part.kept
    places = positions_among(cells, part.kept).tolist()
    levels = [
        [_level_of(factor.features[j]) for j in at.tolist()]
        for factor, at in zip(part.factors, part.places_of(cells), strict=True)
    ]
    return [
        TermRow(
            feature.name,
            ":".join(feature.sources),
            ":".join(filter(None, of_cell)),
            LEFT_OUT if place < 0 else start + place,
        )
        for feature, place, *of_cell in zip(part.features_of(cells), places, *levels, strict=True)
    ]
