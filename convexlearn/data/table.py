"""Named columns, typed when first used, with messages that say where a bad value is."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, SparseMatrix
from convexlearn.data.columns import Column, Fault, ObjectColumn, Rows, Warn
from convexlearn.data.labels import Label, Levels, match_levels
from convexlearn.data.places import Places
from convexlearn.errors import DataError, suggest

_REPEATED = -1


class Table:
    """Rows of named columns. Only a column that is used can raise or warn.

    `load(j)` makes column j. `block` holds all the columns at once where they are one numeric
    array, dense, CSR or CSC. `lines` holds each row's line in its file.
    """

    def __init__(
        self,
        source: str,
        names: tuple[str, ...],
        n_rows: int,
        load: Callable[[int], Column],
        *,
        block: Array | SparseMatrix | None = None,
        lines: Indices | None = None,
        positional: bool = False,
    ) -> None:
        if n_rows == 0:
            raise DataError(f"{source} has no rows.")
        self.source, self.names, self.n_rows, self.positional = source, names, n_rows, positional
        self.warnings: list[str] = []
        self._load, self._block, self._lines = load, block, lines
        self._columns: dict[int, Column] = {}
        self._positions = _positions(names)
        self._rows: Rows = slice(None)
        # Before any were left out.
        self.n_all_rows = n_rows
        # Where its rows are items of larger examples.
        self.places: Places | None = None

    @property
    def has_distinct_names(self) -> bool:
        return len(self._positions) == len(self.names)

    @property
    def is_one_array(self) -> bool:
        """Then every column is numeric."""
        return self._block is not None

    def has(self, name: str) -> bool:
        """Whether `name` denotes a column."""
        return self._canonical(name) is not None

    def find(self, name: str) -> str:
        """The column's own name: exact, else the only match ignoring case and padding."""
        found = self._canonical(name)
        if found is None:
            advice = suggest(str(name), self.names)
            raise DataError(f"{self.source} has no column {name!r}. {advice}")
        if self._positions[found] == _REPEATED:
            raise DataError(f"{self.source} has more than one column {found!r}. Rename them.")
        return found

    def is_numeric(self, name: str) -> bool:
        """Whether the whole column holds numbers or booleans. Stray words among numbers raise."""
        position = self._position(name)
        if self._block is not None:
            return True
        with self._using(position) as (column, warn):
            return column.is_numeric(warn)

    def numbers(self, name: str) -> Array:
        """The column as finite floats. It may be a view of the input: do not write to it."""
        with self._using(self._position(name)) as (column, warn):
            return column.numbers(self._rows, warn)

    def levels(self, name: str, as_written: bool = False) -> Levels:
        """The column as categories. Text that spells numbers is retyped unless `as_written`."""
        with self._using(self._position(name)) as (column, warn):
            return column.levels(self._rows, warn, as_written)

    def texts(self, name: str) -> list[str]:
        """The column as free text, in which an empty cell is an empty text."""
        with self._using(self._position(name)) as (column, _):
            return column.texts(self._rows)

    def objects(self) -> list[Any]:
        """The values of a table whose one column holds Python objects."""
        with self._using(0) as (column, _):
            assert isinstance(column, ObjectColumn)
            return [column.values[row] for row in self.positions().tolist()]

    def match(self, name: str, known: Sequence[Label]) -> tuple[Indices, list[Label]]:
        """Each row's position among `known`, or −1, and the levels that are not among them."""
        found = self.levels(name, as_written=all(isinstance(label, str) for label in known))
        positions = match_levels(found.values, known)
        return positions[found.codes], [found.values[i] for i in np.flatnonzero(positions < 0)]

    def missing(self, name: str) -> Mask:
        """The rows that have no value in the column."""
        with self._using(self._position(name)) as (column, _):
            return column.missing()[self._rows]

    def matrix(self, names: Sequence[str], as_stored: bool = False) -> Array | SparseMatrix:
        """These columns as finite floats. It may be the input itself: do not write to it. A sparse
        one is CSR, unless it may stay `as_stored`."""
        if self._block is None:
            columns = np.empty((len(names), self.n_rows))
            for j, name in enumerate(names):
                columns[j] = self.numbers(name)
            return columns.T
        block: Any = self._block if isinstance(self._rows, slice) else self._block[self._rows]
        dense = isinstance(block, np.ndarray)
        if tuple(names) != self.names or not self.has_distinct_names:
            positions = [self._positions.get(name, _REPEATED) for name in names]
            if _REPEATED in positions:
                positions = [self._position(name) for name in names]
            block = block[:, positions] if dense else block[:, positions].sorted_indices()
        block = (block if dense or as_stored else block.tocsr()).astype(np.float64, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            total = (block @ np.ones(block.shape[1]) if dense else block.data).sum()
        if not math.isfinite(total):  # A bad value, or only an overflow of the sum.
            rows = block if dense else block.tocsr()
            bad = np.nonzero(~np.isfinite(rows if dense else rows.data))[-1]
            if bad.size:
                self.numbers(names[bad[0] if dense else rows.indices[bad[0]]])
        return block

    def take(self, rows: Indices) -> "Table":
        """These rows, with the types, warnings and line numbers of the whole table."""
        subset = copy.copy(self)
        chosen = self.positions()[rows]
        subset._rows, subset.n_rows, subset.places = chosen, len(chosen), None
        return subset

    def positions(self) -> Indices:
        """Of its rows in the original file or array."""
        return np.arange(self.n_rows) if isinstance(self._rows, slice) else self._rows

    def renamed(self, names: Sequence[str]) -> "Table":
        """The same columns, and the same list of warnings, under other names."""
        other = copy.copy(self)
        other.names, other.positional = tuple(names), False
        other._positions = _positions(other.names)
        vars(other).pop("_by_folded_name", None)
        return other

    def where(self, row: int) -> str:
        """The place of a row in the original file or array, for a message."""
        return self._place(row if isinstance(self._rows, slice) else int(self._rows[row]))

    def gaps(self) -> list[str]:
        """A warning if rows and lines of the file stop corresponding, for output by row."""
        steps = np.diff(self._lines) if self._lines is not None else np.zeros(0)
        if not (steps > 1).any() or (steps.min() > 1 and len(steps) > 1):
            return []
        return [
            f"{self.where(int(np.argmax(steps > 1)) + 1)} follows an empty row or a multi-line "
            "cell. Empty rows are skipped, so output rows may not line up with the file's lines."
        ]

    def _place(self, row: int) -> str:
        if self._lines is None:
            return f"{self.source}, row {row}"
        return f"{self.source}, line {self._lines[row]} (row {row + 1})"

    def _canonical(self, name: str) -> str | None:
        if name in self._positions:
            return name
        key = _folded(str(name))
        if self.positional:
            return next((known for known in (key, f"x{key}") if known in self._positions), None)
        return self._by_folded_name.get(key)

    @cached_property
    def _by_folded_name(self) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for name in self._positions:
            found[_folded(name)] = None if _folded(name) in found else name
        return found

    def _position(self, name: str) -> int:
        return self._positions[self.find(name)]

    @contextmanager
    def _using(self, position: int) -> Iterator[tuple[Column, Warn]]:
        """Load a column, and give its faults and warnings their place."""
        name = self.names[position]

        def warn(text: str) -> None:
            message = f"{self.source}: column {name!r} {text}"
            if message not in self.warnings:
                self.warnings.append(message)

        try:
            if position not in self._columns:
                self._columns[position] = self._load(position)
            yield self._columns[position], warn
        except Fault as fault:
            place = self.source if fault.row is None else self._place(fault.row)
            raise DataError(f"{place}, column {name!r}: {fault}") from None


@lru_cache(maxsize=4)
def _positions(names: tuple[str, ...]) -> dict[str, int]:
    positions = dict(zip(names, range(len(names)), strict=True))
    if len(positions) < len(names):
        positions.update({name: _REPEATED for name, n in Counter(names).items() if n > 1})
    return positions


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()
