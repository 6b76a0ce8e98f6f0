"""Fitting one block of features: how its columns are read, and then its expansions."""

from __future__ import annotations

from dataclasses import replace
from itertools import filterfalse
from typing import TYPE_CHECKING

import numpy as np

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.compiler.inputs.baselines import compared_columns
from convexlearn.compiler.inputs.blocks import policy_of
from convexlearn.errors import DataError, SpecError
from convexlearn.expansions.base import FitContext, Learner
from convexlearn.features.column_fitting import ColumnSettings
from convexlearn.features.columns import Columns
from convexlearn.features.expanded import Expanded, reads_own_units
from convexlearn.features.fitted import ends_in_bsplines
from convexlearn.spec.sections import Block

if TYPE_CHECKING:
    from convexlearn.compiler.inputs.feature_fitter import FeatureFitter

_CURVES = ("spline", "trigonometric", "log", "bins")


def settings_of(fitter: FeatureFitter, block: Block, names: list[str]) -> ColumnSettings:
    """Return how a block asks for its columns to be treated."""
    spec = fitter.spec
    examples = fitter.examples
    # Whoever asks for a curve of the hours 00 to 23 means them as numbers.
    is_curve = bool(block.columns) and any(step.type in _CURVES for step in block.expand or ())
    numeric = True if is_curve and block.numeric is None else block.numeric
    policy = policy_of(spec, block)
    settings = ColumnSettings(names, block.standardize, block.is_categorical, policy, numeric)
    settings = replace(settings, compared=compared_columns(spec, names), is_fold=examples.is_fold)
    if block.reading is not None and not block.is_categorical:
        return _with_reading(fitter, block, replace(settings, reference=block.reference))
    if block.levels is None and block.reference is None:
        return settings
    # These keys are meant for the block's categories, and if it has none for all its columns.
    try:
        has_category = any(settings.is_category(examples.table, name) for name in names)
    except DataError:  # Such as 1, 2 and 3+.
        has_category = False
    categorical = settings.categorical or not has_category
    return replace(
        settings, categorical=categorical, levels=block.levels, reference=block.reference
    )


def _with_reading(fitter: FeatureFitter, block: Block, settings: ColumnSettings) -> ColumnSettings:
    """Return the settings with the block's numbers as logarithms or bands. Categories stay."""
    from convexlearn.expansions.readings import Bins, Log
    from convexlearn.features.readings import fit_bands

    table = fitter.examples.table
    reading = block.reading
    assert isinstance(reading, Log | Bins)
    categories = [name for name in settings.columns if settings.is_category(table, name)]
    if categories and block.columns is not None:
        raise SpecError(
            f"`{reading.type}` takes numbers, and the column {categories[0]!r} is a category. "
            "Convert it to numbers, or give it a block of its own."
        )
    numeric = list(filterfalse(set(categories).__contains__, settings.columns))
    if isinstance(reading, Log):
        return replace(settings, logs=dict.fromkeys(numeric, reading.shift))
    return replace(settings, bands=fit_bands(table, numeric, reading, fitter.distribution))


def fit_expanded(
    fitter: FeatureFitter,
    block: Block,
    settings: ColumnSettings,
    index: int,
    is_factor: bool = False,
) -> tuple[Expanded, Array | SparseMatrix, Learner | None]:
    """Fit the expansions of the block at `index`, or of one of its factors.

    A factor leaves no feature out, since that is decided for the products.
    """
    spec = fitter.spec
    examples = fitter.examples
    steps = block.steps()
    if steps[0].takes_text:
        part = Expanded(Columns(settings.columns), index, steps, [])
        X = fitter.texts(part)
    else:
        if reads_own_units(steps):
            settings = replace(settings, standardize=False)
        only_shifts = all(step.only_shifts for step in steps)
        only_shifts &= not examples.table.is_of_format_2
        has_baselines = (steps[0].keeps_levels or only_shifts) and not is_factor
        inputs, X = fitter.inputs(settings, has_baselines)
        part = Expanded(inputs, index, steps, [])
        # Where workers hold the rows, there are none here.
        X = None if X is None else part.taken(X)
    context = FitContext(
        [],
        examples.weight,
        np.random.default_rng([spec.seed, index]),
        frozenset(() if is_factor else _with_baselines(fitter, part)),
        spec.solve.memory * 1e9,
        examples.table.places,
        is_fold=examples.is_fold,
    )
    return fitter.expanded(part, X, context)


def _with_baselines(fitter: FeatureFitter, part: Expanded) -> list[str]:
    """Return the columns whose expansion is to lose a feature that the constant duplicates."""
    names = part.columns
    curves = [name for name in names if name not in part.inputs.levels]
    sums_to_one = bool(curves) and ends_in_bsplines(part.steps)
    if sums_to_one and len(part.steps) == 1 and not fitter.examples.table.is_of_format_2:
        return [name for name in curves if fitter.baselines.leaves_out([name], True)]
    return names if fitter.baselines.leaves_out(curves or names, sums_to_one) else []
