"""What the client knows of rows that the workers read: counts, roles and classes, but no values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.inputs.targets import MOST_CLASSES, is_two_sided, too_many_classes
from convexlearn.data import Label, Levels, Table
from convexlearn.data.labels import distinct_levels
from convexlearn.distributed.rows.dataset import DistributedDataset
from convexlearn.errors import DataError
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import Role


class LevelCounts(NamedTuple):
    """A column's sorted levels, with the rows and the weight of each."""

    values: list[Label]
    counts: Indices
    weights: Array
    # Whether levels that are spelt nearly alike are one.
    merges_spellings: bool = False


def count_levels(table: Table, name: str, weight: Array) -> LevelCounts:
    """Return the levels of a column, with the rows and the weight of each."""
    values, codes = table.levels(name)
    weights = np.bincount(codes, weight).view(np.float64)
    return LevelCounts(values, np.bincount(codes), weights, bool(table.meanings.merge_levels))


def merge_level_counts(partitions: Sequence[LevelCounts]) -> tuple[LevelCounts, list[Indices]]:
    """Return the counts over all partitions, and where each one's levels are among all."""
    labels = [counted.values for counted in partitions]
    # Whole numbers in one partition and fractions in another are one column of floats.
    kinds = {type(values[0]) for values in labels if values}
    if len(kinds) > 1:
        common = next(kind for kind in (str, float, int) if kind in kinds)
        labels = [list(map(common, values)) for values in labels]
    spellings = sorted({label for values in labels for label in values})
    merges = any(counted.merges_spellings for counted in partitions)
    levels, codes = distinct_levels(Levels(spellings, np.arange(len(spellings))), merges)
    code_of = dict(zip(spellings, codes.tolist(), strict=True))
    positions = [np.array([code_of[label] for label in values], np.intp) for values in labels]
    counts = np.zeros(len(levels), np.intp)
    weights = np.zeros(len(levels))
    for among_all, counted in zip(positions, partitions, strict=True):
        counts[among_all] += counted.counts
        weights[among_all] += counted.weights
    return LevelCounts(levels, counts, weights, merges), positions


class _TargetColumn(NamedTuple):
    name: str
    # False for an array that was given beside the table.
    is_in_table: bool
    is_numeric: bool


class PartitionStatistics(NamedTuple):
    """What a worker reports of one partition's examples."""

    source: str
    n_rows: int
    # The columns that have a role, and so are no features.
    taken: frozenset[str]
    targets: list[_TargetColumn]
    offset: str | None
    # Where there are classes, their counts, and how a message names the first row of each.
    classes: LevelCounts | None
    first_rows: list[str]
    groups: LevelCounts | None


@dataclass(frozen=True)
class DatasetMetadata:
    """The partitions that have examples, with the statistics of each."""

    dataset: DistributedDataset
    statistics: list[PartitionStatistics]
    # It has the names, types and roles of the whole, and none of its values.
    prototype: Dataset


@dataclass(frozen=True)
class _DistributedTarget(Role):
    """A target that answers from the statistics of all the partitions."""

    has_numbers: bool = True
    statistics: list[PartitionStatistics] = field(default_factory=list)

    def is_numeric(self) -> bool:
        return self.has_numbers

    def _classes(self) -> tuple[LevelCounts, list[Indices]]:
        return merge_level_counts([each.classes for each in self.statistics if each.classes])

    def levels(self) -> Levels:
        return Levels(self._classes()[0].values, np.zeros(0, np.intp))

    def rarest(self) -> tuple[Label, str]:
        classes, positions = self._classes()
        rarest = int(classes.counts.argmin())
        first = next(j for j, among_all in enumerate(positions) if rarest in among_all)
        in_partition = positions[first].tolist().index(rarest)
        return classes.values[rarest], self.statistics[first].first_rows[in_partition]


def collect_metadata(dataset: DistributedDataset) -> DatasetMetadata:
    """Make one pass for the partitions' statistics, and leave out those with no examples."""
    spec = dataset.options.spec
    dataset, statistics = dataset.map_nonempty(_statistics, spec, dataset.options.is_training)
    n_rows = sum(each.n_rows for each in statistics)
    first = statistics[0]
    table = dataset.prototype_table(n_rows)
    separate_table = table.renamed(table.names)
    separate_table.source = "y"
    targets: list[Role] = [
        _DistributedTarget(
            table if target.is_in_table else separate_table,
            target.name,
            has_numbers=all(each.targets[j].is_numeric for each in statistics),
            statistics=statistics,
        )
        for j, target in enumerate(first.targets)
    ]
    offset = None if first.offset is None else Role(table, first.offset)
    weight = np.broadcast_to(1.0, n_rows)
    prototype = Dataset(table, targets, weight, offset, None, None, first.taken)
    if classes := [each.classes for each in statistics if each.classes]:
        table.compare_levels(targets[0].name, merge_level_counts(classes)[0].values)
    if spec.structure and not dataset.first_header.is_corpus:
        _check_examples_are_whole(spec, statistics)
    return DatasetMetadata(dataset, statistics, prototype)


def _statistics(examples: Dataset, spec: Spec, is_training: bool) -> PartitionStatistics:
    table = examples.table
    target = examples.targets[0]
    classes = None
    first_rows = []
    if is_training and len(examples.targets) == 1 and _may_have_classes(spec, target):
        classes = count_levels(target.table, target.name, examples.weight)
        if len(classes.values) > MOST_CLASSES:
            raise too_many_classes(target, len(classes.values))
        rows = np.unique(target.levels().codes, return_index=True)[1]
        first_rows = list(map(target.table.where, rows.tolist()))
    targets = [
        _TargetColumn(role.name, role.table.source == table.source, _has_numbers(spec, role))
        for role in examples.targets
    ]
    groups = examples.groups
    return PartitionStatistics(
        source=table.source,
        n_rows=table.n_rows,
        taken=examples.taken,
        targets=targets,
        offset=examples.offset.name if examples.offset else None,
        classes=classes,
        first_rows=first_rows,
        groups=count_levels(groups.table, groups.name, examples.weight) if groups else None,
    )


def _has_numbers(spec: Spec, target: Role) -> bool:
    try:
        return target.is_numeric()
    except DataError:
        if _may_have_classes(spec, target):  # Such as 1, 2 and 3+.
            return False
        raise


def _may_have_classes(spec: Spec, target: Role) -> bool:
    is_many = spec.loss.across_classes == "always" or spec.outputs.type == "multiclass"
    return bool(spec.structure) or is_many or is_two_sided(spec, target)


def _check_examples_are_whole(spec: Spec, statistics: list[PartitionStatistics]) -> None:
    """Raise if an example of a structure has rows in two partitions."""
    groups, positions = merge_level_counts([each.groups for each in statistics if each.groups])
    shared = np.flatnonzero(np.bincount(np.concatenate(positions)) > 1)
    if len(shared):
        pairs = zip(statistics, positions, strict=True)
        one, other, *_ = (each.source for each, among_all in pairs if shared[0] in among_all)
        raise DataError(
            f"The {spec.structure} {groups.values[shared[0]]!r} has rows in {one} and in {other}, "
            "but on Dask each must lie within one part. Write the parts so (for a Dask frame, "
            "`shuffle` on the group), give different ones different names, or set "
            "`solve.engine: memory`."
        )
