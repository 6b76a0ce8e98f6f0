"""Picking the family that a spec calls for, or the predictor that a model file holds."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module

from convexlearn import blas_threads, parallel
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.forms import (
    asks_for_kernel_form,
    boosting_strengths,
    check_form,
    why_no_representer,
)
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.task import DataSplit, Task
from convexlearn.model.predictor import Predictor
from convexlearn.model.saved import SavedModel
from convexlearn.spec.kept import kept
from convexlearn.spec.spec import Spec


def _is_kmeans(spec: Spec) -> bool:
    if spec.outputs.type != "clusters":
        return False
    from convexlearn.spec.latent import is_semidefinite

    return is_semidefinite(spec)


def _has_kernel_form(spec: Spec) -> bool:
    is_optional = bool(spec.regularizer) and why_no_representer(spec) is None
    return spec.kernel is not None or asks_for_kernel_form(spec) or is_optional


# The first family whose test a spec passes takes it. Each is named by its module and class, so that
# a fit imports no other.
FAMILIES: list[tuple[Callable[[Spec], bool], str, str]] = [
    (_is_kmeans, "latent.family.kmeans", "KMeansFamily"),
    (lambda spec: spec.outputs.type == "clusters", "latent.family.exemplars", "ExemplarsFamily"),
    (lambda spec: bool(spec.outputs.latent), "latent.family.codes", "CodesFamily"),
    (lambda spec: spec.loss.is_relaxed, "clipping.family", "ClippingFamily"),
    (lambda spec: spec.has_oracle, "structured.family", "StructuredFamily"),
    (lambda spec: spec.outputs.is_matrix, "completion.family", "CompletionFamily"),
    (lambda spec: boosting_strengths(spec) is not None, "boosting.family", "BoostingFamily"),
    (_has_kernel_form, "kernel.linear_form", "LinearKernelFamily"),
    (lambda spec: True, "linear.family", "LinearFamily"),
]


def _has_codes(saved: SavedModel) -> bool:
    return bool(saved.spec.outputs.latent) or saved.schema.kind == "codes"


def _has_structure(saved: SavedModel) -> bool:
    return saved.spec.structure is not None


def _has_factors(saved: SavedModel) -> bool:
    return saved.schema.kind == "matrix" and "coef" not in saved.arrays


# Likewise, the first predictor whose test a model file passes reads it.
PREDICTORS: list[tuple[Callable[[SavedModel], bool], str, str]] = [
    (
        lambda saved: saved.schema.kind == "clusters",
        "latent.predictor.clusters",
        "ClustersPredictor",
    ),
    (_has_codes, "latent.predictor.codes", "CodesPredictor"),
    (lambda saved: saved.spec.loss.is_relaxed, "clipping.predictor", "ClippedPredictor"),
    (_has_structure, "structured.predictor", "StructuredPredictor"),
    (_has_factors, "completion.predictor", "CompletionPredictor"),
    (lambda saved: saved.has_nonlinear_kernel, "kernel.predictor", "KernelPredictor"),
    (lambda saved: True, "linear.predictor", "LinearPredictor"),
]


def family_for(spec: Spec) -> type[CompiledTask]:
    """Import and return the family that takes this spec."""
    module, name = next((module, name) for takes, module, name in FAMILIES if takes(spec))
    family: type[CompiledTask] = getattr(import_module(f"convexlearn.families.{module}"), name)
    return family


def predictor_for(saved: SavedModel) -> type[Predictor]:
    """Import and return the predictor that reads this model file."""
    module, name = next((module, name) for reads, module, name in PREDICTORS if reads(saved))
    predictor: type[Predictor] = getattr(import_module(f"convexlearn.families.{module}"), name)
    return predictor


def pose(spec: Spec, data: DataSplit, seconds_to_read: float = 0.0) -> CompiledTask:
    """Return the spec as a task of its family, with the warnings and timings of compiling it."""
    started = time.perf_counter()
    family = kept(spec, "family", (), lambda: family_for(spec))
    table = data.training.table
    is_small = table.n_rows * max(len(table.names), 25) < blas_threads.LEAST_THREADED
    with nullcontext() if is_small else parallel.own_threads():
        task = family.compile(spec, data)
    seconds = time.perf_counter() - started
    on_features = task.timings["features"]
    timings = {"load": seconds_to_read + on_features, "compile": seconds - on_features}
    examples = [each for each in (task.training, task.test) if each is not None]
    tables = [
        table for each in examples for table in (each.table, *(t.table for t in each.targets))
    ]
    about_data = dict.fromkeys(warning for table in tables for warning in table.warnings)
    warnings = [*about_data, *spec.loss.cautions(), *task.warnings]
    return replace(task, warnings=warnings, timings=timings)


def recompiled(
    task: Task, spec: Spec, training: Dataset, test: Dataset | None = None
) -> CompiledTask:
    """Return a task with the same kind of outputs, at other parameters or on some of the rows."""
    check_form(spec)
    return pose(spec, DataSplit(None if spec.structure else task.schema.kind, training, test))


def on_stated_features(task: CompiledTask) -> CompiledTask:
    """Return the task with no working basis, so that its variables are the named coefficients."""
    if not task.features.has_working_basis:
        return task
    kind = None if task.spec.structure else task.schema.kind
    return pose(task.spec, DataSplit(kind, task.training, None, as_stated=True))
