"""Passes over rows that the workers read.

No table is kept. Each pass reads its part again, and of a Parquet file only the columns that it
uses, so a worker holds one part for each thread, and any pass can be repeated after a loss.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from convexlearn.compiler.inputs.dataset import Dataset, FitArguments, labelled, training_in
from convexlearn.components.values import listed
from convexlearn.data import Table, as_table
from convexlearn.data.faults import NoRowsError
from convexlearn.data.joined_table import check_alike, is_corpus
from convexlearn.data.memory import is_lazy
from convexlearn.data.options import Dialect, folded
from convexlearn.data.parts import condensed_warnings
from convexlearn.data.paths import FilePiece
from convexlearn.data.places import SENTENCE
from convexlearn.distributed.rows.column_types import (
    Evidence,
    evidence_of,
    pooled,
    prototype,
    typed,
)
from convexlearn.distributed.rows.encoded import gathered, submitted
from convexlearn.distributed.rows.sources import alongside, pieces_of
from convexlearn.errors import DataError
from convexlearn.families.structured.examples import in_order
from convexlearn.spec.arrangement import placing_columns
from convexlearn.spec.sections import Data
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import open_table

_NUMBERS = Evidence("numbers")
_BESIDE = ("y", "weight", "offset", "groups")


@dataclass(frozen=True)
class Reading:
    """What is the same for all parts."""

    spec: Spec
    is_training: bool
    # As for `open_table`.
    dialect: Dialect | None = None
    expected: tuple[str, ...] = ()
    stated: Data | None = None
    # Of the whole, those columns that a part might take for something else.
    types: dict[str, Evidence] = field(default_factory=dict)

    def table(self, data: Any, number: int) -> Table:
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
        return typed(table, self.types)


@dataclass(frozen=True)
class Own:
    """What is known of one part beside its data."""

    number: int
    # Which of its examples' rows are meant, if not all.
    choose: Callable[[Dataset], Any] | None = None


class Header(NamedTuple):
    source: str
    names: tuple[str, ...]
    n_rows: int
    # The attributes of its table that the whole has too.
    traits: dict[str, Any]
    is_corpus: bool
    evidence: dict[str, Evidence]


@dataclass(frozen=True)
class Rows:
    client: Any
    source: str
    reading: Reading
    first: Header
    # For each part its `Own`, its data, and its values of `_BESIDE`. Some may be futures.
    parts: list[list[Any]]
    # Warnings about parts that have rows, of which none counts.
    left_out: list[str] = field(default_factory=list)

    def futures(self, function: Callable[..., Any], *shared: Any) -> list[Any]:
        """Of function(examples, *shared), or of a `Nothing` for a part with no examples."""
        name = function.__name__
        return submitted(self.client, _on, self.parts, self.reading, function, shared, name=name)

    def each(self, function: Callable[..., Any], *shared: Any) -> list[Any]:
        return gathered(self.client, self.futures(function, *shared))

    def surveyed(self, function: Callable[..., Any], *shared: Any) -> tuple["Rows", list[Any]]:
        """The same for the parts that have examples, and those parts."""
        found = self.each(function, *shared)
        kept = [j for j, each in enumerate(found) if not isinstance(each, Nothing)]
        if not kept:
            raise found[0].reason
        idle = [each.source for each in found if isinstance(each, Nothing)]
        said = [
            f"{each}: no row of this part counts, for gaps, weights or lengths." for each in idle
        ]
        rows = replace(self, parts=[self.parts[j] for j in kept], left_out=condensed_warnings(said))
        return rows, [found[j] for j in kept]

    def choosing(self, choices: Iterable[Callable[[Dataset], Any]]) -> "Rows":
        pairs = zip(self.parts, choices, strict=True)
        return replace(self, parts=[[Own(p[0].number, c), *p[1:]] for p, c in pairs])

    def outline(self, n_rows: int) -> Table:
        """A table with the names and types of the whole, and none of its values."""
        names = self.first.names
        types = self.reading.types
        table = Table(
            self.source, names, n_rows, lambda j: prototype(types.get(names[j], _NUMBERS))
        )
        vars(table).update(self.first.traits)
        return table


@dataclass(frozen=True)
class Nothing:
    source: str
    reason: NoRowsError


def rows_of(client: Any, reading: Reading, given: FitArguments) -> Rows:
    """After one pass, in which the parts agree on their columns."""
    data = given.data
    source = f"the Dask {type(data).__name__}" if is_lazy(data) else os.fspath(data)
    values = [getattr(given, what) for what in _BESIDE]
    pieces = pieces_of(reading.spec, client, data, any(map(is_lazy, values)))
    parts = [[Own(j), piece] for j, piece in enumerate(pieces)]
    found = gathered(client, submitted(client, _header, parts, reading))
    if not (headers := list(filter(None, found))):
        raise NoRowsError(f"{source} has no rows in any of its parts.")
    first = headers[0]
    sizes = [each.n_rows if each else 0 for each in found]
    for each in headers:
        check_alike(each.source, each.names, first.source, first.names)
    types = {
        name: pooled([_evidence_in(each, name) for each in headers])
        for name in dict.fromkeys(name for each in headers for name in each.evidence)
    }
    types = {name: whole for name, whole in types.items() if whole != _NUMBERS}
    beside = [alongside(client, v, sizes, what) for v, what in zip(values, _BESIDE, strict=True)]
    parts = [[*part, *rest] for part, n, *rest in zip(parts, sizes, *beside, strict=True) if n]
    return Rows(client, source, replace(reading, types=types), first, parts)


def _evidence_in(header: Header, name: str) -> Evidence:
    unread = _NUMBERS._replace(spellings=("1",), present=header.n_rows, numerals=header.n_rows)
    return header.evidence.get(name, unread)


def _header(part: list[Any], reading: Reading) -> Header | None:
    own, data = part
    try:
        table = reading.table(data, own.number)
    except NoRowsError:
        return None
    evidence = dict[str, Evidence]()
    numeric = getattr(table, "numeric", ())
    for name in () if table.is_one_array else _used(reading.spec, table):
        try:
            evidence |= {} if name in numeric else {name: evidence_of(table, name)}
        except DataError:
            continue  # Only a column that is used may raise, and then it will.
    keys = "positional", "array_width", "form", "is_headerless", "meanings", "targets", "reserved"
    traits = {key: getattr(table, key) for key in keys}
    return Header(table.source, table.names, table.n_rows, traits, is_corpus(table), evidence)


def _used(spec: Spec, table: Table) -> list[str]:
    """These at most."""
    if spec.features is None or any(block.columns is None for block in spec.features):
        return list(table.names)
    named = [name for block in spec.features for name in block.columns or ()]
    named += [*(listed(spec.outputs.target) or table.targets), *placing_columns(spec).values()]
    named += filter(None, [spec.data.weight, spec.data.offset, spec.outputs.group or SENTENCE])
    wanted = set(map(folded, named))
    return [name for name in table.names if table.positional or folded(name) in wanted]


def _on(part: list[Any], reading: Reading, function: Callable[..., Any], shared: Any) -> Any:
    (own, data, *beside) = part
    spec = reading.spec
    table = reading.table(data, own.number)
    given = FitArguments(None, *beside)
    try:
        examples = (training_in if reading.is_training else labelled)(spec, table, given)
    except NoRowsError as error:
        return Nothing(table.source, error)
    if own.choose is not None:
        if not len(rows := np.flatnonzero(own.choose(examples))):
            return Nothing(
                table.source,
                NoRowsError(f"{table.source} has no rows on this side of the holdout."),
            )
        examples = examples.take(rows)
    return function(in_order(spec, examples) if spec.structure else examples, *shared)
