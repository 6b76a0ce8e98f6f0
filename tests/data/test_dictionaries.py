"""Categories and text that are read as codes, against the Python values that they were made of."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import convexlearn as cl
from convexlearn.data import as_table

N_ROWS = 3000


def in_chunks(values):
    """Return Arrow chunks that each have their own dictionary."""
    pieces = [values[:700], [], values[700:]]
    kind = pa.array(values).type
    return pa.chunked_array([pa.array(piece, kind).dictionary_encode() for piece in pieces])


def with_unused(values):
    """Return a pandas categorical whose categories are in reverse order, after one that is idle."""
    categories = sorted(set(values) - {None}, reverse=True)
    return pd.Categorical(values, [categories[0] * 1000, *categories])


CATEGORIES = {
    "pandas": lambda values: pd.DataFrame({"c": pd.Categorical(values)}),
    "pandas unused": lambda values: pd.DataFrame({"c": with_unused(values)}),
    "arrow": lambda values: pa.table({"c": in_chunks(values)}),
    "arrow sliced": lambda values: pa.table({"c": in_chunks(values[:5] + values)})[5:],
    "pandas on arrow": lambda v: pa.table({"c": in_chunks(v)}).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
}
TEXTS = {
    "pandas objects": lambda values: pd.DataFrame({"c": pd.Series(values, dtype=object)}),
    "pandas python": lambda values: pd.DataFrame({"c": pd.array(values, "string[python]")}),
    "pandas arrow": lambda values: pd.DataFrame({"c": pd.array(values, "string[pyarrow]")}),
    "polars": lambda values: pl.DataFrame({"c": values}),
    "polars categorical": lambda values: pl.DataFrame({"c": values}, {"c": pl.Categorical}),
    "polars enum": lambda v: pl.DataFrame({"c": v}, {"c": pl.Enum(["?", *set(v) - {None}])}),
    "arrow text": lambda values: pa.table({"c": pa.chunked_array([values[:9], values[9:]])}),
    "list": lambda values: {"c": values},
}


def check_column(frame, values):
    table = as_table(frame)
    rows = np.flatnonzero([value is not None for value in values])
    levels = table.take(rows).levels("c")
    assert table.is_categorical("c")
    assert table.missing("c").tolist() == [value is None for value in values]
    assert levels.values == sorted(set(values) - {None})
    assert [levels.values[code] for code in levels.codes] == [values[row] for row in rows]
    if None in values:
        with pytest.raises(cl.DataError, match=f"row {values.index(None)}, column 'c'.*missing"):
            table.levels("c")


def drawn(choices, has_gaps):
    choices = [*choices, None] if has_gaps else choices
    return [choices[j] for j in np.random.default_rng(0).integers(0, len(choices), N_ROWS)]


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("n_levels", [3, 127, 128, 300])
@pytest.mark.parametrize("make", (CATEGORIES | TEXTS).values(), ids=CATEGORIES | TEXTS)
def test_text_keeps_its_values_and_gaps(make, n_levels, has_gaps):
    values = drawn([f"town {j}" for j in range(n_levels)], has_gaps)
    check_column(make(values), values)


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("choices", [[-120, 3, 7, 125], [5, 10**12, 8], [0.5, 1.5, -2.0]], ids=str)
@pytest.mark.parametrize("make", CATEGORIES.values(), ids=CATEGORIES)
def test_categories_that_are_numbers_keep_their_values_and_gaps(make, choices, has_gaps):
    values = drawn(choices, has_gaps)
    check_column(make(values), values)


def test_small_integers_are_levels_over_their_whole_range():
    values = drawn([-128, 0, 5, 127], False)
    levels = as_table({"c": np.array(values, np.int8)}).levels("c")
    assert [levels.values[code] for code in levels.codes] == values


def test_equal_objects_keep_their_own_spellings():
    table = as_table({"c": np.array(["a", 1, True, "a"], object)})
    assert table.texts("c") == ["a", "1", "True", "a"]


def test_an_unusable_category_is_reported_at_its_first_row():
    column = pd.Categorical.from_codes([0, 0, 0, 1, 1], [b"fine", b"\xff"])
    with pytest.raises(cl.DataError, match=r"row 3, column 'c'.*not UTF-8"):
        as_table(pd.DataFrame({"c": column})).levels("c")
