"""`predictive`: the distribution of an outcome around the fit.

A new row misses by the noise and by the fit's own error. Where the fit uses few of the rows'
degrees of freedom that error is negligible, and the fit's own residuals serve. Otherwise the
residuals come from cross-validation, and include it.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.capabilities import HasCurvature
from convexlearn.compiler.family import CompiledTask
from convexlearn.model.state import ModelState
from convexlearn.model.uncertainty import Uncertainty
from convexlearn.problem.custom import has_custom
from convexlearn.solvers.budget import Budget
from convexlearn.uncertainty.estimation.conformal import calibration_scores
from convexlearn.uncertainty.estimation.cross_validation import held_out_scores
from convexlearn.uncertainty.estimation.laplace import of_likelihood
from convexlearn.uncertainty.estimation.local_objective import (
    local_objective,
    on_few_features,
)
from convexlearn.uncertainty.estimation.noise import (
    DegreesOfFreedom,
    Noise,
    counts_by_target,
    degrees_of_freedom,
    estimated_noise,
    stated_noise,
    with_freedom,
)
from convexlearn.uncertainty.estimation.result import UncertaintyResult, refusal, training_scores
from convexlearn.uncertainty.estimation.weights import likelihood_of, populations
from convexlearn.uncertainty.prediction.base import has_sets, probabilities_by_label, truth_by_label
from convexlearn.uncertainty.prediction.conformal import CalibrationScores
from convexlearn.uncertainty.prediction.distribution import (
    PredictiveDistribution,
    chance_of_likelier,
)

# A fit that uses at most this fraction of the degrees of freedom costs a 90% interval one point.
_NEGLIGIBLE_FRACTION = 0.05


def predictive(
    task: CompiledTask, record: ModelState, figures: Uncertainty, budget: Budget
) -> UncertaintyResult:
    """Return the likelihood's distribution of an outcome around the fit."""
    likelihood = likelihood_of(task)
    scores = training_scores(task, record)
    if task.schema.classes is not None:
        uncertainty_model = PredictiveDistribution(
            ranking=_ranking_of_classes(task, record, scores, budget)
        )
        notes = [f"Outcomes are {likelihood.name}."]
        if uncertainty_model.ranking is not None:
            notes.append("Sets hold as many classes as cross-validation shows that they need.")
        return UncertaintyResult(uncertainty_model, replace(figures, notes=notes))
    if (noise := stated_noise(task, record)) is None:
        degrees = _used_freedom(task, record, scores)
        if degrees is not None and _is_small(degrees):
            values = estimated_noise(task, scores, degrees.residual_freedom(task))
            noise = with_freedom(task, values, degrees)
            noise = noise._replace(freedom=None) if degrees.counts.min() >= 100 else noise
        else:
            scores = held_out_scores(task, scores, degrees, budget)
            noise = _held_out_noise(task, scores, degrees)
    uncertainty_model = PredictiveDistribution(
        predictor=getattr(task.spec.uncertainty, "predictor", None)
    )
    notes = [] if noise.is_dispersion else [f"The likelihood is {likelihood.name}."]
    return of_likelihood(task, uncertainty_model, noise, scores, replace(figures, notes=notes))


def _used_freedom(task: CompiledTask, record: ModelState, scores: Array) -> DegreesOfFreedom | None:
    """Return the degrees of freedom that the fit uses, or None if its curvature is not at hand."""
    explicit = on_few_features(task) if isinstance(task, HasCurvature) else None
    if explicit is None or task.schema.kind == "matrix" or has_custom(explicit.problem):
        return None
    return degrees_of_freedom(task, scores, local_objective(task, record))


def _is_small(degrees: DegreesOfFreedom) -> bool:
    return bool((degrees.used <= _NEGLIGIBLE_FRACTION * degrees.counts).all())


def _held_out_noise(task: CompiledTask, scores: Array, degrees: DegreesOfFreedom | None) -> Noise:
    """Return the noise that the residuals of these cross-validated scores show."""
    counts = counts_by_target(task, scores)
    if not counts.all():
        message = "No fold of cross-validation could be fitted. Give `noise`, or use more rows."
        raise refusal(task, message)
    nothing = np.zeros(len(counts))
    noise = with_freedom(
        task, estimated_noise(task, scores, counts), DegreesOfFreedom(counts, nothing, nothing)
    )
    note = "The scatter is that of cross-validated residuals, which include the fit's own error."
    notes = (note, *noise.notes) if noise.is_dispersion else (note,)
    noise = noise._replace(notes=notes, is_held_out=True)
    if degrees is None or noise.freedom is None or task.explicit is None:
        return noise
    # Held-out residuals share the fit's error, so they tell no more than the fit's own do. But
    # where p features interpolate n rows, and leave none of those, they have about n·(1 − n/p).
    features = task.explicit.problem.width / len(counts)
    of_interpolation = counts * (1 - counts / features)
    freedom = np.maximum(degrees.student_freedom(task), of_interpolation)
    return noise._replace(freedom=freedom.tolist())


def _ranking_of_classes(
    task: CompiledTask, record: ModelState, scores: Array, budget: Budget
) -> CalibrationScores | None:
    """Return how far down its classes a held-out row's true one came, if the fit can overfit."""
    if not has_sets(task.schema) or task.spec.structure is not None:
        return None
    counts = counts_by_target(task, scores)
    explicit = task.explicit
    if explicit is not None and explicit.problem.width <= _NEGLIGIBLE_FRACTION * counts.sum():
        return None
    held_out = held_out_scores(task, scores, None, budget)
    rows = np.flatnonzero(~np.isnan(held_out).reshape(len(scores), -1).any(axis=1))
    if not len(rows) or (chances := record.predictor.probabilities(held_out[rows])) is None:
        return None
    likelier = chance_of_likelier(probabilities_by_label(record, chances))
    true_rows, *places = np.nonzero(truth_by_label(record, task.samples["train"].y[rows]))
    weights = populations(task, task.training.weight[rows][true_rows])
    return calibration_scores(
        likelier[true_rows, *places], weights, np.arange(len(true_rows)), False
    )
