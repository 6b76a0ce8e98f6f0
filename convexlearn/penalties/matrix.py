"""Norms of the matrix W, which has a row for each feature and a column for each output."""

import math
from abc import abstractmethod
from typing import Literal

from pydantic import field_validator

from convexlearn.components.values import invalid
from convexlearn.functions.norms import Norm, group_norm, largest_sum
from convexlearn.functions.spectral import schatten_norm
from convexlearn.penalties.base import CoefficientSelector, NormRegularizer, View


class _MatrixNorm(NormRegularizer):
    @abstractmethod
    def of_shape(self, shape: tuple[int, int]) -> Norm:
        """Return the norm on matrices of this shape."""

    def norm(self, coefficients: CoefficientSelector) -> tuple[Norm, View]:
        columns = coefficients.select(self.features)
        return self.of_shape((len(columns), coefficients.n_outputs)), View(columns)


class _OfSingularValues(_MatrixNorm):
    @property
    def is_rotation_invariant(self) -> bool:
        return True


class Frobenius(_OfSingularValues):
    """β‖W‖₂ over all entries: the Euclidean norm itself, where `l2` is half its square."""

    type: Literal["frobenius"] = "frobenius"

    def of_shape(self, shape: tuple[int, int]) -> Norm:
        return schatten_norm(shape, 2)

    def symbol(self) -> str:
        return "‖w‖₂"


class L21(_MatrixNorm):
    """β Σⱼ ‖row j‖₂, which drops a feature from all outputs at once."""

    type: Literal["l21"] = "l21"

    def of_shape(self, shape: tuple[int, int]) -> Norm:
        return group_norm([shape[1]] * shape[0])

    def symbol(self) -> str:
        return "‖W‖₂,₁"


class Trace(_OfSingularValues):
    """β times the sum of the singular values, which makes W of low rank."""

    type: Literal["trace"] = "trace"
    lowers_rank = True

    def of_shape(self, shape: tuple[int, int]) -> Norm:
        return schatten_norm(shape, 1)

    def symbol(self) -> str:
        return "‖W‖_trace"


class Spectral(_OfSingularValues):
    """β times the largest singular value."""

    type: Literal["spectral"] = "spectral"

    def of_shape(self, shape: tuple[int, int]) -> Norm:
        return schatten_norm(shape, math.inf)

    def symbol(self) -> str:
        return "‖W‖_spectral"


class Schatten(_OfSingularValues):
    """β times the p-norm of the singular values, for p ≥ 1."""

    type: Literal["schatten"] = "schatten"
    p: float | Literal["inf"]
    lowers_rank = True

    @field_validator("p", mode="plain", json_schema_input_type=float | Literal["inf"])
    @classmethod
    def _convex(cls, given: object) -> float | str:
        try:
            p = float(str(given).replace(".inf", "inf"))
        except ValueError:
            raise invalid(f"The value should be a number, not {given!r:.80}.") from None
        if not p >= 1:
            raise invalid(f"It is not convex for p = {p:g}. The nearest convex choice is `trace`.")
        # Strict JSON has no infinity.
        return "inf" if p == math.inf else p

    def of_shape(self, shape: tuple[int, int]) -> Norm:
        return schatten_norm(shape, float(self.p))

    def symbol(self) -> str:
        return f"‖σ(W)‖_{float(self.p):g}"


class InducedL1(_MatrixNorm):
    """β times the largest absolute column sum: the l1 norm of the heaviest output."""

    type: Literal["induced_l1"] = "induced_l1"

    def of_shape(self, shape: tuple[int, int]) -> Norm:
        return largest_sum(shape, axis=0)

    def symbol(self) -> str:
        return "(maxₖ Σⱼ |Wⱼₖ|)"


class InducedLinf(_MatrixNorm):
    """β times the largest absolute row sum: the l1 norm of the heaviest feature."""

    type: Literal["induced_linf"] = "induced_linf"

    def of_shape(self, shape: tuple[int, int]) -> Norm:
        return largest_sum(shape, axis=1)

    def symbol(self) -> str:
        return "(maxⱼ Σₖ |Wⱼₖ|)"
