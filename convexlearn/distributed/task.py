"""Compiling for a cluster: the task's rows are with the workers."""

import time
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.dataset import Dataset, FitArguments, dialect_of, load_test
from convexlearn.compiler.inputs.targets import fit_schema, kind_of
from convexlearn.compiler.inputs.weights import WeightTotals, loss_weights, weight_totals
from convexlearn.compiler.task import (
    EncodedRows,
    Task,
    encode_rows,
    fit_inputs,
    load_split,
    strata_of,
)
from convexlearn.data.memory import is_lazy
from convexlearn.data.parts import condensed_warnings, empty_parts
from convexlearn.distributed.cluster.connection import Connection, connection
from convexlearn.distributed.refusals import check_expansions, check_kind, check_spec, refusal
from convexlearn.distributed.rows.cutting import cut, part_of
from convexlearn.distributed.rows.dataset import Nothing, Reading, rows_of
from convexlearn.distributed.rows.encoded import EncodedPart, Parts, gathered, submitted
from convexlearn.distributed.rows.features import OverParts
from convexlearn.distributed.rows.holdout import split
from convexlearn.distributed.rows.metadata import outline_of
from convexlearn.distributed.rows.sources import is_read_by_workers
from convexlearn.families.structured.examples import in_order
from convexlearn.features.expanded import Expanded, check_finite
from convexlearn.features.fitted import Features
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import Inputs, outputs_of
from convexlearn.spec.spec import Spec, error_context, path_in


class Prepared(NamedTuple):
    schema: OutputSchema
    features: Features
    # Perhaps only their outline: names and roles, with no values.
    training: Dataset
    # Futures, for "train" and any "test".
    samples: dict[str, list[Any]]
    warnings: list[str]


def distributed_task(spec: Spec, given: FitArguments) -> CompiledTask:
    started = time.perf_counter()
    check_spec(spec)
    if given.data is None and spec.data.train is not None:
        given = replace(given, data=path_in(spec, spec.data.train))
    if is_read_there := is_read_by_workers(spec, given.data):
        check_expansions(spec)
    link = connection(spec.solve, is_lazy(given.data))
    prepared = (_from_parts if is_read_there else _from_memory)(spec, given, link)
    if spec.data.test is not None:
        prepared.samples["test"] = _test_samples(spec, prepared, link.client)
    return _posed(spec, link, prepared, started)


def _from_memory(spec: Spec, given: FitArguments, link: Connection) -> Prepared:
    untested = spec.model_copy(update={"data": spec.data.model_copy(update={"test": None})})
    kind, training, held, _ = load_split(untested, given)
    check_kind(spec, kind)
    training = in_order(spec, training)
    schema = fit_schema(spec, training, kind or "classes")
    featured, inputs = fit_inputs(spec, training, schema)
    rows = encode_rows(spec, schema, training, inputs)
    _check_training(spec, schema, training, rows)
    samples = {"train": cut(link.client, training, rows)}
    prepared = Prepared(schema, featured.features, training, samples, _warnings_of(training))
    if held is not None:
        samples["test"] = _cut_test(spec, prepared, held, link.client)
    return prepared


def _from_parts(spec: Spec, given: FitArguments, link: Connection) -> Prepared:
    outline = outline_of(rows_of(link.client, Reading(spec, True), given))
    warnings = empty_parts(given.data) + outline.rows.left_out
    kind = None if spec.structure else kind_of(spec, outline.examples)
    check_kind(spec, kind)
    held = None
    if spec.data.holdout is not None:
        by_class = kind is not None and len(strata_of(spec, outline.examples, kind)) == 1
        kept, held = split(spec, outline, by_class)
        outline = outline_of(kept)
    training = outline.examples
    fitting = OverParts(spec, outline)
    if kind == "targets":
        reason = "a model has one output, or classes that compete as in `softmax`"
        key = "loss" if spec.loss.variants() else "outputs"
        raise refusal(spec, reason, key, instead="Fit each output on its own")
    schema = fit_schema(spec, training, kind or "classes")
    features = fit_inputs(spec, training, schema, fitting)[0].features
    samples = {"train": outline.rows.futures(sampled, spec, schema, features, True)}
    features = fitting.standardised(features, Parts(link.client, samples["train"], []))
    if held is not None:
        samples["test"] = held.futures(sampled, spec, schema, features, False)
    return Prepared(schema, features, training, samples, warnings + _warnings_of(training))


def _test_samples(spec: Spec, prepared: Prepared, client: Any) -> list[Any]:
    schema, features, training, *_ = prepared
    if not is_read_by_workers(spec, path := path_in(spec, spec.data.test or "")):
        test = load_test(spec, training)
        assert test is not None
        return _cut_test(spec, prepared, test, client)
    rows = rows_of(client, Reading(spec, False, dialect_of(spec, training)), FitArguments(path))
    prepared.warnings.extend(empty_parts(path))
    return outline_of(rows).rows.futures(sampled, spec, schema, features, False)


def _cut_test(spec: Spec, prepared: Prepared, test: Dataset, client: Any) -> list[Any]:
    schema = prepared.schema
    test = in_order(spec, test)
    inputs = Inputs(prepared.features.matrix(test.table), outputs_of(schema, test.table))
    futures = cut(client, test, encode_rows(spec, schema, test, inputs))
    prepared.warnings.extend(_warnings_of(test))
    return futures


def sampled(
    examples: Dataset, spec: Spec, schema: OutputSchema, features: Features, is_training: bool
) -> EncodedPart:
    """One part's rows as numbers."""
    table = examples.table
    matrix = features.matrix(table)
    for part, span in zip(features.parts, features.spans, strict=True):
        if is_training and isinstance(part, Expanded):
            with error_context(spec, "features", part.block, "expand"):
                check_finite(matrix[:, span])
    rows = encode_rows(spec, schema, examples, Inputs(matrix, outputs_of(schema, table)))
    if is_training:
        _check_training(spec, schema, examples, rows)
    labels = None if table.places is None else examples.targets[0].levels()
    sample = part_of(rows, table.places, labels, 0, table.n_rows)
    sample.warnings = _warnings_of(examples)
    return sample


def _check_training(spec: Spec, schema: OutputSchema, examples: Dataset, rows: EncodedRows) -> None:
    if spec.structure is not None:
        from convexlearn.distributed.chains.family import check_chains

        check_chains(spec, schema, examples, rows)


def _warnings_of(examples: Dataset) -> list[str]:
    return [*examples.table.warnings, *examples.targets[0].table.warnings]


def _posed(spec: Spec, link: Connection, prepared: Prepared, started: float) -> CompiledTask:
    schema, features, training, samples, warnings = prepared
    parts = {}
    for name, futures in samples.items():
        own, said = parts_of(spec, schema, link.client, futures)
        parts[name] = replace(own, connection=link)
        warnings += said
    loaded = time.perf_counter()
    task = Task(
        spec=spec,
        features=features,
        schema=schema,
        training=training,
        test=None,
        samples={},
        warnings=[*dict.fromkeys(warnings), *spec.loss.cautions()],
        timings={"load": loaded - started},
        distributed_rows=parts,
    )
    posed: CompiledTask
    if spec.structure is None:
        from convexlearn.distributed.linear.formulation import pose

        posed = pose(task, parts["train"])
    else:
        from convexlearn.distributed.chains import family as chains

        posed = chains.pose(task, parts["train"])
    return replace(posed, timings=task.timings | {"compile": time.perf_counter() - loaded})


def parts_of(
    spec: Spec, schema: OutputSchema, client: Any, samples: list[Any]
) -> tuple[Parts, list[str]]:
    """Also their warnings. This waits for the samples, and raises what went wrong in them."""
    found = gathered(client, submitted(client, _counted, samples, spec, schema))
    kept = [j for j, own in enumerate(found) if not isinstance(own, Nothing)]
    if not kept:
        raise found[0].reason
    samples = [samples[j] for j in kept]
    sizes, totals, weighted, warnings = zip(*(found[j] for j in kept), strict=True)
    whole = WeightTotals(*(sum(each) for each in zip(*totals, strict=True)))
    weighing = partial(_weights, spec, schema, whole)
    parts = Parts(client, samples, list(sizes), whole.weight, any(weighted), weighing)
    return parts, condensed_warnings(warning for each in warnings for warning in each)


def _counted(
    rows: EncodedPart | Nothing, spec: Spec, schema: OutputSchema
) -> tuple[int, WeightTotals, bool, list[str]] | Nothing:
    if isinstance(rows, Nothing):
        return rows
    totals = weight_totals(spec, schema, rows.y, rows.weight)
    return len(rows.y), totals, bool(np.any(rows.weight != 1)), list(rows.warnings)


def _weights(
    spec: Spec, schema: OutputSchema, whole: WeightTotals, y: Array, weight: Array
) -> Array:
    return loss_weights(spec, schema, y, weight, whole)
