"""Nonlinear problems on which a proof, a limit or a reader could go wrong."""

import numpy as np
import pytest

import convexlearn as cl
from convexlearn.solvers.budget import Budget
from tests.conftest import run_cli
from tests.support.cases import fit, solve_task

X = np.random.default_rng(0).normal(size=(40, 2))
Y = X[:, 1] + X[:, 1] ** 2 - 1 + 0.1 * np.sin(np.arange(40))
QUADRATIC = {"loss": "squared", "kernel": {"type": "polynomial", "degree": 2}}


def stumps(*others, expand="stumps", **keys):
    features = [{"columns": "x0", "expand": expand}, *others]
    return {"loss": "squared", "regularizer": "l1", "features": features} | keys


@pytest.mark.parametrize("regularizer", ["l2", "frobenius", None])
@pytest.mark.parametrize("scale", [1, 1e3, 1e4, 1e6])
def test_what_rounding_hides_from_a_kernel_never_raises_the_bound(regularizer, scale):
    a, b = (X * [scale, 1]).T
    written = np.column_stack([a * a, b * b, np.sqrt(2) * np.column_stack([a, b, a * b])])
    optimum = cl.solve({"loss": "squared", "regularizer": regularizer}, written, Y).result.objective
    result = cl.solve(QUADRATIC | {"regularizer": regularizer}, X * [scale, 1], Y).result
    assert result.lower_bound <= optimum * (1 + 1e-9)
    if result.status == "optimal":
        assert result.objective == pytest.approx(optimum, rel=2e-6)
    else:
        assert scale > 1 and result.status == "inaccurate"
        assert "rounding errors count" in " ".join(result.warnings)


def test_an_interpolation_that_rounding_prevents_is_not_called_infeasible():
    x = np.linspace(0, 1, 20)
    result = cl.solve(
        {"loss": "exact", "regularizer": "l2", "kernel": "rbf"}, x, abs(x - 0.5)
    ).result
    assert result.status == "inaccurate"


def test_a_boosted_model_is_verified_on_the_specs_own_features():
    specs = [stumps({"columns": "x1", "standardize": s}) for s in (True, False)]
    model = fit(specs[0], X * [1, 0.1], Y)
    found = cl.compile(specs[1], X * [1, 0.1], Y).verify(model)
    expected = np.sum((model.predict(X * [1, 0.1]) - Y) ** 2) / 2 + np.abs(model.coef).sum()
    assert (found.status, found.objective) == ("inaccurate", pytest.approx(expected))


def test_trees_are_verified_only_against_the_same_search():
    deep, shallow = (stumps(expand={"type": "trees", "depth": d, "rounds": 3}) for d in (3, 1))
    model = cl.solve(deep, X, Y)
    assert "columns that it found" in cl.compile(deep, X, Y).verify(model).notes[0]
    with pytest.raises(cl.DataError, match="expansions"):
        cl.compile(shallow, X, Y).verify(model)


def test_trees_take_weights_as_repeated_rows():
    spec, weight = (
        stumps(regularizer="l2", features={"expand": {"type": "trees", "rounds": 4}}),
        1 + np.arange(40) % 5,
    )
    rows = np.repeat(np.arange(40), weight)
    weighted, repeated = cl.solve(spec, X, Y, weight=weight), cl.solve(spec, X[rows], Y[rows])
    assert weighted.result.objective == pytest.approx(repeated.result.objective)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_boosting_needs_no_intercept(loss):
    levels = np.sort(X[:, 0])
    written = np.sign(X[:, :1] - (levels[1:] + levels[:-1]) / 2)
    spec = stumps(loss=loss, intercept=False)
    expected = fit(spec | {"features": None}, written, Y).result.objective
    assert fit(spec, X, Y).result.objective == pytest.approx(expected, rel=2e-6)


def test_stumps_beside_a_huge_column_leave_their_kernel():
    fit(stumps("x1", loss="absolute", regularizer="l2"), X * [1, 1e6], Y)


def test_steps_and_a_slope_rise_between_the_rows_too():
    spec = stumps("x0", regularizer={"type": "l2", "strength": 0.01})
    spec["constraints"] = {"type": "monotone", "column": "x0"}
    model = fit(spec, np.arange(10.0), [0, 0, 0, 1, 1, 1, 1, 3, 3, 3])
    assert np.diff(model.predict(np.linspace(0, 9, 500))).min() > -1e-7


@pytest.mark.parametrize(("expand", "note"), [("spline", "Bernstein"), ("rbf", "many points")])
def test_a_monotone_fit_says_what_was_certified(expand, note):
    spec = stumps(expand=expand, constraints={"type": "monotone", "column": "x0"})
    result = cl.solve(spec, X, Y).result
    assert note in result.notes[0]
    assert not [warning for warning in result.warnings if "remove the row" in warning]


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_kernels_block_is_given_up_when_the_time_is_spent(loss, monkeypatch):
    """Here the time runs out as the first tile is computed."""
    tiles, rows = [], np.random.default_rng(0).normal(size=(3000, 2))
    spec = cl.Spec(loss=loss, regularizer="l2", kernel="laplacian")
    task = cl.compile(spec, rows, rows[:, 0] > 0)._task
    pairs = task.problem.gram.pairs
    monkeypatch.setattr(pairs, "block", lambda i, j, f=pairs.block: tiles.append(i) or f(i, j))
    monkeypatch.setattr(Budget, "spent", property(lambda self: bool(tiles)))
    assert solve_task(task).result.status == "limit"
    assert len(tiles) <= 8


def test_a_score_that_overflows_is_an_error():
    model = fit({"loss": "hinge", "regularizer": "l2", "kernel": "matern"}, X, Y > 0)
    with pytest.raises(cl.DataError, match=r"row 1.*overflows"):
        model.predict([[0.0, 0.0], [1e200, 0.0]])


def test_a_file_of_one_column_of_graphs_is_predicted(write, tmp_path):
    graphs = {"graph": ["C C O; 0-1 1-2", "C C; 0-1"], "y": ["a", "b"]}
    spec = {"loss": "hinge", "regularizer": "l2", "kernel": "weisfeiler_lehman"}
    fit(spec, graphs, "y").save(tmp_path / "m.zip")
    done = run_cli(
        "predict", tmp_path / "m.zip", write("g.csv", "\n".join(["graph", *graphs["graph"]]))
    )
    assert [line[0] for line in done.stdout.splitlines()[1:]] == graphs["y"]
