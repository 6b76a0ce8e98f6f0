"""Compiling for a cluster: the task's rows are with the workers."""

import time
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.cluster import Connection, connection
from convexlearn.features.fitted import Features
from convexlearn.fit.examples import Examples, Given
from convexlearn.fit.partitioned.cutting import cut
from convexlearn.fit.partitioned.parts import Parts, PartSample, gathered, submitted
from convexlearn.fit.partitioned.refusals import check_kind, check_spec
from convexlearn.fit.targets import fit_head
from convexlearn.fit.task import Task, examples_of, fit_inputs, sample_of
from convexlearn.fit.weights import Totals, loss_weights, totals_of
from convexlearn.model.head import Head
from convexlearn.model.layouts.choice import layout_for
from convexlearn.model.scoring import Inputs, outputs_of
from convexlearn.spec.spec import Spec


class Prepared(NamedTuple):
    head: Head
    features: Features
    # Perhaps only their outline: names and roles, with no values.
    training: Examples
    # Futures, for "train" and any "test".
    samples: dict[str, list[Any]]
    warnings: list[str]


def partitioned_task(spec: Spec, given: Given) -> Task:
    started = time.perf_counter()
    check_spec(spec)
    link = connection(spec.solve)
    return _posed(spec, link, _from_memory(spec, given, link.client), started)


def _from_memory(spec: Spec, given: Given, client: Any) -> Prepared:
    kind, training, test = examples_of(spec, given)
    check_kind(spec, kind)
    if kind is None:
        from convexlearn.fit.structured.compiling import in_order

        training, test = in_order(spec, training), test and in_order(spec, test)
    head = fit_head(spec, training, kind or "classes")
    featured, inputs = fit_inputs(spec, training, head)
    samples = {"train": cut(client, training, sample_of(spec, head, training, inputs))}
    if test is not None:
        inputs = Inputs(featured.features.matrix(test.table), outputs_of(head, test.table))
        samples["test"] = cut(client, test, sample_of(spec, head, test, inputs))
    tables = [t for e in (training, test) if e is not None for t in (e.table, e.targets[0].table)]
    warnings = [warning for table in tables for warning in table.warnings]
    return Prepared(head, featured.features, training, samples, warnings)


def _posed(spec: Spec, link: Connection, prepared: Prepared, started: float) -> Task:
    head, features, training, samples, warnings = prepared
    parts = {}
    for name, futures in samples.items():
        parts[name], said = parts_of(spec, head, link, futures)
        warnings += said
    loaded, layout = time.perf_counter(), None
    if spec.structure is None:
        from convexlearn.fit.partitioned.posing import pose

        posed, coordinates = pose(spec, head, features, parts["train"])
    else:
        from convexlearn.fit.partitioned import chains

        layout = layout_for(spec, head, None)
        posed, coordinates = chains.pose(spec, head, features, parts["train"])
    warnings = [*dict.fromkeys(warnings), *spec.loss.cautions()]
    timings = {"load": loaded - started, "compile": time.perf_counter() - loaded}
    task = Task(spec, posed, coordinates, features, head, training, {}, warnings, timings)
    return replace(task, layout=layout, parts=parts)


def parts_of(
    spec: Spec, head: Head, link: Connection, samples: list[Any]
) -> tuple[Parts, list[str]]:
    """Also their warnings. This waits for the samples, and raises what went wrong in them."""
    client = link.client
    found = gathered(client, submitted(client, _counted, samples, spec, head))
    sizes, totals, weighted, warnings = zip(*found, strict=True)
    whole = Totals(*(sum(each) for each in zip(*totals, strict=True)))
    weighing = partial(_weights, spec, head, whole)
    parts = Parts(client, samples, list(sizes), whole.weight, any(weighted), weighing, link)
    return parts, [warning for each in warnings for warning in each]


def _counted(rows: PartSample, spec: Spec, head: Head) -> tuple[int, Totals, bool, list[str]]:
    totals = totals_of(spec, head, rows.y, rows.weight)
    return len(rows.y), totals, bool(np.any(rows.weight != 1)), list(rows.warnings)


def _weights(spec: Spec, head: Head, whole: Totals, y: Array, weight: Array) -> Array:
    return loss_weights(spec, head, y, weight, whole)
