"""The benchmark harness: its scoring, its choice of runs, and its caps; never its speed."""

import json
import multiprocessing
import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import convexlearn as cl
from solvers_bench import cvxpy_models, runner
from solvers_bench.__main__ import main
from solvers_bench.chains import entries
from solvers_bench.contestants import (
    DECADES,
    LIBSVM,
    OURS,
    SOLVERS,
    SPECIALISTS,
    TARGET,
    Contestant,
    Fit,
    Task,
    UnableError,
)
from solvers_bench.evaluator import chain_accuracy, objective
from solvers_bench.kernel_problems import KERNEL_QUANTILE, svm_problems
from solvers_bench.matrix_problems import COMPLETION, MATRIX_PROBLEMS
from solvers_bench.measure import Job, Run, measure
from solvers_bench.problems import PROBLEMS
from solvers_bench.suites import standings
from solvers_bench.sweep import fastest_accurate, sweep

TINY = {problem.name: replace(problem, rows=600, columns=4) for problem in PROBLEMS}
PEERS = {each.name: each for each in SOLVERS if each.name != OURS}


def made_up(contestant, tolerance, seconds, *objectives, status="ok"):
    return Run("p", 1, contestant, tolerance, status, samples=(seconds,), objectives=objectives)


def measure_here(problem, contestant, tolerance=TARGET):
    return measure(Job(problem, contestant, tolerance), threads=1, clock=lambda timed: None)


@pytest.mark.parametrize("problem", TINY.values(), ids=TINY)
def test_evaluator_matches_cvxpy(problem):
    X, y = problem.generate(0)
    program, coef, intercept = cvxpy_models.build(problem.spec, X, y)
    value = program.solve(solver="CLARABEL")
    assert np.abs(coef.value).max() > 0.1
    assert objective(problem.spec, X, y, coef.value, intercept.value) == pytest.approx(value, 1e-7)


@pytest.mark.parametrize(("name", "peer"), [("absolute", "scs"), ("hinge+l2", "highs")])
def test_the_slack_form_serves_peers_that_pos_does_not(name, peer):
    problem = replace(TINY[name], rows=60)
    run = runner.run(Job(problem, PEERS[peer], 1e-5), runner.Limits(seconds=10))
    reference = measure_here(problem, PEERS["clarabel"])
    assert run.objectives == pytest.approx(reference.objectives, 1e-3)


def test_a_solver_without_the_cones_is_unable():
    assert measure_here(TINY["logistic+l2"], PEERS["osqp"]).status == "unable"


def test_the_fastest_accurate_run_counts():
    runs = [
        made_up("a", 1e-2, 1.0, 100.001),
        made_up("a", 1e-3, 3.0, 100.00005),
        made_up("a", 1e-4, 2.0, 100.00001),
        made_up("b", 1e-2, 0.1, 100.1),
        made_up(OURS, 1e-6, 0.5, 100.0),
        Run("p", 1, "c", 1e-2, "timeout"),
    ]
    assert fastest_accurate(runs[:3], runs) is runs[2]
    assert standings(runs) == {
        "a": "2 s",
        "b": "inaccurate (1.0e-03)",
        OURS: "500 ms",
        "c": "timeout",
        "best peer": "a",
        "best peer / ours": "4.00×",
    }


def test_a_run_must_be_accurate_on_every_data_set():
    runs = [made_up("a", 1e-2, 1.0, 5.0, 7.1), made_up("b", 1e-2, 2.0, 5.0, 7.0, 9.0)]
    assert fastest_accurate(runs, runs) is runs[1]


def test_we_count_only_when_certified():
    ours = replace(SOLVERS[0], call=lambda task: Fit(np.zeros(task.X.shape[1]), 0.0, "inaccurate"))
    run = measure_here(TINY["absolute"], ours)
    assert standings([run])[OURS] == "uncertified"


def test_the_sweep_stops_at_the_target_or_the_cap_and_tries_a_half_step():
    def execute(job):
        name, tolerance = job.contestant.name, job.tolerance
        if name == "slow" and tolerance < 0.05:
            return job.outcome("timeout")
        excess = {"exact": 0, "peer": tolerance / 500, "slow": 1}[name]
        return made_up(name, tolerance, 1 / tolerance, 1 + excess)

    def tolerances(name, ladders):
        entries = [Job(TINY["huber"], Contestant(n, print, t), TARGET) for n, t in ladders.items()]
        return [run.tolerance for run in sweep(entries, execute) if run.contestant == name]

    ladders = {"exact": (TARGET,), "peer": DECADES, "slow": DECADES}
    assert tolerances("peer", ladders) == pytest.approx([1, 0.1, 0.01, 1e-3, 1e-4, 10**-3.5])
    assert tolerances("slow", ladders) == pytest.approx([1, 0.1, 0.01, 10**-1.5])
    assert DECADES[-1] in tolerances("peer", {"peer": DECADES})


def sleeps(task):
    if len(task.y) == TINY["huber"].rows:
        time.sleep(600)


def hoards(task):
    if len(task.y) == TINY["huber"].rows:
        hoard = np.ones(50_000_000)
        time.sleep(600)
        del hoard


def dies(task):
    os._exit(9)


@pytest.mark.parametrize(
    ("call", "limits", "status"),
    [
        (sleeps, runner.Limits(seconds=0.2), "timeout"),
        (hoards, runner.Limits(gigabytes=0.3), "memory"),
        (dies, runner.Limits(), "crashed"),
    ],
)
def test_a_run_that_goes_wrong_is_stopped_and_kept(call, limits, status):
    others = multiprocessing.active_children()
    run = runner.run(Job(TINY["huber"], Contestant("peer", call), TARGET), limits)
    assert standings([run])["peer"] == status
    assert set(multiprocessing.active_children()) <= set(others)


def test_end_to_end(tmp_path, capsys, monkeypatch):
    peers = [replace(PEERS[name], tolerances=(1e-8,)) for name in ("clarabel", "ecos")]
    monkeypatch.setattr("solvers_bench.suites.SOLVERS", [SOLVERS[0], *peers])
    path = tmp_path / "speed.json"
    main(["speed", "--only", "huber", "--rows", "150", "--threads", "1", "--json", str(path)])
    assert "| huber |" in capsys.readouterr().out
    results = json.loads(path.read_text())
    assert results["conditions"]["Threads"] == "1"
    assert [(run["status"], run["peak_bytes"] > 0) for run in results["runs"]] == [("ok", True)] * 3
    assert results["table"][0]["best peer / ours"].endswith("×")


def test_an_unknown_name_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["speed", "--contestants", "clarabell"])
    assert "it has convexlearn, clarabel" in capsys.readouterr().err


@pytest.mark.parametrize("problem", [*MATRIX_PROBLEMS[1:], COMPLETION], ids=lambda p: p.name)
def test_everybody_is_given_the_same_problem_with_many_outputs(problem):
    X, y = replace(problem, rows=120, columns=6).generate(0)
    spec = {**problem.spec, "regularizer": [{**problem.spec["regularizer"][0], "strength": 2.0}]}
    proved = cl.solve(spec, X, y).result.objective
    entrants = [SOLVERS[0], *([PEERS["clarabel"], *SPECIALISTS] if "outputs" not in spec else [])]
    for contestant in entrants:
        with suppress(UnableError):
            found = contestant.call(Task(spec, X, y, 1e-8, 1))
            assert objective(spec, X, y, *found[:2]) == pytest.approx(proved, rel=1e-6)


@pytest.mark.parametrize(
    ("problem", "peer"), [(svm_problems(None)[0], LIBSVM), (KERNEL_QUANTILE, PEERS["clarabel"])]
)
def test_everybody_is_given_the_same_kernel_problem(problem, peer):
    X, y = replace(problem, rows=120).generate(0)
    proved = cl.solve(problem.spec, X, y).result.objective
    for contestant in (SOLVERS[0], peer):
        found = contestant.call(Task(problem.spec, X, y, 1e-8, 1))
        assert objective(problem.spec, X, y, *found[:2]) == pytest.approx(proved, rel=2e-6)


def test_predictions_are_compared_for_the_runs_that_count():
    ours, peer = made_up(OURS, 1e-6, 1.0, 5.0), made_up("a", 1e-3, 2.0, 5.0)
    row = standings([replace(ours, prediction=0.1), replace(peer, prediction=0.7)])
    assert row["its prediction / ours"] == "7.00×"


def test_accuracy_says_which_data_it_lacks(capsys):
    main(["accuracy", "--only", "crabs,sms"])
    table = capsys.readouterr().out
    assert (table.count("| optimal |"), table.count("needs sms_spam.csv.gz")) == (4, 2)


@pytest.mark.parametrize("loss", ["crf", "structured_hinge"])
def test_everybody_is_given_the_same_chains(loss):
    random, ends = np.random.default_rng(0), np.array([0, 3, 4, 9, 12, 20])
    X, y = np.column_stack([random.random((20, 5)) < 0.5, np.ones(20)]), np.arange(20) ** 2 % 7 % 3
    problem, (ours, peer, _) = entries(Path())[0]
    spec, groups = problem.spec | {"loss": {"type": loss}}, np.repeat(range(5), np.diff(ends))
    model = cl.solve(spec | {"solve": {"tolerance": 1e-7}}, X, y, groups=groups)
    for contestant in [ours, peer][: 1 + (loss == "crf")]:
        task = Task(spec, (X, ends), y, 1e-7, 1)
        coef = contestant.read(
            contestant.call(task._replace(prepared=contestant.prepare(task))).coef
        )
        assert objective(spec, (X, ends), y, coef, 0) == pytest.approx(model.result.objective, 1e-6)
    if loss == "crf":
        accuracy = model.result.metrics["train"]["accuracy"]
        assert chain_accuracy((X, ends), y, coef) == pytest.approx(accuracy)
