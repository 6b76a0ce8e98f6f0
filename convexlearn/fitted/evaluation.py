"""A fitted model's metrics on rows with known targets."""

from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.inputs.dataset import (
    Dataset,
    FitArguments,
    check_offset,
    in_order,
    load_labelled,
)
from convexlearn.compiler.task import encode_rows
from convexlearn.evaluation.measures import metrics_of
from convexlearn.model.result import Evaluation
from convexlearn.model.state import ModelState
from convexlearn.spec.sections import Data


def evaluate_in_memory(
    record: ModelState,
    given: FitArguments,
    stated: Data | None,
    further_metrics: Callable[[ModelState, Dataset, Array], dict[str, float | None]],
) -> Evaluation:
    """Read labelled rows into this process, and return the model's metrics on them.

    `further_metrics` takes the model, the rows and their encoded targets. What it returns is added
    to the usual metrics, or replaces those of the same name.
    """
    spec = record.spec
    columns = record.features.columns
    examples = load_labelled(spec, given, columns, record.dialect, stated, _targets_of(record))
    check_offset(record.has_offset, examples.offset is not None)
    if spec.structure is not None:
        examples = in_order(spec, examples)
    rows = encode_rows(spec, record.schema, examples, record.inputs(examples.table))
    with np.errstate(all="ignore"):
        scores = record.scores_at(rows.inputs, rows.offset)
        metrics = metrics_of(record, examples, rows, scores)
        metrics |= further_metrics(record, examples, rows.y)
    tables = [examples.table, *(target.table for target in examples.targets[:1])]
    warnings = dict.fromkeys(warning for table in tables for warning in table.warnings)
    return Evaluation(examples.table.n_rows, metrics, list(warnings))


def _targets_of(record: ModelState) -> list[str]:
    """Return the names of the columns that were the model's targets."""
    schema = record.schema
    if record.spec.outputs.is_unsupervised or record.spec.structure not in (None, "multilabel"):
        return []
    if schema.kind not in ("targets", "shares"):
        return ["y"]
    variants = list(record.spec.loss.variants())
    if not variants:
        return schema.texts
    return [name.removesuffix(f"_{variants[0]}") for name in schema.texts[:: len(variants)]]
