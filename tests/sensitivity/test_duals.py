"""What the duals tell, against refits, finite differences, CVXPY and scikit-learn."""

import json
import pickle

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import SVC

import convexlearn as cl
from convexlearn.sensitivity.top_k import top_k
from tests.conftest import SPECS
from tests.support.cases import data_for, fit
from tests.support.fairness_cases import FEATURES, matrix, people, spec_of, sums

TIGHT = {"solve": {"tolerance": 1e-10}}


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_support_vectors_are_libsvms(kernel):
    X, y = data_for("hinge", n=80)
    X, y = X[6:], y[6:]
    spec = {"loss": "hinge", "regularizer": "l2"} | TIGHT
    spec |= {"kernel": {"type": "rbf", "gamma": 0.1}} if kernel == "rbf" else {}
    duals, peer = fit(spec, X, y).result.duals, SVC(kernel=kernel, gamma=0.1, tol=1e-9).fit(X, y)
    assert duals.support.tolist() == sorted(peer.support_)
    assert duals.pulls[peer.support_] == pytest.approx(peer.dual_coef_[0], abs=1e-4)
    assert duals.capped.tolist() == sorted(peer.support_[np.abs(peer.dual_coef_[0]) == 1])
    margins = y * peer.decision_function(X)
    assert margins[duals.pinned] == pytest.approx(1, abs=1e-4)
    assert duals.examples.pinned + duals.examples.capped == duals.examples.pulling
    worst = next(each for each in duals.examples.leading if each.role == "capped")
    assert worst.row == margins.argmin()


@pytest.mark.parametrize(
    "loss",
    ["squared", "absolute", "huber", {"type": "epsilon_insensitive", "epsilon": 0.5}],
    ids=str,
)
@pytest.mark.parametrize("kind", ["single", "targets", "tasks", "kernel", "boosting"])
def test_a_pull_is_the_optimums_slope_in_the_target(loss, kind):
    data = people(n=30) | {"task": np.arange(30) % 2, "y2": people(1, 30)["y"]}
    data["y2"][::4] = np.nan
    spec = spec_of([], loss, regularizer="l2", data={"weight": "w", "offset": "o"})
    spec |= {
        "targets": {"outputs": {"target": ["y", "y2"]}},
        "tasks": {"outputs": {"target": "y", "task": "task"}},
        "kernel": {"kernel": "rbf"},
        "boosting": {"features": {"columns": ["a", "b"], "expand": "stumps"}},
    }.get(kind, {}) | {"solve": {"tolerance": 1e-9}}
    step = np.random.default_rng(0).normal(size=30) * 1e-3
    up, down = (fit(spec, data | {"y": data["y"] + s}).result.objective for s in (step, -step))
    duals = fit(spec, data).result.duals
    assert duals.pulls.reshape(30, -1)[:, 0] @ step == pytest.approx((up - down) / 2, abs=3e-5)
    for each in duals.examples.leading:
        assert each.pull in np.atleast_1d(duals.pulls[each.row])
        assert each.pull * each.residual > -1e-4


@pytest.mark.parametrize("loss", ["softmax", "multiclass_hinge"])
def test_the_pulls_on_classes_balance_the_penalty(loss):
    data = people()
    model = fit(spec_of([], loss, regularizer="l2", outputs={"target": "group"}) | TIGHT, data)
    duals = model.result.duals
    assert matrix(data).T @ duals.pulls == pytest.approx(model.coef, abs=2e-3)
    assert (len(duals.support) == 60) == (loss == "softmax")
    assert all(each.output == data["group"][each.row] for each in duals.examples.leading)


def test_rows_keep_their_place_in_the_file(write):
    random = np.random.default_rng(0)
    x = random.normal(size=40)
    y, weight = 2 * x + random.normal(size=40) / 10, np.arange(40) % 5 > 0
    y[[11, 12, 33, 34]] += [30, 50, -40, 20]
    lines = "".join(f"{a},{b},{c:d}\n" for a, b, c in zip(x, y, weight, strict=True))
    data = {"train": str(write("d.csv", f"x,y,w\n\n{lines}")), "weight": "w"}
    spec = {"data": data, "outputs": {"target": "y"}, "loss": "huber"}
    duals = fit(spec).result.duals
    assert duals.capped.tolist() == [11, 12, 33, 34]
    assert [each.row for each in duals.examples.leading[:4]] == [12, 33, 11, 34]
    assert duals.examples.leading[0].place == "line 15 (row 13)"
    assert duals.examples.leading[1].residual == pytest.approx(-40, abs=0.5)
    assert duals.support.tolist() == np.flatnonzero(weight).tolist()
    held_out = fit(spec | {"data": data | {"holdout": 0.25}}).result.duals
    assert (len(held_out.pulls), len(held_out.support)) == (40, 24)


def test_a_median_fit_passes_through_its_pinned_rows_whatever_the_outliers():
    X, y = data_for("absolute")
    y[3] = 1e12
    model = fit({"loss": "absolute"}, X, y)
    duals = model.result.duals
    assert duals.pinned.tolist() == np.flatnonzero(abs(model.predict(X) - y) < 1e-6).tolist()
    assert (len(duals.pinned), duals.examples.leading[6].row) == (6, 3)


NUMBERS = [
    ({"type": "bounds", "lower": -0.01, "upper": 0.2}, "lower"),
    ({"type": "bounds", "lower": -0.01, "upper": 0.2}, "upper"),
    ({"type": "linear", "terms": {"a": 2, "b": -30}, "equals": 0.3}, "equals"),
    ({"type": "linear", "terms": {"a": 1, "d": 1}, "at_least": 3, "at_most": 9}, "at_least"),
    ({"type": "linear", "terms": {"a": 1, "d": 1}, "at_least": 3, "at_most": 9}, "at_most"),
    *(({"type": "norm_ball", "norm": n, "radius": 0.2}, "radius") for n in ("l1", "l2", "linf")),
    ({"type": "norm_ball", "norm": "l2", "radius": 0}, "radius"),
    ({"type": "norm_ball", "norm": "l2", "radius": 50}, "radius"),
    *(({"type": "covariance", "column": "age", "bound": b}, "bound") for b in (0, 0.2, 99)),
    *(({"type": "covariance", "column": "group", "bound": b}, "bound") for b in (0, 0.02)),
    ({"type": "covariance", "column": "sex", "bound": 0}, "bound"),
    *(({"type": "calibration", "column": "group", "bound": b}, "bound") for b in (0, 0.02)),
]


def check_price(spec, constraint, number, data):
    def at(step):
        return fit(spec | {"constraints": constraint | {number: constraint[number] + step}}, data)

    result = at(0).result
    (found,) = (each for each in result.duals.constraints if each.parameter == number)
    slope = (at(1e-5).result.objective - result.objective) / 1e-5
    assert found.price == pytest.approx(slope, rel=1e-2, abs=2e-3)
    assert found.binds == (abs(slope) > 2e-3)


@pytest.mark.parametrize(("constraint", "number"), NUMBERS, ids=str)
@pytest.mark.parametrize(
    ("loss", "target"), [("squared", "y"), ("absolute", "y"), ("squared", ["y", "age"])], ids=str
)
def test_a_price_is_the_optimums_slope_in_its_number(loss, target, constraint, number):
    spec = spec_of([], loss, regularizer="l2", outputs={"target": target}) | TIGHT
    spec["features"]["standardize"] = True
    check_price(spec, constraint, number, people())


@pytest.mark.parametrize("regularizer", [None, "l2"])
@pytest.mark.parametrize("radius", [0.5, 1000])
def test_the_price_of_a_ball_on_a_kernel(regularizer, radius):
    spec = spec_of([], regularizer=regularizer, kernel={"type": "rbf", "gamma": 0.3}) | TIGHT
    if regularizer or radius < 1:
        check_price(spec, {"type": "norm_ball", "norm": "l2", "radius": radius}, "radius", people())


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_each_entrys_price_is_cvxpys_dual(seed):
    data, w, b = people(seed, loss="logistic"), cp.Variable(5), cp.Variable()
    fair = {"type": "covariance", "column": "group", "bound": 0.03}
    z = matrix(data) @ w + b
    covariances = cp.hstack(sums(fair, data, z, 0, np.ones(60)))
    held = [w <= 0.3, cp.abs(covariances) <= 0.03]
    total = cp.sum(cp.logistic(-cp.multiply(data["y"], z))) + cp.sum_squares(w) / 2
    cp.Problem(cp.Minimize(total), held).solve("CLARABEL")
    spec = spec_of([{"type": "bounds", "upper": 0.3}, fair], "logistic", regularizer="l2")
    bounds, levels = fit(spec | TIGHT, data).result.duals.constraints
    names = FEATURES, ["group=p", "group=q", "group=r"]
    for ours, theirs, own in zip((bounds, levels), held, names, strict=True):
        prices = dict.fromkeys(own, 0) | {each.name: -each.price for each in ours.leading}
        assert list(prices.values()) == pytest.approx(theirs.dual_value, rel=1e-2, abs=1e-2)
    values = [each.value for each in sorted(levels.leading, key=lambda each: each.name)]
    assert values == pytest.approx(covariances.value, abs=1e-4)


@pytest.mark.parametrize(("radius", "binds"), [(0.2, True), (2, False), (100, False)])
def test_a_constraint_in_cvxpy_says_whether_it_binds(radius, binds):
    ball = cl.CustomConstraint(lambda w: [cp.norm(w, 3) <= radius])
    (found,) = fit(spec_of(ball, regularizer=cl.L2(9)), people()).result.duals.constraints
    assert (found.binds, found.price) == (binds, None)


def test_constraints_without_a_number_say_whether_they_bind():
    loss = {"type": "quantile", "tau": [0.45, 0.55], "noncrossing": True}
    rising, falling = (cl.Monotone("a", way) for way in ("increasing", "decreasing"))
    for constraints, its_loss, expected in [
        (rising, "squared", {"least step": False}),
        (falling, "squared", {"largest step": True}),
        (cl.Simplex(), "squared", {"floor": True, "total": True}),
        ([], loss, {"overlap": True}),
    ]:
        found = fit(spec_of(constraints, its_loss), people()).result.duals.constraints
        assert {each.parameter: each.binds for each in found} == expected


@pytest.mark.parametrize(
    ("loss", "more"),
    [
        ("squared", {}),
        ("logistic", {}),
        ("absolute", {}),
        ("squared", {"constraints": {"type": "covariance", "column": "age", "bound": 0.2}}),
        ("squared", {"outputs": {"target": ["y", "o"]}}),
    ],
    ids=str,
)
@pytest.mark.parametrize("squares", [[], ["l2"]], ids=str)
def test_a_feature_enters_at_its_strength(loss, more, squares):
    data, spec = people(loss=loss), spec_of([], loss) | more | TIGHT
    spec["features"]["standardize"] = True
    strength = {"squared": 25, "absolute": 15, "logistic": 8}[loss]

    def at(weights):
        l1 = {"type": "l1", "strength": strength, "weights": weights}
        return fit(spec | {"regularizer": [l1, *squares]}, data)

    model = at(None)
    unused, out = model.result.duals.unused, ~model.coef.reshape(5, -1).any(axis=1)
    assert {each.name for each in unused.leading} == set(np.array(FEATURES)[out]) != set()
    assert ((model.result.duals.shares < 1) == out).all()
    for each in unused.leading[:2]:
        j = FEATURES.index(each.name)
        assert not at({each.name: 1.01 * each.enters_at / strength}).coef[j].any()
        assert at({each.name: 0.99 * each.enters_at / strength}).coef[j].any()
        if not more:
            assert each.gain == pytest.approx(data[each.name] @ model.result.duals.pulls, rel=1e-4)


@pytest.mark.parametrize("l1", [0, 2])
def test_a_group_enters_at_its_strength(l1):
    data = people() | {"team": np.array(list("uvwx"))[np.arange(60) % 4]}
    spec = spec_of([], features={"columns": ["a", "b", "team"]}) | TIGHT

    def at(strength):
        groups = [cl.GroupL2(12, features=["a", "b"]), cl.GroupL2(strength, features=["team"])]
        return fit(spec | {"regularizer": [*groups, cl.L1(l1)]}, data)

    (team,) = at(12).result.duals.unused.leading
    assert (team.name, team.key, team.gain) == ("team", "regularizer[1]", None)
    assert not at(1.02 * team.enters_at).coef[2:].any()
    assert at(0.98 * team.enters_at).coef[2:].any()


def test_a_ball_ranks_features_as_the_lasso_does():
    data = people()
    lasso = fit(spec_of([], regularizer=cl.L1(10)) | TIGHT, data)
    ball = fit(spec_of(cl.NormBall("l1", np.abs(lasso.coef).sum())) | TIGHT, data).result.duals
    assert ball.constraints[0].price == pytest.approx(-10, rel=1e-3)
    assert ball.shares == pytest.approx(lasso.result.duals.shares, abs=1e-3)
    assert ball.shares.min() < 0.9


def test_a_feature_that_a_bound_blocks_never_enters():
    duals = fit(spec_of(cl.Bounds(0), regularizer="l1"), people()).result.duals
    blocked = next(each for each in duals.unused.leading if each.name == "b")
    assert blocked.share == 0 > blocked.gain
    assert duals.constraints[0].unique is False


def test_it_says_where_duals_are_not_unique():
    X, y = data_for("absolute")
    once = fit({"loss": "absolute"}, X, y).result.duals
    assert (once.examples.unique, once.notes) == (True, [])
    twice = fit({"loss": "absolute"}, np.vstack([X, X]), np.tile(y, 2))
    assert twice.result.duals.examples.unique is False
    assert "pulls may not be unique" in twice.summary(duals=True)
    same = [cl.Linear({"x0": k, "x1": k}, equals=k) for k in (1, 2)]
    spec = {"loss": "squared", "constraints": [*same, cl.Linear({"x2": 1, "x3": 1}, equals=0)]}
    assert [each.unique for each in fit(spec, X, y).result.duals.constraints] == [
        False,
        False,
        True,
    ]


def test_only_an_optimal_fit_has_duals():
    X, y = data_for("logistic")
    with pytest.warns(cl.ConvexLearnWarning):
        model = cl.solve({"loss": "logistic", "solve": {"time_limit": 1e-9}}, X, y)
    assert model.result.duals is None


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_they_survive_saving_and_pickling(loss, tmp_path):
    model = fit(spec_of(cl.Covariance("sex"), loss, regularizer=cl.L1(8)), people())
    model.save(tmp_path / "m.cvx")
    ours = model.result.duals
    for other in (cl.load(tmp_path / "m.cvx"), pickle.loads(pickle.dumps(model))):
        assert other.result.duals == ours
        assert other.summary() == model.summary()
        for name in ("pulls", "support", "pinned", "capped", "shares"):
            assert np.array_equal(getattr(other.result.duals, name), getattr(ours, name))


def test_stack_loss_has_its_known_outliers(run):
    """Rows 1, 3, 4 and 21 are those that the literature on these data singles out."""
    found = json.loads(
        run("solve", SPECS / "stackloss.yaml", "--json", "--set", "loss=absolute")[1]
    )
    capped = [each for each in found["duals"]["examples"]["leading"] if each["role"] == "capped"]
    assert {each["row"] + 1 for each in capped[:4]} == {1, 3, 4, 21}


def test_names_stay_text_in_the_summary():
    data = people() | {"group": np.array(["\x1b[2J", "q", "r"])[np.arange(60) % 3]}
    assert "group=\\x1b[2J" in fit(spec_of(cl.Calibration("group")), data).summary()


@given(st.integers(0, 3000), st.integers(1, 20))
def test_leaders_are_the_largest(n, count):
    sizes = np.maximum(np.random.default_rng(n).integers(-50, 200, n), 0).astype(float)
    expected = sorted(np.flatnonzero(sizes), key=lambda j: -sizes[j])[:count]
    assert top_k(sizes, count).tolist() == expected
