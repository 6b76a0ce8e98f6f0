"""Files that are read after training, and the tables that commands write."""

import json
import zipfile

import pandas as pd
import pytest

# In each, y = a.
TABS = "a\ty\n1.500\t1500,0\n2.500\t2500,0\n12.000\t12000,0\n"
SEMICOLONS = "a;y\n1,5;1,5\n2,5;2,5\n4;4\n"
COMMAS = "a,y\n1.5,1.5\n2.5,2.5\n4,4\n"
STATED = {"separator": ";", "decimal": ","}


@pytest.fixture
def train(run, tmp_path):
    def train(text, loss="squared", **data):
        (tmp_path / "train.csv").write_bytes(text.encode(data.get("encoding", "utf-8")))
        spec = {"data": {"train": "train.csv", **data}, "outputs": {"target": "y"}, "loss": loss}
        (tmp_path / "s.yaml").write_text(json.dumps(spec))
        return run("solve", tmp_path / "s.yaml", "--json", "--out", tmp_path / "m.zip")

    return train


@pytest.fixture
def predict(run, tmp_path):
    def predict(text, *flags):
        """The first prediction, or the error."""
        (tmp_path / "new.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        status, out, said = run("predict", tmp_path / "m.zip", tmp_path / "new.csv", *flags)
        return said if status else round(float(out.splitlines()[1].split(",")[0]), 5)

    return predict


@pytest.mark.parametrize(
    ("text", "keys", "later"),
    [
        (
            TABS,
            {},
            {
                "a\n12.345\n": 12345,
                "a\n1,5\n": 1.5,
                "a\tc\n12.345\tu\n": 12345,
                "a\tc\n12,345\tu\n": 12.345,
                "a\ty\n12.345\t1.5\n": 12.345,
                "a\tversion\n12.345\t1.5\n": None,
                "a,c\n12.345,u\n": 12.345,
                "a|c\n12.345|u\n": None,
            },
        ),
        *(
            (
                SEMICOLONS,
                keys,
                {
                    "a,c\n1.125,u\n": 1.125,
                    'a,c\n"1,125",u\n': None,
                    "a\tc\n1.125\tu\n": None,
                    "a;c\n1.125;u\n": 1125,
                    "a;version\n1.125;1.2\n": 1125,
                    "a;c\n1.25;u\n": 1.25,
                    "a\n1.25\n": 1.25,
                    "a\n1,125\n": 1.125,
                    '{"a": 1.125}\n{"a": "2"}\n': 1.125,
                },
            )
            for keys in (STATED, {"decimal": ","})
        ),
        (COMMAS, {}, {"a;c\n1.125;u\n": None, "a;c\n1,5;u\n": 1.5, 'a,c\n"1,125",u\n': 1125}),
        ("a\ty\n" + "1\t1\n" * 1200 + "2,5\t2,5\n", {}, {"a\tc\n1.125\tu\n": 1125}),
    ],
    ids=["tabs", "stated", "decimal alone", "commas", "shown late"],
)
def test_numbers_in_later_files(train, predict, text, keys, later):
    assert train(text, **keys)[0] == 0
    for new, expected in later.items():
        if expected is None:
            assert "is ambiguous" in (said := predict(new)), new
            assert "--set data.decimal=" in said
        else:
            assert predict(new) == expected, new


def test_a_model_without_a_saved_dialect(train, predict, tmp_path):
    train(SEMICOLONS, decimal=",")
    with zipfile.ZipFile(tmp_path / "m.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["model.json"])
    del header["dialect"]
    with zipfile.ZipFile(tmp_path / "m.zip", "w") as archive:
        for name, content in (members | {"model.json": json.dumps(header)}).items():
            archive.writestr(name, content)
    assert predict("a;c\n1.125;u\n") == 1125
    assert predict("a,c\n1.125,u\n") == predict('a,c\n"1,125",u\n') == 1.125


@pytest.mark.parametrize("trained", ["cp1250", "utf-16-le"])
def test_encodings_of_later_files(train, predict, trained):
    train("c;y\nAa;1\nŁódź;2\nPÓŁ;3\n", separator=";", encoding=trained)
    for level, value in (("Aa", 1), ("Łódź", 2), ("PÓŁ", 3)):
        assert predict(f"c,d\n{level},u\n".encode(trained)) == value
    assert "data.encoding" in predict("c,d\nŁódź,u\n".encode())
    for encoding in ("cp852", "utf-8"):
        assert predict("c\nŁódź\n".encode(encoding), "--set", f"data.encoding={encoding}") == 2


def test_a_level_that_trainings_encoding_garbles_is_refused(train, predict):
    train("c;y\nBonn;1\nKöln;2\n", encoding="cp1252")
    assert "'Köln' comes out as 'KÃ¶ln'" in predict("c\nKöln\n".encode())


def test_set_binds(train, predict, run, write, tmp_path):
    train(SEMICOLONS, **STATED)
    assert predict("a,c\n1.125,u\n", "--set", "data.decimal=,") == 1125
    assert predict("a;c\n1.125;u\n", "--set", "data.decimal=.") == 1.125
    assert "decimal mark" in predict("a;c\n1.25;u\n", "--set", "data.decimal=,")
    assert "only the keys" in predict("a\n1\n", "--set", "data.weight=w")
    assert "decimal" in predict("a\n1\n", "--set", "data.decimal=x")
    assert "is not" in predict("a\n1\n", "--set", "data.format=parquet")
    assert predict("a\n1\n", "--set", "data.format=csv") == 1
    flags = "--json", "--set", "data.separator=:"
    _, out, _ = run("evaluate", tmp_path / "m.zip", write("e.csv", "a:y\n1,5:2,5\n"), *flags)
    assert json.loads(out)["metrics"]["mae"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "keys", "test"),
    [(TABS, {}, "a\ty\n12.345\t12345\n"), (SEMICOLONS, STATED, "a,y\n2.000,2\n")],
)
def test_the_test_file(train, write, text, keys, test):
    write("test.csv", test)
    assert json.loads(train(text, test="test.csv", **keys)[1])["metrics"]["test"]["mae"] < 1e-6


def test_endings_of_outputs(train, run, write, tmp_path):
    train("a,y\n1,=u\n2,v\n3,=u\n4,v\n", "logistic")
    command = "predict", tmp_path / "m.zip", write("n.csv", "a\n-9\n9\n"), "--out"
    assert run(*command, tmp_path / "o.parquet") == run(*command, tmp_path / "o.csv") == (0, "", "")
    typed, plain = pd.read_parquet(tmp_path / "o.parquet"), pd.read_csv(tmp_path / "o.csv")
    assert typed["prediction"].tolist() == ["=u", "v"]
    assert typed["score"].tolist() == pytest.approx(plain["score"].tolist())
    for name in ("o.xlsx", "o.tsv", "o.csv.gz"):
        status, _, said = run(*command, tmp_path / name)
        assert status == 2 and "plain CSV or Parquet" in said and not (tmp_path / name).exists()
    flags = "--set", "regularizer=l2", "--strengths", "2,1", "--out", tmp_path / "p.parquet"
    assert run("path", tmp_path / "s.yaml", *flags)[0] == 0
    assert pd.read_parquet(tmp_path / "p.parquet")["strength"].tolist() == [2, 1]


@pytest.mark.parametrize("column", ["a", "w", "o", "y"])
def test_only_features_are_advised_to_be_categorical(train, column):
    last = ",".join("$900.00" if name == column else "2" for name in "awoy")
    status, _, said = train(f"a,w,o,y\n1,1,1,1\n3,1,1,4\n{last}\n", weight="w", offset="o")
    assert (status, "Write a plain number" in said) == (2, True)
    assert ("categorical" in said) == (column == "a")


@pytest.mark.parametrize(
    "footer",
    ["\nSource: survey\n\n", ",\nSource: survey,\n", "\nSource: survey, 2020\n\nAll in euros\n"],
)
def test_a_footer_is_skipped(train, footer):
    status, out, said = train(COMMAS + footer)
    assert (status, "from line 6 on" in said) == (0, True)
    assert json.loads(out)["coefficients"] == {"a": pytest.approx(1)}


def test_rows_are_not_taken_for_a_footer(train):
    for ending in ("\n5\n", "Source: survey\n", "\nSource: survey\n5,5\n", "\nsix euros,5\n"):
        assert train(COMMAS + ending)[0] == 2
    assert "skipped" not in train('y,c\n1,u\n2,"one\n\nSource: two"\n')[2]


def test_a_footer_in_a_workbook(train, run, tmp_path):
    train(COMMAS)
    pd.DataFrame({"a": [1, 2, None, "Source: survey"], "c": ["u", "v", None, None]}).to_excel(
        tmp_path / "n.xlsx", index=False
    )
    status, out, said = run("predict", tmp_path / "m.zip", tmp_path / "n.xlsx")
    assert (status, len(out.splitlines()), "from line 5 on" in said) == (0, 3, True)


def test_init_does_not_speak_of_training(run, write):
    rows = (f"{i % 7},{'uv'[i % 2] if i % 3 else f'r{i}'},{i * 0.37}\n" for i in range(90))
    path = write("t.csv", "a,c,y\n" + "".join(rows))
    status, spec, said = run("init", path, "--target", "y")
    assert (status, "not seen" in said) == (0, False)
    assert "not seen" in run("explain", write("s.yaml", spec))[2]
