"""The primal, kernel and dual forms, and kernel selection, against CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

import convexlearn as cl
from tests.support.cases import (
    ALL_CONSTRAINTS,
    ALL_LOSSES,
    CONIC_LOSSES,
    JOINT_LOSSES,
    MATRIX_REGULARIZERS,
    able_solvers,
    data_for,
    fit,
    is_hard,
    label,
)
from tests.support.kernel_cases import RBF, RIDGE, assert_reaches, rbf_root, root_of
from tests.support.matrix_cases import classes_for, targets_for
from tests.support.matrix_oracle import joint_loss, matrix_optimum
from tests.support.oracle import Oracle, loss_of, optimum_of

FORMS = ["auto", "primal", "kernel", "dual"]
CONIC = {"clarabel", "ecos", "scs", "osqp", "highs"}
INVARIANT = [
    [{"type": "trace", "strength": 0.5}],
    [{"type": "spectral", "strength": 0.5}],
    [{"type": "schatten", "p": 3, "strength": 0.5}],
    [{"type": "frobenius"}],
    [{"type": "trace", "squared": True, "strength": 0.1}],
    [{"type": "trace", "strength": 0.4}, RIDGE],
    [{"type": "trace", "strength": 0.3}, {"type": "spectral", "strength": 0.3}],
]


# By the name of a loss, or of the transfer of `matching`.
TAKEN_BY = {
    "smo": [
        "absolute",
        "epsilon_insensitive",
        "exact",
        "hard_margin",
        "hinge",
        "huber",
        "identity",
        "med",
        "multiclass_hinge",
        "quantile",
        "squared",
        "squared_hinge",
    ],
    "kernel_newton": [
        "exp",
        "exponential",
        "cloglog",
        "expectile",
        "gamma",
        "huber",
        "identity",
        "logistic",
        "med",
        "negative_binomial",
        "poisson",
        "power",
        "probit",
        "sigmoid",
        "softmax",
        "squared",
        "squared_hinge",
        "tanh",
        "tweedie",
    ],
}


def kernel_solvers(spec, X, y):
    """Return the kernel's own solvers that must take a spec, going by its loss and regularizer."""
    regularizer = spec.get("regularizer")
    name = regularizer.get("type") if isinstance(regularizer, dict) else regularizer
    loss = spec["loss"] if isinstance(spec["loss"], dict) else {"type": spec["loss"]}
    kind = loss.get("transfer", loss["type"])
    is_many_margins = kind == "hard_margin" and len(np.unique(y)) > 2
    if name != "l2" or is_many_margins or "constraints" in spec:
        return []
    return [solver for solver, losses in TAKEN_BY.items() if kind in losses]


def assert_all_routes_agree(spec, X, y, optimum, conic, **rows):
    routes = [("auto", form) for form in FORMS] + [(s, "auto") for s in kernel_solvers(spec, X, y)]
    routes += [(solver, form) for solver in conic for form in ("kernel", "dual")]
    new, first = X[::3] + 0.1, None
    for solver, form in routes:
        model = fit(spec, X, y, solver=solver, form=form, **rows)
        assert_reaches(model, optimum, (solver, form))
        assert form in ("auto", model.result.form) and solver in ("auto", model.result.solver)
        # The weights are unique, but the intercept may not be.
        scores = model.decision_function(new) - model.intercept
        first = scores if first is None else first
        assert scores == pytest.approx(first, abs=2e-2), (solver, form)
    assert cl.compile(spec, X, y, **rows).verify(model).status == "optimal"


@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
def test_every_loss_in_every_form_on_every_solver(loss):
    plain, (X, y) = {"loss": loss, "regularizer": RIDGE}, data_for(loss, n=24)
    conic = CONIC.intersection(able_solvers(plain, X, y))
    optimum = Oracle(plain, rbf_root(X), y).solve()
    assert_all_routes_agree({**plain, "kernel": RBF}, X, y, optimum, sorted(conic))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", JOINT_LOSSES, ids=label)
def test_every_loss_on_classes(loss, intercept):
    plain = {"loss": loss, "regularizer": RIDGE, "intercept": intercept}
    (X, y, Y), weight = classes_for(loss, n=24), 1.0 + np.arange(24) % 2
    optimum = matrix_optimum(plain, rbf_root(X), Y, weight, joint=True)
    assert_all_routes_agree({**plain, "kernel": RBF}, X, y, optimum, ["clarabel"], weight=weight)


@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
def test_every_loss_on_targets_with_gaps_and_no_intercept(loss):
    plain, (X, Y) = (
        {"loss": loss, "regularizer": RIDGE, "intercept": False},
        targets_for(loss, n=18),
    )
    Y[1::3, 1] = np.nan
    spec, optimum = {**plain, "kernel": RBF}, matrix_optimum(plain, rbf_root(X), Y)
    for solver in ["auto", *kernel_solvers(spec, X, Y)]:
        assert_reaches(fit(spec, X, Y, solver=solver), optimum, solver)


@pytest.mark.parametrize("regularizer", INVARIANT, ids=lambda r: "+".join(map(label, r)))
@pytest.mark.parametrize("loss", ["squared", "absolute", "softmax", "multiclass_hinge"])
@pytest.mark.grid
def test_norms_of_singular_values_have_a_kernel_form(loss, regularizer):
    plain, joint = (
        {"loss": loss, "regularizer": regularizer},
        loss in ("softmax", "multiclass_hinge"),
    )
    X, y, Y = (
        classes_for({"type": loss}, n=12) if joint else (*targets_for({"type": loss}, n=10), 0)
    )
    Y = Y if joint else y
    spec, optimum = {**plain, "kernel": RBF}, matrix_optimum(plain, rbf_root(X), Y, joint=joint)
    for solver, form in (("auto", "auto"), ("clarabel", "dual")):
        assert_reaches(model := fit(spec, X, y, solver=solver, form=form), optimum, solver)
    assert cl.compile(spec, X, y).verify(model).status == "optimal"
    linear = fit(plain, X, y, form="kernel")
    assert_reaches(linear, fit(plain, X, y, form="primal").result.objective)


@pytest.mark.parametrize("norm", ["l2", "trace"])
def test_a_ball_of_such_a_norm_has_one_too(norm):
    plain = {"loss": "huber", "constraints": {"type": "norm_ball", "norm": norm, "radius": 1.5}}
    X, Y = targets_for({"type": "huber"}, n=12)
    assert_reaches(fit({**plain, "kernel": RBF}, X, Y), matrix_optimum(plain, rbf_root(X), Y))


def test_ordered_quantiles_and_tasks_take_a_kernel():
    X, y = data_for("squared", n=20)
    plain = {
        "loss": {"type": "quantile", "tau": [0.4, 0.5], "noncrossing": True},
        "regularizer": RIDGE,
    }
    optimum = matrix_optimum(plain, rbf_root(X), np.column_stack([y, y]))
    assert_reaches(fit({**plain, "kernel": RBF}, X, y), optimum)
    task, plain = np.arange(20) % 3, {"loss": "absolute", "regularizer": RIDGE}
    optimum = matrix_optimum(plain, rbf_root(X), np.where(np.eye(3)[task], y[:, None], np.nan))
    spec, rows = {**plain, "kernel": RBF, "outputs": {"task": "x5"}}, np.column_stack([X, task])
    for solver in ("auto", "smo"):
        assert_reaches(model := fit(spec, rows, y, solver=solver), optimum)
        assert np.abs(model.predict(rows) - y).mean() == pytest.approx(
            model.result.metrics["train"]["mae"]
        )


@pytest.mark.parametrize("penalty", [None, *MATRIX_REGULARIZERS, *ALL_CONSTRAINTS], ids=label)
@pytest.mark.parametrize("loss", ["absolute", "logistic"])
def test_the_dual_exists_for_every_regularizer_and_constraint(loss, penalty):
    spec = {
        "loss": loss,
        "regularizer" if "strength" in (penalty or ()) else "constraints": penalty,
    }
    X, Y = targets_for({"type": loss}, k=2)
    optimum = fit(spec, X, Y, form="primal").result.objective
    for solver in ("auto", "clarabel"):
        assert_reaches(fit(spec, X, Y, solver=solver, form="dual"), optimum, solver)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
def test_auto_takes_the_kernel_form_for_more_features_than_rows(loss, layout):
    spec = {"loss": loss, "regularizer": RIDGE, "features": {"standardize": True}}
    X, y = data_for(loss, n=12, p=40)
    model = fit(spec, layout(X), y)
    assert model.result.form in ("kernel", "dual")
    assert model.result.solver == cl.compile(spec, layout(X), y).explain().solver
    assert model.coef == pytest.approx(fit(spec, X, y, form="primal").coef, abs=2e-3)
    assert cl.compile(spec, X, y).verify(model).status == "optimal"


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"regularizer": "l1"}, r"regularizer\[0\].*`l1` singles out"),
        ({"regularizer": ["l2", "l21"]}, r"regularizer\[1\].*`l21`"),
        ({"regularizer": cl.L2(features=["x0"])}, "only some `features`"),
        ({"regularizer": cl.L2(weights={"x0": 2})}, "`weights`"),
        ({"regularizer": "l2", "constraints": cl.Bounds(lower=0)}, r"constraints\[0\].*`bounds`"),
    ],
)
@pytest.mark.parametrize("how", [{"kernel": "rbf"}, {"solve": {"form": "kernel"}}], ids=str)
def test_without_the_representer_theorem_the_refusal_says_why(keys, why, how):
    with pytest.raises(cl.SpecError, match=f"{why}.*representer theorem"):
        cl.solve({"loss": "squared", **keys, **how}, *data_for("squared"))


@pytest.mark.parametrize("regularizer", [RIDGE, None], ids=label)
@pytest.mark.parametrize("loss", ["squared", "absolute", "hinge"])
def test_a_polynomial_kernel_is_its_explicit_expansion(loss, regularizer):
    X, y = data_for(loss, n=60, p=2)
    spec = {"loss": loss, "regularizer": regularizer, "features": {"standardize": True}}
    implicit = fit({**spec, "kernel": cl.PolynomialKernel(2)}, X, y)
    # (1 + x·x′)² weighs x and the cross term twice as much as the squares.
    weighted = regularizer and {**RIDGE, "weights": {"x0": 0.5, "x1": 0.5, "x0*x1": 0.5}}
    blocks = {"standardize": True, "expand": "polynomial"}
    explicit = fit({**spec, "features": blocks, "regularizer": weighted}, X, y)
    assert_reaches(implicit, explicit.result.objective)
    if regularizer or loss == "squared":
        apart = implicit.decision_function(X + 0.3) - explicit.decision_function(X + 0.3)
        assert np.ptp(apart) < 1e-2


@settings(max_examples=25)
@given(
    loss=st.sampled_from([loss for loss in ALL_LOSSES if not is_hard(loss)]),
    seed=st.integers(0, 10**6),
    strength=st.sampled_from([1e-3, 1.0, 100.0]),
    data=st.data(),
)
def test_a_stationary_kernel_ignores_shifts_order_and_how_weights_are_given(
    loss, seed, strength, data
):
    spec = {
        "loss": loss,
        "regularizer": cl.L2(strength),
        "kernel": data.draw(st.sampled_from(["rbf", "matern", "laplacian"])),
    }
    (X, y), random = data_for(loss, seed, n=30), np.random.default_rng(seed)
    solver = data.draw(st.sampled_from(["auto", *kernel_solvers(spec, X, y)]))
    counts = random.integers(1, 3 if cl.Spec(**spec).loss.sums_over_rows else 2, len(y))
    rows = random.permutation(np.repeat(np.arange(len(y)), counts))
    before, after = fit(spec, X, y, weight=counts), fit(spec, X[rows] + 1e4, y[rows], solver=solver)
    assert after.result.objective == pytest.approx(before.result.objective, rel=2e-6)


def joint_optimum(loss, roots, y, price, joint=False):
    mu, k = cp.Variable(len(roots), nonneg=True), y.shape[1] if joint else 1
    parts = [cp.Variable((root.shape[1], k)) for root in roots]
    z = sum(root @ part for root, part in zip(roots, parts, strict=True)) + cp.Variable((1, k))
    total, limits = (
        joint_loss(loss, z, y, np.ones(len(y)))
        if joint
        else loss_of(loss, z[:, 0], y, np.ones(len(y)))
    )
    total += (
        RIDGE["strength"] / 2 * sum(cp.quad_over_lin(part, mu[j]) for j, part in enumerate(parts))
    )
    limits += [cp.sum(mu) == 1] if price is None else [mu <= 1]
    return optimum_of(cp.Problem(cp.Minimize(total + (price or 0) * cp.sum(mu)), limits)), mu.value


@pytest.mark.parametrize("price", [None, 0.7])
@pytest.mark.parametrize("loss", ALL_LOSSES + JOINT_LOSSES[1:3], ids=label)
@pytest.mark.grid
def test_kernel_selection_for_every_loss(loss, price):
    joint = loss not in ALL_LOSSES
    X, y, Y = classes_for(loss, n=18) if joint else (*data_for(loss, 1, n=18), None)
    kernels = [
        RBF,
        {"type": "rbf", "gamma": 1, "columns": ["x0"]},
        {"type": "polynomial", "degree": 2, "normalize": True},
    ]
    square = polynomial_kernel(X, degree=2, gamma=1)
    grams = [
        rbf_kernel(X, gamma=0.15),
        rbf_kernel(X[:, :1], gamma=1),
        square / np.sqrt(np.outer(*[square.diagonal()] * 2)),
    ]
    optimum, _ = joint_optimum(loss, list(map(root_of, grams)), Y if joint else y, price, joint)
    spec = {"loss": loss, "regularizer": RIDGE, "kernel": cl.MultipleKernel(kernels, price)}
    for solver in ("auto", "clarabel") if joint or loss in CONIC_LOSSES else ("auto",):
        assert_reaches(model := fit(spec, X, y, solver=solver), optimum, solver)
        K = sum(mu * gram for mu, gram in zip(model.kernel_weights, grams, strict=True))
        assert model.decision_function(X) == pytest.approx(
            K[:, model.support] @ model.dual_coef + model.intercept, abs=1e-7
        )
        assert cl.compile(spec, X, y).verify(model).status == "optimal"


@pytest.mark.parametrize("price", [None, 0.0, 1.5])
@pytest.mark.parametrize("loss", ["squared", "hinge", "softmax"])
def test_a_kernel_for_each_feature_selects_features(loss, price):
    joint, loss = loss == "softmax", {"type": loss}
    X, y, Y = classes_for(loss) if joint else (*data_for(loss), None)
    optimum, mu = joint_optimum(loss, list(X.T[:, :, None]), Y if joint else y, price, joint)
    spec = {"loss": loss, "regularizer": RIDGE, "kernel": cl.MultipleKernel("per_feature", price)}
    for solver in ("native", "clarabel"):
        assert_reaches(model := fit(spec, X, y, solver=solver), optimum, solver)
        assert model.to_dict()["kernel_weights"] == pytest.approx(mu, abs=1e-2)


def test_a_useless_kernel_gets_a_weight_of_exactly_zero():
    X = np.random.default_rng(0).normal(size=(80, 3))
    kernels = [cl.RBFKernel(0.5, columns=[f"x{j}"]) for j in range(3)]
    spec = {"loss": "squared", "regularizer": "l2", "kernel": cl.MultipleKernel(kernels, 0.5)}
    model = fit(spec, X, np.sin(2 * X[:, 1]))
    assert model.result.solver == "level_method"
    assert list(model.kernel_weights > 0) == [False, True, False]


def test_the_level_method_takes_the_primal_form():
    X = np.random.default_rng(0).normal(size=(20, 2))
    kernels = [{"type": "rbf", "gamma": gamma} for gamma in (0.1, 2.0)]
    spec = {"loss": "squared", "regularizer": "l2", "kernel": cl.MultipleKernel(kernels)}
    y = np.sin(2 * X[:, 1])
    joint = fit(spec, X, y, solver="clarabel")
    by_levels = fit(spec, X, y, solver="level_method", form="primal")
    assert_reaches(by_levels, joint.result.objective, "level_method")
