"""The manual's new family, added to a copy of the package, works with no other change."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.conftest import ROOT, SPECS

USE = """
import json
from pathlib import Path
import convexlearn as cl

assert Path(cl.__file__).is_relative_to(Path.cwd())
spec = {
    "marginal": True,
    "intercept": False,
    "loss": "squared",
    "regularizer": {"type": "l2", "strength": 500},
    "outputs": {"target": "y"},
}
compiled = cl.compile(spec, "rows.csv")
model = compiled.solve(report="report.html")
model.save("model.zip")
path = compiled.path(count=4)
tuned = cl.solve({**spec, "regularizer": {"type": "l2", "strength": "auto"}}, "rows.csv")
model.coef = 2 * model.coef
found = {
    "solvers": [compiled.explain().solver, model.result.solver],
    "statuses": [each.result.status for each in (model, tuned, *path)],
    "verified": [compiled.verify(each).status for each in ("model.zip", model)],
    "objectives": [model.result.objective, compiled.to_cvxpy().solve("CLARABEL")],
    "predictions": cl.load("model.zip").predict("rows.csv").tolist(),
}
Path("found.json").write_text(json.dumps(found))
"""


def test_a_new_family_is_one_folder_its_registration_and_its_spec(tmp_path):
    package = shutil.copytree(ROOT / "convexlearn", tmp_path / "convexlearn")
    manual = (ROOT / "docs" / "families.md").read_text(encoding="utf-8")
    (source,) = re.findall(r"```py\n(.*?)```", manual, re.S)
    (package / "families" / "marginal").mkdir()
    (package / "families" / "marginal" / "__init__.py").touch()
    (package / "families" / "marginal" / "family.py").write_text(source, encoding="utf-8")
    changes = re.findall(r"```diff\n (.*\n)\+(.*\n)```", manual)
    touched = ("spec/spec.py", "families/compiling.py")
    for name, (before, added) in zip(touched, changes, strict=True):
        text = (package / name).read_text(encoding="utf-8")
        (package / name).write_text(text.replace(before, before + added), encoding="utf-8")
    rows = np.loadtxt(SPECS / "data" / "stackloss.csv", delimiter=",", skiprows=1)
    np.savetxt(tmp_path / "rows.csv", rows, delimiter=",", header="a,b,c,y", comments="")

    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    ended = subprocess.run(
        [sys.executable, "-c", USE], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr

    X, y = rows[:, :3], rows[:, 3]
    fits = [np.linalg.lstsq(np.append(x, 500**0.5)[:, None], np.append(y, 0)) for x in X.T]
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["solvers"] == ["closed_form"] * 2
    assert found["statuses"] == ["optimal"] * 6
    assert found["verified"] == ["optimal", "inaccurate"]
    assert found["objectives"] == pytest.approx([sum(fit[1][0] for fit in fits) / 2] * 2)
    assert found["predictions"] == pytest.approx(X @ [fit[0][0] for fit in fits])
