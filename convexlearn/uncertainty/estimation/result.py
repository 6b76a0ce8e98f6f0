"""What the methods share: their answer, their refusals, and the training rows' scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import SpecError
from convexlearn.model.moves import in_own_units, names_of, parameters_of
from convexlearn.model.state import ModelState
from convexlearn.model.uncertainty import Estimate, Uncertainty
from convexlearn.spec.spec import error_in
from convexlearn.uncertainty.estimation.weights import kind_of_weights
from convexlearn.uncertainty.prediction.base import UncertaintyModel, without_warnings
from convexlearn.uncertainty.prediction.coefficient_posterior import GaussianPosterior
from convexlearn.uncertainty.prediction.coefficients import coefficient_posterior_of

_WEIGHT_NOTES = {
    None: "A row is one observation, and its weight may be a survey's or a precision.",
    "sampling": "A row is one observation, whatever its weight (`weights: sampling`).",
    "precision": "A weight is one row's precision or exposure (`weights: precision`).",
    "frequency": "A weight counts as so many rows (`weights: frequency`).",
}


class UncertaintyResult(NamedTuple):
    """What a method returns: the model's new part, and the figures for its result."""

    uncertainty_model: UncertaintyModel
    figures: Uncertainty
    warnings: Sequence[str] = ()
    # False where the time limit or Ctrl-C cut it short.
    is_complete: bool = True


def refusal(task: CompiledTask, message: str, *key: str) -> SpecError:
    """Return an error at this key of the spec's `uncertainty` section."""
    return error_in(task.spec, message, "uncertainty", *key)


def has_groups(task: CompiledTask) -> bool:
    """Return whether the training rows come in groups that may depend on each other."""
    return task.training.groups is not None


def with_weight_note(task: CompiledTask, result: UncertaintyResult) -> UncertaintyResult:
    """Return the result with a note on the kind of weights that it assumes."""
    if (task.training.weight == 1).all():
        return result
    kind = kind_of_weights(task)
    notes = [*result.figures.notes, _WEIGHT_NOTES[kind]]
    return result._replace(figures=replace(result.figures, weights=kind, notes=notes))


def training_scores(task: CompiledTask, record: ModelState) -> Array:
    """Return the model's scores of the training rows."""
    rows = task.samples["train"]
    # Boosting's training rows lack the features that it went on to find.
    if task.learner is not None:
        return record.scores_at(record.inputs(without_warnings(task.training.table)), rows.offset)
    return record.scores_at(rows.inputs, rows.offset)


def by_target(task: CompiledTask, scores: Array, weight: Array) -> list[tuple[Array, Array, Array]]:
    """Return, for each of a row's scores, the observed targets with their scores and weights."""
    targets = task.samples["train"].y.reshape(len(scores), -1)
    scores = scores.reshape(targets.shape)
    columns = zip(targets.T, scores.T, ~np.isnan(targets + scores).T, strict=True)
    return [(y[is_seen], z[is_seen], weight[is_seen]) for y, z, is_seen in columns]


def finite(value: float) -> float | None:
    """Return the value, or None if it is not finite, as JSON needs."""
    return float(value) if np.isfinite(value) else None


def estimates_of(
    record: ModelState, figures: Uncertainty, mixing: Sequence[Sequence[float] | None] = ()
) -> list[Estimate]:
    """Return each coefficient's estimate. `mixing` has the diagnostics of each entry of a move."""
    if (posterior := coefficient_posterior_of(record)) is None:
        return []
    value, (std, lower, upper) = posterior.summary(record, figures.level)
    assert std is not None and lower is not None and upper is not None
    if figures.resamples is not None:
        value = in_own_units(record, parameters_of(record)[None])[0]
    p_value = np.full(len(value), np.nan)
    if figures.covariance is not None and isinstance(posterior, GaussianPosterior):
        from scipy.special import ndtr, stdtr

        statistic = -np.abs(value) / np.where(std > 0, std, np.nan)
        freedom = posterior.freedom_of_coefficients(len(statistic))
        p_value = 2 * (ndtr(statistic) if freedom is None else stdtr(freedom, statistic))
    rows = np.column_stack([value, std, lower, upper, p_value]).tolist()
    estimates = []
    for j, ((name, output), numbers) in enumerate(zip(names_of(record), rows, strict=True)):
        diagnostics = mixing[j] if mixing else None
        estimates.append(Estimate(name, output, *map(finite, [*numbers, *(diagnostics or ())])))
    return estimates if record.spec.intercept else estimates[record.schema.n_outputs :]
