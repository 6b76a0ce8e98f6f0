"""What passes between a predictor and the model file."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.features.fitted import Features
from convexlearn.model.packing import unpacked
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.spec import Spec


class PredictorState(NamedTuple):
    """What a predictor writes."""

    # Members of the archive by name, each a vector or matrix of floats.
    arrays: dict[str, Array]
    # Entries of the header by key, each plain data that may hold further arrays.
    sections: dict[str, Any]

    def with_section(self, key: str, section: Any) -> "PredictorState":
        return PredictorState(self.arrays, self.sections | {key: section})


@dataclass(frozen=True)
class SavedModel:
    """A model file with its spec, features and outputs read, and nothing else checked yet."""

    spec: Spec
    features: Features
    schema: OutputSchema
    header: dict[str, Any]
    arrays: dict[str, Array]
    duals: dict[str, Array]

    @property
    def has_nonlinear_kernel(self) -> bool:
        """Whether the model keeps support vectors, or its spec says that it should."""
        if self.header.get("machine") is not None:
            return True
        kernel = self.spec.kernel
        return kernel is not None and not kernel.is_linear(self.features.select)

    def section(self, key: str) -> Any:
        """Return an entry of the header, with its arrays in their places."""
        return unpacked(self.header[key], self.arrays)

    def coefficients(self, n_rows: int) -> Array:
        """Return the coefficients, which must have this many rows and a column for each output."""
        coef = self.arrays["coef"]
        _check(coef, (n_rows, *self._output_shape))
        return coef

    def intercept(self) -> Entrywise:
        """Return the intercept: one for each output, but only one for the cells of a matrix."""
        intercept = np.array(self.header["intercept"], float)
        _check(intercept, () if self.schema.kind == "matrix" else self._output_shape)
        return intercept if intercept.ndim else float(intercept)

    @property
    def _output_shape(self) -> tuple[int, ...]:
        return () if self.schema.kind == "single" else (len(self.schema.names),)


def _check(array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError("coefficients do not match the features and outputs")
    if not np.isfinite(array).all():
        raise ValueError("coefficients are not finite")
