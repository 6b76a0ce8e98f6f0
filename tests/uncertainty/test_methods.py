"""`uncertainty` as users meet it: every kind of model, files, the shell, the report, refusals."""

import csv
import io
import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import convexlearn as cl
from tests.conftest import SPECS
from tests.support.report_cases import Parsed
from tests.support.uncertainty_cases import FIXTURES, frame, spec_of

pytestmark = pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")


POSTERIOR = ["predictive", "laplace", "mcmc", "conformal"]
ALL, WORDS = [*POSTERIOR, "bootstrap"], {"type": "sequence", "group": "word"}
CUBIC = {"columns": ["a"], "standardize": True, "expand": "polynomial"}
MODELS = {
    "kernel": ({"kernel": "rbf"}, [*ALL, "gaussian_process"]),
    "targets": ({"target": ["y", "other"]}, [*ALL, "gaussian_process"]),
    "tasks": (
        {"outputs": {"task": "task"}},
        ["mcmc", "bootstrap", "conformal", "gaussian_process"],
    ),
    "kernel tasks": (
        {"outputs": {"task": "task"}, "kernel": "rbf"},
        ["laplace", "gaussian_process"],
    ),
    "cubic": ({"features": CUBIC, "regularizer": None}, ["standard_errors", "mcmc"]),
    "counts": ({"loss": "poisson", "target": "count", "data": {"offset": "exposure"}}, ALL),
    "two classes": ({"loss": "logistic", "target": "on", "outputs": {"positive": 0}}, ALL),
    "classes": ({"loss": "softmax", "target": "kind"}, ALL),
    "labels": ({"loss": "logistic", "target": ["on", "off"]}, ["laplace", "conformal"]),
    "hinge": ({"loss": "hinge", "target": "on"}, ["bootstrap", "conformal"]),
    "quantiles": ({"loss": {"type": "quantile", "tau": [0.1, 0.9]}}, ["bootstrap", "conformal"]),
    "huber": ({"loss": "huber", "regularizer": None}, ["standard_errors", "predictive"]),
    "simplex": ({"constraints": "simplex", "regularizer": "l1"}, ["mcmc", "predictive"]),
    "trace": ({"target": ["y", "count"], "regularizer": "trace"}, ["mcmc"]),
    "boosting": (
        {
            "features": {"columns": ["a"], "expand": "stumps"},
            "regularizer": {"type": "l1", "strength": 9},
        },
        ["predictive", "conformal"],
    ),
    "matrix": (
        {
            "features": None,
            "regularizer": "trace",
            "outputs": {"type": "matrix", "row": "word", "column": "task"},
        },
        ["conformal"],
    ),
    "crf": ({"loss": "crf", "target": "kind", "outputs": WORDS}, ["laplace", "conformal"]),
    "m3n": (
        {"loss": "structured_hinge", "target": "kind", "outputs": WORDS},
        [{"type": "conformal", "joint": True, "calibration": 0.4}],
    ),
}


@pytest.mark.parametrize(
    ("name", "method"), [(n, m) for n, (_, ms) in MODELS.items() for m in ms], ids=str
)
def test_every_kind_of_model_is_saved_verified_and_predicts(name, method, run, tmp_path):
    data = frame()
    compiled = cl.compile(spec_of(method, **MODELS[name][0]), data)
    model = compiled.solve()
    assert model.result.status == "optimal"
    assert model.result.metrics["train"].get("coverage", 0.9) > 0.7
    model.save(tmp_path / "m")
    loaded = cl.load(tmp_path / "m")
    assert compiled.verify(loaded).status == "optimal"
    assert (loaded.summary(), loaded.to_dict()) == (model.summary(), model.to_dict())
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([data, *zip(*data.values(), strict=True)])
    status, printed, said = run("predict", tmp_path / "m", tmp_path / "rows.csv")
    assert status == 0, said
    heading, *lines = csv.reader(io.StringIO(printed))

    def columns(start):
        places = [j for j, h in enumerate(heading) if h.startswith(start)]
        return np.array(lines)[:, places].astype(float).squeeze()

    if any(each.startswith("lower") for each in heading):
        assert_allclose(
            [columns("lower"), columns("upper")], model.predict_interval(data), 1e-6, 1e-9
        )
        assert (columns("lower") <= columns("upper")).all()
    else:
        assert_allclose(columns("set_size"), model.predict_set(data).sum(axis=-1))
    assert not any(cell.startswith("=") for line in lines for cell in line)


REFUSED = [
    (spec_of("laplace", "crf", outputs={"type": "parse"}), "parse have none. Use `conformal`"),
    (spec_of("sandwich"), "covariance: sandwich"),
    (spec_of("mcmc", "hinge", "on"), "needs a likelihood"),
    (spec_of("laplace", regularizer="l1"), r"`regularizer\[0\]` lacks. Use `mcmc`"),
    (spec_of("laplace", "huber"), "`loss` lacks"),
    (spec_of("standard_errors"), "no regularizer"),
    (spec_of("standard_errors", "absolute", regularizer=None), "Use `bootstrap`"),
    (spec_of("gaussian_process", regularizer="l1"), "Gaussian prior"),
    (spec_of("gaussian_process", target="kind"), "none for classes"),
    (spec_of("gaussian_process", kernel="rbf", solve={"memory": 1e-5}), "solve.memory"),
    (spec_of({"type": "laplace", "noise": 2}, "poisson", "count"), "has no noise"),
    (spec_of({"type": "conformal", "level": 0.99}), "needs 99"),
    (spec_of({"type": "conformal", "level": [0.8, 0.9]}), "Give one value"),
    (spec_of("mcmc", features=["a", "copy"], regularizer=None), "'a', 'copy'.*improper"),
]


@pytest.mark.parametrize(("spec", "said"), REFUSED)
def test_what_does_not_suit_is_refused(spec, said):
    with pytest.raises(cl.SpecError, match=said):
        cl.solve(spec, frame() | {"copy": frame()["a"]})


def test_bounds_can_make_a_posterior_proper():
    spec = spec_of("mcmc", features=["a", "copy"], regularizer=None, constraints=cl.Bounds(0))
    draws = cl.solve(spec, frame() | {"copy": frame()["a"]}).draws["coef"]
    assert draws.min() > -1e-12 and draws.std(axis=1).min() > 0.05


def test_wide_sparse_data_take_the_kernel_form(tmp_path):
    X, y = sparse.random_array((30, 4000), density=0.01, rng=0).tocsr(), np.arange(30.0)
    spec = {"loss": "squared", "regularizer": "l2", "intercept": False}
    cl.solve(spec | {"uncertainty": cl.GaussianProcess(noise=2)}, X, y).save(tmp_path / "m")
    K = (X @ X.T).toarray()
    variances = 2 * (1 + np.diag(K - K @ np.linalg.solve(K + np.eye(30), K)))
    assert_allclose(cl.load(tmp_path / "m").predict_std(X) ** 2, variances)


def test_poor_draws_and_the_time_limit_are_told():
    data = frame()
    assert "effective sample size" in cl.solve(spec_of("mcmc"), data).result.warnings[0]
    endless = spec_of({"type": "mcmc", "warmup": 10**6}, solve={"time_limit": 0.1})
    result = cl.solve(endless, data).result
    assert (result.status, result.uncertainty) == ("limit", None)
    assert "no uncertainty" in result.warnings[-1]


def test_the_report_has_bands_intervals_and_traces(tmp_path):
    spec = spec_of("mcmc", features=["<script>"])
    cl.solve(spec, frame() | {"<script>": frame()["a"]}, report=tmp_path / "r.html")
    page = Parsed((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags
    for words in ("90% of outcomes", "Coefficients and their intervals", "Chains", "R-hat"):
        assert words in page.text


@pytest.mark.parametrize("name", ["gaussian_process", "laplace", "bootstrap", "conformal"])
def test_saved_models_keep_their_intervals_and_damage_is_found(name, tmp_path):
    recorded = json.loads((FIXTURES / "intervals.json").read_text(encoding="utf-8"))[name]
    model = cl.load(FIXTURES / f"{name}.zip")
    assert_allclose(model.predict_interval({"a": [0.0, 2.0], "b": [1.0, -1.0]}), recorded, 1e-6)
    with zipfile.ZipFile(FIXTURES / f"{name}.zip") as whole:
        members = {each: whole.read(each) for each in whole.namelist()}
    belief = json.dumps(json.loads(members["model.json"])["belief"])
    np.save(buffer := io.BytesIO(), np.ones((7, 11)))
    for spoilt in [each for each in members if f'"{each[:-4]}"' in belief][-1:]:
        with zipfile.ZipFile(tmp_path / "m", "w") as archive:
            for each, content in (members | {spoilt: buffer.getvalue()}).items():
                archive.writestr(each, content)
    with pytest.raises(cl.ModelFileError, match="damaged"):
        cl.load(tmp_path / "m")


def test_verify_repeats_the_split_and_the_choice(run, tmp_path):
    for name in ("digits_conformal", "mcycle_gaussian_process"):
        status, printed, _ = run("solve", SPECS / f"{name}.yaml", "--json", "--out", tmp_path / "m")
        assert status == 0 and json.loads(printed)["metrics"]["test"]["coverage"] > 0.75
        assert run("verify", tmp_path / "m", SPECS / f"{name}.yaml")[0] == 0
        assert run("verify", tmp_path / "m", SPECS / f"{name}.yaml", "--set", "uncertainty=null")[0]


def test_groups_evaluate_explain_and_paths_know_of_it(tmp_path):
    data, method = frame(), {"type": "conformal", "group": "word", "calibration": 0.4}
    compiled = cl.compile(spec_of(method), data)
    model = compiled.solve()
    assert model.result.uncertainty.fitted_rows == compiled.explain().rows == 36
    assert compiled.to_cvxpy().solve() == pytest.approx(model.result.objective, rel=1e-5)
    lower, upper = model.predict_interval(data)
    inside = np.mean((lower <= data["y"]) & (data["y"] <= upper))
    assert cl.evaluate(model, data).metrics["coverage"] == pytest.approx(inside)
    plain = spec_of("standard_errors", regularizer=None)
    named = cl.solve(plain | {"uncertainty": cl.StandardErrors(group="word")}, data)
    assert "of which there are 30" in named.result.uncertainty.notes[0]
    assert_allclose(named.coef_std, cl.solve(plain, data, groups=data["word"]).coef_std)
    with pytest.warns(cl.ConvexLearnWarning, match="no `uncertainty`"):
        compiled.path(count=2)
    searched = cl.compile(SPECS / "mcycle_gaussian_process.yaml")
    searched.solve().save(tmp_path / "m")
    assert searched.verify(tmp_path / "m").status == "optimal"
