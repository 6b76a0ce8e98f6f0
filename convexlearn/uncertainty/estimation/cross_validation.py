"""The training rows' scores under cross-validation, whose residuals include the fit's own error."""

import math
from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.solve_run import model_state_of
from convexlearn.errors import ConvexLearnError
from convexlearn.families.compiling import recompiled
from convexlearn.solvers.budget import Budget
from convexlearn.spec.tuning import Tune
from convexlearn.tuning.folds import make_folds
from convexlearn.uncertainty.estimation.conformal import units_of
from convexlearn.uncertainty.estimation.noise import (
    DegreesOfFreedom,
)
from convexlearn.uncertainty.prediction.base import without_warnings

_LEAST_FOLDS = 5
# Further folds are fitted while they hold at most about this many rows in all.
_MOST_REFITTED_ROWS = 40_000


def _fold_count(task: CompiledTask, degrees: DegreesOfFreedom | None) -> int:
    """Return so many folds that each omits about a tenth of the residual degrees of freedom."""
    rows = task.training.table.n_rows
    if degrees is None:
        wanted = 10 if rows <= 1000 else _LEAST_FOLDS
    else:
        wanted = math.ceil(10 / max(1 - float(np.max(degrees.used / degrees.counts)), 1e-3))
    affordable = max(_MOST_REFITTED_ROWS // rows, _LEAST_FOLDS)
    return max(min(wanted, affordable, len(np.unique(units_of(task, task.training)))), 2)


def held_out_scores(
    task: CompiledTask, fitted_scores: Array, degrees: DegreesOfFreedom | None, budget: Budget
) -> Array:
    """Return each row's scores by a fit that left it out, or NaN where that fit failed."""
    scores = np.full(fitted_scores.shape, np.nan)
    tune = task.spec.tune or Tune(folds=_fold_count(task, degrees))
    budget.begin("cross-validation")
    for fold in make_folds(task, tune)[1]:
        parts = (task.training.take(rows) for rows in fold)
        try:
            with budget.nested():
                part = recompiled(
                    task,
                    task.spec,
                    *(replace(e, table=without_warnings(e.table), is_fold=True) for e in parts),
                )
                fit = model_state_of(part, part.solve(budget), budget, 0.0)
        except ConvexLearnError:
            continue
        if budget.spent and not np.isnan(scores).all():
            break
        test_scores = fit.scores_at(part.samples["test"].inputs, part.samples["test"].offset)
        # A fold that lacks a class has other outputs.
        if test_scores.shape[1:] == fitted_scores.shape[1:]:
            scores[fold.test] = test_scores
        budget.report(None)
    return scores
