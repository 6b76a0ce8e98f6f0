"""A working set under a loss that compares rows, whose Gram matrix has the loss's whole Hessian."""

from collections.abc import Sequence

import numpy as np

from convexlearn.arrays import Array, dense_batches
from convexlearn.functions.curvature import General, Local
from convexlearn.products import divided_product
from convexlearn.solvers.native.coordinate.working_columns import WorkingColumns
from convexlearn.solvers.native.coordinate.working_gram import WorkingGram


class ComparedColumns(WorkingColumns):
    """The columns of one block. Sweeps on them see only the diagonal stand-in for the Hessian."""

    def follow(self, locals_: Sequence[Local]) -> None:
        (self._local,) = locals_

    def current_gram(self, h: Sequence[Array] | None) -> WorkingGram:
        if h is not None:
            curvature = self._local.curvature()
            assert isinstance(curvature, General)
            self._curvature = curvature
        return super().current_gram(h)

    def gram_rows(self, h: Sequence[Array], first: int) -> Array:
        (part,) = self.parts
        # What h adds to the stand-in is the damping, and a trace of h keeps the matrix definite.
        damping = h[0][0] * (1 + 1e-11) - self._curvature.diagonal
        rows = [np.zeros((0, part.shape[1]))]
        for columns in dense_batches(part[:, first:].T):
            curved = self._curvature.times(columns)
            curved += columns * damping
            rows.append(divided_product(curved, part) if self.is_dense else curved @ part)
        return np.vstack(rows)
