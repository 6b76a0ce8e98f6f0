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
    """For one output, v is the scaled coefficients and then the intercept."""

    centre: Array
    scale: Array
    has_intercept: bool
    origin: Entrywise

    def places(self) -> Indices:
        """Where each entry of W is in v: a row for each feature, a column for each output."""
        return np.arange(len(self.scale))[:, None]

    def to_user(self, v: Array) -> tuple[Array, Entrywise]:
        # Adding zero turns −0.0 into 0.0.
        w = v[: len(self.scale)] / self.scale + 0.0
        return w, float(v[-1] + (self.origin - self.centre @ w)) if self.has_intercept else 0.0

    def from_user(self, w: Array, intercept: Entrywise) -> Array:
        v = w * self.scale
        if self.has_intercept:
            return np.append(v, intercept - (self.origin - self.centre @ w))
        return v


@dataclass(frozen=True)
class MatrixCoordinates(Coordinates):
    """One such vector for each output in turn. `origin` has an entry for each."""

    # Where only differences between outputs count: the features that no penalty sees. Their
    # coefficients are reported with sum zero, and so are the intercepts.
    levelled: Mask | None = None

    def places(self) -> Indices:
        stride = len(self.scale) + self.has_intercept
        return super().places() + stride * np.arange(np.size(self.origin))

    def to_user(self, v: Array) -> tuple[Array, Array]:
        lines = v.reshape(np.size(self.origin), len(self.scale) + self.has_intercept)
        w = (lines[:, : len(self.scale)] / self.scale).T + 0.0
        intercept = np.zeros(len(lines))
        if self.has_intercept:
            intercept = lines[:, -1] + (self.origin - self.centre @ w)
        if self.levelled is not None:
            w[self.levelled] -= w[self.levelled].mean(axis=1, keepdims=True)
            intercept -= intercept.mean()
        return w, intercept

    def from_user(self, w: Array, intercept: Entrywise) -> Array:
        lines = w.T * self.scale
        if self.has_intercept:
            lines = np.column_stack([lines, intercept - (self.origin - self.centre @ w)])
        return lines.ravel()


@dataclass(frozen=True)
class CellCoordinates(Coordinates):
    """A partly observed matrix, row by row and unscaled, and then its one intercept."""

    n_columns: int

    def places(self) -> Indices:
        return np.arange(len(self.scale) * self.n_columns).reshape(-1, self.n_columns)

    def to_user(self, v: Array) -> tuple[Array, float]:
        w = v[: len(v) - self.has_intercept].reshape(-1, self.n_columns) + 0.0
        return w, float(v[-1] + self.origin) if self.has_intercept else 0.0

    def from_user(self, w: Array, intercept: Entrywise) -> Array:
        return np.append(w, intercept - self.origin) if self.has_intercept else w.ravel()
