"""Whether a model's uncertainty moves its point predictions as the spec's method does.

No certificate speaks of a posterior. So where the method moves predictions at all, it is run again
at the model's certified coefficients, and the predictions for the training rows are compared.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.solve_run import solve_conditions
from convexlearn.model.state import ModelState
from convexlearn.solvers.budget import Budget
from convexlearn.uncertainty.estimation.stages import estimate_at_fit
from convexlearn.uncertainty.prediction.coefficient_posterior import GaussianPosterior
from convexlearn.verification.differences import ROUNDING, agree

# The methods whose predictions are averages over a posterior.
_AVERAGING = ("laplace", "mcmc", "gaussian_process")
# Two runs of a sampler may differ by this many standard errors of their difference.
_STANDARD_ERRORS = 6.0


def has_its_posterior(model: ModelState, task: CompiledTask) -> bool:
    method = task.spec.uncertainty
    is_moved = model.uncertainty_model is not None and model.uncertainty_model.changes_predictions
    if method is None or not (method.type in _AVERAGING or getattr(method, "predictor", None)):
        return not is_moved
    expected = replace(model, spec=task.spec, uncertainty_model=None)
    budget = Budget()
    with solve_conditions(None, budget, keep_after=np.inf):
        found = estimate_at_fit(task, expected, budget)
    if found is None or is_moved != found.uncertainty_model.changes_predictions:
        return False
    if model.uncertainty_model is None or not is_moved:
        return True
    expected = replace(expected, uncertainty_model=found.uncertainty_model)
    table = task.training.table
    own = model.uncertainty_model.posterior
    posterior = found.uncertainty_model.posterior
    if type(own) is not type(posterior):
        return False
    if isinstance(own, GaussianPosterior) and isinstance(posterior, GaussianPosterior):
        # Where features outnumber rows, a shift need not show on these rows.
        if not agree(own.shift, posterior.shift):
            return False
        if _have_same_covariance(own, posterior):
            return True
    scores = expected.scores_at(expected.inputs(table), task.training.offsets())
    ours, theirs = (_averages(each, task, scores) for each in (model, expected))
    room = ROUNDING * (np.abs(theirs) + np.ptp(theirs))
    if (run := found.figures.sampling) is not None:
        # On another machine a chain takes another course, with the same distribution.
        mean = found.uncertainty_model.forecast(expected, table, scores, found.figures.level).mean
        assert mean is not None and mean.std is not None
        error = mean.std.reshape(len(scores), -1) * np.sqrt(2 / (run.ess_bulk or 1.0))
        room = room + _STANDARD_ERRORS * error
    return bool(np.all(np.abs(ours - theirs) <= room))


def _averages(record: ModelState, task: CompiledTask, scores: Array) -> Array:
    """Return a row of probabilities for each training row, or else of predictions."""
    predictions, chances = record.decode(task.training.table, scores)
    return np.reshape(predictions if chances is None else chances, (len(scores), -1))


def _have_same_covariance(ours: GaussianPosterior, theirs: GaussianPosterior) -> bool:
    """Averages over draws depend on which root of it was kept, and that may vary by machine."""
    if ours.basis is not None or theirs.basis is not None:
        return False
    own, expected = (each.factor.T @ each.factor for each in (ours, theirs))
    deviations = np.sqrt(expected.diagonal())
    return bool(np.all(np.abs(own - expected) <= ROUNDING * np.outer(deviations, deviations)))
