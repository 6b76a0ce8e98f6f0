"""Whether a saved model's parts are those that its spec and data give, but for rounding."""

from typing import Any

import numpy as np

from convexlearn.data import label_text
from convexlearn.expansions.base import State
from convexlearn.features.columns import Columns
from convexlearn.features.crossed import Crossed
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import FeaturePart, Features
from convexlearn.model.packing import columns_state

# What is computed again on another machine, or over parts, agrees to this fraction of its size.
ROUNDING = 1e-6
# The inverse root of a nearly singular matrix is not reproducible, though its features are.
_UNSTABLE_STATE = "whitening"


def agree(saved: Any, expected: Any) -> bool:
    """Return whether two nests of plain data and arrays are equal but for rounding."""
    if isinstance(saved, dict) and isinstance(expected, dict):
        return saved.keys() == expected.keys() and all(agree(saved[k], expected[k]) for k in saved)
    if isinstance(saved, list | tuple) and isinstance(expected, list | tuple):
        return len(saved) == len(expected) and all(map(agree, saved, expected))
    if hasattr(saved, "shape") and hasattr(expected, "shape") and saved.shape:
        if saved.shape != expected.shape or 0 in saved.shape:
            return bool(saved.shape == expected.shape)
        tolerance = ROUNDING if expected.dtype.kind == "f" else 0.0
        return bool(abs(saved - expected * 1.0).max() <= tolerance * abs(expected).max())
    if isinstance(expected, float) and isinstance(saved, int | float):
        return saved == expected or abs(saved - expected) <= ROUNDING * abs(expected)
    if isinstance(saved, str) and isinstance(expected, str):
        return saved == expected
    return bool(np.array_equal(saved, expected))


def are_same_features(
    saved: Features, expected: Features, compare_scales: bool, has_rows: bool
) -> bool:
    """Return whether both make the same features of any rows.

    A linear model's coefficient is in its column's own unit however that was standardised, so it
    need not `compare_scales`. With `has_rows`, the caller also compares the training rows' scores.
    """
    if (len(saved.parts), saved.texts) != (len(expected.parts), expected.texts):
        return False
    if not _take_arrays_alike(saved, expected):
        return False
    for index, (part, other) in enumerate(zip(saved.parts, expected.parts, strict=True)):
        # What boosting found is the solution itself, which the certificate has judged.
        is_boosted = index == expected.generated and not other.names
        if not _is_same_part(part, other, compare_scales, is_boosted, has_rows):
            return False
    return True


def _is_same_part(
    saved: FeaturePart,
    expected: FeaturePart,
    compare_scales: bool,
    is_boosted: bool,
    has_rows: bool,
) -> bool:
    if isinstance(saved, Columns) and isinstance(expected, Columns):
        return _are_same_columns(saved, expected, compare_scales)
    if isinstance(saved, Expanded) and isinstance(expected, Expanded):
        return _is_same_block(saved, expected, is_boosted, has_rows)
    if not isinstance(saved, Crossed) or not isinstance(expected, Crossed):
        return False
    if saved.widths != expected.widths or not np.array_equal(saved.kept, expected.kept):
        return False
    if compare_scales and not _have_same_scales(saved, expected):
        return False
    pairs = zip(saved.factors, expected.factors, strict=True)
    return all(_is_same_part(one, other, True, False, has_rows) for one, other in pairs)


def _take_arrays_alike(saved: Features, expected: Features) -> bool:
    """Return whether rows without names, or from a LIBSVM file, get the same columns.

    A model that takes another number of them would refuse such rows, and predict nothing wrongly.
    """
    has_same_width = len(saved.by_position) == len(expected.by_position)
    if has_same_width and saved.by_position != expected.by_position:
        return False
    if saved.first_index is None or expected.first_index is None:
        return True
    return saved.first_index == expected.first_index


def _are_same_columns(saved: Columns, expected: Columns, compare_scales: bool) -> bool:
    if not agree(_exact_state(saved), _exact_state(expected)):
        return False
    if saved.fills.keys() != expected.fills.keys():
        return False
    # A mean that cancels to zero has only the absolute accuracy of its sum.
    if not all(np.isclose(saved.fills[c], fill, 1e-9, 1e-12) for c, fill in expected.fills.items()):
        return False
    return not compare_scales or _have_same_scales(saved, expected)


def _have_same_scales(saved: Columns | Crossed, expected: Columns | Crossed) -> bool:
    unit = 1.0 if expected.deviations is None else expected.deviations
    stretch = (1.0 if saved.deviations is None else saved.deviations) / unit
    saved_means = 0.0 if saved.means is None else saved.means
    expected_means = 0.0 if expected.means is None else expected.means
    shift = (saved_means - expected_means) / unit
    return bool(np.all(np.abs(stretch - 1) + np.abs(shift) <= ROUNDING))


def _exact_state(columns: Columns) -> dict[str, Any]:
    """Return the part of an encoder's state that no rounding touches, with its levels as text."""
    state = columns_state(columns)
    del state["means"], state["deviations"], state["fills"]
    levels = {name: list(map(label_text, labels)) for name, labels in columns.levels.items()}
    return state | {"levels": levels}


def _is_same_block(saved: Expanded, expected: Expanded, is_boosted: bool, has_rows: bool) -> bool:
    if [step.to_dict() for step in saved.steps] != [step.to_dict() for step in expected.steps]:
        return False
    if not _are_same_columns(saved.inputs, expected.inputs, compare_scales=True):
        return False
    pairs = list(zip(map(_uncentred, saved.states), map(_uncentred, expected.states), strict=True))
    for state, other in pairs[:-1] if is_boosted else pairs:
        keys = state.keys() | other.keys()
        if has_rows:
            # What an older format lacks is judged by the scores of the training rows.
            keys = {key for key in keys if state.get(key) is not None} - {_UNSTABLE_STATE}
        if not all(agree(state.get(key), other.get(key)) for key in keys):
            return False
    return True


def _uncentred(state: State) -> State:
    """Return random projections with their centre taken into the shifts, as older formats have it.

    The centre of standardised columns is all rounding, and could not be compared by itself.
    """
    if state.get("centre") is None:
        return state
    shifts = state["shifts"] - state["centre"] @ state["directions"]
    return state | {"shifts": shifts, "centre": None}
