"""A loss that is capped, so that no row can cost more than a fixed amount."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema

from convexlearn.arrays import Array, Entrywise
from convexlearn.components.values import Positive, invalid
from convexlearn.functions.base import Function
from convexlearn.functions.rowwise import Rowwise
from convexlearn.losses import LOSSES
from convexlearn.losses.base import Loss
from convexlearn.losses.custom import CustomLoss

_SMALLEST_CAP = 1e-60
_LARGEST_CAP = 1e60
# One class against the rest would be uneven, and then clipping the whole class is often cheapest.
IN_PAIRS = (
    "For more than two classes, fit each pair on its own, as scikit-learn's "
    "`OneVsOneClassifier(cl.ConvexClassifier(spec))` does."
)


def _parse_base(given: Any) -> Loss:
    """Return the loss to clip, and refuse one that gives no cost to each row by itself."""
    loss = LOSSES.parse(given)
    if isinstance(loss, CustomLoss):
        reason = "is known only as a whole"
    elif loss.is_relaxed:
        reason = "is clipped already"
    elif loss.is_structured or loss.across_classes == "always" or loss.variants():
        reason = "takes several scores for each row"
    elif not loss.sums_over_rows or loss.is_constraint:
        reason = "gives no row a cost of its own"
    elif loss.reduction != "sum":
        raise invalid("The cap is on one row's loss. Move this key up, beside `cap`.", "reduction")
    else:
        return loss
    message = (
        f"This {loss.type} loss {reason}, so it cannot be clipped. Use one such as `squared`, "
        "`absolute`, `hinge` or `logistic`."
    )
    if loss.across_classes == "always":
        message += f" {IN_PAIRS}"
    raise invalid(message)


class RelaxedClipping(Loss):
    """min(cap, base loss), so that outliers stop pulling. It is solved through a semidefinite
    relaxation and rounding, and needs `l2`."""

    type: Literal["relaxed_clipping"] = "relaxed_clipping"
    base: Annotated[
        Loss,
        PlainValidator(_parse_base),
        PlainSerializer(lambda loss: loss.to_dict()),
        WithJsonSchema({"component": "loss"}),
        Field(default="squared", validate_default=True),
    ]
    cap: Annotated[Positive, Field(ge=_SMALLEST_CAP, le=_LARGEST_CAP)] = 1.0
    positional = ("base", "cap")
    is_relaxed = True

    @property
    def classifies(self) -> bool:  # type: ignore[override]
        return self.base.classifies

    @property
    def threshold(self) -> float:  # type: ignore[override]
        return self.base.threshold

    def function(self, y: Array, weight: Entrywise) -> Function:
        return self.base.function(y, weight)

    def rowwise(self, y: Array) -> Rowwise:
        """Return the base loss of each row by itself, with the cap."""
        return Rowwise(self.function(y, 1.0), len(y), self.cap)

    def anchor(self, y: Array) -> Entrywise:
        return self.base.anchor(y)

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        return self.base.centre(y, weight, offset)

    def unit(self, z: Array, y: Array) -> float:
        return self.base.unit(z, y)

    def target_range(self) -> tuple[float, float]:
        return self.base.target_range()

    def class_codes(self) -> tuple[float, float] | None:
        return self.base.class_codes()

    def mean(self, z: Array) -> Array:
        return self.base.mean(z)

    def log_odds(self, z: Array) -> Array | None:
        return self.base.log_odds(z)

    def cautions(self) -> list[str]:
        return self.base.cautions()

    def formula(self) -> str:
        return f"min({self.cap:g}, {self.base.formula()})"
