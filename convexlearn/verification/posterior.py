"""Whether a model's uncertainty moves its point predictions as the spec's method does.

No certificate speaks of a posterior. So where the method moves predictions at all, it is run again
at the model's certified coefficients, and the predictions for the training rows are compared.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.solving import solving
from convexlearn.model.state import ModelState
from convexlearn.solvers.budget import Budget
from convexlearn.uncertainty.estimation.stages import found_at
from convexlearn.uncertainty.prediction.spread import Ellipsoid
from convexlearn.verification.predictions import ROUNDING, agree

# The methods whose predictions are averages over a posterior.
_AVERAGING = ("laplace", "mcmc", "gaussian_process")
# Two runs of a sampler may differ by this many standard errors of their difference.
_STANDARD_ERRORS = 6.0


def has_its_posterior(model: ModelState, task: CompiledTask) -> bool:
    method = task.spec.uncertainty
    is_moved = model.belief is not None and model.belief.moves_predictions
    if method is None or not (method.type in _AVERAGING or getattr(method, "predictor", None)):
        return not is_moved
    expected = replace(model, spec=task.spec, belief=None)
    budget = Budget()
    with solving(None, budget, keep_after=np.inf):
        found = found_at(task, expected, budget)
    if found is None or is_moved != found.belief.moves_predictions:
        return False
    if model.belief is None or not is_moved:
        return True
    expected = replace(expected, belief=found.belief)
    table = task.training.table
    own = model.belief.spread
    spread = found.belief.spread
    if type(own) is not type(spread):
        return False
    if isinstance(own, Ellipsoid) and isinstance(spread, Ellipsoid):
        # Where features outnumber rows, a shift need not show on these rows.
        if not agree(own.shift, spread.shift):
            return False
        if _have_same_covariance(own, spread):
            return True
    scores = expected.scores_at(expected.inputs(table), task.training.offsets())
    ours, theirs = (_averages(each, task, scores) for each in (model, expected))
    room = ROUNDING * (np.abs(theirs) + np.ptp(theirs))
    if (run := found.figures.sampling) is not None:
        # On another machine a chain takes another course, with the same distribution.
        mean = found.belief.forecast(expected, table, scores, found.figures.level).mean
        assert mean is not None and mean.std is not None
        error = mean.std.reshape(len(scores), -1) * np.sqrt(2 / (run.ess_bulk or 1.0))
        room = room + _STANDARD_ERRORS * error
    return bool(np.all(np.abs(ours - theirs) <= room))


def _averages(record: ModelState, task: CompiledTask, scores: Array) -> Array:
    """Return a row of probabilities for each training row, or else of predictions."""
    predictions, chances = record.decode(task.training.table, scores)
    return np.reshape(predictions if chances is None else chances, (len(scores), -1))


def _have_same_covariance(ours: Ellipsoid, theirs: Ellipsoid) -> bool:
    """Averages over draws depend on which root of it was kept, and that may vary by machine."""
    if ours.basis is not None or theirs.basis is not None:
        return False
    own, expected = (each.factor.T @ each.factor for each in (ours, theirs))
    deviations = np.sqrt(expected.diagonal())
    return bool(np.all(np.abs(own - expected) <= ROUNDING * np.outer(deviations, deviations)))
