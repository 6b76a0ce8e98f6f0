"""CSV files as people save them. Every test runs on both the plain and the pyarrow reader."""

import bz2
import csv
import gzip
import lzma
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from convexlearn.data import as_table
from convexlearn.data.files import read_table
from convexlearn.data.options import ReadOptions
from convexlearn.data.readers import csv_files
from convexlearn.data.readers import csv_layout as layout
from convexlearn.data.readers import large_csv as large
from convexlearn.errors import DataError

CLEAN = "size,town,y\n1234.5,Köln,1\n-2,Bonn,0\n0.25,Köln,1\n"
EUROPEAN = "size;town;y\n1.234,5;Köln;1\n-2;Bonn;0\n0,25;Köln;1\n"


@pytest.fixture(params=["plain", "pyarrow"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_files, "LARGE_FILE", 0 if request.param == "pyarrow" else 10**9)
    monkeypatch.chdir(tmp_path)

    def read(content, **options):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / "t.csv").write_bytes(data)
        return read_table("t.csv", **options)

    return read


def labels(table, name):
    values, codes = table.levels(name)
    return [values[code] for code in codes]


def column(cells, separator=","):
    return f"a{separator}b\n" + "".join(f'"{cell}"{separator}1\n' for cell in cells)


SPELLINGS = {
    "clean": CLEAN,
    "tab": CLEAN.replace(",", "\t"),
    "bar": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "mark and title": "\ufeffSales, by town;;\n\n" + EUROPEAN,
    "titles": "Sales\nExported,2024\n\n" + CLEAN,
    "wide title": "Sales, by town, 2024\n\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "empty cells in rows only": CLEAN.replace("\n", ",\n").replace("y,", "y"),
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace("Köln", ' "Köln" '),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "spaced thousands": EUROPEAN.replace("1.234", "1\u202f234").replace("-", "−"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "runs of spaces": "  size  town y\n1234.5  Köln 1\n    -2  Bonn 0 \n  0.25\tKöln 1\n",
    "numpy's header": "# " + CLEAN.replace(",", " "),
    "header repeated": CLEAN.replace("0.25", "size,town,y\n0.25"),
    "pandas index": ",size,town,y\n0,1234.5,Köln,1\n1,-2,Bonn,0\n2,.25,Köln,1\n",
    "pandas index twice": "Unnamed: 0,size,town,y\n0,1234.5,Köln,1\n1,-2,Bonn,0\n2,.25,Köln,1\n",
    "R row names": 'size,town,y\n"1",1234.5,Köln,1\n"2",-2,Bonn,0\n"3",.25,Köln,1\n',
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_table(read, spelling):
    table = read(SPELLINGS[spelling])
    assert table.names == ("size", "town", "y")
    assert [table.is_numeric(name) for name in table.names] == [True, False, True]
    assert table.matrix(["size", "y"]).tolist() == [[1234.5, 1], [-2, 0], [0.25, 1]]
    assert labels(table, "town") == ["Köln", "Bonn", "Köln"]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (column(["1,234", "5"]), {"decimal": "."}, [1234, 5]),
        (column(["1,234", "5"]), {"decimal": ","}, [1.234, 5]),
        (column(["1,234", "0,500"]), {}, [1.234, 0.5]),
        (column(["1,234", "1,234,567"]), {}, [1234, 1234567]),
        (column(["1.234", "5"]), {}, [1.234, 5]),
        (column(["1.234", "5"], ";"), {"decimal": ","}, [1234, 5]),
        ('a,b\n"1,234",0.5\n', {}, [1234]),
        ("a;b\n1.234;0,5\n", {}, [1234]),
        ("a;b\n1.234;0.5\n", {}, [1.234]),
        ("a\n1,5\n2,5\n", {"separator": ";"}, [1.5, 2.5]),
        ("a  b\n1  2\n", {"separator": " "}, [1]),
        (column(["TRUE", "false"]), {}, [1, 0]),
        (column(["+1e3", "12,34,567.5"]), {}, [1000, 1234567.5]),
    ],
)
def test_numbers(read, content, options, expected):
    assert read(content, **options).numbers("a").tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (column(["5", "1,234"]), r"line 3 \(row 2\), column 'a': '1,234' is ambig.*data.decimal"),
        (column(["5", "1.234"], ";"), "'1.234' is ambiguous"),
        (column(["1.5", "2.5", "3,5"]), "line 4.*decimal mark"),
        (column(["1", "12o.5", "3"]), "line 3.*'12o.5' is not a number.*categorical: true"),
        (column(["1.5", "1_0"]), "'1_0' is not a number"),
        (column(["$1", "$2"]), "line 2.* is not a number"),
        (column(["1.5", "N/A"]), r"line 3.*missing \('N/A'\)"),
        (column(["1.5", "nan"]), "line 3.*missing"),
        (column(["1.5", ""]), "line 3.*missing"),
        (column(["1.5", "1e999"]), "line 3.*infinite"),
        ("Title\n\na,b\n\n1,2\n,\n?,3\n", r"t.csv, line 7 \(row 2\)"),
        ('a,b\n1,"x\ny"\n?,z\n', r"line 4 \(row 2\)"),
        ("a,b\n1,2\n3\n4,5\n", "line 3: the header on line 1 has 2.*this row has 1"),
        ("a,b\n1,2,5\n3,4,5\n", "line 2: the header.*this row has 3"),
        ("a,b,\n1,2,\n3,4,5\n6,7,\n", "line 3: the header.*this row has 3"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3: a quote is opened"),
        ("a,b\n" + "1,x\n" * 200 + '2,"y\n', "line 202: a quote is opened"),
        ("a,a,b\n1,2,3\n", "more than one column 'a'"),
        ("1.5,2\n3,4\n", "Add a header"),
        ("a,b\n", "no rows"),
        (" \n", "is empty"),
        (b"PK\x03\x04\x00", "cannot be read as a workbook"),
        (b"PAR1\x15\x04", "damaged Parquet"),
        (bytes(range(128)), "binary"),
        (CLEAN.encode("cp1252"), "line 2: not UTF-8 text.*data.encoding: cp1252"),
        (CLEAN.encode("utf-16"), "not UTF-8 text.*data.encoding.*utf-16"),
        ("a,b\n1,2\n".encode("utf-16-le"), "not UTF-8 text.*data.encoding.*utf-16"),
        (bz2.compress(CLEAN.encode())[:-9], "damaged bzip2"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_the_place_and_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        table = read(content)
        assert table.is_numeric("a")
        table.numbers("a")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["10", "9", "9.0"], [9, 10]),
        (["+1", "-1"], [-1, 1]),
        (["1.5", "1"], [1.0, 1.5]),
        (["True", "FALSE"], [False, True]),
        (["010", "10", "9"], ["010", "10", "9"]),
        (["9007199254740993", "9007199254740992"], [9007199254740992, 9007199254740993]),
        (["1", "2", "3+"], ["1", "2", "3+"]),
        (["NA", "DE"], ["DE", "NA"]),
        (["NA"], ["NA"]),
    ],
)
def test_levels(read, cells, expected):
    assert repr(read(column(cells)).levels("a").values) == repr(expected)


@pytest.mark.parametrize("cells", [["x", ""], ["1", "NA"]])
def test_a_missing_level_is_an_error(read, cells):
    with pytest.raises(DataError, match=r"line 3.*missing"):
        read(column(cells)).levels("a")


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (column(["NA", "DE"]), "'NA', which is kept as a level"),
        (column(["31/01/24", "03/04/24"]), "years of two digits"),
        (",a\n0,5\n1,6\n", "column 1 has no name"),
        ("Title\na,b\n1,2\n", "line 2 is the header"),
        (column(["Lyon", "LYON"]), "'LYON' and 'Lyon'"),
    ],
)
def test_guesses_warn_once(read, content, warning):
    table = read(content)
    for part in (table.take(np.arange(table.n_rows)), table):
        (part.numbers if part.is_numeric("a") else part.levels)("a")
    assert len(table.warnings) == 1
    assert warning in table.warnings[0]


def test_only_what_is_used_can_fail(read):
    table = read("a,b,b,c\n1,1,2,1\nNA,3,4,2\n3,5,6,x\n4,5,6,4\n")
    assert table.take(np.array([3, 0])).numbers("a").tolist() == [4, 1]
    part = table.take(np.array([3, 2, 1])).take(np.array([0, 2]))
    assert part.where(1) == "t.csv, line 3 (row 2)"
    with pytest.raises(DataError, match="line 3"):
        part.numbers("a")
    with pytest.raises(DataError, match="line 4"):
        part.is_numeric("c")


def test_options(read):
    assert labels(read("a\nЖ\n".encode("cp1251"), encoding="cp1251"), "a") == ["Ж"]
    assert labels(read("a\nЖ\n".encode("utf-16"), encoding="utf-16"), "a") == ["Ж"]
    assert read("a\tb\n1\t2\n", separator="tab").names == ("a", "b")
    for key, value in [
        ("encoding", "ascii"),
        ("encoding", "x"),
        ("separator", ";;"),
        ("decimal", ";"),
    ]:
        with pytest.raises(DataError, match=f"data.{key}"):
            read(CLEAN, **{key: value})


def test_paths_that_are_not_files(tmp_path):
    for path, message in [
        (tmp_path, "directory"),
        (tmp_path / "absent.csv", "does not exist"),
        (tmp_path.as_uri(), "URL"),
    ]:
        with pytest.raises(DataError, match=message):
            as_table(path)


@pytest.mark.parametrize("spelling", ["clean", "decimal commas", "blank rows", "empty columns"])
def test_pyarrow_takes_regular_files(spelling):
    data = SPELLINGS[spelling].encode()
    found = layout.find_layout(data, "t.csv", None, ReadOptions(), [])
    cells, lines = large.split_regular(data, found)
    assert (len(cells), len(lines)) == (3, 3)


@settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.text('xé ,;|\t"\n1', max_size=6).map(lambda text: f"<{text}>"),
            st.integers(-(10**20), 10**20),
        ),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_round_trip_with_the_csv_writer(read, tmp_path, rows, separator, quoting, ending):
    path = tmp_path / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting, lineterminator=ending)
        writer.writerows([("x", "text", "id"), *rows])
    table = read(path.read_bytes(), decimal=".")
    columns = table.numbers("x").tolist(), labels(table, "text"), labels(table, "id")
    assert list(zip(*columns, strict=True)) == rows


def test_small_inputs_import_only_numpy(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text(CLEAN, encoding="utf-8")
    script = f"""
import sys
from convexlearn.data import as_column, as_table
as_table({str(path)!r}).matrix(["size"]), as_table([[1.0]]).matrix(["x0"])
as_column(["a"], "y").levels("y")
print(*{{"scipy", "pandas", "pyarrow", "narwhals"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
