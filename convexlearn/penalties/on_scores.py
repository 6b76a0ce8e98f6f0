"""Constraints on the training rows' scores z, by a column that need not be a feature.

Each limits some weighted sums of z − reference, which are linear in the coefficients.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.components.values import Name, NonNegative
from convexlearn.data import Table, label_text
from convexlearn.errors import SpecError
from convexlearn.penalties.base import CoefficientSelector, Constraint, Part

MOST_LEVELS = 1000


@dataclass(frozen=True)
class Sums:
    """Weighted sums of the rows' scores, one for each name.

    Sum g is Σ factorᵢ·zᵢ over the rows of code g, less level_fractions[g] times that over all rows.
    """

    names: list[str]
    codes: Indices
    factors: Array
    # With these, the sums add up to zero.
    level_fractions: Array | None = None
    # The size of a sum, for scores of size one.
    spread: float = 1.0

    def of(self, values: Array | SparseMatrix, rows: Indices | slice = slice(None)) -> Array:
        """Return what these rows add to each sum, for each column of their values."""
        if len(self.names) == 1:
            return np.asarray(self.factors[rows] @ values).reshape(1, -1)
        from scipy import sparse

        codes = self.codes[rows]
        shape = (len(self.names), values.shape[0])
        summing = sparse.csr_array((self.factors[rows], (codes, np.arange(len(codes)))), shape)
        sums = summing @ values
        sums = sums if isinstance(sums, np.ndarray) else sums.toarray()
        return (
            sums
            if self.level_fractions is None
            else sums - np.outer(self.level_fractions, sums.sum(axis=0))
        )

    def lengths(self) -> Array:
        """Return the approximate Euclidean length of each sum's factors."""
        return np.sqrt(np.bincount(self.codes, self.factors**2, len(self.names)))


class OnScores(Constraint):
    """A constraint that keeps some sums of the training rows' scores within ±`bound`."""

    column: Name
    bound: NonNegative = 0.0
    positional = ("column", "bound")
    # Whether it sums each score less its target, rather than the score itself.
    against_target: ClassVar[bool] = False

    def covered(self) -> list[str] | None:
        return []

    @abstractmethod
    def sums(self, table: Table, weight: Array) -> Sums:
        """Return the sums that it limits on these rows. A row of weight zero does not count."""

    def parts(self, coefficients: CoefficientSelector) -> list[Part]:
        raise SpecError(
            f"`{self.type}` limits each row's score, and a structured loss scores whole outputs. "
            "Remove it, or use a loss on rows, such as `softmax`."
        )

    def why_no_kernel_form(self) -> str | None:
        return f"`{self.type}` is written out on the features, which the kernel form does not have"

    def _levels(self, table: Table, remedy: str) -> tuple[list[str], Indices]:
        """Return the names of the column's levels and each row's code, or refuse too many."""
        name = table.find(self.column)
        values, codes = table.levels(name)
        if len(values) > MOST_LEVELS:
            raise SpecError(
                f"The column {name!r} has {len(values):,} different values, and `{self.type}` "
                f"takes at most {MOST_LEVELS:,}, since each is a constraint. {remedy}"
            )
        return [f"{name}={label_text(value)}" for value in values], codes

    def _within(self, quantity: str) -> str:
        return f"|{quantity}| ≤ {self.bound:g}" if self.bound else f"{quantity} = 0"


class Covariance(OnScores):
    """The weighted covariance of the score with `column` is within ±`bound` on the training rows.
    For text, or if `categorical`, so is that with each level's indicator."""

    type: Literal["covariance"] = "covariance"
    categorical: bool = False

    def sums(self, table: Table, weight: Array) -> Sums:
        name = table.find(self.column)
        fractions = weight / weight.sum()
        if not self.categorical and table.is_numeric(name):
            names = [name]
            values = table.numbers(name)
        else:
            names, codes = self._levels(table, "Merge some, or name a numeric column.")
            if len(names) > 2:
                level_fractions = np.bincount(codes, fractions).view(np.float64)
                return Sums(names, codes, fractions, level_fractions, spread=0.5)
            # The other level's covariance is minus this one's.
            names = names[-1:]
            values = codes.astype(float)
        # Taking off one value first keeps the digits of a column far from zero.
        centred = values - values[0]
        centred -= fractions @ centred
        spread = float(np.abs(centred) @ fractions)
        return Sums(names, np.zeros(len(fractions), np.intp), fractions * centred, spread=spread)

    def formula(self) -> str:
        return self._within(f"cov(z, {self.column})")


class Calibration(OnScores):
    """In each level of `column`, the weighted mean of the predictions is within ±`bound` of that of
    the targets, on the training rows. The prediction must be the score itself."""

    type: Literal["calibration"] = "calibration"
    against_target = True

    def sums(self, table: Table, weight: Array) -> Sums:
        names, codes = self._levels(table, "Cut it into bands, or name another column.")
        totals = np.bincount(codes, weight, len(names))
        return Sums(names, codes, weight / np.where(totals > 0, totals, 1.0)[codes])

    def formula(self) -> str:
        return f"{self._within('mean(z − y)')} in each level of {self.column}"
