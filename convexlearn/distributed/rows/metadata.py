"""What the client knows of rows that the workers read: counts, roles and classes, and no values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.inputs.targets import MOST_CLASSES, is_two_sided, too_many_classes
from convexlearn.data import Label, Levels, Table
from convexlearn.data.labels import distinct_levels
from convexlearn.distributed.rows.dataset import Rows
from convexlearn.errors import DataError
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import Role


class Census(NamedTuple):
    """A column's sorted levels, with the rows and the weight of each."""

    values: list[Label]
    counts: Indices
    weights: Array
    # Whether levels that are spelt nearly alike are one.
    merges: bool = False


def census_of(table: Table, name: str, weight: Array) -> Census:
    values, codes = table.levels(name)
    weights = np.bincount(codes, weight).view(np.float64)
    return Census(values, np.bincount(codes), weights, bool(table.meanings.merge_levels))


def merged(parts: Sequence[Census]) -> tuple[Census, list[Indices]]:
    """Also where each part's levels are among all."""
    labels = [each.values for each in parts]
    # Whole numbers in one part and fractions in another are one column of floats.
    kinds = {type(each[0]) for each in labels if each}
    if len(kinds) > 1:
        common = next(kind for kind in (str, float, int) if kind in kinds)
        labels = [list(map(common, each)) for each in labels]
    spellings = sorted({label for each in labels for label in each})
    merges = any(each.merges for each in parts)
    values, codes = distinct_levels(Levels(spellings, np.arange(len(spellings))), merges)
    position = dict(zip(spellings, codes.tolist(), strict=True))
    places = [np.array([position[label] for label in each], np.intp) for each in labels]
    counts = np.zeros(len(values), np.intp)
    weights = np.zeros(len(values))
    for own, each in zip(places, parts, strict=True):
        counts[own] += each.counts
        weights[own] += each.weights
    return Census(values, counts, weights, merges), places


class Tally(NamedTuple):
    """Of one part's examples."""

    source: str
    n_rows: int
    taken: frozenset[str]
    # Each one's name, whether it is a column of the table, and whether it holds numbers.
    targets: list[tuple[str, bool, bool]]
    offset: str | None
    # Where there are classes, also the place of each one's first row.
    classes: Census | None
    firsts: list[str]
    groups: Census | None


@dataclass(frozen=True)
class Outline:
    rows: Rows
    tallies: list[Tally]
    examples: Dataset


@dataclass(frozen=True)
class _Target(Role):
    """It answers for all the parts."""

    has_numbers: bool = True
    tallies: list[Tally] = field(default_factory=list)

    def is_numeric(self) -> bool:
        return self.has_numbers

    def _classes(self) -> tuple[Census, list[Indices]]:
        return merged([each.classes for each in self.tallies if each.classes])

    def levels(self) -> Levels:
        return Levels(self._classes()[0].values, np.zeros(0, np.intp))

    def rarest(self) -> tuple[Label, str]:
        whole, places = self._classes()
        rarest = int(whole.counts.argmin())
        own, tally = next((p, t) for p, t in zip(places, self.tallies, strict=True) if rarest in p)
        return whole.values[rarest], tally.firsts[own.tolist().index(rarest)]


def outline_of(rows: Rows) -> Outline:
    """After one pass. Parts that have no examples are left out."""
    spec = rows.reading.spec
    rows, tallies = rows.surveyed(_tally, spec, rows.reading.is_training)
    n = sum(each.n_rows for each in tallies)
    first = tallies[0]
    table = rows.outline(n)
    apart = table.renamed(table.names)
    apart.source = "y"
    targets: list[Role] = [
        _Target(table if inside else apart, name, has_numbers=numeric, tallies=tallies)
        for j, (name, inside, _) in enumerate(first.targets)
        for numeric in [all(each.targets[j][2] for each in tallies)]
    ]
    offset = None if first.offset is None else Role(table, first.offset)
    examples = Dataset(table, targets, np.broadcast_to(1.0, n), offset, None, None, first.taken)
    outline = Outline(rows, tallies, examples)
    if classes := [each.classes for each in tallies if each.classes]:
        table.compare_levels(targets[0].name, merged(classes)[0].values)
    if spec.structure and not rows.first.is_corpus:
        _check_whole(spec, tallies)
    return outline


def _tally(examples: Dataset, spec: Spec, is_training: bool) -> Tally:
    table = examples.table
    target = examples.targets[0]
    classes = None
    firsts = []
    if is_training and len(examples.targets) == 1 and _may_have_classes(spec, target):
        classes = census_of(target.table, target.name, examples.weight)
        if len(classes.values) > MOST_CLASSES:
            raise too_many_classes(target, len(classes.values))
        rows = np.unique(target.levels().codes, return_index=True)[1]
        firsts = list(map(target.table.where, rows.tolist()))
    groups = examples.groups
    return Tally(
        table.source,
        table.n_rows,
        examples.taken,
        [(t.name, t.table.source == table.source, _has_numbers(spec, t)) for t in examples.targets],
        examples.offset.name if examples.offset else None,
        classes,
        firsts,
        census_of(groups.table, groups.name, examples.weight) if groups else None,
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


def _check_whole(spec: Spec, tallies: list[Tally]) -> None:
    whole, places = merged([each.groups for each in tallies if each.groups])
    shared = np.flatnonzero(np.bincount(np.concatenate(places)) > 1)
    if len(shared):
        one, other, *_ = (t.source for t, p in zip(tallies, places, strict=True) if shared[0] in p)
        raise DataError(
            f"The {spec.structure} {whole.values[shared[0]]!r} has rows in {one} and in {other}, "
            "but on Dask each must lie within one part. Write the parts so (for a Dask frame, "
            "`shuffle` on the group), give different ones different names, or set "
            "`solve.engine: memory`."
        )


def numbered_on(tallies: list[Tally]) -> list[Census]:
    """The groups of annotated text, whose every file numbers its sentences from one."""
    found = []
    before = 0
    for own in filter(None, (each.groups for each in tallies)):
        numbers = [before + int(label) for label in own.values]
        found.append(own._replace(values=[*numbers]))
        before = max(numbers)
    return found
