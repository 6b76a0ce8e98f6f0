"""The manual's new loss, added to a copy of the package, works with no other change."""

import shutil

import cvxpy as cp
import pytest

from tests.conftest import ROOT
from tests.support.manual_edits import STACKLOSS, copy_with_example, run_on_copy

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
    new_file = "losses/quantile_huber.py"
    changed = ["losses/__init__.py"] * 2
    copy_with_example(tmp_path, "architecture.md", "Adding a loss", new_file, changed)
    shutil.copytree(ROOT / "tests", tmp_path / "tests", ignore=shutil.ignore_patterns("fixtures"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    found = run_on_copy(tmp_path, USE)

    rows = STACKLOSS
    w, b, near = cp.Variable(3), cp.Variable(), cp.Variable(len(rows))
    far = rows[:, :3] @ w + b - rows[:, 3] - near
    cost = cp.sum_squares(near) / 4 + cp.sum(cp.maximum(-0.8 * far, 0.2 * far)) + cp.norm1(w)
    optimum = pytest.approx(cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL), rel=2e-6)
    assert found == {name: ["optimal", optimum] for name in found} and len(found) == 7
