"""Losses that weigh all the classes of a row against each other."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import WrapValidator

from convexlearn.arrays import Array, Entrywise
from convexlearn.components.values import Name, NonNegative, mapping_or_list
from convexlearn.data import Label, label_text, match_levels
from convexlearn.errors import SpecError, suggest
from convexlearn.functions.base import Function
from convexlearn.functions.choices import Highest, LogSumExp, choices_around
from convexlearn.losses.base import ClassTargets, Loss
from convexlearn.losses.likelihoods import Categorical, Likelihood


class _JointLoss(Loss):
    """A loss that is a function of all of a row's class scores at once."""

    classifies = True

    @property
    def across_classes(self) -> Literal["always"]:
        return "always"

    def function(self, y: Array, weight: Entrywise) -> Function:
        raise NotImplementedError(f"{self.type} is a function of all the classes")


class Softmax(_JointLoss):
    """log Σₖ exp zₖ − z_y: multinomial logistic regression. With several target columns that
    hold each class's share t, z_y is Σ tₖzₖ."""

    type: Literal["softmax"] = "softmax"
    matches = "softmax"

    def joint_function(self, choices: ClassTargets, weight: Entrywise) -> Function:
        return LogSumExp(choices.targets, weight)

    def class_constants(self, totals: Array) -> list[Array]:
        return [np.log(np.maximum(totals / totals.sum(), 1e-300))]

    def class_probabilities(self, z: Array) -> Array:
        odds = np.exp(z - z.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def likelihood(self) -> Likelihood:
        return Categorical()

    def formula(self) -> str:
        return "(log Σₖ exp zₖ − z_y)"


class SoftmaxDivergence(Softmax):
    """The matching loss of the softmax. It is `softmax` less the targets' entropy, and so zero at a
    perfect fit."""

    def joint_function(self, choices: ClassTargets, weight: Entrywise) -> Function:
        return LogSumExp(choices.targets, weight, divergence=True)


_ByName = dict[Name, dict[Name, NonNegative]]
_InOrder = list[list[NonNegative]]
Costs = Annotated[_ByName | _InOrder, WrapValidator(mapping_or_list(_ByName, _InOrder))]


class MulticlassHinge(_JointLoss):
    """maxₖ (Δ(y, k) + zₖ − z_y), after Crammer and Singer. Δ is 1 for every mistake unless `costs`
    says otherwise."""

    type: Literal["multiclass_hinge"] = "multiclass_hinge"
    costs: Costs | None = None
    positional = ("costs",)

    def joint_function(self, choices: ClassTargets, weight: Entrywise) -> Function:
        order = choices_around(choices.reference, len(choices.labels))
        return Highest(cost_matrix(self.costs, choices.labels)[choices.reference, order], weight)

    def class_constants(self, totals: Array) -> list[Array]:
        favours_largest = np.zeros(len(totals))
        favours_largest[totals.argmax()] = 1.0
        return [np.zeros(len(totals)), favours_largest]

    def formula(self) -> str:
        return "maxₖ (Δ(y, k) + zₖ − z_y)"


def cost_matrix(costs: Costs | None, labels: list[Label]) -> Array:
    """Return Δ, with a row for each true class and a column for each predicted one."""
    k = len(labels)
    matrix = 1 - np.eye(k)
    if isinstance(costs, Mapping):
        for true, row in costs.items():
            for predicted, cost in row.items():
                matrix[_position(true, labels), _position(predicted, labels)] = cost
    elif costs is not None:
        if [len(row) for row in costs] != [k] * k:
            raise SpecError(
                f"`costs` needs {k} lists of {k} numbers: a list for each true class, in "
                "sorted order. Or write a mapping, {true class: {predicted class: cost}}."
            )
        matrix = np.array(costs)
    if matrix.diagonal().any():
        label = labels[int(matrix.diagonal().argmax())]
        raise SpecError(f"`costs` charges for getting {label!r} right. Make that cost zero.")
    return matrix


def _position(name: Any, labels: list[Label]) -> int:
    """Return the position among the labels of a class that `costs` names."""
    position = int(match_levels([name], labels)[0])
    if position < 0:
        advice = suggest(name, map(label_text, labels))
        raise SpecError(f"`costs` names {name!r}, which is not a class. {advice}")
    return position
