"""Named columns, typed when first used, with messages that say where a bad value is."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, SparseMatrix
from convexlearn.data.columns import (
    CategoryColumn,
    Column,
    NumberColumn,
    ObjectColumn,
    TagColumn,
    TextColumn,
    emptied,
    factorised,
    is_among,
    undeclared,
    with_meanings,
)
from convexlearn.data.date_spellings import DateOrder
from convexlearn.data.dates import DateColumn
from convexlearn.data.faults import (
    ColumnFault,
    MissingValueError,
    MissingValueFault,
    NoRowsError,
    RowSelection,
    Warn,
    for_role,
    read_as,
)
from convexlearn.data.labels import (
    KnownLevels,
    Label,
    Levels,
    composed,
    distinct_levels,
    lookalikes,
    match_levels,
    match_or_place,
)
from convexlearn.data.options import Dialect, folded
from convexlearn.data.places import Places
from convexlearn.errors import DataError, suggest

_REPEATED = -1


class Meanings(NamedTuple):
    """The user's word on what values mean, which holds however they arrive."""

    date_order: DateOrder | None = None
    missing_values: tuple[str, ...] = ()
    merge_levels: bool | None = None


class Table:
    """Rows of named columns. Only a column that is used can raise or warn.

    `load(j)` makes column j. `block` holds the first columns at once where they are one numeric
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
            raise NoRowsError(f"{source} has no rows.")
        self.source = source
        self.names = names
        self.n_rows = n_rows
        self.positional = positional
        self.warnings: list[str] = []
        self._load = load
        self._block = block
        self._lines = lines
        self._columns: dict[int, Column] = {}
        self._positions = _positions(names)
        self._rows: RowSelection = slice(None)
        # Before any were left out.
        self.n_all_rows = n_rows
        # Where its rows are items of larger examples.
        self.places: Places | None = None
        # How many of the first columns came without names, so that only their order counts.
        self.array_width = len(names) if positional else None
        # Where a file leaves out zeros, and so has no width of its own, its first column's number.
        self.first_index: int | None = None
        # What the file's format takes for the targets, and for no features.
        self.targets: tuple[str, ...] = ()
        self.reserved: tuple[str, ...] = ()
        self.has_a_row_a_line = lines is not None
        # Columns that count as categories, whatever they hold.
        self.as_levels: frozenset[str] = frozenset()
        # Whether levels are to be laid out as in a model of format 1 or 2, in order to verify it.
        self.is_of_format_2 = False
        # The targets, weights and offsets among its columns, for which some remedies do not exist.
        self.roles: set[str] = set()
        # Where its numbers may be text: a CSV file's separator, or else the file's format.
        self.form: str | None = None
        self.is_headerless = False
        # That of its text, where this was taken from training's file and not stated for its own.
        self.assumed_encoding: str | None = None
        self.meanings = Meanings()
        # Where the rows of each of its files begin, and at the end how many there are.
        self.part_ends: Indices = np.array([0, n_rows])
        # Of a LIBSVM file: each row's labels as they are written, and whether rows were sorted.
        self.label_lists: tuple[str, ...] | None = None
        self.is_reordered = False
        # The columns whose levels have been compared with each other.
        self._compared: set[str] = set()

    @property
    def is_whole(self) -> bool:
        """Whether it has all the rows of its source, in their order."""
        return isinstance(self._rows, slice)

    @property
    def has_distinct_names(self) -> bool:
        return len(self._positions) == len(self.names)

    @property
    def _block_width(self) -> int:
        return 0 if self._block is None else int(self._block.shape[1])

    @property
    def is_one_array(self) -> bool:
        """Whether all its columns are one numeric array."""
        return self._block is not None and self._block_width == len(self.names)

    def is_in_one_array(self, names: Sequence[str]) -> bool:
        """Return whether these columns are all in one numeric array."""
        if self._block is None or self.is_one_array:
            return self.is_one_array
        width = self._block_width
        return tuple(names) == self.names[:width] or all(self._position(n) < width for n in names)

    def is_known_numeric(self, name: str) -> bool:
        """Return whether the column is known to hold numbers without being read."""
        return self._positions.get(name, _REPEATED) in range(self._block_width)

    def warn(self, message: str) -> None:
        """Record a warning, unless it is there already."""
        if message not in self.warnings:
            self.warnings.append(message)

    def has(self, name: str) -> bool:
        """Return whether `name` denotes a column."""
        return self._canonical(name) is not None

    def find(self, name: str) -> str:
        """Return a column's name: the exact one, or the only match ignoring case and padding."""
        exact = self._canonical(name)
        if exact is None:
            advice = suggest(str(name), self.names) + read_as(self.assumed_encoding)
            raise DataError(f"{self.source} has no column {name!r}. {advice}")
        if self._positions[exact] == _REPEATED:
            raise DataError(f"{self.source} has more than one column {exact!r}. Rename them.")
        return exact

    def is_numeric(self, name: str) -> bool:
        """Return whether the whole column holds numbers, booleans or dates. Stray words raise."""
        position = self._position(name)
        if position < self._block_width:
            return True
        with self._using(position) as (column, warn):
            return name not in self.as_levels and column.is_numeric(warn)

    def is_categorical(self, name: str) -> bool:
        """Return whether a feature is by default a category: text, or codes such as 01234."""
        return not self.is_numeric(name) or self.holds_codes(name)

    def holds_codes(self, name: str) -> bool:
        """Return whether the column has whole numbers with leading zeros."""
        if self.is_known_numeric(name):
            return False
        with self._using(self._position(name)) as (column, _):
            return isinstance(column, TextColumn) and column.holds_codes

    def declared_order(self, name: str) -> tuple[Label, ...] | None:
        """Return the categories of a column whose frame says that they are ordered."""
        with self._using(self._position(name)) as (column, _):
            return column.order if isinstance(column, CategoryColumn) else None

    def numbers(self, name: str, order: DateOrder | None = None) -> Array:
        """Return the column as finite floats. It may be a view of the input: do not write to it.

        Dates are days since 1970, and have this `order` if they do not show their own.
        """
        with self._using(self._position(name)) as (column, warn):
            if order and isinstance(column, TextColumn) and column.dates:
                return column.dates.numbers(self._rows, warn, order)
            return column.numbers(self._rows, warn)

    def dates(self, names: Sequence[str]) -> dict[str, DateOrder | None]:
        """Return those of these columns that hold dates, each with its order if that is settled."""
        if self.is_in_one_array(names):
            return {}
        orders: dict[str, DateOrder | None] = {}
        for name in names:
            position = self._position(name)
            if position < self._block_width:
                continue
            with self._using(position) as (column, _):
                if isinstance(column, TextColumn) and column.dates:
                    orders[name] = column.dates.order()
                elif isinstance(column, DateColumn) and not column.is_duration:
                    orders[name] = None
        return orders

    def dialect(self, names: Sequence[str]) -> Dialect | None:
        """Return how the file is written, with the decimal marks of these columns of it."""
        if self.form is None:
            return None
        dialect = Dialect(self.form, {}, len(self.names) if self.is_headerless else None)
        for name in filter(None, map(self._canonical, names)):
            position = self._positions[name]
            if position == _REPEATED:
                continue
            with suppress(DataError), self._using(position) as (column, _):
                if isinstance(column, TextColumn) and column.decimal_mark is not None:
                    dialect.marks[folded(name)] = column.decimal_mark
        return dialect

    def levels(self, name: str, as_written: bool = False) -> Levels:
        """Return the column as categories. Numerals become numbers unless `as_written`."""
        with self._using(self._position(name)) as (column, warn):
            # Codes such as 1.1 and 1.10 are one number, but two texts.
            keeps_apart = self.meanings.merge_levels is False
            keeps_text = keeps_apart and isinstance(column, TextColumn) and column.has_fractions
            levels = column.levels(self._rows, warn, as_written or keeps_text)
        if as_written:
            return levels
        levels = distinct_levels(levels, bool(self.meanings.merge_levels))
        # In annotated text, "The" and "the" are meant to differ.
        if name not in self._compared and (name in self.roles or not isinstance(column, TagColumn)):
            self._compared.add(name)
            self.compare_levels(name, levels.values)
        return levels

    def compare_levels(self, name: str, levels: Sequence[Label]) -> None:
        """Warn of levels that may be one, unless the user has said whether they are."""
        if self.meanings.merge_levels is not None:
            return
        if pairs := lookalikes([level for level in levels if isinstance(level, str)]):
            shown = "; ".join(f"{one!r:.50} and {other!r:.50}" for one, other in pairs[:5])
            more = f"; {len(pairs) - 5:,} more" if len(pairs) > 5 else ""
            self.warn(
                f"{self.source}: column {name!r} has levels that differ only in case, width, "
                f"spacing or a final full stop ({shown}{more}). Set `data.merge_levels: true` to "
                "merge them, or false to keep them apart."
            )

    def texts(self, name: str) -> list[str]:
        """Return the column as free text, in which an empty cell is an empty text."""
        with self._using(self._position(name)) as (column, _):
            return column.texts(self._rows)

    def coded_texts(self, name: str) -> tuple[list[str], Indices]:
        """Return the same as `texts`, as some texts and each row's position among them."""
        with self._using(self._position(name)) as (column, _):
            if not isinstance(values := undeclared(column), TextColumn):
                return factorised(column.texts(self._rows))
            texts, codes = values.coded_texts()
            return texts, codes[self._rows]

    def objects(self) -> list[Any]:
        """Return the values of a table whose one column holds Python objects."""
        with self._using(0) as (column, _):
            assert isinstance(column, ObjectColumn)
            return [column.values[row] for row in self.positions().tolist()]

    def match(self, name: str, known: Sequence[Label]) -> tuple[Indices, list[Label]]:
        """Return each row's position among `known`, or −1, and the levels that are not there."""
        known = KnownLevels.of(known)
        levels = self.levels(name, as_written=known.are_texts)
        positions = match_or_place(levels.values, known, bool(self.meanings.merge_levels))
        unseen = [levels.values[i] for i in np.flatnonzero(positions < 0)]
        if unseen:
            self._check_not_garbled(name, unseen, known)
            self.compare_levels(name, _with_lookalikes(unseen, known))
        return positions.take(levels.codes), unseen

    def _check_not_garbled(self, name: str, unseen: list[Label], known: Sequence[Label]) -> None:
        """Refuse a level that is one of training's, written in UTF-8 but not read as that."""
        encoding = self.assumed_encoding
        if encoding is None:
            return
        texts = (level for level in known if isinstance(level, str))
        garbled = {text.encode().decode(encoding, "replace").strip(): text for text in texts}
        for level in unseen:
            if isinstance(level, str) and level in garbled:
                raise DataError(
                    f"{self.source}, column {name!r}: {garbled[level]!r} comes out as {level!r}, "
                    f"since the file is read as {encoding}, like training's. Save it so, or for "
                    "this file set data.encoding to utf-8."
                )

    def missing(self, name: str) -> Mask:
        """Return which rows have no value in the column."""
        with self._using(self._position(name)) as (column, _):
            return column.missing()[self._rows]

    def matrix(
        self,
        names: Sequence[str],
        as_stored: bool = False,
        gaps: bool = False,
        orders: Mapping[str, DateOrder | None] | None = None,
    ) -> Array | SparseMatrix:
        """Return these columns as finite floats, but for NaN where they may have `gaps`.

        The result may be the input itself: do not write to it. A sparse one is CSR, unless it may
        stay `as_stored`. `orders` gives the order of any dates that do not show their own.
        """
        if self.is_in_one_array(names):
            return self._from_block(names, as_stored, gaps)
        from convexlearn.data.stacking import stacked_columns

        is_sparse = self._block is not None and not isinstance(self._block, np.ndarray)
        is_inner = np.array([is_sparse and self._position(n) < self._block_width for n in names])
        others = [name for name, inner in zip(names, is_inner, strict=True) if not inner]
        read = self._numbers_or_nan if gaps else self.numbers
        columns = (read(name, (orders or {}).get(name)) for name in others)
        dense = stacked_columns(columns, (self.n_rows, len(others)))
        if not is_inner.any():
            return dense
        from scipy import sparse

        block = self._from_block([names[j] for j in np.flatnonzero(is_inner).tolist()], False, gaps)
        both = sparse.hstack([sparse.csr_array(dense), block], format="csr")
        return both[:, np.argsort(np.argsort(is_inner, kind="stable"))].sorted_indices()

    def _numbers_or_nan(self, name: str, order: DateOrder | None) -> Array:
        self.is_numeric(name)
        values = np.full(self.n_rows, np.nan)
        rows = np.flatnonzero(~self.missing(name))
        values[rows] = self.take(rows).numbers(name, order)
        return values

    def _from_block(self, names: Sequence[str], as_stored: bool, gaps: bool) -> Any:
        """Return columns of the numeric array, with no copy if they are all of it as floats."""
        block: Any = self._block
        if not isinstance(self._rows, slice):
            block = block[self._rows]
        is_dense = isinstance(block, np.ndarray)
        if tuple(names) != self.names[: self._block_width] or not self.has_distinct_names:
            positions = [self._positions.get(name, _REPEATED) for name in names]
            if _REPEATED in positions:
                positions = [self._position(name) for name in names]
            block = block[:, positions] if is_dense else block[:, positions].sorted_indices()
        if not is_dense and not as_stored:
            block = block.tocsr()
        block = block.astype(np.float64, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            total = (block @ np.ones(block.shape[1]) if is_dense else block.data).sum()
        if not math.isfinite(total):  # A bad value, or only an overflow of the sum.
            self._check_finite(block, names, gaps)
        return block

    def _check_finite(self, block: Any, names: Sequence[str], gaps: bool) -> None:
        """Read alone the first column that has a bad value, which raises with that one's place."""
        is_dense = isinstance(block, np.ndarray)
        by_row = block if is_dense else block.tocsr()
        values = by_row if is_dense else by_row.data
        bad = np.nonzero(np.isinf(values) if gaps else ~np.isfinite(values))[-1]
        if bad.size:
            column = bad[0] if is_dense else by_row.indices[bad[0]]
            read = self._numbers_or_nan if gaps else self.numbers
            read(names[column], None)

    def take(self, rows: Indices) -> "Table":
        """Return these rows, with the types, warnings and line numbers of the whole table."""
        subset = copy.copy(self)
        chosen = self.positions()[rows]
        subset._rows = chosen
        subset.n_rows = len(chosen)
        subset.places = None
        return subset

    def positions(self) -> Indices:
        """Return the positions of its rows in the original file or array."""
        return np.arange(self.n_rows) if isinstance(self._rows, slice) else self._rows

    def renamed(self, names: Sequence[str]) -> "Table":
        """Return the same columns, with the same list of warnings, under other names."""
        other = copy.copy(self)
        other.names = tuple(names)
        other.positional = False
        other.array_width = other.first_index = None
        other._positions = _positions(other.names)
        vars(other).pop("_by_folded_name", None)
        return other

    def beside(self, other: "Table") -> "Table":
        """Return the table with another whole one's columns after its own, and that one's lines."""

        def load(j: int) -> Column:
            return self._load(j) if j < len(self.names) else other._load(j - len(self.names))

        names = self.names + other.names
        lines = other._lines
        both = Table(self.source, names, self.n_rows, load, block=self._block, lines=lines)
        both.array_width = self.array_width
        return both

    def resized(self, width: int, shift: int) -> "Table":
        """Return the table with its sparse columns moved by `shift`, cut or filled to `width`."""
        from scipy import sparse

        old: Any = self._block
        shape = old.shape[0], max(width, old.shape[1] + shift)
        block = sparse.csr_array((old.data, old.indices + shift, old.indptr), shape=shape)
        block = block[:, :width] if width < shape[1] else block

        def load(j: int) -> Column:
            if j < width:
                return NumberColumn(block[:, [j]].toarray().ravel())
            return self._load(j - width + old.shape[1])

        other = self.renamed([*(f"x{j}" for j in range(width)), *self.names[old.shape[1] :]])
        other._block = block
        other._load = load
        other._columns = {}
        other.array_width = width
        return other

    def with_meanings(self, meanings: Meanings) -> "Table":
        """Return the table with the user's word on what its values mean."""
        if meanings == self.meanings:
            return self
        marks = frozenset(composed(text.strip()) for text in meanings.missing_values)
        other = copy.copy(self)
        other.meanings = meanings
        other._load = lambda j: with_meanings(self._load(j), meanings.date_order, marks)
        other._columns = {}
        if marks and self._block is not None:
            other._block = _with_gaps(self._block, marks)
        return other

    def emptied(self, rows: Indices) -> "Table":
        """Return the table with no text in these rows, which are about to be left out."""
        other = copy.copy(self)
        other._load = lambda j: emptied(self._load(j), rows)
        other._columns = {}
        return other

    def reread(self, readers: Mapping[str, Callable[[Column], Column]]) -> "Table":
        """Return the table with each of the named columns as its reader makes it."""
        by_position = {self._position(name): reader for name, reader in readers.items()}

        def load(j: int) -> Column:
            return by_position[j](self._column(j)) if j in by_position else self._column(j)

        other = copy.copy(self)
        other._load = load
        other._columns = {}
        return other

    def without_values(self) -> "Table | None":
        """Return these rows with no columns, or None if their places are those of a file."""
        if type(self) is not Table or self._lines is not None:
            return None
        no_columns: list[Column] = []
        rows = Table(self.source, (), self.n_all_rows, no_columns.__getitem__)
        return rows if self.is_whole else rows.take(self.positions())

    def where(self, row: int) -> str:
        """Return the place of a row in the original file or array, for a message."""
        return self._place(row if isinstance(self._rows, slice) else int(self._rows[row]))

    def gaps(self) -> list[str]:
        """Return a warning if the file's rows and lines stop corresponding, for output by row."""
        has_lines = self._lines is not None and self.has_a_row_a_line
        steps = np.diff(np.asarray(self._lines)) if has_lines else np.zeros(0)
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
        """Return the name of the column that `name` denotes, or None."""
        if name in self._positions:
            return name
        key = folded(str(name))
        if self.positional:
            return next((known for known in (key, f"x{key}") if known in self._positions), None)
        if self.array_width and key.isdecimal() and f"x{key}" in self._positions:
            return f"x{key}"
        return self._by_folded_name.get(key)

    @cached_property
    def _by_folded_name(self) -> dict[str, str | None]:
        names: dict[str, str | None] = {}
        for name in self._positions:
            names[folded(name)] = None if folded(name) in names else name
        return names

    def _position(self, name: str) -> int:
        return self._positions[self.find(name)]

    def _column(self, position: int) -> Column:
        if position not in self._columns:
            self._columns[position] = self._load(position)
        return self._columns[position]

    @contextmanager
    def _using(self, position: int) -> Iterator[tuple[Column, Warn]]:
        """Load a column, and give its faults and warnings their place."""
        name = self.names[position]

        advised = for_role if name in self.roles else str

        def warn(text: str) -> None:
            self.warn(f"{self.source}: column {name!r} {advised(text)}")

        try:
            yield self._column(position), warn
        except ColumnFault as fault:
            place = self.source if fault.row is None else self._place(fault.row)
            kind = MissingValueError if isinstance(fault, MissingValueFault) else DataError
            raise kind(f"{place}, column {name!r}: {advised(str(fault))}") from None


def _with_lookalikes(unseen: list[Label], known: Sequence[Label]) -> list[Label]:
    """Return the unseen levels that merging would match, after their known lookalikes."""
    positions = match_levels(unseen, known, merges=True)
    alike = [level for level, position in zip(unseen, positions, strict=True) if position >= 0]
    return [*(known[position] for position in np.unique(positions[positions >= 0])), *alike]


def _with_gaps(block: Any, marks: frozenset[str]) -> Any:
    """Return a dense or sparse block with NaN for each value that one of the `marks` spells."""
    if isinstance(block, np.ndarray):
        return np.where(is_among(block, marks), np.nan, block)
    if is_among(np.zeros(1), marks)[0]:
        return type(block)(_with_gaps(block.toarray(), marks))
    return type(block)((_with_gaps(block.data, marks), block.indices, block.indptr), block.shape)


@lru_cache(maxsize=4)
def _positions(names: tuple[str, ...]) -> dict[str, int]:
    positions = dict(zip(names, range(len(names)), strict=True))
    if len(positions) < len(names):
        positions.update({name: _REPEATED for name, n in Counter(names).items() if n > 1})
    return positions
