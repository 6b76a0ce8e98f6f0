"""Solvers are loaded by name, and the reserves only once they are needed."""

import subprocess
import sys

import numpy as np
import pytest

import convexlearn as cl
from convexlearn.solvers.native.coordinate.descent import CoordinateDescent
from convexlearn.solvers.registry import SOLVERS

LASSO = {"loss": "squared", "regularizer": {"type": "l1", "strength": 1}}


def test_each_solver_is_registered_under_its_own_name():
    assert [solver.name for solver in SOLVERS.values()] == list(SOLVERS)


def test_a_lasso_imports_no_solver_but_its_own():
    program = (
        "import sys, numpy as np, convexlearn as cl\n"
        "X = np.random.default_rng(0).normal(size=(50, 5))\n"
        f"cl.solve({LASSO}, X, X[:, 0])\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    prefixes = "convexlearn.solvers.native.", "convexlearn.solvers.conic."
    assert {name.split(".")[3] for name in loaded if name.startswith(prefixes)} == {"coordinate"}


def test_a_reserve_takes_over_when_the_first_route_fails(monkeypatch):
    X = np.random.default_rng(0).normal(size=(50, 5))
    usual = cl.solve(LASSO, X, X[:, 0]).result
    monkeypatch.setattr(CoordinateDescent, "solutions", lambda *_: iter(()))
    rescued = cl.solve(LASSO, X, X[:, 0]).result
    assert (usual.solver, rescued.solver) == ("coordinate_descent", "interior_point")
    assert rescued.objective == pytest.approx(usual.objective)
