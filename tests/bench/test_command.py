"""`convexlearn bench` as its users meet it."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import convexlearn as cl
from convexlearn.cli.main import app
from solvers_bench.harness import machine
from solvers_bench.harness.measure import scores
from solvers_bench.methods.ours import AUTO
from solvers_bench.problems.base import Problem, make_spec
from solvers_bench.problems.catalogue import FULL
from solvers_bench.problems.datasets import Adult, Messages
from solvers_bench.problems.tasks import pose
from solvers_bench.problems.user_specs import from_file
from solvers_bench.suites import first_fit
from solvers_bench.suites.registry import SUITES
from tests.conftest import ROOT

SPECS = ROOT / "specs"


@pytest.fixture(autouse=True)
def worker_conditions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", *map(str, arguments)])


def report_in(folder):
    return json.loads(Path(folder, "report.json").read_text())


def test_the_help_names_every_suite():
    lines = bench("--help").stdout.splitlines()
    assert {line.split()[0] for line in lines if line.strip()} >= set(SUITES)


def test_a_suite_is_reported_and_resumed():
    command = "quick", "--only", "median-2k", "--rows", 60, "--threads", 1
    first = bench(*command, "--contestants", "auto,interior_point,smo,sklearn-quantile")
    assert "| median-2k | LP | 60 × 10 |" in first.stdout and "| smo |" not in first.stdout
    assert "Fastest specialist / `auto`: a geometric mean" in first.stdout
    folder = Path("bench-results", "quick")
    assert {path.name for path in folder.glob("*.png")} == {"profiles.png", "time_to_accuracy.png"}
    before = report_in(folder)
    assert "Sittings" not in before["conditions"]

    again = bench(*command, "--contestants", "auto,sklearn", "--redo", "ours")
    assert "different sittings" in again.stdout
    assert "auto at" in again.stderr and "sklearn" not in again.stderr
    theirs = [run for run in before["runs"] if run["contestant"] == "sklearn-quantile"]
    assert theirs[0] in report_in(folder)["runs"]


def test_a_combination_is_timed_beside_its_neighbour():
    printed = bench("combinations", "--only", "wide-l1-ball", "--rows", 200).stdout
    assert "| wide-l1-ball | strength_search | optimal |" in printed
    assert "wide-simplex" not in printed


def test_a_drawn_combination_is_raced_against_cvxpy():
    flags = "--only", "1", "--rows", 300, "--contestants", "auto,cvxpy-clarabel"
    printed = bench("combinations", *flags).stdout
    assert "| all | 1 of 1 |" in printed
    assert "| 1-tall-squared_hinge-overlaps |" in printed and "cvxpy-clarabel |" in printed


def test_the_module_takes_the_same_flags():
    flags = "--only huber --rows 150 --threads 1 --time-limit 30 --memory-limit 4 --json out.json"
    command = [sys.executable, "-m", "solvers_bench", "speed", *flags.split()]
    ended = subprocess.run(
        [*command, "--contestants", "convexlearn"], capture_output=True, text=True
    )
    assert "| huber |" in ended.stdout, ended.stderr
    results = json.loads(Path("out.json").read_text())
    assert results["conditions"]["Threads"] == "1"
    assert [(run["status"], run["peak_bytes"] > 0) for run in results["runs"]] == [("ok", True)]
    assert [path.name for path in Path().iterdir()] == ["out.json"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("quik", "quick"),
        ("quick full", "one suite"),
        ("absent.yaml", "absent.yaml"),
        ("quick --only nothing", "it has median-2k"),
        ("speed --contestants clarabell", "it has convexlearn, clarabel"),
        ("quick --redo nobody", "nobody"),
        ("quick --data absent", "no folder absent"),
        ("quick --json absent/x.json", "--json"),
        ("chains", "--data"),
        ("a.yaml --rows 5", "--rows"),
    ],
)
def test_bad_input_is_a_user_error(arguments, message):
    error = bench(*arguments.split()).exception
    assert isinstance(error, cl.ConvexLearnError) and message in str(error)
    assert not any(Path().iterdir())


@pytest.mark.parametrize("flag", ["--threads=0", "--time-limit=nan", "--rows=-1", "--race=0.5"])
def test_bad_numbers_are_refused(flag):
    assert bench("quick", flag).exit_code == 2


def test_problems_without_their_files_name_them(monkeypatch):
    monkeypatch.setattr("solvers_bench.problems.datasets.specs_folder", Path)
    table = bench("full", "--only", "svm-a9a,poisson-randhie,crf-ocr,softmax-digits").stdout
    for name in ("a9a.gz", "randhie.csv.gz", "ocr_letters.csv.gz", "digits.csv.gz"):
        assert f"needs {name} in --data" in table


def test_accuracy_says_which_data_it_lacks():
    table = bench("accuracy", "--only", "crabs,sms").stdout
    assert (table.count("| optimal |"), table.count("needs sms_spam.csv.gz")) == (4, 2)


def test_data_files_are_read(tmp_path):
    Path("a9a").write_text("-1 3:1 11:1\n+1 1:0.5\n")
    X, y = Adult("", {}, folder=tmp_path).generate(0)
    assert (X.shape, X[0, 2], X[1, 0], X.nnz, y.tolist()) == ((2, 123), 1, 0.5, 3, [-1, 1])
    Path("sms_spam.csv.gz").write_bytes(gzip.compress(b'label,text\nham,"A, b"\nspam,a\n'))
    X, y = Messages("", {}, folder=tmp_path).generate(0)
    rare = 1 + np.log(3 / 2)
    assert X.toarray() == pytest.approx(
        np.array([[1, rare, rare] / np.hypot(1, 2**0.5 * rare), [1, 0, 0]])
    )
    assert y.tolist() == [-1, 1]
    (randhie,) = (problem for problem in FULL if "randhie" in problem.name)
    assert pose(randhie).size() == "20,190 × 9"


@pytest.mark.parametrize(
    "name", ["diabetes_lasso", "breast_cancer_svm", "engel", "crabs_logistic", "tecator_trace"]
)
def test_a_plain_spec_becomes_arrays_with_the_same_optimum(name):
    task, model = pose(from_file(SPECS / f"{name}.yaml")), cl.solve(SPECS / f"{name}.yaml")
    assert task.kind == "linear"
    factor = len(task.y) if model.spec.loss.reduction == "mean" else 1
    assert scores(task, AUTO.call(task)) == pytest.approx([factor * model.result.objective], 3e-6)


@pytest.mark.parametrize(
    "extra",
    [
        "regularizer: {type: l1, features: [x]}",
        "regularizer: {type: l1, squared: true}",
        "regularizer: [l1, l2]",
        "constraints: {type: bounds, lower: 0}",
        "kernel: rbf\nregularizer: l2",
    ],
)
def test_any_other_spec_stays_in_its_files(extra):
    Path("d.csv").write_text("x,z,y\n1,0,2\n2,1,3\n4,0,4\n5,3,9\n")
    Path("s.yaml").write_text(
        f"data: {{train: d.csv}}\noutputs: {{target: y}}\nloss: huber\n{extra}"
    )
    before = pose(from_file(Path("s.yaml")))
    assert before.kind == "files"
    Path("d.csv").write_text("x,z,y\n1,0,2\n2,1,3\n4,0,4\n5,3,8\n")
    assert pose(from_file(Path("s.yaml"))).spec != before.spec


def test_a_users_specs_are_compared():
    specs = SPECS / "engel.yaml", SPECS / "engel_monotone.yaml"
    ended = bench(*specs, "--contestants", "auto,cvxpy:CLARABEL,sklearn-quantile", "--out", "mine")
    assert "Scored by convexlearn's certificate" in ended.stdout
    timed = [problem["seconds"] for problem in report_in("mine")["figures"]["problems"]]
    assert [[name for name in each if each[name]] for each in timed] == [
        ["auto", "sklearn-quantile"],
        ["auto", "cvxpy:CLARABEL"],
    ]


def test_every_library_tunes_to_our_choice():
    printed = bench("tuning", "--only", "lasso-diabetes", "--rows", 60).stdout
    assert "We are no slower than scikit-learn on" in printed
    assert ("than cv.glmnet on" if machine.version("r-glmnet") else "missing r-glmnet") in printed


def test_one_prediction_is_timed_beside_each_peer(tmp_path):
    Path("conll2000").mkdir()
    Path("conll2000", "train.txt").write_text("A DT B-NP\ncat NN I-NP\nsat VBD B-VP\n\n" * 10)
    jobs = "sentence-chunking,record-spline,text"
    printed = bench("latency", "--only", jobs, "--rows", 5, "--data", tmp_path).stdout
    assert "ms, scikit-learn |" in printed and "python-crfsuite |" in printed
    assert "needs sms_spam.csv.gz" in printed


def test_a_first_fit_is_timed_in_new_processes(monkeypatch):
    monkeypatch.setattr(first_fit, "PROBLEMS", [Problem("ridge", make_spec("squared", "l2"))])
    monkeypatch.setattr(first_fit, "_LATER_PROCESSES", 1)
    assert "| new process less warm |" in bench("first_fit", "--rows", 60, "--out", "out").stdout
    runs = report_in("out")["runs"]
    assert [(run["status"], run["import_seconds"] is None) for run in runs] == [("ok", False)] * 2


def test_a_first_run_is_timed_from_the_shell():
    assert bench("first_run", "--only", "stackloss", "--out", "out").exit_code == 0
    (run,) = report_in("out")["runs"]
    assert (run["status"], len(run["samples"]), bool(run["route"])) == ("ok", 1, True)
