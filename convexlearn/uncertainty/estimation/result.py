"""What the methods share: their answer, their refusals, and the training rows' scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import SpecError
from convexlearn.model.state import ModelState
from convexlearn.spec.spec import error_in
from convexlearn.uncertainty.estimation.weights import reading_of
from convexlearn.uncertainty.prediction.base import UncertaintyModel, without_warnings
from convexlearn.uncertainty.prediction.coefficient_posterior import (
    GaussianPosterior,
    in_own_units,
    parameters_of,
)
from convexlearn.uncertainty.prediction.coefficients import coefficient_posterior_of, names_of
from convexlearn.uncertainty.prediction.figures import Estimate, Uncertainty

_READINGS = {
    None: "A row is one observation, and its weight may be a survey's or a precision.",
    "sampling": "A row is one observation, whatever its weight (`weights: sampling`).",
    "precision": "A weight is one row's precision or exposure (`weights: precision`).",
    "frequency": "A weight counts as so many rows (`weights: frequency`).",
}


class UncertaintyResult(NamedTuple):
    uncertainty_model: UncertaintyModel
    figures: Uncertainty
    warnings: Sequence[str] = ()
    # False where the time limit or Ctrl-C cut it short.
    is_complete: bool = True


def refusal(task: CompiledTask, message: str, *key: str) -> SpecError:
    return error_in(task.spec, message, "uncertainty", *key)


def has_groups(task: CompiledTask) -> bool:
    return task.training.groups is not None


def with_weights_told(task: CompiledTask, found: UncertaintyResult) -> UncertaintyResult:
    """Return the finding with a note on the reading of the weights that it rests on."""
    if (task.training.weight == 1).all():
        return found
    reading = reading_of(task)
    notes = [*found.figures.notes, _READINGS[reading]]
    return found._replace(figures=replace(found.figures, weights=reading, notes=notes))


def training_scores(task: CompiledTask, record: ModelState) -> Array:
    rows = task.samples["train"]
    # Boosting's training rows lack the features that it went on to find.
    is_stale = task.learner is not None
    return record.scores_at(
        record.inputs(without_warnings(task.training.table)) if is_stale else rows.inputs,
        rows.offset,
    )


def by_target(task: CompiledTask, scores: Array, weight: Array) -> list[tuple[Array, Array, Array]]:
    """For each of a row's scores: the targets that were observed, their scores and weights."""
    y = task.samples["train"].y.reshape(len(scores), -1)
    pairs = zip(
        y.T, scores.reshape(y.shape).T, ~np.isnan(y + scores.reshape(y.shape)).T, strict=True
    )
    return [(own[seen], z[seen], weight[seen]) for own, z, seen in pairs]


def finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def estimates_of(
    record: ModelState, figures: Uncertainty, mixing: Sequence[Sequence[float] | None] = ()
) -> list[Estimate]:
    """`mixing` has the diagnostics of each entry of a move."""
    if (posterior := coefficient_posterior_of(record)) is None:
        return []
    value, (std, lower, upper) = posterior.summary(record, figures.level)
    assert std is not None and lower is not None and upper is not None
    if figures.resamples is not None:
        value = in_own_units(record, parameters_of(record)[None])[0]
    chance = np.full(len(value), np.nan)
    if figures.covariance is not None and isinstance(posterior, GaussianPosterior):
        from scipy.special import ndtr, stdtr

        far = -np.abs(value) / np.where(std > 0, std, np.nan)
        freedom = posterior.freedom_of_coefficients(len(far))
        chance = 2 * (ndtr(far) if freedom is None else stdtr(freedom, far))
    lines = np.column_stack([value, std, lower, upper, chance]).tolist()
    found = [
        Estimate(name, output, *map(finite, [*line, *((mixing and mixing[j]) or ())]))
        for j, ((name, output), line) in enumerate(zip(names_of(record), lines, strict=True))
    ]
    return found if record.spec.intercept else found[record.schema.n_outputs :]
