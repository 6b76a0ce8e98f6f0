"""Values mean the same, however they are spelt and however they arrive."""

import bz2
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from scipy import sparse

import convexlearn as cl
from convexlearn.data import as_table
from tests.support.parts_cases import assert_as_in_memory, write_parts

SQUARED = {"loss": "squared", "outputs": {"target": "y"}}
RIDGE = SQUARED | {"regularizer": "l2"}
DECOMPOSED = unicodedata.normalize("NFD", "Évora")


def towns(*names):
    return pd.DataFrame({"town": np.repeat(names, 20), "y": np.arange(20.0 * len(names))})


def test_equal_unicode_text_is_one_level(tmp_path):
    frame = towns(DECOMPOSED, "Graz", "Évora")
    model = cl.solve(RIDGE, frame)
    assert (model.feature_names, model.result.warnings) == (["town=Graz", "town=Évora"], [])
    assert len(set(model.predict({"town": ["Évora", DECOMPOSED]}))) == 1
    assert_as_in_memory(RIDGE, write_parts(tmp_path, frame, "csv", (20, 40)), frame)
    classes = cl.solve({"loss": "softmax", "regularizer": "l2"}, frame, "town").classes
    assert list(classes) == ["Graz", "Évora"]


@pytest.mark.parametrize(
    "keys",
    [{"features": {"expand": "text"}}, {"features": {"expand": "token"}}, {"kernel": "spectrum"}],
)
def test_equal_unicode_text_has_the_same_features(keys):
    spec = RIDGE | keys
    mixed = cl.solve(spec, towns("Évora", "Graz", DECOMPOSED))
    plain = cl.solve(spec, towns("Évora", "Graz", "Évora"))
    assert mixed.feature_names == plain.feature_names
    assert mixed.predict({"town": [DECOMPOSED]}) == pytest.approx(plain.predict(towns("Évora"))[0])


@pytest.mark.parametrize("other", ["LYON", "Ｌｙｏｎ", "Lyon.", "Lyon "])
def test_lookalikes_are_named_and_a_key_merges_them(tmp_path, other):
    frame = towns(other, "Graz", "Lyon")
    (warning,) = cl.solve(RIDGE, frame).result.warnings
    assert all(text in warning for text in (repr(other), "'Lyon'", "data.merge_levels"))
    apart = cl.solve(RIDGE | {"data": {"merge_levels": False}}, frame)
    assert (len(apart.coef), apart.result.warnings) == (3, [])
    spec = RIDGE | {"data": {"merge_levels": True}}
    merged = cl.solve(spec, frame)
    expected = cl.solve(RIDGE, towns("Lyon", "Graz", "Lyon"))
    assert merged.feature_names == expected.feature_names
    assert merged.predict({"town": ["lyon"]}) == pytest.approx(expected.predict({"town": ["Lyon"]}))
    assert_as_in_memory(spec, write_parts(tmp_path, frame, "parquet", (20, 40)), frame)


@pytest.mark.parametrize("wrap", [np.asarray, list, pd.Series])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_missing_values_hold_for_a_target_passed_apart(wrap, store):
    spec = {"loss": "squared", "data": {"missing_values": [-999]}}
    X, y = store(np.arange(5.0)[:, None]), wrap([1, -999, 5, 7, -999.0])
    model = cl.solve(spec, X, y)
    assert model.coef == pytest.approx([2])
    assert cl.evaluate(model, X, y).rows == 3


def test_missing_values_hold_for_classes_passed_apart():
    spec = {"loss": "softmax", "regularizer": "l2", "data": {"missing_values": ["unknown"]}}
    model = cl.solve(spec, np.arange(6.0), ["a", "unknown", "b", "c", "a", "b"])
    assert list(model.classes) == ["a", "b", "c"]


POSTCODES = pd.DataFrame({"zip": np.repeat(["94105", "10001", "02134"], 20)})
POSTCODES["y"] = np.repeat([6.0, 9.0, 1.0], 20)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_codes_with_leading_zeros_are_levels(tmp_path, write, ending):
    """Only the last part shows a zero, and the file to predict shows none."""
    parts = write_parts(tmp_path / "parts", POSTCODES, ending, (20, 40))
    assert_as_in_memory(SQUARED, parts, POSTCODES)
    model = cl.solve(SQUARED, parts)
    assert model.feature_names == ["zip=10001", "zip=94105"]
    assert model.predict(write("new.csv", "zip\n10001\n2134\n")) == pytest.approx([9, 1])
    assert cl.solve(SQUARED | {"features": {"numeric": True}}, parts).feature_names == ["zip"]


def test_codes_are_never_levels_in_silence():
    (warning,) = cl.solve(SQUARED, POSTCODES, "y").result.warnings
    assert "'zip'" in warning and "`numeric: true`" in warning
    stated = cl.solve(SQUARED | {"features": {"categorical": True}}, POSTCODES, "y")
    assert not stated.result.warnings


def test_padded_numbers_that_mostly_differ_need_a_key(write):
    path = write("t.csv", "ads,y\n" + "".join(f"{x:03d},{7 - 3 * x}\n" for x in range(90, 110)))
    with pytest.raises(cl.DataError, match=r"'ads'.*`numeric: true`.*`categorical: true`"):
        cl.solve(SQUARED, path, "y")
    assert cl.solve(SQUARED | {"features": {"numeric": True}}, path, "y").coef == pytest.approx(-3)
    assert len(cl.solve(SQUARED | {"features": {"categorical": True}}, path, "y").coef) == 19


def test_months_as_statistical_offices_write_them(write):
    path = write("t.csv", "month,y\n1970M01,0\n1970M02,31\n1970M03,59\n")
    assert cl.solve(SQUARED, path, "y").predict({"month": ["1971M01"]}) == pytest.approx([365])


def test_an_unread_compression_is_named(tmp_path):
    POSTCODES.to_csv(tmp_path / "t.csv.zip")
    (tmp_path / "t.csv.zst").write_bytes(b"\x28\xb5\x2f\xfd\x20\x04\x21\0\0y\n1\n")
    for ending, name in (("zip", "zip archive"), ("zst", "zstd file")):
        with pytest.raises(cl.DataError, match=f"is a {name}.*Unpack"):
            cl.solve(SQUARED, tmp_path / f"t.csv.{ending}", "y")


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_a_workbook_is_read_with_no_deprecated_call(tmp_path):
    pd.DataFrame({"x": [1, 2, 3], "y": [2, 4, 6]}).to_excel(tmp_path / "t.xlsx", index=False)
    assert cl.solve(SQUARED, tmp_path / "t.xlsx", "y").coef == pytest.approx([2])


def test_label_sets_are_matched_by_number(write):
    spec = {"loss": "logistic", "regularizer": {"type": "l2", "strength": 0.1}}
    train = write("train.svm", "0,2 1:1\n2,3 2:1\n0,3 3:1\n" * 10)
    model = cl.solve(spec, train)
    cases = {"0,2 1:1\n": 1, "0,2 1:1\n1,2 2:1\n": 5 / 6, "3 3:1\n": 2 / 3}
    for text, accuracy in cases.items():
        test = write("test.svm", text)
        assert cl.evaluate(model, test).metrics["accuracy"] == pytest.approx(accuracy)
        tested = cl.solve(spec | {"data": {"test": str(test)}}, train)
        assert tested.result.metrics["test"]["accuracy"] == pytest.approx(accuracy)


def test_a_precomputed_kernel_may_number_its_rows(write):
    random = np.random.default_rng(0)
    X, new = random.normal(size=(12, 2)), random.normal(size=(3, 2))
    y = np.sign(X[:, 0])

    def lines(rows, labels, serials):
        for row, label, serial in zip(rows @ X.T, labels, serials, strict=True):
            pairs = (f"{j}:{value:.17g}" for j, value in enumerate(row, 1))
            yield f"{label:.0f} 0:{serial} {' '.join(pairs)}\n"

    spec = {"loss": "squared_hinge", "regularizer": "l2", "solve": {"tolerance": 1e-10}}
    expected = cl.solve(spec, X, y).decision_function(new)
    shuffled = random.permutation(list(lines(X, y, range(1, 13))))
    model = cl.solve(spec | {"kernel": "precomputed"}, write("k.svm", "".join(shuffled)))
    test = write("test.svm", "".join(lines(new, [1] * 3, "?7?")))
    assert model.decision_function(test) == pytest.approx(expected, abs=1e-4)


def test_a_named_index_is_no_feature_in_parquet_either(tmp_path):
    frame = pd.DataFrame({"id": [7, 3, 9, 4], "x": [1, 2, 4, 3.0], "y": [1, 3, 2, 5.0]})
    frame = frame.set_index("id")
    frame.to_parquet(tmp_path / "t.parquet")
    assert cl.solve(SQUARED, tmp_path / "t.parquet").feature_names == ["x"]
    assert cl.solve(SQUARED | {"features": ["id"]}, tmp_path / "t.parquet").feature_names == ["id"]
    assert_as_in_memory(SQUARED, str(tmp_path), frame)


def test_a_hive_value_may_end_like_a_checksum(tmp_path):
    frame = towns("a.crc", "b.checkpoint", "c")
    frame.to_parquet(tmp_path, partition_cols=["town"])
    (tmp_path / "town=c" / ".part.parquet.crc").write_text("x")
    for source in (tmp_path, tmp_path / "**" / "*.parquet"):
        assert as_table(source).texts("town") == frame.town.tolist()
        assert_as_in_memory(RIDGE, str(source), frame)


@pytest.mark.parametrize("year", ["0950", "1659", "1749", "2024", "2150", "3001"])
@pytest.mark.parametrize("spelling", ["{}-03", "03/{}", "Mar {}", "{} March"])
def test_months_of_any_year_are_dates(year, spelling):
    days = as_table({"month": [spelling.format(year)]}).numbers("month")
    assert days.tolist() == [np.datetime64(f"{year}-03-01").astype(int)]


def test_nanoseconds_are_read_without_pandas(tmp_path):
    day = 86_400 * 10**9
    kinds = pa.timestamp("ns"), pa.timestamp("ns", "Europe/Paris"), pa.duration("ns")
    columns = {f"t{j}": pa.array([day + 1, 3 * day], kind) for j, kind in enumerate(kinds)}
    columns["clock"] = pa.array([day // 2 + 1, 0], pa.time64("ns"))
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    script = f"""
import sys
class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoPandas())
from convexlearn.data import as_table
table = as_table({str(tmp_path / "t.parquet")!r})
print(table.matrix(table.names).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.strip() == str([[1.0, 1.0, 1.0, 0.5], [3.0, 3.0, 3.0, 0.0]])


@pytest.mark.parametrize("folder", ["~old", "~root", "a~b", "runs [2]"])
def test_a_folder_may_have_any_name(tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "t.csv.bz2").write_bytes(bz2.compress(b"x,y\n1,2\n2,4\n4,8\n"))
    spec = tmp_path / folder / "s.yaml"
    spec.write_text("data: {train: t.csv.bz2}\noutputs: {target: y}\nloss: squared\n")
    assert cl.solve(f"{folder}/s.yaml").coef == pytest.approx([2])
    for path in (folder, f"{folder}/t.csv.bz2", f"{folder}/*.bz2"):
        assert cl.solve(SQUARED, path).coef == pytest.approx([2])
        assert cl.solve(SQUARED | {"data": {"train": path}}).coef == pytest.approx([2])


def test_a_no_break_space_is_a_space():
    model = cl.solve({"loss": "squared"}, {"t": ["a b", "a\u00a0b", "c"], "y": [1, 3, 5]}, "y")
    assert model.predict({"t": ["a\u00a0b", "a b", "c"]}) == pytest.approx([2, 2, 5])


def test_codes_that_are_one_number_can_be_kept_apart(write):
    path = write("versions.csv", "version,y\n1.1,1\n1.10,3\n1.2,5\n")
    spec = {"loss": "squared", "features": {"categorical": True}}
    with pytest.warns(cl.ConvexLearnWarning, match="merge_levels: false"):
        cl.solve(spec, path, "y")
    model = cl.solve(spec | {"data": {"merge_levels": False}}, path, "y")
    assert model.predict(path) == pytest.approx([1, 3, 5])


def test_other_counts_of_time_are_not_taken_for_days(write):
    model = cl.solve({"loss": "squared"}, {"d": ["2024-01-01", "2024-01-03"], "y": [1, 3]}, "y")
    for rows in (write("serials.csv", "d\n45293\n"), {"d": [20240102]}, {"d": [1704153600]}):
        with pytest.raises(cl.DataError, match="held dates in training"):
            model.predict(rows)


def test_a_no_break_space_in_a_spec_is_named(write):
    with pytest.raises(cl.SpecError, match="Line 2 has a no-break space"):
        cl.solve(write("spec.yaml", "data:\n  train:\u00a0a.csv\n  holdout: 0.2\nloss: squared\n"))
