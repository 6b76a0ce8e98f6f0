"""Rows as numbers, in partitions that the workers hold."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, pairwise
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.inputs.weights import WeightTotals, loss_weights, weight_totals
from convexlearn.compiler.task import EncodedRows
from convexlearn.data import Levels, Table
from convexlearn.data.columns import TagColumn
from convexlearn.data.labels import label_text
from convexlearn.data.parts import condensed_warnings
from convexlearn.data.places import Places
from convexlearn.distributed.cluster.tasks import gather, submit_each
from convexlearn.distributed.rows.dataset import EmptyPartition, nonempty_positions
from convexlearn.distributed.rows.metrics import distributed_metrics
from convexlearn.model.capabilities import Truth
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import Inputs
from convexlearn.model.state import ModelState
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import Role

# Rows that this process holds are cut into partitions of at most this many numbers.
_MOST_CELLS = 8_000_000

# From a partition's targets and weights, its weights in the loss: with those of the classes, and
# over the divisor of all the partitions.
LossWeights: TypeAlias = Callable[[Array, Array], Array]


class EncodedPartition(EncodedRows):
    """The rows of one partition, none of which has weight zero."""

    warnings: Sequence[str] = ()
    # Where they are items of a structure: their examples, which are whole, and their labels.
    places: Places | None = None
    labels: Levels | None = None

    def table_and_truth(self) -> tuple[Table, Truth]:
        """Return the items of a structure in the form that its layout takes."""
        assert self.labels is not None
        texts = np.array(list(map(label_text, self.labels.values)), object)[self.labels.codes]
        table = Table("a part", ("label",), len(texts), lambda _: TagColumn(texts.tolist()))
        table.places = self.places
        return table, Truth([Role(table, "label")], self.y)


@dataclass(frozen=True)
class EncodedPartitions:
    """All the partitions of the training or test rows. It is the task's `DistributedRows`."""

    client: Any
    # A future of each `EncodedPartition`, which Dask can compute anew, and its number of rows.
    futures: list[Any]
    sizes: list[int]
    # The sum of the rows' own weights, and whether any is not one.
    total_weight: float
    is_weighted: bool
    loss_weights: LossWeights
    # The cluster lasts as long as this does.
    connection: Any = field(default=None, repr=False)

    def metrics(self, model: ModelState) -> dict[str, float | None]:
        """Return a model's metrics on these rows."""
        return distributed_metrics(model, self)

    def absolute_sums(self) -> Array:
        """Return the sum of sizes in each column, then the targets', weights' and offsets'."""
        return np.sum(self.map(_absolute_sums), axis=0)

    def map(self, function: Callable[..., Any], *shared: Any) -> list[Any]:
        """Return `function(partition, *shared)` for every partition."""
        return gather(self.client, submit_each(self.client, function, self.futures, *shared))

    def nonempty(self) -> Self:
        """Return the partitions that have rows."""
        futures = list(compress(self.futures, self.sizes))
        return replace(self, futures=futures, sizes=[n for n in self.sizes if n])


def _absolute_sums(rows: EncodedRows) -> Array:
    columns = np.asarray(abs(rows.inputs.matrix).sum(axis=0)).ravel()
    offset = np.broadcast_to(rows.offset, len(rows.weight))
    return np.append(columns, [np.abs(each).sum() for each in (rows.y, rows.weight, offset)])


def collect_partitions(
    spec: Spec, schema: OutputSchema, client: Any, futures: list[Any]
) -> tuple[EncodedPartitions, list[str]]:
    """Wait for partitions to be encoded, and return those with examples, and their warnings.

    This raises any error that was met in encoding them.
    """
    results = gather(client, submit_each(client, _count, futures, spec, schema))
    kept = nonempty_positions(results)
    counts: list[_PartitionCounts] = [results[j] for j in kept]
    by_field = zip(*(each.totals for each in counts), strict=True)
    totals = WeightTotals(*(sum(values) for values in by_field))
    partitions = EncodedPartitions(
        client,
        futures=[futures[j] for j in kept],
        sizes=[each.n_rows for each in counts],
        total_weight=totals.weight,
        is_weighted=any(each.is_weighted for each in counts),
        loss_weights=partial(_loss_weights, spec, schema, totals),
    )
    return partitions, condensed_warnings(text for each in counts for text in each.warnings)


class _PartitionCounts(NamedTuple):
    n_rows: int
    totals: WeightTotals
    is_weighted: bool
    warnings: list[str]


def _count(
    rows: EncodedPartition | EmptyPartition, spec: Spec, schema: OutputSchema
) -> _PartitionCounts | EmptyPartition:
    if isinstance(rows, EmptyPartition):
        return rows
    totals = weight_totals(spec, schema, rows.y, rows.weight)
    is_weighted = bool(np.any(rows.weight != 1))
    return _PartitionCounts(len(rows.y), totals, is_weighted, list(rows.warnings))


def _loss_weights(
    spec: Spec, schema: OutputSchema, totals: WeightTotals, y: Array, weight: Array
) -> Array:
    return loss_weights(spec, schema, y, weight, totals)


def scatter_rows(client: Any, examples: Dataset, rows: EncodedRows) -> list[Any]:
    """Cut rows that this process holds into partitions, and return a future of each.

    Every thread of the cluster gets as many, and a structure's examples stay whole.
    """
    matrix = rows.inputs.matrix
    if not isinstance(matrix, np.ndarray):
        matrix = matrix.tocsr()
    rows = rows._replace(inputs=rows.inputs._replace(matrix=matrix))
    threads = max(sum(client.nthreads().values()), 1)
    count = threads * math.ceil((matrix.size + rows.y.size) / _MOST_CELLS / threads)
    ends = np.linspace(0, len(rows.y), count + 1).astype(np.intp)
    places = examples.table.places
    labels = None
    if places is not None:
        ends = places.ends[np.searchsorted(places.ends, ends)]
        labels = examples.targets[0].levels()
    wrapped = [
        _Wrapped(slice_rows(rows, places, labels, start, stop))
        for start, stop in pairwise(np.unique(ends).tolist())
    ]
    return submit_each(client, _unwrap, wrapped)


class _Wrapped:
    """A partition on its way to a worker. Dask would take a bare tuple apart."""

    def __init__(self, partition: EncodedPartition) -> None:
        self.partition = partition


def _unwrap(wrapped: _Wrapped) -> EncodedPartition:
    return wrapped.partition


def slice_rows(
    rows: EncodedRows, places: Places | None, labels: Levels | None, start: int, stop: int
) -> EncodedPartition:
    """Return the rows from `start` to `stop` as a partition.

    The items of a structure are counted, and put, in the order of their examples.
    """
    chosen: slice | Indices = slice(start, stop) if places is None else places.rows[start:stop]
    output = None if rows.inputs.output is None else rows.inputs.output[chosen]
    offset = rows.offset[chosen] if isinstance(rows.offset, np.ndarray) else rows.offset
    inputs = Inputs(rows.inputs.matrix[chosen], output)
    partition = EncodedPartition(inputs, rows.y[chosen], rows.weight[chosen], offset)
    if places is not None and labels is not None:
        ends = places.ends[(places.ends >= start) & (places.ends <= stop)] - start
        partition.places = Places(np.arange(stop - start), ends, places.coordinates[chosen])
        partition.labels = Levels(labels.values, labels.codes[chosen])
    return partition
