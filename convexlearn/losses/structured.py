"""Losses on whole outputs. They say what to ask of a structure, and are no function of one
score."""

from typing import ClassVar, Literal

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.base import Function
from convexlearn.losses.base import Loss
from convexlearn.losses.likelihoods import Categorical, Likelihood
from convexlearn.losses.multiclass import Costs


class _StructuredLoss(Loss):
    classifies = True
    is_structured = True

    def function(self, y: Array, weight: Entrywise) -> Function:
        raise NotImplementedError(f"{self.type} is a function of whole outputs")

    @property
    def is_constraint(self) -> bool:
        return False


class StructuredHinge(_StructuredLoss):
    """max over ŷ of Δ(y, ŷ) + s(ŷ) − s(y): the max-margin Markov network, or structured SVM. Δ
    counts `mistakes` on `items`, on `pairs` or on `both`. `costs` are those of items, as in
    `multiclass_hinge`, and `normalize` divides Δ by the example's length."""

    type: Literal["structured_hinge"] = "structured_hinge"
    normalize: bool = False
    mistakes: Literal["items", "pairs", "both"] = "items"
    costs: Costs | None = None

    def formula(self) -> str:
        return "max_ŷ (Δ(y, ŷ) + s(ŷ) − s(y))"


class CRF(_StructuredLoss):
    """log Σ over ŷ of exp s(ŷ) − s(y): the conditional random field."""

    type: Literal["crf"] = "crf"

    def likelihood(self) -> Likelihood:
        return Categorical()

    def formula(self) -> str:
        return "(log Σ_ŷ exp s(ŷ) − s(y))"


class FMeasure(_StructuredLoss):
    """One structured hinge on the signs of all the rows, with s(y) = Σ yᵢzᵢ and Δ = 1 − F₁
    (Joachims 2005). It is at least 1 − F₁ on the training rows."""

    type: Literal["f_measure"] = "f_measure"
    sums_over_rows: ClassVar[bool] = False

    def formula(self) -> str:
        return "max_ŷ (1 − F₁(y, ŷ) + Σᵢ (ŷᵢ − yᵢ)·zᵢ)"
