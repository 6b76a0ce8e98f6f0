"""Recomputing a saved model's certificate from its coefficients, its duals and the data."""

import copy
import json
from dataclasses import replace

import numpy as np

from convexlearn.certificate.gap import Certificate, certify
from convexlearn.compiler.family import Bespoke
from convexlearn.compiler.outcome import duals_by_term
from convexlearn.compiler.task import Task
from convexlearn.compiler.working_bases import in_bases_of
from convexlearn.distributed.fitting.few_duals import PLACES, can_be_rebuilt, rebuilt
from convexlearn.errors import DataError, UnboundedError, dotted, listing
from convexlearn.expansions.base import Expansion, Generator
from convexlearn.families.boosting.family import recertify_boosting
from convexlearn.families.boosting.problem import Boosting
from convexlearn.families.compiling import recompiled
from convexlearn.families.completion.family import recertify
from convexlearn.families.completion.problem import Completion
from convexlearn.families.kernel.family import recertify_kernel
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.families.linear.diagnosis.separation import is_attained
from convexlearn.families.linear.solving import has_minimiser
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.features.columns import Columns
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import Features
from convexlearn.model.record import Record
from convexlearn.model.result import Status, Verdict
from convexlearn.pipeline import as_fitted
from convexlearn.problem.custom import WITNESS, witnessed
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import require_settled
from convexlearn.spec.tuning import choices_of, settled
from convexlearn.strict_json import dumps
from convexlearn.verification.predictions import differences, gives_products, gives_same_scores


def verify_model(model: Record, task: Task) -> Verdict:
    task = _with_its_levels(model, as_fitted(model, _at_its_choices(model, task)))
    _check_same_shape(model, task)
    saved, model = model, in_bases_of(model, task.features)
    tolerance = task.spec.solve.tolerance
    with np.errstate(all="ignore"):
        found, attained = _recertify(model, task)
        is_proved = found.proves(tolerance) and attained
        differing = differences(model, task)
        if model is not saved and task.parts is None and not gives_same_scores(saved, model, task):
            differing.append("working basis")
        if is_proved and not differing and (model.belief or task.spec.uncertainty):
            from convexlearn.verification.posterior import has_its_posterior

            differing = [] if has_its_posterior(model, task) else ["`uncertainty`"]
    notes = list(model.result.notes)
    if differing:
        parts = ", ".join(differing)
        notes.append(
            f"The model would not predict as this spec's fit does. It differs in: {parts}."
        )
    status: Status = "optimal" if is_proved and not differing else "inaccurate"
    has_bound = not isinstance(task.posed, StructuredProblem) or task.posed.structure.is_exact
    lower_bound, gap = (found.lower_bound, found.gap) if has_bound else (None, None)
    figures = found.objective, lower_bound, gap, found.violation
    return Verdict(status, *figures, tolerance, notes=notes)


def _at_its_choices(model: Record, task: Task) -> Task:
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


def _with_its_levels(model: Record, task: Task) -> Task:
    """Return the task with its levels laid out as a model of format 1 or 2 has them.

    Those sort every column's levels and leave fewer out. Format 1 took dates in text for levels.
    """

    def columns(features: Features) -> list[Columns]:
        return [part if isinstance(part, Columns) else part.inputs for part in features.parts]

    dates = {name for part in columns(task.features) for name in part.dates}
    names = dates & {name for part in columns(model.features) for name in part.levels}
    is_older = not model.features.composes and task.parts is None
    has_absent = any(part.absent for part in columns(task.features))
    if not names and not (is_older and (has_absent or model.features.names != task.features.names)):
        return task
    table = copy.copy(task.training.table)
    table.as_levels = frozenset(names)
    table.is_of_format_2 = is_older
    return recompiled(task, task.spec, replace(task.training, table=table))


def _recertify(model: Record, task: Task) -> tuple[Certificate, bool]:
    """Also whether a minimiser is known to exist."""
    posed, tolerance = task.posed, task.spec.solve.tolerance
    if isinstance(posed, Bespoke):
        return posed.recertify(model, task)
    if isinstance(posed, KernelProblem):
        (_, found, products, _), attained = recertify_kernel(model, task, posed)
        return found, attained and gives_products(model, task, products)
    if isinstance(posed, StructuredProblem):
        from convexlearn.families.structured.family import recertify_structured

        found, attained, products = recertify_structured(model, task, posed)
        return found, attained and gives_products(model, task, products)
    if isinstance(posed, Boosting):
        found, attained, products = recertify_boosting(model, task, posed)
        return found, attained and gives_products(model, task, products)
    if isinstance(posed, Completion):
        problem, found = posed.scalar, recertify(model, task, posed).certificate
    else:
        problem, w = posed, task.coordinates.from_user(model.dense_coef(), model.intercept)
        duals = duals_by_term(problem, model.duals)
        if PLACES in model.duals and can_be_rebuilt(problem):
            duals[: len(problem.blocks)] = rebuilt(problem, w, model.duals)
        point = witnessed(w, duals, model.duals.get(WITNESS))
        found = certify(problem, point, tolerance)
        if task.head.kind != "matrix":
            products = task.samples["train"].inputs.matrix @ model.coef
            if not gives_products(model, task, products):
                return found, False
    if not found.proves(tolerance):
        return found, False
    try:
        if problem is posed:
            return found, has_minimiser(task, found, Budget())
        return found, is_attained(task, found.solution.duals, Budget(), problem)
    except UnboundedError:
        return found, False


def _written_names(features: Features, task: Task) -> list[str]:
    generated = features.generated if isinstance(task.posed, Boosting) else None
    return [name for j, part in enumerate(features.parts) if j != generated for name in part.names]


def _kind(step: Expansion) -> object:
    """A search for features proves nothing about another search."""
    return step.to_dict() if isinstance(step, Generator) else step.type


def _check_same_shape(model: Record, task: Task) -> None:
    ours, theirs = (_written_names(each.features, task) for each in (model, task))
    # The fit decides how many codes or clusters there are.
    head = replace(model.head, names=[]) if task.spec.outputs.is_unsupervised else model.head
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
    elif head != task.head or model.spec.structure != task.spec.structure:
        difference = "the classes differ" if model.head.classes else "the outputs differ"
    elif np.any(model.intercept) and not task.spec.intercept:
        difference = "it has an intercept, and the spec has none"
    else:
        return
    raise DataError(
        f"The model does not belong to this spec and its data: {difference}. "
        "Give the spec and the data that it was fitted with."
    )
