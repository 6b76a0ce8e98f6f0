"""A Parquet file as a table. Its columns are typed as those of a data frame."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from convexlearn.arrays import Indices, ends_of
from convexlearn.data.columns import Column, NumberColumn
from convexlearn.data.date_spellings import DateOrder
from convexlearn.data.memory import from_columns
from convexlearn.data.table import Table
from convexlearn.errors import DataError

_PERIOD_UNITS = {"D": "D", "M": "M", "Q-DEC": "3M", "Y-DEC": "Y", "A-DEC": "Y", "h": "h"}


def read_parquet(source: str, data: bytes) -> Table:
    """Return the table in a whole Parquet file."""
    with _reading(source):
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        frame = _flat(file.read())
    table = from_columns(frame, source)
    table.reserved = _index_columns(file.schema_arrow, table.names)
    return table


def _index_columns(schema: Any, names: Sequence[str]) -> tuple[str, ...]:
    """Return the columns that were a pandas index. They are features only if they are named."""
    try:
        listed = json.loads(schema.metadata[b"pandas"])["index_columns"]
        index = {name.strip() for name in listed if isinstance(name, str)}
    except (TypeError, LookupError, ValueError):  # Another program wrote the file.
        return ()
    return tuple(name for name in names if name in index)


def row_groups(path: str) -> tuple[Indices, int]:
    """Return where the row groups begin and end, and how many columns there are."""
    with _reading(path):
        metadata = pyarrow.parquet.read_metadata(path)
    return _ends(metadata), metadata.num_columns


class ParquetRows(Table):
    """Rows `start` to `stop` of a file, of which a column is read only when it is used."""

    def __init__(self, path: str, start: int, stop: int) -> None:
        with _reading(path):
            file = pyarrow.parquet.ParquetFile(path, pre_buffer=False)
            # A field that is a struct has a column for each of its leaves.
            places = [
                (field.name, j, leaf)
                for field in file.schema_arrow
                for j, leaf in enumerate(_fields(field))
            ]
        ends = _ends(file.metadata)
        self._start = start
        groups = np.flatnonzero((ends[1:] > start) & (ends[:-1] < stop)).tolist()
        # Those that are known to hold numbers, without reading them.
        self.numeric = {leaf.name for _, _, leaf in places if _is_plain(leaf.type)}

        def load(j: int) -> Column:
            name, position, leaf = places[j]
            with _reading(path):
                frame = file.read_row_groups(groups, [name], use_threads=False)
                frame = _flat(frame.slice(start - ends[groups[0]], stop - start).select([name]))
            values = frame.column(position)
            if _is_plain(leaf.type) and not values.null_count:
                chunks = [np.from_dlpack(chunk) for chunk in values.chunks if len(chunk)]
                return NumberColumn(np.concatenate(chunks))
            return from_columns(frame.select([position]), path)._load(0)

        super().__init__(path, tuple(leaf.name for _, _, leaf in places), stop - start, load)
        self._columns = _ColumnCache()
        self.reserved = _index_columns(file.schema_arrow, self.names)

    def is_known_numeric(self, name: str) -> bool:
        return name in self.numeric

    def dates(self, names: Sequence[str]) -> dict[str, DateOrder | None]:
        return super().dates([name for name in names if name not in self.numeric])

    def _place(self, row: int) -> str:
        return super()._place(self._start + row)


class _ColumnCache(dict[int, Column]):
    """A cache that keeps only the latest column of numbers, so that a matrix is their only copy."""

    def __setitem__(self, position: int, column: Column) -> None:
        if isinstance(column, NumberColumn):
            for other in [j for j, each in self.items() if isinstance(each, NumberColumn)]:
                del self[other]
        super().__setitem__(position, column)


def _is_plain(kind: Any) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def _ends(metadata: Any) -> Indices:
    sizes = [metadata.row_group(j).num_rows for j in range(metadata.num_row_groups)]
    return ends_of(np.array(sizes, np.intp))


def _fields(field: Any) -> Any:
    return _flat(pa.Table.from_batches([], pa.schema([field]))).schema


def _flat(frame: Any) -> Any:
    """Return the frame with a column for each leaf of a struct, and periods as their starts."""
    frame.validate(full=True)
    for j, field in enumerate(frame.schema):
        if (unit := _period_unit(field)) is not None:
            frame = frame.set_column(j, field.name, _period_starts(frame.column(j), unit))
    while any(pa.types.is_struct(field.type) for field in frame.schema):
        frame = frame.flatten()
    names = frame.column_names
    # An index without a name, as pandas writes it.
    kept = [j for j, name in enumerate(names) if not name.startswith("__index_level_")]
    return frame.select(kept).rename_columns([names[j].strip() for j in kept])


def _period_unit(field: Any) -> str | None:
    """Return numpy's unit for a column of pandas periods, which are stored as counts since 1970."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return _PERIOD_UNITS.get(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return _PERIOD_UNITS.get(json.loads(metadata[b"ARROW:extension:metadata"]).get("freq"))
    return None


def _period_starts(column: Any, unit: str) -> Any:
    counts = [
        count for chunk in column.chunks for count in getattr(chunk, "storage", chunk).tolist()
    ]
    return pa.array(np.array(counts, f"M8[{unit}]").astype("M8[us]"))


@contextmanager
def _reading(source: str) -> Iterator[None]:
    """Turn whatever goes wrong in reading into an error that names the file."""
    try:
        yield
    except FileNotFoundError:
        raise DataError(f"{source} does not exist.") from None
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(f"{source} is a damaged Parquet file ({cause}). Write it again.") from None
