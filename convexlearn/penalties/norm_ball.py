"""The constraint ‖w‖ ≤ radius, for the norm of any regularizer."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from convexlearn.components.values import NonNegative, invalid
from convexlearn.functions import of_norm
from convexlearn.functions.norms import Norm
from convexlearn.penalties import REGULARIZERS
from convexlearn.penalties.base import (
    CoefficientSelector,
    Constraint,
    FeatureNames,
    NormRegularizer,
    Part,
    subscript,
)

_BY_ORDER = {"1": "l1", "2": "l2", "inf": "linf", ".inf": "linf"}


def _require_plain_norm(given: Any) -> NormRegularizer:
    """Return the regularizer if it is a norm with no strength or square, or else refuse it."""
    if not isinstance(given, NormRegularizer):
        classes = REGULARIZERS.classes
        norms = [name for name, cls in classes.items() if issubclass(cls, NormRegularizer)]
        raise invalid(f"{given.type!r} is not a norm. Choose from {', '.join(norms)}.")
    if given.strength != 1 or given.squared != type(given).model_fields["squared"].default:
        raise invalid("A ball's norm takes no `strength` or `squared`. Change the radius instead.")
    return given


class NormBall(Constraint):
    """The `norm` of the coefficients is at most `radius`. Here `l2` is the Euclidean norm."""

    type: Literal["norm_ball"] = "norm_ball"
    norm: Annotated[
        NormRegularizer,
        *REGULARIZERS.field(),
        BeforeValidator(lambda given: _BY_ORDER.get(str(given), given)),
        AfterValidator(_require_plain_norm),
    ]
    radius: NonNegative
    features: FeatureNames | None = None
    positional = ("norm", "radius")

    def _scoped(self) -> NormRegularizer:
        """Return the norm's regularizer, covering the ball's `features` if it names any."""
        if self.features is None:
            return self.norm
        return type(self.norm)(**{**dict(self.norm), "features": self.features})

    def covered(self) -> list[str] | None:
        return self._scoped().covered()

    @property
    def sees_shifts(self) -> bool:
        return self.norm.sees_shifts

    def length(self, coefficients: CoefficientSelector) -> Norm:
        """Return the norm that the ball limits."""
        return self._scoped().norm(coefficients)[0]

    def parts(self, coefficients: CoefficientSelector) -> list[Part]:
        norm, view = self._scoped().norm(coefficients)
        return [Part(of_norm.ball(norm, self.radius), view, self.radius)]

    def why_no_kernel_form(self) -> str | None:
        return self._scoped().why_no_kernel_form()

    def formula(self) -> str:
        return f"{self.norm.symbol()} ≤ {self.radius:g}{subscript(self._scoped().features)}"
