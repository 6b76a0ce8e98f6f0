"""Whether a model's uncertainty moves its point predictions as the spec's method does.

No certificate speaks of a posterior. So where the method moves predictions at all, it is run again
at the model's certified coefficients, and the predictions for the training rows are compared.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.solve_run import solve_conditions
from convexlearn.data import Table
from convexlearn.model.comparison import ROUNDING, agree
from convexlearn.model.state import ModelState
from convexlearn.solvers.budget import Budget
from convexlearn.uncertainty.estimation.stages import estimate_at_fit
from convexlearn.uncertainty.prediction.base import uncertainty_model_of
from convexlearn.uncertainty.prediction.coefficient_posterior import GaussianPosterior

# The methods whose predictions are averages over a posterior.
_AVERAGING = ("laplace", "mcmc", "gaussian_process")
# Two runs of a sampler may differ by this many standard errors of their difference.
_STANDARD_ERRORS = 6.0


def has_same_posterior(model: ModelState, task: CompiledTask) -> bool:
    """Return whether the model predicts as it would with the uncertainty that the task asks for."""
    method = task.spec.uncertainty
    saved = uncertainty_model_of(model)
    moves_predictions = saved is not None and saved.changes_predictions
    if method is None or not (method.type in _AVERAGING or getattr(method, "predictor", None)):
        return not moves_predictions
    plain = replace(model.with_predictor(spec=task.spec), uncertainty_model=None)
    budget = Budget()
    with solve_conditions(None, budget, keep_after=np.inf):
        estimate = estimate_at_fit(task, plain, budget)
    if estimate is None or moves_predictions != estimate.uncertainty_model.changes_predictions:
        return False
    if saved is None or not moves_predictions:
        return True
    recomputed = estimate.uncertainty_model
    posterior = recomputed.posterior
    if type(saved.posterior) is not type(posterior):
        return False
    if isinstance(saved.posterior, GaussianPosterior) and isinstance(posterior, GaussianPosterior):
        # Where features outnumber rows, a shift need not show on these rows.
        if not agree(saved.posterior.shift, posterior.shift):
            return False
        if _have_same_covariance(saved.posterior, posterior):
            return True
    expected = replace(plain, uncertainty_model=recomputed)
    table = task.training.table
    scores = expected.scores_at(expected.inputs(table), task.training.offsets())
    averages = _averages(expected, table, scores)
    slack = ROUNDING * (np.abs(averages) + np.ptp(averages))
    if (sampling := estimate.figures.sampling) is not None:
        # On another machine a chain takes another course, with the same distribution.
        mean = recomputed.forecast(expected, table, scores, estimate.figures.level).mean
        assert mean is not None and mean.std is not None
        error = mean.std.reshape(len(scores), -1) * np.sqrt(2 / (sampling.ess_bulk or 1.0))
        slack = slack + _STANDARD_ERRORS * error
    return bool(np.all(np.abs(_averages(model, table, scores) - averages) <= slack))


def _averages(model: ModelState, table: Table, scores: Array) -> Array:
    """Return a row of probabilities for each training row, or else of predictions."""
    predictions, probabilities = model.decode(table, scores)
    return np.reshape(predictions if probabilities is None else probabilities, (len(scores), -1))


def _have_same_covariance(saved: GaussianPosterior, expected: GaussianPosterior) -> bool:
    """Return whether two posteriors of written-out coefficients have the same covariance.

    Averages over draws depend on which root of it was kept, and that may vary by machine.
    """
    if saved.basis is not None or expected.basis is not None:
        return False
    covariance = expected.factor.T @ expected.factor
    error = np.abs(saved.factor.T @ saved.factor - covariance)
    deviations = np.sqrt(covariance.diagonal())
    return bool(np.all(error <= ROUNDING * np.outer(deviations, deviations)))
