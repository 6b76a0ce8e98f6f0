"""Boosting against the program over all stumps written out, and against AdaBoost."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import convexlearn as cl
from tests.support.cases import ALL_LOSSES, data_for, fit, label
from tests.support.kernel_cases import assert_reaches
from tests.support.matrix_cases import classes_for
from tests.support.matrix_oracle import matrix_optimum
from tests.support.oracle import Oracle

STUMPS = {"features": {"expand": "stumps"}}
L1 = {"type": "l1", "strength": 0.7}
PENALTIES = [L1, {"type": "l2", "strength": 5}, {"type": "elastic_net", "strength": 2}]


def written_out(X, rows=None):
    cuts = [
        (j, (a + b) / 2)
        for j, x in enumerate(X.T)
        for a, b in zip(np.unique(x), np.unique(x)[1:], strict=False)
    ]
    return np.column_stack(
        [np.where((X if rows is None else rows)[:, j] > t, 1.0, -1.0) for j, t in cuts]
    )


@pytest.mark.parametrize("regularizer", PENALTIES, ids=label)
@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
@pytest.mark.grid
def test_every_loss_reaches_the_optimum_over_all_stumps(loss, regularizer):
    plain, (X, y) = {"loss": loss, "regularizer": regularizer}, data_for(loss, n=24, p=4)
    optimum = Oracle(plain, written_out(X), y).solve()
    for solver in ("auto", "column_generation"):
        assert_reaches(model := fit({**plain, **STUMPS}, X, y, solver=solver), optimum, solver)
        assert (
            cl.compile({**plain, **STUMPS, "solve": {"solver": solver}}, X, y).verify(model).status
            == "optimal"
        )


@pytest.mark.parametrize("regularizer", PENALTIES[:2], ids=label)
def test_stumps_go_beside_other_features_and_with_many_classes(regularizer):
    plain, (X, y, Y) = (
        {"loss": "softmax", "regularizer": regularizer},
        classes_for({"type": "softmax"}, p=3),
    )
    blocks = [{"columns": "x0", "standardize": True}, {"columns": "x1", "expand": "stumps"}, "x2"]
    design = np.column_stack([X[:, 0] / X[:, 0].std(), written_out(X[:, [1]]), X[:, 2]])
    model = fit({**plain, "features": blocks}, X, y)
    assert_reaches(model, matrix_optimum(plain, design, Y, joint=True))
    assert model.feature_names[0] == "x0" and model.feature_names[1].startswith("x1>")
    chances = model.predict_proba(X)[np.arange(len(y)), y]
    assert -np.log(chances).mean() == pytest.approx(model.result.metrics["train"]["log_loss"])


def test_the_model_keeps_only_the_stumps_in_use_and_the_proof_covers_the_rest():
    plain, (X, y) = (
        {"loss": "hinge", "regularizer": {"type": "l1", "strength": 3}},
        data_for("hinge", n=60),
    )
    model = fit({**plain, **STUMPS}, X, y)
    assert model.coef.all() and len(model.coef) < 30 and model.result.program == "LP"
    assert model.result.solver == "column_generation" and not model.result.notes
    with pytest.warns(cl.ConvexLearnWarning, match="Stopped after 2 rounds"):
        early = cl.solve({**plain, "features": {"expand": cl.Stumps(2)}}, X, y)
    assert early.result.status == "limit" and len(early.coef) <= 2
    assert early.result.lower_bound <= model.result.objective < early.result.objective
    assert cl.to_cvxpy({**plain, **STUMPS}, X, y).solve("CLARABEL") == pytest.approx(
        model.result.objective, rel=1e-6
    )


def test_greedy_steps_on_the_exponential_loss_are_adaboost():
    X, y = data_for("exponential", n=50)
    H, score = written_out(X), np.zeros(50)
    for _ in range(8):
        weight = np.exp(-y * score) / np.exp(-y * score).sum()
        edges = (weight * y) @ H
        score += np.arctanh(edges[best := np.abs(edges).argmax()]) * H[:, best]
    with pytest.warns(cl.ConvexLearnWarning, match="Stopped after 8 rounds"):
        model = cl.solve(
            {"loss": "exponential", "intercept": False, "features": {"expand": cl.Stumps(8)}}, X, y
        )
    assert model.result.solver == "greedy"
    assert model.result.objective == pytest.approx(np.exp(-y * score).sum())


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_greedy_steps_reach_the_certificate_under_a_penalty(loss):
    plain, (X, y) = (
        {"loss": loss, "regularizer": cl.ElasticNet(6).to_dict()},
        data_for(loss, n=20, p=2),
    )
    assert_reaches(
        fit({**plain, **STUMPS}, X, y, solver="greedy"), Oracle(plain, written_out(X), y).solve()
    )


def test_with_no_regularizer_separable_classes_have_no_minimiser():
    with pytest.raises(cl.UnboundedError, match="x0>"):
        cl.solve({"loss": "logistic", **STUMPS}, np.arange(6.0), [0, 0, 1, 1, 0, 1])


def test_trees_learn_what_stumps_cannot_and_certify_only_their_own_columns():
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    spec, y = {"loss": "logistic", "regularizer": cl.L1(5)}, X[:, 0] * X[:, 1] > 0
    model = fit({**spec, "features": {"expand": cl.Trees(2, 30)}}, X, y)
    assert (
        (model.predict(X) == y).mean()
        > 0.95
        > 0.8
        > (fit({**spec, **STUMPS}, X, y).predict(X) == y).mean()
    )
    assert "columns that it found" in model.result.notes[0]


def test_a_weak_learner_of_ones_own(tmp_path):
    (X, y), spec = data_for("squared"), {"loss": "huber", "regularizer": L1}

    def best_stump(rows, g):
        cuts = [(j, t) for j, x in enumerate(rows.T) for t in x]
        return max(cuts, key=lambda cut: abs(g @ evaluate(cut, rows)))

    def evaluate(cut, rows):
        return np.where(rows[:, cut[0]] > cut[1], 1.0, -1.0)

    own = {**spec, "features": {"expand": cl.WeakLearner(best_stump, evaluate)}}
    assert_reaches(model := fit(own, X, y), fit({**spec, **STUMPS}, X, y).result.objective)
    model.save(tmp_path / "model.zip")
    assert cl.load(tmp_path / "model.zip", own).predict(X + 1) == pytest.approx(
        model.predict(X + 1)
    )
    assert cl.compile(own, X, y).verify(tmp_path / "model.zip").status == "optimal"
    tree = cl.WeakLearner(
        lambda rows, g: DecisionTreeRegressor(max_depth=2).fit(rows, g).predict, rounds=3
    )
    with pytest.raises(cl.ModelFileError, match="cannot hold a method"):
        fit({**spec, "features": {"expand": tree}}, X, y).save(tmp_path / "other.zip")
    assert not (tmp_path / "other.zip").exists()


def test_an_unsettled_intercept_is_not_called_optimal(monkeypatch):
    monkeypatch.setattr(
        "convexlearn.families.boosting.family.intercept_is_finite", lambda *_: False
    )
    X, y = data_for({"type": "logistic"}, n=24, p=4)
    model = cl.solve({"loss": "logistic", "regularizer": L1, **STUMPS}, X, y)
    assert model.result.gap < 1e-6 and model.result.status == "inaccurate"
