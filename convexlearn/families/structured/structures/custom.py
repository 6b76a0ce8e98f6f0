"""A user's own structure, known through a feature map Ψ(x, y) and an oracle.

Each output that has been seen is one part, and all the weights are shared.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, dense
from convexlearn.errors import SpecError
from convexlearn.families.structured.structures.base import (
    BestOutputs,
    Marginals,
    SparseEntries,
    Structure,
    StructuredOutputs,
    StructureSize,
)
from convexlearn.progress import raise_if_abandoned


class Callbacks(NamedTuple):
    """The functions that define a user's structure."""

    feature_map: Callable[[Any, Any], Any]
    oracle: Callable[[Any, Array, Any], Any]
    cost: Callable[[Any, Any], float]
    marginals: Callable[[Any, Array], tuple[float, Any]] | None


class _SeenOutput(NamedTuple):
    """An output of one example, with the nonzero entries of its features and its Δ."""

    example: int
    output: Any
    places: Indices
    values: Array
    cost: float


class CustomStructure(Structure):
    """A structure whose inference is a user's Python oracle."""

    method = "your oracle"
    has_program = False
    is_costly = True

    def __init__(
        self, calls: Callbacks, inputs: Sequence[Any], outputs: Sequence[Any], is_exact: bool
    ) -> None:
        self.calls = calls
        self.inputs = inputs
        self.true_outputs = outputs
        self.is_exact = is_exact
        self.has_marginals = calls.marginals is not None
        self.caveat = "The certificate takes your oracle's word that its outputs are the best."
        width = dense(calls.feature_map(inputs[0], outputs[0])).size
        super().__init__(np.zeros(0, np.intp), np.zeros(len(inputs) + 1, np.intp), (0, 1), width)
        self.seen: list[_SeenOutput] = []
        self._numbers: dict[tuple[int, bytes, bytes, float], int] = {}
        for example, output in enumerate(outputs):
            if cost := self.seen[self.number(example, output)].cost:
                raise SpecError(
                    f"`cost` charges {cost:g} for getting example {example} right. Make that zero."
                )

    def _vector(self, given: Any, name: str, example: int) -> Array:
        """Return what the callback `name` gave as a vector, or refuse it."""
        vector = dense(given).astype(float).ravel()
        if len(vector) != self.n_shared or not np.isfinite(vector).all():
            raise SpecError(
                f"`{name}` must always give {self.n_shared:,} finite numbers, as for the first "
                f"example. For example {example} it gave {len(vector):,}, or NaN or infinity."
            )
        return vector

    def number(self, example: int, output: Any) -> int:
        """Return the number of an output's part, adding one if the output is new."""
        features = self.calls.feature_map(self.inputs[example], output)
        vector = self._vector(features, "feature_map", example)
        places = np.flatnonzero(vector)
        cost = float(self.calls.cost(self.true_outputs[example], output))
        if not 0 <= cost < np.inf:
            raise SpecError(f"`cost` gave {cost:g} for example {example}. Use zero or more.")
        key = example, places.tobytes(), vector[places].tobytes(), cost
        if key not in self._numbers:
            self._numbers[key] = len(self.seen)
            self.seen.append(_SeenOutput(example, output, places, vector[places], cost))
        return self._numbers[key]

    @cached_property
    def truth(self) -> StructuredOutputs:
        examples = np.arange(self.n_examples)
        return StructuredOutputs.of(examples, examples, examples)

    def best(self, z: Array, examples: Indices, augmented: bool) -> BestOutputs:
        parts = []
        for i in examples.tolist():
            raise_if_abandoned()
            true = self.true_outputs[i] if augmented else None
            parts.append(self.number(i, self.calls.oracle(self.inputs[i], z.copy(), true)))
        seen = [self.seen[part] for part in parts]
        values = [z[each.places] @ each.values + (each.cost if augmented else 0.0) for each in seen]
        return BestOutputs(
            StructuredOutputs.of(examples, np.arange(len(parts)), np.array(parts)), np.array(values)
        )

    def marginals(self, z: Array, weight: Array) -> Marginals:
        assert self.calls.marginals is not None
        totals = np.empty(self.n_examples)
        expected = np.zeros(len(z))
        for i, x in enumerate(self.inputs):
            totals[i], mean = self.calls.marginals(x, z.copy())
            expected += weight[i] * self._vector(mean, "marginals", i)
        return Marginals(totals, expected)

    def usage(self, parts: Indices) -> SparseEntries:
        seen = [self.seen[part] for part in parts.tolist()]
        pieces = [(np.array([j]), each.places, each.values) for j, each in enumerate(seen)]
        return SparseEntries.of((parts[:0], 0, 0.0), *pieces)

    def cost(self, parts: Indices) -> Array:
        return np.array([self.seen[part].cost for part in parts.tolist()])

    def balance(self, parts: Indices) -> SparseEntries:
        examples = np.array([self.seen[part].example for part in parts.tolist()], np.intp)
        return SparseEntries.of((np.arange(len(parts)), examples, 1.0))

    def supply(self) -> SparseEntries:
        return SparseEntries.of((self.truth.examples, self.truth.examples, 1.0))

    def all_parts(self) -> Indices:
        return np.arange(len(self.seen))

    def knows(self, parts: Indices) -> Mask:
        return (parts >= 0) & (parts < len(self.seen))

    def size(self) -> StructureSize:
        return StructureSize(len(self.seen), self.n_examples, np.nan)
