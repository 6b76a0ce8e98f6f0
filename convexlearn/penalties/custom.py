"""Regularizers and constraints that are written in CVXPY."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from convexlearn.arrays import Indices
from convexlearn.components.values import PYTHON_FUNCTION, name_of
from convexlearn.penalties.base import (
    CoefficientSelector,
    Constraint,
    FeatureNames,
    Part,
    Regularizer,
    View,
    subscript,
)

_NO_KERNEL = "a term written in CVXPY needs the coefficients themselves"


def _shape(columns: Indices, coefficients: CoefficientSelector) -> tuple[int, ...]:
    """Return the shape of the CVXPY variable: a vector, or with many outputs a matrix."""
    k = coefficients.n_outputs
    return (len(columns), k) if k > 1 else (len(columns),)


class WrittenRegularizer(Regularizer):
    """A regularizer in CVXPY: define `expression`."""

    is_written_in_cvxpy = True

    @abstractmethod
    def expression(self, w: Any) -> Any:
        """Return the penalty at strength one, as one number.

        w is a CVXPY vector of the coefficients, or with many outputs a matrix with a row for each
        feature.
        """

    def _name(self) -> str:
        return self.type

    def parts(self, coefficients: CoefficientSelector) -> list[Part]:
        from convexlearn.functions.from_cvxpy import CvxpyCost

        columns = coefficients.select(self.features)
        title = f"{self._name()}(w)"
        if self.strength == 0 or len(columns) == 0:
            return []
        cost = CvxpyCost(self.expression, _shape(columns, coefficients), title, self.strength)
        if not cost.is_total:
            raise cost.fault(f"has the shape {cost.shape}. Return one number, as `cp.sum` does.")
        return [Part(cost.compiled(), View(columns))]

    def why_no_kernel_form(self) -> str | None:
        return _NO_KERNEL if self.strength else None

    def formula(self) -> str:
        return f"{self.strength:g}·{self._name()}(w){subscript(self.features)}"


class WrittenConstraint(Constraint):
    """A constraint in CVXPY: define `constraints`."""

    features: FeatureNames | None = None
    is_written_in_cvxpy = True

    @abstractmethod
    def constraints(self, w: Any) -> Any:
        """Return a CVXPY constraint, or a list of them.

        w is a CVXPY vector of the coefficients, or with many outputs a matrix with a row for each
        feature.
        """

    def _name(self) -> str:
        return self.type

    def parts(self, coefficients: CoefficientSelector) -> list[Part]:
        from convexlearn.functions.from_cvxpy import CvxpyConstraint

        columns = coefficients.select(self.features)
        if len(columns) == 0:
            return []
        shape = _shape(columns, coefficients)
        title = f"{self._name()}(w)"
        return [Part(CvxpyConstraint(self.constraints, shape, title).compiled(), View(columns))]

    def why_no_kernel_form(self) -> str | None:
        return _NO_KERNEL

    def formula(self) -> str:
        return f"{self._name()}(w){subscript(self.features)}"


class CustomPenalty(WrittenRegularizer):
    """β times a Python function `of` the coefficients, which returns a CVXPY expression."""

    type: Literal["custom"] = "custom"
    of: Annotated[Callable[[Any], Any], *PYTHON_FUNCTION]
    name: Annotated[str, Field(min_length=1)] | None = None
    positional = ("of", "strength")  # type: ignore[assignment]

    def expression(self, w: Any) -> Any:
        return self.of(w)

    def _name(self) -> str:
        return self.name or name_of(self.of, "penalty")


class CustomConstraint(WrittenConstraint):
    """A Python function `of` the coefficients, which returns CVXPY constraints."""

    type: Literal["custom"] = "custom"
    of: Annotated[Callable[[Any], Any], *PYTHON_FUNCTION]
    name: Annotated[str, Field(min_length=1)] | None = None
    positional = ("of",)

    def constraints(self, w: Any) -> Any:
        return self.of(w)

    def _name(self) -> str:
        return self.name or name_of(self.of, "constraint")
