"""The public functions: their examples, and what a plain fit imports."""

import doctest
import subprocess
import sys
from pathlib import Path

import pytest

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


@pytest.fixture(scope="module")
def modules():
    """The names of all the modules that a lasso has imported, in a process of its own."""
    run = subprocess.run([sys.executable, "-c", LASSO], capture_output=True, text=True, check=True)
    return set(run.stdout.split())


def test_a_plain_fit_imports_nothing_that_it_does_not_use(modules):
    unused = ["checkpoints", "cli", "explain", "export", "progress.display", "report", "tuning"]
    assert "convexlearn.pipeline" in modules
    assert not modules & {"rich", *(f"convexlearn.{name}" for name in unused)}


def test_a_lasso_imports_under_220_modules_of_the_package(modules):
    ours = sorted(name for name in modules if name.partition(".")[0] == "convexlearn")
    assert len(ours) < 220, "\n".join(ours)


def test_a_lasso_imports_no_other_family(modules):
    folder = Path(api.__file__).parent / "families"
    families = {path.parent.name for path in folder.glob("*/__init__.py")}
    assert {"linear", "kernel", "latent"} <= families
    assert {name for name in families if f"convexlearn.families.{name}" in modules} == {"linear"}
