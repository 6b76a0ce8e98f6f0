"""The log likelihood, from the deviance and a few sums over the targets, as R's `logLik` has it.

It is that of the saturated model, which predicts every target exactly, less half the deviance. A
dispersion is estimated from the deviance of the same rows. Weights are precisions for a Gaussian,
numbers of trials for shares, and otherwise frequencies.
"""

import math
from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.smooth import xlogx
from convexlearn.losses.likelihoods import GammaLaw, Gaussian, Likelihood, PoissonLaw
from convexlearn.model.schema import OutputSchema

# A share times its trials is a count if it is this near to one. Files round their shares.
_COUNT_ROUNDING = 0.01
# Counts up to this are tallied without a sort.
_LARGEST_TALLIED = 100_000


def has_log_likelihood(law: Likelihood, schema: OutputSchema) -> bool:
    """Return whether the density is known in closed form.

    Tweedie's is not, and the shares of many classes are no outcome of a categorical law.
    """
    is_known = law.of_classes or isinstance(law, Gaussian | GammaLaw | PoissonLaw)
    return is_known and schema.kind != "shares"


def target_sums(law: Likelihood, y: Array, weight: Array) -> Array:
    """Return the number of observations, and the part of the log likelihood that the targets fix.

    Both add up over sets of rows. The second is NaN where the law cannot give such targets.
    """
    if isinstance(law, Gaussian):
        return np.array([len(y), np.log(weight).sum() / 2])
    if isinstance(law, GammaLaw):
        fixed = -float(weight @ np.log(y))
    elif isinstance(law, PoissonLaw):
        fixed = _sum_over_counts(_saturated_count(getattr(law, "excess", 0.0)), y, weight)
    else:
        low = getattr(law, "low", 0.0)
        fixed = _saturated_shares((y - low) / (1 - low), weight)
    return np.array([weight.sum(), fixed])


def log_likelihood(law: Likelihood, deviance: float, sums: Array) -> float:
    """Return the log likelihood of rows with this deviance and these `target_sums`."""
    n, fixed = sums
    if isinstance(law, Gaussian):
        return float(fixed - n / 2 * (np.log(2 * np.pi * deviance / n) + 1))
    if isinstance(law, GammaLaw):
        if not 0 < deviance < math.inf:
            return math.nan
        shape = n / deviance
        return float(fixed + n * (_stirling_remainder(shape) - 0.5))
    return float(fixed - deviance / 2)


def _stirling_remainder(a: float) -> float:
    """Return a·log a − a − log Γ(a). For a large a those terms cancel, and a series is better."""
    if a > 1e4:
        return math.log(a / (2 * math.pi)) / 2 - 1 / (12 * a)
    return a * math.log(a) - a - math.lgamma(a)


def _saturated_count(excess: float) -> Callable[[float], float]:
    """Return the log probability of a positive count at its own mean μ, as a function of it.

    The variance is μ + excess·μ², so the excess is 1/θ for a negative binomial, and else zero.
    """

    def of_count(y: float) -> float:
        poisson = _stirling_remainder(y) - math.log(y)
        if not excess:
            return poisson
        return poisson + _stirling_remainder(1 / excess) - _stirling_remainder(1 / excess + y)

    return of_count


def _sum_over_counts(of_count: Callable[[float], float], y: Array, weight: Array) -> float:
    """Return the weighted sum of a function over the positive counts, or NaN if any is not whole.

    The function is called once for each distinct count.
    """
    if (np.rint(y) != y).any():
        return math.nan
    if y.max(initial=0) <= _LARGEST_TALLIED:
        totals = np.bincount(y.astype(np.intp), weight)
        counts = np.flatnonzero(totals)
        totals = totals[counts]
    else:
        counts, codes = np.unique(y, return_inverse=True)
        totals = np.bincount(codes, weight)
    pairs = zip(counts.tolist(), totals.tolist(), strict=True)
    return math.fsum(total * of_count(count) for count, total in pairs if count)


def _saturated_shares(shares: Array, trials: Array) -> float:
    """Return the binomial log probability of each row's successes at its own share, in all."""
    is_mixed = (shares > 0) & (shares < 1)
    shares = np.array([shares[is_mixed], 1 - shares[is_mixed]])
    trials = trials[is_mixed]
    counts = np.rint(shares * trials)
    if np.abs(shares * trials - counts).max(initial=0.0) > _COUNT_ROUNDING:
        return math.nan

    def log_factorials(values: Array) -> float:
        return _sum_over_counts(lambda k: math.lgamma(k + 1), values, np.ones(len(values)))

    arrangements = log_factorials(counts.sum(axis=0)) - log_factorials(counts.ravel())
    return arrangements + float(xlogx(shares).sum(axis=0) @ trials)
