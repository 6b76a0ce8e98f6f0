"""Threshold features. Once each input is sorted, all their edges are one cumulative sum."""

from typing import Any, Literal

import numpy as np

from convexlearn.arrays import Array, Indices, dense
from convexlearn.expansions.base import (
    BoostedExpansion,
    Feature,
    FitContext,
    Learner,
    Pieces,
    State,
    short_numbers,
)
from convexlearn.kernels.distances import exact_distances
from convexlearn.kernels.pairs import Pairs, RowIndex


class Stumps(BoostedExpansion):
    """+1 above a threshold and −1 below it, for every input and every midpoint between its
    training values. `rounds` stops boosting early."""

    type: Literal["stumps"] = "stumps"
    positional = ("rounds",)

    def learner(self, X: Any, context: FitContext) -> "AllStumps":
        context.reserve(3 * X.shape[1])
        return AllStumps(dense(X))

    def fit(self, X: Any, context: FitContext) -> State:
        stumps = self.learner(X, context)
        context.reserve(len(stumps.inputs))
        return stumps.state(np.arange(len(stumps.inputs)))

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        features = []
        for j, span in _by_input(state):
            texts = short_numbers(state["thresholds"][span].tolist())
            features += [Feature(f"{inputs[j].name}>{text}", inputs[j].sources) for text in texts]
        return features

    def apply(self, X: Any, state: State) -> Array:
        return _signs(dense(X), state["inputs"].astype(np.intp), state["thresholds"])

    def times(self, X: Any, state: State, coef: Array) -> Array:
        scores = np.zeros((X.shape[0], *coef.shape[1:]))
        for j, span in _by_input(state):
            passed = np.searchsorted(state["thresholds"][span], dense(X[:, [j]])[:, 0])
            sums = np.cumsum(np.concatenate([np.zeros_like(coef[:1]), coef[span]]), axis=0)
            scores += 2 * sums[passed] - sums[-1]
        return scores

    def pieces(self, state: State, index: int) -> Pieces:
        return Pieces(state["thresholds"][state["inputs"] == index], 0)


def _by_input(state: State) -> list[tuple[int, slice]]:
    """Return each input that has stumps, with the span of its stumps."""
    inputs, starts, counts = np.unique(state["inputs"], return_index=True, return_counts=True)
    return [(int(j), slice(a, a + m)) for j, a, m in zip(inputs, starts, counts, strict=True)]


def _signs(X: Array, inputs: Indices, thresholds: Array) -> Array:
    return np.where(X[:, inputs] > thresholds, 1.0, -1.0)


def midpoints(below: Array, above: Array) -> Array:
    """Return thresholds that part each value below from the one above.

    Between neighbouring floats the midpoint may round up, and the lower value is then taken.
    """
    middle = below / 2 + above / 2
    return np.where(middle < above, middle, below)


class AllStumps(Learner):
    """All the stumps of the training rows, ordered by input and then by threshold."""

    is_exact = True

    def __init__(self, X: Array) -> None:
        self.X = X
        self._order = np.argsort(X.T, axis=1, kind="stable")
        ordered = np.take_along_axis(X.T, self._order, axis=1)
        self.inputs, self._last = np.nonzero(np.diff(ordered, axis=1))
        below = ordered[self.inputs, self._last]
        above = ordered[self.inputs, self._last + 1]
        self.thresholds = midpoints(below, above)

    @property
    def count(self) -> int:
        return len(self.inputs)

    def edges(self, G: Array) -> Array:
        below = [np.cumsum(g[self._order], axis=1)[self.inputs, self._last] for g in G.T]
        return G.sum(axis=0) - 2 * np.column_stack(below)

    def columns(self, chosen: Indices) -> Array:
        return _signs(self.X, self.inputs[chosen], self.thresholds[chosen])

    def state(self, chosen: Indices) -> State:
        return {"inputs": self.inputs[chosen] * 1.0, "thresholds": self.thresholds[chosen]}

    def promising(self, sizes: Array) -> Array:
        from scipy.ndimage import maximum_filter1d

        # Neighbouring thresholds are nearly the same feature.
        best = np.zeros_like(sizes)
        for _, span in _by_input({"inputs": self.inputs}):
            # The window is about a twentieth of the input's stumps, odd, and at least three.
            window = (span.stop - span.start) // 20 | 3
            best[span] = maximum_filter1d(sizes[span], window)
        return sizes * (sizes == best)

    def pairs(self) -> Pairs:
        return _StumpPairs(self)


class _StumpPairs(Pairs):
    """The inner products of rows over all stumps.

    Two rows agree on all stumps but those whose thresholds lie between them.
    """

    is_explicit = True

    def __init__(self, stumps: AllStumps) -> None:
        self.stumps = stumps
        self.shape = (len(stumps.X), len(stumps.X))
        self._state = stumps.state(np.arange(len(stumps.inputs)))
        ranks = np.zeros(stumps.X.shape)
        for j, span in _by_input(self._state):
            ranks[:, j] = np.searchsorted(stumps.thresholds[span], stumps.X[:, j])
        self._distances = exact_distances(ranks, ranks, "cityblock")

    def block(self, i: RowIndex, j: RowIndex) -> Array:
        return len(self.stumps.inputs) - 2 * self._distances.block(i, j)

    def __matmul__(self, coef: Array) -> Array:
        edges = self.stumps.edges(coef.reshape(len(coef), -1))
        return Stumps().times(self.stumps.X, self._state, edges).reshape(coef.shape)
