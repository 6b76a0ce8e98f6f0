"""Made-up rows in which a few columns vary, for `Model.curve` and the curves of the report."""

from collections.abc import Mapping
from typing import Any

from convexlearn.arrays import Array
from convexlearn.data import Label, Table, as_table
from convexlearn.features.crossed import encoder_of
from convexlearn.model.column_ranges import categories_of
from convexlearn.model.state import ModelState


class Probe:
    """A model's scores of rows whose other columns are held at `typical` values."""

    def __init__(self, model: ModelState) -> None:
        self.model = model
        features = model.features
        self.categories: dict[str, list[Label]] = categories_of(features)
        self.dates = {column for part in features.parts for column in encoder_of(part).dates}
        # NaN stands for a column that has no value at all.
        self.typical: dict[str, Any] = dict.fromkeys(features.columns, float("nan"))

    def table(self, varied: Mapping[str, Any]) -> Table:
        """Return rows with these values in some columns, and typical ones in the others."""
        n_rows = len(next(iter(varied.values())))
        return as_table({c: varied.get(c, [value] * n_rows) for c, value in self.typical.items()})

    def scores(self, varied: Mapping[str, Any]) -> Array:
        """Return the scores of those rows, with a column for each output."""
        table = self.table(varied)
        return self.model.scores_at(self.model.inputs(table), 0.0).reshape(table.n_rows, -1)
