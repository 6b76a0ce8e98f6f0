"""From parts on a cluster to a problem whose rows stay there, or to the reason why there is none."""

from __future__ import annotations

from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from convexlearn.errors import DataError
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.fitted import Features
from convexlearn.fit.forms import selection_of
from convexlearn.fit.formulation import Coefficients, penalised
from convexlearn.fit.magnitudes import LIMITS, are_usable, check_target_size
from convexlearn.fit.partitioned.solving import Parted, routes_for
from convexlearn.fit.partitioned.survey import Survey, survey
from convexlearn.fit.partitioned.terms import Recipe, loss_terms_on, recipe_for
from convexlearn.functions.described import Described
from convexlearn.model.head import Head
from convexlearn.penalties.monotone import Monotone
from convexlearn.penalties.on_scores import OnScores
from convexlearn.problem.normal import LARGEST_FACTOR
from convexlearn.remote import Crew
from convexlearn.spec.spec import Spec, blaming, error_in

if TYPE_CHECKING:
    from convexlearn.fit.partitioned.parts import Parts

_IN_MEMORY = "use `engine: memory`"


def pose(spec: Spec, head: Head, features: Features, parts: Parts) -> tuple[Parted, Coordinates]:
    from convexlearn.crew.driver import DaskCrew

    check_supported(spec, head, features)
    samples = [sample for sample, n in zip(parts.samples, parts.sizes, strict=True) if n]
    sizes = [n for n in parts.sizes if n]
    surveys = parts.client.gather(parts.client.map(survey, samples, n_all=sum(sizes), pure=False))
    recipe = checked_recipe(spec, head, features, surveys)
    cuts = [partial(recipe.cut, start) for start in accumulate([0, *sizes[:-1]])]
    return pose_on(DaskCrew(parts.client, samples, sizes, cuts), spec, head, features, recipe)


def pose_on(
    crew: Crew, spec: Spec, head: Head, features: Features, recipe: Recipe
) -> tuple[Parted, Coordinates]:
    loss = loss_terms_on(crew, recipe)
    check_target_size(loss)
    problem, coordinates = penalised(spec, loss, Coefficients(features, head.n_outputs))
    for term in problem.penalties:
        if isinstance(term.function, Described):
            message = f"A term written in CVXPY needs all rows in one program. Remove it, or {_IN_MEMORY}."
            raise error_in(spec, message, term.origin.partition("[")[0])
    routes_for(spec, problem)
    return Parted(problem, crew), coordinates


def checked_recipe(spec: Spec, head: Head, features: Features, surveys: list[Survey]) -> Recipe:
    if head.kind != "single" and any(each.has_offset for each in surveys):
        message = "An offset on every class's score would change nothing. Remove it."
        raise error_in(spec, message, "data", "offset")
    with blaming(spec, "loss"), np.errstate(all="ignore"):
        recipe = recipe_for(spec, head, surveys)
    if not (usable := are_usable(recipe.coordinates)).all():
        name = features.names[int(usable.argmin())]
        raise DataError(f"Column {name!r}: its spread must be {LIMITS}. Change the column's units.")
    if recipe.specimen and isinstance(recipe.specimen.function, Described):
        message = f"A loss written in CVXPY needs all rows in one program. Choose another, or {_IN_MEMORY}."
        raise error_in(spec, message, "loss")
    return recipe


def check_supported(spec: Spec, head: Head, features: Features) -> None:
    loss, width = spec.loss, (len(features.names) + spec.intercept) * head.n_outputs

    def refuse(reason: str, remedy: str, *key: str | int) -> None:
        raise error_in(spec, f"On Dask, {reason}. {remedy}, or {_IN_MEMORY}.", *key)

    if spec.kernel is not None and selection_of(spec):
        refuse("there is no selection among kernels", "Remove it", "kernel")
    if not loss.sums_over_rows or loss.is_relaxed or loss.is_structured:
        reason = f"the loss must be a sum over rows, and `{loss.type}` ties them together"
        refuse(reason, "Choose another", "loss")
    if loss.is_constraint:
        reason = f"the loss cannot be a constraint on every row, as `{loss.type}` is"
        refuse(reason, "Choose one that allows errors", "loss")
    competing = head.kind in ("classes", "shares") and loss.across_classes != "never"
    if head.kind != "single" and not competing:
        reason = "a model has one output, or classes that compete as in `softmax`"
        refuse(reason, "Fit each output on its own", "loss" if loss.variants() else "outputs")
    for index, constraint in enumerate(spec.constraints):
        if isinstance(constraint, OnScores | Monotone):
            reason = f"constraints are on coefficients alone, and `{constraint.type}` reads the rows"
            refuse(reason, "Remove it", "constraints", index)
    if width > LARGEST_FACTOR:
        reason = (
            f"each worker sends a square matrix as wide as the coefficients, so there may be "
            f"{LARGEST_FACTOR:,} of them and not {width:,}"
        )
        refuse(reason, "Use fewer features", "features")
