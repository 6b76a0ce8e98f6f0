"""Cross-validation, against scikit-learn's and against plain loops over the folds."""

import json

import jsonschema
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection as selection
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import convexlearn as cl
from convexlearn.spec.schema import json_schema
from convexlearn.tuning.folds import make_folds
from tests.conftest import ROOT

IN_ORDER = {"split": "kfold", "shuffle": False}
STRENGTH = "regularizer[0].strength"


def regression(n=120, p=30, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p))
    return X, X[:, :3] @ [2, -1, 1] + 2 * random.normal(size=n)


def means(model):
    return [each.mean for each in model.result.tuning.curve]


def folds_of(tune, X, y, loss="squared", **rows):
    task = cl.compile({"loss": loss, "tune": tune}, X, y, **rows)._task
    return [tuple(map(list, fold)) for fold in make_folds(task, task.spec.tune)[1]]


def same_folds(ours, splitter, *data):
    return ours == [tuple(map(list, fold)) for fold in splitter.split(*data)]


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_the_lasso_chooses_as_scikit_learn_does(seed, jobs):
    X, y = regression(123, seed=seed)
    peer = LassoCV(alphas=40, cv=5, tol=1e-12, max_iter=10**5).fit(X, y)
    spec = {
        "loss": {"type": "squared", "reduction": "mean"},
        "regularizer": {"type": "l1", "strength": peer.alphas_},
        "tune": IN_ORDER | {"jobs": jobs},
    }
    model = cl.solve(spec, X, y)
    assert model.result.tuning.chosen == {STRENGTH: peer.alpha_}
    scores = [each.scores for each in model.result.tuning.curve]
    assert scores == pytest.approx(peer.mse_path_, rel=1e-4)
    assert model.coef == pytest.approx(peer.coef_, abs=1e-5)
    assert (model.result.status, model.spec.regularizer[0].strength) == ("optimal", peer.alpha_)


@pytest.mark.parametrize(("metric", "theirs"), [("log_loss", "neg_log_loss"), ("auc", "roc_auc")])
def test_logistic_regression_chooses_as_scikit_learn_does(metric, theirs):
    X, y = regression(150)
    Cs, y = np.geomspace(1e-3, 10, 13), y > 0
    peer = selection.GridSearchCV(LogisticRegression(tol=1e-10), {"C": Cs}, scoring=theirs, cv=5)
    peer.fit(X, y)
    tune = cl.Tune(metric=metric, shuffle=False)
    model = cl.solve(cl.Spec(objective=cl.Logistic() + cl.L2(1 / Cs), tune=tune), X, y)
    assert model.result.tuning.split == "stratified"
    assert model.result.tuning.chosen[STRENGTH] == 1 / peer.best_params_["C"]
    assert means(model) == pytest.approx(abs(peer.cv_results_["mean_test_score"]), rel=2e-3)


@pytest.mark.parametrize("loss", ["squared", "huber", "logistic", "poisson"])
@pytest.mark.parametrize(
    "more",
    [
        {"regularizer": cl.L1([30, 3, 0.1, 1e-4])},
        {"regularizer": cl.L2([1e7, 10, 0.01]), "intercept": False},
        {"regularizer": [cl.ElasticNet([9, 1]), cl.L2(2)], "constraints": cl.Bounds(lower=0.01)},
    ],
    ids=["l1", "l2", "bounded"],
)
def test_a_quick_path_scores_as_single_solves_do(loss, more):
    X, y = regression(150, 6)
    y = {"logistic": y > 0, "poisson": np.round(np.exp(y / 3))}.get(loss, y)
    spec, weight = {"loss": loss, "tune": {"folds": 2}, **more}, 1 + np.arange(150) % 3
    quick, proved = (
        cl.solve(spec | {"solve": {"form": form}}, X * np.geomspace(1, 50, 6), y, weight=weight)
        for form in ("auto", "primal")
    )
    assert means(quick) == pytest.approx(means(proved), rel=5e-4)


def test_features_are_fitted_in_each_fold():
    X, y = regression(40, 4)
    X[:8] *= 30
    spec = {"loss": "squared", "regularizer": {"type": "l2", "strength": 20}, "tune": IN_ORDER}
    model = cl.solve(spec | {"features": {"standardize": True}}, X, y)
    peer = make_pipeline(StandardScaler(), Ridge(20))
    theirs = selection.cross_val_score(peer, X, y, scoring="neg_mean_squared_error")
    assert model.result.tuning.curve[0].scores == pytest.approx(-theirs)


def test_a_kernels_parameter_and_the_strength_together():
    X, y = regression(100, 3)
    y, gammas, Cs = X[:, 0] * X[:, 1] + y / 9 > 0, [0.01, 0.3, 10.0], [0.1, 1.0, 10.0]
    peer = selection.GridSearchCV(SVC(tol=1e-8), {"C": Cs, "gamma": gammas}, scoring="roc_auc")
    text = """
        kernel: {type: rbf, gamma: [0.01, 0.3, 10]}
        loss: hinge
        regularizer: {type: l2, strength: {from: 0.1, to: 10, count: 3}}
        tune: {shuffle: false, metric: auc}
    """
    found, best = cl.solve(cl.Spec.from_yaml(text), X, y).result.tuning, peer.fit(X, y).best_params_
    assert found.chosen == {"kernel.gamma": best["gamma"], STRENGTH: 1 / best["C"]}
    assert found.curve[found.best_index].mean == pytest.approx(peer.best_score_, abs=3e-3)


def test_the_one_standard_error_rule():
    X, y = regression()
    spec = {"loss": "squared", "regularizer": {"type": "l1", "strength": "auto"}}
    found = cl.solve(spec | {"tune": {"rule": "one_se"}}, X, y).result.tuning
    table = np.array([each.scores for each in found.curve])
    best = table.mean(axis=1).argmin()
    within = table.mean(axis=1) <= table[best].mean() + table[best].std(ddof=1) / 5**0.5
    assert (found.best_index, found.chosen_index) == (best, within.argmax())
    assert found.chosen_index < best


@pytest.mark.parametrize("regularizer", ["l1", "l2"])
def test_stopping_early_keeps_the_choice(regularizer):
    X, y = regression(90, 60)
    spec = {"loss": "squared", "regularizer": {"type": regularizer, "strength": "auto"}}
    early = cl.solve(spec, X, y).result.tuning
    count = 50 if regularizer == "l1" else 25
    whole = cl.solve(spec | {"tune": {"count": count}}, X, y).result.tuning
    assert early.chosen == whole.chosen and len(early.curve) < len(whole.curve) == count


def test_little_memory_changes_nothing():
    X, y = regression()
    spec = {"loss": "huber", "regularizer": {"type": "l1", "strength": "auto"}}
    lean, usual = cl.solve(spec | {"solve": {"memory": 1e-5}}, X, y), cl.solve(spec, X, y)
    assert lean.result.tuning.chosen == usual.result.tuning.chosen


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(25, 60), st.integers(2, 5), st.integers(0, 99))
def test_folds_are_scikit_learns(n, k, seed):
    X, y = regression(n, 3, seed)
    assert same_folds(folds_of(IN_ORDER | {"folds": k}, X, y), selection.KFold(k), X)
    by_time = folds_of({"split": "time", "folds": k}, X, y)
    assert same_folds(by_time, selection.TimeSeriesSplit(k), X)
    labels = np.random.default_rng(seed).permutation(n) % 2
    ours = folds_of({"folds": k, "shuffle": False}, X, labels, "logistic")
    assert same_folds(ours, selection.StratifiedKFold(k), X, labels)
    groups = np.random.default_rng(seed).permutation(n) // 3
    held_out = [test for _, test in folds_of({"folds": k}, X, y, groups=groups)]
    assert sorted(np.concatenate(held_out)) == list(range(n))
    assert sum(len(set(groups[test])) for test in held_out) == len(set(groups))
    assert np.ptp(list(map(len, held_out))) <= 3


@pytest.mark.parametrize("split", ["grouped", "time", "given"])
def test_the_column_that_splits_is_no_feature(split):
    X, y = regression(60, 3)
    when = np.random.default_rng(0).permutation(60) // 5
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y, when=when)
    tune = {"split": split, "by": "when", "folds": 3}
    assert cl.solve({"loss": "squared", "tune": tune}, frame, "y").feature_names == list("abc")
    folds = folds_of(tune, frame, "y")
    assert len(folds) == (12 if split == "given" else 3)
    for train, test in folds:
        assert not set(when[train]) & set(when[test])
        assert split != "time" or when[train].max() < when[test].min()
    task = cl.compile(
        {"loss": "squared", "tune": tune, "data": {"holdout": 0.25}}, frame, "y"
    )._task
    trained, held = (set(each.by.numbers()) for each in (task.training, task.test))
    assert split == "given" or not trained & held
    assert split != "time" or held == {9, 10, 11}


@pytest.mark.parametrize("loss", ["softmax", "logistic"])
def test_a_constant_column_and_an_absent_class_in_one_fold(loss):
    X, y = regression(60, 3)
    frame = pd.DataFrame(X).assign(rare=np.arange(60) == 7, level=["a"] * 59 + ["b"])
    labels = np.where(np.arange(60) == 30, "lone", np.where(y > 0, "up", "down"))
    spec = {"loss": loss, "regularizer": cl.L2("auto"), "features": {"standardize": True}}
    spec["outputs"] = {"type": "multiclass"}
    with pytest.warns(cl.ConvexLearnWarning, match="does not score 1 row"):
        model = cl.solve(spec, frame, labels)
    assert model.classes == ["down", "lone", "up"] and None not in means(model)
    assert len(model.result.warnings) == 1


def test_a_fold_with_one_class_is_left_out():
    X, _ = regression(30, 3)
    with pytest.warns(cl.ConvexLearnWarning, match="failed.*fold"):
        model = cl.solve({"loss": "logistic", "regularizer": cl.L2([1, 9])}, X, np.arange(30) == 4)
    assert [each.scores.count(None) for each in model.result.tuning.curve] == [1, 1]


def test_a_candidate_without_a_minimiser_is_passed_over():
    X, _ = regression(40, 3)
    model = cl.solve({"loss": "logistic", "regularizer": cl.L2([0, 1])}, X, X[:, 0] > 0)
    assert model.result.tuning.chosen == {STRENGTH: 1} and means(model)[0] is None


def test_the_loss_scores_held_out_rows():
    X, y = regression(50, 3)
    spec = {"loss": {"type": "quantile", "tau": 0.8}}
    found = cl.solve(spec | {"tune": IN_ORDER}, X, y).result.tuning
    residual = y[:10] - cl.solve(spec, X[10:], y[10:]).predict(X[:10])
    assert found.metric == "pinball"
    assert found.curve[0].scores[0] == pytest.approx(
        np.maximum(0.8 * residual, -0.2 * residual).mean()
    )


def test_a_time_limit_still_gives_a_model():
    spec = {"loss": "squared", "regularizer": cl.L1("auto"), "solve": {"time_limit": 1e-9}}
    with pytest.warns(cl.ConvexLearnWarning, match="unfinished"):
        result = cl.solve(spec, *regression()).result
    assert result.status == "limit" and not result.tuning.complete


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("engel_quantiles", "regularizer={type: l2, strength: [1, 1e9]}"),
        ("engel_monotone", "regularizer={type: l2, strength: auto}"),
        ("exam_schools", "regularizer.strength=[1, 100]"),
        ("ratings_completion", "regularizer.strength=[5, 20]"),
        ("breast_cancer_boosting", "regularizer.strength=[5, 20]"),
        ("tagging", "regularizer.strength=[1, 20]"),
        ("labels_pairwise", "regularizer.strength=[1, 20]"),
    ],
)
def test_every_kind_of_model_is_tuned_saved_and_verified(name, setting, run, tmp_path):
    spec, out = ROOT / "specs" / f"{name}.yaml", tmp_path / "model.zip"
    settings = "--set", setting, "--set", "tune.folds=2"
    status, printed, _ = run("solve", spec, *settings, "--json", "--out", out)
    tuning = json.loads(printed)["tuning"]
    assert status == 0 and len({each["mean"] for each in tuning["curve"]} - {None}) > 1
    assert cl.load(out).result.tuning.chosen == tuning["chosen"]
    assert run("verify", out, spec, *settings)[0] == 0


def test_choices_round_trip_and_meet_the_schema():
    text = """
        features: {expand: {type: polynomial, degree: {from: 1, to: 3}}}
        loss: {type: quantile, tau: {try: [0.4, [0.1, 0.9]]}}
        regularizer: [{type: elastic_net, strength: auto, l1_ratio: [0.1, 1]}]
        tune: {folds: 3}
    """
    spec = cl.Spec.from_yaml(text)
    written = spec.to_dict()
    assert written["features"][0]["expand"][0]["degree"] == {"try": [1, 2, 3]}
    assert written["regularizer"][0]["strength"] == "auto"
    assert cl.Spec.from_yaml(spec.to_yaml()) == spec != cl.Spec.from_yaml(text.replace("1]", "0]"))
    jsonschema.validate(written, json_schema())


def test_what_was_a_value_is_still_one():
    groups = cl.GroupL2(groups={"try": ["a", "b"]})
    weights = cl.L1(weights={"from": 1, "to": 2})
    assert groups.to_dict()["groups"] == [["a", "b"]] and weights.weights == {"from": 1, "to": 2}
    with pytest.raises(cl.SpecError, match="twice"):
        cl.Quantile(tau=[0.5, 0.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("regularizer: {type: l1, strength: [1, -1]}", r"line 2: regularizer\[0\].strength.*-1"),
        ("regularizer: {type: l1, strength: []}", "from 1 to 1,000 values"),
        ("regularizer: {type: l1, strength: {from: 1}}", "has `from` and `to`"),
        ("regularizer: {type: l1, strength: {from: 0, to: 1, scale: log}}", "above zero"),
        ("tune: {metric: auc}", "line 2.*no 'auc'. Use 'rmse'"),
        ("tune: {folds: 500}", "examples, and there are 120"),
        ("tune: {split: stratified}", "needs one column of classes"),
        ("tune: {split: grouped}", "each row's group"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(cl.SpecError, match=message):
        cl.solve(cl.Spec.from_yaml(f"loss: squared\n{text}"), *regression())


def test_nothing_takes_the_first_value_quietly(tmp_path):
    compiled = cl.compile({"loss": "squared", "regularizer": cl.L1([1, 2])}, *regression())
    assert "will choose" in compiled.explain().warnings[0]
    for use in (compiled.to_cvxpy, compiled.conic_program, lambda: compiled.export(tmp_path)):
        with pytest.raises(cl.SpecError, match="needs one value"):
            use()
    with pytest.raises(cl.SpecError, match="to be tuned"):
        2 * cl.L1("auto")


@pytest.mark.parametrize("regularizer", ["l1", "l2"])
def test_auto_reaches_a_small_column_beside_a_large_one(regularizer):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 3)) * [2e4, 0.1, 10]
    y = X @ [5e-5, 30, 0] + random.normal(size=300)
    spec = {"loss": "squared", "regularizer": {"type": regularizer, "strength": "auto"}}
    assert min(means(cl.solve(spec, X, y))) < 1.3


def test_one_se_takes_the_strongest_also_of_a_list_with_zero():
    spec = {"loss": "squared", "regularizer": cl.L2([0, 0.1, 1, 1e6]), "tune": {"rule": "one_se"}}
    assert cl.solve(spec, *regression(p=3)).result.tuning.chosen == {STRENGTH: 1}


def test_up_to_ten_whole_numbers_are_all_tried():
    written = cl.Polynomial(degree={"from": 1, "to": 10}).to_dict()
    assert written["degree"] == {"try": list(range(1, 11))}


@pytest.mark.parametrize(
    ("more", "failed"),
    [
        ({"outputs": {"class_weight": {"lone": 5}}}, 0),
        ({"regularizer": {"type": "l2", "strength": [1, 9], "weights": {"c=rare": 2}}}, 0),
        ({"features": {"columns": "t", "expand": {"type": "spline", "knots": [5, 55]}}}, 0),
        ({"features": [{"columns": "c", "reference": "rare"}, {}]}, 0),
        ({"constraints": {"type": "bounds", "lower": {"c=rare": 0, "t": -9}}}, 0),
        ({"constraints": {"type": "bounds", "lower": 0, "features": "c=rare"}}, 1),
    ],
)
def test_what_the_spec_names_may_be_absent_from_a_fold(more, failed):
    rows = {"t": np.arange(60.0), "c": ["rare"] + ["usual"] * 59}
    labels = ["lone"] + ["a", "b", "b"] * 19 + ["a", "a"]
    spec = {"loss": "softmax", "regularizer": cl.L2([1, 9]), "tune": IN_ORDER, **more}
    curve = cl.solve(spec, rows, labels).result.tuning.curve
    assert [each.scores.count(None) for each in curve] == [failed] * 2
