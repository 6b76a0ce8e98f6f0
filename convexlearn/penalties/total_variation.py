"""Total variation: β‖Dw‖₁, with D the differences of some order between neighbours."""

import math
from typing import Annotated, Literal

from pydantic import Field

from convexlearn.functions.norms import Norm, SumNorm
from convexlearn.penalties.base import Coefficients, NormRegularizer, View


class TotalVariation(NormRegularizer):
    """β‖Dw‖₁, with D the differences between neighbours in the order of `features`. Order 1
    makes runs of equal coefficients, order 2 straight runs."""

    type: Literal["total_variation"] = "total_variation"
    order: Annotated[int, Field(ge=1, le=10)] = 1

    def norm(self, coefficients: Coefficients) -> tuple[Norm, View]:
        from scipy import sparse

        columns, k = coefficients.select(self.features), self.order
        if len(columns) <= k:
            return SumNorm(), View(columns[:0])
        stencil = [(-1.0) ** (k - i) * math.comb(k, i) for i in range(k + 1)]
        shape = (len(columns) - k, len(columns))
        differences = sparse.diags_array(stencil, offsets=range(k + 1), shape=shape, format="csr")
        return SumNorm(), View(columns, matrix=differences)

    def symbol(self) -> str:
        return "‖Dw‖₁" if self.order == 1 else f"‖D^{self.order} w‖₁"
