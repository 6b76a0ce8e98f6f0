"""The array types used throughout."""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
# One number for every entry, or one number each.
Entrywise: TypeAlias = float | Array
# A scipy.sparse array. Importing scipy costs more than a small solve, so it is not named here.
SparseMatrix: TypeAlias = Any


def total(parts: Iterable[Any]) -> Array:
    """The sum of one or more arrays, with no copy of a single one."""
    return reduce(operator.add, parts)
