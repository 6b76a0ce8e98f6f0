"""Rows that are the candidate links of matchings."""

from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Table
from convexlearn.families.structured.layouts.base import StructureLayout, accuracies, f1_of_signs
from convexlearn.families.structured.structures.matchings import Matchings
from convexlearn.model.capabilities import Truth
from convexlearn.model.predictor import Decoded


class Linked(StructureLayout):
    """The layout of matchings, in which a row's prediction says whether its link is made."""

    def structure(self, table: Table, truth: Truth | None = None) -> Matchings:
        places = table.places
        assert places is not None
        left, right = places.coordinates[places.rows].T
        if truth is None:
            return Matchings(places.rows, places.ends, (left, right))
        linked = truth.y[places.rows] > 0
        scales = self._scales(np.diff(places.ends))
        matchings = Matchings(places.rows, places.ends, (left, right), linked, scales)
        for ends, key in ((matchings.left, "row"), (matchings.right, "column")):
            shared = np.flatnonzero(linked & (np.bincount(ends, linked)[ends] > 1))
            if len(shared):
                first, second = places.rows[shared[ends[shared] == ends[shared[0]]][:2]].tolist()
                raise truth.targets[0].fault(
                    second,
                    f"this link has the same {getattr(self.spec.outputs, key)!r} as the one at "
                    f"{table.where(first)}, and a matching has at most one for each. Keep one.",
                )
        return matchings

    def decode(self, table: Table, cells: Array, shared: Array) -> Decoded:
        assert self.schema.two_classes is not None
        structure = self.structure(table)
        made = np.zeros(table.n_rows, np.intp)
        z = np.append(cells, shared)
        examples = np.arange(structure.n_examples)
        best = structure.best(z, examples, augmented=False).outputs
        made[structure.usage(best.parts).columns] = 1
        return Decoded(np.array(self.schema.two_classes.negative_and_positive())[made])

    def measure(
        self, table: Table, truth: Truth, decoded: Decoded, weight: Array
    ) -> dict[str, Any]:
        assert self.schema.two_classes is not None
        true = truth.y > 0
        made = decoded.predictions == self.schema.two_classes.negative_and_positive()[1]
        return accuracies(table, true == made, weight) | {"f1": f1_of_signs(true, made, weight)}
