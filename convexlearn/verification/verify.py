"""Recomputing a saved model's certificate from its coefficients, its duals and the data."""

import copy
import json
from dataclasses import replace

import numpy as np

from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.working_bases import in_bases_of
from convexlearn.errors import DataError, dotted, listing
from convexlearn.expansions.base import BoostedExpansion, Expansion
from convexlearn.families.compiling import recompiled
from convexlearn.features.columns import Columns
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import Features
from convexlearn.model.result import Status, VerificationResult
from convexlearn.model.state import ModelState
from convexlearn.pipeline import as_fitted
from convexlearn.spec.spec import require_settled
from convexlearn.spec.tuning import choices_of, settled
from convexlearn.strict_json import dumps
from convexlearn.verification.differences import differences, gives_products, gives_same_scores


def verify_model(model: ModelState, task: CompiledTask) -> VerificationResult:
    task = _with_its_levels(model, as_fitted(model, _at_its_choices(model, task)))
    _check_same_shape(model, task)
    saved = model
    model = in_bases_of(model, task.features)
    tolerance = task.spec.solve.tolerance
    with np.errstate(all="ignore"):
        found, attained = _recertify(model, task)
        is_proved = found.proves(tolerance) and attained
        differing = differences(model, task)
        if (
            model is not saved
            and task.distributed_rows is None
            and not gives_same_scores(saved, model, task)
        ):
            differing.append("working basis")
        if is_proved and not differing and (model.uncertainty_model or task.spec.uncertainty):
            from convexlearn.verification.posterior import has_its_posterior

            differing = [] if has_its_posterior(model, task) else ["`uncertainty`"]
    notes = list(model.result.notes)
    if differing:
        parts = ", ".join(differing)
        notes.append(
            f"The model would not predict as this spec's fit does. It differs in: {parts}."
        )
    status: Status = "optimal" if is_proved and not differing else "inaccurate"
    lower_bound, gap = (found.lower_bound, found.gap) if task.has_bound else (None, None)
    figures = found.objective, lower_bound, gap, found.violation
    return VerificationResult(status, *figures, tolerance, notes=notes)


def _at_its_choices(model: ModelState, task: CompiledTask) -> CompiledTask:
    """The proof is for the values that were chosen. It does not repeat the choice."""
    chosen = model.result.tuning.chosen if model.result.tuning else {}
    choices = choices_of(task.spec)
    if not choices or any(dotted(key) not in chosen for key in choices):
        require_settled(task.spec, "A model that was not tuned for this")
        return task
    for key, offered in choices.items():
        if isinstance(offered, list) and not _is_among(chosen[dotted(key)], offered):
            raise DataError(
                f"The model does not belong to this spec and its data: its `{dotted(key)}` is none "
                "of those offered. Give the spec and the data that it was fitted with."
            )
    spec = settled(task.spec, {key: chosen[dotted(key)] for key in choices})
    return recompiled(task, spec, task.training)


def _is_among(value: object, offered: list[object]) -> bool:
    """Compare as the model file writes them, in which a tuple is a list."""
    return json.loads(dumps(value)) in json.loads(dumps(offered))


def _with_its_levels(model: ModelState, task: CompiledTask) -> CompiledTask:
    """Return the task with its levels laid out as a model of format 1 or 2 has them.

    Those sort every column's levels and leave fewer out. Format 1 took dates in text for levels.
    """

    def columns(features: Features) -> list[Columns]:
        return [part if isinstance(part, Columns) else part.inputs for part in features.parts]

    dates = {name for part in columns(task.features) for name in part.dates}
    names = dates & {name for part in columns(model.features) for name in part.levels}
    is_older = not model.features.composes and task.distributed_rows is None
    has_absent = any(part.absent for part in columns(task.features))
    if not names and not (is_older and (has_absent or model.features.names != task.features.names)):
        return task
    table = copy.copy(task.training.table)
    table.as_levels = frozenset(names)
    table.is_of_format_2 = is_older
    return recompiled(task, task.spec, replace(task.training, table=table))


def _recertify(model: ModelState, task: CompiledTask) -> tuple[Certificate, bool]:
    """Return a model's certificate, and whether that speaks of the model as it predicts."""
    certificate, holds, products = task.recertify(model)
    return certificate, holds and (products is None or gives_products(model, task, products))


def _written_names(features: Features, task: CompiledTask) -> list[str]:
    generated = None if task.learner is None else features.generated
    return [name for j, part in enumerate(features.parts) if j != generated for name in part.names]


def _kind(step: Expansion) -> object:
    """A search for features proves nothing about another search."""
    return step.to_dict() if isinstance(step, BoostedExpansion) else step.type


def _check_same_shape(model: ModelState, task: CompiledTask) -> None:
    ours, theirs = (_written_names(each.features, task) for each in (model, task))
    # The fit decides how many codes or clusters there are.
    schema = replace(model.schema, names=[]) if task.spec.outputs.is_unsupervised else model.schema
    kinds = [
        [_kind(p.steps[-1]) for p in e.features.parts if isinstance(p, Expanded)]
        for e in (model, task)
    ]
    if ours != theirs:
        difference = (
            f"its features are {listing(ours) or 'none'}, and theirs {listing(theirs) or 'none'}"
        )
    elif kinds[0] != kinds[1] or (model.machine is None) != (task.kernel is None):
        difference = "the expansions or the kernel differ"
    elif model.spec.outputs.latent != task.spec.outputs.latent:
        difference = "the outputs differ"
    elif schema != task.schema or model.spec.structure != task.spec.structure:
        difference = "the classes differ" if model.schema.classes else "the outputs differ"
    elif np.any(model.intercept) and not task.spec.intercept:
        difference = "it has an intercept, and the spec has none"
    else:
        return
    raise DataError(
        f"The model does not belong to this spec and its data: {difference}. "
        "Give the spec and the data that it was fitted with."
    )
