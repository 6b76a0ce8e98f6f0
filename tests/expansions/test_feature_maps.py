"""Feature expansions against scikit-learn's and their formulas, and monotone curves."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

import convexlearn as cl
from convexlearn.expansions import EXPANSIONS
from tests.support.cases import data_for, fit, label
from tests.support.oracle import Oracle

RIDGE = {"loss": "squared", "regularizer": "l2"}
X, Y = data_for("squared", n=50, p=3)
NEW = 1.5 * X[:9] + 0.1
TEXTS = ["Free entry, free prize!", "see you at 5", "", "you WIN a prize", "née à Paris"] * 2
NUMERIC = [
    {"type": name, **({"period": 3} if name == "trigonometric" else {})}
    for name in EXPANSIONS
    if name not in ("text", "weak_learner", "one_hot", "log", "token", "window")
]


def features_of(block, rows=X, new=NEW, **keys):
    """The names, and their values on new rows as the model's predictions reveal them."""
    model = fit(
        {**RIDGE, "features": block, **keys},
        rows,
        Y[: len(next(iter(rows.values()))) if isinstance(rows, dict) else 50],
    )
    model.intercept, columns = 0.0, []
    for unit in np.eye(len(model.coef)):
        model.coef = unit
        columns.append(model.decision_function(new))
    return model.feature_names, np.column_stack(columns)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_polynomials_are_in_the_columns_own_units(layout, standardize):
    names, found = features_of({"expand": cl.Polynomial(3), "standardize": standardize}, layout(X))
    peer = PolynomialFeatures(3, include_bias=False).fit(X)
    assert names == [name.replace(" ", "*") for name in peer.get_feature_names_out()]
    assert found == pytest.approx(peer.transform(NEW))


def test_a_block_is_standardised_before_it_is_expanded_and_constrained_in_its_own_units():
    block = {"columns": ["x0"], "standardize": True, "expand": "polynomial"}
    x, spec = X[:, 0], {**RIDGE, "features": block}
    z = (x - x.mean()) / x.std()
    expected = fit(RIDGE, np.column_stack([z, z**2]), Y)
    found = fit(spec, X, Y).to_dict()
    assert list(found["standardized_coefficients"].values()) == pytest.approx(expected.coef)
    limits = [cl.Bounds(lower=2, features="x0^1"), cl.Linear({"x0": 1, "x0^2": 1}, at_most=1)]
    model = fit({**spec, "regularizer": None, "constraints": limits}, X, Y)
    plain = [cl.Bounds(lower=2, features="x0"), cl.Linear({"x0": 1, "x1": 1}, at_most=1)]
    assert model.coef == pytest.approx(
        fit({"loss": "squared", "constraints": plain}, np.column_stack([x, x**2]), Y).coef
    )


@pytest.mark.parametrize("norm", ["l21", "linf", "l1"])
def test_a_ball_on_a_standardised_polynomial_with_many_outputs(norm):
    spec, both = (
        {"loss": "squared", "constraints": cl.NormBall(norm, 0.2)},
        np.column_stack([Y, X[:, 2]]),
    )
    model = fit({**spec, "features": {"standardize": True, "expand": "polynomial"}}, X[:, :2], both)
    written = PolynomialFeatures(2, include_bias=False).fit_transform(X[:, :2])
    assert model.result.objective == pytest.approx(
        fit(spec, written, both).result.objective, rel=2e-6
    )


def test_splines_are_scikit_learns():
    knots = np.array([X[:, 0].min(), *np.quantile(X[:, 0], [0.3, 0.6]), X[:, 0].max()])
    spline = {"columns": "x0", "expand": cl.Spline(knots[1:-1])}
    truncated = {**spline, "expand": cl.Spline(knots[1:-1], "truncated_power")}
    # Knots beyond the ends change the basis but not its span.
    peer = SplineTransformer(knots=knots[:, None], extrapolation="linear").fit(X[:, :1])
    expected = peer.transform(2 * X[:, :1]) @ np.linalg.lstsq(peer.transform(X[:, :1]), Y)[0]
    model = fit({"loss": "squared", "features": spline}, X, Y)
    assert model.predict(2 * X) == pytest.approx(expected) and not model.result.warnings
    assert fit({"loss": "squared", "features": truncated}, X, Y).predict(X) == pytest.approx(
        model.predict(X)
    )
    assert features_of(spline)[1].sum(axis=1) == pytest.approx(1)


def test_waves_bumps_and_neighbours_follow_their_formulas():
    names, found = features_of({"columns": "x1", "expand": cl.Trigonometric(7, 2)})
    assert names[2] == "sin(4π*x1/7)" and found[:, 2] == pytest.approx(
        np.sin(4 * np.pi * NEW[:, 1] / 7)
    )
    assert features_of({"expand": cl.RBF("all", 0.3)})[1] == pytest.approx(rbf_kernel(NEW, X, 0.3))
    nearest = NearestNeighbors(n_neighbors=4).fit(X).kneighbors_graph(NEW).toarray()
    assert features_of({"expand": cl.KNN(4)})[1] == pytest.approx(nearest)


@pytest.mark.parametrize(
    ("expansion", "error"),
    [(cl.RandomFourier(1500, 0.1), 0.1), (cl.Nystroem(50, gamma=0.1), 1e-7)],
    ids=str,
)
def test_approximations_approach_the_kernel(expansion, error):
    found = (
        cl.compile({**RIDGE, "features": {"expand": expansion}}, X, Y)
        ._task.samples["train"]
        .inputs.matrix
    )
    assert found @ found.T == pytest.approx(rbf_kernel(X, gamma=0.1), abs=error)


@pytest.mark.parametrize(
    ("ours", "peer"),
    [
        (cl.Text(2), TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+")),
        (
            cl.Text(weighting="counts", min_rows=3, lowercase=False),
            CountVectorizer(min_df=3, lowercase=False, token_pattern=r"\w+"),
        ),
        (cl.Text([2, 3], "characters"), TfidfVectorizer(ngram_range=(2, 3), analyzer="char")),
    ],
)
def test_text_is_scikit_learns(ours, peer):
    new = ["a prize for you", "unheard", ""]
    names, found = features_of({"expand": ours}, {"sms": TEXTS}, {"sms": new})
    assert found == pytest.approx(peer.fit(TEXTS).transform(new).toarray())
    assert names == [f"sms:{term}" for term in peer.get_feature_names_out()]


def test_expansions_compose_and_share_columns():
    frame = pd.DataFrame({"t": X[:, 0], "kind": np.arange(50) % 3})
    blocks = [
        {"columns": "t"},
        {"columns": "t", "expand": [cl.Trigonometric(5), cl.Polynomial(2)]},
        {"columns": "kind", "expand": ["one_hot", "polynomial"]},
    ]
    names, found = features_of(blocks, frame, frame)
    assert names[4] == "sin(2π*t/5)*cos(2π*t/5)" and names[-3:] == ["kind=0", "kind=1", "kind=2"]
    assert found[:, 4] == pytest.approx(np.sin(4 * np.pi * frame.t / 5) / 2)


@pytest.mark.parametrize("expansion", NUMERIC, ids=label)
def test_every_expansion_is_fitted_on_training_rows_and_saved(expansion, tmp_path):
    spec = {
        **RIDGE,
        "features": {"standardize": True, "expand": expansion},
        "data": {"holdout": 0.3},
    }
    if expansion["type"] == "trees":
        spec["features"]["expand"] = cl.Trees(rounds=5)
    model, compiled = fit(spec, X, Y), cl.compile(spec, X, Y)
    rows = compiled._task.training.table.positions()
    alone = fit({**spec, "data": {}}, X[rows], Y[rows])
    model.save(tmp_path / "model.zip")
    assert cl.load(tmp_path / "model.zip").predict(NEW) == pytest.approx(alone.predict(NEW))
    assert model.predict(NEW[:1]) == pytest.approx(model.predict(NEW)[:1])
    assert compiled.verify(tmp_path / "model.zip").status == "optimal"
    held = np.delete(np.arange(50), rows)
    assert model.result.metrics["test"]["mae"] == pytest.approx(
        np.abs(model.predict(X[held]) - Y[held]).mean()
    )


@settings(max_examples=20)
@given(
    expansion=st.sampled_from([e for e in NUMERIC if e["type"] not in ("knn", "trees")]),
    seed=st.integers(0, 999),
)
def test_weights_are_repeated_rows_in_any_order(expansion, seed):
    random, spec = (
        np.random.default_rng(seed),
        {**RIDGE, "features": {"standardize": True, "expand": expansion}},
    )
    counts = random.integers(0, 3, 50)
    rows = random.permutation(np.repeat(np.arange(50), counts))
    weighted, repeated = fit(spec, X, Y, weight=counts), fit(spec, X[rows], Y[rows])
    assert weighted.result.objective == pytest.approx(repeated.result.objective, rel=2e-6)


def test_a_sparse_additive_model_drops_whole_columns():
    rows = np.random.default_rng(0).uniform(-1, 1, (120, 4))
    y, spec = np.cos(3 * rows[:, 2]), {"loss": "squared", "features": {"expand": cl.Spline(3)}}
    model = fit({**spec, "regularizer": cl.GroupL2(4)}, rows, y)
    assert list(model.coef.reshape(4, 7).any(axis=1)) == [False, False, True, False]
    written = (
        cl.compile({**spec, "regularizer": "l2"}, rows, y)._task.samples["train"].inputs.matrix
    )
    groups = [[f"x{7 * c + j}" for j in range(7)] for c in range(4)]
    oracle = Oracle(
        {"loss": "squared", "regularizer": {"type": "group_l2", "strength": 4, "groups": groups}},
        written,
        y,
    )
    assert model.result.objective == pytest.approx(oracle.solve(), rel=1e-6)


WAVY = np.sort(np.random.default_rng(1).uniform(0, 10, 80))
RISING = WAVY + 2 * np.sin(1.5 * WAVY)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    "expansion",
    [
        cl.Spline(8),
        cl.Spline(4, "truncated_power"),
        cl.Spline(9, degree=1),
        cl.Polynomial(6),
        cl.RBF(8),
        cl.Stumps(),
    ],
    ids=str,
)
def test_a_monotone_curve_rises_everywhere(expansion, standardize, loss):
    spec = {
        "loss": loss,
        "regularizer": cl.L2(1e-4),
        "features": {"expand": expansion, "standardize": standardize},
    }
    grid = np.linspace(WAVY[0], WAVY[-1], 3000)
    for sign, direction in ((1, "increasing"), (-1, "decreasing")):
        model = fit({**spec, "constraints": cl.Monotone("x0", direction)}, WAVY, sign * RISING)
        assert np.diff(sign * model.predict(grid)).min() > (
            -1e-4 if expansion.type == "rbf" else -1e-9
        )
        assert model.result.metrics["train"]["r2"] > 0.8


@pytest.mark.parametrize("expansion", ["one_hot", "stumps"])
def test_monotone_steps_are_isotonic_regression(expansion):
    x, spec = (
        WAVY.round(),
        {"loss": "squared", "features": {"expand": expansion}, "constraints": cl.Monotone("x0")},
    )
    assert fit(spec, x, RISING).predict(x) == pytest.approx(
        IsotonicRegression().fit_transform(x, RISING)
    )


def test_monotone_asks_little_more_than_it_must():
    spec = {"loss": "squared", "features": {"expand": cl.Spline(8)}}
    grid, basis = (
        np.linspace(WAVY[0], WAVY[-1], 1000),
        lambda x: features_of(spec["features"], WAVY[:50], x)[1],
    )
    oracle = Oracle({"loss": "squared"}, basis(WAVY[:50]), RISING[:50])
    oracle.limits.append(np.diff(basis(grid[grid <= WAVY[49]]), axis=0) @ oracle.w >= 0)
    model = fit({**spec, "constraints": cl.Monotone("x0")}, WAVY[:50], RISING[:50])
    assert 1 - 1e-6 <= model.result.objective / oracle.solve() < 1.002


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"features": {"expand": "polynomial"}, "constraints": cl.Monotone("x0")},
            "depends on other columns",
        ),
        ({"features": {"expand": cl.Spline([99])}}, r"features\[0\]\.expand: The knot 99"),
        ({"features": {"expand": cl.KNN(51)}}, "there are 50 rows"),
        (
            {"features": {"expand": cl.RandomLayer(10**6)}, "solve": {"memory": 0.1}},
            r"1\.2 GB.*solve\.memory",
        ),
        ({"features": {"expand": ["stumps", "spline"]}}, "Put it last"),
        ({"features": {"expand": ["spline", "text"]}}, "Put it first"),
        ({"features": {"expand": "splines"}}, "Did you mean 'spline'"),
        ({"features": {"expand": "trees"}, "regularizer": "linf"}, "found by boosting"),
    ],
)
def test_refusals_say_what_to_do(keys, message):
    with pytest.raises(cl.SpecError, match=message):
        cl.solve({**RIDGE, **keys}, X, Y)


@pytest.mark.parametrize(
    "keys", [{"regularizer": {"type": "l2", "features": ["x0"]}}, {"intercept": False}]
)
def test_each_spline_of_a_block_is_identified_on_its_own(keys):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(60, 2)), random.normal(size=60)
    together = fit({"loss": "squared", "features": {"expand": "spline"}, **keys}, X, y)
    blocks = [{"columns": [name], "expand": "spline"} for name in ("x0", "x1")]
    apart = fit({"loss": "squared", "features": blocks, **keys}, X, y)
    assert (len(together.coef), together.result.warnings) == (9 + 8, [])
    assert together.coef == pytest.approx(apart.coef)
