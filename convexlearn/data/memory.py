"""Arrays, sparse matrices, dicts and data frames as tables."""

import datetime
import sys
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from convexlearn.arrays import SparseMatrix
from convexlearn.data.columns import (
    CategoryColumn,
    Column,
    NumberColumn,
    ObjectColumn,
    TextColumn,
)
from convexlearn.data.dates import DateColumn
from convexlearn.data.faults import ColumnFault
from convexlearn.data.labels import Label, common_order, label_text
from convexlearn.data.numerals import Notation
from convexlearn.data.table import Table
from convexlearn.errors import DataError

if TYPE_CHECKING:
    from convexlearn.data.dictionaries import Dictionary

_NUMERIC_KINDS = "biuf"
_CONVERT = "Convert the column to real numbers, dates or text."


def from_memory(data: Any, source: str) -> Table:
    """Return a table from an array, nested lists, a sparse matrix, a dict or a data frame."""
    data = computed(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if _is_sparse(data):
        return _from_sparse(data, source)
    if isinstance(data, Mapping) or _is_frame(data):
        return from_columns(data, "the data frame" if source == "X" else source)
    if _is_series(data):
        return Table(source, ("x0",), len(data), lambda _: _column(data), positional=True)
    array = _array(data, source)
    if array.ndim not in (1, 2):
        raise DataError(f"{source} must have one or two dimensions, not shape {array.shape}.")
    array = array[:, None] if array.ndim == 1 else array
    plain = array.dtype.kind in _NUMERIC_KINDS and type(array) is np.ndarray
    names = _positional_names(array.shape[1])
    block = array if plain else None
    return Table(
        source, names, len(array), lambda j: _column(array[:, j]), block=block, positional=True
    )


def as_column(values: Any, name: str) -> Table:
    """Return a target, weight or offset that was given apart, as a table of the column `name`."""
    values = computed(values)
    if _is_frame(values):
        columns = [column for _, column in _frame_columns(values)]
        if len(columns) != 1:
            raise DataError(f"{name} must be one column, not {len(columns)}.")
        values = columns[0]
    elif not _is_series(values):
        values = _array(values.toarray() if _is_sparse(values) else values, name)
        if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
            raise DataError(f"{name} must be one column, not an array of shape {values.shape}.")
        values = values.reshape(-1)
    return Table(name, (name,), len(values), lambda _: _column(values))


def as_columns(values: Any, name: str) -> Table:
    """Return targets that were given apart as a table.

    One column is called `name`. Several are named as in their frame, or else after `name` and their
    position.
    """
    values = computed(values)
    if not (_is_frame(values) or isinstance(values, Mapping) or _is_series(values)):
        values = _array(values.toarray() if _is_sparse(values) else values, name)
        if values.dtype.names:
            values = {field: values[field] for field in values.dtype.names}
        elif values.ndim == 2 and values.shape[1] > 1:
            values = {f"{name}{j}": column for j, column in enumerate(values.T)}
    if isinstance(values, Mapping) or (_is_frame(values) and len(_frame_columns(values)) > 1):
        return from_columns(values, name)
    return as_column(values, name)


@lru_cache(maxsize=4)
def _positional_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(count))


def _is_sparse(data: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(data))


def _is_frame(data: Any) -> bool:
    return hasattr(type(data), "columns") or hasattr(type(data), "__narwhals_dataframe__")


def _is_series(data: Any) -> bool:
    if isinstance(data, np.ndarray | list | tuple):
        return False
    import narwhals

    return isinstance(
        narwhals.from_native(data, series_only=True, pass_through=True), narwhals.Series
    )


def _array(data: Any, source: str) -> NDArray[Any]:
    if isinstance(data, np.ndarray):
        masked = hasattr(data, "mask") and np.ma.is_masked(data)
        return data if masked else np.asarray(data)
    try:
        array = np.asarray(data)
    except ValueError:
        raise DataError(f"{source} has rows of different lengths.") from None
    if array.ndim == 0:
        raise DataError(f"{source} must be an array or a data frame, not {type(data).__name__}.")
    # Numpy would turn the numbers and NaNs of a mixed list into text.
    return np.asarray(data, dtype=object) if array.dtype.kind in "US" else array


def _from_sparse(data: SparseMatrix, source: str) -> Table:
    from scipy.sparse import csc_array, csr_array

    if data.ndim > 2 or data.dtype.kind not in _NUMERIC_KINDS:
        raise DataError(f"{source} must be a real matrix, not {data.dtype} of shape {data.shape}.")
    layout = csc_array if data.format == "csc" else csr_array
    block = layout(data.reshape((-1, 1)) if data.ndim == 1 else data)
    if not block.has_canonical_format:
        block = block.copy()
        block.sum_duplicates()

    def load(j: int) -> Column:
        return NumberColumn(block[:, [j]].toarray().ravel())

    names = _positional_names(block.shape[1])
    return Table(source, names, block.shape[0], load, block=block, positional=True)


def from_columns(data: Any, source: str) -> Table:
    """Return a table from a data frame, or from a dict of columns."""
    data = computed(data)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):  # Wide frames are slow column by column.
        dtypes = set(data.dtypes)
        plain = len(dtypes) == 1 and all(
            isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC_KINDS for dtype in dtypes
        )
        names = tuple(map(str, data.columns))
        block = data.to_numpy() if plain else None
        return Table(source, names, len(data), lambda j: _column(data.iloc[:, j]), block=block)
    pairs = data.items() if isinstance(data, Mapping) else _frame_columns(data)
    names = tuple(str(name) for name, _ in pairs)
    columns = [c if _is_series(c) else _array(c, f"Column {name!r}") for name, c in pairs]
    for name, column in zip(names, columns, strict=True):
        if getattr(column, "ndim", 1) != 1:
            raise DataError(f"{source}: column {name!r} has shape {column.shape}, not one axis.")
        if len(column) != len(columns[0]):
            raise DataError(
                f"{source}: column {name!r} has {len(column)} rows, "
                f"but {names[0]!r} has {len(columns[0])}."
            )
    return Table(source, names, len(columns[0]) if columns else 0, lambda j: _column(columns[j]))


def _frame_columns(frame: Any) -> list[tuple[Any, Any]]:
    # Narwhals refuses a frame with repeated names, even if those columns are never used.
    if hasattr(frame, "iloc"):
        return list(frame.items())
    if hasattr(frame, "column_names") and type(frame).__module__.startswith("pyarrow"):
        return list(zip(frame.column_names, frame.columns, strict=True))
    import narwhals

    frame = narwhals.from_native(frame, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, narwhals.DataFrame):
        raise DataError(f"A {type(frame).__name__} is not a data frame that can be read.")
    return [(column.name, column) for column in frame.iter_columns()]


def _column(values: Any) -> Column:
    if not isinstance(values, np.ndarray):
        return _series_column(values)
    if values.dtype.kind in _NUMERIC_KINDS and type(values) is np.ndarray:
        return NumberColumn(values)
    if values.dtype.kind in "mM" and type(values) is np.ndarray:
        return DateColumn(values)
    if values.dtype.kind in "cV":
        raise ColumnFault(None, f"values of type {values.dtype} cannot be used. {_CONVERT}")
    return _object_column(values.tolist())


def _series_column(native: Any) -> Column:
    native_dtype = getattr(native, "dtype", None)
    if isinstance(native_dtype, np.dtype) and native_dtype.kind in _NUMERIC_KINDS:
        return NumberColumn(native.to_numpy())
    import narwhals

    from convexlearn.data.dictionaries import series_dictionary

    series = narwhals.from_native(native, series_only=True)
    if series.implementation.is_pyarrow():
        from convexlearn.data.arrow_times import in_microseconds

        series = narwhals.from_native(in_microseconds(series.to_native()), series_only=True)
    dtype = series.dtype
    if dtype in (narwhals.Date, narwhals.Datetime, narwhals.Duration):
        return _column(series.to_numpy())
    if dtype.is_nested():
        raise ColumnFault(None, f"values of type {dtype} cannot be used. {_CONVERT}")
    is_category = dtype in (narwhals.Categorical, narwhals.Enum)
    dictionary = series_dictionary(series) if is_category or dtype == narwhals.String else None
    column = _series_by_row(series) if dictionary is None else _coded_column(dictionary)
    return CategoryColumn(column, _declared_order(series.to_native())) if is_category else column


def _series_by_row(series: Any) -> Column:
    """Return the column of a Narwhals series that has no codes."""
    import narwhals

    if series.implementation.is_pandas() and series.to_native().dtype == object:
        return _object_column(series.to_native().tolist())
    missing = series.is_null().to_numpy()
    if (series.dtype.is_numeric() or series.dtype == narwhals.Boolean) and not missing.any():
        return _column(series.to_numpy())
    values = series.to_list()
    for row in np.flatnonzero(missing):
        values[row] = None
    return _object_column(values)


def _declared_order(native: Any) -> tuple[Label, ...] | None:
    """Return the categories of an ordered pandas or Arrow column, or of a polars Enum."""
    dtype = getattr(native, "dtype", None)
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
        categories = list(dtype.categories)  # type: ignore[union-attr]
    elif getattr(getattr(native, "type", None), "ordered", False):
        return common_order([tuple(chunk.dictionary.to_pylist()) for chunk in native.chunks])
    else:
        return None
    return tuple(_plain(category, 0) for category in categories)


def _object_column(values: list[Any]) -> Column:
    """Return Python objects as a column: of numbers if all are, and otherwise of text."""
    from convexlearn.data.dictionaries import Dictionary, text_dictionary

    return _coded_column(text_dictionary(values) or Dictionary(values, np.arange(len(values))))


def _coded_column(dictionary: "Dictionary") -> Column:
    """Return a column of numbers if all the dictionary's values are, and otherwise one of text."""
    from convexlearn.data.dictionaries import CodedCells

    values, codes = dictionary
    if set(map(type, values)) != {str}:
        try:
            values = [_plain(value, code) for code, value in enumerate(values)]
        except ColumnFault as fault:
            raise ColumnFault(dictionary.first_row(fault.row or 0), str(fault)) from None
        if not any(isinstance(value, str) for value in values):
            numbers = np.array([False if value is None else value for value in values])
            if numbers.dtype.kind in _NUMERIC_KINDS:
                is_gap = np.array([value is None for value in values])
                missing = is_gap.take(codes) if is_gap.any() else None
                return NumberColumn(numbers.take(codes), missing)
        values = ["" if value is None else label_text(value) for value in values]
    return TextColumn(CodedCells(values, codes), Notation(), from_file=False)


def _plain(value: Any, row: int) -> Any:
    """Return the value as a Python string or number, or None if it is missing."""
    if isinstance(value, np.number | np.bool_ | np.str_) and value.dtype.kind != "m":
        value = value.item()
    if isinstance(value, str | int):
        return value
    if isinstance(value, Real | Decimal):
        return None if value != value else float(value)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeError:
            raise ColumnFault(row, f"{value!r:.40} is not UTF-8 text. Decode the column.") from None
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if type(value).__name__ == "Interval":  # As pandas.cut gives.
        return str(value)
    if type(value).__name__ == "Period":
        value = value.start_time
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _plain(value.astype(f"{value.dtype.kind}8[us]").item(), row)
    if isinstance(value, datetime.timedelta):
        return value / datetime.timedelta(days=1)
    if isinstance(value, datetime.date | datetime.time):
        return str(value).removesuffix(" 00:00:00")
    raise ColumnFault(row, f"a value of type {type(value).__name__} cannot be used. {_CONVERT}")


def objects_table(given: Any, source: str) -> Table:
    """Return a table of one column, which holds whatever objects were given."""
    if (
        isinstance(given, str | Mapping)
        or not hasattr(given, "__iter__")
        or hasattr(given, "columns")
    ):
        raise DataError(f"{source} must be a list with an entry for each example of the structure.")
    column = ObjectColumn(list(given))
    return Table(source, (source,), len(column.values), lambda j: column)


def is_lazy(data: Any) -> bool:
    """Return whether this is one of Dask's frames, series or arrays, without importing Dask."""
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


def computed(data: Any) -> Any:
    """Return a Dask collection as one frame, series or array, and anything else as it is."""
    return data.compute() if is_lazy(data) else data
