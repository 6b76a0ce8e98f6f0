"""Saving and loading."""

import json
import zipfile

import numpy as np
import pytest

import convexlearn as cl
from tests.conftest import FIXTURES, SPECS
from tests.support.cases import ALL_LOSSES, data_for, fit, label


@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
def test_a_model_comes_back_whole(loss, tmp_path):
    spec, (X, y) = (
        {"loss": loss, "regularizer": "elastic_net", "features": {"standardize": True}},
        data_for(loss),
    )
    model = fit(spec, X, y)
    model.save(tmp_path / "model")
    loaded = cl.load(tmp_path / "model")
    assert (loaded.to_dict(), loaded.spec) == (model.to_dict(), model.spec)
    assert np.array_equal(loaded.predict(X), model.predict(X))
    assert cl.compile(spec, X, y).verify(loaded).status == "optimal"
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_format_1_still_opens_predicts_and_verifies():
    """These files were written by the first release. Never write them again."""
    model = cl.load(FIXTURES / "format_1.zip")
    expected = json.loads((FIXTURES / "format_1.json").read_text(encoding="utf-8"))
    assert expected["result"].items() <= model.to_dict().items()
    assert model.predict_proba(SPECS / "data" / "crabs.csv")[::40, 1] == pytest.approx(
        expected["p"]
    )
    assert cl.compile(FIXTURES / "format_1.yaml").verify(model).status == "optimal"


def test_format_1_keeps_its_dates_as_levels():
    folder = FIXTURES / "format_1_dates"
    model = cl.load(folder / "model.zip")
    expected = np.loadtxt(folder / "predictions.csv", delimiter=",", skiprows=1)[:, 0]
    assert model.predict(folder / "rows.csv") == pytest.approx(expected)
    assert cl.compile(folder / "spec.yaml").verify(model).status == "optimal"


def test_format_2_still_opens_predicts_and_verifies():
    """With gaps, dates, tuning and duals. Never write these files again."""
    folder = FIXTURES / "format_2"
    model, saved = cl.load(folder / "model.zip"), json.loads((folder / "result.json").read_bytes())
    assert saved.items() <= json.loads(json.dumps(model.to_dict())).items()
    expected = np.loadtxt(folder / "predictions.csv", delimiter=",", skiprows=1)[:, 0]
    assert model.predict(folder / "rows.csv") == pytest.approx(expected)
    assert cl.compile(folder / "spec.yaml").verify(model).status == "optimal"


UNITS = FIXTURES / "format_2_units"
RECORDED_UNITS = json.loads((UNITS / "recorded.json").read_bytes())


@pytest.mark.parametrize("name", RECORDED_UNITS)
def test_format_2_keeps_its_standardised_periods_and_knots(name, tmp_path):
    """Also with its spec supplied, and once it is saved in the current format."""
    recorded, rows = RECORDED_UNITS[name], UNITS / "rows.csv"
    model = cl.load(UNITS / f"{name}.zip")
    model.save(tmp_path / "again.zip")
    supplied = cl.load(UNITS / f"{name}.zip", recorded["spec"])
    for each in (model, supplied, cl.load(tmp_path / "again.zip")):
        assert each.feature_names == recorded["names"]
        assert each.predict(rows)[:5] == pytest.approx(recorded["predictions"], rel=1e-8)
        if "std" in recorded:
            assert each.predict_std(rows)[:5] == pytest.approx(recorded["std"], rel=1e-8)
    assert cl.compile(model.spec, rows).verify(model).status == "optimal"


def test_python_functions_must_be_supplied_again(tmp_path):
    spec, (X, y) = cl.Spec(loss=cl.Matching(np.sinh, np.cosh)), data_for("squared")
    model = cl.solve(spec, X, y)
    model.save(tmp_path / "m.zip")
    with pytest.raises(cl.ModelFileError, match="Supply the spec again"):
        cl.load(tmp_path / "m.zip")
    assert np.array_equal(cl.load(tmp_path / "m.zip", spec).predict(X), model.predict(X))


def rewritten(tmp_path, change):
    with (
        zipfile.ZipFile(FIXTURES / "format_1.zip") as old,
        zipfile.ZipFile(tmp_path / "m.zip", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return tmp_path / "m.zip"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda name, raw: raw.replace(b'"format_version": 1', b'"format_version": 99'), "Upgrade"),
        (lambda name, raw: raw[:-8] if name == "coef.npy" else raw, "damaged"),
        (lambda name, raw: raw.replace(b"'<f8'", b"'|O8'"), "damaged"),
        (lambda name, raw: b"[]" if name == "model.json" else raw, "damaged"),
        (lambda name, raw: raw.replace(b'"FL",', b"", 2), "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, change, message):
    with pytest.raises(cl.ModelFileError, match=message):
        cl.load(rewritten(tmp_path, change))


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    model = cl.load(FIXTURES / "format_1.zip")
    (tmp_path / "m.zip").write_text("old")

    def disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", disk_full)
    with pytest.raises(cl.ModelFileError, match="No space left"):
        model.save(tmp_path / "m.zip")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
