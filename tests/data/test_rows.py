"""No row of a file is lost, merged or invented."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

import convexlearn as cl
from convexlearn.data import as_table
from convexlearn.data.files import read_table
from convexlearn.data.readers import csv_files
from convexlearn.data.totals.detection import summary_rows
from tests.support.parts_cases import assert_as_in_memory

SQUARED = {"loss": "squared"}


@pytest.fixture(params=["plain", "pyarrow"])
def csv(request, monkeypatch, write):
    monkeypatch.setattr(csv_files, "LARGE_FILE", 0 if request.param == "pyarrow" else 10**9)
    return lambda text, name="t.csv": write(name, text)


def sheet(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def messages(separator, opening, closing):
    rows = [("keep", "lunch at noon"), ("junk", "claim your prize")] * 10
    rows[3] = "junk", opening
    rows[8] = "keep", closing
    return f"label{separator}text\n" + "".join(f"{a}{separator}{b}\n" for a, b in rows)


@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize("closing", ['a screen of 32"', 'he said "no" twice', "no quote"])
def test_a_stray_quote_swallows_no_rows(csv, separator, closing):
    path = csv(messages(separator, '"never mind', closing))
    try:
        assert read_table(path).n_rows == 20
    except cl.DataError as error:
        assert "line 5" in str(error) and "data.quotes" in str(error)
    texts = read_table(path, quotes=False).texts("text")
    assert (len(texts), texts[3], texts[8]) == (20, '"never mind', closing)


@pytest.mark.parametrize("separator", "\t,;")
def test_a_quoted_cell_of_several_lines_is_one_cell(csv, separator):
    frame = pd.DataFrame({"n": [1, 2, 3], "text": ["Dear Ann,\nhello,\n\nBo", 'a "b"', "c"]})
    table = read_table(csv(frame.to_csv(index=False, sep=separator)))
    assert table.texts("text") == frame.text.tolist()


def test_a_cell_may_be_of_any_length(csv):
    text = "word " * 60_000 + "end"
    assert read_table(csv(f'a,b\n1,x\n2,"{text}"\n3,{text}\n')).texts("b") == ["x", text, text]


PLANTS = [[1 + j * 0.37 % 3, 7.5 - j * 0.61 % 2, ("fern", "moss")[j % 2]] for j in range(12)]


@pytest.mark.parametrize("form", [",", "\t", "   ", "xlsx"])
def test_a_first_row_of_data_is_no_header(write, tmp_path, form):
    if form == "xlsx":
        path = sheet(tmp_path / "t.xlsx", PLANTS)
    else:
        path = write("t.txt", "".join(form.join(map(str, row)) + "\n" for row in PLANTS))
    spec = {"loss": "logistic", "regularizer": "l2"}
    with pytest.raises(cl.DataError, match=r"line 1 looks like a row of data.*data\.columns"):
        cl.solve(spec, path, "fern")
    frame = pd.DataFrame(PLANTS, columns=["a", "b", "kind"])
    expected = cl.solve(spec, frame, "kind").predict_proba(frame)
    for keys, target in (({"columns": list(frame)}, "kind"), ({"header": False}, "x2")):
        model = cl.solve(spec | {"data": keys}, path, target)
        assert model.predict_proba(path) == pytest.approx(expected)


def test_a_later_file_may_have_a_header_or_lack_the_target(write):
    spec = SQUARED | {"data": {"columns": ["y", "a"]}}
    model = cl.solve(spec, write("t.csv", "3,1\n5,2\n9,4\n"), "y")
    for text in ("0,7\n0,8\n", "7\n8\n", "a\n7\n8\n", "a,y\n7,0\n8,0\n"):
        assert model.predict(write("new.csv", text)) == pytest.approx([15, 17])


def test_a_header_is_not_invented_as_a_row(write):
    path = write("t.csv", "p,q\n3,1\n5,2\n")
    with pytest.raises(cl.DataError, match="line 1 looks like a header"):
        read_table(path, columns=["y", "a"])
    assert read_table(path, columns=["y", "a"], header=True).numbers("y").tolist() == [3, 5]


@pytest.mark.parametrize("header", ["0,1,2", "id,2019,2020", "900,902,904"])
def test_numbers_that_count_the_columns_are_names(write, header):
    table = read_table(write("t.csv", f"{header}\n0.5,1.2,3.1\n0.1,2.2,1.3\n0.7,0.4,2.5\n"))
    assert (table.names, table.n_rows) == (tuple(header.split(",")), 3)


def shops():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": [f"s{j // 10}" for j in range(30)]})
    frame["ads"] = random.integers(50, 150, 30)
    frame["sales"] = (1000 - 3 * frame.ads + random.normal(0, 20, 30)).round(2)
    return frame


def with_total(frame, label, rows=None):
    sums = (frame if rows is None else rows)[["ads", "sales"]].sum().round(2)
    return pd.concat([frame, pd.DataFrame([{"shop": label, **sums}])], ignore_index=True)


def with_subtotals(frame):
    groups = [with_total(rows, f"{name} Total") for name, rows in frame.groupby("shop")]
    return with_total(pd.concat(groups), "Grand Total", frame)


SUMMED = {
    **{label or "blank": with_total(shops(), label) for label in ("Total", "", "Summe", "All")},
    "no label column": with_total(shops(), "").drop(columns="shop"),
    "first": with_total(shops(), "Total").iloc[np.roll(np.arange(31), 1)],
    "subtotals": with_subtotals(shops()),
}
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.mark.grid
@pytest.mark.parametrize("form", [*WRITERS, "frame"])
@pytest.mark.parametrize("case", SUMMED)
def test_rows_that_sum_up_others_are_not_fitted(tmp_path, case, form):
    data = SUMMED[case]
    if form in WRITERS:
        WRITERS[form](data, tmp_path / f"t.{form}")
        data = tmp_path / f"t.{form}"
    model = cl.solve(SQUARED | {"features": ["ads"]}, data, "sales")
    assert model.coef[0] == pytest.approx(np.polyfit(shops().ads, shops().sales, 1)[0])
    assert any("sums up others" in warning for warning in model.result.warnings)
    assert len(model.predict(data)) == len(SUMMED[case])
    assert cl.evaluate(model, data).rows == 30


def test_each_part_may_end_in_its_total(tmp_path):
    for name, rows in shops().groupby("shop"):
        with_total(rows, "Total").to_csv(tmp_path / f"{name}.csv", index=False)
    spec = SQUARED | {"outputs": {"target": "sales"}}
    assert_as_in_memory(spec, str(tmp_path), shops())
    assert cl.solve(spec, tmp_path).coef == pytest.approx(cl.solve(spec, shops()).coef)


def test_a_total_that_does_not_add_up_is_refused():
    with pytest.raises(cl.DataError, match="row 20: this last row looks like a total"):
        cl.solve(SQUARED, with_total(shops()[:20], "Total", shops()), "sales")


def test_totals_are_fitted_if_the_user_says_so():
    frame = SUMMED["Total"]
    model = cl.solve(SQUARED | {"features": ["ads"], "data": {"keep_totals": True}}, frame, "sales")
    assert model.coef[0] == pytest.approx(np.polyfit(frame.ads, frame.sales, 1)[0])


def test_ordinary_rows_are_never_taken_for_totals():
    random = np.random.default_rng(0)
    for _ in range(300):
        n = random.integers(3, 30)
        firms = random.choice(["Total", "Shell", "BP", "Eni"], n)
        columns = {"firm": firms, "a": random.poisson(2, n), "y": random.normal(size=n).round(1)}
        assert not len(summary_rows(as_table(columns), ["y"]))


def closed_by(*rows):
    """Return the shops, followed by rows of these labels, each with the statistic named."""
    figures = shops()[["ads", "sales"]]
    below = [{"shop": label, **(figures.agg(how) if how else {})} for label, how in rows]
    return pd.concat([shops(), pd.DataFrame(below)], ignore_index=True)


SOURCE = ("Source: survey", None)
STATISTICS = [(how.title(), how) for how in ("sum", "mean", "median", "std", "min", "max", "count")]
FOLLOWED = {
    "blank, note": closed_by(("", "sum"), SOURCE),
    "named, notes": closed_by(("All shops", "sum"), *[SOURCE] * 5),
    "average, note": closed_by(("Average", "mean"), *[SOURCE] * 5),
    "blank, average": closed_by(("", "sum"), ("Average", "mean")),
    "average, named": closed_by(("Average", "mean"), ("All shops", "sum"), ("Max", "max")),
    "total, count": closed_by(("Total", "sum"), ("Count", "count")),
    "extremes": closed_by(("Min", "min"), ("Max", "max")),
    "statistics": closed_by(*STATISTICS, SOURCE),
    "described": pd.concat([shops(), shops().describe().reset_index(names="shop")]),
    "within": closed_by(("World", "sum")).iloc[[*range(20), 30, *range(20, 30)]],
}


@pytest.mark.parametrize("case", FOLLOWED)
def test_a_summary_is_found_whatever_follows_it(write, case):
    path = write("t.csv", FOLLOWED[case].to_csv(index=False))
    model = cl.solve(SQUARED | {"features": ["ads"]}, path, "sales")
    assert model.coef[0] == pytest.approx(np.polyfit(shops().ads, shops().sales, 1)[0])
    assert cl.evaluate(model, path).rows == 30


@pytest.mark.parametrize(
    "frame",
    [
        closed_by(("Max", "max")),
        closed_by(("Total", "sum"), ("Count", "max")),
        FOLLOWED["within"].drop(columns="ads"),
    ],
)
def test_a_row_that_may_be_a_summary_or_data_is_refused(frame):
    with pytest.raises(cl.DataError, match="keep_totals"):
        summary_rows(as_table(frame), ["sales"])


def test_a_row_that_a_total_counts_is_kept():
    for name, ads, sales in (("Max", 70, 800.0), ("Mall", *shops()[["ads", "sales"]].sum())):
        last = pd.DataFrame([{"shop": name, "ads": ads, "sales": sales}])
        frame = with_total(pd.concat([shops(), last]), "Total")
        assert summary_rows(as_table(frame), ["sales"]).tolist() == [31]


def test_statistics_that_are_levels_are_kept():
    columns = {"method": ["sum", "mean", "median", "min", "max"] * 4, "y": [90.5] * 20}
    assert not len(summary_rows(as_table(columns), ["y"]))


def test_a_row_whose_target_is_zero_is_no_sum():
    columns = {"name": [*"ABCDEFG"], "x": [21, 10, 5, 1, 1, 2, 2], "y": [0, 0, 22, 7, 0, 5, 19]}
    assert not len(summary_rows(as_table(columns), ["y"]))


def test_no_named_row_of_skewed_data_is_dropped():
    random = np.random.default_rng(0)
    for _ in range(300):
        names = random.permutation(["Max", "Min", "SD", "Ann", "Bo", "Cy", "Di", "Ed", "Flo"])
        x = random.lognormal(3, 2, 9).round(1)
        columns = {"name": names, "x": x, "y": x * random.lognormal(0, 0.3, 9)}
        assert not len(summary_rows(as_table(columns), ["y"]))


def test_a_total_may_come_first_under_any_name():
    people = np.array([83.2, 67.9, 59.1, 47.6, 37.7, 19.0])
    columns = {"area": ["EU", *"ABCDEF"], "people": [people.sum(), *people]}
    columns["y"] = [(people**2).sum(), *people**2]
    assert summary_rows(as_table(columns), ["y"]).tolist() == [0]


@pytest.mark.parametrize("order", [1, -1])
def test_a_series_that_doubles_ends_in_no_total(order):
    threads = np.append(2.0 ** np.arange(13)[::order], 2**13)
    assert not len(summary_rows(as_table({"threads": threads, "y": 3 * threads}), ["y"]))


GAPPY = pd.DataFrame({"x": [np.nan, 1, np.nan, 3, np.nan], "z": [np.nan, 1, np.nan, 3, np.nan]})


@pytest.mark.parametrize("columns", [["x"], ["x", "z"]])
def test_a_row_of_gaps_gets_its_prediction(csv, tmp_path, columns):
    training = {"x": [1, 2, 3.0], "y": [2, 4, 6.0]}
    model = cl.solve(SQUARED | {"data": {"missing": "mean"}}, training, "y")
    path = csv(GAPPY[columns].to_csv(index=False))
    assert model.predict(path) == pytest.approx([4, 2, 4, 6, 4])
    for form in ("xlsx", "parquet", "jsonl"):
        WRITERS[form](GAPPY[columns][:4], tmp_path / f"t.{form}")
        assert model.predict(tmp_path / f"t.{form}") == pytest.approx([4, 2, 4, 6])
    with pytest.raises(cl.DataError, match=r"line 2 .*missing"):
        cl.solve(SQUARED, training, "y").predict(path)


def test_blank_lines_between_rows_are_no_rows(csv):
    spec = SQUARED | {"data": {"missing": "mean"}}
    model = cl.solve(spec, {"x": [1, 2, 3.0], "y": [2, 4, 6.0]}, "y")
    assert model.predict(csv("x,z\n\n1,1\n\n3,3\n\n")) == pytest.approx([2, 6])


def test_values_passed_apart_count_the_empty_rows(write):
    path = write("t.csv", GAPPY.to_csv(index=False))
    spec = SQUARED | {"data": {"missing": "drop"}, "features": ["x"]}
    assert cl.solve(spec, path, [9, 2, 9, 6, 9]).coef == pytest.approx([2])


def test_the_command_writes_a_line_for_each_row(run, write, tmp_path):
    spec = SQUARED | {"data": {"missing": "mean"}}
    cl.solve(spec, {"x": [1, 2, 3.0], "y": [2, 4, 6.0]}, "y").save(tmp_path / "m.zip")
    status, out, _ = run("predict", tmp_path / "m.zip", write("n.csv", GAPPY.to_csv(index=False)))
    assert status == 0
    assert pd.read_csv(io.StringIO(out)).iloc[:, 0].tolist() == pytest.approx([4, 2, 4, 6, 4])
