"""A data set that the workers read, and passes over it.

No table is kept. Each pass reads its partition again, and of a Parquet file only the columns that
it uses. So a worker holds one partition for each thread, and any pass can be repeated after a loss.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from convexlearn.compiler.inputs.dataset import Dataset, FitArguments
from convexlearn.compiler.inputs.loading import in_order, labelled, training_in
from convexlearn.components.values import listed
from convexlearn.data import Table, as_table
from convexlearn.data.faults import NoRowsError
from convexlearn.data.joined_table import check_alike, is_corpus
from convexlearn.data.memory import is_lazy
from convexlearn.data.options import Dialect, folded
from convexlearn.data.parts import condensed_warnings
from convexlearn.data.paths import FilePiece
from convexlearn.data.places import SENTENCE
from convexlearn.distributed.cluster.tasks import gather, submit_each
from convexlearn.distributed.rows.column_types import (
    ColumnProfile,
    pool_profiles,
    profile_column,
    prototype_column,
    with_column_types,
)
from convexlearn.distributed.rows.sources import cut_like_partitions, partition_sources
from convexlearn.errors import DataError
from convexlearn.spec.arrangement import placing_columns
from convexlearn.spec.sections import Data
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import open_table

_NUMBERS = ColumnProfile("numbers")
# The arguments of a fit that have a value for each row.
_ROW_ARGUMENTS = ("y", "weight", "offset", "groups")
# The attributes of a partition's table that the whole has too.
_SHARED_ATTRIBUTES = (
    "positional",
    "array_width",
    "form",
    "is_headerless",
    "meanings",
    "targets",
    "reserved",
)


@dataclass(frozen=True)
class ReadOptions:
    """How every partition is read."""

    spec: Spec
    is_training: bool
    # As for `open_table`.
    dialect: Dialect | None = None
    expected: tuple[str, ...] = ()
    stated: Data | None = None
    # The profiles over all rows of those columns that one partition might take for another type.
    types: dict[str, ColumnProfile] = field(default_factory=dict)

    def table(self, data: Any, number: int) -> Table:
        """Read the partition that has this number, with its columns typed as in the whole."""
        if not isinstance(data, FilePiece):
            data = as_table(data, f"partition {number}")
        elif not os.path.exists(data.path):  # noqa: PTH110
            raise DataError(
                f"{data.path} is not there for a worker. Every worker must see the parts under "
                "the same path as this process, as on a shared file system."
            )
        table = open_table(
            self.spec, data, self.expected, self.is_training, self.dialect, self.stated, "none"
        )
        return with_column_types(table, self.types)


@dataclass(frozen=True)
class _Selection:
    """Which partition is meant, and which of its rows."""

    number: int
    # From its examples, a mask of the rows that are meant, if not all are.
    choose: Callable[[Dataset], Any] | None = None


class PartitionHeader(NamedTuple):
    """What the first pass learns of a partition."""

    source: str
    names: tuple[str, ...]
    n_rows: int
    # The values of `_SHARED_ATTRIBUTES`.
    attributes: dict[str, Any]
    is_corpus: bool
    # Those of its columns that may be used, and are not stored as numbers.
    profiles: dict[str, ColumnProfile]


@dataclass(frozen=True)
class DistributedDataset:
    """Labelled rows in partitions, which the workers read anew for every pass."""

    client: Any
    source: str
    options: ReadOptions
    first_header: PartitionHeader
    # For each partition its `_Selection`, its data, and its values of `_ROW_ARGUMENTS`. They are
    # lists, in which Dask resolves any futures.
    partitions: list[list[Any]]
    # These tell of partitions that were left out because none of their rows counts.
    warnings: list[str] = field(default_factory=list)

    def submit(self, function: Callable[..., Any], *shared: Any) -> list[Any]:
        """Return a future of `function(examples, *shared)` for each partition.

        That of a partition with no examples gives an `EmptyPartition`.
        """
        arguments = self.options, function, shared
        name = function.__name__
        return submit_each(self.client, _read_and_call, self.partitions, *arguments, name=name)

    def map(self, function: Callable[..., Any], *shared: Any) -> list[Any]:
        """Make one pass, and return the results of `submit`."""
        return gather(self.client, self.submit(function, *shared))

    def map_nonempty(self, function: Callable[..., Any], *shared: Any) -> tuple[Self, list[Any]]:
        """Make one pass, and return the partitions that have examples, and their results."""
        results = self.map(function, *shared)
        kept = nonempty_positions(results)
        warnings = condensed_warnings(
            f"{result.source}: no row of this part counts, for gaps, weights or lengths."
            for result in results
            if isinstance(result, EmptyPartition)
        )
        nonempty = replace(self, partitions=[self.partitions[j] for j in kept], warnings=warnings)
        return nonempty, [results[j] for j in kept]

    def select_rows(self, choices: Iterable[Callable[[Dataset], Any]]) -> Self:
        """Return the rows that a function for each partition chooses from its examples."""
        partitions = [
            [_Selection(selection.number, choose), *rest]
            for (selection, *rest), choose in zip(self.partitions, choices, strict=True)
        ]
        return replace(self, partitions=partitions)

    def prototype_table(self, n_rows: int) -> Table:
        """Return a table with the names and types of the whole, and none of its values."""
        names = self.first_header.names
        types = self.options.types
        table = Table(
            self.source, names, n_rows, lambda j: prototype_column(types.get(names[j], _NUMBERS))
        )
        vars(table).update(self.first_header.attributes)
        return table


@dataclass(frozen=True)
class EmptyPartition:
    """The result of a pass for a partition that has no examples."""

    source: str
    reason: NoRowsError


def nonempty_positions(results: list[Any]) -> list[int]:
    """Return which results of a pass are from partitions with examples. Raise if none is."""
    kept = [j for j, result in enumerate(results) if not isinstance(result, EmptyPartition)]
    if not kept:
        raise results[0].reason
    return kept


def open_dataset(client: Any, options: ReadOptions, given: FitArguments) -> DistributedDataset:
    """Find the partitions, and make one pass in which they agree on their columns' types."""
    data = given.data
    source = f"the Dask {type(data).__name__}" if is_lazy(data) else os.fspath(data)
    arguments = {name: getattr(given, name) for name in _ROW_ARGUMENTS}
    pieces = partition_sources(options.spec, client, data, any(map(is_lazy, arguments.values())))
    partitions = [[_Selection(j), piece] for j, piece in enumerate(pieces)]
    results = gather(client, submit_each(client, _read_header, partitions, options))
    headers = [header for header in results if header is not None]
    if not headers:
        raise NoRowsError(f"{source} has no rows in any of its parts.")
    first = headers[0]
    for header in headers:
        check_alike(header.source, header.names, first.source, first.names)
    options = replace(options, types=_column_types(headers))
    sizes = [0 if header is None else header.n_rows for header in results]
    cut = [cut_like_partitions(client, values, sizes, name) for name, values in arguments.items()]
    partitions = [
        [*partition, *values]
        for partition, n_rows, *values in zip(partitions, sizes, *cut, strict=True)
        if n_rows
    ]
    return DistributedDataset(client, source, options, first, partitions)


def _column_types(headers: list[PartitionHeader]) -> dict[str, ColumnProfile]:
    """Return the profile over all partitions of each column that is not plain numbers in all."""
    types = {}
    for name in dict.fromkeys(name for header in headers for name in header.profiles):
        whole = pool_profiles([_profile_in(header, name) for header in headers])
        if whole != _NUMBERS:
            types[name] = whole
    return types


def _profile_in(header: PartitionHeader, name: str) -> ColumnProfile:
    n = header.n_rows
    all_numbers = _NUMBERS._replace(spellings=("1",), n_present=n, n_numerals=n)
    return header.profiles.get(name, all_numbers)


def _read_header(partition: list[Any], options: ReadOptions) -> PartitionHeader | None:
    """Return a partition's header, or None if it has no rows. This runs on a worker."""
    selection, data = partition
    try:
        table = options.table(data, selection.number)
    except NoRowsError:
        return None
    profiles = {}
    numeric = getattr(table, "numeric", ())
    names = [] if table.is_one_array else _used_columns(options.spec, table)
    for name in names:
        if name not in numeric:
            # Only a column that is really used may raise, and then it will.
            with suppress(DataError):
                profiles[name] = profile_column(table, name)
    attributes = {key: getattr(table, key) for key in _SHARED_ATTRIBUTES}
    return PartitionHeader(
        table.source, table.names, table.n_rows, attributes, is_corpus(table), profiles
    )


def _used_columns(spec: Spec, table: Table) -> list[str]:
    """Return the columns that the spec may use. No other is read."""
    if spec.features is None or any(block.columns is None for block in spec.features):
        return list(table.names)
    named = [name for block in spec.features for name in block.named_columns]
    named += [*(listed(spec.outputs.target) or table.targets), *placing_columns(spec).values()]
    named += filter(None, [spec.data.weight, spec.data.offset, spec.outputs.group or SENTENCE])
    named += filter(None, [spec.data.exposure])
    wanted = set(map(folded, named))
    return [name for name in table.names if table.positional or folded(name) in wanted]


def _read_and_call(
    partition: list[Any], options: ReadOptions, function: Callable[..., Any], shared: Any
) -> Any:
    """Read a partition's examples, and return the function of them. This runs on a worker."""
    selection, data, *row_arguments = partition
    spec = options.spec
    table = options.table(data, selection.number)
    examples_in = training_in if options.is_training else labelled
    try:
        examples = examples_in(spec, table, FitArguments(None, *row_arguments))
    except NoRowsError as error:
        return EmptyPartition(table.source, error)
    if selection.choose is not None:
        rows = np.flatnonzero(selection.choose(examples))
        if not len(rows):
            reason = NoRowsError(f"{table.source} has no rows on this side of the holdout.")
            return EmptyPartition(table.source, reason)
        examples = examples.take(rows)
    if spec.structure:
        examples = in_order(spec, examples)
    return function(examples, *shared)
