"""Which coefficients are too biased for refits, or a flat prior's posterior, to cover them.

Refits share the bias of the fit, so resampling cannot show it. A regularizer's is measured as in a
score test: by the Newton step that the loss alone would take from the fit, over its standard error.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import listing
from convexlearn.model.moves import in_own_units, names_of
from convexlearn.model.state import ModelState
from convexlearn.uncertainty.estimation.bias_reduction import Sandwich
from convexlearn.uncertainty.estimation.firth import (
    NEGLIGIBLE_BIAS,
    can_be_biased,
    is_biased,
    likelihood_covariance,
)
from convexlearn.uncertainty.estimation.linearisation import Linearisation, linearised
from convexlearn.uncertainty.estimation.local_objective import LocalObjective

# A posterior keeps its limits up to a bias of this many standard errors, where 90% covers 86%.
_LARGEST_POSTERIOR_BIAS = 0.5
# Where a larger fraction of the coefficients is biased, the rest may look unbiased by chance.
_LARGEST_FRACTION = 1 / 3
_STILL_HOLDS = "`std` and the intervals of the mean show only how the fit varies."


class Withheld(NamedTuple):
    """The coefficients whose limits are withheld, with the warnings that say why."""

    # Places in a move.
    places: list[int]
    warnings: list[str]


def may_be_shrunken(task: CompiledTask) -> bool:
    """Return whether a regularizer or a norm ball may hold the coefficients back."""
    return is_regularized(task) or any(each.type == "norm_ball" for each in task.spec.constraints)


def is_regularized(task: CompiledTask) -> bool:
    """Return whether some regularizer has a strength above zero."""
    return any(each.strength for each in task.spec.regularizer)


def _shrunken(linear: Linearisation) -> Mask:
    """Return, for each entry of a move, whether the loss alone would put it elsewhere."""
    contrasts = in_own_units(linear.objective.record, linear.objective.parameters(linear.root.T))
    step, variance = np.zeros((2, contrasts.shape[1]))
    for entries, products in linear.along(contrasts):
        influence = linear.residuals[entries, None] * products
        step += influence.sum(axis=0)
        variance += (1 / linear.copies[entries]) @ influence**2
    return far_from_the_loss(step, variance)


def far_from_the_loss(step: Array, variance: Array) -> Mask:
    """Return which entries are biased, given the loss's own Newton step and its variance."""
    is_shrunken = step**2 > NEGLIGIBLE_BIAS**2 * variance
    return is_shrunken | (is_shrunken.mean() > _LARGEST_FRACTION)


def withheld(
    task: CompiledTask,
    record: ModelState,
    design: tuple[Linearisation, Sandwich] | None,
    is_shrunken: Mask | None = None,
) -> Withheld:
    """Return the coefficients that get no limits.

    `design` is None where none could be formed. Which entries are shrunken may be known without it.
    """
    if record.predictor.expansion is not None:
        return Withheld([], [])
    names = [name for name, _ in names_of(record)]
    first = 0 if task.spec.intercept else record.schema.n_outputs
    places = list(range(first, len(names)))
    which = "the coefficients"
    if is_shrunken is None and may_be_shrunken(task):
        is_shrunken = np.ones(len(names), bool) if design is None else _shrunken(design[0])
    if is_shrunken is not None and is_shrunken[first:].any():
        if not is_shrunken[first:].all():
            places = [place for place in places if is_shrunken[place]]
            which = listing(list(dict.fromkeys(names[place] for place in places)))
        cause = "The regularizer or norm ball may settle much of their values"
        remedy = (
            "For confidence intervals, use `standard_errors` with no regularizer, on fewer "
            "features than rows."
        )
        if task.spec.loss.type == "pairwise":
            remedy = "For confidence intervals, remove it."
        elif not task.spec.loss.compares_rows:
            remedy += " If it is a prior that you believe, use `laplace` or `mcmc`."
    elif design is not None and is_biased(design[0], design[1].covariance):
        # A regularizer too weak to move any coefficient does not undo this bias either.
        cause = "So many features on these rows bias the fit"
        remedy = "Use `standard_errors` on a likelihood with no regularizer, which corrects for it."
    else:
        return Withheld([], [])
    warning = (
        f"`bootstrap` gives no limits for {which}. {cause}, and refits share that bias, so "
        f"percentiles would miss. {remedy} {_STILL_HOLDS}"
    )
    if not task.spec.loss.compares_rows:
        warning += " Those of outcomes hold."
    return Withheld(places, [warning])


def withheld_under_flat_prior(objective: LocalObjective, temperatures: Array) -> Withheld:
    """Return all the coefficients if the fit is biased and no prior holds it back."""
    if (
        objective.problem.penalties
        or objective.task.spec.loss.is_structured
        or not can_be_biased(objective)
    ):
        return Withheld([], [])
    linear = linearised(objective)
    covariance = likelihood_covariance(linear, temperatures)
    if not is_biased(linear, covariance, _LARGEST_POSTERIOR_BIAS):
        return Withheld([], [])
    warning = (
        "The posterior gives no limits for the coefficients. So many features on these rows bias "
        "the fit, and under a flat prior its intervals would miss. Use `standard_errors`, which "
        "corrects for that, or add a regularizer as a prior."
    )
    return Withheld(list(range(len(names_of(objective.record)))), [warning])
