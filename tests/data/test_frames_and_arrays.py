"""Arrays, sparse matrices and data frames as tables, and the matching of levels."""

import datetime
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

from convexlearn.data import as_column, as_table, label_text, match_levels
from convexlearn.errors import DataError


def test_a_float_array_is_used_in_place():
    X = np.ones((2000, 100))
    table = as_table(X)
    tracemalloc.start()
    assert table.matrix(list(table.names)) is X
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.size / 2
    assert (table.positional, table.n_rows, table.find("3"), table.has("100")) == (
        True,
        2000,
        "x3",
        False,
    )


@pytest.mark.parametrize(
    "kind", [np.array, sp.csr_array, sp.csc_matrix, sp.coo_array, sp.lil_matrix, sp.dok_array]
)
def test_rows_and_columns_of_a_matrix(kind):
    table = as_table(kind(np.array([[1, 0, 2], [0, np.nan, 3], [4, 5, 0]])))
    part = table.take(np.array([2, 0])).matrix(["x2", "1"])
    assert sp.issparse(part) == (kind is not np.array)
    assert sp.csr_array(part).toarray().tolist() == [[0, 5], [2, 0]]
    assert table.levels("x0").values == [0, 1, 4]
    with pytest.raises(DataError, match=r"X, row 1, column 'x1': .*NaN"):
        table.take(np.array([1])).matrix(["x1", "x0"])


def test_a_sparse_matrix_is_made_canonical_in_a_copy():
    X = sp.csr_matrix(([1, 2, 3], [1, 0, 1], [0, 3]), shape=(1, 2))
    result = as_table(X).matrix(["x0", "x1"])
    assert (result.data.tolist(), result.dtype) == ([2, 4], np.float64)
    assert (X.data.tolist(), X.indices.tolist()) == ([1, 2, 3], [1, 0, 1])


def test_a_sum_that_overflows_is_no_error():
    assert as_table([1e308, 1e308]).matrix(["x0"]).tolist() == [[1e308], [1e308]]


@pytest.mark.parametrize("convert", [list, np.array, lambda rows: np.array(rows, dtype=object)])
def test_mixed_rows(convert):
    table = as_table(convert([[1.5, "b", True], [2, "a", False]]))
    assert [table.is_numeric(name) for name in table.names] == [True, False, True]
    assert table.matrix(["x0", "x2"]).tolist() == [[1.5, 1], [2, 0]]
    assert table.levels("x1").codes.tolist() == [1, 0]


@pytest.mark.parametrize(
    "frame",
    [
        dict,
        pd.DataFrame,
        lambda d: pd.DataFrame(d).convert_dtypes(),
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
    ],
)
def test_frames(frame):
    columns = {
        "Size ": [1.5, 2.0, 3.0],
        "town": ["b", "a", None],
        "count": [3, 1, None],
        "flag": [True, False, True],
        "day": [datetime.date(2024, 1, 1)] * 3,
    }
    table = as_table(frame(columns))
    assert (table.positional, table.find("size")) == (False, "Size ")
    assert table.matrix(["size", "flag"]).tolist() == [[1.5, 1], [2, 0], [3, 1]]
    assert repr(table.levels("flag").values) == "[False, True]"
    part = table.take(np.array([0, 1]))
    assert (part.levels("town").values, part.levels("count").values) == (["a", "b"], [1, 3])
    for use, name in [(table.levels, "town"), (table.numbers, "count")]:
        with pytest.raises(DataError, match=f"the data frame, row 2, column '{name}': .*missing"):
            use(name)
    assert table.is_numeric("day") and table.numbers("day").tolist() == [19723] * 3
    with pytest.raises(DataError, match=r"no column 'twon'\. Did you mean 'town'"):
        table.find("twon")


def test_categorical_dtypes_are_not_numeric():
    table = as_table(pd.DataFrame({0: pd.Categorical([10, 9, 10])}))
    assert (table.is_numeric("0"), table.levels("0").values) == (False, [9, 10])
    for series in (
        pl.Series(["2", "1"], dtype=pl.Categorical),
        pa.chunked_array([["2", "1"]]).dictionary_encode(),
    ):
        table = as_column(series, "y")
        assert (table.is_numeric("y"), table.levels("y").values) == (False, ["1", "2"])


@pytest.mark.parametrize(
    "frame",
    [pd.DataFrame([[1, 2, 3]], columns=list("aab")), pa.table([[1], [2], [3]], names=list("aab"))],
)
def test_repeated_names_fail_only_when_used(frame):
    table = as_table(frame)
    assert table.matrix(["b"]).tolist() == [[3]]
    with pytest.raises(DataError, match="more than one column 'a'"):
        table.matrix(table.names)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2, 1], [1, 2]),
        (np.array([[2.0], [1.0]]), [1.0, 2.0]),
        (np.array([0.2, 0.1], dtype=np.float32), [0.1, 0.2]),
        (np.array(["2", "10"]), ["10", "2"]),
        ([Decimal("2.5"), np.int8(1)], [1.0, 2.5]),
        (pd.Series([2, 1], dtype="Int64", index=[5, 3]), [1, 2]),
        (pd.DataFrame({"other": ["b", "a"]}), ["a", "b"]),
        (pl.Series([True, False]), [False, True]),
        (pa.array([2, 1]), [1, 2]),
    ],
)
def test_a_column_given_apart_keeps_its_type(values, expected):
    table = as_column(values, "y")
    assert (table.source, table.names, table.levels("y").codes.tolist()) == ("y", ("y",), [1, 0])
    assert repr(table.levels("y").values) == repr(expected)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((2, 2, 2)), "dimensions"),
        (np.zeros((0, 2)), "no rows"),
        (None, "not NoneType"),
        ([[1, 2], [3]], "different lengths"),
        ({"a": [1], "b": [1, 2]}, "'b' has 2 rows"),
        ([[1j]], "complex"),
        (sp.csr_array([[1j]]), "complex"),
        (pd.DataFrame({"a": [1j]}), "complex"),
        (np.array(["2024-01-01", "NaT"], dtype="datetime64[ns]"), "row 1.*missing"),
        ([[1], [None]], "row 1.*missing"),
        (np.ma.array([1.0, 2.0], mask=[False, True]), "row 1.*missing"),
        ([1, -np.inf], "row 1.*infinite"),
        ([1, "12o.5", 3], "row 1.*'12o.5'"),
    ],
)
def test_unusable_data(data, message):
    with pytest.raises(DataError, match=message):
        table = as_table(data)
        table.matrix(table.names)


@pytest.mark.parametrize("values", [np.zeros((2, 2)), pd.DataFrame({"a": [1], "b": [2]})])
def test_a_column_given_apart_is_one_column(values):
    with pytest.raises(DataError, match="weight must be one column"):
        as_column(values, "weight")


def test_label_text():
    assert list(map(label_text, [3.0, 3, 2.5, True, "3.0"])) == ["3", "3", "2.5", "True", "3.0"]


@pytest.mark.parametrize(
    ("found", "known", "expected"),
    [
        (["1", 2.0, "3.0", "x"], [1, 2, 3], [0, 1, 2, -1]),
        (["TRUE", 0], [False, True], [1, 0]),
        ([10, "010"], ["010", "10"], [1, 0]),
        ([10, 7], ["0010", "010", "07"], [-1, 2]),
        (["a"], ["A"], [-1]),
        ([], ["a"], []),
    ],
)
def test_match_levels(found, known, expected):
    assert match_levels(found, known).tolist() == expected


@pytest.mark.parametrize("names", ["abcd", "bc", "a", "", "abd", "ba", "abe", "eab", "acd"])
def test_a_frame_lends_its_numbers_only_where_they_are_adjacent(names):
    values = np.asfortranarray(np.random.default_rng(0).normal(size=(50, 4)))
    frame = pd.DataFrame(values, columns=list("abcd"), copy=False)
    frame = frame.assign(e=np.arange(50), colour="red")
    matrix = as_table(frame).matrix(list(names))
    assert np.array_equal(matrix, frame[list(names)].to_numpy(float))
    assert np.shares_memory(matrix, values) == (names in ("abcd", "bc"))
    assert not (np.shares_memory(matrix, values) and matrix.flags.writeable)
