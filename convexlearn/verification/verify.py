"""Recomputing a saved model's certificate from its coefficients, its duals and the data."""

import copy
import json
from dataclasses import replace

import numpy as np

from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.working_bases import in_bases_of
from convexlearn.components.base import estimated_in
from convexlearn.errors import DataError, dotted, listing
from convexlearn.expansions.base import BoostedExpansion
from convexlearn.families.compiling import recompiled
from convexlearn.features.columns import Columns
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import Features
from convexlearn.model.result import VerificationResult
from convexlearn.model.state import ModelState
from convexlearn.pipeline import as_fitted
from convexlearn.spec.spec import require_settled
from convexlearn.spec.tuning import choices_of, settled
from convexlearn.strict_json import dumps
from convexlearn.verification.differences import differences, gives_products, gives_same_scores


def verify_model(saved: ModelState, task: CompiledTask) -> VerificationResult:
    """Return a model's certificate on a task, found with no solver.

    The status is `optimal` only if the model also predicts by the point that is certified.
    """
    task = _at_tuned_values(saved, task)
    task = _with_saved_levels(saved, as_fitted(saved, task))
    if mismatch := _mismatch(saved, task):
        raise _another_problem(mismatch)
    model = in_bases_of(saved, task.features)
    tolerance = task.spec.solve.tolerance
    with np.errstate(all="ignore"):
        certificate, holds, products = task.recertify(model)
        if holds and products is not None:
            holds = gives_products(model, task, products)
        is_proved = holds and certificate.proves(tolerance)
        differing = differences(model, task)
        is_rebased = model is not saved and task.distributed_rows is None
        if is_rebased and not gives_same_scores(saved, model, task):
            differing.append("working basis")
        if is_proved and not differing and not _has_same_uncertainty(model, task):
            differing.append("`uncertainty`")
    notes = list(model.result.notes)
    if differing:
        parts = ", ".join(differing)
        notes.append(
            f"The model would not predict as this spec's fit does. It differs in: {parts}."
        )
    return VerificationResult(
        status="optimal" if is_proved and not differing else "inaccurate",
        objective=certificate.objective,
        lower_bound=certificate.lower_bound if task.has_bound else None,
        gap=certificate.gap if task.has_bound else None,
        violation=certificate.violation,
        tolerance=tolerance,
        notes=notes,
    )


def _another_problem(reason: str) -> DataError:
    return DataError(
        f"The model does not belong to this spec and its data: {reason}. "
        "Give the spec and the data that it was fitted with."
    )


def _has_same_uncertainty(model: ModelState, task: CompiledTask) -> bool:
    if model.uncertainty_model is None and task.spec.uncertainty is None:
        return True
    from convexlearn.verification.posterior import has_same_posterior

    return has_same_posterior(model, task)


def _at_tuned_values(model: ModelState, task: CompiledTask) -> CompiledTask:
    """Return the task at the values that were tuned or estimated. The proof repeats neither."""
    chosen = model.result.tuning.chosen if model.result.tuning else {}
    for key in estimated_in(task.spec):
        if (estimate := model.spec.loss.to_dict().get(str(key[-1]))) is not None:
            chosen = chosen | {dotted(key): estimate}
    choices = choices_of(task.spec)
    if not choices or any(dotted(key) not in chosen for key in choices):
        require_settled(task.spec, "A model that was not tuned for this")
        return task
    for key, offered in choices.items():
        if isinstance(offered, list) and not _is_among(chosen[dotted(key)], offered):
            raise _another_problem(f"its `{dotted(key)}` is none of those offered")
    spec = settled(task.spec, {key: chosen[dotted(key)] for key in choices})
    return recompiled(task, spec, task.training)


def _is_among(value: object, offered: list[object]) -> bool:
    """Return whether a value was offered, as the model file writes both: a tuple is a list."""
    return json.loads(dumps(value)) in json.loads(dumps(offered))


def _with_saved_levels(model: ModelState, task: CompiledTask) -> CompiledTask:
    """Return the task with its levels laid out as a model of format 1 or 2 has them.

    Those sort every column's levels and leave fewer out. Format 1 took dates in text for levels.
    """
    dates = {name for encoder in _encoders(task.features) for name in encoder.dates}
    categories = {name for encoder in _encoders(model.features) for name in encoder.levels}
    dates_as_levels = frozenset(dates & categories)
    is_older = not model.features.composes and task.distributed_rows is None
    has_absent = any(encoder.absent for encoder in _encoders(task.features))
    has_other_levels = is_older and (has_absent or model.features.names != task.features.names)
    if not dates_as_levels and not has_other_levels:
        return task
    table = copy.copy(task.training.table)
    table.as_levels = dates_as_levels
    table.is_of_format_2 = is_older
    return recompiled(task, task.spec, replace(task.training, table=table))


def _encoders(features: Features) -> list[Columns]:
    return [part if isinstance(part, Columns) else part.inputs for part in features.parts]


def _mismatch(model: ModelState, task: CompiledTask) -> str | None:
    """Return why the model's parameters are not the task's variables, if they are not."""
    names = _written_names(model.features, task)
    expected = _written_names(task.features, task)
    if names != expected:
        return (
            f"its features are {listing(names) or 'none'}, and theirs {listing(expected) or 'none'}"
        )
    has_other_kernel = (model.predictor.expansion is None) != (task.kernel is None)
    if _expansion_kinds(model.features) != _expansion_kinds(task.features) or has_other_kernel:
        return "the expansions or the kernel differ"
    if model.spec.outputs.latent != task.spec.outputs.latent:
        return "the outputs differ"
    # The fit decides how many codes or clusters there are.
    schema = replace(model.schema, names=[]) if task.spec.outputs.is_unsupervised else model.schema
    if schema != task.schema or model.spec.structure != task.spec.structure:
        return "the classes differ" if model.schema.classes else "the outputs differ"
    if np.any(model.intercept) and not task.spec.intercept:
        return "it has an intercept, and the spec has none"
    if not isinstance(model.predictor, task.predictor_type):
        return "it is the model of another kind of problem"
    return None


def _written_names(features: Features, task: CompiledTask) -> list[str]:
    """Return the features' names, without any that the task leaves to boosting."""
    generated = None if task.learner is None else features.generated
    return [name for j, part in enumerate(features.parts) if j != generated for name in part.names]


def _expansion_kinds(features: Features) -> list[object]:
    """Return the type of each block's last expansion.

    Boosting comes with all its parameters, as a search for features proves nothing about another.
    """
    steps = [part.steps[-1] for part in features.parts if isinstance(part, Expanded)]
    return [step.to_dict() if isinstance(step, BoostedExpansion) else step.type for step in steps]
