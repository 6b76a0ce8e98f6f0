"""What regularizers and constraints tell the compiler: functions of chosen coefficients."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Protocol, Self

from pydantic import Field, field_validator

from convexlearn.arrays import Array, Entrywise, Indices, SparseMatrix
from convexlearn.components.base import Component, Summand
from convexlearn.components.values import Names, NonNegative, invalid
from convexlearn.functions import of_norm
from convexlearn.functions.base import Function
from convexlearn.functions.norms import Norm

FeatureNames = Annotated[Names, Field(min_length=1)]


class FeatureSelector(Protocol):
    """Finds features by name. A negative position is a baseline level, which is fixed at zero."""

    @property
    def is_fold(self) -> bool:
        """Whether the features are one fold's, which may lack a level that the spec names."""

    def select(self, names: Sequence[str] | None, narrow: bool = False) -> Indices:
        """Return the positions of these features or source columns, in this order.

        None stands for all features. Where a column and one of its features share a name, `narrow`
        means the feature.
        """

    def with_baselines(self, chosen: Indices) -> Indices:
        """Return the chosen positions, with each category's baseline among its levels."""

    def column_with_baseline(self, name: str) -> str | None:
        """Return the column whose baseline level has this name, if any has."""


class CoefficientSelector(FeatureSelector, Protocol):
    """Finds coefficients by name. Each feature has one for every output."""

    @property
    def n_outputs(self) -> int: ...

    def chains(self, names: Sequence[str] | None) -> list[Indices]:
        """Return these features or columns as runs of neighbours, baselines included."""

    def rises(self, column: str) -> SparseMatrix:
        """Return rows R such that the column's fitted curve rises where Rw ≥ 0."""

    def by_source(self, chosen: Indices) -> list[Indices]:
        """Return the chosen positions, grouped by the column that they come from."""


@dataclass(frozen=True)
class View:
    """The vector matrix·(scale ⊙ w[columns]), or without a matrix just scale ⊙ w[columns].

    With many outputs each entry stands for a row of W. A function then sees these rows one after
    another, except that behind a matrix one that treats all entries alike may see any order.
    """

    columns: Indices
    scale: Entrywise = 1.0
    matrix: Array | SparseMatrix | None = None

    def __len__(self) -> int:
        return len(self.columns) if self.matrix is None else self.matrix.shape[0]


@dataclass(frozen=True)
class Part:
    """A function of a view. `size` is what a constraint's violation is measured against."""

    function: Function
    view: View
    size: float = 0.0


class OnCoefficients(Component):
    """A regularizer or a constraint: a term that depends on the coefficients alone."""

    @abstractmethod
    def parts(self, coefficients: CoefficientSelector) -> list[Part]:
        """Return the functions whose sum this term is."""

    def covered(self) -> list[str] | None:
        """Return the names of the features or columns that it covers, or None for all."""
        return getattr(self, "features", None)

    @property
    def sees_shifts(self) -> bool:
        """Whether it may change when all the levels of a category move by one amount."""
        return True

    def why_no_kernel_form(self) -> str | None:
        """Return why the term is no nondecreasing function of W′W, or None if it is one."""
        return f"`{self.type}` singles out coefficients, and changes when the features are rotated"


class Constraint(OnCoefficients):
    """A convex set that the coefficients must lie in, in the columns' own units."""

    # False where its views are of the coefficients as they are fitted.
    in_own_units: ClassVar[bool] = True
    # If it is linear: what its shadow prices call the number on a "lower", "upper" or "equal" side.
    numbers: ClassVar[Mapping[str, str]] = {}

    def monotone_columns(self) -> list[str]:
        """Return the columns whose fitted curves it keeps monotone."""
        return []

    def coefficient_bounds(self, selector: FeatureSelector) -> tuple[Indices, Array, Array] | None:
        """Return the coefficients that it bounds one by one, with their lower and upper bounds.

        Any constraint but `bounds` returns None.
        """
        return None


class Regularizer(OnCoefficients, Summand):
    """A penalty on the coefficients, standardised where their block says so."""

    strength: NonNegative = 1.0
    features: FeatureNames | None = None
    positional = ("strength",)

    @field_validator("strength")
    @classmethod
    def _within_floating_point(cls, strength: float) -> float:
        if strength and not 1e-100 <= strength <= 1e100:
            raise invalid(f"Use zero, or between 1e-100 and 1e100, not {strength:g}.")
        return strength

    @property
    def has_zero_weights(self) -> bool:
        """Whether it may exempt some of the features that it covers."""
        return False

    def penalised(self, features: FeatureSelector) -> Indices:
        """Return the features that it covers and does not exempt."""
        return features.select(self.covered())

    def entrywise(self) -> tuple[float, float] | None:
        """Return β₁ and β₂ if the term is Σ β₁|w| + ½β₂w² over all coefficients, or else None."""
        return (0.0, 0.0) if self.strength == 0 else None

    @property
    def is_rotation_invariant(self) -> bool:
        """Whether rotating the features that it covers leaves its value the same."""
        return False

    def why_no_kernel_form(self) -> str | None:
        if self.strength == 0 or (self.is_rotation_invariant and self.features is None):
            return None
        if self.is_rotation_invariant:
            return f"`{self.type}` covers only some `features`"
        return super().why_no_kernel_form()

    def __mul__(self, factor: float) -> Self:
        return self._scaled("strength", factor)


class NormRegularizer(Regularizer):
    """β‖w‖, or with `squared` (β/2)‖w‖²."""

    squared: bool = False
    # Whether the rank of W is worth reporting.
    lowers_rank: ClassVar[bool] = False

    @abstractmethod
    def norm(self, coefficients: CoefficientSelector) -> tuple[Norm, View]:
        """Return the norm, and the vector that it is taken of."""

    @abstractmethod
    def symbol(self) -> str:
        """Return the norm as a formula writes it."""

    def parts(self, coefficients: CoefficientSelector) -> list[Part]:
        norm, view = self.norm(coefficients)
        if self.strength == 0 or len(view) == 0:
            return []
        if self.squared:
            size = len(view) * coefficients.n_outputs
            return [Part(of_norm.squared(norm, self.strength, size), view)]
        return [Part(of_norm.scaled(norm, self.strength), view)]

    def formula(self) -> str:
        scope = subscript(self.features)
        if self.squared:
            return f"{self.strength / 2:g}·{self.symbol()}²{scope}"
        return f"{self.strength:g}·{self.symbol()}{scope}"


def subscript(features: Sequence[str] | None) -> str:
    """Return the words that say in a formula which features a term covers."""
    return f" on {', '.join(features)}" if features else ""
