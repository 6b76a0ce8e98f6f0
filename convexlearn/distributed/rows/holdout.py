"""The holdout, drawn from counts alone. A seed holds out the same rows as it does in memory."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from convexlearn.arrays import Indices, Mask, ends_of
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.inputs.holdout import draw_holdout, nothing_held_out
from convexlearn.distributed.rows.dataset import DistributedDataset
from convexlearn.distributed.rows.metadata import (
    DatasetMetadata,
    LevelCounts,
    PartitionStatistics,
    merge_level_counts,
)
from convexlearn.spec.spec import Spec


@dataclass(frozen=True)
class _HoldoutSide:
    """The choice of one partition's training rows, or of its test rows."""

    # A bit for each of its groups, or for each row, in their order or class by class.
    is_held_bits: NDArray[np.uint8]
    by_class: bool
    is_test: bool

    def __call__(self, examples: Dataset) -> Mask:
        n = examples.table.n_rows
        is_on_side = np.unpackbits(self.is_held_bits) == self.is_test
        if examples.groups is not None:
            return is_on_side[examples.groups.levels().codes]
        if not self.by_class:
            return is_on_side[:n]
        chosen = np.empty(n, bool)
        chosen[np.argsort(examples.targets[0].levels().codes, kind="stable")] = is_on_side[:n]
        return chosen


def split_holdout(
    spec: Spec, metadata: DatasetMetadata, by_class: bool
) -> tuple[DistributedDataset, DistributedDataset]:
    """Return the training rows and the held-out ones.

    Whole groups are held out where there are any, and otherwise rows, of each class if `by_class`.
    """
    statistics = metadata.statistics
    if groups := [each.groups for each in statistics if each.groups]:
        if metadata.dataset.first_header.is_corpus:
            groups = _numbered_consecutively(groups)
        all_groups, positions = merge_level_counts(groups)
        (is_held,) = draw_holdout(spec, [len(all_groups.values)])
        masks = [is_held[among_all] for among_all in positions]
        drawn_from = f"{len(all_groups.values):,} group(s)"
    else:
        counts = _rows_by_stratum(statistics, by_class)
        masks = _draw_rows(spec, counts)
        drawn_from = f"{counts.sum():,} rows"
    if not any(mask.any() for mask in masks):
        raise nothing_held_out(spec, drawn_from)
    training = [_HoldoutSide(np.packbits(mask), by_class, is_test=False) for mask in masks]
    test = [replace(side, is_test=True) for side in training]
    return metadata.dataset.select_rows(training), metadata.dataset.select_rows(test)


def _numbered_consecutively(groups: list[LevelCounts]) -> list[LevelCounts]:
    """Renumber the sentences of annotated text, whose every file numbers them from one."""
    renumbered = []
    last = 0
    for sentences in groups:
        numbers = [last + int(label) for label in sentences.values]
        renumbered.append(sentences._replace(values=[*numbers]))
        last = max(numbers)
    return renumbered


def _rows_by_stratum(statistics: list[PartitionStatistics], by_class: bool) -> Indices:
    """Return the numbers of rows, with a row for each stratum and a column for each partition."""
    if not by_class:
        return np.array([[each.n_rows for each in statistics]])
    classes = [each.classes for each in statistics if each.classes]
    all_classes, positions = merge_level_counts(classes)
    counts = np.zeros((len(all_classes.values), len(statistics)), np.intp)
    for j, (among_all, counted) in enumerate(zip(positions, classes, strict=True)):
        counts[among_all, j] = counted.counts
    return counts


def _draw_rows(spec: Spec, counts: Indices) -> list[Mask]:
    """Return which rows of each partition are held out, stratum after stratum."""
    by_stratum = draw_holdout(spec, counts.sum(axis=1).tolist())
    pieces = [
        [is_held[start:stop] for start, stop in pairwise(ends_of(sizes).tolist())]
        for is_held, sizes in zip(by_stratum, counts, strict=True)
    ]
    return [np.concatenate(of_partition) for of_partition in zip(*pieces, strict=True)]
