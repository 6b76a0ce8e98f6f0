"""The benchmark harness: its choice of runs, its caps, journal and reports; never its speed."""

import json
import math
import multiprocessing
import os
import pickle
import signal
import time
import warnings
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from solvers_bench.harness import plots
from solvers_bench.harness.benchmark_run import BenchmarkRun, ProblemResult, Settings
from solvers_bench.harness.journal import Journal
from solvers_bench.harness.rankings import rankings
from solvers_bench.harness.repeat_timings import repeat_timings
from solvers_bench.harness.report import escaped
from solvers_bench.harness.runner import Limits, Runner
from solvers_bench.harness.runs import Job, Run
from solvers_bench.harness.stopwatch import Overdue, Stopwatch
from solvers_bench.harness.sweep import fastest_accurate, sweep
from solvers_bench.methods import our_methods
from solvers_bench.methods.base import Fit, Library, Method, tolerance_grid
from solvers_bench.methods.r_session import RSession, r_versions
from solvers_bench.problems.base import Problem, make_spec
from solvers_bench.problems.catalogue import FULL, HELD_OUT, QUICK
from solvers_bench.problems.tasks import pose
from solvers_bench.suites.comparison import compare
from solvers_bench.suites.side_by_side import columns

TINY = Problem("tiny", make_spec("squared"), rows=30, columns=2)
NUMPY = Library("numpy", ())
PNG = b"\x89PNG"


def made_up(name, tolerance, seconds, *objectives, status="ok", group="specialists", **keys):
    route = "newton" if group in ("auto", "routes") else ""
    keys |= {"samples": (seconds,), "objectives": objectives, "group": group, "route": route}
    return Run("p", 1, name, tolerance, status, **keys)


def test_the_fastest_accurate_run_counts():
    runs = [
        made_up("a", 1e-2, 1.0, 100.001),
        made_up("a", 1e-3, 3.0, 100.00005),
        made_up("a", 1e-4, 2.0, 100.00001, prediction=0.7),
        made_up("b", 1e-2, 0.1, 100.1),
        made_up("convexlearn", 1e-6, 0.5, 100.0, prediction=0.1),
        Run("p", 1, "c", 1e-2, "timeout"),
    ]
    assert columns(runs) == {
        "a": "2 s",
        "b": "inaccurate (1.0e-03)",
        "convexlearn": "500 ms",
        "c": "timeout",
        "best peer": "a",
        "best peer / ours": "4.00×",
        "our prediction": "100 ms",
        "its prediction / ours": "7.00×",
    }


def test_leaders_are_timed_again_in_turns_and_those_times_count():
    swept = [
        made_up("auto", 1e-6, 0.3, 1.0, group="auto"),
        made_up("lucky", 1e-4, 0.1, 1.0),
        made_up("lucky", 1e-6, 0.5, 1.0),
        made_up("close", 1e-5, 0.14, 1.0),
        made_up("far", 1e-5, 0.9, 1.0),
    ]
    truth, asked = {"auto": 0.2, "lucky": 0.4, "close": 0.25}, []

    def execute(job):
        asked.append((name := job.method.name, job.tolerance))
        group = "auto" if name == "auto" else "specialists"
        return made_up(name, job.tolerance, truth[name], 1.0, group=group, heat=job.heat)

    jobs = [Job(TINY, Method(run.contestant, None, NUMPY), 1e-6) for run in swept]
    again = repeat_timings(jobs, execute, swept, [])
    assert asked == [("lucky", 1e-4), ("close", 1e-5), ("auto", 1e-6)] * 3
    times = {name: each.run.seconds for name, each in rankings(swept + again).items()}
    assert times == truth | {"far": 0.9}
    assert repeat_timings(jobs, execute, swept, again[:-1]) == again and len(asked) == 10


def test_a_run_must_be_accurate_on_every_data_set_or_point():
    runs = [made_up("a", 1e-2, 1.0, 5.0, 7.1), made_up("b", 1e-2, 2.0, 5.0, 7.0, 9.0)]
    assert fastest_accurate(runs, runs) is runs[1]


# For a tolerance, each one's seconds and relative error.
BEHAVIOURS = {
    "auto": lambda t: (1.0, 0.0),
    "peer": lambda t: (1 - math.log10(t), t / 500),
    "exact": lambda t: (1 - math.log10(t), 0.0),
    "slow": lambda t: (3 / t, 1.0),
}


def swept(*names, done=(), race=None, start=0):
    """The runs, and the jobs that were carried out."""
    jobs = []

    def execute(job):
        jobs.append(job)
        seconds, excess = BEHAVIOURS[job.method.name](job.tolerance)
        if seconds > job.allowance(1000):
            return job.overdue(1000)
        method = job.method
        return made_up(method.name, job.tolerance, seconds, 1 + excess, group=method.group)

    ours = Method("auto", print, NUMPY, group="auto")
    peer = Method("", print, NUMPY, tolerances=tolerance_grid(0, 10), start=start)
    entries = [Job(TINY, ours if n == "auto" else replace(peer, name=n), 1e-6) for n in names]
    return sweep(entries, execute, done, race), jobs


@pytest.mark.parametrize("start", [0, 6, 12])
def test_the_sweep_finds_the_loosest_accurate_tolerance_in_few_runs(start):
    runs, jobs = swept("auto", "peer", start=start)
    assert rankings(runs)["peer"].run.tolerance == pytest.approx(10**-3.5)
    assert len(jobs) <= 8


def test_one_who_is_alone_goes_on_to_its_tightest_tolerance():
    assert min(run.tolerance for run in swept("peer")[0]) == pytest.approx(1e-10)


def test_a_race_stops_only_those_who_cannot_be_the_fastest_of_their_group():
    free, raced = (rankings(swept("auto", "exact", "slow", race=r)[0]) for r in (None, 2))
    assert (str(free["slow"]), str(raced["slow"]), raced["slow"].run.cap) == (
        "timeout",
        "outpaced",
        2,
    )
    assert raced["exact"] == free["exact"]
    # Ours sets no pace for a peer.
    assert rankings(swept("auto", "peer", race=2)[0])["peer"].counts


def test_an_outpaced_run_is_made_again_when_its_pacemaker_has_gone():
    runs, _ = swept("auto", "exact", "peer", race=2)
    assert not rankings(runs)["peer"].counts
    kept = [run for run in runs if run.contestant != "exact"]
    assert rankings(swept("auto", "peer", done=kept, race=2)[0])["peer"].counts


def test_a_sweep_goes_on_from_wherever_it_was_interrupted():
    names = "auto", "peer", "slow"
    whole, _ = swept(*names, race=2)
    for count in range(len(whole) + 1):
        runs, jobs = swept(*names, done=whole[:count], race=2)
        assert (runs, len(jobs)) == (whole, len(whole) - count)


def test_the_journal_survives_a_torn_line(tmp_path):
    path = tmp_path / "new" / "journal.jsonl"
    first, second, third = (made_up("a", t, 1.0, 2.0) for t in (1, 0.1, 0.01))
    for run in (first, second):
        Journal(path).add("key", run)
    path.write_bytes(b"[1]\n\xff\n" + path.read_bytes()[:-20])
    Journal(path).add("key", third)
    assert Journal(path).runs(["key", "other"]) == [first, third]
    Journal(path).strike("key")
    assert Journal(path).runs(["key"]) == []


def least_squares(task):
    found = np.linalg.lstsq(np.column_stack([task.X, np.ones(len(task.y))]), task.y)[0]
    return Fit(found[:-1], found[-1])


def doubts(task):
    warnings.warn("not there yet", type("ConvergenceWarning", (UserWarning,), {}), stacklevel=1)
    return least_squares(task)


def sleeps(task):
    time.sleep(600)


def is_deaf(task):
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    time.sleep(600)


def hoards(task):
    hoard = np.ones(60_000_000)
    time.sleep(600)
    del hoard


def dies(task):
    os._exit(9)


def raises(task):
    raise ValueError("no")


def run_calls(calls, problem=TINY, library=NUMPY, **keys):
    """The contest, and the runs that were made for it."""
    made = []
    methods = [Method(call.__name__, call, library) for call in calls]
    with closing(BenchmarkRun(Settings(progress=made.append, **keys))) as benchmark:
        return benchmark.run_problem(problem, methods), made


def test_runs_that_go_wrong_are_stopped_and_kept():
    others = multiprocessing.active_children()
    calls = sleeps, is_deaf, dies, raises, doubts, least_squares
    found = rankings(run_calls(calls, limits=Limits(1, seconds=0.2))[0].runs)
    statuses = [each.run.status for each in found.values()]
    assert statuses == ["timeout", "timeout", "crashed", "failed", "ok", "ok"]
    assert [found[name].run.claims_success for name in ("doubts", "least_squares")] == [False, True]
    good = found["least_squares"].run
    assert len(good.samples) >= 3 and good.peak_bytes > 0 and good.first_seconds > 0
    assert set(multiprocessing.active_children()) <= set(others)


def test_memory_is_capped():
    assert run_calls([hoards], limits=Limits(gigabytes=0.4))[0].runs[0].status == "memory"


def test_we_count_only_when_certified():
    ours = Method("convexlearn", least_squares, NUMPY, required_claim="optimal")
    with closing(BenchmarkRun(Settings())) as benchmark:
        assert columns(benchmark.run_problem(TINY, [ours]).runs)["convexlearn"] == "uncertified"


def test_compiling_is_kept_out_of_the_time():
    import numba

    told = []
    watch = Stopwatch(told.append)
    watch.follow_numba()
    value, timing = watch.time(lambda: numba.njit(lambda x: x + 1)(1), 100)
    assert value == 2 and timing.compiling > 0
    assert told[:2] == [100, None] and told[-1] is None
    with pytest.raises(Overdue):
        watch.time(lambda: time.sleep(600), 0.01)


def test_the_journal_is_used_only_for_the_same_conditions(tmp_path):
    calls = least_squares, doubts
    first, made = run_calls(calls, out=tmp_path)
    assert len(made) == 2
    assert run_calls(calls, out=tmp_path) == (first, [])
    again, made = run_calls(calls, out=tmp_path, redo=["doubts"])
    assert [run.contestant for run in made] == ["doubts"]
    assert len({run.sitting for run in again.runs}) == 2
    assert len(run_calls(calls[:1], out=tmp_path, limits=Limits(seconds=7))[1]) == 1
    assert len(run_calls(calls[:1], replace(TINY, columns=3), out=tmp_path)[1]) == 1


def test_a_missing_peer_is_reported_and_not_charged():
    found, _ = run_calls([least_squares], library=Library("no-such-peer", ("no_such_peer",)))
    report = compare("", [found], 10)
    assert report.table[0]["fastest specialist"] == "missing no-such-peer"
    assert "specialists" not in report.figures


def test_without_r_its_peers_are_missing(monkeypatch, request):
    request.addfinalizer(r_versions.cache_clear)
    r_versions.cache_clear()
    monkeypatch.setenv("PATH", "")
    found, _ = run_calls([least_squares], library=Library("r-glmnet", ()))
    assert compare("", [found], 10).table[0]["fastest specialist"] == "missing r-glmnet"


R = RSession("")


def give_r_the_targets(task):
    R.assign("y", task.y)


def is_endless_in_r_when_loose(task):
    R.seconds("Sys.sleep(600)" if task.tolerance > 1e-3 else "NULL")
    return least_squares(task._replace(y=R.values("y")))._replace(seconds=1 / 1024)


def test_r_keeps_its_own_time_and_gets_its_data_again_after_a_timeout(tmp_path):
    if not r_versions():
        pytest.skip("R is not installed")
    method = Method(
        "r", is_endless_in_r_when_loose, Library("r-base", ()), prepare=give_r_the_targets
    )
    data = tmp_path / "tasks"
    data.write_bytes(pickle.dumps([pose(TINY)]))
    with closing(Runner(Limits(1, seconds=0.5))) as runner:
        late, good = (runner.run(Job(TINY, method, each), data) for each in (0.1, 1e-6))
    assert (late.status, good.status, set(good.samples)) == ("timeout", "ok", {1 / 1024})


def two_results():
    ours = made_up("auto", 1e-6, 0.5, 1.0, group="auto", detail="optimal")
    first = [
        ours,
        made_up("newton", 1e-6, 0.25, 1.0, group="routes"),
        made_up("peer", 1e-3, 0.1, 1.01, detail="converged"),
        made_up("peer", 1e-4, 0.2, 1.00001, detail="converged"),
        made_up("peer", 1e-5, 1.0, 1.0, detail="warned"),
        Run("p", 1, "cvxpy-scs", 0.1, "timeout", group="cvxpy"),
        Run("p", 1, "cvxpy-osqp", 0.1, "unable", group="cvxpy"),
    ]
    second = [
        ours,
        made_up("newton", 1e-6, 0.4, 1.0, group="routes"),
        made_up("peer", 1e-4, 4.0, 1.0),
        made_up("cvxpy-scs", 1e-4, 2.5, 1.0, group="cvxpy"),
    ]
    return [ProblemResult(replace(TINY, name="a|$\\x$"), first), ProblemResult(TINY, second)]


def test_failures_are_charged_and_claims_are_checked():
    report = compare("", two_results(), limit=10)
    assert [row["CVXPY / auto"] for row in report.table] == ["≥ 20×", "5.00×"]
    assert report.table[0]["CVXPY's best"] == "failed, charged 10 s"
    cvxpy, specialists, _, routes, _ = report.summary
    assert "mean of ≥ 10× over 2" in cvxpy and "Over the 1 with no charge, 5.00×" in cvxpy
    assert "mean of 4.00× over 2 problems; at worst 2.00×" in specialists
    assert "on 1 of 2 problems (50%)" in routes
    assert "| peer | 2 | 50% |" in report.markdown({})
    figures = json.loads(report.json({}))["figures"]
    assert figures["specialists"]["geometric_mean"]["value"] == pytest.approx(4)


def test_the_summary_sets_apart_quick_fits_and_each_rival():
    def result(name, rival, **seconds):
        runs = [made_up(peer, 1e-6, each, 1.0, library=peer) for peer, each in seconds.items()]
        runs.append(made_up("auto", 1e-6, 0.01, 1.0, group="auto"))
        return ProblemResult(replace(TINY, name=name, rival=rival), runs)

    results = [
        result("quick", "usual", usual=0.02, fastest=0.001),
        result("slow", "usual", usual=0.08, fastest=0.009),
        result("slower", "", usual=0.1),
    ]
    everywhere, substantial, rival = compare("", results, limit=10).summary
    assert "over 3 problems; at worst 0.10×, on quick" in everywhere
    assert "over 5 ms: a geometric mean of 3.00× over 2 problems; at worst 0.90×" in substantial
    assert rival.startswith("usual / `auto`") and "4.00× over 2 problems; at worst 2.00×" in rival


def test_our_own_failure_is_charged_too():
    runs = [made_up("auto", 1e-6, 0.1, 1.0, status="uncertified", group="auto")]
    runs += [made_up("peer", 1e-3, 2.0, 1.0), made_up("newton", 1e-6, 9.0, 1.0, group="routes")]
    report = compare("", [ProblemResult(TINY, runs)], limit=10)
    assert (report.table[0]["auto"], report.table[0]["specialist / auto"]) == (
        "uncertified, charged",
        "≤ 0.20×",
    )
    assert report.figures["auto_near_best_route"] == 0


def test_outside_text_is_escaped():
    assert escaped("a|b <i> *c* d_e _f\x1b\n") == r"a\|b \<i\> \*c\* d_e \_f\\x1b\\n"


def test_plots_are_drawn(tmp_path):
    results = two_results()
    for name, draw in compare("", results, 10).plots.items():
        draw(tmp_path / name)
    run = made_up("auto", 1e-6, 0.5, 1.0, peak_bytes=10**8)
    series = {"p": [ProblemResult(TINY, [run], data_bytes=size) for size in (10**6, 10**7)]}
    plots.scaling(series, tmp_path / "scaling.png")
    assert [path.read_bytes()[:4] for path in tmp_path.iterdir()] == [PNG] * 3


def test_the_suites_cover_every_family_and_share_no_name():
    names = [problem.name for problem in (*FULL, *QUICK, *HELD_OUT)]
    assert len(names) == len(set(names)) and len(FULL) >= 20
    families = {"LP", "QP", "SOCP", "SDP", "EXP", "kernel", "structured"}
    assert {problem.family for problem in FULL} == families


def test_our_routes_come_from_the_registry():
    from convexlearn.solvers.registry import SOLVERS

    assert {each.name for each in our_methods()} >= {"auto", "smo", "lbfgs", *SOLVERS}
