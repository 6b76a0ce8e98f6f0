"""What the sweeps of `block_descent` work on: a quadratic plus `Groupwise` penalties in X,
which has a row for each output.

The quadratic is known through a state R that is affine in X: given a Gram matrix R is the gradient,
and given columns it is each row's slope. One free column is minimised out, which takes centre·T
from the gradient, T being that column's own slope.
"""

from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices

GRAM, DENSE, SPARSE = range(3)
# Sweeps between extrapolations.
_MEMORY = 6


class Quadratic(NamedTuple):
    """The quadratic and its state. An array with a row for each output may have one for all."""

    kind: int
    # Column j is values[starts[j]:], in the rows `rows[starts[j]:starts[j + 1]]` if it is sparse.
    values: Array
    rows: Any
    starts: Indices
    # Each row's curvature; and for competing classes 1/Σh, which makes the Hessian diag(h) −
    # hh'/Σh.
    h: Array
    coupling: Array
    diagonal: Array
    # The columns' regressions on the free one, and that one's own curvature.
    centre: Array
    free_curvature: Array
    R: Array
    T: Array
    # For competing classes, the mean change in each row's scores.
    M: Array


class SweepPenalty(NamedTuple):
    """A `Groupwise` penalty as the plain arrays that compiled code takes."""

    l1: Array
    l2: Array
    lower: Array
    upper: Array
    weight: Array
    # Where each group begins, and last where they end.
    ends: Indices
    # The size of gradient that a feature's violation is measured against.
    level: Array


class Workspace(NamedTuple):
    """The arrays that sweeps work in. Allocating them in compiled code would slow its compiling."""

    all_groups: Indices
    # The groups that are not zero come first.
    active: Indices
    # The latest iterates.
    history: Array
    scratch: Array
    # Anderson's equations.
    system: Array

    @classmethod
    def of(cls, X: Array, n_groups: int) -> "Workspace":
        """Return room for sweeps on X."""
        return cls(
            np.arange(n_groups),
            np.arange(n_groups),
            np.empty((_MEMORY + 1, *X.shape)),
            np.empty((3, *X.shape)),
            np.empty((_MEMORY + 1, _MEMORY + 1)),
        )
