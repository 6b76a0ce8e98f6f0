"""Total variation: β‖Dw‖₁, with D the differences of some order between neighbours."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from convexlearn.functions.norms import Norm, SumNorm
from convexlearn.penalties.base import CoefficientSelector, NormRegularizer, View


class TotalVariation(NormRegularizer):
    """β‖Dw‖₁, with D the differences between neighbours in the order of `features`. Order 1
    makes runs of equal coefficients, order 2 straight runs. A category's levels are neighbours in
    their stated order, and only of each other."""

    type: Literal["total_variation"] = "total_variation"
    order: Annotated[int, Field(ge=1, le=10)] = 1

    @property
    def sees_shifts(self) -> bool:
        return False

    def norm(self, coefficients: CoefficientSelector) -> tuple[Norm, View]:
        from scipy import sparse

        k = self.order
        chains = [chain for chain in coefficients.chains(self.features) if len(chain) > k]
        if not chains:
            return SumNorm(), View(np.zeros(0, np.intp))
        stencil = [(-1.0) ** (k - i) * math.comb(k, i) for i in range(k + 1)]
        blocks = [
            sparse.diags_array(stencil, offsets=range(k + 1), shape=(len(chain) - k, len(chain)))
            for chain in chains
        ]
        differences = sparse.block_diag(blocks, format="csr")
        columns = np.concatenate(chains)
        # A baseline level's coefficient is zero, and adds nothing to a difference.
        kept = np.flatnonzero(columns >= 0)
        return SumNorm(), View(columns[kept], matrix=differences[:, kept])

    def symbol(self) -> str:
        return "‖Dw‖₁" if self.order == 1 else f"‖D^{self.order} w‖₁"
