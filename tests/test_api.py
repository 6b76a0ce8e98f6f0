"""The public functions: their examples, and what a plain fit imports."""

import doctest
import subprocess
import sys

from convexlearn import api

LASSO = """
import sys
import convexlearn as cl
cl.solve({"loss": "squared", "regularizer": "l1"}, [[0], [1], [2], [3]], [1, 3, 5, 7])
print(*sys.modules)
"""


def test_the_examples_in_docstrings_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(api)
    assert failed == 0 and attempted > 0


def test_a_plain_fit_imports_nothing_that_it_does_not_use():
    run = subprocess.run([sys.executable, "-c", LASSO], capture_output=True, text=True, check=True)
    modules = set(run.stdout.split())
    unused = ["checkpoints", "cli", "explain", "export", "progress.display", "report", "tuning"]
    assert "convexlearn.pipeline" in modules
    assert not modules & {"rich", *(f"convexlearn.{name}" for name in unused)}
