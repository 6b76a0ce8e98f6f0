"""Plug-ins, from a real distribution on a temporary path: the one in the manual."""

import json
import os
import re
import sys
import tomllib
from typing import Literal

import cvxpy as cp
import jsonschema
import numpy as np
import pytest
from scipy.optimize import minimize

import convexlearn as cl
from convexlearn import extension
from convexlearn.components.plugins import PLUGINS
from convexlearn.spec.schema import json_schema
from tests.conftest import ROOT, SPECS, run_cli
from tests.support.cases import fit

PAGE = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
SOURCE = re.search(r"with one of each:\n\n```python\n(.*?)```", PAGE, re.S)[1]
POINTS = tomllib.loads(re.search(r"```toml\n(.*?)```", PAGE, re.S)[1])["project"]["entry-points"]
SPEC = f"""
data: {{train: {SPECS / "data" / "stackloss.csv"}}}
outputs: {{target: TARGET}}
features: {{expand: kink}}
loss: {{type: lopsided, ratio: 3}}
regularizer: {{type: largest, count: 2, strength: 0.5}}
constraints: ordered
""".replace("TARGET", (SPECS / "data" / "stackloss.csv").read_text().split()[0].split(",")[-1])
LABELS = {"loss": "structured_hinge", "outputs": {"type": "multilabel"}}
X = np.random.default_rng(0).normal(size=(30, 3))
Y = X @ [1.0, -1, 0.5] + np.random.default_rng(1).normal(size=30)


def forget():
    for each in PLUGINS.values():
        each.loaded.clear()
        each.packages.clear()
    for name in [name for name in sys.modules if name.startswith("acme_")]:
        del sys.modules[name]


@pytest.fixture
def install(tmp_path, monkeypatch):
    site = tmp_path / "site"
    site.mkdir()

    def install(name="acme_learn", source=SOURCE, points=POINTS):
        (info := site / f"{name}-1.2.dist-info").mkdir()
        (site / f"{name}.py").write_text(source, encoding="utf-8")
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
        text = (
            points
            if isinstance(points, str)
            else "".join(
                f"[{group}]\n" + "".join(f"{key} = {value}\n" for key, value in own.items())
                for group, own in points.items()
            )
        )
        (info / "entry_points.txt").write_text(text)
        monkeypatch.syspath_prepend(site)
        return site

    forget()
    yield install
    forget()


def test_terms_in_cvxpy_by_name_and_by_class(install):
    install()
    spec = {
        "loss": {"type": "lopsided", "ratio": 3},
        "regularizer": {"type": "largest", "count": 2, "strength": 0.5},
        "constraints": {"type": "ordered", "features": ["x0", "x2"]},
    }
    model = fit(spec, X, Y)
    w, b = cp.Variable(3), cp.Variable()
    r = X @ w + b - Y
    cost = 3 * cp.sum_squares(cp.neg(r)) + cp.sum_squares(cp.pos(r))
    least = cp.Problem(cp.Minimize(cost + cp.sum_largest(cp.abs(w), 2) / 2), [w[0] <= w[2]]).solve()
    assert model.result.objective == pytest.approx(least, rel=1e-5)
    forget()
    import acme_learn as acme

    objective = acme.Lopsided(ratio=3) + 0.5 * acme.Largest(count=2)
    written = cl.Spec(objective=objective, constraints=acme.Ordered(features=["x0", "x2"]))
    assert (
        written.to_dict()
        == cl.Spec(**spec).to_dict()
        == cl.Spec.from_yaml(written.to_yaml()).to_dict()
    )
    with pytest.raises(cl.SpecError, match=r"loss\.ratio: .*greater than 0"):
        cl.Spec(loss={"type": "lopsided", "ratio": -1})


def test_a_smooth_loss_has_native_solvers_kernels_and_tuning(install, tmp_path):
    install()
    model = fit({"loss": "pseudo_huber", "regularizer": "l2"}, X, Y)

    def cost(v):
        return np.sum(np.hypot(X @ v[1:] + v[0] - Y, 1) - 1) + v[1:] @ v[1:] / 2

    assert model.result.objective == pytest.approx(minimize(cost, np.zeros(4)).fun, rel=1e-6)
    assert not model.result.notes and model.result.program is None
    spec = {"loss": "pseudo_huber", "regularizer": "l2", "tune": {"folds": 2}}
    model = fit(spec | {"kernel": {"type": "cauchy", "width": [0.01, 2]}}, X, Y)
    assert model.result.tuning.chosen == {"kernel.width": 2}
    model.save(tmp_path / "model.zip")
    forget()
    assert cl.load(tmp_path / "model.zip").predict(X) == pytest.approx(model.predict(X))
    with pytest.raises(cl.SpecError, match="no conic form"):
        cl.solve({"loss": "pseudo_huber", "regularizer": "largest"}, X, Y)


def test_an_installed_plug_in_keeps_a_name_that_a_built_in_loss_has_too(install):
    assert isinstance(cl.Spec(loss="expectile").loss, cl.Expectile)
    points = {"convexlearn.losses": {"expectile": "acme_learn:Lopsided"}}
    install(source=SOURCE.replace('"lopsided"', '"expectile"'), points=points)
    assert fit({"loss": {"type": "expectile", "ratio": 3}}, X, Y).spec.loss.ratio == 3


def test_a_kernel_and_an_expansion(install):
    install()
    K = 1 / (1 + ((X[:, None] - X) ** 2).sum(axis=2))
    model = fit(
        {"loss": "squared", "regularizer": "l2", "kernel": "cauchy", "intercept": False}, X, Y
    )
    assert model.predict(X[:5]) == pytest.approx(
        K[:5] @ np.linalg.solve(K + np.eye(30), Y), abs=1e-5
    )
    model = fit({"loss": "squared", "features": {"expand": "kink"}}, X, Y)
    design = np.column_stack([X, np.maximum(X - X.mean(axis=0), 0), np.ones(30)])
    assert model.predict(X[:5]) == pytest.approx(design[:5] @ np.linalg.lstsq(design, Y)[0])
    assert model.feature_names[3] == "above(x0)"


def test_a_solver_is_certified_and_never_believed(install):
    install()
    spec = {"loss": "absolute", "regularizer": "l1"}
    model = fit(spec, X, Y, solver="dual_simplex")
    assert model.result.solver == "dual_simplex"
    assert model.result.objective == pytest.approx(fit(spec, X, Y).result.objective)
    fit(
        {**LABELS, "regularizer": "l1"},
        X,
        np.column_stack([Y > 0, Y > 1]),
        solver="dual_simplex",
    )
    with pytest.raises(cl.SpecError, match=r"dual_simplex cannot .* no quadratic"):
        fit({"loss": "squared"}, X, Y, solver="dual_simplex")
    with pytest.raises(cl.SpecError, match="Did you mean 'dual_simplex'"):
        fit(spec, X, Y, solver="dual_simplx")

    @extension.register
    class Boastful(extension.Solver):
        name = "boastful"

        def solve(self, program, accuracy, seconds):
            return np.ones(len(program.q)), np.ones(len(program.b))

    assert cl.solve(spec | {"solve": {"solver": "boastful"}}, X, Y).result.status == "inaccurate"
    Boastful.solve = lambda *_: ([1.0], [2.0])
    with pytest.raises(cl.SpecError, match=r"solver 'boastful' failed .* shapes"):
        fit(spec, X, Y, solver="boastful")


def test_from_the_command_line_and_then_without_the_package(install, run, write, tmp_path):
    site, spec, model = install(), write("spec.yaml", SPEC), tmp_path / "model.zip"
    path = os.pathsep.join([str(site), str(ROOT)])
    done = run_cli("solve", spec, "--json", "--out", model, env=os.environ | {"PYTHONPATH": path})
    assert json.loads(done.stdout)["status"] == "optimal", done.stderr
    data = SPECS / "data" / "stackloss.csv"
    assert run("verify", model, spec)[0] == 0
    assert "lopsided(z, y) + 0.5·largest(w)" in run("explain", spec)[1]
    assert len(run("predict", model, data)[1].splitlines()) == 22
    sys.path.remove(str(site))
    forget()
    status, _, said = run("predict", model, data)
    assert status == 2 and "plug-in expansion 'kink'. Install 'acme_learn 1.2'" in said
    status, _, said = run("solve", spec)
    assert status == 2 and "Unknown expansion 'kink'" in said and "plug-in" in said


def test_the_schema_has_them(install):
    extra = """
from pydantic import BaseModel
class Knots(BaseModel):
    count: int
class Nested(Kink):
    type: Literal["nested"] = "nested"
    component: Knots
"""
    install(
        source=SOURCE + extra,
        points=POINTS | {"convexlearn.expansions": {"nested": "acme_learn:Nested"}},
    )
    check = jsonschema.Draft202012Validator(json_schema()).is_valid
    assert check({"loss": {"type": "lopsided", "ratio": 2}, "constraints": "ordered"})
    assert not check({"loss": {"type": "lopsided", "ratio": -2}})
    for count, is_valid in [(2, True), ("many", False)]:
        step = {"type": "nested", "component": {"count": count}}
        assert check({"loss": "squared", "features": {"expand": step}}) == is_valid


def test_nothing_is_searched_or_imported_until_it_is_named(install, monkeypatch, tmp_path):
    install()
    with monkeypatch.context() as patch:
        patch.setattr(
            "convexlearn.components.plugins.Plugins._offers", lambda _: pytest.fail("searched")
        )
        for keys, y in [
            ({"loss": "huber", "kernel": "rbf"}, Y),
            (LABELS, np.column_stack([Y > 0, Y > 1])),
        ]:
            fit({"regularizer": "l2", **keys}, X, y, solver="clarabel").save(tmp_path / "model.zip")
            cl.load(tmp_path / "model.zip")
    with pytest.raises(cl.SpecError, match="Did you mean 'lopsided'"):
        cl.Spec(loss="lopside")
    assert "acme_learn" not in sys.modules


def test_broken_plug_ins_harm_no_others(install):
    source = """
from typing import Literal
from convexlearn import extension
class Unfinished(extension.Loss):
    type: Literal["unfinished"] = "unfinished"
class Huber(Unfinished):
    type: Literal["huber"] = "huber"
    def expression(self, z, y): raise AssertionError
"""
    faults = {
        "crashing": ("acme_crash:Loss", "acme_odd 1.2.*importing .* ZeroDivisionError"),
        "absent": ("acme_odd:Absent", "AttributeError"),
        "other": ("os:getcwd", "no subclass of convexlearn.extension.Loss"),
        "misnamed": ("acme_odd:Huber", "`type` is 'huber'"),
        "unfinished": ("acme_odd:Unfinished", "does not define expression"),
        "lopsided": ("acme_odd:Huber", "acme_learn 1.2 and acme_odd 1.2 .* more than once"),
    }
    points = {name: target for name, (target, _) in faults.items()} | {"huber": "acme_odd:Huber"}
    install()
    install("acme_odd", source, {"convexlearn.losses": points})
    install("acme_crash", "1 / 0", "[convexlearn.losses]\nno sign of equality\n")
    for name, (_, message) in faults.items():
        with pytest.raises(cl.SpecError, match=f"^loss: The loss '{name}' of .*{message}"):
            cl.Spec(loss=name)
    with pytest.warns(cl.ConvexLearnWarning) as caught:
        names = json_schema()["$defs"]
    said = " ".join(str(each.message) for each in caught)
    assert "'huber' is convexlearn's own" in said and "acme_crash are damaged" in said
    assert "loss.pseudo_huber" in names and "loss.crashing" not in names
    assert type(cl.Spec(loss="huber").loss) is cl.Huber
    fit({"loss": "pseudo_huber"}, X, Y)


def test_registering_and_wrong_mathematics(install, tmp_path):
    install()
    import acme_learn as acme

    class Wrong(acme.PseudoHuber):
        type: Literal["wrong"] = "wrong"

        def conjugate(self, a, y):
            return super().conjugate(a, y) - 1

    class Indefinite(extension.Kernel):
        type: Literal["indefinite"] = "indefinite"

        def values(self, left, right):
            return np.tanh(left @ right.T - 1)

    class Short(acme.Kink):
        type: Literal["short"] = "short"

        def names(self, inputs, state):
            return inputs

    class Usurper(acme.Largest):
        type: Literal["l1"] = "l1"

    with pytest.raises(cl.SpecError, match=r"extension\.register"):
        cl.Spec(loss=Wrong())
    for cls in (Wrong, Indefinite, Short):
        extension.register(cls)
    for keys, message in [
        ({"loss": Wrong()}, "'wrong' failed .* not its conjugate"),
        ({"kernel": "indefinite"}, "not positive semidefinite"),
        ({"features": {"expand": "short"}}, r"'short' failed .* shape \(30, 6\)"),
    ]:
        with pytest.raises(cl.SpecError, match=message):
            cl.solve({"loss": "squared", "regularizer": "l2"} | keys, X, Y)
    for cls, message in [(Usurper, "convexlearn's own"), (cl.L1, "Register a subclass")]:
        with pytest.raises(cl.SpecError, match=message):
            extension.register(cls)
