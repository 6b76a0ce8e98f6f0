"""`verify` passes no model file that predicts otherwise than the fit that it proves."""

import json
import zipfile

import numpy as np
import pytest

import convexlearn as cl
from tests.support.model_edits import FAMILIES, Trial, edits, table, with_value

# An edit may make a scale zero.
pytestmark = pytest.mark.filterwarnings(
    "ignore::convexlearn.ConvexLearnWarning", "ignore::RuntimeWarning"
)

# Every edit of these is tried on each run, and of the others with --exhaustive.
ALWAYS_SWEPT = ("columns", "kernel", "years")
PART = ("features", "parts", 0)
# Few of these change a training row's score, so the certificate alone would pass most.
EDITS = [
    ("offset", ("spec", "loss"), {"type": "squared"}, "`loss`"),
    ("offset", ("spec", "data", "offset"), "other", "`data.offset`"),
    ("columns", ("spec", "data", "missing_values"), ["red"], "`data.missing_values`"),
    ("columns", (*PART, "fills", 1, 1), 900.0, "features"),
    ("sequence", ("spec", "outputs", "order"), "reversed", "`outputs.order`"),
    ("kernel", ("machine", "leaves", 0, "gamma"), 3.0, "kernel"),
    ("laplace", ("belief", "predictor"), None, "`uncertainty`"),
    ("median", ("belief", "predictor"), "mode", "`uncertainty`"),
]


def edited(family, place, value, folder):
    trial = Trial(family, folder)
    header = with_value(json.loads(trial.members["model.json"]), place, value)
    trial.write({"model.json": json.dumps(header)})
    return trial


@pytest.mark.parametrize("family", FAMILIES)
def test_an_honest_file_passes_and_no_edit_slips_through(family, tmp_path, request):
    trial = Trial(family, tmp_path)
    assert trial.is_verified()
    if family not in ALWAYS_SWEPT and not request.config.getoption("--exhaustive"):
        return
    verified = {}
    for description, replaced in edits(trial.members):
        trial.write(replaced)
        if trial.predicts_otherwise():
            verified[description] = trial.is_verified()
    assert len(verified) >= 5
    assert [description for description, passed in verified.items() if passed] == []


@pytest.mark.parametrize("family, place, value, named", EDITS)
def test_the_verdict_names_what_differs(family, place, value, named, tmp_path):
    trial = edited(family, place, value, tmp_path)
    assert trial.predicts_otherwise()
    verdict = trial.compiled.verify(trial.path)
    assert verdict.status == "inaccurate"
    assert named in verdict.notes[-1]


def test_every_way_of_calling_it_sees_another_loss(run, tmp_path):
    trial = edited("offset", ("spec", "loss"), {"type": "squared"}, tmp_path)
    model, train = cl.load(trial.path), tmp_path / "train.csv"
    (spec := tmp_path / "spec.yaml").write_text(json.dumps(trial.spec))
    status, output, _ = run("verify", trial.path, spec)
    assert status == 4 and "`loss`" in output
    for compiled in (
        cl.compile(spec),
        cl.compile(trial.spec, train),
        cl.compile(model.spec, train),
    ):
        for given in (model, trial.path, str(trial.path)):
            assert compiled.verify(given).status == "inaccurate"


def rewritten(path, place, value):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = with_value(json.loads(members["model.json"]), place, value)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"model.json": json.dumps(header)}).items():
            archive.writestr(name, content)


def test_the_order_in_which_arrays_are_read_is_checked(tmp_path):
    x = np.random.default_rng(0).normal(size=(20, 2))
    compiled = cl.compile({"loss": "squared"}, {"x1": x[:, 0], "x0": x[:, 1]}, x[:, 0])
    compiled.solve().save(path := tmp_path / "model.zip")
    rewritten(path, ("features", "array_width"), 2)
    assert np.allclose(cl.load(path).predict(x), x[:, 1])
    assert compiled.verify(path).status == "inaccurate"


def test_a_model_passes_on_the_same_rows_in_another_format_but_not_with_another_mark(tmp_path):
    rows, spec = table(0, 30, 1)[["a", "real"]], {"loss": "squared", "outputs": {"target": "real"}}
    rows.to_csv(written := tmp_path / "rows.csv", index=False, sep=";", decimal=",")
    rows.to_parquet(tmp_path / "rows.parquet")
    cl.solve(spec, written).save(path := tmp_path / "model.zip")
    for data in (written, tmp_path / "rows.parquet", rows):
        assert cl.compile(spec, data).verify(path).status == "optimal"
    rewritten(path, ("dialect",), {"form": "\t", "marks": {"a": "."}})
    assert "decimal marks" in cl.compile(spec, written).verify(path).notes[-1]
