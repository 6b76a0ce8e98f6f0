"""Between the user's coefficients and the vector v that solvers work on.

Scores are Av + origin, with columns centred and divided by `scale`. Centring is exact algebra
because the intercept is free. Scales are powers of two, so zeros and bounds survive the way back
bit for bit.
"""

from dataclasses import dataclass

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, Mask


@dataclass(frozen=True)
class Coordinates:
    """The map for one output, whose v is the scaled coefficients and then the intercept."""

    centre: Array
    scale: Array
    has_intercept: bool
    origin: Entrywise

    def places(self) -> Indices:
        """Return where each entry of W is in v, in a matrix of features by outputs."""
        return np.arange(len(self.scale))[:, None]

    def owners(self, n_outputs: int) -> Indices:
        """Return the feature that each entry of v belongs to, with −1 for an intercept."""
        places = self.places()
        features = np.full(places.size + n_outputs, -1)
        features[places] = np.arange(len(places))[:, None]
        return features

    def to_user(self, v: Array) -> tuple[Array, Entrywise]:
        """Return the coefficients and the intercept that v stands for."""
        # Adding zero turns −0.0 into 0.0.
        w = v[: len(self.scale)] / self.scale + 0.0
        if not self.has_intercept:
            return w, 0.0
        return w, float(v[-1] + (self.origin - self.centre @ w))

    def from_user(self, w: Array, intercept: Entrywise) -> Array:
        """Return the v that stands for these coefficients and this intercept."""
        v = w * self.scale
        if self.has_intercept:
            return np.concatenate([v, [intercept - (self.origin - self.centre @ w)]])
        return v


@dataclass(frozen=True)
class MatrixCoordinates(Coordinates):
    """The map for many outputs, with one such vector and one entry of `origin` for each."""

    # Where only differences between outputs count: the features that no penalty sees. Their
    # coefficients are reported with sum zero, and so are the intercepts.
    levelled: Mask | None = None

    def places(self) -> Indices:
        stride = len(self.scale) + self.has_intercept
        return super().places() + stride * np.arange(np.size(self.origin))

    def to_user(self, v: Array) -> tuple[Array, Array]:
        by_output = v.reshape(np.size(self.origin), len(self.scale) + self.has_intercept)
        w = (by_output[:, : len(self.scale)] / self.scale).T + 0.0
        intercept = np.zeros(len(by_output))
        if self.has_intercept:
            intercept = by_output[:, -1] + (self.origin - self.centre @ w)
        if self.levelled is not None:
            w[self.levelled] -= w[self.levelled].mean(axis=1, keepdims=True)
            intercept -= intercept.mean()
        return w, intercept

    def from_user(self, w: Array, intercept: Entrywise) -> Array:
        by_output = w.T * self.scale
        if self.has_intercept:
            by_output = np.column_stack([by_output, intercept - (self.origin - self.centre @ w)])
        return by_output.ravel()


@dataclass(frozen=True)
class CellCoordinates(Coordinates):
    """The map for a partly observed matrix: its cells row by row, unscaled, then one intercept."""

    n_columns: int

    def places(self) -> Indices:
        return np.arange(len(self.scale) * self.n_columns).reshape(-1, self.n_columns)

    def to_user(self, v: Array) -> tuple[Array, float]:
        w = v[: len(v) - self.has_intercept].reshape(-1, self.n_columns) + 0.0
        intercept = float(v[-1] + self.origin) if self.has_intercept else 0.0
        return w, intercept

    def from_user(self, w: Array, intercept: Entrywise) -> Array:
        return np.append(w, intercept - self.origin) if self.has_intercept else w.ravel()


@dataclass(frozen=True)
class StructuredCoordinates(Coordinates):
    """w is the scaled coefficients row by row, any intercepts, and then the shared weights."""

    k: int
    n_shared: int
    is_single: bool
    # Whether a common shift of the intercepts changes nothing.
    is_levelled: bool

    def places(self) -> Indices:
        return np.arange(len(self.scale) * self.k).reshape(-1, self.k)

    def to_user(self, v: Array) -> tuple[Array, Entrywise]:
        rows = v.reshape(-1, self.k)
        p = len(self.scale)
        W = rows[:p] / self.scale[:, None] + 0.0
        intercept = rows[p] - self.centre @ W if self.has_intercept else np.zeros(self.k)
        if self.is_levelled:
            intercept = intercept - intercept.mean()
        return (W[:, 0], float(intercept[0])) if self.is_single else (W, intercept)

    def shared(self, v: Array) -> Array:
        """Return the shared weights in v."""
        return v[(len(self.scale) + self.has_intercept) * self.k :][: self.n_shared] + 0.0

    def joined(self, w: Array, intercept: Entrywise, shared: Array) -> Array:
        """Return the variables for a model's coefficients, intercept and shared weights."""
        W = w.reshape(len(self.scale), self.k)
        centred = intercept + self.centre @ W if self.has_intercept else np.zeros(0)
        padding = np.zeros(-len(shared) % self.k)
        return np.concatenate([(W * self.scale[:, None]).ravel(), centred, shared, padding])
