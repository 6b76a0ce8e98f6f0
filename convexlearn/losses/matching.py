"""The matching loss of a transfer f = F′:  F(z) + F*(y) − z·y.

It is the one loss that stays convex in z when the prediction is f(z). Each named transfer is
another loss in disguise, to which the work is passed.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainValidator, model_validator
from pydantic.json_schema import SkipJsonSchema

from convexlearn.arrays import Array, Entrywise
from convexlearn.components.values import AS_SAVED, PYTHON_OBJECT, invalid, python_function
from convexlearn.errors import suggest
from convexlearn.functions.base import Function
from convexlearn.functions.smooth import CurveSum, sigmoid
from convexlearn.losses.base import ClassTargets, Loss
from convexlearn.losses.binomial import average_score
from convexlearn.losses.custom_transfer import CustomTransfer
from convexlearn.losses.likelihoods import Bernoulli, Likelihood
from convexlearn.losses.log_link import Poisson
from convexlearn.losses.logistic import CrossEntropy
from convexlearn.losses.multiclass import SoftmaxDivergence
from convexlearn.losses.squared import Squared


class _StretchedSigmoid(Loss):
    """The matching loss of a sigmoid that rises from `low` to 1, with slope (1 − low)²/4 at
    zero."""

    type: str = "matching"
    low: float

    def _as_probability(self, y: Array) -> Array:
        return (y - self.low) / (1 - self.low)

    def function(self, y: Array, weight: Entrywise) -> Function:
        return CurveSum(CrossEntropy(gain=1 - self.low, soft=True), self._as_probability(y), weight)

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        score = average_score(Bernoulli(low=self.low), self._as_probability(y), weight)
        return score - float(np.mean(offset))

    def target_range(self) -> tuple[float, float]:
        return self.low, 1.0

    def class_codes(self) -> tuple[float, float]:
        return self.low, 1.0

    def mean(self, z: Array) -> Array:
        return self.low + (1 - self.low) * sigmoid(self.log_odds(z))

    def likelihood(self) -> Likelihood:
        return Bernoulli(low=self.low)

    def log_odds(self, z: Array) -> Array:
        return (1 - self.low) * z


_NAMED_TRANSFERS: dict[str, Callable[[], Loss]] = {
    "identity": Squared,
    "exp": Poisson,
    "sigmoid": lambda: _StretchedSigmoid(low=0.0),
    "tanh": lambda: _StretchedSigmoid(low=-1.0),
    "softmax": SoftmaxDivergence,
}


def _transfer(given: Any) -> Any:
    if callable(given) or (isinstance(given, str) and given in _NAMED_TRANSFERS):
        return given
    if given == PYTHON_OBJECT:
        return python_function(given)
    raise invalid(f"Unknown transfer {given!r}. {suggest(str(given), _NAMED_TRANSFERS)}")


Elementwise = Callable[[Array], Array]


class Matching(Loss):
    """F(z) + F*(y) − zy, where F′ is `identity`, `exp`, `sigmoid`, `tanh` or `softmax`. The
    prediction is F′(z), and targets may be soft.

    In Python, `transfer` may be any increasing function of an array, with its integral as
    `potential`.
    """

    type: Literal["matching"] = "matching"
    transfer: Annotated[
        str | Elementwise,
        PlainValidator(
            _transfer,
            json_schema_input_type=Literal["identity", "exp", "sigmoid", "tanh", "softmax"],
        ),
        AS_SAVED,
    ] = "identity"
    potential: Annotated[SkipJsonSchema[Elementwise | None], AS_SAVED] = None
    positional = ("transfer", "potential")

    @model_validator(mode="after")
    def _check_potential(self) -> "Matching":
        if callable(self.transfer) != (self.potential is not None):
            raise invalid(
                "A transfer of your own needs its integral as `potential`; a named one takes none.",
                "potential",
            )
        if isinstance(self._equivalent, CustomTransfer):
            self._equivalent.check()
        return self

    @cached_property
    def _equivalent(self) -> Loss:
        """The loss to which all the work is passed."""
        if isinstance(self.transfer, str):
            return _NAMED_TRANSFERS[self.transfer]()
        assert self.potential is not None
        return CustomTransfer(transfer=self.transfer, potential=self.potential)

    def function(self, y: Array, weight: Entrywise) -> Function:
        return self._equivalent.function(y, weight)

    def anchor(self, y: Array) -> Entrywise:
        return self._equivalent.anchor(y)

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        return self._equivalent.centre(y, weight, offset)

    def unit(self, z: Array, y: Array) -> float:
        return self._equivalent.unit(z, y)

    def target_range(self) -> tuple[float, float]:
        return self._equivalent.target_range()

    def class_codes(self) -> tuple[float, float] | None:
        return self._equivalent.class_codes()

    def mean(self, z: Array) -> Array:
        return self._equivalent.mean(z)

    def log_odds(self, z: Array) -> Array | None:
        return self._equivalent.log_odds(z)

    @property
    def across_classes(self) -> Literal["always", "if_many", "never"]:
        return self._equivalent.across_classes

    def joint_function(self, choices: ClassTargets, weight: Entrywise) -> Function:
        return self._equivalent.joint_function(choices, weight)

    def class_constants(self, totals: Array) -> list[Array]:
        return self._equivalent.class_constants(totals)

    def class_probabilities(self, z: Array) -> Array | None:
        return self._equivalent.class_probabilities(z)

    def likelihood(self) -> Likelihood | None:
        return self._equivalent.likelihood()

    def formula(self) -> str:
        name = self.transfer if isinstance(self.transfer, str) else "your transfer"
        return f"(F(z) + F*(y) − z·y, with F′ = {name})"
