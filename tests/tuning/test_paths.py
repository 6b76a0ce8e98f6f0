"""Regularization paths: against cold solves, against oracles, and at their largest strength."""

import csv
import json
import signal
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import convexlearn as cl
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.compiler.solve_run import solve_conditions
from convexlearn.compiler.strengths import with_strength
from convexlearn.pipeline import compile_task
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import as_spec
from convexlearn.tuning.path import points, trace
from convexlearn.tuning.strengths import grid_of
from tests.conftest import SPECS, run_cli
from tests.support.oracle import Oracle

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 6))
REAL = X[:, :3] @ [1, -2, 0.5] + RANDOM.normal(size=60)
SIGNS, CLASSES = np.sign(REAL), np.digitize(REAL, [-1, 1]).astype(str)
ROWS, COLUMNS = RANDOM.integers(0, 15, 150), RANDOM.integers(0, 12, 150)
RATINGS = {"u": ROWS, "i": COLUMNS, "r": np.sin(ROWS) * np.cos(COLUMNS) + RANDOM.random(150) / 5}
LASSO = {"loss": "squared", "regularizer": "l1"}
MATRIX = {"outputs": {"type": "matrix", "target": "r", "row": "u", "column": "i"}}
CHAIN, STUMPS = {"outputs": {"type": "sequence"}}, {"features": [{"expand": "stumps"}]}
RBF, LAPLACE = {"kernel": "rbf"}, {"type": "relative_entropy", "prior": "laplace"}


def spec_of(loss, regularizer, solver="auto", **keys):
    return as_spec({"loss": loss, "regularizer": regularizer, "solve": {"solver": solver}, **keys})


def compiled(spec, strength=None):
    """With the data that suit it."""
    spec = spec if strength is None else with_strength(spec, 0, strength)
    if spec.outputs.is_matrix:
        return cl.compile(spec, RATINGS)
    if spec.structure:
        return cl.compile(spec, X, CLASSES, groups=np.arange(60) // 4)
    if spec.loss.type in ("softmax", "multiclass_hinge"):
        return cl.compile(spec, X, CLASSES)
    return cl.compile(spec, X, SIGNS if spec.loss.classifies else REAL)


def weights_of(model):
    return model.dual_coef if model.coef is None else model.coef


@pytest.mark.parametrize("matrix", [np.asarray, sparse.csr_array])
def test_the_lasso_path_is_scikit_learns(matrix):
    from sklearn.linear_model import lasso_path

    wide = np.random.default_rng(1).normal(size=(40, 200))
    wide[np.abs(wide) < 1] = 0.0
    y = wide[:, :3] @ [3, -2, 1] + REAL[:40] / 10
    spec = {"loss": {"type": "squared", "reduction": "mean"}, "regularizer": "l1"}
    path = cl.solve_path(spec | {"solve": {"tolerance": 1e-10}}, matrix(wide), y, count=15)
    centred = wide - wide.mean(axis=0)
    strengths = np.geomspace(1, 1e-2, 15) * np.abs(centred.T @ y).max() / 40
    coefs = lasso_path(centred, y - y.mean(), alphas=strengths, tol=1e-12, max_iter=10**5)[1]
    assert path.strengths == pytest.approx(strengths, rel=1e-8)
    assert path.coefs == pytest.approx(coefs.T, abs=1e-5)
    assert path.intercepts == pytest.approx(y.mean() - wide.mean(axis=0) @ coefs, abs=1e-5)


SOME = ["x0", "x1", "x4"]
OVERLAPPING = {"type": "group_l2", "groups": [["x0", "x1", "x2"], ["x1", "x3"], ["x4", "x0"]]}
NORMS = [
    ({"type": "l1"}, {}),
    ({"type": "l1", "features": SOME, "weights": [1, 3, 0.5]}, {}),
    ({"type": "elastic_net", "l1_ratio": 0.3}, {}),
    ({"type": "linf"}, {}),
    ({"type": "total_variation", "order": 2}, {}),
    (OVERLAPPING, {}),
    ({"type": "l1"}, {"constraints": [{"type": "bounds", "lower": 0}]}),
    ({"type": "l1", "features": SOME}, {"constraints": [{"type": "bounds", "upper": 0.1}]}),
    ({"type": "l1"}, {"others": [{"type": "total_variation", "strength": 3}]}),
    ({"type": "frobenius", "features": SOME}, {"others": [{"type": "l2", "strength": 9}]}),
]


@pytest.mark.parametrize("loss", ["squared", "logistic", "absolute"])
@pytest.mark.parametrize(("norm", "more"), NORMS)
def test_the_largest_strength_is_where_the_fit_leaves_the_null_fit(loss, norm, more):
    y, rows = SIGNS if loss == "logistic" else REAL, {"weight": 1.0 + np.arange(60) % 3}
    rows["offset"] = np.cos(np.arange(60))

    def at(strength):
        regularizers = [norm | {"strength": strength}, *more.get("others", ())]
        return {"loss": loss, "regularizer": regularizers, "constraints": more.get("constraints")}

    path = cl.solve_path(at(1), X, y, count=2, ratio=0.95, **rows)
    first, second = (result.objective for result in path.results)
    # The objective rises with the strength until the regularizer's argument is zero.
    assert first == pytest.approx(Oracle(at(3 * path.strengths[0]), X, y, **rows).solve(), 1e-7)
    assert second == pytest.approx(Oracle(at(path.strengths[1]), X, y, **rows).solve(), 2e-6)
    assert loss == "absolute" or second < first * (1 - 1e-6)


VANISHING = [
    spec_of("huber", "l1", features=[{"standardize": True}], intercept=False),
    spec_of("softmax", "l21"),
    spec_of("softmax", "trace"),
    spec_of("softmax", "trace", **RBF),
    spec_of("squared", ["frobenius", "l2"], intercept=False, **RBF),
    spec_of("logistic", "l1", **STUMPS),
    spec_of("squared", "trace", **MATRIX),
    spec_of("squared", "trace", "low_rank", **MATRIX),
    spec_of("crf", "l1", **CHAIN),
    spec_of("crf", "elastic_net", intercept=True, **CHAIN),
]


@pytest.mark.parametrize("spec", VANISHING)
def test_all_is_zero_at_the_largest_strength_and_not_just_below(spec):
    tight = spec.model_copy(update={"solve": spec.solve.model_copy(update={"tolerance": 1e-7})})
    path = compiled(tight).path(count=2, ratio=0.98)
    assert not weights_of(path[0]).any()
    assert weights_of(path[1]).any()
    assert [result.status for result in path.results] == ["optimal"] * 2


def test_a_priced_kernel_selection_begins_where_no_kernel_is_used():
    kernel = {"type": "multiple", "kernels": ["rbf", "linear"], "selection": 2}
    path = compiled(spec_of("squared", "l2", kernel=kernel)).path(count=2, ratio=0.5)
    assert path.results[0].objective == pytest.approx(30 * REAL.var(), 2e-6)
    assert path[1].kernel_weights.any()


@pytest.mark.parametrize(
    "spec",
    [
        spec_of("squared", "l2"),
        spec_of("logistic", {"type": "l1", "squared": True}),
        spec_of("squared", LAPLACE),
        spec_of("logistic", "l2", **RBF),
        spec_of("squared", "l2", **STUMPS),
        spec_of("squared", "l2", kernel={"type": "multiple", "kernels": "per_feature"}),
    ],
)
def test_under_a_square_the_first_fit_gains_a_thousandth(spec):
    first = compiled(spec).path(count=1).results[0].objective
    share = np.mean(SIGNS > 0)
    entropy = -60 * (share * np.log(share) + (1 - share) * np.log(1 - share))
    null = 30 * REAL.var() if spec.loss.type == "squared" else entropy
    assert 0.9e-3 < 1 - first / null < 1.1e-3


def test_where_zero_is_forbidden_the_path_begins_at_the_least_penalty():
    path = compiled(spec_of("squared", "l2", constraints="simplex")).path(count=4)
    assert path.coefs[0] == pytest.approx(np.full(6, 1 / 6), abs=2e-3)
    assert path.coefs[-1].max() > 0.5


ROUTES = [
    spec_of("softmax", "l2", "newton_cg"),
    spec_of("softmax", "l21", "proximal_gradient"),
    spec_of("absolute", "frobenius", "augmented_lagrangian"),
    spec_of("multiclass_hinge", "l2", "dual_block"),
    spec_of("squared", "trace", "low_rank", **MATRIX),
    spec_of("hinge", "l2", "smo"),
    spec_of("hinge", "l2", "smo", **RBF),
    spec_of("multiclass_hinge", "l2", "smo", **RBF),
    spec_of("logistic", "l2", "kernel_newton", **RBF),
    spec_of("softmax", "trace", "proximal_gradient", **RBF),
    spec_of(
        "squared",
        "l2",
        "level_method",
        kernel={"type": "multiple", "kernels": ["rbf", "laplacian"]},
    ),
    spec_of("logistic", "l1", "column_generation", **STUMPS),
    spec_of("hinge", "l2", "smo", **STUMPS),
    spec_of("squared", {"type": "l1", "strength": 60}, "greedy", **STUMPS),
    spec_of("logistic", "l1", "scs"),
    spec_of("huber", "l1", "osqp"),
    spec_of("absolute", "l1", "highs"),
    spec_of("crf", "l2", "lbfgs", **CHAIN),
    spec_of("crf", "l2", "lbfgs", **CHAIN, **RBF),
    spec_of("crf", "l21", "proximal_gradient", **CHAIN),
    spec_of("structured_hinge", "l2", "frank_wolfe", intercept=True, **CHAIN),
    spec_of("structured_hinge", "l2", "frank_wolfe", **CHAIN, **RBF),
    spec_of("structured_hinge", LAPLACE, "frank_wolfe", **CHAIN),
    spec_of("structured_hinge", "l1", "cutting_planes", **CHAIN),
    spec_of("structured_hinge", "l2", "scs", **CHAIN),
]


@pytest.mark.parametrize("spec", ROUTES, ids=lambda spec: f"{spec.solve.solver}-{spec.loss.type}")
def test_a_warm_start_reaches_the_cold_optimum_in_fewer_iterations(spec, tmp_path):
    strength = spec.regularizer[0].strength
    path = compiled(spec).path(strengths=[1.001 * strength, strength])
    warm, cold = path.results[1], compiled(spec).solve().result
    assert (warm.status, warm.solver) == ("optimal", cold.solver)
    assert warm.objective == pytest.approx(cold.objective, rel=2 * warm.tolerance)
    assert warm.iterations < cold.iterations
    for name, value in cold.metrics["train"].items():
        assert warm.metrics["train"][name] == pytest.approx(value, abs=0.15)
    path[1].save(tmp_path / "model.zip")
    assert compiled(spec).verify(tmp_path / "model.zip").status == "optimal"


@settings(max_examples=25)
@given(
    loss=st.sampled_from(["squared", "huber", "absolute", "logistic", "hinge", "residual_norm"]),
    regularizer=st.sampled_from(["l1", "l2", "elastic_net", "linf", "total_variation"]),
    intercept=st.booleans(),
    standardize=st.booleans(),
    n=st.sampled_from([8, 40]),
    seed=st.integers(0, 100),
)
def test_every_point_is_a_cold_solve(loss, regularizer, intercept, standardize, n, seed):
    random = np.random.default_rng(seed)
    data = random.normal(size=(n, 10)) * 10 ** random.uniform(-3, 3, 10)
    data[:, 9] = 2 * data[:, 8]
    y = np.arange(n) % 2 if loss in ("logistic", "hinge") else random.normal(size=n)
    spec = spec_of(loss, regularizer, intercept=intercept, features=[{"standardize": standardize}])
    path = cl.solve_path(spec, data, y, count=4)
    assert (np.diff(path.strengths) < 0).all()
    for strength, model in zip(path.strengths, path, strict=True):
        cold = cl.solve(with_strength(spec, 0, strength), data, y)
        assert model.spec == cold.spec
        assert model.result.status == "optimal"
        assert model.result.lower_bound <= cold.result.objective * (1 + 1e-12)
        assert model.result.objective == pytest.approx(cold.result.objective, rel=2e-6, abs=1e-9)


def test_points_share_the_design_and_the_penalties_operators():
    task, budget = (
        compile_task(spec_of("logistic", "elastic_net"), FitArguments(X, SIGNS)),
        Budget(),
    )
    with solve_conditions(task, budget, 0.0):
        problems = [point.task.problem for point in points(task, 0, [5.0, 0.5, 1e-4], budget)]
    for problem in problems:
        assert problem.blocks is task.problem.blocks
        assert [t.operator for t in problem.penalties] == [
            t.operator for t in task.problem.penalties
        ]


@pytest.mark.parametrize("compiled_at", [0.0, 1e-12, 1e12])
def test_the_specs_own_strength_does_not_count(compiled_at):
    spec = {"loss": "absolute", "regularizer": {"type": "l1", "strength": compiled_at}}
    path = cl.solve_path(spec, X, REAL, count=4)
    usual = cl.solve_path({"loss": "absolute", "regularizer": "l1"}, X, REAL, count=4)
    assert path.strengths == pytest.approx(usual.strengths)
    assert path.coefs == pytest.approx(usual.coefs, abs=1e-6)


def test_a_second_regularizer_varies_beside_dependent_free_columns():
    data, on_some = np.column_stack([X, X[:, 5]]), {"features": SOME}
    spec = spec_of("huber", [{"type": "l2", **on_some}, {"type": "l1", **on_some}])
    with pytest.warns(cl.ConvexLearnWarning, match="At strength 1: .* not identified") as caught:
        path = cl.solve_path(spec, data, REAL, strengths=np.array([1, 30, 5]), regularizer=1)
    assert len(caught) == 1
    assert path.strengths.tolist() == [30, 5, 1]
    for strength, model in zip(path.strengths, path, strict=True):
        cold = cl.solve(with_strength(spec, 1, strength), data, REAL)
        assert model.predict(data) == pytest.approx(cold.predict(data), abs=1e-3)


def test_a_path_holds_ordinary_models_with_their_own_metrics():
    features = [{"standardize": True, "expand": {"type": "polynomial", "degree": 2}}]
    spec = spec_of("softmax", "l1", features=features, data={"holdout": 0.3})
    path = cl.solve_path(spec, X + 1, CLASSES, count=3, ratio=0.1)
    assert (len(path), path.intercepts.shape) == (3, (3, 3))
    assert np.array_equal(path.coefs[2], path[-1].coef)
    cold = cl.solve(path[-1].spec, X + 1, CLASSES).result
    for sample in ("train", "test"):
        assert path.results[2].metrics[sample] == pytest.approx(cold.metrics[sample], abs=1e-3)
    lasso = cl.solve_path(LASSO, X, REAL, count=2)
    lasso[1].coef[:] = 0.0
    assert lasso.coefs[1].any()
    with pytest.raises(IndexError, match="2 points"):
        lasso[2]
    assert compiled(spec_of("hinge", "l2", **RBF)).path(count=2).coefs is None


def test_a_time_limit_is_for_the_whole_path():
    with pytest.warns(cl.ConvexLearnWarning, match="time limit: the path has 1 of its 100"):
        assert len(cl.solve_path(LASSO | {"solve": {"time_limit": 1e-9}}, X, REAL)) == 1


def test_ctrl_c_keeps_the_points_so_far():
    def on_point(done, _):
        if done == 3:
            signal.raise_signal(signal.SIGINT)

    task = compile_task(as_spec(LASSO), FitArguments(X, REAL))
    traced = trace(task, grid_of(None, 10, None, 0), on_point=on_point)
    assert [record.result.status for record in traced.records] == ["optimal"] * 3
    assert (traced.status, len(traced.strengths)) == ("limit", 3)
    assert traced.warnings == ["Interrupted: the path has 3 of its 10 points."]


def test_like_warnings_are_given_once():
    spec = spec_of("logistic", "l1", features=[{"expand": {"type": "stumps", "rounds": 2}}])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        path = compiled(spec).path(strengths=[0.3, 0.2, 0.1])
    (only,) = caught
    assert str(only.message).startswith("At strength 0.3 and 2 more: Stopped after 2 rounds")
    assert [np.count_nonzero(model.coef) for model in path] == [2, 2, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regularizer": 1}, "no regularizer number 1. Use 0 for `l1`"),
        ({"regularizer": -1}, "no regularizer number -1"),
        ({"regularizer": "l1"}, "a position"),
        ({"count": 0}, "`count` is a whole number"),
        ({"count": 2.5}, "`count` is a whole number"),
        ({"ratio": 1}, "between 0 and 1"),
        ({"ratio": 0.1, "strengths": [1]}, "Leave `ratio` out"),
        ({"strengths": []}, "one or more numbers"),
        ({"strengths": 3}, "one or more numbers"),
        ({"strengths": [1, 0]}, "holds 0"),
        ({"strengths": [np.nan]}, "holds nan"),
        ({"strengths": ["1"]}, "holds '1'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(cl.SpecError, match=message):
        cl.solve_path(LASSO, X, REAL, **options)


def test_problems_that_have_no_path_raise():
    with pytest.raises(cl.SpecError, match="the spec has none"):
        cl.solve_path({"loss": "squared"}, X, REAL)
    with pytest.raises(cl.SpecError, match="strength zero"):
        compiled(as_spec(LASSO), 0.0).path()
    with pytest.raises(cl.UnboundedError, match="separable"):
        cl.solve_path(spec_of("logistic", {"type": "l1", "features": SOME}), X, X[:, 2] > 0)
    with pytest.raises(cl.InfeasibleError, match="fit every row"):
        cl.solve_path(spec_of("exact", "l1"), X, REAL)


def test_the_command_prints_json_and_writes_the_coefficients(write, tmp_path):
    lines = ["=cmd,status,y", *(f"{a},{b},{y}" for (a, b), y in zip(X[:, :2], REAL, strict=True))]
    data = write("rows.csv", "\n".join(lines))
    spec = write(
        "s.yaml", "{data: {train: rows.csv}, outputs: {target: y}, loss: squared, regularizer: l1}"
    )
    done = run_cli("path", spec, "--strengths", "1,1000", "--json", "--out", tmp_path / "path.csv")
    found = json.loads(done.stdout, parse_constant=pytest.fail)
    assert (done.returncode, found["status"]) == (0, "optimal")
    assert [(p["strength"], p["nonzeros"]) for p in found["points"]] == [(1000, 0), (1, 2)]
    rows = list(csv.DictReader((tmp_path / "path.csv").read_text(encoding="utf-8").splitlines()))
    assert list(rows[0])[-3:] == ["intercept", "'=cmd", "status_"]
    assert float(rows[1]["'=cmd"]) == found["points"][1]["coefficients"]["=cmd"]
    assert float(rows[1]["'=cmd"]) == pytest.approx(cl.solve(spec, data).coef[0], abs=1e-4)


def test_the_commands_table_and_exit_statuses():
    spec = SPECS / "diabetes_lasso.yaml"
    done = run_cli("path", spec, "--count", 3, "--set", "solve.time_limit=1e-9")
    heading, only = done.stdout.splitlines()
    assert (
        " ".join(heading.split()) == "strength nonzeros objective gap status train rmse test rmse"
    )
    assert (done.returncode, only.split()[1]) == (4, "0")
    assert "the path has 1 of its 3 points" in done.stderr
    done = run_cli("path", spec, "--json", "--set", "loss=exact")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (3, "infeasible")
    done = run_cli("path", spec, "--strengths", "1;2")
    assert (done.returncode, done.stdout) == (2, "")
    assert "numbers between commas" in done.stderr
