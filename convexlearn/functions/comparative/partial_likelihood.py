"""Minus Cox's log partial likelihood, less its infimum over all scores.

At a time with d events of total weight W, let R be the sum of weight·eᶻ over the risk set, and D
that over the events. Breslow's rule for ties gives W·log R, and Efron's gives

    (W/d)·Σ log(R − (l/d)·D),    for l from 0 to d − 1.

From these, Σ weight·z over the events is subtracted.
"""

from functools import partial

import numpy as np

from convexlearn.arrays import Array, Indices, ends_of
from convexlearn.functions.affine import Affine
from convexlearn.functions.comparative.base import Comparative
from convexlearn.functions.comparative.log_sums import GraphBuilder, LogSums
from convexlearn.functions.comparative.risk_sets import FollowUp, RiskSets
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.curvature import General, Local


class PartialLikelihood(Comparative):
    """Half the deviance of the partial likelihood, times `scale`. There must be an event."""

    needs = frozenset({"exponential"})
    attains_minimum = False

    def __init__(self, follow_up: FollowUp, weight: Array, is_efron: bool, scale: float) -> None:
        self.risk_sets = sets = RiskSets(follow_up)
        self.components = sets.components()
        self._scale = scale
        self._events = np.flatnonzero(follow_up.is_event)
        self._event_weights = scale * weight * follow_up.is_event
        event_times = sets.last[self._events]
        totals = np.bincount(event_times, weight[self._events])
        n_terms = np.bincount(event_times) if is_efron else np.ones(len(totals), np.intp)
        # Each time has one term, or one for each of its events if Efron's rule applies to them.
        self._first_terms = ends_of(n_terms)[:-1]
        times = np.arange(len(totals)).repeat(n_terms)
        remaining = 1 - (np.arange(len(times)) - self._first_terms[times]) / n_terms[times]
        coefficients = scale * (totals / n_terms)[times]
        graph = GraphBuilder(len(weight))
        terms = self._add_terms(graph, n_terms > 1, times, remaining)
        self._sums = LogSums(graph, weight, terms, coefficients)
        # The infimum is approached where each time's events share a score far above the others'.
        self.constant = float(coefficients @ np.log(remaining * totals[times]))

    def _add_terms(
        self, graph: GraphBuilder, is_tied: np.ndarray, times: Indices, remaining: Array
    ) -> Indices:
        """Add the sum of each term, in which the share `remaining` of tied events is at risk."""
        sets = self.risk_sets
        tied_events = self._events[is_tied[sets.last[self._events]]]
        last = sets.last.copy()
        last[tied_events] -= 1
        of_others = sets.add_sums(graph, last)[times]
        of_tied = np.full(len(is_tied), -1)
        of_tied[is_tied] = graph.add_nodes(int(is_tied.sum()))
        graph.join(of_tied[sets.last[tied_events]], tied_events)
        terms = of_others.copy()
        has_ties = is_tied[times]
        terms[has_ties] = graph.add_nodes(int(has_ties.sum()))
        graph.join(terms[has_ties], of_tied[times[has_ties]], remaining[has_ties])
        has_both = has_ties & (of_others >= 0)
        graph.join(terms[has_both], of_others[has_both])
        return terms

    def _value(self, z: Array, logs: Array) -> float:
        value = float(self._sums.coefficients @ logs - self._event_weights @ z) - self.constant
        return max(value, 0.0) if np.isfinite(value) else np.inf

    def value(self, z: Array) -> float:
        return self._value(z, self._sums.at(z).logs)

    def local(self, z: Array) -> Local:
        logs, _, shares = self._sums.at(z)
        expected = self._sums.slope(shares)
        times = partial(self._sums.curvature_times, shares, expected)
        slope = expected - self._event_weights
        return Local(self._value(z, logs), slope, partial(General, times, expected))

    def log_hazards(self, z: Array) -> Array:
        """Return the logarithm of the baseline hazard's jump at each time, for a score of zero."""
        of_terms = np.log(self._sums.coefficients / self._scale) - self._sums.at(z).logs
        return np.logaddexp.reduceat(of_terms, self._first_terms)

    def misordered(self, change: Array) -> tuple[Indices, Indices]:
        by_time = self._sums.highest_leaves(change)[self._first_terms]
        highest = by_time[self.risk_sets.last[self._events]]
        lags = change[self._events] < change[highest]
        return self._events[lags], highest[lags]

    def describe(self, form: ConicForm, z: Affine) -> None:
        self._sums.describe(form, z)
        form.add_linear(-(z * self._event_weights).sum() - self.constant)
