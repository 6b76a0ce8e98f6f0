"""Fitting features from what the parts report: levels, moments, quantiles and counts of terms."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, filterfalse
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, SparseMatrix, dense
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.inputs.feature_fitter import FeatureFitter
from convexlearn.data.places import Places
from convexlearn.distributed.rows.encoded import EncodedPart, Parts
from convexlearn.distributed.rows.metadata import Census, Outline, census_of, merged
from convexlearn.expansions.base import Counting, Expansion, FitContext, State
from convexlearn.expansions.univariate import Spline
from convexlearn.features import quantiles
from convexlearn.features.columns import (
    Columns,
    ColumnSettings,
    arranged,
    check_codes,
    check_levels,
    moments_of,
    named_levels,
    offering_policies,
    policies_of,
    with_fills,
    with_moments,
)
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import Features
from convexlearn.features.gaps import centres, commonest, median
from convexlearn.spec.spec import Spec

# From a part's examples, some columns of numbers in which NaN is a gap.
_Numbers = Callable[[Dataset], Array | SparseMatrix]
# Each pass settles the knots up to the next tied value that it finds.
_MOST_KNOT_PASSES = 5
# How many quantiles of a part stand for all its values.
_SKETCH_SIZE = 256


class Moments(NamedTuple):
    weight: float
    means: Array
    deviations: Array


class OverParts(FeatureFitter):
    """The matrices that it returns have no rows."""

    def __init__(self, spec: Spec, outline: Outline) -> None:
        super().__init__(spec, outline.examples)
        self._rows = outline.rows
        self._largest = max(each.n_rows for each in outline.tallies)

    def start(self, unweighted: frozenset[str]) -> None:
        super().start(unweighted)
        self._plain: list[Sequence[ColumnSettings]] = []

    def plain(self, sources: list[ColumnSettings], as_stored: bool) -> tuple[Columns, Array]:
        """Not yet standardised: they stay in their own units, so the samples can be made first."""
        self._plain.append(list(sources))
        fitted = self._unscaled(sources, True)
        return fitted, np.zeros((0, len(fitted.names)))

    def standardised(self, features: Features, samples: Parts) -> Features:
        parts = features.parts.copy()
        plain = ((j, part) for j, part in enumerate(features.parts) if isinstance(part, Columns))
        for (j, part), sources in zip(plain, self._plain, strict=True):
            if any(source.standardize for source in sources):
                _, *whole = _pooled(samples.each(_moments_in_sample, features.spans[j]))
                parts[j] = with_moments(part, sources, lambda w=whole: w, self.spec.intercept)  # type: ignore[misc]
        return replace(features, parts=parts)

    def inputs(self, source: ColumnSettings, baselines: bool) -> tuple[Columns, None]:
        fitted = self._unscaled([source], baselines)

        def moments() -> Sequence[Array]:
            return _pooled(self._rows.each(_moments, partial(_of_columns, fitted)))[1:]

        return with_moments(fitted, [source], moments, self.spec.intercept), None

    def texts(self, block: Expanded) -> None:
        return None

    def expanded(
        self, block: Expanded, X: None, setting: FitContext
    ) -> tuple[Expanded, Array, None]:
        # Memory is needed for one part at a time.
        setting = replace(setting, weight=np.broadcast_to(1.0, self._largest))
        for step in block.steps:
            block = block.with_state(self._state(step, block, block.setting_of_next(setting)))
        return block, np.zeros((0, len(block.names))), None

    def last_inputs(self, block: Expanded, chosen: list[int]) -> list[Array]:
        before_last = partial(_through, replace(block, states=block.states[:-1]))
        found = self._rows.each(_coarse, partial(_some, before_last, chosen), _SKETCH_SIZE)
        return [quantiles.pooled(parts).values for parts in zip(*found, strict=True)]

    def _state(self, step: Expansion, block: Expanded, setting: FitContext) -> State:
        inputs = partial(_through, block)
        each = self._rows.each
        if isinstance(step, Counting):
            return step.from_counts(each(_counts, block), setting)
        if isinstance(step, Spline):
            numeric = [j for j, feature in enumerate(setting.inputs) if not feature.is_level]
            found = self._quantiles_for_knots(step, partial(_some, inputs, numeric))
            return step.fit_each(dict(zip(numeric, found, strict=True)), setting)
        if step.learns == "moments":
            _, mean, deviation = _pooled(each(_moments, inputs))
            # Two rows that have them.
            pair = np.array([mean - deviation, mean + deviation])
            return step.fit(pair, replace(setting, weight=np.ones(2)))
        X, places = replace(self._rows, parts=self._rows.parts[:1]).each(_few_rows, inputs)[0]
        return step.fit(X, replace(setting, places=places))

    def _quantiles_for_knots(self, step: Spline, numbers: _Numbers) -> list[tuple[Array, Array]]:
        """Return `_quantiles` at all the shares that decide the knots, which ties add to."""
        shares = step.quantile_levels()
        for _ in range(_MOST_KNOT_PASSES):
            found = self._quantiles(numbers, shares)
            needed = step.quantile_levels(found)
            if quantiles.are_resolved(needed, shares):
                break
            shares = np.union1d(shares, needed)
        return found

    def _quantiles(self, numbers: _Numbers, shares: Array) -> list[tuple[Array, Array]]:
        """For each column, few values and weights that have the same quantiles as all."""
        found = self._rows.each(_coarse, numbers, quantiles.fineness(shares))
        wholes = list(map(quantiles.pooled, zip(*found, strict=True)))
        if foci := {j: quantiles.focus_on(w, shares) for j, w in enumerate(wholes) if w.is_rounded}:
            found = self._rows.each(_fine, numbers, foci)
            for j in foci:
                wholes[j] = quantiles.pooled([each[j] for each in found])
        return [(whole.values, whole.weights) for whole in wholes]

    def _unscaled(self, sources: Sequence[ColumnSettings], baselines: bool) -> Columns:
        table = self.examples.table
        policies = policies_of(sources)
        columns = list(chain.from_iterable(source.columns for source in sources))
        worded = [c for s in sources for c in s.columns if s.is_category(table, c)]
        numeric = list(filterfalse(set(worded).__contains__, columns))
        dates = table.dates(numeric)
        gappy = Columns([c for c in numeric if c in policies], dates=dates)
        is_needed = worded or gappy.columns
        found = self._rows.each(_contents, worded, {*policies}, gappy) if is_needed else []
        censuses = {c: merged([own[c] for own, _ in found])[0] for c in worded}
        fills = dict[str, float]()
        n_gaps = dict[str, int]()
        if gappy.columns:
            values, counts = _means([own for _, own in found])
            fills |= zip(gappy.columns, values.tolist(), strict=True)
            n_gaps |= zip(gappy.columns, counts.tolist(), strict=True)
        if middle := [c for c in fills if policies[c] == "median" and n_gaps[c] < table.n_rows]:
            numbers = partial(_with_gaps, replace(gappy, columns=middle))
            condensed = self._quantiles(numbers, np.array([0.5]))
            fills |= {c: median(*own) for c, own in zip(middle, condensed, strict=True)}
        for column, (levels, rows, weights, _) in censuses.items():
            table.compare_levels(column, levels)
            source = next(each for each in sources if column in each.columns)
            check_codes(table, source, column, len(levels), int(rows.sum()))
            check_levels(table, column, len(levels), int(rows.sum()))
            if column in policies:
                n_gaps[column] = table.n_rows - int(rows.sum())
                fills[column] = commonest(np.arange(len(levels)), weights) if levels else -1
        own_levels = {column: named_levels(census.values) for column, census in censuses.items()}
        fitted = Columns(columns, own_levels, dates=dates)
        if policies:
            fitted = with_fills(fitted, table, policies, fills, n_gaps)
        return arranged(fitted, table, sources, lambda c: baselines and self.has_baseline(c))


def _contents(
    examples: Dataset, worded: list[str], may_lack: set[str], gappy: Columns
) -> tuple[dict[str, Census], Array | None]:
    """The levels of some columns; of others the mean, its weight, and the number of gaps."""
    table = examples.table
    weight = examples.weight
    censuses = {}
    for column in worded:
        rows = np.flatnonzero(~table.missing(column) if column in may_lack else weight)
        if not len(rows):
            censuses[column] = Census([], rows, np.zeros(0))
            continue
        with offering_policies():
            censuses[column] = own = census_of(table.take(rows), column, weight[rows])
        check_levels(table, column, len(own.values), None)
    if not gappy.columns:
        return censuses, None
    matrix = _with_gaps(gappy, examples)
    means, counts = centres(matrix, weight, np.zeros(matrix.shape[1], bool))
    present = [weight @ ~np.isnan(_column(matrix, j)) for j in range(len(means))]
    return censuses, np.array([means, present, counts])


def _means(parts: list[Array]) -> tuple[Array, Any]:
    means, weights, counts = np.array(parts).transpose(1, 0, 2)
    # About one of them, so that a constant column stays so.
    near = means[weights.argmax(axis=0), np.arange(means.shape[1])]
    total = weights.sum(axis=0)
    shift = (weights * (means - near)).sum(axis=0) / np.where(total > 0, total, 1.0)
    return near + shift, counts.sum(axis=0).astype(np.intp)


def _pooled(parts: list[Moments]) -> Moments:
    weights, means, deviations = map(np.array, zip(*parts, strict=True))
    share = weights / weights.sum()
    with np.errstate(over="ignore", invalid="ignore"):
        mean = means[0] + share @ (means - means[0])
        return Moments(weights.sum(), mean, np.sqrt(share @ (deviations**2 + (means - mean) ** 2)))


def _moments_of(matrix: Array | SparseMatrix, weight: Array) -> Moments:
    return Moments(weight.sum(), *moments_of(matrix, weight / weight.sum()))


def _moments(examples: Dataset, numbers: _Numbers) -> Moments:
    return _moments_of(numbers(examples), examples.weight)


def _moments_in_sample(rows: EncodedPart, span: slice) -> Moments:
    return _moments_of(rows.inputs.matrix[:, span], rows.weight)


def _of_columns(fitted: Columns, examples: Dataset) -> Array | SparseMatrix:
    return fitted.matrix(examples.table)


def _with_gaps(columns: Columns, examples: Dataset) -> Array | SparseMatrix:
    return examples.table.matrix(columns.columns, gaps=True, orders=columns.dates)


def _through(block: Expanded, examples: Dataset) -> Any:
    return block.through(block.read(examples.table), places=examples.table.places)


def _some(numbers: _Numbers, chosen: list[int], examples: Dataset) -> Array | SparseMatrix:
    return numbers(examples)[:, chosen]


def _counts(examples: Dataset, block: Expanded) -> Any:
    step = block.steps[0]
    assert isinstance(step, Counting)
    return step.counts(block.read(examples.table), examples.weight)


def _few_rows(examples: Dataset, numbers: _Numbers) -> tuple[Any, Places | None]:
    places = examples.table.places
    alone = places and Places(np.arange(1), np.arange(2), places.coordinates[:1])
    return numbers(examples)[:16], alone


def _column(matrix: Array | SparseMatrix, j: int) -> Array:
    return dense(matrix[:, [j]])[:, 0]


def _present(matrix: Array | SparseMatrix, j: int, weight: Array) -> tuple[Array, Array]:
    x = _column(matrix, j)
    return x[~np.isnan(x)], weight[~np.isnan(x)]


def _coarse(examples: Dataset, numbers: _Numbers, count: int) -> list[quantiles.WeightedValues]:
    matrix = numbers(examples)
    weight = examples.weight
    return [quantiles.coarse(*_present(matrix, j, weight), count) for j in range(matrix.shape[1])]


def _fine(
    examples: Dataset, numbers: _Numbers, foci: dict[int, quantiles.Focus]
) -> dict[int, quantiles.WeightedValues]:
    matrix = numbers(examples)
    weight = examples.weight
    return {j: quantiles.fine(*_present(matrix, j, weight), focus) for j, focus in foci.items()}
