"""Convergence diagnostics for Markov chains, whose draws have a row for each chain.

They are the rank-normalised split R-hat, and the effective sample size in the bulk and the tails
(Vehtari, Gelman, Simpson, Carpenter and Bürkner 2021).
"""

import math
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array


class Mixing(NamedTuple):
    """How well the chains of one quantity have mixed."""

    r_hat: float
    ess_bulk: float
    ess_tail: float


def mixing(draws: Array) -> Mixing:
    """Return the diagnostics of one quantity's draws, which are NaN if those never moved."""
    halves = _split(draws)
    ranked = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves)))
    tails = (_effective_size(1.0 * (halves <= end)) for end in np.quantile(draws, [0.05, 0.95]))
    with np.errstate(all="ignore"):
        r_hat = np.max([_r_hat(ranked), _r_hat(folded)])
        return Mixing(float(r_hat), _effective_size(ranked), float(np.min(list(tails))))


def _split(draws: Array) -> Array:
    """Return each chain's two halves as chains of their own."""
    half = draws.shape[1] // 2
    return np.vstack([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: Array) -> Array:
    from scipy.special import ndtri

    _, places, counts = np.unique(draws, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return ndtri((ranks - 3 / 8) / (draws.size + 1 / 4))[places].reshape(draws.shape)


def _r_hat(draws: Array) -> float:
    n = draws.shape[1]
    within = draws.var(axis=1, ddof=1).mean()
    return float(np.sqrt((n - 1) / n + draws.mean(axis=1).var(ddof=1) / within))


def _effective_size(draws: Array) -> float:
    """Return the effective sample size.

    Autocorrelations are summed in pairs, while those are positive and falling (Geyer 1992).
    """
    n = draws.shape[1]
    means = draws.mean(axis=1)
    power = np.abs(np.fft.rfft(draws - means[:, None], 2 * n)) ** 2
    covariances = np.fft.irfft(power.mean(axis=0))[:n] / n
    if not (variance := covariances[0] + means.var(ddof=1)) > 0:
        return math.nan
    rho = 1 - (covariances[0] * n / (n - 1) - covariances) / variance
    rho[0] = 1.0
    pairs = rho[: (n - 1) // 2 * 2].reshape(-1, 2).sum(axis=1)
    last = int(np.argmax(pairs <= 0)) if (pairs <= 0).any() else len(pairs) - 1
    time = 2 * np.minimum.accumulate(pairs[:last]).sum() - 1 + max(rho[2 * last], 0.0)
    return float(draws.size / max(time, 1 / math.log10(draws.size)))
