"""The manual's new loss, added to a copy of the package, works with no other change."""

import json
import os
import re
import shutil
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest

from tests.conftest import ROOT, SPECS

USE = """
import json, sys
from pathlib import Path
import pytest
import convexlearn as cl
from convexlearn.spec.reference import pages
from convexlearn.spec.schema import json_schema

assert Path(cl.__file__).is_relative_to(Path.cwd())
spec = cl.Spec.from_yaml(
    "{loss: {type: quantile_huber, tau: 0.8, delta: 2}, regularizer: l1, outputs: {target: y}}"
)
assert spec.loss == cl.QuantileHuber(tau=0.8, delta=2)
assert "quantile_huber" in json.dumps(json_schema())
assert "quantile_huber" in pages(Path("specs"))["components.md"]
found = {}
for solver in ("auto", "interior_point", "newton", "clarabel", "scs", "osqp"):
    model = cl.solve(spec.to_dict() | {"solve": {"solver": solver}}, "rows.csv")
    found[solver] = model.result.status, model.result.objective
model.save("model.zip")
checked = cl.compile(spec, "rows.csv").verify("model.zip")
found["verified"] = checked.status, checked.objective
assert cl.solve({"loss": spec.loss, "regularizer": "l2", "kernel": "rbf", "outputs": spec.outputs},
    "rows.csv").result.status == "optimal"
Path("found.json").write_text(json.dumps(found))
sys.exit(pytest.main(["-q", "tests/functions/test_convex_analysis.py", "-k", "quantile_huber"]))
"""


def test_a_new_loss_is_one_file_and_its_registration(tmp_path):
    for folder in ("convexlearn", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("fixtures"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    manual = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    losses = tmp_path / "convexlearn" / "losses"
    (source,) = re.findall(r"```py\n(.*?)```", manual, re.S)
    (losses / "quantile_huber.py").write_text(source, encoding="utf-8")
    listed = (losses / "__init__.py").read_text(encoding="utf-8")
    for before, added in re.findall(r"```diff\n (.*\n)\+(.*\n)```", manual):
        listed = listed.replace(before, before + added)
    (losses / "__init__.py").write_text(listed, encoding="utf-8")
    rows = np.loadtxt(SPECS / "data" / "stackloss.csv", delimiter=",", skiprows=1)
    np.savetxt(tmp_path / "rows.csv", rows, delimiter=",", header="a,b,c,y", comments="")

    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    ended = subprocess.run(
        [sys.executable, "-c", USE], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr

    w, b, near = cp.Variable(3), cp.Variable(), cp.Variable(len(rows))
    far = rows[:, :3] @ w + b - rows[:, 3] - near
    cost = cp.sum_squares(near) / 4 + cp.sum(cp.maximum(-0.8 * far, 0.2 * far)) + cp.norm1(w)
    optimum = pytest.approx(cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL), rel=2e-6)
    found = json.loads((tmp_path / "found.json").read_text())
    assert found == {name: ["optimal", optimum] for name in found} and len(found) == 7
