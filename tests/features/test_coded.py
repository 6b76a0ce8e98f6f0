"""Designs whose categories stay codes, against the same matrices written out in NumPy."""

from unittest.mock import Mock

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import convexlearn as cl
from convexlearn import parallel
from convexlearn.coded_matrix import CodedMatrix, coded_side_by_side
from convexlearn.expansions import polynomial
from convexlearn.features import fitted
from convexlearn.features.coded import Coded
from convexlearn.features.design import conditioned, shrunk
from convexlearn.problem import hessian

N_ROWS = 300


def drawn(seed):
    """Return a coded matrix of categories, numbers and sparse columns, and its dense twin."""
    random = np.random.default_rng(seed)
    kinds = ["category", *random.choice(["category", "numbers", "sparse"], random.integers(5))]
    parts = []
    twins = []
    for kind in random.permutation(kinds):
        width = int(random.integers(1, 11))
        if kind == "category":
            codes = random.integers(0, width + 1, (1, N_ROWS)).astype(np.uint32)
            twin = np.eye(width + 1)[codes[0], 1:]
            numbers = np.zeros((N_ROWS, 0))
            part = CodedMatrix.beside_codes(numbers, np.arange(0), codes, np.zeros(width, int))
        elif kind == "numbers":
            part = twin = random.normal(3.0, 10.0, (N_ROWS, width))
        else:
            twin = random.normal(size=(N_ROWS, width)) * (random.random((N_ROWS, width)) < 0.2)
            part = sparse.csr_array(twin)
        parts.append(part)
        twins.append(twin)
    return coded_side_by_side(parts), np.hstack(twins), random


def drawn_operator(seed):
    """Return the last row block of a drawn design, and its dense twin."""
    matrix, twin, random = drawn(seed)
    has_intercept = bool(seed % 2)
    blocks = [slice(0, 20), slice(20, N_ROWS)] if seed % 3 else [slice(0, N_ROWS)]
    operators, coordinates = conditioned(matrix, blocks, has_intercept, 0.0)
    twin = (twin - coordinates.centre) / coordinates.scale
    if has_intercept:
        twin = np.column_stack([twin, np.ones(N_ROWS)])
    return operators[-1], twin[blocks[-1]], random


@pytest.mark.parametrize("seed", range(12))
def test_a_coded_matrix_is_its_dense_twin(seed):
    matrix, twin, random = drawn(seed)
    coef = random.normal(size=(twin.shape[1], 3))
    rows = random.integers(0, N_ROWS, 30)
    assert_array_equal(matrix.toarray(), twin)
    assert_array_equal(matrix.tocsr().toarray(), twin)
    assert matrix.tocsr().has_canonical_format
    assert_array_equal(matrix[rows].toarray(), twin[rows])
    assert_allclose(matrix @ coef, twin @ coef, atol=1e-11)
    assert_allclose(matrix @ coef[:, 0], twin @ coef[:, 0], atol=1e-11)


def check_operator(operator, A, random):
    n, p = A.shape
    w = random.normal(size=p)
    alpha = random.normal(size=n)
    d = random.random(n)
    rows = random.integers(0, n, 25)
    columns = random.permutation(p)[: random.integers(1, p + 1)]
    pairs = [
        (operator.apply(w), A @ w),
        (operator.adjoint(alpha), alpha @ A),
        (operator.summands(alpha), abs(alpha) @ abs(A)),
        (operator.summands(alpha, columns), abs(alpha) @ abs(A[:, columns])),
        (operator.diagonal(d), d @ A**2),
        (operator.gram(d), A.T * d @ A),
        (operator.gram(2.0), 2 * A.T @ A),
        (operator.outer(w**2), A * w**2 @ A.T),
        (operator.take(rows, columns), A[np.ix_(rows, columns)]),
        (operator.columns(columns).toarray(), A[:, columns]),
        (operator.to_sparse().toarray(), A),
        (operator.count_nonzeros(), np.count_nonzero(A, axis=0)),
        (operator.row_norms, np.linalg.norm(A, axis=1)),
        (operator.column_norms, np.linalg.norm(A, axis=0)),
    ]
    for computed, expected in pairs:
        assert_allclose(computed, expected, atol=1e-10)


@pytest.mark.parametrize("seed", range(24))
def test_the_operator_and_its_parts_are_their_dense_twins(seed):
    operator, A, random = drawn_operator(seed)
    n, p = A.shape
    rows = random.integers(0, n, 40)
    columns = random.permutation(p)[: random.integers(1, p + 1)]
    divisors = 2.0 ** random.integers(-3, 3, p)
    assert isinstance(operator, Coded)
    check_operator(operator.rows(rows), A[rows], random)
    check_operator(operator.on_columns(columns), A[:, columns], random)
    check_operator(shrunk(operator, divisors), A / divisors, random)
    check_operator(operator, A, random)


def test_the_gram_matrix_does_not_depend_on_the_threads():
    operator, A, random = drawn_operator(7)
    d = random.random(len(A))
    with parallel.team(count=3):
        threaded = operator._gram(d)
    assert_array_equal(threaded, operator._gram(d))


@pytest.mark.parametrize("seed", range(24))
def test_a_category_is_a_diagonal_block_with_its_border(seed):
    operator, A, random = drawn_operator(seed)
    d = random.random(len(A))
    gram = A.T * d @ A
    for column, nearest in enumerate(operator.nearest_overlaps()):
        assert not gram[column, nearest + 1 : column].any()
    places = np.flatnonzero(operator.categories == 0)
    assert (operator.nearest_overlaps()[places] < places[0]).all()
    levels = range(int(random.choice(places)), places[-1] + 1)
    bordered = operator.bordered_gram(d, levels)
    assert_allclose(bordered[:, :-1], np.delete(gram, levels, axis=1), atol=1e-10)
    assert_allclose(bordered[levels, -1], gram.diagonal()[levels], atol=1e-10)


@pytest.fixture
def always_coded(monkeypatch):
    """Keep the codes of a frame however small it is, and check that some fit did."""
    answers = []

    def has_codes(matrices, n_rows):
        answers.append(any(isinstance(matrix, CodedMatrix) for matrix in matrices))
        return answers[-1]

    monkeypatch.setattr(fitted, "_gains_from_codes", has_codes)
    yield
    assert any(answers)


def policies(n_rows=300, n_towns=9):
    """Return a frame, its features written out, and counts that depend on them."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": random.normal(40, 10, n_rows) / 20,
            "fuel": pd.Categorical(random.choice(list("abc"), n_rows)),
            "town": [f"t{j:04}" for j in random.integers(0, n_towns, n_rows)],
            "power": random.normal(size=n_rows),
        }
    )
    X = np.hstack([pd.get_dummies(frame[[name]]).to_numpy(float) for name in frame])
    y = random.poisson(np.exp(X @ random.normal(0, 0.4, X.shape[1]))) * 1.0
    return frame, X, y


def monomial(frame, name):
    """Return the values of the feature with this name, such as `age^2*fuel=a`."""
    values = np.ones(len(frame))
    for factor in name.split("*"):
        column, _, level = factor.partition("=")
        column, _, power = column.partition("^")
        values *= frame[column] == level if level else frame[column] ** int(power or 1)
    return values


@pytest.mark.parametrize("regularizer", [[], "l2"])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("degree", [2, 3])
def test_interactions_on_codes_are_what_their_names_say(
    monkeypatch, always_coded, regularizer, standardize, degree
):
    monkeypatch.setattr(polynomial, "LEAST_SPARSE_ENTRIES", 0)
    frame, _, y = policies(2000, 12)
    expand = {"type": "polynomial", "degree": degree}
    features = {"expand": expand, "standardize": standardize}
    model = cl.solve(
        {"loss": "squared", "regularizer": regularizer, "features": features}, frame, y
    )
    X = np.column_stack([monomial(frame, name) for name in model.feature_names])
    scores = X @ model.coef + model.intercept
    assert_allclose(model.predict(frame), scores, atol=1e-8)
    if not (regularizer and standardize):
        assert_allclose((y - scores) @ X, model.coef if regularizer else 0.0, atol=1e-6)


LOSSES = {
    "poisson": lambda z, y: cp.exp(z) - cp.multiply(y, z) - y + y * np.log(np.maximum(y, 1)),
    "squared": lambda z, y: cp.square(z - y) / 2,
    "absolute": lambda z, y: cp.abs(z - y),
}
PENALTIES = {"l1": cp.norm1, "l2": lambda w: cp.sum_squares(w) / 2}


@pytest.mark.usefixtures("always_coded")
@pytest.mark.parametrize(
    ("loss", "penalty", "solver"),
    [
        ("poisson", "l2", "newton_cg"),
        ("poisson", "l2", "quasi_newton"),
        ("poisson", "l1", "newton"),
        ("poisson", "l1", "coordinate_descent"),
        ("poisson", "l1", "proximal_gradient"),
        ("poisson", "l1", "working_set"),
        ("poisson", "l1", "clarabel"),
        ("squared", "l2", "least_squares"),
        ("squared", "l2", "kernel_newton"),
        ("squared", "l1", "coordinate_descent"),
        ("absolute", "l1", "interior_point"),
        ("absolute", "l1", "primal_dual"),
        ("absolute", "l2", "dual_coordinate"),
        ("absolute", "l2", "augmented_lagrangian"),
    ],
)
def test_every_solver_reaches_the_optimum_of_the_written_design(loss, penalty, solver):
    frame, X, y = policies()
    random = np.random.default_rng(1)
    weight = random.uniform(0.5, 2, len(y))
    offset = random.normal(0, 0.2, len(y))
    w = cp.Variable(X.shape[1])
    intercept = cp.Variable()
    objective = weight @ LOSSES[loss](X @ w + intercept + offset, y) + 3 * PENALTIES[penalty](w)
    optimum = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    spec = {
        "loss": loss,
        "regularizer": {"type": penalty, "strength": 3},
        "solve": {"solver": solver},
    }
    model = cl.solve(spec, frame, y, weight=weight, offset=offset)
    w.value = model.coef
    intercept.value = model.intercept
    assert model.result.status == "optimal"
    assert model.result.objective == pytest.approx(objective.value, rel=1e-9)
    assert objective.value == pytest.approx(optimum, rel=2e-6)


@pytest.mark.parametrize(
    "keys",
    [
        {"data": {"holdout": 0.2, "missing": "indicator"}, "features": {"standardize": True}},
        {"intercept": False, "features": {"columns": ["fuel", "town"]}},
        {"features": [{"columns": ["power"], "expand": "spline"}, {}]},
        {"regularizer": {"type": "l1", "strength": [10, 3, 1]}},
        {"regularizer": {"type": "group_l2", "strength": 5}},
        {"regularizer": {"type": "total_variation", "features": ["town"]}},
        {"constraints": [{"type": "bounds", "lower": -0.1}]},
        {"regularizer": [], "uncertainty": "standard_errors"},
        {"uncertainty": {"type": "bootstrap", "resamples": 20}},
    ],
    ids=str,
)
def test_codes_change_nothing_that_a_user_sees(monkeypatch, tmp_path, keys):
    frame, _, y = policies()
    frame["town"] = pd.Categorical(frame["town"], ordered=True)
    if "data" in keys:
        frame.loc[::7, ["age", "fuel"]] = None
    spec = {"loss": "poisson", "regularizer": "l2", "solve": {"tolerance": 1e-10}} | keys
    monkeypatch.setattr(fitted, "_gains_from_codes", lambda *_: False)
    written = cl.solve(spec, frame, y)
    monkeypatch.setattr(fitted, "_gains_from_codes", lambda *_: True)
    compiled = cl.compile(spec, frame, y)
    compiled.solve().save(tmp_path / "model")
    model = cl.load(tmp_path / "model")
    assert compiled._task.problem.blocks[0].operator.has_codes
    assert compiled.verify(model).status == compiled.verify(written).status == "optimal"
    assert model.result.warnings == written.result.warnings
    assert model.result.metrics["train"] == pytest.approx(written.result.metrics["train"], 1e-4)
    assert_allclose(model.predict(frame), written.predict(frame), rtol=1e-4)


@pytest.mark.usefixtures("always_coded")
def test_sandwich_errors_on_codes_are_whites():
    frame, _, y = policies()
    uncertainty = {"type": "standard_errors", "covariance": "sandwich"}
    model = cl.solve({"loss": "squared", "uncertainty": uncertainty}, frame, y)
    columns = [monomial(frame, name) for name in model.feature_names]
    inverse = np.linalg.pinv(np.column_stack([*columns, np.ones(len(y))]))
    variances = inverse**2 @ (y - model.predict(frame)) ** 2
    assert_allclose(model.coef_std, np.sqrt(variances[:-1]), rtol=1e-6)


@pytest.mark.usefixtures("always_coded")
def test_a_path_on_codes_has_the_objectives_of_single_fits_on_the_written_design():
    frame, X, y = policies()
    strengths = [30.0, 10.0, 1.0]
    path = cl.solve_path({"loss": "poisson", "regularizer": "l1"}, frame, y, strengths=strengths)
    for strength, model in zip(strengths, path, strict=True):
        single = cl.solve({"loss": "poisson", "regularizer": cl.L1(strength)}, X, y)
        assert model.result.status == "optimal"
        assert model.result.objective == pytest.approx(single.result.objective, rel=2e-6)


@pytest.mark.usefixtures("always_coded")
@pytest.mark.parametrize(
    ("north", "south", "names"),
    [("n", "s", r"'region=s', '\(intercept\)'"), (0.3, 0.0, "'region'")],
)
def test_a_column_that_others_determine_is_named_with_them(north, south, names):
    frame, _, y = policies()
    frame["region"] = np.where(frame["town"].isin(["t0001", "t0002"]), north, south)
    message = f"of 'town=t0001', 'town=t0002', {names} are not identified"
    with pytest.warns(cl.ConvexLearnWarning, match=message):
        model = cl.solve({"loss": "poisson"}, frame, y)
    assert model.result.status == "optimal"


def test_newton_spares_its_last_factorisations_at_no_cost_in_accuracy(monkeypatch):
    random = np.random.default_rng(3)
    frame = pd.DataFrame({j: pd.Categorical(random.integers(0, 12, 70_000)) for j in range(15)})
    X = sparse.csr_array(pd.get_dummies(frame).to_numpy(), dtype=float)
    y = random.poisson(np.exp(X @ random.normal(0, 0.1, X.shape[1]))) * 1.0
    factorise = Mock(wraps=hessian.normal_equations)
    monkeypatch.setattr(hessian, "normal_equations", factorise)
    model = cl.solve({"loss": "poisson", "regularizer": "l2"}, frame, y)
    means = np.exp(X @ model.coef + model.intercept)
    losses = means - y + y * np.log(np.maximum(y, 1) / means)
    assert 0 < factorise.call_count < model.result.iterations
    assert model.result.objective == pytest.approx(
        losses.sum() + model.coef @ model.coef / 2, 1e-12
    )
    assert np.sum(((y - means) @ X - model.coef) ** 2 / (means @ X)) < 1e-10 * losses.sum()


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize(("n_rows", "n_towns"), [(70_000, 100), (52_000, 4500)])
def test_a_large_frame_meets_the_optimality_conditions(monkeypatch, penalty, n_rows, n_towns):
    random = np.random.default_rng(2)
    codes = [random.integers(0, count, n_rows) for count in (4, n_towns)]
    numbers = random.normal(size=(n_rows, 2))
    frame = pd.DataFrame(numbers, columns=["age", "power"])
    frame["fuel"], frame["town"] = map(pd.Categorical, codes)
    indicators = [sparse.csr_array((np.ones(n_rows), (np.arange(n_rows), c))) for c in codes]
    X = sparse.hstack([numbers, *indicators], format="csr")
    y = random.poisson(np.exp(X @ random.normal(0, 0.4, X.shape[1]))) * 1.0
    # The fit must get by without writing the indicators out.
    monkeypatch.delattr(CodedMatrix, "tocsr")
    monkeypatch.delattr(CodedMatrix, "toarray")
    regularizer = {"type": penalty, "strength": 0.2}
    spec = {"loss": "poisson", "regularizer": regularizer, "solve": {"tolerance": 1e-10}}
    model = cl.solve(spec, frame, y)
    means = np.exp(X @ model.coef + model.intercept)
    slope = (y - means) @ X
    of_penalty = np.where(model.coef == 0, slope.clip(-0.2, 0.2), 0.2 * np.sign(model.coef))
    violation = slope - (0.2 * model.coef if penalty == "l2" else of_penalty)
    assert model.result.status == "optimal"
    # This is what Newton steps on single coefficients could still gain.
    assert np.sum(violation**2 / (means @ X**2)) / 2 < 1e-9 * model.result.objective
    assert_allclose(model.predict(frame), means, rtol=1e-10)
