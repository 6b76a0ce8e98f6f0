"""Every format gives the clean CSV's model, and a model predicts from any of them. The files are
written by other libraries."""

import datetime
import gzip
import json
import pickle
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file

import convexlearn as cl
from convexlearn.data.files import read_table
from tests.support.file_cases import (
    FRAME,
    MATRICES,
    TABLES,
    X,
    Y,
)

RIDGE = {"loss": "squared", "regularizer": "l2"}
SPEC = RIDGE | {"outputs": {"target": "y"}, "data": {"missing": "indicator"}}


def written(folder, writers, zipped=False):
    """With no ending to go by."""
    paths = {name: folder / f"file{k}" for k, name in enumerate(writers)}
    for name, path in paths.items():
        writers[name](path)
        path.write_bytes(gzip.compress(path.read_bytes()) if zipped else path.read_bytes())
    return paths


@pytest.mark.parametrize("zipped", [False, True])
def test_tables_in_every_format(tmp_path, zipped):
    paths, expected = written(tmp_path, TABLES, zipped), cl.solve(SPEC, FRAME)
    for name, path in paths.items():
        data = SPEC["data"] | {"format": name.split()[0].replace("json", "jsonl", name == "json")}
        for model in (cl.solve(SPEC, path), cl.solve(SPEC | {"data": data}, path)):
            assert model.feature_names == expected.feature_names, name
            assert model.coef == pytest.approx(expected.coef), name
        for other in paths.values():
            assert model.predict(other) == pytest.approx(expected.predict(FRAME))


@pytest.mark.parametrize("zipped", [False, True])
def test_matrices_in_every_format(tmp_path, zipped):
    paths, expected = written(tmp_path, MATRICES, zipped), cl.solve(RIDGE, X, Y)
    rmse = expected.result.metrics["train"]["rmse"]
    for name, path in paths.items():
        cl.solve(RIDGE, path, "y" if name == "csv" else None).save(tmp_path / "m")
        model = cl.load(tmp_path / "m")
        assert model.coef == pytest.approx(expected.coef, abs=1e-4), name
        unnamed = [other for key, other in paths.items() if key != "csv"]
        if name == "libsvm from 0":
            # A file without an index 0 may as well have only zeros there.
            unnamed.remove(paths["libsvm"])
            with pytest.warns(cl.ConvexLearnWarning, match="numbered its features from 0"):
                model.predict(paths["libsvm"])
        for other in unnamed:
            assert expected.predict(other) == pytest.approx(expected.predict(X))
            assert cl.evaluate(model, other).metrics["rmse"] == pytest.approx(rmse, rel=1e-4)
        for other in (X, sp.csr_array(X), pd.DataFrame(X, columns=[*"abcd"]), *unnamed):
            assert model.predict(other) == pytest.approx(expected.predict(X), abs=1e-4)


def test_a_csv_files_notation_is_not_forced_on_other_formats(tmp_path):
    FRAME.to_csv(tmp_path / "t", index=False, sep=";", decimal=",", encoding="cp1252")
    data = SPEC["data"] | {"separator": ";", "decimal": ",", "encoding": "cp1252"}
    model = cl.solve(SPEC | {"data": data}, tmp_path / "t")
    options = {"orient": "records", "lines": True, "date_format": "iso"}
    writers = TABLES | {"csv": lambda path: FRAME.to_json(path, **options)}
    for path in written(tmp_path, writers).values():
        assert model.predict(path) == pytest.approx(model.predict(FRAME))


def test_a_stated_format_must_be_the_training_files(tmp_path):
    paths = written(tmp_path, TABLES)
    for name, stated in [("csv", "parquet"), ("xlsx", "csv"), ("csv", "libsvm"), ("csv", "jsonl")]:
        with pytest.raises(cl.DataError, match=r"data\.format|JSON"):
            cl.solve(SPEC | {"data": {"format": stated}}, paths[name])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_sheets(tmp_path):
    def line(slope):
        return [
            ["Sales, 2024"],
            [],
            [" X ", "y"],
            [1, slope],
            [],
            [2, 2 * slope],
            [None] * 3 + ["!"],
        ]

    notes = [["who", "what"], ["me", "this"]]
    path = workbook(tmp_path / "b.xlsx", Notes=notes, North=line(2), South=line(3))
    spec = {"loss": "squared", "outputs": {"target": "y"}}
    with pytest.warns(cl.ConvexLearnWarning, match=r"'North' is read.*data\.sheet"):
        assert cl.solve(spec, path).coef == pytest.approx([2])
    for sheet in ("South", "south", 4):
        model = cl.solve(spec | {"data": {"sheet": sheet}}, path)
        assert model.coef == pytest.approx([3])
    assert model.predict(workbook(tmp_path / "c.xlsx", New=[["x"], [5]])) == pytest.approx([15])
    for sheet, message in [("Suoth", "Did you mean 'South'"), (1, "is empty")]:
        with pytest.raises(cl.DataError, match=message):
            cl.solve(spec | {"data": {"sheet": sheet}}, path)


def test_an_open_document_sheet(tmp_path):
    cell = '<table:table-cell office:value-type="{0}" office:{1}="{2}"/>'.format
    rows = [cell("string", "string-value", "a") + cell("string", "string-value", "d")]
    rows += [cell("float", "value", 1.5) + cell("date", "date-value", "1970-01-03")]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "t", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="S">{body}</table:table>')
    assert read_table(tmp_path / "t").matrix(["a", "d"]).tolist() == [[1.5, 2]]


def test_cells_of_mixed_types(tmp_path):
    rows = [["n", "d", "code", "t", "bad"]]
    rows += [[1.234, datetime.date(1970, 1, 2), "007", datetime.time(6), 1]]
    rows += [["2,5", "13/01/1970", 12, datetime.time(12), 2], ["NA", "NA", "a", None, "12o.5"]]
    table = read_table(workbook(tmp_path / "b.xlsx", S=rows))
    expected = [[1.234, 1, 0.25], [2.5, 12, 0.5], [np.nan] * 3]
    assert np.array_equal(table.matrix(["n", "d", "t"], gaps=True), expected, equal_nan=True)
    assert table.levels("code").values == ["007", "12", "a"]
    with pytest.raises(cl.DataError, match=r"line 4 \(row 3\), column 'bad': '12o.5'"):
        table.is_numeric("bad")


def test_text_in_a_workbook_may_be_ambiguous(tmp_path):
    rows = [["typed", "text", "other"], [1.234, "1.500", "x"], ["NA", "2", "y"]]
    table = read_table(workbook(tmp_path / "b.xlsx", S=rows))
    assert table.matrix(["typed"], gaps=True)[0, 0] == 1.234
    with pytest.raises(cl.DataError, match=r"'1\.500' is ambiguous"):
        table.numbers("text")
    rows[1][2] = "0,5"
    table = read_table(workbook(tmp_path / "b.xlsx", S=rows))
    assert table.matrix(["typed", "text"], gaps=True)[0].tolist() == [1.234, 1500]


def test_json_keys_may_be_absent_nested_or_in_any_order(write):
    rows = [{"a": 1, "b": {"c": "x"}, "l": [1]}, {"b": {"c": "\ud800"}, "a": "2"}, {}]
    table = read_table(write("t", "\n\n".join(map(json.dumps, rows))))
    assert (table.names, table.missing("a").tolist()) == (("a", "b.c", "l"), [False, False, True])
    assert table.texts("b.c") == ["x", "\ufffd", ""]
    with pytest.raises(cl.DataError, match=r"line 5 \(row 3\), column 'a'.*missing"):
        table.numbers("a")
    with pytest.raises(cl.DataError, match=r"line 1.*list"):
        table.is_numeric("l")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t", '{"a": 1}\n{"a": 2\n{"a": 3}', "line 2: not valid JSON"),
        ("t", '{"a": 1}\n[2]', "line 2: this is not a JSON object"),
        ("t", '{"a": 1, "a": 2}', "line 1: the key 'a' is there twice"),
        ("t", '{"a": ' + "[" * 10**5, "nested too deeply"),
        ("t.jsonl", "\n", "empty"),
        ("t", "1 1:2\n\n1 2:12o.5\n", "line 3: '2:12o.5' is out of place"),
        ("t", "1 1:2\n1 3:1 2:1 3:1\n", "line 2: the index 3 is there twice"),
        ("t", "1 1:2\n1 99999999999:1\n", "line 2: the index 99999999999 is over 5,000,000"),
        ("t.svm", "cat 1:2\n", "line 1: 'cat' is out of place"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_the_line(write, name, text, message):
    with pytest.raises(cl.DataError, match=message):
        read_table(write(name, text))


def test_libsvm_stays_sparse_and_needs_no_target(write, run, tmp_path):
    train = write("train", "-1\n+1 3:1 2:1 # out of order\n-1 1:1\r\n+1\t2:2 \n")
    table = read_table(train)
    assert (table.names, table.find("3")) == (("x1", "x2", "x3", "label"), "x3")
    assert sp.issparse(table.matrix(["x1", "label"])) and sp.issparse(table.matrix(table.names[:3]))
    assert table.matrix(["x2", "label", "x1"]).toarray()[1].tolist() == [1, 1, 0]
    write("test", "1 2:1\n-1 1:2\n")
    spec = write("s.yaml", "data: {train: train, test: test}\nloss: logistic\nregularizer: l2\n")
    status, printed, _ = run("solve", spec, "--json", "--out", tmp_path / "m")
    assert (status, json.loads(printed)["classes"]) == (0, [-1, 1])
    assert run("verify", tmp_path / "m", spec)[0] == 0
    model = cl.load(tmp_path / "m")
    expected = model.decision_function([[0, 2, 0]])
    assert model.decision_function(write("fewer", "2:2\n")) == pytest.approx(expected)
    with pytest.warns(cl.ConvexLearnWarning, match=r"6 feature\(s\) after the last"):
        assert model.decision_function(write("more", "0 2:2 9:5\n")) == pytest.approx(expected)


def test_libsvm_from_zero_may_lack_its_first_column(write):
    model = cl.solve(RIDGE, write("a", "1 0:1\n2 1:1\n5 2:1\n"))
    assert model.predict(write("b", "0 1:3\n")) == pytest.approx(model.predict([[0, 3, 0]]))
    named = cl.solve(RIDGE, {"a": [1, 2]}, [1, 2])
    with pytest.raises(cl.DataError, match="has 3 columns, but the model takes 1"):
        named.predict(write("c", "0 3:1\n"))


def test_libsvm_with_many_labels(tmp_path):
    labels = (np.arange(36).reshape(12, 3) % [2, 5, 7] < [1, 2, 3]) * 1
    dump_svmlight_file(X, labels, str(tmp_path / "t"), multilabel=True)
    spec = {"loss": "logistic", "regularizer": "l2"}
    expected = cl.solve(spec, X, labels).coef
    assert cl.solve(spec, tmp_path / "t").coef == pytest.approx(expected, abs=1e-3)


def test_npz_layouts(tmp_path):
    path, expected = tmp_path / "t.npz", cl.solve(RIDGE, X, Y).coef
    np.savez_compressed(path, X, Y)
    assert cl.solve(RIDGE, path).coef == pytest.approx(expected)
    np.savez(path, data=X, target=Y, feature_names=[*"abcd"], note=[1, 2])
    with pytest.warns(cl.ConvexLearnWarning, match="'note' is left out"):
        assert cl.solve(RIDGE, path).feature_names == [*"abcd"]
    np.savez(path, X=X, y=Y, w=np.arange(12))
    weighted = cl.solve(RIDGE, X, Y, weight=np.arange(12)).coef
    assert cl.solve(RIDGE, path, weight="w").coef == pytest.approx(weighted)
    for kind in (sp.csr_matrix, sp.coo_array):
        sp.save_npz(path, kind(np.column_stack([X, Y])))
        assert sp.issparse(read_table(path).matrix(["x0"]))
        assert cl.solve(RIDGE, path, "x4").coef == pytest.approx(expected, abs=1e-4)
    np.savez(path, a=X, b=X)
    with pytest.raises(cl.DataError, match="Call the features X"):
        read_table(path)


def test_npz_is_never_unpickled(tmp_path, monkeypatch):
    np.savez(tmp_path / "t.npz", X=np.array([[{}]], dtype=object))
    monkeypatch.setattr(pickle, "load", None)
    with pytest.raises(cl.DataError, match="Python objects, which are never loaded"):
        read_table(tmp_path / "t.npz")


def test_a_sparse_npz_is_checked_before_it_is_used(tmp_path):
    sp.save_npz(path := tmp_path / "t.npz", sp.csr_array(X))
    arrays = dict(np.load(path))
    for change, message in [
        ({"indices": arrays["indices"] + 9}, "damaged"),
        ({"shape": [12, 10**12]}, "may have"),
    ]:
        np.savez(path, **arrays | change)
        with pytest.raises(cl.DataError, match=message):
            read_table(path)
