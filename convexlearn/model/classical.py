"""The classical covariance that a plain likelihood fit keeps without being asked.

It is dispersion·H⁻¹, with H Fisher's information. Like a posterior, it is held as moves, which
`moves` describes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.components.values import Positive
from convexlearn.model.deferred import ReadOnDemand
from convexlearn.model.packing import checked

# A quantity is not identified if a flat direction moves it by this fraction of its standard error.
_ALIASED = 1e-6


class Covariance(NamedTuple):
    """A covariance as independent moves, with the moves that the data cannot see."""

    # Its Gram matrix is the covariance.
    factor: Array
    # The directions in which the information is zero, at about the length of the others.
    flat: Array
    # For each output, the degrees of freedom of an estimated dispersion. None where it is one.
    freedom: list[float] | None
    # What the errors rest on.
    notes: list[str]


def identified_std(changes: Array, flat_changes: Array) -> Array:
    """Return the standard errors of quantities that change so along the moves (first axis).

    A quantity that a flat direction changes has none, and gets NaN.
    """
    std = np.linalg.norm(changes, axis=0)
    return np.where(np.linalg.norm(flat_changes, axis=0) > _ALIASED * std, np.nan, std)


@dataclass(frozen=True, eq=False)
class ClassicalErrors(ReadOnDemand):
    """The covariance of a fit, which may be `deferred`."""

    # Copies of the coefficients and the intercept that it is for. It says nothing of edited ones.
    coef: Array
    intercept: Array
    # None where too few residuals are left to estimate the dispersion.
    covariance: Covariance | None

    def at(self, coef: Array, intercept: Entrywise) -> Covariance | None:
        """Return the covariance, if these are the coefficients and intercept that were fitted."""
        is_fitted = np.array_equal(coef, self.coef) and np.array_equal(intercept, self.intercept)
        return self.covariance if is_fitted else None


def covariance_from(state: dict[str, Any], width: int, n_outputs: int) -> Covariance:
    """Rebuild it from a model file. Raise ValueError if it does not suit the model."""
    factor, flat = (np.asarray(state[key], float) for key in ("factor", "flat"))
    freedom = checked(list[Positive] | None, state["freedom"])
    if any(moves.shape[1:] != (width,) for moves in (factor, flat)):
        raise ValueError("the covariance does not match the coefficients")
    if freedom is not None and len(freedom) != n_outputs:
        raise ValueError("the degrees of freedom do not match the outputs")
    return Covariance(factor, flat, freedom, checked(list[str], state["notes"]))
