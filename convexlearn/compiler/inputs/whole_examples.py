"""Rows as items of whole examples, which are kept or left out together."""

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.data.faults import NoRowsError
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import Role


def whole_examples(
    spec: Spec, targets: list[Role], groups: Role | None, weight: Role | None, weights: Array
) -> Mask:
    """Return the rows of the examples that count. `weights` are the values of `weight`."""
    kept = weights > 0
    if groups is not None:
        _, firsts, codes, sizes = np.unique(groups.levels().codes, True, True, True)
        if weight is not None and (other := weights != weights[firsts][codes]).any():
            message = f"a weight is that of a whole {spec.structure}. Give all its rows the same."
            raise weight.fault(int(other.argmax()), message)
        if not (kept := kept & (sizes[codes] <= (spec.data.longest or np.inf))).any():
            raise NoRowsError(
                f"{groups.table.source}: every example is longer than `data.longest`. Raise it."
            )
    for target in targets:
        if (missing := target.missing() & kept).any():
            message = (
                "the target is missing, and a structure needs all its items. Fill it in, or "
                "remove the example."
            )
            raise target.fault(int(missing.argmax()), message)
    return kept
