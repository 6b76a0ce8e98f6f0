"""A fitted model's metrics on rows with known targets."""

from dataclasses import replace

import numpy as np

from convexlearn.compiler.inputs.examples import (
    FitArguments,
    check_offset,
    load_labelled,
    with_names,
)
from convexlearn.compiler.samples import sample_of
from convexlearn.distributed.evaluation import evaluate_parts, goes_over_parts
from convexlearn.evaluation.measures import metrics_of
from convexlearn.model.result import Evaluation
from convexlearn.model.state import ModelState
from convexlearn.spec.sections import Data
from convexlearn.uncertainty.estimation.metrics import uncertainty_metrics


def evaluate(record: ModelState, given: FitArguments, stated: Data | None = None) -> Evaluation:
    spec, given = with_names(record.spec, given)
    if goes_over_parts(record, given.data):
        return evaluate_parts(replace(record, spec=spec), given, stated)
    columns = record.features.columns
    examples = load_labelled(spec, given, columns, record.dialect, stated, _targets_of(record))
    check_offset(record.has_offset, examples.offset is not None)
    if spec.structure is not None:
        from convexlearn.families.structured.examples import in_order

        examples = in_order(spec, examples)
    rows = sample_of(spec, record.schema, examples, record.inputs(examples.table))
    with np.errstate(all="ignore"):
        scores = record.scores_at(rows.inputs, rows.offset)
        metrics = metrics_of(replace(record, spec=spec), examples, rows, scores)
        metrics |= uncertainty_metrics(record, examples, rows.y)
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
