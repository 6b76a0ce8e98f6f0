"""A task: a spec with its rows and fitted features, before any problem is posed on them.

The steps that prepare one are the same for every family: `load_split` reads the rows, and
`prepare_task` turns them into numbers.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.coded_matrix import written_out
from convexlearn.compiler.inputs.dataset import Dataset, FitArguments
from convexlearn.compiler.inputs.feature_fitter import FeatureFitter, FittedFeatures, fit_features
from convexlearn.compiler.inputs.loading import load_test, load_training
from convexlearn.compiler.inputs.size_checks import bytes_to_fit, require_memory
from convexlearn.compiler.inputs.targets import encode, fit_schema, is_two_sided, kind_of
from convexlearn.expansions.base import Learner
from convexlearn.features.columns import Columns
from convexlearn.features.fitted import Features
from convexlearn.kernels.base import Kernel
from convexlearn.model.result import Tuning
from convexlearn.model.schema import Kind, OutputSchema
from convexlearn.model.scoring import Inputs, inputs_of, outputs_of
from convexlearn.model.state import ModelState
from convexlearn.spec.spec import Spec, error_context, error_in
from convexlearn.spec.tables import Role


class EncodedRows(NamedTuple):
    """Rows as numbers."""

    inputs: Inputs
    y: Array
    weight: Array
    offset: Entrywise


class DistributedRows(Protocol):
    """Rows that the workers of a cluster hold."""

    @property
    def sizes(self) -> list[int]:
        """The number of rows in each part."""

    @property
    def total_weight(self) -> float: ...

    @property
    def is_weighted(self) -> bool: ...

    def metrics(self, model: ModelState) -> dict[str, float | None]:
        """Return a model's metrics on these rows."""

    def absolute_sums(self) -> Array:
        """Return the sum of sizes in each column, then the targets', weights' and offsets'."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """What every family of problems is posed on."""

    spec: Spec
    features: Features
    schema: OutputSchema
    training: Dataset
    test: Dataset | None
    # The rows as numbers: "train", and "test" where there are test rows.
    samples: dict[str, EncodedRows]
    warnings: list[str]
    timings: dict[str, float]
    # A nonlinear kernel, if the features are mapped through one.
    kernel: Kernel | None = None
    # What supplies further features on demand, if they are not all written out.
    learner: Learner | None = None
    # How its parameters were chosen.
    tuning: Tuning | None = None
    # On a cluster, these stand for `samples`, and `training` may have no values.
    distributed_rows: Mapping[str, DistributedRows] | None = None

    def task_fields(self) -> dict[str, Any]:
        """Return the fields above by name, from which to build a family's task."""
        return {field.name: getattr(self, field.name) for field in _TASK_FIELDS}

    def without_problem(self) -> "Task":
        """Return the spec and the data alone, on which another problem can be posed."""
        return Task(**self.task_fields())

    def bytes_for_outputs(self) -> float:
        """Return about what a fit takes for its many outputs, if it has them in this process."""
        if self.distributed_rows is not None:
            return 0.0
        schema = self.schema
        n_rows = self.training.table.n_rows
        width = len(self.features.names) if self.kernel is None else 0
        return bytes_to_fit(self.spec, schema.kind, schema.n_outputs, n_rows, n_features=width)


_TASK_FIELDS = fields(Task)
MOST_COEFFICIENTS = 100_000_000


class DataSplit(NamedTuple):
    """The rows that a family is posed on."""

    # The kind of outputs, unless they are a structure.
    kind: Kind | None
    training: Dataset
    test: Dataset | None
    # Whether to do without working bases, so that the variables are the named coefficients.
    as_stated: bool = False


def load_split(spec: Spec, given: FitArguments) -> DataSplit:
    """Read the rows to train and to test on."""
    training = load_training(spec, given)
    test = load_test(spec, training)
    kind = None if spec.structure else kind_of(spec, training)
    if spec.data.holdout is not None:
        from convexlearn.compiler.inputs.holdout import split

        training, test = split(spec, training, strata_of(spec, training, kind) if kind else [])
    return DataSplit(kind, training, test)


def prepare_task(
    spec: Spec, data: DataSplit, schema: OutputSchema | None = None, takes_codes: bool = False
) -> Task:
    """Fit the outputs and the features, and turn the rows into numbers.

    A `schema` is needed only for a structure, whose outputs its own family works out. A family
    that `takes_codes` may get a `CodedMatrix` for a linear model of one output.
    """
    started = time.perf_counter()
    kind, training, test, as_stated = data
    if schema is None:
        assert kind is not None
        schema = _fitted_schema(spec, training, kind)
    keeps_codes = takes_codes and schema.kind == "single" and spec.kernel is None
    fitter = FeatureFitter(spec, training, keeps_codes and not spec.loss.compares_rows)
    fitted, inputs = fit_inputs(spec, training, schema, fitter, as_stated)
    features = fitted.features
    width = len(features.names) if fitted.kernel is None else 0
    n_test = test.table.n_rows if test else 0
    require_memory(spec, schema.kind, schema.n_outputs, training.table.n_rows, n_test, width)
    if schema.key is not None:
        table = training.table
        used = {schema.key, *features.columns}
        schema = replace(schema, layout=[n for n in table.names if table.positional or n in used])
    samples = {"train": encode_rows(spec, schema, training, inputs)}
    if spec.loss.compares_rows:
        from convexlearn.compiler.inputs.compared_targets import require_comparisons

        require_comparisons(spec, training, samples["train"].y)
    if test is not None:
        test_inputs = inputs_of(features, schema, test.table, fitted.kernel)
        samples["test"] = encode_rows(spec, schema, test, test_inputs)
    return Task(
        spec=spec,
        features=features,
        schema=schema,
        training=training,
        test=test,
        samples=samples,
        warnings=[],
        timings={"features": time.perf_counter() - started},
        kernel=fitted.kernel,
        learner=fitted.learner,
    )


def _fitted_schema(spec: Spec, training: Dataset, kind: Kind) -> OutputSchema:
    if not spec.loss.compares_rows:
        return fit_schema(spec, training, kind)
    from convexlearn.compiler.inputs.compared_targets import compared_schema

    return compared_schema(spec, training)


def encode_rows(spec: Spec, schema: OutputSchema, examples: Dataset, inputs: Inputs) -> EncodedRows:
    """Return the rows as numbers, given their inputs. Without a target, `y` is what is coded."""
    if not examples.targets:
        cells = inputs.matrix if schema.kind == "codes" else np.zeros(len(examples.weight))
        return EncodedRows(inputs, cells, examples.weight, examples.offsets())
    if spec.loss.compares_rows:
        from convexlearn.compiler.inputs.compared_targets import compared_targets

        y = compared_targets(spec, schema, examples)
        return EncodedRows(inputs, y, examples.weight, examples.offsets())
    is_whole = spec.structure in ("parse", "custom")
    y = np.zeros(0) if is_whole else encode(spec, examples.targets, schema)
    return EncodedRows(inputs, y, examples.weight, examples.offsets())


def threaded_shape(schema: OutputSchema, inputs: Inputs) -> tuple[int, int]:
    """Return the shape of the design that our threads divide among them.

    Many outputs are one block, of which only the products are divided.
    """
    return getattr(inputs.matrix, "shape", (0, 0)) if schema.kind == "single" else (0, 0)


def strata_of(spec: Spec, examples: Dataset, kind: Kind) -> list[Role]:
    """Return the columns whose every level must keep some rows in training."""
    if kind == "tasks" and examples.key is not None:
        return [examples.key]
    if spec.loss.type == "cox":
        return [examples.follow_up["event"]]
    if spec.loss.compares_rows:
        has_two_levels = len(examples.targets[0].levels().values) == 2
        return examples.targets if spec.loss.type == "ordinal" or has_two_levels else []
    two_sided = kind in ("single", "targets") and is_two_sided(spec, examples.targets[0])
    return examples.targets if kind == "classes" or two_sided else []


def _rows_of_matrix(spec: Spec, examples: Dataset) -> Features:
    """Return the features of a partly observed matrix: one indicator for each of its rows."""
    from convexlearn.features.level_order import natural_order, stated_order

    table = examples.table
    if spec.features is not None:
        raise error_in(spec, "A matrix has only rows and columns. Remove this key.", "features")
    others = [name for name in table.names if name not in examples.taken]
    if spec.outputs.row is not None:
        name: str | None = table.find(spec.outputs.row)
    else:
        name = others[0] if len(others) == 1 else None
    if name is None or name not in others:
        message = "Name the column, with no other role, that holds each cell's row."
        raise error_in(spec, message, "outputs", "row")
    width = len(table.names) if table.positional else None
    levels = table.levels(name).values
    order = stated_order(table, name, levels, None)
    if order is None:
        order = natural_order(levels)
    rows = Columns([name], {name: levels}, orders={} if order is None else {name: order})
    return Features([rows], array_width=width, is_fold=examples.is_fold)


def fit_inputs(
    spec: Spec,
    examples: Dataset,
    schema: OutputSchema,
    fitter: FeatureFitter | None = None,
    as_stated: bool = False,
) -> tuple[FittedFeatures, Inputs]:
    """Fit the features, each block in a working basis if it needs one, or else all `as_stated`.

    The kernel that it returns is None unless the model is nonlinear in the features.
    """
    table = examples.table
    if schema.kind == "matrix":
        features = _rows_of_matrix(spec, examples)
        return FittedFeatures(features, None, None, None), inputs_of(features, schema, table)
    fitted = fit_features(spec, examples, fitter)
    features, matrix, kernel, learner = fitted
    with error_context(spec, "kernel"):
        if kernel is not None and kernel.is_linear(features.select):
            kernel = None
            fitted = fitted._replace(kernel=None)
    if kernel is not None:
        points = features.points(table, kernel, written_out(matrix))
        return fitted, Inputs(points, outputs_of(schema, table))
    if not as_stated and features.has_expansions:
        from convexlearn.compiler.working_bases import in_working_bases

        fitted = in_working_bases(spec, schema, fitted, fitter or FeatureFitter(spec, examples))
    if not features.names and learner is None and not (spec.intercept or spec.structure):
        message = "With no features and no intercept there is nothing to fit."
        raise error_in(spec, message, "features")
    if schema.n_outputs > 1 and len(features.names) * schema.n_outputs > MOST_COEFFICIENTS:
        message = (
            f"{len(features.names):,} features for each of {schema.n_outputs:,} outputs are over "
            f"{MOST_COEFFICIENTS:,} coefficients. Use fewer, or for ratings `type: matrix`."
        )
        raise error_in(spec, message, "outputs")
    return fitted, Inputs(fitted.matrix, outputs_of(schema, table))
