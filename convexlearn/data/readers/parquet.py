"""A Parquet file as a table. Its columns are typed as those of a data frame."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from convexlearn.arrays import Indices, ends_of
from convexlearn.data.columns import Column, NumberColumn
from convexlearn.data.date_spellings import Order
from convexlearn.data.memory import from_columns
from convexlearn.data.table import Table
from convexlearn.errors import DataError


def read_parquet(source: str, data: bytes) -> Table:
    with _reading(source):
        frame = _flat(pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read())
    return from_columns(frame, source)


def row_groups(path: str) -> tuple[Indices, int]:
    """Where they begin and end, and how many columns there are."""
    with _reading(path):
        facts = pyarrow.parquet.read_metadata(path)
    return _ends(facts), facts.num_columns


class ParquetRows(Table):
    """Rows `start` to `stop` of a file, of which a column is read only when it is used."""

    def __init__(self, path: str, start: int, stop: int) -> None:
        with _reading(path):
            file = pyarrow.parquet.ParquetFile(path, pre_buffer=False)
            # Each of our columns is one of a field's own.
            places = [
                (field.name, j, own)
                for field in file.schema_arrow
                for j, own in enumerate(_fields(field))
            ]
        ends, self._start = _ends(file.metadata), start
        groups = np.flatnonzero((ends[1:] > start) & (ends[:-1] < stop)).tolist()
        # Those that are known to hold numbers, without reading them.
        self.numeric = {own.name for _, _, own in places if _is_plain(own.type)}

        def load(j: int) -> Column:
            name, position, own = places[j]
            with _reading(path):
                frame = file.read_row_groups(groups, [name], use_threads=False)
                frame = _flat(frame.slice(start - ends[groups[0]], stop - start).select([name]))
            if _is_plain(own.type) and not (values := frame.column(position)).null_count:
                chunks = [np.from_dlpack(chunk) for chunk in values.chunks if len(chunk)]
                return NumberColumn(np.concatenate(chunks))
            return from_columns(frame.select([position]), path)._load(0)

        super().__init__(path, tuple(own.name for _, _, own in places), stop - start, load)
        self._columns = _Forgetful()

    def dates(self, names: Sequence[str]) -> dict[str, Order | None]:
        return super().dates([name for name in names if name not in self.numeric])

    def _place(self, row: int) -> str:
        return super()._place(self._start + row)


class _Forgetful(dict[int, Column]):
    """Of the columns of numbers it keeps the latest, so that a matrix is their only copy."""

    def __setitem__(self, position: int, column: Column) -> None:
        if isinstance(column, NumberColumn):
            for other in [j for j, each in self.items() if isinstance(each, NumberColumn)]:
                del self[other]
        super().__setitem__(position, column)


def _is_plain(kind: Any) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def _ends(facts: Any) -> Indices:
    sizes = [facts.row_group(j).num_rows for j in range(facts.num_row_groups)]
    return ends_of(np.array(sizes, np.intp))


def _fields(field: Any) -> Any:
    return _flat(pa.Table.from_batches([], pa.schema([field]))).schema


def _flat(frame: Any) -> Any:
    frame.validate(full=True)
    while any(pa.types.is_struct(field.type) for field in frame.schema):
        frame = frame.flatten()
    names = frame.column_names
    # An index without a name, as pandas writes it.
    kept = [j for j, name in enumerate(names) if not name.startswith("__index_level_")]
    return frame.select(kept).rename_columns([names[j].strip() for j in kept])


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DataError(f"{source} does not exist.") from None
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(f"{source} is a damaged Parquet file ({cause}). Write it again.") from None
