"""The weight of each target in the loss: its row's, times its class's, over any reduction."""

from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.inputs.targets import class_named
from convexlearn.data import match_levels
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.spec import Spec, error_in


class WeightTotals(NamedTuple):
    """The total weight of some rows and, if classes are weighted, of each class of each label."""

    weight: float
    by_class: Any


def weight_totals(spec: Spec, schema: OutputSchema, y: Array, weight: Array) -> WeightTotals:
    """Return the totals that class weights and a mean over the rows are computed from."""
    if spec.outputs.class_weight is None or schema.classes is None:
        return WeightTotals(weight.sum(), 0.0)
    labels = y.T if schema.kind == "targets" else [y]
    return WeightTotals(
        weight.sum(), np.array([weight @ _memberships(schema, each) for each in labels])
    )


def loss_weights(
    spec: Spec, schema: OutputSchema, y: Array, weight: Array, whole: WeightTotals | None = None
) -> Array:
    """Return each row's weight in the loss, or with class weights on many labels, one for each.

    If these rows are only a part, `whole` has the totals of all the rows.
    """
    divisor, totals = whole or weight_totals(spec, schema, y, weight)
    if spec.outputs.class_weight is not None:
        if schema.classes is None or not spec.loss.sums_over_rows:
            message = "This needs classes, and a loss that is a sum over rows. Remove it."
            raise error_in(spec, message, "outputs", "class_weight")
        if schema.kind == "targets":
            # The divisor stays that of the rows, since each label weighs them differently.
            by_label = [
                weight * (_memberships(schema, label) @ _class_weights(spec, schema, class_totals))
                for label, class_totals in zip(y.T, totals, strict=True)
            ]
            weight = np.column_stack(by_label)
        else:
            factors = _class_weights(spec, schema, totals[0])
            weight = weight * (_memberships(schema, y) @ factors)
            divisor = totals[0] @ factors if whole else weight.sum()
    return weight / divisor if spec.loss.reduction == "mean" else weight


def _memberships(schema: OutputSchema, y: Array) -> Array:
    """Return how much each row belongs to each class, with a column for each class."""
    if schema.two_classes is None:
        return y
    sides = [y <= 0, y > 0]
    return np.array(sides if schema.two_classes.positive else sides[::-1], float).T


def _class_weights(spec: Spec, schema: OutputSchema, totals: Array) -> Array:
    """Return each class's weight: as the spec lists them, or balanced by the classes' totals."""
    labels = schema.classes or []
    given = spec.outputs.class_weight
    factors = np.ones(len(labels))
    if isinstance(given, dict):
        for name, factor in given.items():
            if schema.is_fold and match_levels([name], labels, bool(spec.data.merge_levels))[0] < 0:
                continue
            factors[class_named(spec, name, labels, "class_weight")] = factor
    else:
        factors[totals > 0] = totals.sum() / (np.count_nonzero(totals) * totals[totals > 0])
    return factors
