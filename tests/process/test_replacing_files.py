"""What a result may replace, and what the replaced file keeps."""

import os
import stat
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import convexlearn as cl
from convexlearn.atomic import replacing

COMMANDS = {
    "model.zip": "solve spec.yaml --out",
    "page.html": "solve spec.yaml --report",
    "predictions.csv": "predict fitted.zip new.csv --out",
    "predictions.parquet": "predict fitted.zip new.csv --out",
    "path.csv": "path spec.yaml --count 2 --out",
    "program.cbf": "export spec.yaml --out",
}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="It has no modes.")


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """A folder with data, a spec and its model."""
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["x", "=z", "y"])
    for name in ("train.csv", "new.csv"):
        frame.to_csv(name, index=False)
    Path("spec.yaml").write_text(
        "data: {train: train.csv}\noutputs: {target: y}\nloss: squared\nregularizer: l2\n"
    )
    cl.solve("spec.yaml").save("fitted.zip")
    return frame


@posix_only
@pytest.mark.parametrize("name", COMMANDS)
def test_a_result_replaces_its_own_kind_and_keeps_its_mode(name, rows, run):
    assert run(*COMMANDS[name].split(), name)[0] == 0
    Path("plain").touch()
    assert Path(name).stat().st_mode == Path("plain").stat().st_mode
    Path(name).chmod(0o640)
    before = Path(name).stat().st_ino
    assert run(*COMMANDS[name].split(), name)[0] == 0
    assert Path(name).stat().st_ino != before
    assert stat.S_IMODE(Path(name).stat().st_mode) == 0o640


@posix_only
def test_the_new_content_is_never_open_to_more_people_than_the_old(tmp_path):
    (private := tmp_path / "private").write_text("old")
    private.chmod(0o600)
    if os.geteuid() == 0:
        os.chown(private, 1234, 4321)
    (link := tmp_path / "link").symlink_to(private)
    before = private.stat()
    with replacing(link) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600
        file.write(b"new")
    after = private.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (
        before.st_mode,
        before.st_uid,
        before.st_gid,
    )
    assert link.is_symlink() and private.read_text() == "new"


def test_no_result_replaces_a_data_file(rows, run):
    rows.to_parquet("other.parquet")
    rows.to_csv("other.csv.gz")
    rows.to_csv("other.csv", index=False)
    rows.to_csv("other", index=False, encoding="utf-16")
    rows.to_excel("other.xlsx")
    np.savez("other.npz", X=rows)
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.write("other.csv")
    Path("marks.csv").write_text("name,score_maths\nAda,3\n")
    Path("annotated.csv").write_text("prediction,score,truth\n1,1,0\n")
    kept = {path: path.read_bytes() for path in Path().iterdir() if path.name != "fitted.zip"}
    model = cl.load("fitted.zip")
    for path, content in kept.items():
        for command in {*COMMANDS.values(), "bench lowering --json"}:
            assert run(*command.split(), path)[0] == 2, (command, path)
        with pytest.raises(cl.ModelFileError, match="would be lost"):
            model.save(path)
        assert path.read_bytes() == content


def test_predictions_of_any_model_may_be_replaced(rows, run):
    rows["kind"] = np.where(rows.y > 0, "up", np.where(rows.x > 0, "left", "right"))
    ridge = {"regularizer": "l2", "features": {"columns": ["x"]}}
    specs = [
        ridge | {"loss": "squared", "outputs": {"target": ["y", "=z"]}, "uncertainty": "laplace"},
        ridge | {"loss": "softmax", "outputs": {"target": "kind"}, "uncertainty": "conformal"},
        ridge | {"loss": "squared", "outputs": {"target": "y"}, "uncertainty": "predictive"},
        ridge | {"loss": "squared", "outputs": {"type": "codes"}, "regularizer": "trace"},
    ]
    for spec in specs:
        cl.solve(spec, rows).save("fitted.zip")
        for _ in range(2):
            assert run("predict", "fitted.zip", "new.csv", "--out", "out.csv")[0] == 0


def test_a_reconstruction_does_not_replace_the_data_that_it_resembles(rows, run):
    spec = {"loss": "squared", "outputs": {"type": "codes"}, "regularizer": "trace"}
    cl.solve(spec, rows[["x", "y"]]).save("fitted.zip")
    rows[["x", "y"]].to_csv("features.csv", index=False)
    command = "predict", "fitted.zip", "new.csv", "--reconstruct", "--out"
    statuses = [run(*command, name)[0] for name in ("rebuilt.csv", "rebuilt.csv", "features.csv")]
    assert statuses == [0, 0, 2]
    assert np.allclose(pd.read_csv("features.csv"), rows[["x", "y"]])
