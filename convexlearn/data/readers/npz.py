"""Numpy's and scipy's files as a table: a matrix, arrays with a value for each row, or both.

Nothing is ever unpickled.
"""

import io
import tokenize
import zipfile
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexlearn.arrays import SparseMatrix
from convexlearn.data.memory import from_columns, from_memory
from convexlearn.data.readers.libsvm import LARGEST_INDEX
from convexlearn.data.table import Table
from convexlearn.errors import DataError, listing

_DAMAGE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, OSError)
_BAD_CONTENT = (ValueError, TypeError, LookupError, RuntimeError, ArithmeticError, MemoryError)
_SPARSE_KEYS = ("format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets")
_TARGETS = ("y", "Y", "target", "label", "labels", "arr_1")
_NAME_LISTS = ("feature_names", "columns")
# Sizes that a sparse matrix claims are not backed by bytes in the file.
_MOST_ROWS = 100_000_000


def read_npz(source: str, data: bytes) -> Table:
    """Return the table in an npy or npz file."""
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        arrays = {"X": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        arrays = {key: each for key, each in arrays.items() if isinstance(each, np.ndarray)}
        matrix = _sparse(source, data, arrays) if {"format", "shape"} <= set(arrays) else None
    except _DAMAGE + _BAD_CONTENT as error:
        if "pickle" in str(error):
            raise DataError(
                f"{source} holds Python objects, which are never loaded. Save arrays of numbers "
                "or of text (dtype str), and a sparse matrix with scipy.sparse.save_npz."
            ) from None
        raise DataError(f"{source} is a damaged npz file ({error}). Write it again.") from None
    if matrix is not None:
        arrays = {k: a for k, a in arrays.items() if k not in (*_SPARSE_KEYS, "_is_array")}
    elif (key := _features(source, arrays)) is not None:
        matrix = arrays.pop(key)
    return _table(source, matrix, arrays)


def _sparse(source: str, data: bytes, arrays: dict[str, NDArray[Any]]) -> SparseMatrix | None:
    """Return the sparse matrix that scipy saved, or None if the arrays only have its keys."""
    from scipy import sparse

    if arrays["format"].ndim:
        return None
    n, p = (*arrays["shape"].tolist(), 1)[:2]
    if n > _MOST_ROWS or p > LARGEST_INDEX:
        raise DataError(
            f"{source} has {n:,} rows and {p:,} columns, and may have {_MOST_ROWS:,} and "
            f"{LARGEST_INDEX:,}. Use fewer."
        )
    matrix = sparse.load_npz(io.BytesIO(data))
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix


def _features(source: str, arrays: dict[str, NDArray[Any]]) -> str | None:
    """Return the key of the matrix of features, if there is one."""
    keys = [key for key, each in arrays.items() if each.ndim > 1 or each.dtype.names]
    keys = [key for key in keys if key in ("X", "x", "arr_0")] or keys
    keys = [key for key in keys if key not in _TARGETS]
    if len(keys) > 1:
        raise DataError(f"{source} holds the matrices {listing(keys)}. Call the features X.")
    return keys[0] if keys else None


def _table(source: str, matrix: Any, arrays: dict[str, NDArray[Any]]) -> Table:
    """Return the matrix, if there is one, beside the arrays that have a value for each row."""
    main = None if matrix is None else from_memory(matrix, source)
    for key in _NAME_LISTS:
        if main and key in arrays and arrays[key].shape == (len(main.names),):
            main = main.renamed([str(name) for name in arrays.pop(key).tolist()])
    lengths = [len(array) for array in arrays.values() if array.ndim in (1, 2)]
    if main is None and not lengths:
        raise DataError(f"{source} holds no rows. Save a matrix, or an array for each column.")
    n = main.n_rows if main else max(lengths)
    columns: dict[str, dict[str, NDArray[Any]]] = {}
    for key, array in arrays.items():
        if array.ndim in (1, 2) and len(array) == n and array.size:
            by_column = array.reshape(n, -1).T
            if len(by_column) == 1:
                columns[key] = {key: by_column[0]}
            else:
                columns[key] = {f"{key}{j}": column for j, column in enumerate(by_column)}
    named = {name: column for of_array in columns.values() for name, column in of_array.items()}
    table = from_columns(named, source) if named or main is None else main
    if main is not None and named:
        table = main.beside(table)
        table.targets = next((tuple(columns[key]) for key in _TARGETS if key in columns), ())
        table.reserved = table.targets
    if left_out := [key for key in arrays if key not in columns]:
        table.warnings.append(f"{source}: {listing(left_out)} is left out: it has not {n:,} rows.")
    return table
