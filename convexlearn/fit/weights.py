"""The weight of each target in the loss: its row's, times its class's, over any reduction."""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import match_levels
from convexlearn.fit.targets import class_named
from convexlearn.in_fold import is_fold
from convexlearn.model.head import Head
from convexlearn.spec.spec import Spec, error_in


def loss_weights(spec: Spec, head: Head, y: Array, weight: Array) -> Array:
    """One for each row; for many labels with class weights, a column for each label."""
    divisor = weight.sum()
    if spec.outputs.class_weight is not None:
        if head.classes is None or not spec.loss.sums_over_rows:
            message = "This needs classes, and a loss that is a sum over rows. Remove it."
            raise error_in(spec, message, "outputs", "class_weight")
        if head.kind == "targets":
            # The divisor stays that of the rows, since each label weighs them differently.
            weight = np.column_stack([_by_class(spec, head, each, weight) for each in y.T])
        else:
            weight = _by_class(spec, head, y, weight)
            divisor = weight.sum()
    return weight / divisor if spec.loss.reduction == "mean" else weight


def _by_class(spec: Spec, head: Head, y: Array, weight: Array) -> Array:
    labels, given, shares = head.classes or [], spec.outputs.class_weight, y
    if head.two_classes is not None:
        sides = [y <= 0, y > 0]
        shares = np.array(sides if head.two_classes.positive else sides[::-1], float).T
    factors = np.ones(len(labels))
    if isinstance(given, dict):
        for name, factor in given.items():
            if is_fold.get() and match_levels([name], labels)[0] < 0:
                continue
            factors[class_named(spec, name, labels, "class_weight")] = factor
    else:
        totals = weight @ shares
        factors[totals > 0] = totals.sum() / (np.count_nonzero(totals) * totals[totals > 0])
    return weight * (shares @ factors)
