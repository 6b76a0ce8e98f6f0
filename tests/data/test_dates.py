"""Dates become days since 1970. The oracle is Python's `datetime`."""

import json
import zipfile
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convexlearn as cl
from convexlearn.data import as_table
from convexlearn.data.table import Meanings

SPEC = {"loss": "squared", "outputs": {"target": "y"}}
DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y"]
DAYS += ["%d/%m/%y", "%m/%d/%y", "%d %B %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%a, %d %b %Y"]
DAYS += ["%Y-%b-%d", "%A, %B %d, %Y", "%d. %b %Y", "%y/%m/%d"]
TIMES = ["", " %H:%M", "T%H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", "T%H:%M:%SZ", " %H:%M:%S %z"]


def days(moment):
    return (moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) / 86400


def numbers(values, order=None):
    table = as_table({"d": values}).with_meanings(Meanings(order))
    assert table.is_numeric("d")
    return table.numbers("d").tolist()


@pytest.mark.parametrize("day", DAYS)
@settings(max_examples=15)
@given(
    st.lists(st.datetimes(datetime(1969, 1, 1), datetime(2068, 1, 1)), max_size=3),
    st.sampled_from(TIMES),
    st.integers(-24, 24),
)
def test_usual_spellings(day, moments, time, half_hours):
    zone = timezone(timedelta(minutes=30 * half_hours))
    texts = [m.replace(tzinfo=zone).strftime(day + time) for m in [*moments, datetime(1999, 1, 31)]]
    expected = [days(datetime.strptime(text, day + time)) for text in texts]
    assert numbers(texts) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1970-02", "1971-01"], [31, 365]),
        (["Feb 1970", "January 1971"], [31, 365]),
        (["06:00", "6:00 pm"], [0.25, 0.75]),
        (["Jan 2nd, 1970", "1970-1-3", "Sun Jan  4 12:00:00 1970"], [1, 2, 3.5]),
        (["01/01/1970", "02/02/1970"], [0, 32]),
        (["01.02.1970"], [31]),
    ],
)
def test_other_spellings(texts, expected):
    assert numbers(texts) == expected


@pytest.mark.parametrize(
    "texts",
    [
        ["2010-11", "2011-12", "2012-13"],
        ["1.2.10", "1.3.11"],
        ["May", "June"],
        ["1:10", "1:20"],
        ["10-20", "20-30"],
        ["45-67-89", "55-66-77"],
        ["a", "b", "2024-01-01"],
    ],
    ids=str,
)
def test_codes_are_no_dates(texts):
    assert not as_table({"d": texts}).is_numeric("d")


@pytest.mark.parametrize(
    ("texts", "order", "message"),
    [
        (["01/01/2024", "03/04/2024"], None, "row 1.*'03/04/2024' is ambiguous.*data.date_order"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], None, "row 2.*not a date with the day first"),
        (["03/04/2024", "13/01/2024"], "mdy", "row 1.*not a date with the month first"),
        (["2024-02-28", "2024-02-30", "2024-03-01"], None, "row 1.*'2024-02-30' is not a date"),
        (["2024-02-28", "soon"], None, "row 1.*'soon' is not a date.*categorical: true"),
        (["2024-02-28", "N/A"], None, "row 1.*missing"),
    ],
)
def test_errors(texts, order, message):
    with pytest.raises(cl.DataError, match=message):
        numbers(texts, order)


MOMENTS = [datetime(1970, 1, 2, 6), None, datetime(1969, 12, 31)]
BERLIN = pd.to_datetime(MOMENTS, utc=True).tz_convert("Europe/Berlin")


@pytest.mark.parametrize(
    "values",
    [
        MOMENTS,
        np.array(MOMENTS, "datetime64[ns]"),
        list(np.array(MOMENTS, "datetime64[s]")),
        pd.Series(MOMENTS),
        pd.Series(BERLIN),
        pd.Series(MOMENTS).convert_dtypes(dtype_backend="pyarrow"),
        pd.Series(MOMENTS) - datetime(1970, 1, 1),
        pl.Series(MOMENTS),
        pl.from_pandas(pd.Series(BERLIN)),
        pa.chunked_array([pa.array(BERLIN)]),
        ["1970-01-02 06:00", "NaT", "1969-12-31"],
    ],
    ids=lambda values: f"{type(values).__name__}-{getattr(values, 'dtype', '')}",
)
def test_typed_dates(values):
    found = as_table({"d": values}).matrix(["d"], gaps=True)[:, 0]
    assert np.array_equal(found, [1.25, np.nan, -1], equal_nan=True)


def test_the_order_of_training_carries_to_prediction(write, run, tmp_path):
    model = cl.solve(SPEC, {"d": ["01/13/1970", "01/01/1970"], "y": [12, 0]})
    assert model.coef == pytest.approx([1])
    model.save(tmp_path / "m")
    for text, expected in [("02/01/1970", 31), ("1970-01-02", 1), ("14/01/1970", 13)]:
        status, printed, said = run("predict", tmp_path / "m", write("new.csv", f"d\n{text}\n"))
        assert float(printed.split()[1].split(",")[0]) == pytest.approx(expected)
        assert (status, "although training had the month first" in said) == (0, expected == 13)
    assert model.predict({"d": [date(1970, 1, 6)]}) == pytest.approx([5])
    with pytest.warns(cl.ConvexLearnWarning, match="taken as days"):
        assert model.predict({"d": [5]}) == pytest.approx([5])


def test_dates_do_not_pass_for_the_numbers_of_training():
    with pytest.raises(cl.DataError, match="holds dates, but held numbers"):
        cl.solve(SPEC, {"d": [1, 2], "y": [1, 2]}).predict({"d": ["2024-05-01"]})


def test_another_column_settles_the_order(write):
    table = as_table(write("t.csv", "a,b\n02/01/1970,13/01/1970\n"))
    assert table.numbers("a").tolist() == [1]


def test_dates_as_categories(tmp_path):
    rows = {"d": ["03/04/2024", "2024-05-06"] * 2, "y": [1, 5, 1, 5]}
    model = cl.solve(SPEC | {"features": {"categorical": True}}, rows)
    assert model.predict({"d": [datetime(2024, 5, 6)]}) == pytest.approx([5])
    # The first release made levels of them unasked, and its files know nothing of dates.
    model.save(tmp_path / "new")
    with zipfile.ZipFile(tmp_path / "new") as new, zipfile.ZipFile(tmp_path / "old", "w") as old:
        header = json.loads(new.read("model.json"))
        del header["spec"]["features"], header["features"]["first_index"]
        for key in ("dates", "fills", "flagged", "dropping"):
            del header["features"]["parts"][0][key]
        for name in new.namelist():
            old.writestr(name, json.dumps(header) if name == "model.json" else new.read(name))
    assert cl.load(tmp_path / "old").predict(rows) == pytest.approx(rows["y"])


def test_folds_follow_dates():
    random = np.random.default_rng(0)
    rows = {"t": random.permutation(40) * 9, "x": random.normal(size=40), "y": random.random(40)}
    written = [(date(2023, 6, 1) + timedelta(int(t))).strftime("%d/%m/%Y") for t in rows["t"]]
    spec = SPEC | {"tune": {"split": "time", "by": "t", "folds": 3}, "data": {"holdout": 0.2}}
    a, b = (cl.solve(spec, each).result for each in (rows, rows | {"t": written}))
    assert (a.tuning.curve, a.metrics) == (b.tuning.curve, b.metrics)


def test_a_sequence_follows_dates():
    rows = {"g": [1] * 4, "t": [1, 2, 3, 4], "x": [0, 1, 1, 0.5], "y": list("aabb")}
    written = ["30/01/2024", "31/01/2024", "01/02/2024", "02/02/2024"]
    outputs = {"type": "sequence", "group": "g", "order": "t", "target": "y"}
    spec = {"loss": "crf", "regularizer": "l2", "outputs": outputs}
    a, b = (cl.solve(spec, each).result for each in (rows, rows | {"t": written}))
    assert a.objective == pytest.approx(b.objective)
