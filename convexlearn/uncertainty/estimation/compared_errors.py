"""Standard errors of Cox and ordinal models, whose losses compare rows.

The classical covariance is the inverse of the observed information, and the sandwich is Lin and
Wei's, with no correction for its size. Both are what R's `coxph` and `polr` report. An ordinal
model's thresholds follow its coefficients in each move.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.compiler.family import CompiledTask
from convexlearn.evaluation.information import ASSUMPTIONS, threshold_response, with_thresholds
from convexlearn.model.moves import in_own_units
from convexlearn.model.nuisance import Thresholds
from convexlearn.model.state import ModelState
from convexlearn.model.uncertainty import Uncertainty
from convexlearn.problem.custom import has_custom
from convexlearn.spec.uncertainty import StandardErrors
from convexlearn.uncertainty.estimation.bias_reduction import symmetric_root
from convexlearn.uncertainty.estimation.biased_coefficients import far_from_the_loss
from convexlearn.uncertainty.estimation.laplace import determined_root
from convexlearn.uncertainty.estimation.local_objective import (
    LocalObjective,
    inverse_root,
    local_objective,
    on_few_features,
)
from convexlearn.uncertainty.estimation.result import (
    UncertaintyResult,
    has_groups,
    refusal,
    training_scores,
)
from convexlearn.uncertainty.estimation.unit_gradients import unit_gradients
from convexlearn.uncertainty.estimation.weights import copies_of, is_survey
from convexlearn.uncertainty.prediction.coefficient_posterior import GaussianPosterior
from convexlearn.uncertainty.prediction.distribution import PredictiveDistribution

# With fewer events or rows than this for each coefficient, the fit is inflated and intervals miss
# (Vittinghoff and McCulloch 2007).
_LEAST_PER_COEFFICIENT = 5
# With fewer groups than this, the plain sandwich is too small.
_FEW_GROUPS = 20


def _moves_of(objective: LocalObjective, root: Array) -> Array:
    """Return moves whose Gram matrix is the inverse information, given a root of H⁻¹."""
    task = objective.task
    record = objective.record
    moves = objective.parameters(root.T)
    if isinstance(record.predictor.nuisance, Thresholds):
        design = task.samples["train"].inputs.matrix
        response = threshold_response(objective.problem.loss, training_scores(task, record), design)
        moves = with_thresholds(moves, *response)
    return moves * np.sqrt(objective.loss_scale)


def _n_informative(task: CompiledTask) -> float:
    """Return the number of events of a Cox model, or else that of the rows."""
    copies = copies_of(task)
    is_cox = task.spec.loss.type == "cox"
    return float(copies @ task.samples["train"].y[:, 1] if is_cox else copies.sum())


def compared_errors(objective: LocalObjective, figures: Uncertainty) -> UncertaintyResult:
    """Return the classical covariance, or a sandwich if the spec, groups or weights ask for it."""
    task = objective.task
    method = task.spec.uncertainty
    assert isinstance(method, StandardErrors)
    root = determined_root(objective, objective.information(False), "they have no standard errors")
    factor = _moves_of(objective, root)
    needs_sandwich = has_groups(task) or is_survey(task)
    covariance = method.covariance or ("sandwich" if needs_sandwich else "classical")
    assumption = ASSUMPTIONS[task.spec.loss.type]
    note = f"These standard errors hold if rows are independent, and {assumption}."
    freedom = None
    warnings = []
    if covariance == "sandwich":
        gradients = unit_gradients(task, objective.record, factor)[1]
        factor = symmetric_root(gradients.T @ gradients) @ factor
        note = "The sandwich holds for many independent rows."
    if has_groups(task):
        n_groups = len(gradients)
        if n_groups < 2:
            raise refusal(task, "All the rows are in one group. Name a column with more.", "group")
        note = f"The sandwich holds for many independent groups, of which there are {n_groups:,}."
        if method.covariance is None:
            freedom = [n_groups - 1.0]
            note += f" The intervals are Student's, on {n_groups - 1:,} degrees of freedom."
        if n_groups < _FEW_GROUPS:
            warnings.append(f"With {n_groups} groups the sandwich is too small. Use `bootstrap`.")
    if _n_informative(task) < _LEAST_PER_COEFFICIENT * root.shape[1]:
        what = "events" if task.spec.loss.type == "cox" else "rows"
        warnings.append(
            f"With under {_LEAST_PER_COEFFICIENT} {what} for each coefficient the fit is inflated, "
            "and its intervals may miss. Use fewer features."
        )
    posterior = GaussianPosterior(factor, np.zeros(factor.shape[1]), freedom=freedom)
    figures = replace(figures, covariance=covariance, notes=[note])
    return UncertaintyResult(PredictiveDistribution(posterior), figures, warnings)


def shrunken_entries(task: CompiledTask, record: ModelState) -> Mask | None:
    """Return, for each entry of a move, whether the loss alone would put it elsewhere.

    The result is None where that cannot be measured.
    """
    explicit = on_few_features(task)
    if task.spec.loss.type not in ASSUMPTIONS or explicit is None or has_custom(explicit.problem):
        return None
    if 2 * explicit.problem.width > _n_informative(task):
        return None
    objective = local_objective(task, record)
    moves = _moves_of(objective, inverse_root(objective, objective.information(False))[0])
    gradient, by_unit = unit_gradients(task, record, moves)
    contrasts = in_own_units(record, moves)
    variance = np.sum(contrasts * (by_unit.T @ by_unit @ contrasts), axis=0)
    return far_from_the_loss(gradient @ contrasts, variance)
