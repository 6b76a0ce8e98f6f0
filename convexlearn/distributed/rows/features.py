"""Features fitted on what the partitions report: levels, moments, quantiles and counts of terms.

`FeatureFitter` decides which features there are. Only the steps that look at the rows differ here.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, filterfalse
from typing import Any, NamedTuple, TypeVar

import numpy as np

from convexlearn.arrays import Array, SparseMatrix, dense
from convexlearn.coded_matrix import written_out
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.inputs.feature_fitter import FeatureFitter
from convexlearn.data.bands import Bands
from convexlearn.data.places import Places
from convexlearn.distributed.cluster.tasks import gather, submit_each
from convexlearn.distributed.rows.encoded import EncodedPartition
from convexlearn.distributed.rows.metadata import (
    DatasetMetadata,
    LevelCounts,
    count_levels,
    merge_level_counts,
)
from convexlearn.expansions.base import Counting, Expansion, FitContext, State
from convexlearn.expansions.univariate import Spline
from convexlearn.features import quantiles
from convexlearn.features.column_fitting import (
    ColumnSettings,
    arranged,
    named_levels,
    policies_of,
    readings_of,
    with_fills,
    with_moments,
)
from convexlearn.features.columns import Columns, banded, moments_of, offering_policies
from convexlearn.features.crossed import Crossed
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import Features
from convexlearn.features.gaps import centres, commonest, median
from convexlearn.features.level_checks import check_category, check_levels
from convexlearn.spec.spec import Spec

T = TypeVar("T")
# From a partition's examples, some columns of numbers in which NaN is a gap.
_ReadColumns = Callable[[Dataset], Array | SparseMatrix]
# Each pass settles the knots up to the next tied value that it finds.
_MOST_KNOT_PASSES = 5
# How many quantiles of a partition stand for all its values.
_SKETCH_SIZE = 256


class ColumnMoments(NamedTuple):
    """The weight of some rows, with each column's mean and standard deviation on them."""

    weight: float
    means: Array
    deviations: Array


class _ColumnSummary(NamedTuple):
    """What one partition reports of the columns that have levels or may have gaps."""

    levels: dict[str, LevelCounts]
    # Three rows for the numeric columns: their means, their observed weights and numbers of gaps.
    means: Array


class DistributedFeatureFitter(FeatureFitter):
    """Fits features by passes over the partitions. The matrices that it returns have no rows."""

    def __init__(self, spec: Spec, metadata: DatasetMetadata) -> None:
        super().__init__(spec, metadata.prototype)
        self._dataset = metadata.dataset
        self._largest_partition = max(each.n_rows for each in metadata.statistics)

    def start(self, unweighted: frozenset[str]) -> None:
        super().start(unweighted)
        self._plain_settings: list[Sequence[ColumnSettings]] = []

    def plain(self, sources: list[ColumnSettings], as_stored: bool) -> tuple[Columns, Array]:
        """Fit plain columns, but leave their moments to `standardised`.

        They stay in their own units, so the rows can be encoded first, and no pass is needed for
        the moments.
        """
        self._plain_settings.append(list(sources))
        fitted = self._fit_unscaled(sources, True)
        return fitted, np.zeros((0, len(fitted.names)))

    def standardised(self, features: Features, encoded: list[Any]) -> Features:
        """Return the features with their plain columns' moments, given futures of encoded rows."""
        client = self._dataset.client

        def moments(span: slice) -> Sequence[Array]:
            by_partition = gather(client, submit_each(client, _encoded_moments, encoded, span))
            return _pool_moments(by_partition)[1:]

        parts = features.parts.copy()
        plain = ((j, part) for j, part in enumerate(features.parts) if isinstance(part, Columns))
        for (j, part), sources in zip(plain, self._plain_settings, strict=True):
            if any(source.standardize for source in sources):
                of_part = partial(moments, features.spans[j])
                parts[j] = with_moments(part, sources, of_part, self.spec.intercept)
        return replace(features, parts=parts)

    def inputs(self, source: ColumnSettings, baselines: bool) -> tuple[Columns, None]:
        fitted = self._fit_unscaled([source], baselines)

        def moments() -> Sequence[Array]:
            return _pool_moments(self._dataset.map(_moments, partial(_column_values, fitted)))[1:]

        return with_moments(fitted, [source], moments, self.spec.intercept), None

    def texts(self, block: Expanded) -> None:
        return None

    def expanded(
        self, block: Expanded, X: None, setting: FitContext
    ) -> tuple[Expanded, Array, None]:
        # Memory is needed for one partition at a time.
        setting = replace(setting, weight=np.broadcast_to(1.0, self._largest_partition))
        for step in block.steps:
            block = block.with_state(self._fit_step(step, block, block.setting_of_next(setting)))
        return block, np.zeros((0, len(block.names))), None

    def last_inputs(self, block: Expanded, chosen: list[int]) -> list[Array]:
        before_last = partial(_expanded_values, replace(block, states=block.states[:-1]))
        read_columns = partial(_chosen_columns, before_last, chosen)
        sketches = self._dataset.map(_coarse_sketches, read_columns, _SKETCH_SIZE, True)
        return [quantiles.pooled(of_column).values for of_column in zip(*sketches, strict=True)]

    def distribution(self, column: str, levels: Array) -> tuple[Array, Array]:
        alone = Columns([column], dates=self.examples.table.dates([column]))
        return self._quantiles(partial(_values_with_gaps, alone), levels)[0]

    def on_each_part(self, function: Callable[..., T], *shared: Any) -> list[T]:
        return self._dataset.map(function, *shared)

    def matrix_of(self, product: Crossed) -> Array:
        return np.zeros((0, len(product.kept)))

    def moments_of(self, product: Crossed) -> tuple[Array, Array]:
        pooled = _pool_moments(self._dataset.map(_moments, partial(_column_values, product)))
        return pooled.means, pooled.deviations

    def _fit_step(self, step: Expansion, block: Expanded, context: FitContext) -> State:
        """Return the state of the step that follows those which the block has fitted."""
        dataset = self._dataset
        read_inputs = partial(_expanded_values, block)
        if isinstance(step, Counting):
            return step.from_counts(dataset.map(_term_counts, block), context)
        if isinstance(step, Spline):
            numeric = [j for j, feature in enumerate(context.inputs) if not feature.is_level]
            sketches = self._quantiles_for_knots(
                step, partial(_chosen_columns, read_inputs, numeric)
            )
            return step.fit_each(dict(zip(numeric, sketches, strict=True)), context)
        if step.learns == "moments":
            _, mean, deviation = _pool_moments(dataset.map(_moments, read_inputs))
            # These two rows have the moments of all.
            pair = np.array([mean - deviation, mean + deviation])
            return step.fit(pair, replace(context, weight=np.ones(2)))
        # The step learns nothing from the values, so a few rows show it their shape.
        first_partition = replace(dataset, partitions=dataset.partitions[:1])
        X, places = first_partition.map(_first_rows, read_inputs)[0]
        return step.fit(X, replace(context, places=places))

    def _quantiles_for_knots(
        self, step: Spline, read_columns: _ReadColumns
    ) -> list[tuple[Array, Array]]:
        """Return `_quantiles` at all the levels that decide the knots, which ties add to."""
        levels = step.quantile_levels()
        for _ in range(_MOST_KNOT_PASSES):
            sketches = self._quantiles(read_columns, levels, by_weight=not step.interpolated)
            needed = step.quantile_levels(sketches)
            if quantiles.are_resolved(needed, levels):
                break
            levels = np.union1d(levels, needed)
        return sketches

    def _quantiles(
        self, read_columns: _ReadColumns, levels: Array, by_weight: bool = True
    ) -> list[tuple[Array, Array]]:
        """Return for each column a few values and weights with its quantiles at these levels.

        A first pass sketches each column. A second looks closely around the quantiles of those
        whose sketch was not exact.
        """
        coarse = self._dataset.map(
            _coarse_sketches, read_columns, quantiles.fineness(levels), by_weight
        )
        sketches = [quantiles.pooled(of_column) for of_column in zip(*coarse, strict=True)]
        foci = {
            j: quantiles.focus_on(sketch, levels)
            for j, sketch in enumerate(sketches)
            if sketch.is_rounded
        }
        if foci:
            fine = self._dataset.map(_fine_sketches, read_columns, foci, by_weight)
            for j in foci:
                sketches[j] = quantiles.pooled([of_partition[j] for of_partition in fine])
        return [(sketch.values, sketch.weights) for sketch in sketches]

    def _fit_unscaled(self, sources: Sequence[ColumnSettings], baselines: bool) -> Columns:
        """Fit the columns' levels and the values that fill their gaps, as `fit_columns` does."""
        table = self.examples.table
        policies = policies_of(sources)
        bands, logs = readings_of(sources)
        columns = list(chain.from_iterable(source.columns for source in sources))
        categorical = [c for s in sources for c in s.columns if s.is_category(table, c)]
        numeric = list(filterfalse(set(categorical).__contains__, columns))
        dates = table.dates(numeric)
        fillable = Columns([column for column in numeric if column in policies], dates=dates)
        summaries = []
        if categorical or fillable.columns:
            summaries = self._dataset.map(
                _summarise_columns, categorical, {*policies}, fillable, bands
            )
        counted = {
            column: merge_level_counts([summary.levels[column] for summary in summaries])[0]
            for column in categorical
        }
        fills, n_gaps = self._numeric_fills(fillable, policies, summaries)
        for column, (levels, counts, weights, _) in counted.items():
            n_present = int(counts.sum())
            table.compare_levels(column, levels)
            source = next(each for each in sources if column in each.columns)
            check_category(table, column, levels, n_present, source.states_kind)
            if column in policies:
                n_gaps[column] = table.n_rows - n_present
                fills[column] = commonest(np.arange(len(levels)), weights) if levels else -1
        named = {column: named_levels(each.values) for column, each in counted.items()}
        fitted = Columns(columns, named, dates=dates, bands=bands, logs=logs)
        if policies:
            fitted = with_fills(fitted, table, policies, fills, n_gaps)
        table = banded(table, bands)
        return arranged(fitted, table, sources, lambda c: baselines and self.has_baseline(c))

    def _numeric_fills(
        self, fillable: Columns, policies: Mapping[str, str], summaries: list[_ColumnSummary]
    ) -> tuple[dict[str, float], dict[str, int]]:
        """Return for each numeric column the mean or median that fills gaps, and their number."""
        if not fillable.columns:
            return {}, {}
        means, counts = _pool_means([summary.means for summary in summaries])
        fills = dict(zip(fillable.columns, means.tolist(), strict=True))
        n_gaps = dict(zip(fillable.columns, counts.tolist(), strict=True))
        n_rows = self.examples.table.n_rows
        by_median = [c for c in fills if policies[c] == "median" and n_gaps[c] < n_rows]
        if by_median:
            read_columns = partial(_values_with_gaps, replace(fillable, columns=by_median))
            sketches = self._quantiles(read_columns, np.array([0.5]))
            for column, sketch in zip(by_median, sketches, strict=True):
                fills[column] = median(*sketch)
        return fills, n_gaps


def _summarise_columns(
    examples: Dataset,
    categorical: list[str],
    may_have_gaps: set[str],
    fillable: Columns,
    bands: dict[str, Bands],
) -> _ColumnSummary:
    table = banded(examples.table, bands)
    weight = examples.weight
    levels = {}
    for column in categorical:
        rows = np.flatnonzero(~table.missing(column) if column in may_have_gaps else weight)
        if not len(rows):
            levels[column] = LevelCounts([], rows, np.zeros(0))
            continue
        with offering_policies():
            levels[column] = count_levels(table.take(rows), column, weight[rows])
        check_levels(table, column, len(levels[column].values), None)
    if not fillable.columns:
        return _ColumnSummary(levels, np.zeros((3, 0)))
    matrix = _values_with_gaps(fillable, examples)
    means, n_gaps = centres(matrix, weight, np.zeros(matrix.shape[1], bool))
    observed = [weight @ ~np.isnan(_column(matrix, j)) for j in range(len(means))]
    return _ColumnSummary(levels, np.array([means, observed, n_gaps]))


def _pool_means(partitions: list[Array]) -> tuple[Array, Any]:
    """Return each column's mean and number of gaps, from the `means` of every partition."""
    means, weights, n_gaps = np.array(partitions).transpose(1, 0, 2)
    # They are measured from one of them, so that a constant column stays so.
    origin = means[weights.argmax(axis=0), np.arange(means.shape[1])]
    total = weights.sum(axis=0)
    shift = (weights * (means - origin)).sum(axis=0) / np.where(total > 0, total, 1.0)
    return origin + shift, n_gaps.sum(axis=0).astype(np.intp)


def _pool_moments(partitions: list[ColumnMoments]) -> ColumnMoments:
    weights, means, deviations = map(np.array, zip(*partitions, strict=True))
    fractions = weights / weights.sum()
    with np.errstate(over="ignore", invalid="ignore"):
        mean = means[0] + fractions @ (means - means[0])
        variance = fractions @ (deviations**2 + (means - mean) ** 2)
        return ColumnMoments(weights.sum(), mean, np.sqrt(variance))


def _moments_of(matrix: Array | SparseMatrix, weight: Array) -> ColumnMoments:
    return ColumnMoments(weight.sum(), *moments_of(matrix, weight / weight.sum()))


def _moments(examples: Dataset, read_columns: _ReadColumns) -> ColumnMoments:
    return _moments_of(read_columns(examples), examples.weight)


def _encoded_moments(rows: EncodedPartition, span: slice) -> ColumnMoments:
    return _moments_of(rows.inputs.matrix[:, span], rows.weight)


def _column_values(fitted: Columns | Crossed, examples: Dataset) -> Array | SparseMatrix:
    return fitted.matrix(examples.table)


def _values_with_gaps(columns: Columns, examples: Dataset) -> Array | SparseMatrix:
    return examples.table.matrix(columns.columns, gaps=True, orders=columns.dates)


def _expanded_values(block: Expanded, examples: Dataset) -> Any:
    """Return a partition's rows after the steps that the block has fitted so far."""
    return written_out(block.matrix(examples.table))


def _chosen_columns(
    read_columns: _ReadColumns, chosen: list[int], examples: Dataset
) -> Array | SparseMatrix:
    return read_columns(examples)[:, chosen]


def _term_counts(examples: Dataset, block: Expanded) -> Any:
    step = block.steps[0]
    assert isinstance(step, Counting)
    return step.counts(block.read(examples.table), examples.weight)


def _first_rows(examples: Dataset, read_columns: _ReadColumns) -> tuple[Any, Places | None]:
    places = examples.table.places
    one_example = places and Places(np.arange(1), np.arange(2), places.coordinates[:1])
    return read_columns(examples)[:16], one_example


def _column(matrix: Array | SparseMatrix, j: int) -> Array:
    return dense(matrix[:, [j]])[:, 0]


def _observed(matrix: Array | SparseMatrix, j: int, weight: Array) -> tuple[Array, Array]:
    """Return the values and the weights of the rows in which a column has no gap."""
    x = _column(matrix, j)
    return x[~np.isnan(x)], weight[~np.isnan(x)]


def _coarse_sketches(
    examples: Dataset, read_columns: _ReadColumns, count: int, by_weight: bool
) -> list[quantiles.WeightedValues]:
    matrix = read_columns(examples)
    weight = examples.weight if by_weight else np.ones(matrix.shape[0])
    return [quantiles.coarse(*_observed(matrix, j, weight), count) for j in range(matrix.shape[1])]


def _fine_sketches(
    examples: Dataset, read_columns: _ReadColumns, foci: dict[int, quantiles.Focus], by_weight: bool
) -> dict[int, quantiles.WeightedValues]:
    matrix = read_columns(examples)
    weight = examples.weight if by_weight else np.ones(matrix.shape[0])
    return {j: quantiles.fine(*_observed(matrix, j, weight), focus) for j, focus in foci.items()}
