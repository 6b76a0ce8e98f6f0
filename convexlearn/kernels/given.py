"""Kernels whose values the user supplies, and which are therefore checked."""

import threading
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import model_validator

from convexlearn.arrays import Array, dense
from convexlearn.components.values import PYTHON_FUNCTION, invalid
from convexlearn.errors import SpecError
from convexlearn.kernels.base import Kernel, Points
from convexlearn.kernels.pairs import Computed, Pairs, RowIndex


class GivenKernel(Kernel):
    """A kernel that may not be positive semidefinite, which `repair: clip` mends."""

    repair: Literal["clip"] | None = None
    is_trusted = False


class PrecomputedKernel(GivenKernel):
    """The features are the kernel's values: column j holds each row's with row j of the training
    data. `repair: clip` sets negative eigenvalues to zero."""

    type: Literal["precomputed"] = "precomputed"
    is_precomputed = True

    @model_validator(mode="after")
    def _is_not_normalised(self) -> Self:
        if self.normalize:
            raise invalid(
                "New rows bring no k(x, x). Normalise the values beforehand.", "normalize"
            )
        return self

    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        values = left.numbers(self.columns)
        if right.rows.max(initial=0) >= values.shape[1]:
            raise SpecError(
                "A precomputed kernel needs a column for each row of the training data."
            )
        return Computed((len(left), len(right)), lambda i, j: dense(values[i][:, right.rows[j]]))

    def plain_diagonal(self, points: Points) -> Array:
        """Return k(x, x), which is known for training rows only."""
        return self.plain_pairs(points, points).compute_diagonal()

    def plain_formula(self) -> str:
        return "the precomputed values"


class CustomKernel(GivenKernel):
    """A Python `function` from m and n rows to their m × n values. It gets two matrices of
    features or, with `text`, two lists of one column's strings."""

    type: Literal["custom"] = "custom"
    function: Annotated[Callable[[Any, Any], Any], *PYTHON_FUNCTION]
    text: bool = False
    positional = ("function",)

    @property
    def takes_text(self) -> bool:  # type: ignore[override]
        return self.text

    def _arguments(self, points: Points) -> Any:
        """Return these rows as the user's function takes them: features, or strings."""
        if not self.text:
            return points.numbers(self.columns)
        names = self.columns or list(points.texts)
        if len(names) > 1:
            raise SpecError("A function on text takes one column. Add a kernel for each.")
        return np.array(points.texts[names[0]], object)

    def plain_pairs(self, left: Points, right: Points) -> Pairs:
        a = self._arguments(left)
        b = self._arguments(right)
        lock = threading.Lock()

        def block(i: RowIndex, j: RowIndex) -> Array:
            first, second = (x.tolist() if self.text else x.copy() for x in (a[i], b[j]))
            with lock:
                values = np.array(dense(self.function(first, second)), float)
            shape = a[i].shape[0], b[j].shape[0]
            if values.shape != shape or not np.isfinite(values).all():
                raise SpecError(
                    f"kernel: given {shape[0]} and {shape[1]} rows, the function must return a "
                    f"finite matrix of shape {shape}. It returned one of shape {values.shape}."
                )
            return values

        return Computed((len(left), len(right)), block)

    def plain_diagonal(self, points: Points) -> Array:
        return self.plain_pairs(points, points).compute_diagonal(step=32)

    def plain_formula(self) -> str:
        return f"{getattr(self.function, '__name__', 'function')}(x, x′)"
