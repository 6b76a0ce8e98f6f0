"""A rough model of how the whitened errors vary, for the sandwich's small-sample corrections.

An entry's variance is a power of its weight, and for counts of its mean. The rows of a group also
share a random shift of their scores (Imbens and Kolesár 2016). The sandwich stays consistent if
this model is wrong.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, row_squares
from convexlearn.losses.likelihoods import PoissonLaw
from convexlearn.uncertainty.estimation.linearisation import Linearisation
from convexlearn.uncertainty.estimation.weights import kind_of_weights, likelihood_of

_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)
# The powers are chosen on at most about this many entries.
_MOST_JUDGED = 20_000


class WorkingModel(NamedTuple):
    """The variances that the errors are taken to have."""

    # For each entry: its own variance, and the standard deviation that its group's shift adds.
    variances: Array
    shifts: Array
    # For each pool: how much wider new rows scatter than the residuals do, and the degrees of
    # freedom of that scatter.
    inflation: Array
    freedom: Array


class _Shifts(NamedTuple):
    """The shift of each group's scores that fits its residuals best, for each output."""

    # The shift that each entry belongs to.
    codes: Indices
    values: Array
    # Each one's Σc, and the fraction of it that the fit leaves in the residuals.
    precisions: Array
    freedom: Array


def _shifts_of(linear: Linearisation) -> _Shifts:
    changes = (np.diff(linear.units) != 0) | (np.diff(linear.outputs) != 0)
    codes = np.append(0, np.cumsum(changes))
    precisions = np.bincount(codes, linear.loading**2).astype(float)
    values = np.bincount(codes, linear.loading * linear.residuals) / precisions
    explained = []
    for entries in linear.batches():
        starts = np.unique(codes[entries], return_index=True)[1]
        sums = np.add.reduceat(linear.loading[entries, None] * linear.whitened(entries), starts)
        explained.append(row_squares(sums))
    freedom = np.maximum(1 - np.concatenate(explained) / precisions, 0.0)
    return _Shifts(codes, values, precisions, freedom)


def _variances(linear: Linearisation, pool: Mask, residuals: Array, freedom: Array) -> Array:
    """Return the variances of a pool's entries, at the powers of highest Gaussian likelihood."""
    task = linear.objective.task
    log_weight = np.log(linear.weight[pool] / linear.copies[pool])
    log_mean = np.log(linear.loading[pool] ** 2 / linear.weight[pool])
    of_weight: tuple[float, ...] = _POWERS
    if kind_of_weights(task) == "precision":
        of_weight = (0.0,)
    elif kind_of_weights(task) is not None or (
        task.schema.classes and task.schema.kind != "shares"
    ):
        of_weight = (1.0,)
    of_mean = _POWERS if isinstance(likelihood_of(task), PoissonLaw) else (0.0,)
    squares = residuals**2 + 1e-300
    sample = slice(None, None, len(squares) // _MOST_JUDGED + 1)

    def logs(powers: tuple[float, float], entries: slice) -> Array:
        return powers[0] * log_weight[entries] + powers[1] * log_mean[entries]

    def cost(powers: tuple[float, float]) -> float:
        log_variances = logs(powers, sample)
        return float(
            freedom[sample] @ log_variances
            + freedom[sample].sum() * np.log(squares[sample] @ np.exp(-log_variances))
        )

    shape = np.exp(logs(min(product(of_weight, of_mean), key=cost), slice(None)))
    return shape * np.sum(squares / shape) / max(freedom.sum(), 1e-9)


def working_model(linear: Linearisation) -> WorkingModel:
    """Fit the working model to the residuals, one pool at a time."""
    variances, deviations = np.zeros((2, len(linear.rows)))
    shifts = _shifts_of(linear) if linear.has_groups else None
    inflations = []
    freedoms = []
    for index in range(linear.pools.max() + 1):
        pool = linear.pools == index
        residuals = linear.residuals[pool]
        entry_freedom = linear.residual_freedom[pool]
        of_entries = _variances(linear, pool, residuals, entry_freedom)
        between = 0.0
        freedom = float(entry_freedom.sum())
        if shifts is not None:
            of_entries, between, freedom = _with_shifts(linear, pool, shifts, of_entries)
        variances[pool] = of_entries
        deviations[pool] = np.sqrt(between) * linear.loading[pool]
        expected = np.sum(linear.copies[pool] + deviations[pool] ** 2 / of_entries)
        inflations.append(np.sqrt(expected / (np.sum(residuals**2 / of_entries) + 1e-300)))
        freedoms.append(max(freedom, 1.0))
    return WorkingModel(variances, deviations, np.array(inflations), np.array(freedoms))


def _with_shifts(
    linear: Linearisation, pool: Mask, shifts: _Shifts, variances: Array
) -> tuple[Array, float, float]:
    """Part a pool's variances into the entries' own and that of the groups' shifts, by moments.

    The third value is the degrees of freedom of their sum.
    """
    codes = shifts.codes[pool]
    loading = linear.loading[pool]
    groups = np.unique(codes)
    fraction = loading**2 / shifts.precisions[codes]
    within = np.maximum(linear.residual_freedom[pool] - fraction * shifts.freedom[codes], 0.0)
    across = float(shifts.freedom[groups].sum())
    # Groups of one row, or with a coefficient each, do not tell the two apart.
    if within.sum() < 1 or across < 0.5:
        return variances, 0.0, float(linear.residual_freedom[pool].sum())
    centred = linear.residuals[pool] - loading * shifts.values[codes]
    of_entries = _variances(linear, pool, centred, within)
    by_chance = np.sum(of_entries * fraction * shifts.freedom[codes] / shifts.precisions[codes])
    between = max(float(np.sum(shifts.values[groups] ** 2) - by_chance) / across, 0.0)
    ratio = between * float(np.median(loading**2 * linear.copies[pool] ** -1.0 / of_entries))
    correlation = ratio / (1 + ratio)
    return (
        of_entries,
        between,
        1 / (correlation**2 / across + (1 - correlation) ** 2 / within.sum()),
    )
