"""Inputs and outputs that are Python objects, under a user's own structure."""

from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Table
from convexlearn.families.structured.layouts.base import StructureLayout
from convexlearn.families.structured.structures.custom import Callbacks, CustomStructure
from convexlearn.model.capabilities import Truth
from convexlearn.model.predictor import Decoded
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.spec import Spec, error_in


class Supplied(StructureLayout):
    """The layout of a user's own structure, in which each row is one example."""

    distance = "the structure's `cost`"

    def __init__(self, spec: Spec, width: int = 0) -> None:
        super().__init__(spec, OutputSchema())
        assert spec.outputs.structure is not None
        self.definition = spec.outputs.structure
        self.width = width

    @property
    def n_shared(self) -> int:
        return self.width

    def state(self) -> dict[str, Any]:
        return {"width": self.width}

    def structure(self, table: Table, truth: Truth | None = None) -> CustomStructure:
        assert truth is not None
        definition = self.definition
        if self.spec.loss.type == "crf" and definition.marginals is None:
            message = (
                "`crf` needs the structure's `marginals`. Give them, or use `structured_hinge`."
            )
            raise error_in(self.spec, message, "loss")
        calls = Callbacks(
            definition.feature_map, definition.oracle, definition.cost, definition.marginals
        )
        structure = CustomStructure(
            calls, table.objects(), truth.targets[0].table.objects(), definition.exact
        )
        self.width = structure.n_shared
        return structure

    def decode(self, table: Table, cells: Array, shared: Array) -> Decoded:
        outputs = (self.definition.oracle(x, shared.copy(), None) for x in table.objects())
        return Decoded(np.fromiter(outputs, object, table.n_rows))

    def distances(self, table: Table, truth: Truth, decoded: Decoded) -> Array:
        true = truth.targets[0].table.objects()
        return np.array(list(map(self.definition.cost, true, decoded.predictions)), float)

    def measure(
        self, table: Table, truth: Truth, decoded: Decoded, weight: Array
    ) -> dict[str, Any]:
        costs = self.distances(table, truth, decoded)
        return {
            "accuracy": np.average(costs == 0, weights=weight),
            "cost": np.average(costs, weights=weight),
        }

    def named(self, shared: Array) -> dict[str, Any]:
        return {f"w{j}": w for j, w in enumerate(shared)}
