"""Compiling a spec for a cluster, as a task whose rows stay with the workers."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.dataset import Dataset, FitArguments
from convexlearn.compiler.inputs.loading import dialect_of, in_order, load_test
from convexlearn.compiler.inputs.targets import fit_schema, kind_of
from convexlearn.compiler.task import (
    EncodedRows,
    Task,
    encode_rows,
    fit_inputs,
    load_split,
    strata_of,
)
from convexlearn.data.memory import is_lazy
from convexlearn.data.parts import empty_parts
from convexlearn.distributed.cluster.connection import Connection, connection
from convexlearn.distributed.refusals import (
    check_expansions,
    check_kind,
    check_spec,
    many_outputs_refusal,
)
from convexlearn.distributed.rows.dataset import ReadOptions, open_dataset
from convexlearn.distributed.rows.encoded import (
    EncodedPartition,
    collect_partitions,
    scatter_rows,
    slice_rows,
)
from convexlearn.distributed.rows.features import DistributedFeatureFitter
from convexlearn.distributed.rows.holdout import split_holdout
from convexlearn.distributed.rows.metadata import collect_metadata
from convexlearn.distributed.rows.sources import is_read_by_workers
from convexlearn.features.expanded import Expanded, check_finite
from convexlearn.features.fitted import Features
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import Inputs, outputs_of
from convexlearn.spec.spec import Spec, error_context, path_in


class _EncodedData(NamedTuple):
    """The fitted features, and the rows that the workers are turning into numbers with them."""

    schema: OutputSchema
    features: Features
    # Where the workers read the rows, this has their names and roles but no values.
    training: Dataset
    # For "train" and any "test", a future of each `EncodedPartition`.
    samples: dict[str, list[Any]]
    warnings: list[str]


def distributed_task(spec: Spec, given: FitArguments) -> CompiledTask:
    """Put the rows on the spec's cluster, fit the features, and pose the problem there."""
    started = time.perf_counter()
    check_spec(spec)
    if given.data is None and spec.data.train is not None:
        given = replace(given, data=path_in(spec, spec.data.train))
    workers_read = is_read_by_workers(spec, given.data)
    if workers_read:
        check_expansions(spec)
    cluster = connection(spec.solve, may_borrow=is_lazy(given.data))
    if workers_read:
        data = _read_on_workers(spec, given, cluster.client)
    else:
        data = _read_here(spec, given, cluster.client)
    if spec.data.test is not None:
        data.samples["test"] = _read_test(spec, spec.data.test, data, cluster.client)
    return _pose(spec, cluster, data, started)


def _read_here(spec: Spec, given: FitArguments, client: Any) -> _EncodedData:
    """Read and encode the training rows in this process, and send them to the workers."""
    without_test = spec.model_copy(update={"data": spec.data.model_copy(update={"test": None})})
    kind, training, holdout, _ = load_split(without_test, given)
    check_kind(spec, kind)
    training = in_order(spec, training)
    schema = fit_schema(spec, training, kind or "classes")
    fitted, inputs = fit_inputs(spec, training, schema)
    rows = encode_rows(spec, schema, training, inputs)
    _check_training(spec, schema, training, rows)
    samples = {"train": scatter_rows(client, training, rows)}
    data = _EncodedData(schema, fitted.features, training, samples, _warnings_of(training))
    if holdout is not None:
        samples["test"] = _scatter_test(spec, data, holdout, client)
    return data


def _read_on_workers(spec: Spec, given: FitArguments, client: Any) -> _EncodedData:
    """Have the workers read and encode the training rows, and fit features on what they report."""
    metadata = collect_metadata(open_dataset(client, ReadOptions(spec, is_training=True), given))
    warnings = empty_parts(given.data) + metadata.dataset.warnings
    kind = None if spec.structure else kind_of(spec, metadata.prototype)
    check_kind(spec, kind)
    holdout = None
    if spec.data.holdout is not None:
        by_class = kind is not None and len(strata_of(spec, metadata.prototype, kind)) == 1
        kept, holdout = split_holdout(spec, metadata, by_class)
        metadata = collect_metadata(kept)
    training = metadata.prototype
    fitter = DistributedFeatureFitter(spec, metadata)
    if kind == "targets":
        raise many_outputs_refusal(spec)
    schema = fit_schema(spec, training, kind or "classes")
    features = fit_inputs(spec, training, schema, fitter)[0].features
    samples = {"train": metadata.dataset.submit(encode_partition, spec, schema, features, True)}
    features = fitter.standardised(features, samples["train"])
    if holdout is not None:
        samples["test"] = holdout.submit(encode_partition, spec, schema, features, False)
    return _EncodedData(schema, features, training, samples, warnings + _warnings_of(training))


def _read_test(spec: Spec, name: str, data: _EncodedData, client: Any) -> list[Any]:
    """Return futures of the encoded partitions of `data.test`, whoever reads them."""
    path = path_in(spec, name)
    if not is_read_by_workers(spec, path):
        test = load_test(spec, data.training)
        assert test is not None
        return _scatter_test(spec, data, test, client)
    options = ReadOptions(spec, is_training=False, dialect=dialect_of(spec, data.training))
    dataset = open_dataset(client, options, FitArguments(path))
    data.warnings.extend(empty_parts(path))
    nonempty = collect_metadata(dataset).dataset
    return nonempty.submit(encode_partition, spec, data.schema, data.features, False)


def _scatter_test(spec: Spec, data: _EncodedData, test: Dataset, client: Any) -> list[Any]:
    """Encode test rows that this process holds, and return futures of their partitions."""
    test = in_order(spec, test)
    inputs = Inputs(data.features.matrix(test.table), outputs_of(data.schema, test.table))
    futures = scatter_rows(client, test, encode_rows(spec, data.schema, test, inputs))
    data.warnings.extend(_warnings_of(test))
    return futures


def encode_partition(
    examples: Dataset, spec: Spec, schema: OutputSchema, features: Features, is_training: bool
) -> EncodedPartition:
    """Return one partition's rows as numbers. This runs on a worker."""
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
    partition = slice_rows(rows, table.places, labels, 0, table.n_rows)
    partition.warnings = _warnings_of(examples)
    return partition


def _check_training(spec: Spec, schema: OutputSchema, examples: Dataset, rows: EncodedRows) -> None:
    if spec.structure is not None:
        from convexlearn.distributed.chains.family import check_chains

        check_chains(spec, schema, examples, rows)


def _warnings_of(examples: Dataset) -> list[str]:
    return [*examples.table.warnings, *examples.targets[0].table.warnings]


def _pose(spec: Spec, cluster: Connection, data: _EncodedData, started: float) -> CompiledTask:
    """Wait for the encoded rows, and pose the spec on them in its family."""
    rows = {}
    warnings = list(data.warnings)
    for name, futures in data.samples.items():
        partitions, new_warnings = collect_partitions(spec, data.schema, cluster.client, futures)
        rows[name] = replace(partitions, connection=cluster)
        warnings += new_warnings
    loaded = time.perf_counter()
    task = Task(
        spec=spec,
        features=data.features,
        schema=data.schema,
        training=data.training,
        test=None,
        samples={},
        warnings=[*dict.fromkeys(warnings), *spec.loss.cautions()],
        timings={"load": loaded - started},
        distributed_rows=rows,
    )
    posed: CompiledTask
    if spec.structure is None:
        from convexlearn.distributed.linear.formulation import pose_linear

        posed = pose_linear(task, rows["train"])
    else:
        from convexlearn.distributed.chains.family import pose_chains

        posed = pose_chains(task, rows["train"])
    return replace(posed, timings=task.timings | {"compile": time.perf_counter() - loaded})
