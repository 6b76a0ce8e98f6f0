"""A fit leaves the process as it found it: its threads, warning filters and Ctrl-C."""

import subprocess
import sys
import textwrap
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convexlearn as cl
from convexlearn.quiet import ignoring_warnings
from tests.conftest import ROOT, installed

ROWS = """
import os, signal, threading, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import convexlearn as cl

signal.signal(signal.SIGINT, signal.default_int_handler)

def fit(solver, n, p, **solve):
    rng = np.random.default_rng(0)
    spec = {"loss": "absolute", "regularizer": "l1", "solve": {"solver": solver, **solve}}
    return cl.solve(spec, rng.normal(size=(n, p)), rng.normal(size=n))
"""
# These install a handler of their own while they run.
TAKE_CTRL_C = installed(["ecos", "osqp", "scs", "cvxpy:ECOS", "cvxpy:OSQP", "cvxpy:SCS"])


def printed_by(program):
    command = [sys.executable, "-c", ROWS + textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.skipif(sys.platform != "linux", reason="It forks, and counts threads in /proc.")
def test_no_pool_of_threads_outlives_a_fit_so_a_forked_child_can_fit():
    program = """
        import multiprocessing, cvxpy, scipy.linalg
        fit("clarabel", 10, 2)
        before = set(os.listdir("/proc/self/task"))
        # Large enough that Clarabel would factorise on its pool.
        large = "clarabel", 150, 120
        fit(*large)
        fit("cvxpy:CLARABEL", *large[1:])
        fit("highs", 30, 3)
        print(len(set(os.listdir("/proc/self/task")) - before))
        child = multiprocessing.get_context("fork").Process(target=fit, args=large)
        child.start()
        child.join(60)
        print(child.exitcode)
        child.kill()
    """
    assert printed_by(program) == ["0", "0"]


@pytest.mark.skipif(sys.platform == "win32", reason="Its solvers use console handlers.")
def test_ctrl_c_still_arrives_after_solves_that_overlap():
    program = f"""
        for solver in {TAKE_CTRL_C}:
            with ThreadPoolExecutor(2) as pool:
                # The first to start is the first to end.
                list(pool.map(lambda n: fit(solver, n, 3, tolerance=1e-2), [200, 300]))
            try:
                signal.raise_signal(signal.SIGINT)
                time.sleep(1)
                print(solver)
            except KeyboardInterrupt:
                print("arrived")
    """
    assert printed_by(program) == ["arrived"] * len(TAKE_CTRL_C)


@pytest.mark.skipif(sys.platform == "win32", reason="Its solvers use console handlers.")
def test_ctrl_c_that_a_solver_swallows_on_another_thread_reaches_the_main_one():
    program = """
        from convexlearn.solvers.conic.interrupts import lending_ctrl_c

        def swallow():
            with lending_ctrl_c() as loan:
                loan.was_interrupted = True

        try:
            threading.Timer(0.05, swallow).start()
            time.sleep(30)
        except KeyboardInterrupt:
            print("arrived")
    """
    assert printed_by(program) == ["arrived"]


def test_a_program_may_run_highs_on_its_own_number_of_threads_before_and_after():
    import highspy

    def run_own():
        highs = highspy.Highs()
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("threads", 2)
        highs.addVar(0, 1)
        return highs.run()

    try:
        for solver in ("highs", "cvxpy:HIGHS"):
            assert run_own() == highspy.HighsStatus.kOk
            spec = {"loss": "absolute", "solve": {"solver": solver}}
            assert cl.solve(spec, np.eye(4)[:, :2], np.arange(4.0)).result.status == "optimal"
        assert run_own() == highspy.HighsStatus.kOk
    finally:
        highspy.Highs.resetGlobalScheduler(True)


def test_cvxpy_on_two_threads_leaves_the_warning_filters_alone():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 3)), rng.normal(size=60)

    def fit(rows):
        spec = {"loss": "absolute", "solve": {"solver": "cvxpy:CLARABEL"}}
        return cl.solve(spec, X[:rows], y[:rows]).result.status

    fit(10)
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(fit, range(20, 60, 2))) == {"optimal"}
    assert warnings.filters == before


def test_ignoring_warnings_does_not_silence_another_thread():
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        with ignoring_warnings():
            warnings.warn("ours", stacklevel=1)
            other = threading.Thread(target=warnings.warn, args=["theirs"])
            other.start()
            other.join()
        warnings.warn("later", stacklevel=1)
    assert [str(each.message) for each in shown] == ["theirs", "later"]
