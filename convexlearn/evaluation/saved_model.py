"""A fitted model's metrics on new rows with known targets."""

from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.inputs.dataset import Dataset, FitArguments
from convexlearn.compiler.inputs.loading import check_offset, in_order, load_labelled
from convexlearn.compiler.task import encode_rows
from convexlearn.evaluation.measures import metrics_of
from convexlearn.model.result import Evaluation
from convexlearn.model.state import ModelState
from convexlearn.spec.sections import Data


def evaluate_in_memory(
    model: ModelState,
    given: FitArguments,
    stated: Data | None,
    further_metrics: Callable[[ModelState, Dataset, Array], dict[str, float | None]],
) -> Evaluation:
    """Read labelled rows into this process, and return the model's metrics on them.

    `further_metrics` takes the model, the rows and their encoded targets. What it returns is added
    to the usual metrics, or replaces those of the same name.
    """
    spec = model.spec
    columns = model.features.columns
    dataset = load_labelled(spec, given, columns, model.dialect, stated, _target_names(model))
    check_offset(model.has_offset, dataset.offset is not None)
    if spec.structure is not None:
        dataset = in_order(spec, dataset)
    rows = encode_rows(spec, model.schema, dataset, model.inputs(dataset.table))
    with np.errstate(all="ignore"):
        scores = model.scores_at(rows.inputs, rows.offset)
        metrics = metrics_of(model, dataset, rows, scores)
        metrics |= further_metrics(model, dataset, rows.y)
    tables = [dataset.table, *(target.table for target in dataset.targets[:1])]
    warnings = dict.fromkeys(warning for table in tables for warning in table.warnings)
    return Evaluation(dataset.table.n_rows, metrics, list(warnings))


def _target_names(model: ModelState) -> list[str]:
    """Return the names of the columns that were the model's targets."""
    schema = model.schema
    if model.spec.outputs.is_unsupervised or model.spec.structure not in (None, "multilabel"):
        return []
    if schema.kind not in ("targets", "shares"):
        return ["y"]
    variants = list(model.spec.loss.variants())
    if not variants:
        return schema.texts
    return [name.removesuffix(f"_{variants[0]}") for name in schema.texts[:: len(variants)]]
