"""Fitting the blocks that have `by`, once all the others are fitted."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.compiler.inputs.baselines import compared_columns
from convexlearn.compiler.inputs.block_fitting import fit_expanded, settings_of
from convexlearn.compiler.inputs.blocks import BlockColumns, by_factors
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.errors import SpecError
from convexlearn.expansions.base import MOST_FEATURES
from convexlearn.features.column_fitting import ColumnSettings
from convexlearn.features.crossed import Crossed, Factor, encoder_of
from convexlearn.features.expanded import check_finite
from convexlearn.features.margins import SpannedMargins
from convexlearn.spec.sections import Block
from convexlearn.spec.spec import error_context

if TYPE_CHECKING:
    from convexlearn.compiler.inputs.feature_fitter import FeatureFitter

# Cells are numbered by 64-bit integers.
_MOST_CELLS = 2**62


def fit_products(
    fitter: FeatureFitter, design: BlockColumns, main_effects: list[Factor]
) -> Iterator[tuple[Crossed, Array | SparseMatrix]]:
    """Yield each block that has `by` with its training matrix, those of fewer factors first."""
    baselines = fitter.baselines
    margins = SpannedMargins(baselines.has_constant)
    for part in main_effects:
        margins.add_main_effects(part, set(filter(baselines.is_free, part.columns)))
    blocks = design.blocks
    with_by = [j for j, block in enumerate(blocks) if block.by and design.columns[j]]
    for index in sorted(with_by, key=lambda j: len(blocks[j].factors)):
        with error_context(fitter.spec, "features", index, "by"):
            is_free = _is_free(fitter, design, index)
            product = Crossed(_fitted_factors(fitter, design, index, is_free), index)
            cells = _cells(fitter, product)
            is_fixed = np.zeros(len(cells), bool)
            if is_free:
                is_fixed = margins.add_product(product, cells)
            product = replace(product, kept=cells[~is_fixed], fixed=cells[is_fixed])
            matrix = fitter.matrix_of(product)
            check_finite(matrix)
        if blocks[index].standardize and _keeps_own_units(blocks[index]) and len(product.kept):
            product = _standardised(fitter, product)
        yield product, matrix


def _by_columns(fitter: FeatureFitter, block: Block) -> list[str]:
    return [fitter.examples.table.find(name) for name in block.by_columns]


def _is_free(fitter: FeatureFitter, design: BlockColumns, index: int) -> bool:
    """Return whether no penalty tells apart coefficients of the block that give equal scores."""
    by = _by_columns(fitter, design.blocks[index])
    return all(fitter.baselines.is_free_product([name, *by]) for name in design.columns[index])


def _keeps_own_units(block: Block) -> bool:
    """Return whether a factor's coefficients are reported in its columns' own units."""
    steps = block.steps()
    return not steps or (len(steps) == 1 and steps[0].is_polynomial)


def _fitted_factors(
    fitter: FeatureFitter, design: BlockColumns, index: int, is_free: bool
) -> list[Factor]:
    """Fit the block's own columns and then each of its `by`, with a feature for every level."""
    block = design.blocks[index]
    declared = {
        name: (other, names)
        for other, names in zip(design.blocks, design.columns, strict=True)
        if other.is_plain
        for name in names
    }
    stated = [(block, settings_of(fitter, block, design.columns[index]))]
    for factor, name in zip(by_factors(block), _by_columns(fitter, block), strict=True):
        stated.append((factor, _settings_of_by(fitter, factor, name, declared)))
    factors: list[Factor] = []
    for factor, settings in stated:
        standardize = settings.standardize and not _keeps_own_units(factor)
        settings = replace(settings, standardize=standardize, keeps_reference=is_free)
        if factor.steps():
            factors.append(fit_expanded(fitter, factor, settings, index, is_factor=True)[0])
        else:
            factors.append(fitter.inputs(settings, False)[0])
    categories = [
        (name, encoder.bands.get(name))
        for encoder in map(encoder_of, factors)
        for name in encoder.levels
    ]
    if len(set(categories)) < len(categories):
        twice = next(each[0] for each in categories if categories.count(each) > 1)
        raise SpecError(f"The category {twice!r} would multiply itself. Name it once.")
    return factors


def _settings_of_by(
    fitter: FeatureFitter, factor: Block, name: str, declared: Mapping[str, tuple[Block, list[str]]]
) -> ColumnSettings:
    """Return how a column of `by` is read. A bare name is read as the column's own block has it."""
    own = settings_of(fitter, factor, [name])
    if factor.states_reading or name not in declared:
        return own
    block, names = declared[name]
    settings = settings_of(fitter, block, names)
    missing = settings.missing if block.missing and not factor.missing else own.missing
    return replace(settings, columns=[name], missing=missing)


def _cells(fitter: FeatureFitter, product: Crossed) -> Indices:
    """Return the cells that have a training row, or all where their neighbours would fill them."""
    count = math.prod(product.widths)
    keeps_all = bool(compared_columns(fitter.spec, product.columns))
    if count <= (MOST_FEATURES if keeps_all else _MOST_CELLS):
        memory_budget = fitter.spec.solve.memory * 1e9
        occupied = fitter.on_each_part(_occupied, product, memory_budget)
        cells = np.arange(count) if keeps_all else np.unique(np.concatenate(occupied))
        count = len(cells)
        if count <= MOST_FEATURES:
            return cells
    raise SpecError(f"It gives {count:,} features, over {MOST_FEATURES:,}. Use fewer.")


def _occupied(examples: Dataset, product: Crossed, memory_budget: float) -> Indices:
    return np.unique(product.entries(examples.table, memory_budget).cells)


def _standardised(fitter: FeatureFitter, product: Crossed) -> Crossed:
    """Return the block with each product standardised, unless it is one of indicators alone."""
    is_indicator = np.ones(len(product.kept), bool)
    for factor, places in zip(product.factors, product.places_of(product.kept), strict=True):
        is_indicator &= np.array([each.is_level for each in factor.features])[places]
    means, deviations = fitter.moments_of(product)
    deviations = np.where(~is_indicator & (deviations > 1e-17 * np.abs(means)), deviations, 1.0)
    shifts = np.where(is_indicator, 0.0, means) if fitter.spec.intercept else None
    return replace(product, deviations=deviations, means=shifts)
