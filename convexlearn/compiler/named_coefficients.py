"""How penalties and constraints find the coefficients that they act on."""

from collections.abc import Sequence
from dataclasses import dataclass

from convexlearn.arrays import Indices, SparseMatrix
from convexlearn.data import Table
from convexlearn.errors import SpecError
from convexlearn.features.columns import Columns
from convexlearn.features.fitted import Features


@dataclass(frozen=True)
class NamedCoefficients:
    """The coefficients as a penalty sees them: found by the names of features and columns."""

    features: Features
    n_outputs: int
    table: Table | None = None

    @property
    def is_fold(self) -> bool:
        return self.features.is_fold

    def select(self, names: Sequence[str] | None, narrow: bool = False) -> Indices:
        return self.features.select(names, narrow)

    def with_baselines(self, chosen: Indices) -> Indices:
        return self.features.with_baselines(chosen)

    def column_with_baseline(self, name: str) -> str | None:
        return self.features.column_with_baseline(name)

    def chains(self, names: Sequence[str] | None) -> list[Indices]:
        from convexlearn.features.neighbours import chains

        return chains(self.features, names)

    def rises(self, column: str) -> SparseMatrix:
        from convexlearn.features.curves import rises

        if self.table is None:
            raise SpecError("A matrix has no curves. Remove this constraint.")
        return rises(self.features, column, self.table)

    def by_source(self, chosen: Indices) -> list[Indices]:
        return self.features.by_source(chosen)


def unnamed_coefficients(width: int, n_outputs: int) -> NamedCoefficients:
    """Return coefficients whose features are known only by their positions."""
    return NamedCoefficients(Features([Columns(list(map(str, range(width))))]), n_outputs)
