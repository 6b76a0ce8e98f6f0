"""A solve that is killed goes on from its checkpoint, with less to do and the usual proof."""

import errno
import json
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import convexlearn as cl
from convexlearn.checkpoints import file
from convexlearn.solvers.budget import Budget
from convexlearn.tuning.scoring import Scorer
from tests.conftest import ROOT, SPECS
from tests.support.chain_cases import SPEC as CRF
from tests.support.chain_cases import chains
from tests.support.checkpoint_cases import (
    BINARY,
    KEPT,
    L2,
    LOGISTIC,
    MEDIAN,
    REAL,
    TUNED,
    Counted,
    X,
)

X[:, 1] += 2 * X[:, 0]
ENGEL = {"outputs": {"target": "foodexp"}, "loss": {"type": "quantile", "tau": 0.9}}


def by(solver, spec):
    return spec | {"solve": {"solver": solver}}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def steps(monkeypatch):
    return Counted(monkeypatch, Budget, "report")


def assert_saves_work(steps, spec, data):
    whole, fresh = steps.solve(spec, data)
    steps.kill(int(0.8 * fresh), spec, data)
    model, left = steps.solve(spec, data, checkpoint=KEPT, resume=True)
    ours, theirs = model.result, whole.result
    assert ours.status == "optimal" and ours.solver == theirs.solver and left < fresh
    assert ours.objective == pytest.approx(theirs.objective, ours.tolerance)
    assert "Resumed from a checkpoint, with the solver's point." in ours.notes
    assert not any(Path().iterdir())


@pytest.mark.parametrize(
    ("spec", "data"),
    [
        (by("interior_point", MEDIAN), REAL),
        (by("augmented_lagrangian", ENGEL), SPECS / "data/engel.csv"),
        (by("newton", LOGISTIC), BINARY),
        (by("quasi_newton", LOGISTIC), BINARY),
        (by("proximal_gradient", LOGISTIC), BINARY),
        (by("kernel_newton", LOGISTIC | {"kernel": "rbf"}), BINARY),
        (LOGISTIC | {"kernel": "rbf", "loss": "hinge"}, BINARY),
        (CRF, chains()),
        (by("frank_wolfe", CRF | {"loss": "structured_hinge"}), chains(10)),
        (SPECS / "breast_cancer_boosting.yaml", None),
    ],
)
def test_resuming_saves_iterations(steps, spec, data):
    assert_saves_work(steps, spec, data)


@pytest.mark.xdist_group("dask")
@pytest.mark.parametrize(("spec", "data"), [(LOGISTIC, BINARY), (CRF, chains(6))])
def test_so_it_does_on_a_cluster(steps, cluster, spec, data):
    assert_saves_work(steps, spec | {"solve": {"scheduler": cluster, "tolerance": 1e-4}}, data)


@pytest.mark.xdist_group("dask")
def test_of_parts_only_the_coefficients_are_kept_and_other_rows_are_noticed(cluster):
    Path("parts").mkdir()
    for k in (0, 1):
        REAL[k::2].to_parquet(f"parts/{k}.parquet", index=False)
    hurried = MEDIAN | {"solve": {"scheduler": cluster, "time_limit": 1e-9}}
    with pytest.warns(cl.ConvexLearnWarning, match="time limit"):
        cl.solve(hurried, "parts", checkpoint=KEPT)
    assert {name: each.shape for name, each in file.read(KEPT).point.items()} == {"w": (7,)}
    (2 * REAL[1::2]).to_parquet("parts/1.parquet", index=False)
    with pytest.raises(cl.ConvexLearnError, match="the data differ"):
        cl.solve(hurried, "parts", checkpoint=KEPT, resume=True)


def test_the_interior_point_method_does_not_step_far_back(steps):
    spec = by("interior_point", MEDIAN | {"loss": {"type": "quantile", "tau": 0.9}})
    rows = pd.DataFrame(np.random.default_rng(1).standard_t(2, (3000, 6)), columns=[*"abcdey"])
    fresh = steps.solve(spec, rows)[1]
    steps.kill(fresh - 1, spec, rows)
    assert steps.solve(spec, rows, checkpoint=KEPT, resume=True)[1] <= fresh / 2


def test_a_late_checkpoint_still_gives_exact_zeros(steps):
    whole, fresh = steps.solve(MEDIAN, REAL)
    steps.kill(fresh - 1, MEDIAN, REAL)
    model = cl.solve(MEDIAN, REAL, checkpoint=KEPT, resume=True)
    assert (whole.coef == 0).any() and np.array_equal(model.coef == 0, whole.coef == 0)


def test_writing_changes_no_result():
    model = cl.solve(MEDIAN, REAL, checkpoint=KEPT, checkpoint_every=0)
    assert np.array_equal(model.coef, cl.solve(MEDIAN, REAL).coef)


def test_finished_folds_are_not_fitted_again(monkeypatch):
    fits = Counted(monkeypatch, Scorer, "of_many")
    whole, fresh = fits.solve(TUNED, REAL)
    fits.kill(7, TUNED, REAL)
    model, left = fits.solve(TUNED, REAL, checkpoint=KEPT, resume=True)
    assert (fresh, left) == (12, 5) and not KEPT.exists()
    ours, theirs = model.result.tuning, whole.result.tuning
    assert ours.chosen == theirs.chosen and ours.metric == theirs.metric
    assert np.allclose([c.scores for c in ours.curve], [c.scores for c in theirs.curve], 1e-5)


KILLS_ITSELF = """
import os, signal
from convexlearn.cli.main import main
from convexlearn.solvers.budget import Budget
report = Budget.report
def fatal(self, *given, **options):
    if self.iterations == 8:
        os.kill(os.getpid(), signal.SIGKILL)
    report(self, *given, **options)
Budget.report = fatal
main()
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_the_command_goes_on_after_sigkill(run):
    command = "solve", str(SPECS / "engel.yaml"), "--out", "model.zip", "--json"
    killed = [sys.executable, "-c", KILLS_ITSELF, *command, "--checkpoint-every", "0"]
    assert subprocess.run(killed, timeout=120).returncode == -signal.SIGKILL
    assert [path.name for path in Path().iterdir()] == ["model.zip.checkpoint"]
    resumed, whole = (json.loads(run(*command, *flag)[1]) for flag in (["--resume"], []))
    assert resumed["status"] == "optimal" and resumed["iterations"] < whole["iterations"]
    assert resumed["objective"] == pytest.approx(whole["objective"], 1e-6)
    assert [path.name for path in Path().iterdir()] == ["model.zip"]


def test_a_limit_keeps_the_checkpoint_and_loses_no_ground(steps):
    steps.kill(6, MEDIAN, REAL)
    hurried = MEDIAN | {"solve": {"time_limit": 1e-9}}
    with pytest.warns(cl.ConvexLearnWarning, match="time limit"):
        model, cold = cl.solve(hurried, REAL, checkpoint=KEPT, resume=True), cl.solve(hurried, REAL)
    assert model.result.status == "limit" and KEPT.exists()
    assert model.result.objective < cold.result.objective and model.result.gap < 0.1


def test_a_short_solve_writes_nothing(run, monkeypatch):
    writes = Counted(monkeypatch, file, "write")
    assert run("solve", SPECS / "engel.yaml", "--out", "model.zip")[0] == 0
    assert run("solve", SPECS / "engel.yaml", "--set", "solve.time_limit=1e-9")[0] == 4
    assert writes.count == 0


def test_a_folder_that_cannot_be_written_costs_one_warning(run, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    flags = "solve", SPECS / "engel.yaml", "--checkpoint-every", 0
    status, _, said = run(*flags, "--checkpoint", "no/such/folder")
    assert status == 0 and said.count("cannot write a checkpoint") == 1
    monkeypatch.setattr("convexlearn.model.archive.replacing", refuse)
    status, _, said = run(*flags)
    assert status == 0 and said.count("Permission denied") == 1


def test_with_no_checkpoint_it_starts_afresh():
    with pytest.warns(cl.ConvexLearnWarning, match="There is no checkpoint"):
        assert cl.solve(MEDIAN, REAL, checkpoint=KEPT, resume=True).result.status == "optimal"


def rewritten(change):
    with zipfile.ZipFile(KEPT) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members.pop("checkpoint.json"))
    with zipfile.ZipFile(KEPT, "w") as archive:
        for name, content in (members | {"checkpoint.json": json.dumps(header | change)}).items():
            archive.writestr(name, content)


def flip_a_bit():
    content = bytearray(KEPT.read_bytes())
    content[len(content) // 2] ^= 1
    KEPT.write_bytes(content)


@pytest.mark.parametrize(
    ("harm", "spec", "data", "message"),
    [
        (lambda: None, MEDIAN | {"regularizer": L2}, REAL, "the spec differs"),
        (lambda: None, MEDIAN, REAL.assign(y=-REAL.y), "the data differ"),
        (lambda: None, MEDIAN, REAL.assign(x3=REAL.x3.to_numpy()[::-1]), "the data differ"),
        (lambda: KEPT.write_bytes(KEPT.read_bytes()[:-40]), MEDIAN, REAL, "is damaged"),
        (flip_a_bit, MEDIAN, REAL, "is damaged"),
        (lambda: rewritten({"format_version": 2}), MEDIAN, REAL, "Upgrade convexlearn"),
        (lambda: rewritten({"point": ["w"]}), MEDIAN, REAL, "does not fit this problem"),
    ],
)
def test_a_wrong_checkpoint_is_refused_and_left_alone(steps, harm, spec, data, message):
    steps.kill(4, MEDIAN, REAL)
    harm()
    before = KEPT.read_bytes()
    with pytest.raises(cl.ConvexLearnError, match=message):
        cl.solve(spec, data, checkpoint=KEPT, resume=True)
    assert KEPT.read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--checkpoint", "notes.txt"], "would be lost"),
        (["--checkpoint", "."], "is not a file"),
        (["--checkpoint", "m.zip", "--out", "m.zip"], "where a result goes"),
        (["--checkpoint-every", "nan"], "seconds between checkpoints"),
    ],
)
def test_bad_flags_are_refused(run, write, flags, message):
    notes = write("notes.txt", "mine")
    status, _, said = run("solve", SPECS / "engel.yaml", *flags)
    assert status == 2 and message in said and notes.read_text() == "mine"


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_default_checkpoint_gives_way_to_what_has_its_name(run, tmp_path, is_folder):
    mine = tmp_path / "model.zip.checkpoint"
    mine.mkdir() if is_folder else mine.write_text("my notes")
    flags = "--out", tmp_path / "model.zip", "--checkpoint-every", 0
    status, _, said = run("solve", SPECS / "engel.yaml", *flags)
    assert not status and "is left alone" in said
    assert mine.is_dir() if is_folder else mine.read_text() == "my notes"


def test_a_checkpoint_of_format_1_is_resumed():
    shutil.copy(ROOT / "tests" / "fixtures" / "format_1.checkpoint", KEPT)
    rows = SPECS / "data/engel.csv"
    result = cl.solve(ENGEL, rows, checkpoint=KEPT, resume=True).result
    assert "Resumed from a checkpoint, with the solver's point." in result.notes
    assert result.status == "optimal"
    assert result.objective == pytest.approx(cl.solve(ENGEL, rows).result.objective)
