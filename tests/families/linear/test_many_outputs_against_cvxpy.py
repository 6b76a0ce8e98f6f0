"""Many outputs: every loss with every regularizer, native and conic, against CVXPY."""

import numpy as np
import pytest
from scipy import sparse

import convexlearn as cl
from tests.support.cases import (
    ALL_CONSTRAINTS,
    ALL_LOSSES,
    CONIC_LOSSES,
    JOINT_LOSSES,
    MATRIX_REGULARIZERS,
    NEED_A_MATRIX,
    able_solvers,
    data_for,
    fit,
    label,
)
from tests.support.matrix_cases import BALLS, NORMS, SQUARES, agrees, classes_for, targets_for

BOTH_ROUTES = ["native", "clarabel"]


@pytest.mark.parametrize("regularizer", [None, *MATRIX_REGULARIZERS, *SQUARES], ids=label)
@pytest.mark.parametrize("loss", JOINT_LOSSES, ids=label)
@pytest.mark.grid
def test_class_loss_with_regularizer(loss, regularizer):
    spec, (X, y, Y) = {"loss": loss, "regularizer": regularizer}, classes_for(loss)
    agrees(spec, X, y, Y, ["auto", "cvxpy:CLARABEL", *able_solvers(spec, X, y)], joint=True)


@pytest.mark.parametrize("constraint", BALLS + ALL_CONSTRAINTS, ids=label)
@pytest.mark.parametrize("loss", JOINT_LOSSES[:1] + JOINT_LOSSES[2:], ids=label)
def test_class_loss_with_constraint(loss, constraint):
    X, y, Y = classes_for(loss, seed=1)
    agrees({"loss": loss, "constraints": constraint}, X, y, Y, BOTH_ROUTES, joint=True)


@pytest.mark.parametrize("regularizer", [{"type": "elastic_net"}, *NORMS], ids=label)
@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
@pytest.mark.grid
def test_scalar_loss_on_several_targets(loss, regularizer):
    X, Y = targets_for(loss)
    routes = BOTH_ROUTES if loss in CONIC_LOSSES else ["auto"]
    agrees({"loss": loss, "regularizer": regularizer}, X, Y, Y, routes)


@pytest.mark.parametrize("penalty", MATRIX_REGULARIZERS + SQUARES + BALLS, ids=label)
@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.grid
def test_every_penalty_on_several_targets(loss, penalty):
    spec = {"loss": loss, "constraints" if "radius" in penalty else "regularizer": penalty}
    X, Y = targets_for({"type": loss}, seed=3)
    agrees(spec, X, Y, Y, ["auto", *able_solvers(spec, X, Y)])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
def test_missing_targets_are_left_out(loss, layout):
    X, Y = targets_for(loss, seed=2)
    Y[1::3, 1] = Y[2::5, 2] = np.nan
    weight = 1.0 + np.arange(len(Y)) % 3 * cl.Spec(loss=loss).loss.sums_over_rows
    spec = {"loss": {**loss, "reduction": "mean"}, "regularizer": {"type": "l2", "strength": 0.1}}
    agrees(spec, X, Y, Y, ["auto"], layout(X), weight)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("loss", [*JOINT_LOSSES, {"type": "huber"}, {"type": "hinge"}], ids=label)
@pytest.mark.grid
def test_a_sum_of_norms_within_constraints(loss, layout, intercept):
    spec = {
        "loss": loss,
        "features": {"standardize": True},
        "intercept": intercept,
        "regularizer": [
            {"type": "trace", "strength": 0.5},
            {"type": "l21", "strength": 0.3, "features": ["x3", "x0", "x4"]},
            {"type": "l1", "strength": 0.2, "weights": [1, 0, 2, 0.5, 1]},
        ],
        "constraints": [
            {"type": "bounds", "upper": 0.2, "features": ["x0", "x4"]},
            {"type": "norm_ball", "norm": "spectral", "radius": 0.6},
        ],
    }
    joint = loss in JOINT_LOSSES
    X, y, Y = classes_for(loss) if joint else (*targets_for(loss), None)
    agrees(spec, X, y, Y if joint else y, BOTH_ROUTES, layout(X), joint=joint)


@pytest.mark.parametrize("regularizer", ["l1", "l2", "l21", "trace"])
@pytest.mark.parametrize("loss", ["softmax", "multiclass_hinge", "squared", "absolute"])
def test_more_columns_than_rows(loss, regularizer):
    X, y, Y = classes_for({"type": loss}, n=15, p=24 if regularizer == "trace" else 110)
    spec, joint = (
        {"loss": loss, "regularizer": regularizer},
        loss in ("softmax", "multiclass_hinge"),
    )
    agrees(spec, X, y if joint else Y, Y, ["auto"], joint=joint)


@pytest.mark.parametrize(
    "regularizer", [each for each in NORMS if each["type"] != "frobenius"], ids=label
)
@pytest.mark.parametrize("loss", ["huber", "multiclass_hinge"])
def test_more_outputs_than_columns(loss, regularizer):
    X, y, Y = classes_for({"type": loss}, p=3, k=5)
    spec, joint = {"loss": loss, "regularizer": regularizer}, loss != "huber"
    agrees(spec, X, y if joint else Y, Y, [*BOTH_ROUTES, "scs"], joint=joint)


@pytest.mark.parametrize("name", NEED_A_MATRIX)
def test_matrix_norms_of_one_output_are_vector_norms(name):
    same = {"l21": "l1", "induced_l1": "l1", "induced_linf": "linf"}.get(name, "frobenius")
    norm, data = {"type": name, **({"p": 3} if name == "schatten" else {})}, data_for("huber")
    ours, theirs = (fit({"loss": "huber", "regularizer": r}, *data).result for r in (norm, same))
    assert (ours.objective, ours.program) == (pytest.approx(theirs.objective), theirs.program)


@pytest.mark.parametrize("noncrossing", [False, True])
@pytest.mark.parametrize("regularizer", [None, "l1", "l2", "l21", "trace"])
def test_several_quantiles(regularizer, noncrossing):
    X, y = data_for("quantile")
    loss = {"type": "quantile", "tau": [0.55, 0.4, 0.5, 0.9], "noncrossing": noncrossing}
    spec = {"loss": loss, "regularizer": regularizer}
    model = agrees(spec, X, y, np.tile(y, (4, 1)).T, ["auto", *able_solvers(spec, X, y)])
    closest = np.diff(model.predict(X)[:, [1, 2, 0, 3]], axis=1).min()
    assert closest > -1e-8 * y.std() if noncrossing else closest < -1e-3


@pytest.mark.parametrize(
    "loss", ["softmax", {"type": "matching", "transfer": "softmax"}], ids=label
)
@pytest.mark.parametrize("regularizer", [None, "l2", "trace"])
def test_soft_targets(loss, regularizer):
    X, _, Y = classes_for({"type": "softmax"})
    Y[::2] = np.random.default_rng(0).dirichlet([1, 1, 1], len(Y[::2]))
    spec = {"loss": loss, "regularizer": regularizer}
    model = agrees(spec, X, Y, Y, BOTH_ROUTES, joint=True)
    assert model.predict(X).sum(axis=1) == pytest.approx(1)


def test_a_cost_matrix():
    X, y, Y = classes_for({"type": "multiclass_hinge"})
    costs = [[0, 5, 1], [0.5, 0, 1], [1, 0, 0]]
    spec = {"loss": {"type": "multiclass_hinge", "costs": costs}, "regularizer": "l2"}
    listed = agrees(spec, X, y, Y, able_solvers(spec, X, y), joint=True)
    spec["loss"]["costs"] = {"a": {"b": 5}, "b": {"a": 0.5}, "c": {"b": 0}}
    named = fit(spec, X, np.array(["a", "b", "c"])[y])
    assert named.result.objective == pytest.approx(listed.result.objective)


@pytest.mark.parametrize("regularizer", ["l2", "l21", "trace"])
@pytest.mark.parametrize("loss", ["squared", "absolute", "logistic"])
@pytest.mark.parametrize("n_tasks", [3, 10])
def test_tasks_with_their_own_rows(loss, regularizer, n_tasks):
    X, y = data_for(loss, n=120, p=3)
    task = np.arange(120) % n_tasks
    Y = np.where(task[:, None] == np.arange(n_tasks), y[:, None], np.nan)
    spec = {"loss": loss, "regularizer": regularizer, "outputs": {"task": "x3"}}
    model = agrees(spec, X, y, Y, BOTH_ROUTES, np.c_[X, task])
    expected = (X @ model.coef + model.intercept)[np.arange(120), task]
    assert model.decision_function(np.c_[X, task]) == pytest.approx(expected)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ["squared", "huber", "logistic", "poisson", "absolute", "hinge"])
def test_matrix_completion(loss, intercept):
    y = data_for(loss, n=45)[1]
    rows, columns = np.divmod(np.random.default_rng(0).permutation(63)[:45], 7)
    Y = np.full((9, 7), np.nan)
    Y[rows, columns] = y
    spec = {"loss": loss, "regularizer": "trace", "outputs": cl.Matrix(), "intercept": intercept}
    solvers = ["auto", "clarabel", "scs"] + ["low_rank"] * (loss not in ("absolute", "hinge"))
    agrees(spec, np.eye(9), y, Y, solvers, np.c_[rows, columns], one_intercept=True)


@pytest.mark.parametrize("loss", ["softmax", "multiclass_hinge", "squared"])
def test_to_cvxpy_has_the_same_optimum(loss):
    X, y, Y = classes_for({"type": loss})
    spec, y = {"loss": loss, "regularizer": ["l2", "trace"]}, Y if loss == "squared" else y
    problem, model = cl.to_cvxpy(spec, X, y), fit(spec, X, y)
    assert problem.solve("CLARABEL") == pytest.approx(model.result.objective, rel=1e-6)
    assert problem.var_dict["coef"].value == pytest.approx(model.coef, abs=3e-3)
