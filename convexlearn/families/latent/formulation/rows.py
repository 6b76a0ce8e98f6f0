"""From a spec and its rows to the cells that codes, clusters or a transduction model."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Mask, SparseMatrix
from convexlearn.compiler.inputs.blocks import blocks_of
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.inputs.feature_fitter import fit_features
from convexlearn.compiler.inputs.targets import fit_schema
from convexlearn.compiler.task import DataSplit, EncodedRows, Task, encode_rows
from convexlearn.families.latent.predictor.cells import cells_in, gaps_of
from convexlearn.families.latent.predictor.codes import has_l1_codes
from convexlearn.features.columns import Columns
from convexlearn.features.fitted import Features
from convexlearn.kernels.base import Kernel
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import Inputs
from convexlearn.penalties.matrix import Trace
from convexlearn.spec.latent import is_semidefinite, is_squared, loss_on_features
from convexlearn.spec.spec import Spec, error_context, error_in

MOST_RELAXED_ROWS = 2_000
MOST_EXEMPLAR_ROWS = 5_000
MOST_L1_ROWS = 2_000
_BYTES_A_CELL = 100
# The fraction of a fold's cells that are hidden from its codes, and then score them.
_HIDDEN = 0.25


class LatentRows(NamedTuple):
    """All the rows whose features are modelled, which in a transduction include unlabelled ones."""

    examples: Dataset
    cells: Any
    is_labelled: Mask
    # The columns whose gaps are left out of the loss.
    gappy: list[str]


def prepare_latent(spec: Spec, data: DataSplit) -> tuple[Task, LatentRows]:
    """Fit the features on all the rows, and return the task and the cells.

    A transduction's task has only the labelled rows.
    """
    started = time.perf_counter()
    kind, training, test, _ = data
    assert kind is not None
    everyone, is_labelled = training.with_unlabelled()
    _check_rows(spec, everyone)
    schema = (
        OutputSchema(kind) if kind in ("codes", "clusters") else fit_schema(spec, training, kind)
    )
    features, matrix, kernel, gappy = _features(spec, everyone)

    def inputs(examples: Dataset, matrix: Any = None) -> Any:
        if kernel is not None:
            return features.points(examples.table, kernel, matrix)
        return cells_in(spec, features, examples.table, gappy, matrix)

    cells = inputs(everyone, matrix)
    training_cells = cells if everyone is training else cells[is_labelled]
    samples = {"train": encode_rows(spec, schema, training, Inputs(training_cells))}
    if test is not None:
        samples["test"] = encode_rows(spec, schema, test, Inputs(inputs(test)))
        if kind == "codes" and training.is_fold:
            samples["test"] = _partly_hidden(spec, samples["test"])
    task = Task(
        spec=spec,
        features=features,
        schema=schema,
        training=training,
        test=test,
        samples=samples,
        warnings=[],
        timings={"features": time.perf_counter() - started},
        kernel=kernel,
    )
    return task, LatentRows(everyone, cells, is_labelled, gappy)


def _check_rows(spec: Spec, examples: Dataset) -> None:
    """Refuse too many rows, and the keys that these outputs cannot take."""
    if spec.outputs.type == "clusters" and is_semidefinite(spec):
        limit = MOST_RELAXED_ROWS
        remedy = f"`method: exemplars` takes {MOST_EXEMPLAR_ROWS:,}. Or fit"
    elif spec.outputs.type == "clusters":
        limit = MOST_EXEMPLAR_ROWS
        remedy = "Fit"
    else:
        limit = MOST_L1_ROWS if has_l1_codes(spec) else examples.table.n_rows
        remedy = "Use `regularizer: trace`, or fit"
    if (n := examples.table.n_rows) > limit:
        message = (
            f"This holds a number for each pair of rows, and takes at most {limit:,} rows, not "
            f"{n:,}. {remedy} a sample, as with `data.holdout`, and predict the rest."
        )
        raise error_in(spec, message, "outputs")
    is_joint = spec.loss.across_classes == "always"
    if examples.offset is not None and (spec.outputs.type == "clusters" or is_joint):
        raise error_in(spec, "It has no meaning for these outputs. Remove it.", "data", "offset")
    if is_joint and spec.outputs.type == "codes" and has_l1_codes(spec):
        raise error_in(spec, "`l1` codes need a loss on single cells. Use `trace`.", "regularizer")


def _features(
    spec: Spec, examples: Dataset
) -> tuple[Features, Array | SparseMatrix, Kernel | None, list[str]]:
    """Return the fitted features, their matrix, any nonlinear kernel, and the columns with gaps.

    Those are the columns whose gaps are left out of the loss, as the spec has no rule for them.
    """
    has_gaps = spec.outputs.type != "clusters" and spec.data.missing is None
    gappy = list[str]()
    # Under a regularizer, every level of a category is a feature.
    for_features = spec.model_copy(update={"regularizer": [Trace()]})
    if has_gaps:
        blocks, columns, *_ = blocks_of(spec, examples)
        for block, names in zip(blocks, columns, strict=True):
            if not block.missing and not any(step.takes_text for step in block.steps()):
                gappy += names
        for_features = for_features.model_copy(
            update={"data": spec.data.model_copy(update={"missing": "mean"})}
        )
    features, matrix, kernel, _ = fit_features(for_features, examples)
    with error_context(spec, "kernel"):
        kernel = None if kernel is None or kernel.is_linear(features.select) else kernel
    (n, p) = matrix.shape
    loss = loss_on_features(spec)
    if not p and kernel is None:
        raise error_in(spec, "There are no features to learn from. Name some.", "features")
    may_stay_sparse = spec.outputs.type == "clusters" and is_squared(loss)
    most = spec.solve.memory * 1e9 / _BYTES_A_CELL
    if not may_stay_sparse and n * p > most:
        message = f"{n:,} × {p:,} cells are over the {most:,.0f} that fit. Raise it, or use fewer."
        raise error_in(spec, message, "solve", "memory")
    if features.deviations is None:
        return features, matrix, kernel, list(dict.fromkeys(gappy))
    if loss.classifies or loss.across_classes == "always" or np.isfinite(loss.target_range()).any():
        message = f"The {loss.type} loss needs the values as they are. Remove `standardize`."
        raise error_in(spec, message, "features")
    if gappy and (gaps := gaps_of(features, examples.table, gappy)) is not None:
        features = _without_fills(features, examples.weight @ ~gaps / examples.weight.sum())
    return features, matrix, kernel, list(dict.fromkeys(gappy))


def _without_fills(features: Features, present: Array) -> Features:
    """Return the features with the deviations of the values that are present.

    Filling gaps with the mean has shrunk each variance to the `present` fraction of itself.
    """
    parts = features.parts.copy()
    for j, (part, span) in enumerate(zip(parts, features.spans, strict=True)):
        if isinstance(part, Columns) and part.deviations is not None:
            is_scaled = (part.deviations != 1) & (present[span] > 0)
            fractions = np.where(is_scaled, present[span], 1.0)
            parts[j] = replace(part, deviations=part.deviations / np.sqrt(fractions))
    return replace(features, parts=parts)


def _partly_hidden(spec: Spec, rows: EncodedRows) -> EncodedRows:
    """Return a fold's rows with some cells hidden from the inputs, which become the targets."""
    if spec.loss.across_classes == "always":
        message = "Tuning hides single cells, and this loss takes whole rows. Give plain values."
        raise error_in(spec, message, "loss")
    hidden = np.random.default_rng([spec.seed, 2]).random(rows.y.shape) < _HIDDEN
    shown, scored = (np.where(side, np.nan, rows.y) for side in (hidden, ~hidden))
    return rows._replace(inputs=Inputs(shown), y=scored)
