"""Powers of columns far from zero, against exact arithmetic and against Chebyshev polynomials."""

import itertools
import json
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.polynomial import chebyshev
from scipy import sparse

import convexlearn as cl
from tests.conftest import FIXTURES
from tests.support.cases import fit

RANDOM = np.random.default_rng(0)
YEARS = np.arange(1990.0, 2025)
COLUMNS = {
    "years": YEARS,
    "timestamps": 1.7e9 + RANDOM.integers(0, 3_000_000, 35),
    "latitudes": 48.85 + RANDOM.uniform(0, 0.01, 35),
    "skewed": np.round(RANDOM.lognormal(8, 2.5, 35)),
}
NOISE = 0.05 * RANDOM.normal(size=35)
exactly = np.frompyfunc(Fraction, 1, 1)


def target(x):
    u = np.argsort(np.argsort(x)) / 17 - 1
    return np.sin(4 * u) + u + NOISE


def powers(degree, **keys):
    expand = {"type": "polynomial", "degree": degree}
    return {"features": {"expand": expand}, "loss": "squared", **keys}


def exact_powers(x, degree):
    return np.column_stack([exactly(x) ** k for k in range(1, degree + 1)])


def in_chebyshev(x, degree):
    return chebyshev.chebvander((x - 2007) / 17, degree)[:, 1:]


def solved(A, b):
    """By Gauss-Jordan elimination, for a positive definite A."""
    M = np.column_stack([A, b])
    for i in range(len(M)):
        M[i] = M[i] / M[i, i]
        M -= np.outer(M[:, i] * (np.arange(len(M)) != i), M[i])
    return M[:, -1]


def exact_fit(F, y, l1=0, l2=0, intercept=True):
    """Return an elastic net's optimum and coefficients, by trying all signs in fractions."""
    y, l1, l2, p = exactly(y), Fraction(l1), Fraction(l2), F.shape[1]
    if intercept:
        F, y = F - F.sum(axis=0) / len(F), y - y.sum() / len(y)
    G, b, found = F.T @ F + l2 * np.eye(p, dtype=object), F.T @ y, []
    for signs in itertools.product((-1, 0, 1) if l1 else (1,), repeat=p):
        w, active = np.zeros(p, object), np.flatnonzero(signs)
        w[active] = solved(G[np.ix_(active, active)], (b - l1 * np.array(signs, object))[active])
        found.append((float((y @ y + w @ G @ w) / 2 - b @ w + l1 * abs(w).sum()), w.astype(float)))
    return min(found, key=lambda each: each[0])


@pytest.mark.parametrize("x", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("strength", [0, 1e-9, 1])
def test_a_polynomial_reaches_the_exact_optimum(x, intercept, strength):
    spec = powers(7, intercept=intercept, regularizer={"type": "l2", "strength": strength})
    best, coef = exact_fit(exact_powers(x, 7), target(x), l2=strength, intercept=intercept)
    model = fit(spec, x[:, None], target(x))
    assert model.result.status == "optimal"
    assert model.result.objective == pytest.approx(best, rel=1e-8)
    assert model.result.lower_bound <= best * (1 + 1e-10)
    assert model.coef == pytest.approx(coef, rel=1e-5, abs=1e-9 * abs(coef).max())


@pytest.mark.parametrize("x", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize("penalty", [{}, {"l2": 1e-3}, {"l1": 1e-3}], ids=str)
def test_so_do_truncated_powers(x, penalty):
    knot = float(np.median(x))
    expand = {"type": "spline", "basis": "truncated_power", "knots": [knot]}
    regularizer = [{"type": name, "strength": value} for name, value in penalty.items()]
    F = np.column_stack([exact_powers(x, 3), np.maximum(exactly(x) - Fraction(knot), 0) ** 3])
    spec = {"features": {"expand": expand}, "loss": "squared", "regularizer": regularizer}
    result = fit(spec, x[:, None], target(x)).result
    assert result.status == "optimal"
    assert result.objective == pytest.approx(exact_fit(F, target(x), **penalty)[0], rel=2e-6)


@pytest.mark.parametrize("strength", [1e-5, 0.1, 1e30])
def test_the_lasso_zeroes_the_stated_coefficients(strength):
    best, coef = exact_fit(exact_powers(YEARS, 5), target(YEARS), l1=strength)
    spec = powers(5, regularizer={"type": "l1", "strength": strength})
    model = fit(spec, YEARS[:, None], target(YEARS))
    assert model.result.objective == pytest.approx(best, rel=1e-6)
    assert 0 in coef
    assert model.coef == pytest.approx(coef, rel=1e-4, abs=0)


def test_a_ridge_on_some_powers_leaves_the_others_free():
    spec = powers(6, regularizer={"type": "l2", "features": ["x0^6"], "strength": 1e60})
    best = exact_fit(exact_powers(YEARS, 5), target(YEARS))[0]
    assert fit(spec, YEARS[:, None], target(YEARS)).result.objective == pytest.approx(best)


def test_a_constraint_names_a_stated_coefficient():
    spec = powers(6, constraints={"type": "linear", "terms": {"x0^3": 1}, "equals": 0})
    best, coef = exact_fit(np.delete(exact_powers(YEARS, 6), 2, axis=1), target(YEARS))
    model = fit(spec, YEARS[:, None], target(YEARS))
    assert model.result.objective == pytest.approx(best)
    assert model.coef == pytest.approx(np.insert(coef, 2, 0), rel=1e-5, abs=0)


@pytest.mark.parametrize("standardize", [False, True])
def test_bounds_hold_exactly(standardize):
    x = COLUMNS["timestamps"]
    y = ((x - x.min()) / np.ptp(x)) ** 3 + NOISE
    spec = powers(2 if standardize else 6, constraints={"type": "bounds", "lower": 0})
    spec["features"]["standardize"] = standardize
    model = fit(spec, x[:, None], y)
    # Of all the powers, the highest is the most convex.
    best = exact_fit(exact_powers(x, len(model.coef))[:, -1:], y)[0]
    assert model.result.objective == pytest.approx(best, rel=2e-6)
    assert model.coef.min() >= 0


@pytest.mark.parametrize("solver", ["interior_point", "newton", "clarabel"])
def test_a_named_solver_gets_the_working_basis(solver):
    spec = powers(8, regularizer={"type": "l1", "strength": 1e-30}, solve={"solver": solver})
    best = exact_fit(exact_powers(YEARS, 8), target(YEARS))[0]
    assert fit(spec, YEARS[:, None], target(YEARS)).result.objective == pytest.approx(best)


@pytest.mark.parametrize(
    "keys",
    [
        {"regularizer": "l1", "solve": {"solver": "coordinate_descent"}},
        {"features": {"expand": ["polynomial", {"type": "polynomial", "degree": 1}]}},
    ],
)
def test_powers_that_rounding_would_merge_are_refused_where_they_get_no_basis(keys):
    seconds = np.arange(12.0)
    with pytest.raises(cl.SpecError, match="standardize: true"):
        cl.solve(powers(2, **keys), 1.7e9 + seconds[:, None], seconds**2)


def test_a_standardised_polynomial_of_high_degree():
    x = COLUMNS["skewed"]
    spec = powers(10)
    spec["features"]["standardize"] = True
    best = exact_fit(exact_powers((x - x.mean()) / x.std(), 10), target(x))[0]
    assert fit(spec, x[:, None], target(x)).result.objective == pytest.approx(best)


@pytest.mark.parametrize("loss", ["absolute", "huber", "poisson"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_predictions_are_those_of_chebyshev_features(loss, form, tmp_path):
    y, later = np.exp(target(YEARS)), np.array([1988.5, 2000.25, 2026])
    expected = fit({"loss": loss}, in_chebyshev(YEARS, 8), y).predict(in_chebyshev(later, 8))
    spec = powers(8, loss=loss)
    fit(spec, form(YEARS[:, None]), y).save(tmp_path / "m.zip")
    model = cl.load(tmp_path / "m.zip")
    assert model.predict(form(later[:, None])) == pytest.approx(expected, rel=1e-3)
    assert cl.compile(spec, YEARS[:, None], y).verify(model).status == "optimal"


def test_products_of_several_columns():
    a, b = RANDOM.uniform(-1, 1, (2, 80))
    y = np.sin(3 * a * b) + 0.1 * RANDOM.normal(size=80)
    expected = fit(powers(5), np.column_stack([a, b]), y).result.objective
    far = np.column_stack([2000 + 17 * a, 1.7e9 + 1e6 * b])
    assert fit(powers(5), far, y).result.objective == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("method", ["standard_errors", "laplace"])
def test_intervals_are_those_of_chebyshev_features(method):
    y, later = target(YEARS), np.array([1991.5, 2026])
    theirs = fit({"loss": "squared", "uncertainty": method}, in_chebyshev(YEARS, 6), y)
    ours = fit(powers(6, uncertainty=method), YEARS[:, None], y)
    expected = np.array(theirs.predict_interval(in_chebyshev(later, 6)))
    assert np.array(ours.predict_interval(later[:, None])) == pytest.approx(expected)
    # The sixth Chebyshev polynomial leads with 32·u⁶.
    assert ours.coef_std[-1] == pytest.approx(theirs.coef_std[-1] * 32 / 17**6, rel=1e-6, abs=0)


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_a_path_runs_from_nothing_to_the_whole_polynomial(norm):
    y = target(YEARS)
    path = cl.solve_path(powers(5, regularizer=norm), YEARS[:, None], y, count=8)
    assert {result.status for result in path.results} == {"optimal"}
    assert path.results[0].metrics["train"]["r2"] < 0.05
    # No quartic gets beyond 0.97.
    assert path.results[-1].metrics["train"]["r2"] > 0.98


def test_a_program_keeps_the_stated_coefficients_as_its_variables():
    x = np.linspace(1, 1.02, 35)[:, None]
    spec = powers(4, regularizer={"type": "l2", "strength": 1e-3})
    problem = cl.to_cvxpy(spec, x, target(YEARS))
    problem.solve(cp.CLARABEL)
    model = fit(spec, x, target(YEARS))
    assert model._state.features.has_working_basis
    assert problem.var_dict["coef"].value == pytest.approx(model.coef, rel=1e-4)


@pytest.mark.xdist_group("dask")
@pytest.mark.parametrize("l2", [0, 1])
def test_on_a_cluster(cluster, tmp_path, l2):
    frame = pd.DataFrame({"year": YEARS, "y": target(YEARS)})
    for j, rows in enumerate((slice(0, 9), slice(9, None))):
        frame[rows].to_csv(tmp_path / f"part-{j}.csv", index=False)
    spec = powers(6, outputs={"target": "y"}, regularizer={"type": "l2", "strength": l2})
    on_workers = spec | {"solve": {"scheduler": cluster}}
    model = fit(on_workers, str(tmp_path))
    best = exact_fit(exact_powers(YEARS, 6), frame.y.to_numpy(), l2=l2)[0]
    assert model.result.objective == pytest.approx(best)
    assert model.predict(frame) == pytest.approx(fit(spec, frame).predict(frame), abs=1e-6)
    assert cl.compile(on_workers, str(tmp_path)).verify(model).status == "optimal"
    assert cl.compile(spec, frame).verify(model).status == "optimal"


def saved_models(folder):
    recorded = json.loads((FIXTURES / folder / "recorded.json").read_bytes())
    return [
        pytest.param(FIXTURES / folder, name, each, id=f"{folder}-{name}")
        for name, each in recorded.items()
    ]


@pytest.mark.parametrize(
    ("folder", "name", "recorded"), saved_models("format_2_powers") + saved_models("format_3")
)
def test_saved_models_predict_as_they_did(folder, name, recorded):
    """Never write these files again. The sextic of format 2 was wrongly called optimal."""
    model, rows = cl.load(folder / f"{name}.zip"), folder / "rows.csv"
    assert model.predict(rows)[::8] == pytest.approx(recorded["predictions"], rel=1e-5, abs=1e-5)
    assert model.coef == pytest.approx(recorded["coef"], rel=1e-9, abs=0)
    status = cl.compile(model.spec, rows).verify(model).status
    assert status == ("inaccurate" if name == "sextic" else "optimal")
