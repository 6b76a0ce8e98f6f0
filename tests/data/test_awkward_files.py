"""Input that other libraries' users have tripped over, from the command line; and the limits."""

import csv
import json
import tracemalloc

import numpy as np
import pytest

import convexlearn as cl

CLEAN = "size,town,y\n1234.5,Köln,1.5\n-2,Bonn,0\n0.25,Köln,1\n7,Bonn,3\n"
RIDGE = {"loss": "squared", "regularizer": "l2"}


@pytest.fixture
def solve(run, write, tmp_path):
    def solve(text, *flags, data=None, **keys):
        write("t.csv", text)
        spec = RIDGE | {"data": {"train": "t.csv", **(data or {})}, "outputs": {"target": "y"}}
        return run(
            "solve", write("s.yaml", json.dumps(spec | keys)), "--out", tmp_path / "m", *flags
        )

    return solve


@pytest.fixture
def coefficients(solve):
    def coefficients(text, **keys):
        status, printed, said = solve(text, "--json", **keys)
        assert status == 0, said
        return json.loads(printed)["coefficients"]

    return coefficients


def test_semicolons_decimal_commas_a_mark_and_a_title(coefficients):
    saved = "\ufeffSales by town;;\r\n" + CLEAN.replace(",", ";").replace(".", ",")
    assert coefficients(saved) == coefficients(CLEAN)


@pytest.mark.parametrize(
    ("cell", "key", "meanings"),
    [
        ("1,234", "decimal", {".": "1234", ",": "1.234"}),
        ("03/04/2024", "date_order", {"dmy": "2024-04-03", "mdy": "2024-03-04"}),
    ],
)
def test_an_ambiguity_names_the_key_that_settles_it(solve, coefficients, cell, key, meanings):
    text = 'x,y\n"{}",1\n' + ("5" if key == "decimal" else "01/01/2024") + ",2\n"
    status, _, said = solve(text.format(cell))
    assert status == 2 and all(w in said for w in ("line 2", cell, "ambiguous", f"data.{key}"))
    for value, plain in meanings.items():
        assert coefficients(text.format(cell), data={key: value}) == coefficients(
            text.format(plain)
        )


def test_a_stray_letter_in_a_number(solve, tmp_path):
    status, _, said = solve(CLEAN.replace("0.25", "12o.5"))
    assert status == 2 and "line 4 (row 3), column 'size': '12o.5' is not a number" in said
    assert not (tmp_path / "m").exists()


def test_namibia_and_postcodes(solve, coefficients):
    text = "country,zip,y\nNA,01234,1\nDE,10115,2\nFR,01234,4\n"
    for missing in ("error", "drop", "mean"):
        assert "country=NA" in coefficients(text, data={"missing": missing})
    assert "zip=01234" in coefficients(text)
    assert "zip" in coefficients(text, features={"numeric": True})


def test_prediction_files_are_matched_by_name(solve, run, write, tmp_path):
    def predict(text):
        return run("predict", tmp_path / "m", write("new.csv", text))

    solve(CLEAN)
    expected = predict("size,town,y\n3,Bonn,0\n4.5,Köln,0\n")
    assert expected[0] == 0 and len(expected[1].splitlines()) == 3
    assert predict("note, TOWN ,size\n?,Bonn,3\n,Köln,4.5\n") == expected
    status, _, said = predict("size,y\n3,0\n")
    assert status == 2 and "no column 'town'" in said
    status, printed, said = predict("size,town\n3,Ulm\n")
    assert (status, len(printed.splitlines())) == (0, 2)
    assert "'town' has levels not seen in training ('Ulm')" in said


def test_markup_and_formulas_stay_text(solve, run, tmp_path):
    names = ["<script>", "=SUM(A1)", "[bold]"]
    rows = [f"{k == 0:d},{k == 1:d},{k == 2:d},{name}" for k, name in enumerate(names)]
    status, printed, _ = solve("\n".join([",".join([*names, "y"]), *rows * 2]), loss="softmax")
    assert status == 0 and all(printed.count(name) >= 2 for name in names)
    run("predict", tmp_path / "m", tmp_path / "t.csv", "--out", tmp_path / "p.csv")
    cells = list(csv.reader((tmp_path / "p.csv").read_text(encoding="utf-8").splitlines()))
    assert [row[0] for row in cells[1:4]] == ["<script>", "'=SUM(A1)", "[bold]"]
    assert not any(cell.startswith("=") for row in cells for cell in row)


def identified(n):
    return {"id": [f"c{i}" for i in range(n)], "x": np.arange(n) % 7, "y": np.arange(n) % 5}


def test_an_identifier_is_named_before_any_solving(solve, monkeypatch):
    def stop(*_, **__):
        raise cl.ConvexLearnError("Stopped.")

    monkeypatch.setattr("convexlearn.cli.solve.fit", stop)
    rows = "".join(f"c{i},{i % 7},{i % 5}\n" for i in range(20_000))
    solve(CLEAN)
    tracemalloc.start()
    said = solve("id,x,y\n" + rows)[2]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert said.index("column 'id' has 20,000 different values") < said.index("Stopped.")
    assert peak < 100e6  # Held dense, the design would take 3.2 GB.


def test_an_identifier_is_named_when_its_expansion_is_refused():
    with pytest.raises(cl.SpecError, match=r"over 5,000,000.*column 'id'.*identifier"):
        cl.solve(RIDGE | {"features": {"expand": "polynomial"}}, identified(4000), "y")


def test_too_many_levels_are_refused(monkeypatch):
    monkeypatch.setattr("convexlearn.features.level_checks.MOST_LEVELS", 50)
    assert cl.compile(RIDGE, identified(50), "y")
    with pytest.raises(cl.DataError, match="'id' has 51 different values, and a category may have"):
        cl.compile(RIDGE, identified(51), "y")


@pytest.mark.parametrize(
    "expand",
    [
        {"type": "polynomial", "degree": 50},
        {"type": "trigonometric", "period": 1, "harmonics": 10_000},
        {"type": "random_fourier", "components": 5_000_000},
        {"type": "random_layer", "units": 10**9},
        [{"type": "polynomial"}, {"type": "polynomial"}],
    ],
    ids=str,
)
def test_too_wide_an_expansion_is_refused_before_it_is_built(expand):
    X = np.random.default_rng(0).normal(size=(100, 90))
    with pytest.raises(cl.SpecError, match=r"5,?000,?000|solve\.memory") as refusal:
        cl.compile(RIDGE | {"features": {"expand": expand}}, X, X[:, 0])
    assert len(str(refusal.value)) < 250


def test_the_limit_on_width_is_for_all_blocks_together(monkeypatch):
    monkeypatch.setattr("convexlearn.compiler.inputs.feature_fitter.MOST_FEATURES", 150)
    blocks = [{"columns": "x", "expand": kind} for kind in ("random_layer", "random_fourier")]
    with pytest.raises(cl.SpecError, match="give 200 features"):
        cl.compile(RIDGE | {"features": blocks}, identified(20), "y")
