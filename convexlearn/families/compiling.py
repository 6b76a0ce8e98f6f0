"""Compiling: a spec and its data become a task, of whichever kind they call for."""

import time
from dataclasses import replace

from convexlearn import parallel
from convexlearn.compiler.forms import boosting_strengths, require_representer, selection_of
from convexlearn.compiler.formulation import Sample, formulate, skeleton_of
from convexlearn.compiler.inputs.examples import Examples, Given, with_names
from convexlearn.compiler.inputs.featuring import Featured
from convexlearn.compiler.inputs.footprint import require_room
from convexlearn.compiler.inputs.targets import fit_head
from convexlearn.compiler.samples import examples_of, fit_inputs, sample_of, threaded_shape
from convexlearn.compiler.task import Posed, Task
from convexlearn.families.boosting.problem import Boosting
from convexlearn.features.columns import standardised
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.expanded import Expanded
from convexlearn.model.head import Head, Kind
from convexlearn.model.scoring import inputs_of
from convexlearn.solvers.registry import KERNEL_SOLVERS
from convexlearn.spec.spec import Spec, error_in, is_tuned


def compile_task(spec: Spec, given: Given) -> Task:
    started = time.perf_counter()
    spec, given = with_names(spec, given)
    _check_form(spec)
    if spec.solve.on_dask and is_tuned(spec):
        from convexlearn.distributed.parts.room import check_source

        check_source(spec, given.data)
    elif spec.solve.on_dask:
        from convexlearn.distributed.fitting.compiling import partitioned_task

        return partitioned_task(spec, given)
    return _on_examples(spec, *examples_of(spec, given), started)


def recompiled(task: Task, spec: Spec, training: Examples, test: Examples | None = None) -> Task:
    """The same kind of task with other parameters, or on some of its rows."""
    _check_form(spec)
    kind = None if spec.structure else task.head.kind
    return _on_examples(spec, kind, training, test, time.perf_counter())


def on_stated_features(task: Task) -> Task:
    """Return the task with no working basis, so that its variables are the named coefficients."""
    if not task.features.has_working_basis:
        return task
    kind = None if task.spec.structure else task.head.kind
    return _on_examples(task.spec, kind, task.training, None, time.perf_counter(), as_stated=True)


def _on_examples(
    spec: Spec,
    kind: Kind | None,
    training: Examples,
    test: Examples | None,
    started: float,
    as_stated: bool = False,
) -> Task:
    if spec.outputs.latent and kind:
        from convexlearn.families.latent.formulation import latent_task

        return latent_task(spec, kind, training, test, started)
    layout = None
    if kind is None:
        from convexlearn.families.structured.examples import fit_layout, in_order

        training, test = in_order(spec, training), test and in_order(spec, test)
        head = (layout := fit_layout(spec, training)).head
    else:
        head = fit_head(spec, training, kind)
    featured, inputs = fit_inputs(spec, training, head, as_stated=as_stated)
    features, kernel, kept_space = featured.features, featured.kernel, None
    width = len(features.names) if kernel is None else 0
    n_test = test.table.n_rows if test else 0
    require_room(spec, head.kind, head.n_outputs, training.table.n_rows, n_test, width)
    if head.key is not None:
        table, used = training.table, {head.key, *features.columns}
        head = replace(head, layout=[n for n in table.names if table.positional or n in used])
    samples = {"train": sample_of(spec, head, training, inputs)}
    if test is not None:
        samples["test"] = sample_of(spec, head, test, inputs_of(features, head, test.table, kernel))
    loaded = time.perf_counter()
    posed: Posed
    coordinates: Coordinates
    if spec.has_oracle:
        from convexlearn.families.kernel.formulation import grams_of
        from convexlearn.families.structured.formulation import pose, structure_of

        gram, rows = None, samples["train"]
        if kernel is not None:
            (gram,), kernel, kept_space = grams_of(spec, kernel, rows, training.table)
        structure = structure_of(layout, training, rows)
        posed, coordinates = pose(
            spec, structure, training, rows, features, head.kind == "single", gram
        )
    elif kernel is not None:
        from convexlearn.families.kernel.formulation import pose_kernel

        posed, kernel, kept_space = pose_kernel(
            spec, kernel, head, samples["train"], training.table
        )
        coordinates = posed.skeleton.coordinates
    elif featured.learner is not None:
        posed = _pose_boosting(spec, head, samples["train"], featured)
        coordinates = posed.skeleton.coordinates
    else:
        with parallel.threads(*threaded_shape(head, inputs)):
            posed, coordinates = formulate(spec, head, samples["train"], features, training.table)
    tables = [t for e in (training, test) if e is not None for t in (e.table, e.targets[0].table)]
    warnings = list(dict.fromkeys(warning for table in tables for warning in table.warnings))
    warnings += spec.loss.cautions()
    timings = {"load": loaded - started, "compile": time.perf_counter() - loaded}
    task = Task(
        spec,
        posed,
        coordinates,
        features,
        head,
        training,
        samples,
        warnings,
        timings,
        kernel,
        kept_space,
        layout,
        test,
    )
    if spec.loss.is_relaxed:
        from convexlearn.families.clipping.formulation import relaxed

        return relaxed(task)
    return task


def _check_form(spec: Spec) -> None:
    if spec.outputs.latent:
        return
    if spec.kernel is not None:
        require_representer(spec, "kernel")
    elif spec.solve.form == "kernel" or spec.solve.solver.lower() in KERNEL_SOLVERS:
        require_representer(spec, "kernel form")
    if selection_of(spec) and spec.has_oracle:
        raise error_in(spec, "A structured loss takes fixed kernels. Use `type: sum`.", "kernel")


def _pose_boosting(spec: Spec, head: Head, rows: Sample, featured: Featured) -> Boosting:
    features, matrix, _, learner = featured
    strengths, part = boosting_strengths(spec), features.parts[features.generated or 0]
    assert strengths is not None and learner is not None and isinstance(part, Expanded)
    written, rounds = (
        standardised(matrix, None, features.deviations),
        vars(part.steps[-1])["rounds"],
    )
    skeleton, room = skeleton_of(spec, head, rows), spec.solve.memory * 1e9
    return Boosting(skeleton, written, learner, 0.0, 0.0, rounds, room).at_strengths(*strengths)
