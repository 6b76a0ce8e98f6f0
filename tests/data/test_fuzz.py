"""Whatever a data file holds, the answer is a table or one of our errors."""

import io
import json
import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from convexlearn.data import as_table
from convexlearn.data.files import read_table
from convexlearn.data.numerals import parse
from convexlearn.errors import DataError
from tests.support.file_cases import MATRICES, TABLES

SAMPLES = {
    "csv": 'Title\n\na;b;d\n1.234,5;"x;y";13/01/2024\nNA;z;02/02/2024 10:00\n',
    "libsvm": "# c\n+1 qid:1 1:0.5 3:-2e3 # d\n-1 qid:2 2:1\n0,2 qid:2\n",
    "jsonl": '{"a": 1.5, "b": {"c": "x"}}\n{"a": null, "b": {"c": "2024-01-01"}, "d": true}\n',
    "conll": "# id = 1\nThe DT 1\ndog NN 2\n\n-DOCSTART- X 0\n\nRuns VB 3\n",
    "conllu": "# c\n1-2\tab\t_\t_\t_\t_\t_\t_\t_\t_\n1\ta\ta\tX\t_\t_\t0\troot\t_\t_\n",
    "trees": "( (S (NP-SBJ (NNS dogs)) (-NONE- *)\n (VP (VBP bark))))\n(X (Y z))\n",
}
PIECES = [*"\n\r\t ,;|\"'#:()[]{}\\.-+/_eE019é٣²\x00\x1c\x85\u2028\ufeff", "nan", "inf", "qid:"]
PIECES += ["1e999", "9" * 30, "9" * 5000, "\\ud800", "sep=", "Total", ""]


def use(table):
    for name in table.names[:20]:
        for method in (table.is_numeric, table.missing, table.levels, table.texts):
            with suppress(DataError):
                method(name)
        with suppress(DataError):
            assert np.isfinite(table.numbers(name)).all()
        with suppress(DataError):
            assert table.matrix([name], gaps=True).shape == (table.n_rows, 1)


def reads_or_is_refused(path, **options):
    try:
        table = read_table(path, **options)
    except DataError as error:
        assert str(path) in str(error)
    else:
        use(table)


def spoilt(text, data, pieces):
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(text)))
        text = text[:at] + data.draw(pieces) + text[at + data.draw(st.integers(0, 3)) :]
    return text


@pytest.mark.parametrize("kind", SAMPLES)
@settings(max_examples=80)
@given(st.booleans(), st.data())
def test_spoilt_text(tmp_path, kind, is_stated, data):
    (tmp_path / "t").write_bytes(spoilt(SAMPLES[kind], data, st.sampled_from(PIECES)).encode())
    reads_or_is_refused(tmp_path / "t", kind=kind if is_stated else None, expected=["a", "b"])


@pytest.mark.parametrize("name", ["xlsx", "parquet", "npz", "sparse npz"])
def test_spoilt_bytes(tmp_path, name):
    (MATRICES | TABLES)[name](tmp_path / "t")
    clean, random = np.fromfile(tmp_path / "t", np.uint8), np.random.default_rng(0)
    for _ in range(60):
        changed = clean.copy()
        changed[random.integers(len(clean), size=2)] = random.integers(256, size=2)
        changed[: None if random.random() < 0.8 else random.integers(len(clean))].tofile(
            tmp_path / "t"
        )
        reads_or_is_refused(tmp_path / "t")


@settings(max_examples=150)
@given(
    st.sampled_from(["1,234.5e-3", "1 234,5", "2024-02-29T23:59:59.5+01:00", "3/4/24 1:05 pm"])
    | st.sampled_from(["Mon, 4 Mar 2024", "March 4th, 2024", "2024-03", "12:30"]),
    st.data(),
)
def test_spoilt_numerals_and_dates(text, data):
    use(as_table({"a": [text, spoilt(text, data, st.sampled_from(PIECES))]}))
    use(as_table({"a": [spoilt(text, data, st.sampled_from(PIECES))]}))


@settings(max_examples=100)
@given(st.floats(-1e15, 1e15), st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]))
def test_grouped_numerals(value, marks):
    text = f"{value:,.4f}".translate(str.maketrans(",.", marks))
    assert parse(text, marks[1]) == float(f"{value:.4f}")


def test_a_long_run_of_digits_is_no_numeral():
    """A pattern that could split the run in many ways would take minutes."""
    assert math.isnan(parse("9" * 100_000 + "x", "."))


FINITE = st.floats(allow_nan=False, allow_infinity=False)


@settings(max_examples=40)
@given(st.lists(st.lists(FINITE | st.just(0.0), min_size=4, max_size=4), min_size=1), st.booleans())
def test_libsvm_is_read_as_scikit_learn_reads_it(tmp_path, rows, from_zero):
    rows = np.clip(rows, -1e300, 1e300)
    dump_svmlight_file(rows[:, 1:], rows[:, 0], stream := io.BytesIO(), zero_based=from_zero)
    (tmp_path / "t.svm").write_bytes(stream.getvalue())
    table, (X, y) = read_table(tmp_path / "t.svm"), load_svmlight_file(tmp_path / "t.svm")
    assert np.array_equal(table.matrix(table.names[:-1]).toarray(), X.toarray())
    assert np.array_equal(table.numbers("label"), y)


@settings(max_examples=40)
@given(st.lists(st.tuples(FINITE | st.none(), st.text().map("<{}>".format)), min_size=1))
def test_json_lines_come_back(tmp_path, rows):
    lines = (json.dumps({"x": x, "t": text}, ensure_ascii=False) for x, text in rows)
    (tmp_path / "t").write_bytes("\n".join(lines).encode())
    table = read_table(tmp_path / "t")
    numbers = [None if math.isnan(x) else x for x in table.matrix(["x"], gaps=True)[:, 0]]
    assert list(zip(numbers, table.texts("t"), strict=True)) == rows
