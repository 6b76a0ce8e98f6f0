"""The manual's new family, added to a copy of the package, works with no other change."""

import numpy as np
import pytest

from tests.support.manual_edits import STACKLOSS, copy_with_example, run_on_copy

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
refusals = []
for change in (
    {"loss": {"type": "squared", "reduction": "mean"}},
    {"features": {"standardize": True}},
    {"data": {"offset": "a"}},
    {"data": {"weight": "a"}},
    {"kernel": "rbf"},
    {"solve": {"engine": "dask"}},
):
    try:
        cl.solve(spec | change, "rows.csv")
    except cl.SpecError as error:
        refusals.append(str(error))
found = {
    "refusals": refusals,
    "solvers": [compiled.explain().solver, model.result.solver],
    "statuses": [each.result.status for each in (model, tuned, *path)],
    "verified": [compiled.verify(each).status for each in ("model.zip", model)],
    "objectives": [model.result.objective, compiled.to_cvxpy().solve("CLARABEL")],
    "predictions": cl.load("model.zip").predict("rows.csv").tolist(),
}
Path("found.json").write_text(json.dumps(found))
"""


def test_a_new_family_is_one_folder_its_registration_and_its_spec(tmp_path):
    changed = "spec/spec.py", "families/compiling.py"
    copy_with_example(tmp_path, "families.md", "An example", "families/marginal/family.py", changed)
    found = run_on_copy(tmp_path, USE)

    X, y = STACKLOSS[:, :3], STACKLOSS[:, 3]
    fits = [np.linalg.lstsq(np.append(x, 500**0.5)[:, None], np.append(y, 0)) for x in X.T]
    assert found["solvers"] == ["closed_form"] * 2
    assert found["statuses"] == ["optimal"] * 6
    assert found["verified"] == ["optimal", "inaccurate"]
    assert found["objectives"] == pytest.approx([sum(fit[1][0] for fit in fits) / 2] * 2)
    assert found["predictions"] == pytest.approx(X @ [fit[0][0] for fit in fits])
    *of_spec, of_dask = found["refusals"]
    assert ["It takes only" in message for message in of_spec] == [True] * 5
    assert "does not run on Dask" in of_dask
