"""Faults that users of other libraries have reported."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.linalg import null_space
from scipy.optimize import linprog

import convexlearn as cl
from tests.support.cases import able_solvers, data_for, fit
from tests.support.oracle import Oracle

CONIC = ["clarabel", "ecos", "scs", "osqp", "highs"]


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("solver", ["auto", *CONIC])
def test_svm_ignores_a_shift_of_the_features(random, solver):
    X = random.normal(size=(200, 2))
    y = np.sign(X.sum(axis=1) + random.normal(size=200))
    near, far = (
        fit({"loss": "hinge", "regularizer": "l2"}, Z, y, solver=solver) for Z in (X, X + 100)
    )
    assert far.coef == pytest.approx(near.coef, abs=1e-8)
    assert np.array_equal(far.predict(X + 100), near.predict(X))


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_the_intercept_is_never_penalised(random, solver):
    spec = {"loss": "logistic", "regularizer": cl.L2(1e9)}
    model = fit(spec, random.normal(size=(10, 2)), [1] * 7 + [0] * 3, solver=solver)
    assert model.coef == pytest.approx([0, 0], abs=1e-7)
    assert model.intercept == pytest.approx(np.log(7 / 3), abs=1e-3 if solver != "auto" else 1e-7)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_matrix])
def test_a_column_of_timestamps(random, layout):
    useful, noise = random.normal(size=(2, 1000))
    y = useful + random.logistic(size=1000) > 0
    raw = fit({"loss": "logistic"}, layout(np.c_[useful, 1.7e9 + 1e6 * noise]), y)
    tame = fit({"loss": "logistic"}, np.c_[useful, noise], y)
    assert raw.result.objective == pytest.approx(tame.result.objective, rel=1e-12)
    assert raw.coef * [1, 1e6] == pytest.approx(tame.coef, rel=1e-7)


@pytest.mark.parametrize(
    ("weights", "place"), [([0, 0, 0], "line 2"), ([1, -1, 1], "line 3"), ([1, 1, "NaN"], "line 4")]
)
def test_bad_weights_are_named(write, weights, place):
    data = write(
        "d.csv", "x,y,mass\n" + "".join(f"{k},{k * k},{w}\n" for k, w in enumerate(weights))
    )
    with pytest.raises(cl.DataError, match=rf"d\.csv, {place}.*'mass'"):
        cl.solve({"loss": "squared"}, data, "y", weight="mass")


def test_a_loss_over_all_rows_takes_no_weights():
    with pytest.raises(cl.DataError, match=r"row 1.*no weights but 0 and 1"):
        cl.solve({"loss": "minimax"}, [1, 2, 3], [1, 2, 4], weight=[1, 2, 1])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", "logistic", "hinge", "poisson"])
def test_redundant_columns_are_solved_and_named(loss, layout):
    X, y = data_for(loss, p=3)
    redundant = np.c_[X, np.full(len(y), 0.1), np.zeros(len(y)), X[:, 1]]
    optimum = Oracle({"loss": loss}, X, y).solve()
    for solver in able_solvers({"loss": loss}, X, y):
        with pytest.warns(
            cl.ConvexLearnWarning, match="of 'x1', 'x3', 'x4', 'x5' are not identified"
        ):
            model = fit({"loss": loss}, layout(redundant), y, solver=solver)
        assert model.result.objective == pytest.approx(optimum, rel=1e-6)
        assert model.coef[1] == pytest.approx(model.coef[5])
        assert model.coef[3:5] == pytest.approx([0, 0], abs=1e-12)


def test_only_a_strictly_convex_penalty_identifies_duplicates():
    X, y = data_for("squared", p=2)
    X = np.c_[X, X[:, 1]]
    assert fit({"loss": "squared", "regularizer": "l2"}, X, y).result.warnings == []
    assert (
        "'x1', 'x2' are not"
        in fit({"loss": "squared", "regularizer": "l1"}, X, y).result.warnings[0]
    )


@pytest.mark.parametrize("repeats_a_row", [False, True])
def test_on_wide_data_the_undetermined_columns_are_those_of_the_null_space(random, repeats_a_row):
    X = random.normal(size=(12, 80))
    # Only x0 and x1 are in the first two rows, which so determine them.
    X[:2, 2:] = 0.0
    X = np.vstack([X, X[-1:]]) if repeats_a_row else X
    n_open = np.count_nonzero(np.linalg.norm(null_space(X), axis=1) > 1e-8)
    model = fit({"loss": "squared", "intercept": False}, X, X @ random.normal(size=80))
    assert n_open == 78
    assert "of 'x2', 'x3'" in model.result.warnings[0]
    assert f"'x9' and {n_open - 8} more are not identified" in model.result.warnings[0]


@pytest.mark.parametrize("solver", ["auto", "interior_point", "clarabel"])
@pytest.mark.parametrize("loss", ["residual_norm", "absolute"])
def test_a_weak_penalty_still_chooses_between_a_column_and_its_double(loss, solver):
    random = np.random.default_rng(0)
    X = random.normal(size=(8, 10)) * 10 ** random.uniform(-3, 3, 10)
    X[:, 9] = 2 * X[:, 8]
    y = random.normal(size=8)
    strength = 6.67e-5
    # So weak a penalty leaves no residual, and the fit is the interpolant of least l1 norm.
    sizes = np.tile(np.abs(X).max(axis=0), 2)
    optimum = strength * linprog(1 / sizes, A_eq=np.hstack([X, -X]) / sizes, b_eq=y).fun
    spec = {"loss": loss, "regularizer": {"type": "l1", "strength": strength}, "intercept": False}
    result = cl.solve(spec | {"solve": {"solver": solver}}, X, y).result
    assert result.lower_bound <= optimum * (1 + 1e-8)
    if solver == "auto":
        assert result.status == "optimal"
        assert result.objective == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("digits", [36, 40, 43, 46])
@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge"])
def test_no_bound_exceeds_an_optimum_that_lies_far_along_a_weak_direction(loss, digits):
    random = np.random.default_rng(0)
    apart = np.round(random.normal(size=(64, 5)) * 16) / 16
    y = np.sign(2 * apart[:, 1] + apart[:, 2] + random.normal(size=64))
    # The first two columns are free, and span exactly what they did.
    X = apart.copy()
    X[:, 1] = apart[:, 0] + 2.0**-digits * apart[:, 1]
    spec = {"loss": loss, "regularizer": {"type": "l2", "features": ["x2", "x3", "x4"]}}
    optimum = Oracle(spec, apart, y).solve()
    assert cl.solve(spec, X, y).result.lower_bound <= optimum * (1 + 1e-7)


def test_a_tiny_objective_on_osqp_is_not_unbounded(random):
    X = random.normal(size=(50, 3))
    y, bounds = X @ [1, -2, 3] + random.normal(size=50), cl.Bounds(lower=0)
    plain = fit({"loss": "squared", "regularizer": "l2", "constraints": bounds}, X, y)
    spec = {"loss": "squared", "regularizer": cl.L2(1 / 200_000), "constraints": bounds}
    tiny = fit(spec, X, y, weight=np.full(50, 1 / 200_000), solver="osqp")
    assert tiny.coef == pytest.approx(plain.coef)


@pytest.mark.parametrize("solver", ["auto", "clarabel", "ecos", "scs"])
@pytest.mark.parametrize("loss", ["logistic", "exponential", cl.Matching("sigmoid")], ids=str)
def test_separable_classes_have_no_minimiser(loss, solver):
    frame = {"noise": [1, -1, -1, 1], "dose": [0, 1, 2, 3], "y": ["no", "no", "yes", "yes"]}
    with pytest.raises(cl.UnboundedError, match=r"separable.* by 'dose', so.*Add a regularizer"):
        fit({"loss": loss}, frame, "y", solver=solver)


def test_partial_separation_is_found(random):
    X, y = data_for("logistic", n=3000)
    rare = np.isin(np.arange(3000), np.flatnonzero(y > 0)[[100, 200]])
    with pytest.raises(cl.UnboundedError, match="by 'x5', so"):
        fit({"loss": "logistic"}, np.c_[X, rare], y)
    # A penalty elsewhere does not help; a penalty on that column does, and so does a bound.
    with pytest.raises(cl.UnboundedError, match="by 'x5', so"):
        fit({"loss": "logistic", "regularizer": cl.L2(features=["x0"])}, np.c_[X, rare], y)
    fit({"loss": "logistic", "regularizer": cl.L1(1e-3, features=["x5"])}, np.c_[X, rare], y)
    assert (
        fit({"loss": "logistic", "constraints": cl.Bounds(upper=2)}, np.c_[X, rare], y).coef[5] == 2
    )


def test_a_level_with_only_zero_counts_has_no_minimiser():
    frame = {"site": list("aabbcc"), "count": [1, 2, 3, 0, 0, 0]}
    with pytest.raises(cl.UnboundedError, match=r"zero counts.*'site=c'"):
        fit({"loss": "poisson"}, frame, "count")
    with pytest.raises(cl.UnboundedError, match="intercept"):
        fit({"loss": "poisson", "regularizer": "l2"}, [1, 2, 3], [0, 0, 0])


def test_classes_that_barely_overlap_are_not_separable():
    assert fit({"loss": "logistic"}, [0, 1, 2.0001, 2, 3, 4], [0, 0, 0, 1, 1, 1]).coef[0] > 5


@pytest.mark.parametrize("solver", ["auto", *CONIC])
def test_xor_has_no_hard_margin(solver):
    with pytest.raises(
        cl.InfeasibleError, match=r"no hyperplane.*row 0, row 1, row 2, row 3.*hinge"
    ):
        fit({"loss": "hard_margin"}, [[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1], solver=solver)


@pytest.mark.parametrize("loss", ["squared", "absolute", "logistic"])
def test_conflicting_constraints_are_named_and_no_others(loss):
    constraints = [
        cl.Bounds(upper=1, features=["x0", "x1"]),
        cl.NormBall("linf", 50),
        cl.Linear({"x0": 1, "x1": 1}, at_least=2.001),
        cl.Bounds(lower=0, features=["x3"]),
    ]
    spec, (X, y) = {"loss": loss, "constraints": constraints}, data_for(loss)
    for solver in able_solvers(spec, X, y):
        with pytest.raises(cl.InfeasibleError) as caught:
            fit(spec, X, y, solver=solver)
        assert [f"constraints[{k}]" in str(caught.value) for k in range(4)] == [
            True,
            False,
            True,
            False,
        ]


def test_constraints_that_leave_one_point():
    constraints = [cl.Bounds(upper=1), cl.Linear({"x0": 1, "x1": 1}, at_least=2)]
    for loss in ("squared", "absolute", "logistic"):
        assert list(fit({"loss": loss, "constraints": constraints}, *data_for(loss, p=2)).coef) == [
            1,
            1,
        ]


@pytest.mark.parametrize("solver", ["auto", *CONIC])
def test_tolerances_are_relative(random, solver):
    x = 0.01 + 0.001 * random.normal(size=20)
    y, strength = x + 1e-4 * random.normal(size=20), 1e-6
    model = fit({"loss": "squared", "regularizer": cl.L1(strength)}, x, y, solver=solver)
    dx, dy = x - x.mean(), y - y.mean()
    assert model.coef[0] == pytest.approx((dx @ dy - strength) / (dx @ dx), rel=1e-9)


@pytest.mark.parametrize("loss", ["squared", "absolute", "logistic"])
@pytest.mark.parametrize(
    "regularizer",
    [
        {"type": "l1", "strength": 0},
        {"type": "elastic_net", "l1_ratio": 0},
        {"type": "l1", "features": ["x0", "x1"]},
    ],
    ids=["strength 0", "ratio 0", "free columns"],
)
def test_the_gap_closes_without_l1_to_absorb_the_residual(loss, regularizer):
    spec, (X, y) = {"loss": loss, "regularizer": regularizer}, data_for(loss)
    for solver in able_solvers(spec, X, y):
        assert abs(fit(spec, X, y, solver=solver).result.gap) <= 1e-6


@pytest.mark.parametrize("loss", ["squared", "huber", "absolute", "logistic"])
@pytest.mark.parametrize(
    ("regularizer", "nonzero"),
    [(cl.L1(25), [0]), (cl.GroupL2(25, groups=[[2 * k, 2 * k + 1] for k in range(5)]), [0, 1])],
    ids=["lasso", "group"],
)
def test_every_solver_gives_exact_zeros(random, loss, regularizer, nonzero):
    X = random.normal(size=(150, 10))
    y = 3 * X[:, 0] + 0.3 * random.normal(size=150)
    y, spec = y > 0 if loss == "logistic" else y, {"loss": loss, "regularizer": regularizer}
    for solver in able_solvers(spec, X, y):
        model = fit(spec, X, y, solver=solver)
        assert list(np.flatnonzero(model.coef)) == nonzero, solver
        assert cl.compile(spec, X, y).verify(model).objective == model.result.objective


@pytest.mark.parametrize("solver", ["auto", *CONIC])
def test_tall_least_squares_needs_linear_memory(random, solver):
    X = random.normal(size=(200_000, 10))
    y = X.sum(axis=1) + random.normal(size=len(X))
    fit({"loss": "squared"}, X[:50], y[:50], solver=solver)
    tracemalloc.start()
    try:
        model = fit({"loss": "squared"}, X, y, solver=solver)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * X.nbytes
    assert model.coef == pytest.approx(
        np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0][:10], abs=1e-4
    )


def test_many_small_median_regressions_are_all_certified(random):
    for _ in range(200):
        X = random.normal(size=(90, 2))
        y = X.sum(axis=1) + random.standard_t(2, 90)
        residuals = fit({"loss": "absolute"}, X, y).predict(X) - y
        assert np.sum(np.abs(residuals) < 1e-12) == 3


@pytest.mark.parametrize(
    "loss", ["squared", "absolute", "huber", "minimax", "residual_norm", "exact"]
)
def test_degenerate_shapes(random, loss):
    X = random.normal(size=(30, 3))
    exact = fit({"loss": loss}, X, X @ [1, 2, 3] + 4)
    assert [*exact.coef, exact.intercept] == pytest.approx([1, 2, 3, 4], abs=1e-6)
    assert exact.result.warnings == []
    assert fit({"loss": loss}, X, np.full(30, 0.7)).predict(X) == pytest.approx(0.7)
    for shape in ((1, 3), (5, 12), (5, 200)):
        X, y = random.normal(size=shape), random.normal(size=shape[0])
        with pytest.warns(cl.ConvexLearnWarning, match="not unique"):
            assert fit({"loss": loss}, X, y).predict(X) == pytest.approx(y, abs=1e-6)


def test_one_class_is_named():
    with pytest.raises(cl.DataError, match=r"row 0, column 'kind'.*'cat'"):
        cl.solve({"loss": "hinge"}, pd.DataFrame({"x": [1, 2], "kind": ["cat", "cat"]}), "kind")


@pytest.mark.parametrize("layout", [np.asarray, sparse.coo_matrix])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named(layout, bad):
    X = np.ones((5, 3))
    X[3, 1] = bad
    with pytest.raises(cl.DataError, match="row 3, column 'x1'"):
        cl.solve({"loss": "squared"}, layout(X), np.arange(5))


def test_yaml_means_what_it_says(write):
    write("d.csv", "no,class\n1,010\n2,010\n3,020\n4,020\n2.5,020\n")
    text = (
        "data: {train: d.csv}\nfeatures: [{columns: [no]}]\n"
        "outputs: {target: class, positive: 010}\nloss: logistic\n"
        "regularizer: {type: l2, strength: 1e-4}\n"
    )
    model = cl.solve(write("s.yaml", text))
    assert model.spec.regularizer[0].strength == 1e-4
    assert (model.feature_names, model.classes) == (["no"], ["010", "020"])
    assert model.coef[0] < 0
    with pytest.raises(cl.SpecError, match=r"s\.yaml, line 6: the key 'loss' repeats line 4"):
        cl.solve(write("s.yaml", text + "loss: hinge\n"))
    with pytest.raises(cl.SpecError, match=r"line 5: regulariser: .*Did you mean 'regularizer'"):
        cl.solve(write("s.yaml", text.replace("regularizer", "regulariser")))


def test_bounds_at_which_the_loss_overflows_end_unproved(random):
    X = random.normal(size=(50, 3)) + np.array([1e6, 0, 0])
    spec = {
        "loss": "poisson",
        "intercept": False,
        "regularizer": "l1",
        "constraints": {"type": "bounds", "lower": 0.01},
        "solve": {"solver": "coordinate_descent"},
    }
    with pytest.warns(cl.ConvexLearnWarning, match="No point with a finite objective"):
        result = cl.solve(spec, X, random.poisson(2, 50)).result
    assert (result.status, result.objective) == ("inaccurate", np.inf)
