"""Each row's part of the gradient of a Cox or an ordinal loss, which a sandwich is made of.

An ordinal loss is a sum over rows once its thresholds are parameters. A partial likelihood is not,
and a row's part is then its score residual (Lin and Wei 1989): its weight times the gradient's
derivative in that weight.
"""

from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.functions.comparative.partial_likelihood import PartialLikelihood
from convexlearn.functions.comparative.risk_sets import FollowUp
from convexlearn.functions.smooth import sigmoid
from convexlearn.model.nuisance import Thresholds
from convexlearn.model.state import ModelState
from convexlearn.uncertainty.estimation.result import refusal, training_scores
from convexlearn.uncertainty.estimation.weights import copies_of, likelihood_weights

# The rows' parts are formed about this many numbers at a time.
_BATCH = 2_000_000
# The units' gradients are held about this many times over.
_COPIES = 2

# From the changes of the scores and of the thresholds, each with a row for each move, to the rows'
# parts of the derivative along each move.
_RowSlopes = Callable[[Array, Array], Array]


def unit_gradients(task: CompiledTask, record: ModelState, moves: Array) -> tuple[Array, Array]:
    """Return the derivatives of minus the log likelihood along each move, in two forms.

    The first is their sum. The second has a row for each row or group, and its Gram matrix is
    their variance.
    """
    from scipy import sparse

    rows = task.samples["train"]
    n_rows = len(rows.weight)
    if (groups := task.training.groups) is None:
        summing = sparse.diags_array(1 / np.sqrt(copies_of(task)))
    else:
        summing = sparse.csr_array((np.ones(n_rows), (groups.levels().codes, np.arange(n_rows))))
    if (needed := 8e-9 * _COPIES * summing.shape[0] * len(moves)) > task.spec.solve.memory:
        message = f"The sandwich would take {needed:,.3g} GB. Raise `solve.memory`."
        raise refusal(task, message)
    row_slopes = _row_slopes(task, record)
    end = 1 + len(task.features.names)
    sums = np.empty(len(moves))
    by_unit = np.empty((summing.shape[0], len(moves)))
    step = max(_BATCH // n_rows, 1)
    for start in range(0, len(moves), step):
        some = slice(start, start + step)
        changes = (rows.inputs.matrix @ moves[some, 1:end].T).T
        slopes = row_slopes(changes, moves[some, end:])
        sums[some] = slopes.sum(axis=1)
        by_unit[:, some] = summing @ slopes.T
    return sums, by_unit


def _row_slopes(task: CompiledTask, record: ModelState) -> _RowSlopes:
    y = task.samples["train"].y
    weight = likelihood_weights(task)
    scores = training_scores(task, record)
    if isinstance(thresholds := record.predictor.nuisance, Thresholds):
        return _ordinal_slopes(thresholds.edges(), y, weight, scores)
    return _score_residuals(FollowUp.of(y), vars(task.spec.loss)["ties"] == "efron", weight, scores)


def _ordinal_slopes(edges: Array, y: Array, weight: Array, scores: Array) -> _RowSlopes:
    """A row's loss depends on the distances from its score to the thresholds on either side."""
    levels = y.astype(np.intp)
    of_gap = 1 / np.expm1(np.diff(edges))[levels]
    in_lower = weight * (sigmoid(edges[levels] - scores) + of_gap)
    in_upper = -weight * (sigmoid(scores - edges[levels + 1]) + of_gap)

    def slopes(changes: Array, of_thresholds: Array) -> Array:
        of_edges = np.pad(of_thresholds, [(0, 0), (1, 1)])
        below = in_lower * (of_edges[:, levels] - changes)
        return below + in_upper * (of_edges[:, levels + 1] - changes)

    return slopes


def _score_residuals(
    follow_up: FollowUp, is_efron: bool, weight: Array, scores: Array
) -> _RowSlopes:
    """A row's residual is its part of the curvature, less any event's distance from a mean.

    That is the mean over the event's risk set, in which rows count by weight·exp(score). Under
    Efron's rule it is averaged over the sets that the tied events leave one by one.
    """
    curvature = PartialLikelihood(follow_up, weight, is_efron, 1.0).local(scores).curvature()
    # Its hazards are the events' weight over the sum of the risk set.
    breslow = PartialLikelihood(follow_up, weight, False, 1.0)
    log_hazards = breslow.log_hazards(scores)
    events = np.flatnonzero(follow_up.is_event)
    times = breslow.risk_sets.last[events]
    n_tied = np.bincount(times)
    shares = weight[events] * np.exp(scores[events] + log_hazards[times])
    shares /= np.bincount(times, weight[events])[times]
    # Each event stands for one of its time's sets, which this fraction of the events has left.
    gone = np.zeros(len(events))
    if is_efron:
        order = np.argsort(times, kind="stable")
        gone[order] = np.arange(len(events)) - (np.cumsum(n_tied) - n_tied).repeat(n_tied)
        gone /= n_tied[times]
    remaining = 1 - gone * np.bincount(times, shares)[times]

    def means_at_events(change: Array) -> Array:
        # The mean of positive values is the ratio of two sums over the risk set.
        shift = change.min() - (np.ptp(change) or 1.0)
        ratios = np.exp(log_hazards - breslow.log_hazards(scores + np.log(change - shift)))
        of_events = np.bincount(times, shares * change[events])
        of_sets = ((ratios + shift)[times] - gone * of_events[times]) / remaining
        return (np.bincount(times, of_sets) / n_tied)[times]

    def slopes(changes: Array, _: Array) -> Array:
        changes = np.ascontiguousarray(changes - changes.mean(axis=1, keepdims=True))
        residuals = curvature.times(changes)
        for residual, change in zip(residuals, changes, strict=True):
            residual[events] -= weight[events] * (change[events] - means_at_events(change))
        return residuals

    return slopes
