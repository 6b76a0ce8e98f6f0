"""A loss written in CVXPY on several outputs, with each output's rows compiled apart.

The witness is that of each output in turn, so an output can be solved and certified on its own.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.functions.affine import Affine
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.cvxpy_function import Conjugate, CvxpyFunction
from convexlearn.functions.description import Description


class CostByOutput(CvxpyFunction):
    """The sum of one cost for each output. The entries of z are those of each output in turn."""

    separable = True

    def __init__(self, costs: Sequence[CvxpyFunction]) -> None:
        sizes = [cost.size for cost in costs]
        super().__init__(sum(sizes))
        self.costs = costs
        self._output_of_entry = np.repeat(np.arange(len(costs)), sizes)
        self._entries = np.split(np.arange(self.size), np.cumsum(sizes)[:-1])
        self._output_of_witness = np.repeat(np.arange(len(costs)), [c.witness_size for c in costs])
        self.floor = sum(cost.floor for cost in costs)
        self.needs = frozenset().union(*(cost.needs for cost in costs))
        self.exponent = costs[0].exponent
        self.cone_sides = [side for cost in costs for side in cost.cone_sides]
        self.attains_minimum = all(cost.attains_minimum for cost in costs)

    def _compiled(self) -> Description:
        raise NotImplementedError("each output has its own description")

    def _each(self) -> list[tuple[CvxpyFunction, Indices]]:
        return list(zip(self.costs, self._entries, strict=True))

    def entries(self, z: Array) -> Array:
        return np.concatenate([cost.entries(z[own]) for cost, own in self._each()])

    def rows(self, kept: Indices) -> CostByOutput:
        """Return the sum over the outputs that these entries make up."""
        return CostByOutput([self.costs[output] for output in self._outputs_of(kept)])

    def witness_places(self, kept: Indices) -> Indices:
        """Return where the witness of `rows(kept)` lies in its own."""
        return np.flatnonzero(np.isin(self._output_of_witness, self._outputs_of(kept)))

    def _outputs_of(self, entries: Indices) -> Indices:
        return np.unique(self._output_of_entry[entries])

    @property
    def witness_size(self) -> int:
        return len(self._output_of_witness)

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        lower = np.empty(self.size)
        upper = np.empty(self.size)
        for cost, own in self._each():
            lower[own], upper[own] = cost.dual_box()
        return lower, upper

    def witnessed(self, z: Array, alpha: Array, witness: Array, unit: Array) -> Conjugate:
        ends = np.cumsum([cost.witness_size for cost in self.costs])
        conjugates = [
            cost.witnessed(z[own], alpha[own], its_witness, unit[own])
            for (cost, own), its_witness in zip(
                self._each(), np.split(witness, ends[:-1]), strict=True
            )
        ]
        return Conjugate(sum(c.value for c in conjugates), sum(c.charge for c in conjugates))

    def describe(self, form: ConicForm, z: Affine) -> None:
        readers = []
        for cost, own in self._each():
            cost.describe(form, z.take(own))
            assert form.witness is not None
            readers.append(form.witness)
        form.witness = lambda variables, multipliers: np.concatenate(
            [read(variables, multipliers) for read in readers]
        )
