"""A Parquet file as a table. Its columns are typed as those of a data frame."""

import pyarrow as pa
import pyarrow.parquet

from convexlearn.data.memory import from_columns
from convexlearn.data.table import Table
from convexlearn.errors import DataError


def read_parquet(source: str, data: bytes) -> Table:
    try:
        frame = pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read()
        frame.validate(full=True)
        while any(pa.types.is_struct(field.type) for field in frame.schema):
            frame = frame.flatten()
        names = frame.column_names
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(f"{source} is a damaged Parquet file ({cause}). Write it again.") from None
    # An index without a name, as pandas writes it.
    kept = [j for j, name in enumerate(names) if not name.startswith("__index_level_")]
    return from_columns(frame.select(kept).rename_columns([names[j].strip() for j in kept]), source)
