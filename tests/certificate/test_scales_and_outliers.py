"""No scale, outlier or near dependence in the data makes the certificate claim something false."""

import cvxpy as cp
import numpy as np
import pytest

import convexlearn as cl
from convexlearn.certificate import dual
from convexlearn.certificate.gap import certify
from convexlearn.problem.terms import Solution

FAMILIES = {
    "lasso": {"regularizer": "l1"},
    "ridge on clarabel": {"regularizer": "l2", "solve": {"solver": "clarabel"}},
    "dual": {"regularizer": "l2", "solve": {"solver": "clarabel", "form": "dual"}},
    "kernel": {"kernel": "rbf", "regularizer": "l2"},
    "stumps": {"features": {"expand": "stumps"}, "regularizer": {"type": "l2", "strength": 30}},
}


def regression(n=60, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 3))
    return X, X @ [3, -2, 1] + random.normal(size=n), X[:, 2] + random.normal(size=n)


def moved(values, place, value):
    values = values.copy()
    values[place] = value
    return values


def proved(*arguments, **options):
    model = cl.solve(*arguments, **options)
    assert model.result.status == "optimal"
    return model


@pytest.mark.parametrize("loss", ["huber", "absolute", "quantile"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_wild_target_gives_the_fit_of_a_merely_large_one(family, loss):
    X, y, _ = regression()
    spec = {**FAMILIES[family], "loss": loss}
    large, wild = (proved(spec, X, moved(y, 0, value)) for value in (1e2, 1e13))
    wild.intercept += 0 if loss == "huber" else large.intercept - wild.intercept
    assert wild.predict(X) == pytest.approx(large.predict(X), abs=1e-3)


@pytest.mark.parametrize("family", ["lasso", "kernel"])
@pytest.mark.parametrize("loss", [{"type": "quantile", "tau": 0.1}, {"type": "huber"}])
def test_wild_targets_may_be_the_majority(family, loss):
    X, y, _ = regression(200)
    sides = np.where(np.arange(120) % 2 | (loss["type"] == "quantile"), 1, -1)
    spec = {**FAMILIES[family], "loss": loss}
    large, wild = (proved(spec, X, moved(y, slice(120), size * sides)) for size in (1e2, 1e9))
    assert np.ptp(wild.predict(X) - large.predict(X)) < 0.01


@pytest.mark.parametrize("family", ["lasso", "kernel"])
def test_a_fit_among_large_targets_is_proved_beside_tiny_ones(family):
    X, y, other = regression(200)
    y = np.where(X[:, 0] > -0.3, 1e3 * np.abs(y), 1e-6 * other)
    proved({**FAMILIES[family], "loss": {"type": "quantile", "tau": 0.3}}, X, y)


@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_a_wild_target_does_not_let_a_constant_pass(loss):
    X, y, _ = regression()
    compiled = cl.compile({"loss": loss}, X, moved(y, 0, 1e13))
    model = compiled.solve()
    model.coef = 0 * model.coef
    assert compiled.verify(model).status == "inaccurate"


@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_a_wild_cell_does_not_hide_the_rest_of_a_reconstruction(loss):
    random = np.random.default_rng(0)
    X = np.outer(random.normal(size=40), 3 * random.normal(size=8))
    X += 0.1 * random.normal(size=X.shape)
    spec = {
        "outputs": {"type": "codes"},
        "loss": loss,
        "regularizer": {"type": "trace", "strength": 5},
    }
    Z, b, large = cp.Variable(X.shape), cp.Variable((1, 8)), moved(X, (0, 0), 1e2)
    residuals = Z + np.ones((40, 1)) @ b - large
    total = cp.sum(cp.abs(residuals) if loss == "absolute" else cp.huber(residuals) / 2)
    cp.Problem(cp.Minimize(total + 5 * cp.normNuc(Z))).solve("CLARABEL")
    model = proved(spec, moved(X, (0, 0), 1e13))
    assert model.codes @ model.dictionary == pytest.approx(Z.value - Z.value.mean(axis=0), abs=0.02)


@pytest.mark.parametrize("wild", [1e3, 1e6])
def test_a_wild_row_does_not_hide_the_other_clusters(wild):
    random = np.random.default_rng(0)
    X = random.normal(size=(40, 2)) + np.repeat([[0], [6]], 20, axis=0)
    spec = {"loss": "squared", "outputs": {"type": "clusters", "count": 3}}
    result = proved(spec, np.vstack([X, [wild, 0]])).result
    within = sum(np.sum((half - half.mean(axis=0)) ** 2) / 2 for half in np.split(X, 2))
    assert result.lower_bound == pytest.approx(within, rel=1e-5)


def test_a_wild_rating_does_not_hide_the_rest_of_a_completion():
    random = np.random.default_rng(0)
    cells = random.choice(40 * 30, 600, replace=False)
    table = {"user": cells // 30, "film": cells % 30}
    y = random.normal(size=40)[table["user"]] * random.normal(size=30)[table["film"]]
    spec = {
        "outputs": {"type": "matrix", "target": "y", "row": "user", "column": "film"},
        "loss": "huber",
        "regularizer": {"type": "trace", "strength": 3},
        "solve": {"solver": "low_rank"},
    }
    large, wild = (proved(spec, {**table, "y": moved(y, 0, value)}) for value in (1e2, 1e13))
    assert wild.predict(table) == pytest.approx(large.predict(table), abs=0.01)


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_small_target_beside_a_huge_one_is_fitted_as_if_alone(family, loss):
    X, y, other = regression()
    spec = {**FAMILIES[family], "loss": loss}
    both = proved(spec, X, np.column_stack([y, 1e7 * other]))
    assert both.predict(X)[:, 0] == pytest.approx(proved(spec, X, y).predict(X), abs=0.01)


@pytest.mark.parametrize(
    ("loss", "solver"),
    [("squared", "kernel_newton"), ("huber", "kernel_newton"), ("absolute", "smo")],
)
def test_kernel_solvers_fit_a_small_target_without_a_factor(loss, solver):
    X, y, other = regression(200)
    spec = {"kernel": "rbf", "loss": loss, "regularizer": "l2", "solve": {"solver": solver}}
    both = proved(spec, X, np.column_stack([y, 1e7 * other]))
    assert both.predict(X)[:, 0] == pytest.approx(proved(spec, X, y).predict(X), abs=0.01)


@pytest.mark.parametrize("atom", [cp.square, cp.abs, cp.huber])
def test_a_loss_in_cvxpy_fits_a_small_target_as_if_alone(atom):
    X, y, other = regression()
    spec = cl.Spec(objective=cl.CustomLoss(lambda z, y: atom(z - y)) + 5 * cl.L1())
    compiled = cl.compile(spec, X, np.column_stack([y, 1e7 * other]))
    both = compiled.solve()
    assert both.result.status == compiled.verify(both).status == "optimal"
    assert both.coef[:, 0] == pytest.approx(proved(spec, X, y).coef, abs=0.01)


@pytest.mark.parametrize(("wild", "status"), [(1e9, "optimal"), (1e18, "inaccurate")])
def test_a_wild_target_under_a_loss_in_cvxpy_is_fitted_or_not_proved(wild, status):
    X, y, _ = regression()
    spec = cl.Spec(objective=cl.CustomLoss(lambda z, y: cp.huber(z - y) / 2))
    model = cl.solve(spec, X, moved(y, 0, wild))
    assert model.result.status == status
    if status == "optimal":
        expected = proved({"loss": "huber"}, X, moved(y, 0, 1e2))
        assert model.coef == pytest.approx(expected.coef, abs=0.01)


@pytest.mark.parametrize("loss", [cl.Squared(), cl.CustomLoss(lambda z, y: cp.square(z - y))])
def test_an_unfitted_small_target_does_not_pass(loss):
    X, y, other = regression()
    compiled = cl.compile(cl.Spec(objective=loss), X, np.column_stack([y, 1e7 * other]))
    model = compiled.solve()
    model.coef = model.coef * [0, 1]
    assert compiled.verify(model).status == "inaccurate"


@pytest.mark.parametrize("loss", ["absolute", "squared", "huber"])
@pytest.mark.parametrize("scale", [1e3, 1e9])
def test_a_constraint_holds_for_the_coefficient_of_a_huge_column(loss, scale):
    X, y, _ = regression()
    X = X * [1e-6, -scale, 1]
    bounds = {"type": "bounds", "lower": 0}
    rules = [{"type": "linear", "terms": {"x0": 1, "x1": 1}, "at_most": 0}, bounds]
    compiled = cl.compile({"loss": loss, "constraints": rules}, X, y)
    model = compiled.solve()
    alone = proved({"loss": loss, "constraints": bounds}, X[:, 2:], y)
    assert model.result.status == "optimal"
    assert model.result.objective == pytest.approx(alone.result.objective, rel=1e-6)
    free = proved({"loss": loss}, X[:, 1:], y)
    model.coef, model.intercept = np.append(0.0, free.coef), free.intercept
    assert compiled.verify(model).violation > 1e-8


@pytest.mark.parametrize("seed", range(5))
def test_a_simplex_on_raw_columns_is_met_and_proved(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(28, 5)) * [4e8, 1e-5, 1e6, 3e6, 10]
    rules = [
        {"type": "bounds", "features": ["x2", "x3", "x4"], "lower": 0.262},
        {"type": "simplex", "features": ["x0", "x1", "x3"]},
    ]
    spec = {"loss": "squared", "regularizer": "l1", "features": {"standardize": True}}
    model = proved({**spec, "constraints": rules}, X, 1e7 * random.normal(size=28))
    assert model.coef[[0, 1, 3]].sum() == pytest.approx(1, abs=1e-12)
    assert model.coef[2:].min() >= 0.262


@pytest.mark.parametrize("loss", ["squared", "absolute", "logistic"])
@pytest.mark.parametrize("degree", [3, 5, 7])
def test_the_bound_on_raw_powers_of_a_year_is_below_what_centred_ones_reach(loss, degree):
    random = np.random.default_rng(degree)
    year = random.integers(1990, 2025, 200).astype(float)
    t = (year - 2007) / 17
    y = np.polynomial.chebyshev.chebval(t, [0] * degree + [2]) + random.normal(size=200)
    y = y > 0 if loss == "logistic" else y
    powers = np.arange(1, degree + 1)
    reached = proved({"loss": loss}, t[:, None] ** powers, y).result.objective
    result = cl.solve({"loss": loss}, year[:, None] ** powers, y).result
    assert result.lower_bound <= reached * (1 + 1e-6)
    if result.status != "optimal":
        assert "so nearly depend on each other" in " ".join(result.warnings)


@pytest.mark.parametrize("difference", [1e-6, 1e-10, 1e-13])
def test_a_small_difference_between_columns_does_not_count_as_zero(difference):
    X, _, y = regression()
    twins = np.column_stack([X[:, 0], X[:, 0] + difference * X[:, 2]])
    apart = np.column_stack([twins[:, 0], (twins[:, 1] - twins[:, 0]) / difference])
    reached = proved({"loss": "squared"}, apart, y).result.objective
    assert cl.solve({"loss": "squared"}, twins, y).result.lower_bound <= reached * (1 + 1e-9)


def test_columns_that_differ_only_by_rounding_are_proved():
    X, y, _ = regression()
    with_sum = np.column_stack([X, X @ [0.1, 0.7, 1 / 3]])
    alone = proved({"loss": "squared"}, X, y).result.objective
    assert proved({"loss": "squared"}, with_sum, y).result.objective == pytest.approx(alone)


def test_a_certificate_out_of_time_factorises_nothing_large(monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 120))
    spec = {"loss": "softmax", "regularizer": "trace"}
    problem = cl.compile(spec, X, random.integers(6, size=300))._task.problem
    zero = problem.zero_solution()
    guess = Solution(zero.w, [0.01 * random.normal(size=len(alpha)) for alpha in zero.duals])
    widths, solve = [], dual.normal_equations
    monkeypatch.setattr(
        dual, "normal_equations", lambda p, d: widths.append(p.width) or solve(p, d)
    )
    with np.errstate(all="ignore"):
        hurried = certify(problem, guess, 1e-6, seconds=0.0)
        assert max(widths, default=0) <= 6
        assert 0 <= hurried.lower_bound <= certify(problem, guess, 1e-6).lower_bound
    assert max(widths) == problem.width
