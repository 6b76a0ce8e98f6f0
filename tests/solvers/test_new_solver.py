"""The manual's new solver, added to a copy of the package, works with no other change."""

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from tests.support.manual_edits import STACKLOSS, copy_with_example, run_on_copy

USE = """
import json
from pathlib import Path
import convexlearn as cl

ridge = {"regularizer": "l2", "loss": "squared", "intercept": False, "outputs": {"target": "y"}}
named = ridge | {"solve": {"solver": "bfgs"}}
kernel = {"kernel": {"type": "rbf", "gamma": 0.01}}
models = [cl.solve(spec, "rows.csv") for spec in (named, named | kernel)]
found = {
    "results": [[model.result.solver, model.result.status] for model in models],
    "predictions": [model.predict("rows.csv").tolist() for model in models],
    "explained": str(cl.compile(ridge | {"regularizer": "l1"}, "rows.csv").explain()),
}
Path("found.json").write_text(json.dumps(found))
"""


def test_a_new_solver_is_one_file_and_its_registration(tmp_path):
    new_file = "solvers/native/bfgs.py"
    changed = ["solvers/registry.py"]
    copy_with_example(tmp_path, "architecture.md", "Adding a solver", new_file, changed)
    found = run_on_copy(tmp_path, USE)

    X, y = STACKLOSS[:, :3], STACKLOSS[:, 3]
    peers = KernelRidge(alpha=1), KernelRidge(alpha=1, kernel="rbf", gamma=0.01)
    expected = np.array([peer.fit(X, y).predict(X) for peer in peers])
    assert found["results"] == [["bfgs", "optimal"]] * 2
    assert found["predictions"] == pytest.approx(expected, rel=1e-3)
    assert "bfgs `regularizer[0]` is not smooth" in " ".join(found["explained"].split())
