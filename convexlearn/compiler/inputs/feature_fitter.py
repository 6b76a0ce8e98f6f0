"""Which columns become which features, and fitting those on the training rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.coded_matrix import CodedMatrix
from convexlearn.compiler.forms import (
    boosting_strengths,
    prefers_written_stumps,
    why_no_representer,
)
from convexlearn.compiler.inputs.baselines import Baselines, unweighted_columns
from convexlearn.compiler.inputs.block_fitting import fit_expanded, settings_of
from convexlearn.compiler.inputs.blocks import blocks_of
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.data import Table
from convexlearn.errors import DataError, SpecError
from convexlearn.expansions.base import MOST_FEATURES, BoostedExpansion, FitContext, Learner
from convexlearn.features.column_fitting import ColumnSettings, fit_columns
from convexlearn.features.columns import Columns, moments_of
from convexlearn.features.crossed import Crossed
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import FeaturePart, Features, joined
from convexlearn.kernels.base import Kernel
from convexlearn.spec.kept import kept
from convexlearn.spec.sections import Block
from convexlearn.spec.spec import Spec, error_context, error_in

T = TypeVar("T")


class FittedFeatures(NamedTuple):
    """The features that training settled on, and their values on the training rows."""

    features: Features
    # On the training rows, without those that the learner supplies.
    matrix: Array | SparseMatrix | CodedMatrix
    # The spec's kernel, in which every kernel on text names its columns.
    kernel: Kernel | None
    learner: Learner | None


class FeatureFitter:
    """The steps that look at the training rows, here for rows in memory.

    If it `keeps_codes`, the training matrix may be a `CodedMatrix`.
    """

    def __init__(self, spec: Spec, examples: Dataset, keeps_codes: bool = False) -> None:
        self.spec = spec
        self.keeps_codes = keeps_codes
        self.examples = examples
        self.start(frozenset())

    def start(self, unweighted: frozenset[str]) -> None:
        """Begin with the first block, knowing that no penalty has any weight on these columns."""
        self.baselines = Baselines(self.spec, unweighted, self.examples.table.is_of_format_2)

    def plain(
        self, sources: list[ColumnSettings], as_stored: bool
    ) -> tuple[Columns, Array | SparseMatrix | CodedMatrix]:
        """Fit columns that have no expansion, and return them with their training matrix."""
        return self._columns(sources, self.has_baseline, as_stored)

    def inputs(self, settings: ColumnSettings, baselines: bool) -> tuple[Columns, Any]:
        """Fit the columns that an expansion takes, and return them with what they read."""
        return self._columns([settings], lambda c: baselines and self.has_baseline(c), False)

    def texts(self, block: Expanded) -> Any:
        """Return the training texts of a block that expands text."""
        return block.read(self.examples.table)

    def expanded(
        self, block: Expanded, X: Any, context: FitContext
    ) -> tuple[Expanded, Array | SparseMatrix, Learner | None]:
        """Fit a block's steps on its inputs X, and return it with its training matrix.

        If its last step generates features on demand, the matrix is empty and a learner comes with
        it.
        """
        count = len(block.steps)
        last = block.steps[-1]
        n = len(context.weight)
        block, X = block.fitted(X, context, count - 1)
        if isinstance(last, BoostedExpansion) and boosting_strengths(self.spec) is not None:
            learner = last.learner(X, replace(context, inputs=block.features))
            if not prefers_written_stumps(self.spec, last, learner, n):
                empty_state = learner.state(np.zeros(0, np.intp))
                return block.with_state(empty_state), np.zeros((n, 0)), learner
        return *block.fitted(X, context, count), None

    def last_inputs(self, block: Expanded, chosen: list[int]) -> list[Array]:
        """Return training values, with the extremes, of some inputs of a block's last step."""
        table = self.examples.table
        X = block.through(block.read(table), -1, table.places)
        if isinstance(X, CodedMatrix) and X.sparse is None:
            X, columns = X.numbers
            chosen = np.searchsorted(columns, chosen).tolist()
        if isinstance(X, np.ndarray):
            return [X[:, j] for j in chosen]
        X = X.tocsr().tocsc() if isinstance(X, CodedMatrix) else X.tocsc()
        stored = (X.data[X.indptr[j] : X.indptr[j + 1]] for j in chosen)
        return [np.append(each, 0.0) if len(each) < X.shape[0] else each for each in stored]

    def distribution(self, column: str, levels: Array) -> tuple[Array, Array]:
        """Return sorted values and weights that have a column's quantiles at these levels."""
        from convexlearn.features.readings import distribution_in

        return distribution_in(self.examples.table, column, self.examples.weight)

    def on_each_part(self, function: Callable[..., T], *shared: Any) -> list[T]:
        """Return `function(rows, *shared)` for each part of the training rows, here just one."""
        return [function(self.examples, *shared)]

    def matrix_of(self, product: Crossed) -> Array | SparseMatrix:
        """Return the training matrix of a block that has `by`."""
        return product.matrix(self.examples.table)

    def moments_of(self, product: Crossed) -> tuple[Array, Array]:
        """Return the training means and standard deviations of that block's features."""
        weight = self.examples.weight
        return moments_of(self.matrix_of(product), weight / weight.sum())

    def has_baseline(self, column: str) -> bool:
        return self.baselines.leaves_out([column], sums_to_one=True)

    def _columns(
        self, sources: list[ColumnSettings], has_baseline: Callable[[str], bool], as_stored: bool
    ) -> tuple[Columns, Array | SparseMatrix | CodedMatrix]:
        table = self.examples.table
        weight = self.examples.weight
        return fit_columns(table, sources, weight, has_baseline, self.spec.intercept, as_stored)


def fit_features(
    spec: Spec, examples: Dataset, fitter: FeatureFitter | None = None
) -> FittedFeatures:
    """Fit every block of features on the training rows."""
    fitter = fitter or FeatureFitter(spec, examples)
    # Another kind of fitter has its rows elsewhere.
    if type(fitter) is FeatureFitter and _takes_array_as_it_is(spec, examples):
        return _of_array(spec, examples)
    fitted_features = _fit_blocks(spec, examples, fitter)
    # `weights` go by the features' names and places, which are known only now.
    if unweighted := unweighted_columns(spec, fitted_features.features):
        del fitted_features
        fitter.start(unweighted)
        return _fit_blocks(spec, examples, fitter)
    return fitted_features


def _takes_array_as_it_is(spec: Spec, examples: Dataset) -> bool:
    """Return whether the features are all the columns of one array, with nothing to learn."""
    table = examples.table
    is_array = table.positional and table.is_one_array and bool(table.names)
    has_defaults = spec.features is None and spec.kernel is None and spec.data.missing is None
    return is_array and has_defaults and not examples.taken


def _of_array(spec: Spec, examples: Dataset) -> FittedFeatures:
    """Return an array's own columns as the features. Those of an earlier fit serve again."""
    table = examples.table
    shape = table.names, table.array_width, table.first_index, examples.is_fold

    def name_features() -> Features:
        parts: list[FeaturePart] = [Columns(list(table.names))]
        return Features(parts, [], table.array_width, table.first_index, is_fold=examples.is_fold)

    features = kept(spec, "features", shape, name_features)
    (columns,) = features.parts
    assert isinstance(columns, Columns)
    return FittedFeatures(features, columns.read(table, _may_be_by_column(spec, [])), None, None)


def _fit_blocks(spec: Spec, examples: Dataset, fitter: FeatureFitter) -> FittedFeatures:
    table = examples.table
    design = blocks_of(spec, examples)
    blocks, columns, kernel, texts = design
    # Each part with its training matrix, by the position of its first block.
    fitted: dict[int, tuple[FeaturePart, Array | SparseMatrix | CodedMatrix]] = {}
    learner = None
    plain: dict[int, ColumnSettings] = {}

    def add_plain() -> None:
        if plain:
            fitted[min(plain)] = fitter.plain([*plain.values()], _may_be_by_column(spec, blocks))
            plain.clear()

    def check_width(index: int) -> None:
        width = sum(matrix.shape[1] for _, matrix in fitted.values())
        if width > MOST_FEATURES:
            message = f"The blocks give {width:,} features, over {MOST_FEATURES:,}. Use fewer."
            raise error_in(spec, message, "features", index)

    for index, (block, names) in enumerate(zip(blocks, columns, strict=True)):
        if not names:
            continue
        if block.is_plain:
            plain[index] = settings_of(fitter, block, names)
            continue
        add_plain()
        if block.by:
            continue
        with error_context(spec, "features", index, "expand"), _naming_identifiers(table, names):
            settings = settings_of(fitter, block, names)
            if block.steps():
                part, matrix, block_learner = fit_expanded(fitter, block, settings, index)
                fitted[index] = part, matrix
                learner = learner or block_learner
            else:
                # Its columns may be plain in another block, so it is a part of its own.
                fitted[index] = fitter.plain([settings], False)
        check_width(index)
    add_plain()
    if any(block.by for block in blocks):
        from convexlearn.compiler.inputs.products import fit_products

        main_effects = [part for part, _ in fitted.values() if not isinstance(part, Crossed)]
        for product, matrix in fit_products(fitter, design, main_effects):
            fitted[product.block] = product, matrix
            check_width(product.block)
    parts = [fitted[index][0] for index in sorted(fitted)]
    matrices = [fitted[index][1] for index in sorted(fitted)]
    features = Features(
        parts, texts, table.array_width, table.first_index, is_fold=examples.is_fold
    )
    if not features.are_columns and len(set(features.names)) < len(features.names):
        ((repeated, _),) = Counter(features.names).most_common(1)
        raise DataError(
            f"{table.source}: two features would be named {repeated!r}. Leave its column out of "
            "one of the blocks that give this feature, or rename a column that has this name."
        )
    matrix = joined(matrices, table.n_rows, fitter.keeps_codes)
    return FittedFeatures(features, matrix, kernel, learner)


@contextmanager
def _naming_identifiers(table: Table, names: list[str]) -> Iterator[None]:
    """Add to a spec error the warning that one of these columns looks like an identifier.

    An error ends the run before any warning is shown, and an identifier is its likely cause.
    """
    try:
        yield
    except SpecError as error:
        from convexlearn.features.level_checks import IDENTIFIER

        relevant = [warning for warning in table.warnings if IDENTIFIER in warning]
        relevant = [
            warning for warning in relevant if any(f"column {n!r} has" in warning for n in names)
        ]
        raise SpecError(" ".join([str(error), *relevant[:1]]), error.key) from None


def _may_be_by_column(spec: Spec, blocks: list[Block]) -> bool:
    """Return whether a CSC matrix can go to the solvers as it is.

    Those that select features prefer it.
    """
    is_linear = spec.kernel is None and not spec.has_oracle and spec.outputs.task is None
    is_plain = all(block.is_plain for block in blocks)
    return is_linear and is_plain and why_no_representer(spec) is not None
