"""The search for the highest marginal likelihood.

That has several local maxima, and wide plateaus on which the model takes all for noise. So L-BFGS
climbs from the spec's values, and then from the best points of scans along the parameters' grids.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.kernels.numeric import PeriodicKernel
from convexlearn.solvers.budget import Budget
from convexlearn.spec.yaml_text import Key
from convexlearn.uncertainty.estimation.marginal_likelihood import MarginalLikelihood, OnKernel
from convexlearn.uncertainty.estimation.search_space import (
    Values,
    balanced_scales,
    kernel_at,
    kernel_parameters,
    length_grids,
    likely_periods,
    troughs,
)

# A climb takes no parameter further than this factor from where it starts.
_LARGEST_FACTOR = 1e6
# Strengths to try, as multiples of those at which signal and noise are alike: the first where they
# are scanned themselves, and the second at each point of a kernel's scan.
_STRENGTHS = np.geomspace(1e-6, 1e4, 11)
_FEW_STRENGTHS = (1e-8, 1e-6, 1e-4, 1e-2, 1.0)
# A kernel is scanned on at most so many rows.
_MOST_SCANNED = 800
# A climb ends where each parameter is within this fraction of its value at a known maximum.
_NEAR = 0.1
# Log likelihoods that differ by less than this are a tie, which the earlier one wins.
_TIE = 0.01
# A climb also ends when so many steps in a row gain no more than a tie, as they do along a ridge.
_PATIENCE = 12
# Up to so many points of a scan are climbed, if their log likelihoods are within this of its best.
_MOST_CLIMBS = 3
_LARGEST_SHORTFALL = 20.0
_MOST_ROUNDS = 3


class Maximum(NamedTuple):
    """A local maximum of the marginal likelihood."""

    # The negative log marginal likelihood.
    cost: float
    values: Values
    # The parameters that went as far as they may.
    at_limit: Sequence[Key] = ()


class _ClimbEnds(Exception):
    """The time is up, or the climb has stalled or reached a known maximum."""


class _Search:
    """The best maximum so far, and the ways to a better one.

    Without `noise`, the noise is at its likeliest throughout.
    """

    def __init__(
        self, evidence: MarginalLikelihood, start: Values, noise: Array | None, budget: Budget
    ) -> None:
        self.evidence = evidence
        self.noise = noise
        self.budget = budget
        self.best = Maximum(np.inf, start)
        self.maxima: list[Array] = []

    def _cost(self, values: Values, with_slopes: bool = False) -> tuple[float, Array]:
        """Return the cost, which is infinite where the posterior is singular, and its slopes."""
        evidence = self.evidence
        slopes = np.zeros(len(values))
        try:
            with np.errstate(all="ignore"):
                terms = evidence.terms(values)
                noise = evidence.likeliest_noise(terms) if self.noise is None else self.noise
                cost = evidence.cost(terms, noise)
                if with_slopes:
                    slopes = evidence.slopes(values, noise)
        except np.linalg.LinAlgError:
            cost = np.inf
        self.budget.report(None)
        return (cost, slopes) if np.isfinite([cost, *slopes]).all() else (np.inf, 0 * slopes)

    def climb(self, start: Values) -> None:
        """Run L-BFGS on the logarithms, and keep the result if it is the best so far."""
        from scipy.optimize import minimize

        keys = list(self.best.values)
        size = float(self.evidence.counts.sum())
        first = np.log([start[key] for key in keys])
        lowest = np.inf
        best_logs = first
        history: list[float] = []

        def cost(logs: Array) -> tuple[float, Array]:
            nonlocal lowest, best_logs
            if self.budget.spent or any(
                np.abs(logs - known).max() < _NEAR for known in self.maxima
            ):
                raise _ClimbEnds
            value, slopes = self._cost(dict(zip(keys, np.exp(logs).tolist(), strict=True)), True)
            if value < lowest:
                lowest = value
                best_logs = logs.copy()
            history.append(lowest)
            is_stalled = len(history) > _PATIENCE and history[-_PATIENCE] < lowest + _TIE
            if np.isinf(lowest) or is_stalled:
                raise _ClimbEnds
            if value < np.inf:
                return value / size, slopes / size
            return lowest / size + 10, 0 * logs

        options: Any = {"maxiter": 200, "ftol": 1e-11, "gtol": 1e-7}
        limits = [
            (each - np.log(_LARGEST_FACTOR), each + np.log(_LARGEST_FACTOR)) for each in first
        ]
        with suppress(_ClimbEnds):
            minimize(cost, first, method="L-BFGS-B", jac=True, bounds=limits, options=options)
        if np.isfinite(lowest):
            self.maxima.append(best_logs)
        if lowest < self.best.cost - _TIE:
            is_at_limit = np.abs(best_logs - first) > np.log(_LARGEST_FACTOR) - 1e-3
            at_limit = [key for key, is_far in zip(keys, is_at_limit, strict=True) if is_far]
            values = dict(zip(keys, np.exp(best_logs).tolist(), strict=True))
            self.best = Maximum(lowest, values, at_limit)

    def _scan(self, scan: list[list[Values]], is_ordered: bool = True) -> None:
        """Climb from the best points of a scan, each of which has some variants.

        Neighbours in an ordered scan lead to the same maximum, so only its troughs count.
        """
        points = []
        for variants in scan:
            if self.budget.spent:
                return
            costs = [self._cost(each)[0] for each in variants]
            points.append(Maximum(min(costs), variants[int(np.argmin(costs))]))
        lowest = np.array([each.cost for each in points])
        places = troughs(lowest) if is_ordered else np.argsort(lowest).tolist()
        for place in places[:_MOST_CLIMBS]:
            if points[place].cost <= points[places[0]].cost + _LARGEST_SHORTFALL:
                self.climb(points[place].values)

    def _variants(self, changes: Values) -> list[Values]:
        """Return the best values with these changes to the kernel, at a few strengths."""
        evidence = self.evidence
        values = self.best.values | changes
        assert isinstance(evidence, OnKernel)
        values |= balanced_scales(kernel_at(evidence.kernel, values), evidence.points)
        strengths = evidence.even_strengths(values)
        if not strengths.keys() <= values.keys():
            return [values]
        return [values | _times(strengths, factor) for factor in _FEW_STRENGTHS]

    def _strength_scans(self) -> Iterator[list[list[Values]]]:
        """Yield a scan of all the strengths together, and then one of each."""
        even = self.evidence.even_strengths(self.best.values)
        even = {key: value for key, value in even.items() if key in self.best.values}
        groups = [even] if even else []
        if len(even) > 1:
            groups += [{key: value} for key, value in even.items()]
        for group in groups:
            yield [[self.best.values | _times(group, factor)] for factor in _STRENGTHS.tolist()]

    def _length_scans(self, grids: dict[Key, Array]) -> Iterator[list[list[Values]]]:
        """Yield a scan of all the lengths together, and then one of each."""
        groups = [grids] if grids else []
        if len(grids) > 1:
            groups += [{key: grid} for key, grid in grids.items()]
        for group in groups:
            fractions = np.linspace(0, 1, max(map(len, group.values())))
            yield [
                self._variants(
                    {
                        key: values[round(fraction * (len(values) - 1))]
                        for key, values in group.items()
                    }
                )
                for fraction in fractions
            ]

    def _period_scans(
        self, evidence: OnKernel, grids: dict[Key, Array]
    ) -> Iterator[list[list[Values]]]:
        """Yield a scan of each period."""
        for key, _, leaf in kernel_parameters(evidence.kernel):
            if key[-1] == "period":
                assert isinstance(leaf, PeriodicKernel)
                periods = likely_periods(leaf, evidence.points, evidence.detrended(leaf))
                moderate = {(*key[:-1], "length_scale"): 1.0}
                # A rough neighbour may have taken up the cycle, or damp it in a product.
                smooth = {other: grid[0] for other, grid in grids.items()} | moderate
                yield [
                    self._variants(moderate | {key: each}) + self._variants(smooth | {key: each})
                    for each in periods.tolist()
                ]

    def explore(self) -> None:
        """Run each scan in turn from the best point so far, until a round finds none better."""
        evidence = self.evidence
        kernel_keys = [key for key in self.best.values if key[0] == "kernel"]
        for _ in range(_MOST_ROUNDS if len(self.best.values) > 2 else 1):
            before = self.best.cost
            if kernel_keys and isinstance(evidence, OnKernel):
                grids = length_grids(evidence.kernel, evidence.points)
                for scan in self._length_scans(grids):
                    self._scan(scan)
                for scan in self._period_scans(evidence, grids):
                    self._scan(scan, is_ordered=False)
            for scan in self._strength_scans():
                self._scan(scan)
            if not self.best.cost < before - 1:
                return


def _times(values: Values, factor: float) -> Values:
    return {key: value * factor for key, value in values.items()}


def search(
    evidence: MarginalLikelihood, start: Values, noise: Array | None, budget: Budget
) -> Maximum:
    """Return the best maximum found over the parameters in `start`."""
    budget.begin("marginal likelihood")
    on_all_rows = on_sample = _Search(evidence, start, noise, budget)
    if isinstance(evidence, OnKernel) and len(evidence.points) > _MOST_SCANNED:
        on_sample = _Search(evidence.thinned(_MOST_SCANNED), start, noise, budget)
    on_sample.climb(start)
    on_sample.explore()
    if on_sample is not on_all_rows:
        on_all_rows.climb(on_sample.best.values)
        on_all_rows.climb(start)
    return on_all_rows.best if np.isfinite(on_all_rows.best.cost) else on_sample.best
