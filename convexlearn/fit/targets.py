"""The target column as numbers for the loss: as it is, or two classes as their codes."""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import label_text, match_levels
from convexlearn.errors import DataError, listing, suggest
from convexlearn.fit.magnitudes import LARGEST_VALUE
from convexlearn.model.classes import Classes
from convexlearn.spec.spec import Spec, error_in
from convexlearn.spec.tables import Role


def has_classes(spec: Spec, target: Role) -> bool:
    loss, outputs = spec.loss, spec.outputs
    if outputs.type == "real" and loss.classifies:
        message = f"The {loss.type} loss needs two classes. Use `binary`, or a regression loss."
        raise error_in(spec, message, "outputs", "type")
    if outputs.type == "binary" or outputs.positive is not None or loss.classifies:
        if loss.class_codes() is None:
            message = f"The {loss.type} loss needs a real target. For classes try `logistic`."
            raise error_in(spec, message, "outputs", "type")
        return True
    if outputs.type == "real" or loss.class_codes() is None:
        return False
    return not target.table.is_numeric(target.name)


def fit_classes(spec: Spec, target: Role) -> Classes:
    labels, codes = target.table.levels(target.name)
    if len(labels) == 1:
        message = f"this and every other row has the class {labels[0]!r}. Add the other class."
        raise target.fault(0, message)
    if len(labels) > 2:
        rarest = int(np.bincount(codes).argmin())
        raise DataError(
            f"{target.table.source}, column {target.name!r}: there are {len(labels):,} classes "
            f"({listing(labels)}), and this version fits two. The rarest, {labels[rarest]!r}, is "
            f"first at {target.table.where(int(np.argmax(codes == rarest)))}. Merge or drop "
            "classes, or for a numeric target choose a regression loss."
        )
    if spec.outputs.positive is None:
        return Classes(labels, 1)
    positive = int(match_levels([spec.outputs.positive], labels)[0])
    if positive < 0:
        advice = suggest(spec.outputs.positive, map(label_text, labels))
        raise error_in(spec, f"There is no such class. {advice}", "outputs", "positive")
    return Classes(labels, positive)


def encode(spec: Spec, target: Role, classes: Classes | None) -> Array:
    if classes is None:
        return _in_range(spec, target)
    labels, codes = target.table.levels(target.name)
    known = match_levels(labels, classes.labels)[codes]
    if known.min() < 0:
        row = int(known.argmin())
        raise target.fault(
            row,
            f"the class {labels[codes[row]]!r} is not one of those trained on "
            f"({listing(classes.labels)}). Correct or remove the row.",
        )
    negative, positive = spec.loss.class_codes() or (-1.0, 1.0)
    return np.where(known == classes.positive, positive, negative)


def _in_range(spec: Spec, target: Role) -> Array:
    if not target.table.is_numeric(target.name):
        raise target.fault(0, f"the target is text, but the {spec.loss.type} loss needs numbers.")
    y = target.numbers()
    low, high = spec.loss.target_range()
    low, high = max(low, -LARGEST_VALUE), min(high, LARGEST_VALUE)
    if y.min() >= low and y.max() <= high:
        return y
    row = int(np.argmax((y < low) | (y > high)))
    needed = "above 0" if 0 < low < 1e-300 else f"of at least {low:g}"
    needed = needed if y[row] < low else f"of at most {high:g}"
    raise target.fault(
        row,
        f"the target is {y[row]:g}, but the {spec.loss.type} loss needs targets {needed}. "
        "Correct the value, or choose another loss.",
    )
