"""A step on the working set, as the minimiser of a quadratic model proposes it."""

from collections.abc import Sequence
from typing import NamedTuple

from convexlearn.arrays import Array


class Step(NamedTuple):
    """Where a model's minimisation ended."""

    X: Array
    # The change in the free column's coefficient, for each output.
    on_free: Array
    # Whether it gave up, because it was too slow.
    has_stalled: bool
    # The model's curvatures in the scores, block by block.
    h: Sequence[Array]
    # The change in each block's argument of the loss, where that is known already.
    dz: list[Array] | None = None
