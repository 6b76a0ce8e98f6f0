"""Nonlinear models in files and from the shell."""

import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import convexlearn as cl
from tests.conftest import ROOT, SPECS, run_cli

FIXTURES = ROOT / "tests" / "fixtures" / "format_1_nonlinear"
NUMBERS = {"columns": ["u", "v"], "standardize": True}
SAVED = {
    "kernel": {"features": NUMBERS, "kernel": "rbf"},
    "selection": {
        "features": NUMBERS,
        "kernel": {"type": "multiple", "kernels": ["rbf", {"type": "spectrum", "columns": "word"}]},
    },
    "expansions": {
        "features": [
            NUMBERS | {"expand": "polynomial"},
            {"columns": "u", "expand": "spline"},
            {"columns": "word", "expand": {"type": "text", "unit": "characters"}},
            *(
                NUMBERS | {"expand": name}
                for name in ("rbf", "knn", "random_layer", "random_fourier", "nystroem")
            ),
        ]
    },
    "stumps": {"features": NUMBERS | {"expand": "stumps"}, "regularizer": "l1"},
    "trees": {"features": NUMBERS | {"expand": "trees"}, "regularizer": "l1"},
}


def rows():
    u, v = np.sin(np.arange(30.0)), np.cos(np.arange(30.0) ** 2)
    words = [format(7 * i, "06b") for i in range(30)]
    return pd.DataFrame({"u": u, "v": v, "word": [f"w{w}" for w in words], "y": 9 * u * v})


def spec_of(kind):
    return {"loss": "huber", "regularizer": "l2", "outputs": {"target": "y"}} | SAVED[kind]


@pytest.mark.parametrize("kind", SAVED)
def test_format_1_nonlinear_models_still_open(kind):
    """These files were written by the first release. Never write them again."""
    model = cl.load(FIXTURES / f"{kind}.zip")
    expected = json.loads((FIXTURES / "scores.json").read_text("utf-8"))[kind]
    assert model.predict(rows()[:3]) == pytest.approx(np.array(expected))
    assert cl.compile(spec_of(kind), rows()).verify(model).status == "optimal"


@pytest.mark.parametrize("kind", SAVED)
def test_a_model_with_any_array_cut_short_is_refused_or_unharmed(kind, tmp_path):
    expected, refused = cl.load(FIXTURES / f"{kind}.zip").predict(rows()), 0
    with zipfile.ZipFile(FIXTURES / f"{kind}.zip") as old:
        members = {name: old.read(name) for name in old.namelist()}
    for name in [name for name in members if name.startswith(("state", "coef"))]:
        np.save(cut := io.BytesIO(), np.load(io.BytesIO(members[name]))[:-1])
        with zipfile.ZipFile(tmp_path / "m.zip", "w") as new:
            for each, content in (members | {name: cut.getvalue()}).items():
                new.writestr(each, content)
        try:
            assert cl.load(tmp_path / "m.zip").predict(rows()) == pytest.approx(expected), name
        except cl.ModelFileError:
            refused += 1
    assert refused


def test_a_kernel_model_from_the_shell(tmp_path):
    spec, model = SPECS / "crabs_med.yaml", tmp_path / "m.zip"
    solved = run_cli("solve", spec, "--set", "kernel=rbf", "--json", "--out", model)
    found = json.loads(solved.stdout)
    assert (found["status"], found["coefficients"]) == ("optimal", None)
    assert 0 < found["support_vectors"] < 80
    written = pd.read_csv(io.StringIO(run_cli("predict", model, SPECS / "data/crabs.csv").stdout))
    assert written["std"].to_numpy() == pytest.approx(1.0)
    assert (written.prediction == pd.read_csv(SPECS / "data/crabs.csv").sex).mean() > 0.8


def test_the_exported_dual_has_minus_the_optimum(tmp_path):
    import highspy

    spec = spec_of("kernel") | {"loss": "absolute", "solve": {"form": "dual"}}
    cl.compile(spec, rows()).export(tmp_path / "dual.mps")
    reader = highspy.Highs()
    reader.silent()
    reader.readModel(str(tmp_path / "dual.mps"))
    reader.run()
    assert -reader.getObjectiveValue() == pytest.approx(
        cl.solve(spec, rows()).result.objective, 1e-5
    )


GRAPHS = {
    "graph_indicator": "1\n1\n1\n2\n2\n3\n",
    "A": "1, 2\n2, 1\n2, 3\n3, 2\n4, 5\n5, 4\n",
    "node_labels": "6\n6\n8\n6\n8\n6\n",
    "graph_labels": "1\n-1\n-1\n",
}
ON_GRAPHS = {"kernel": "weisfeiler_lehman", "loss": "hinge", "regularizer": "l2"}


def test_a_graph_folder_is_the_table_of_its_graphs(write, tmp_path):
    for name, text in GRAPHS.items():
        write(f"G_{name}.txt", text.replace("\n", "\r\n"))
    table = {"graph": ["6 6 8; 0-1 1-2", "6 8; 0-1", "6;"], "label": [1, -1, -1]}
    from_folder, from_cells = (cl.solve(ON_GRAPHS, data, "label") for data in (tmp_path, table))
    assert from_folder.decision_function(table) == pytest.approx(
        from_cells.decision_function(table)
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("A", "1, 2\n3, 4\n", "G_A.txt, line 2: the edge joins two graphs"),
        ("A", "1, 7\n", "G_A.txt, line 1: expected 2 whole"),
        ("graph_labels", "1\n-1\n", "2 lines where 3 are needed"),
    ],
)
def test_a_bad_graph_folder_is_named_with_its_line(write, tmp_path, name, text, message):
    for each, content in (GRAPHS | {name: text}).items():
        write(f"G_{each}.txt", content)
    with pytest.raises(cl.DataError, match=message):
        cl.solve(ON_GRAPHS, tmp_path, "label")
