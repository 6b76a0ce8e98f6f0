"""Functions of random projections, drawn with the spec's seed."""

from typing import Any, Literal

import numpy as np

from convexlearn.arrays import Array
from convexlearn.components.values import Positive
from convexlearn.expansions.base import Expansion, Feature, FitContext, State, Width, numbered
from convexlearn.kernels.distances import total_variance


def _projections(X: Any, context: FitContext, shifts: Array, deviation: float) -> State:
    """Return the state of projections on normal directions, centred on the rows' mean."""
    context.reserve(len(shifts) * max(X.shape[1] / X.shape[0], 1))
    directions = context.random.normal(scale=deviation, size=(X.shape[1], len(shifts)))
    mean = context.weight @ X / context.weight.sum()
    return {"directions": directions, "shifts": shifts, "centre": mean}


def _projected(X: Any, state: State) -> Array:
    """Return the shifted projections. Centring first keeps the digits of columns far from zero."""
    directions = state["directions"]
    centre = state["centre"]
    if centre is None:
        return X @ directions + state["shifts"]
    if isinstance(X, np.ndarray):
        return (X - centre) @ directions + state["shifts"]
    return X @ directions + (state["shifts"] - centre @ directions)


class RandomLayer(Expansion):
    """The `activation` of u·(x − mean)/s + b for each of `units`, with u and b standard normal and
    s² the sum of the inputs' variances."""

    type: Literal["random_layer"] = "random_layer"
    units: Width = 100
    activation: Literal["sign", "tanh", "relu"] = "relu"
    positional = ("units", "activation")
    learns = "moments"

    def fit(self, X: Any, context: FitContext) -> State:
        shifts = context.random.normal(size=self.units)
        return _projections(X, context, shifts, total_variance(X, context.weight) ** -0.5)

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        return numbered(self.activation, len(state["shifts"]), inputs)

    def apply(self, X: Any, state: State) -> Array:
        z = _projected(X, state)
        if self.activation == "relu":
            return np.maximum(z, 0.0)
        if self.activation == "tanh":
            return np.tanh(z)
        return np.where(z > 0, 1.0, -1.0)


class RandomFourier(Expansion):
    """√(2/components)·cos(u·x + b), whose inner products approximate the `rbf` kernel with this
    `gamma` (Rahimi and Recht 2007)."""

    type: Literal["random_fourier"] = "random_fourier"
    components: Width = 100
    gamma: Positive | None = None
    positional = ("components", "gamma")
    learns = "moments"

    def fit(self, X: Any, context: FitContext) -> State:
        gamma = self.gamma or 1 / total_variance(X, context.weight)
        phases = context.random.uniform(0, 2 * np.pi, self.components)
        return _projections(X, context, phases, np.sqrt(2 * gamma))

    def features(self, inputs: list[Feature], state: State) -> list[Feature]:
        return numbered("fourier", len(state["shifts"]), inputs)

    def apply(self, X: Any, state: State) -> Array:
        return np.sqrt(2 / self.components) * np.cos(_projected(X, state))
