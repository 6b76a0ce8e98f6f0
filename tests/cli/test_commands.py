"""The commands, in processes of their own."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import convexlearn as cl
from tests.conftest import SPECS, run_cli
from tests.support.cases import data_for, solve_task

CONTRACT_KEYS = {
    "status",
    "objective",
    "lower_bound",
    "gap",
    "violation",
    "solver",
    "form",
    "program",
}
CONTRACT_KEYS |= {"coefficients", "intercept", "metrics", "timings", "warnings"}


def strict(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_solve_predict_verify(tmp_path):
    spec, data, model = (
        SPECS / "crabs_logistic.yaml",
        SPECS / "data" / "crabs.csv",
        tmp_path / "m.zip",
    )
    solved = run_cli("solve", spec, "--json", "--out", model)
    found = strict(solved.stdout)
    assert (solved.returncode, solved.stderr) == (0, "")
    assert found.keys() >= CONTRACT_KEYS
    assert (found["status"], found["program"], found["classes"]) == ("optimal", "EXP", ["F", "M"])
    assert found["timings"].keys() == {"load", "compile", "solve", "certify"}
    assert found["metrics"]["test"]["accuracy"] > 0.9

    rows = list(csv.DictReader(run_cli("predict", model, data).stdout.splitlines()))
    assert list(rows[0]) == ["prediction", "score", "p_F", "p_M"]
    assert [row["prediction"] for row in rows] == list(cl.load(model).predict(data))
    assert [float(row["p_M"]) for row in rows] == list(cl.load(model).predict_proba(data)[:, 1])

    assert run_cli("verify", model, spec).returncode == 0
    other = run_cli("verify", model, spec, "--json", "--set", "regularizer.strength=1")
    assert (other.returncode, strict(other.stdout)["status"]) == (4, "inaccurate")
    assert "another `regularizer`" in other.stderr
    assert run_cli("verify", model, SPECS / "engel.yaml").returncode == 2


def test_the_summary_and_the_explanation_read_well():
    summary = run_cli(
        "solve", SPECS / "engel.yaml", "--set", "loss.tau=0.5", "--solver", "highs"
    ).stdout
    for expected in ("income", "0.560181", "81.4822", "rmse", "optimal", "LP, primal; highs"):
        assert expected in summary
    explained = run_cli("explain", SPECS / "breast_cancer_svm.yaml").stdout
    for expected in (
        "Σᵢ max(0, 1 − m) + 5·‖w‖₂²",
        "QP",
        "interior_point",
        "the loss is not smooth",
    ):
        assert expected in explained
    assert strict(run_cli("schema").stdout)["required"] == ["loss"]


@pytest.mark.parametrize(("solver", "step"), [("scs", "conic"), ("ecos", "second-order cones")])
def test_explain_names_the_rewrites_for_a_solver(solver, step, run):
    found = strict(
        run("explain", SPECS / "breast_cancer_svm.yaml", "--json", "--solver", solver)[1]
    )
    assert (found["solver"], found["form"], found["program"]) == (solver, "primal", "QP")
    assert step in found["rewrites"][-1]


@pytest.mark.parametrize(("loss", "status"), [("logistic", "unbounded"), ("exact", "infeasible")])
def test_no_solution_exits_with_3_and_writes_no_model(write, tmp_path, loss, status):
    write("d.csv", "x,y\n0,0\n1,0\n2,1\n3,1\n")
    spec = write("s.yaml", f"data: {{train: d.csv}}\noutputs: {{target: y}}\nloss: {loss}")
    ran = run_cli("solve", spec, "--json", "--out", tmp_path / "m.zip")
    found = strict(ran.stdout)
    assert (ran.returncode, found["status"], found["objective"]) == (3, status, None)
    assert found.keys() >= CONTRACT_KEYS and found["message"] in ran.stderr
    assert not (tmp_path / "m.zip").exists()


def test_a_time_limit_exits_with_4_and_writes_the_model(tmp_path):
    limit = "solve.time_limit=1e-6"
    ran = run_cli(
        "solve", SPECS / "engel.yaml", "--json", "--set", limit, "--out", tmp_path / "m.zip"
    )
    assert (ran.returncode, strict(ran.stdout)["status"]) == (4, "limit")
    assert "time limit" in ran.stderr
    assert cl.load(tmp_path / "m.zip").result.status == "limit"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solve", "absent.yaml"], "absent.yaml: cannot read"),
        (["solve", "s.yaml", "--set", "outputs.target=food"], "Did you mean 'foodexp'"),
        (["solve", "s.yaml", "--solver", "osqp", "--set", "loss=gamma"], "These can"),
        (["solve", "s.yaml", "--out", "no/such/m.zip"], "cannot write"),
        (["solve", "s.yaml", "--out", "data/engel.csv"], "is an input"),
        (["predict", "s.yaml", "data/engel.csv"], "not a convexlearn model"),
        (["solve"], "Missing argument"),
    ],
)
def test_bad_input_exits_with_2_and_no_traceback(tmp_path, arguments, message):
    (tmp_path / "data").mkdir()
    shutil.copy(SPECS / "data" / "engel.csv", tmp_path / "data")
    shutil.copy(SPECS / "engel.yaml", tmp_path / "s.yaml")
    ran = run_cli(*arguments, cwd=tmp_path)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert message in ran.stderr and "Traceback" not in ran.stderr


def test_names_stay_text(write, tmp_path):
    data = write("d.csv", "[bold]é,\x1b[31m,y\n0,1,=SUM(A1)\n1,3,=SUM(A1)\n2,2,<b>\n3,1,<b>\n")
    spec = write(
        "s.yaml", "data: {train: d.csv}\noutputs: {target: y}\nloss: hinge\nregularizer: l2"
    )
    ran = run_cli("solve", spec, "--out", tmp_path / "m.zip")
    assert "[bold]é" in ran.stdout and "\\x1b[31m" in ran.stdout and "\x1b" not in ran.stdout
    run_cli("predict", tmp_path / "m.zip", data, "--out", tmp_path / "p.csv")
    assert (tmp_path / "p.csv").read_text().splitlines()[1].startswith("'=SUM(A1),")
    assert run_cli("explain", spec, env={**os.environ, "PYTHONIOENCODING": "ascii"}).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        (["--help"], {"numpy", "pydantic", "rich"}),
        (["solve", SPECS / "stackloss.yaml"], {"cvxpy", "numba", "pandas", "scipy", "pyarrow"}),
    ],
)
def test_small_commands_import_little(arguments, unused):
    ran = run_cli(*arguments, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert ran.returncode == 0 and "typer" in imported
    assert not imported & unused


def test_it_works_without_ecos():
    program = (
        "import sys; sys.modules['ecos'] = None; from convexlearn.cli.main import main; main()"
    )
    command = [sys.executable, "-c", program, "solve", SPECS / "engel.yaml", "--solver"]
    assert subprocess.run([*command, "scs"], capture_output=True).returncode == 0
    assert b"pip install ecos" in subprocess.run([*command, "ecos"], capture_output=True).stderr


@pytest.mark.parametrize(
    ("loss", "solver"),
    [("absolute", "interior_point"), ("logistic", "newton"), ("absolute", "clarabel")],
)
def test_ctrl_c_keeps_the_best_model_so_far(loss, solver):
    compiled = cl.compile({"loss": loss, "solve": {"solver": solver}}, *data_for(loss, n=500))
    seen = []

    def press_ctrl_c(progress):
        if progress.iteration == 2 and not seen:
            seen.append(progress)
            signal.raise_signal(signal.SIGINT)

    stopped, finished = solve_task(compiled._task, press_ctrl_c).result, compiled.solve().result
    assert (stopped.status, stopped.iterations) == ("limit", 2)
    assert "Interrupted" in stopped.warnings[0] and seen[-1].gap > 0
    assert stopped.lower_bound <= finished.objective < stopped.objective < 1.1 * finished.objective
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_in_the_shell_still_writes_the_model(write, tmp_path):
    X, y = data_for("absolute", n=20_000, p=30)
    header = ",".join([*(f"x{j}" for j in range(30)), "y"])
    np.savetxt(tmp_path / "d.csv", np.c_[X, y], "%.3f", ",", header=header, comments="")
    spec = write("s.yaml", "data: {train: d.csv}\noutputs: {target: y}\nloss: absolute")
    command = [
        sys.executable,
        "-m",
        "convexlearn",
        "solve",
        spec,
        "--solver",
        "highs",
        "--out",
        tmp_path / "m.zip",
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert any("highs" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=100)
    assert process.returncode == 4
    assert cl.load(tmp_path / "m.zip").result.status == "limit"


def test_ctrl_c_at_the_start_of_a_fit_raises():
    task = cl.compile({"loss": "absolute"}, *data_for("absolute"))._task
    with pytest.raises(KeyboardInterrupt):
        solve_task(task, lambda _: signal.raise_signal(signal.SIGINT), keep_after=3600)
