"""Specs as scikit-learn estimators: its own checks, its tools, and its models as the oracle."""

import copy
import pickle
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import convexlearn as cl
from tests.conftest import ROOT, SPECS
from tests.support.structure_cases import CASES, spec_for

Regressor, Classifier = cl.ConvexRegressor, cl.ConvexClassifier
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 4))
Y = X @ [1.0, -2, 0, 0] + RANDOM.normal(size=60)
TWO = np.where(Y > 0, "yes", "no")
THREE = np.digitize(Y, [-1, 1]) * 5
WEIGHT = RANDOM.integers(0, 4, 60)
TIGHT = {"solve": {"tolerance": 1e-11}}
LASSO = {"loss": {"type": "squared", "reduction": "mean"}, "regularizer": "l1"}
SVM = {"kernel": {"type": "rbf", "gamma": 0.5}, "loss": "hinge", "regularizer": "l2"}


def close(found, expected, tolerance=1e-4):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@parametrize_with_checks(
    [
        Regressor(),
        Classifier(),
        Regressor(cl.Spec(objective=cl.Huber() + cl.L2())),
        Classifier({"loss": "softmax", "regularizer": "l2"} | TIGHT),
        Classifier(SVM),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_names_are_checked_as_scikit_learn_does(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind())


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix, sparse.coo_array, pl.DataFrame])
@pytest.mark.parametrize(
    ("ours", "theirs", "y"),
    [
        (Regressor(), Ridge(), Y),
        (Regressor(), Ridge(), np.column_stack([Y, Y**2])),
        (Classifier(), LogisticRegression(tol=1e-9), TWO),
        (Classifier({"loss": "softmax", "regularizer": "l2"}), LogisticRegression(tol=1e-9), THREE),
    ],
)
def test_attributes_are_laid_out_as_scikit_learns(ours, theirs, y, layout):
    ours = clone(ours).set_params(spec__solve__tolerance=1e-12).fit(layout(X), y, WEIGHT)
    theirs = clone(theirs).fit(X, y, WEIGHT)
    close(ours.coef_, theirs.coef_)
    close(ours.intercept_, theirs.intercept_)
    assert ours.score(layout(X), y, WEIGHT) == pytest.approx(theirs.score(X, y, WEIGHT))
    assert ours.result_.status == "optimal"
    if hasattr(theirs, "classes_"):
        np.testing.assert_array_equal(ours.classes_, theirs.classes_, strict=True)
        np.testing.assert_array_equal(ours.predict(layout(X)), theirs.predict(X), strict=True)
        close(ours.predict_log_proba(layout(X)), theirs.predict_log_proba(X))


@pytest.mark.parametrize(
    ("keys", "C"),
    [
        ({"loss": "logistic", "outputs": {"positive": "no"}}, 1),
        ({"loss": "softmax"}, 2),
        ({"loss": "logistic", "outputs": {"type": "multiclass"}}, 1),
    ],
)
def test_two_classes_have_one_score_for_the_later(keys, C):
    ours = Classifier(keys | {"regularizer": "l2"} | TIGHT).fit(X, TWO)
    theirs = LogisticRegression(C=C, tol=1e-9).fit(X, TWO)
    # Each against the rest has the score twice, with opposite signs.
    factor = 2 if keys.get("outputs") == {"type": "multiclass"} else 1
    close(ours.decision_function(X), factor * theirs.decision_function(X))
    close(ours.coef_, factor * theirs.coef_)
    close(ours.intercept_, factor * theirs.intercept_)
    close(ours.predict_proba(X), theirs.predict_proba(X))


def test_labels_and_classes_against_the_rest():
    labels = (X[:, :3] + RANDOM.normal(size=(60, 3)) > 0).astype(int)
    ours = Classifier().set_params(spec__solve__tolerance=1e-12)
    theirs = OneVsRestClassifier(LogisticRegression(tol=1e-9))
    for y, scoring in [(labels, "roc_auc"), (labels, None), (THREE, "neg_log_loss")]:
        close(*(cross_val_score(each, X, y, scoring=scoring, cv=2) for each in (ours, theirs)))


def test_a_grid_search_of_a_pipeline_on_two_processes_is_the_lassos():
    grid, spec = [1, 0.3, 0.1, 0.01], LASSO | TIGHT
    before = copy.deepcopy(spec)
    ours = make_pipeline(StandardScaler(), Regressor(spec))
    ours = GridSearchCV(ours, {"convexregressor__spec__regularizer__strength": grid}, n_jobs=2)
    theirs = GridSearchCV(make_pipeline(StandardScaler(), Lasso(tol=1e-10)), {"lasso__alpha": grid})
    close(*(each.fit(X, Y).cv_results_["mean_test_score"] for each in (ours, theirs)))
    assert spec == before
    close(
        cross_val_score(Classifier(SVM), X, TWO, n_jobs=2), cross_val_score(SVC(gamma=0.5), X, TWO)
    )


def test_other_tools_take_them():
    lasso = Regressor(LASSO).set_params(spec__regularizer__strength=0.4)
    assert list(SelectFromModel(lasso, threshold=1e-9).fit(X, Y).get_support()) == [1, 1, 0, 0]
    pairs = OneVsOneClassifier(Classifier(SVM | TIGHT)).fit(X, THREE)
    assert list(pairs.predict(X)) == list(SVC(gamma=0.5).fit(X, THREE).predict(X))
    assert not hasattr(Classifier(SVM), "predict_proba")
    assert not hasattr(Classifier(SVM).fit(X, TWO), "coef_")
    both = Classifier(SVM | TIGHT), SVC(gamma=0.5, tol=1e-8)
    close(*(CalibratedClassifierCV(each, cv=2).fit(X, TWO).predict_proba(X) for each in both))
    both = Classifier(SVM | TIGHT | {"kernel": "precomputed"}), SVC(kernel="precomputed", tol=1e-8)
    close(*(cross_val_predict(e, X @ X.T, TWO, method="decision_function") for e in both), 1e-3)


@pytest.mark.parametrize("form", ["dict", "spec", "path", "objective"])
def test_nested_parameters_change_a_copy(form, write):
    plain = {"loss": "huber", "regularizer": ["l1", {"type": "l2", "strength": "auto"}]}
    spec = {
        "dict": plain,
        "spec": cl.Spec(**plain),
        "path": write("spec.yaml", cl.Spec(**plain).to_yaml()),
        "objective": {"objective": cl.Huber() + cl.L1() + cl.L2("auto")},
    }[form]
    original = Regressor(spec)
    before = original.get_params()
    assert before["spec__regularizer__1__strength"] == "auto"
    assert clone(original).set_params(**before).get_params() | {"spec": spec} == before
    values = {"spec__loss__delta": 2.0, "spec__regularizer__0__strength": np.float64(3)}
    changed = clone(original).set_params(**values)
    assert changed.get_params() | {"spec": spec} == before | values
    assert Regressor(spec).get_params() == before
    changed.set_params(spec__features__expand__degree=3, spec__features__expand="polynomial")
    changed.set_params(spec__regularizer__2="linf", spec__regularizer__1__strength=1)
    fitted = changed.fit(X[:, :1], Y)
    assert fitted.coef_.shape == (3,)
    assert [each.type for each in fitted.model_.spec.regularizer] == ["l1", "l2", "linf"]


def test_a_wrong_name_fails_at_once_and_a_wrong_value_in_fit():
    for name, words in [
        ("spec__regularizer__strenght", "Did you mean 'strength'"),
        ("spec__regulariser__strength", "Did you mean 'regularizer'"),
        ("spec__regularizer__3__strength", "Say which item"),
        ("alpha", "Invalid parameter"),
    ]:
        with pytest.raises(ValueError, match=words):
            Regressor().set_params(**{name: 1})
    wrong = Regressor().fit(X, Y).set_params(spec__regularizer__strength=-1)
    with pytest.raises(cl.SpecError, match=r"regularizer\[0\].strength"):
        wrong.fit(X, Y)
    with pytest.raises(ValueError, match="not fitted"):
        wrong.predict(X)


@pytest.mark.parametrize(
    ("estimator", "y", "words"),
    [
        (Regressor({"loss": "hinge"}), Y > 0, "ConvexClassifier"),
        (Regressor({"loss": "softmax"}), THREE, "ConvexClassifier"),
        (Regressor(), TWO, "the target is text"),
        (Classifier({"loss": "poisson"}), THREE, "ConvexRegressor"),
        (Classifier({"loss": "f_measure"}), THREE, "Only binary"),
        (Classifier({"loss": "softmax"}), np.eye(3)[THREE // 5], "one column of classes"),
        (Classifier("absent.yaml"), TWO, "cannot read the spec"),
    ],
)
def test_a_spec_of_the_wrong_kind_is_refused(estimator, y, words):
    with pytest.raises(ValueError, match=words) as raised:
        estimator.fit(X, y)
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), cl.ConvexLearnError)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_need_no_encoder(library):
    frame = pd.read_csv(SPECS / "data" / "penguins.csv").dropna()
    own = library.DataFrame(frame.to_dict("list"))
    names = ["island", "bill_length_mm", "sex"]
    spec = {"features": {"standardize": True}, "loss": "softmax", "regularizer": "l2"} | TIGHT
    ours = Classifier(spec).fit(own[names], own["species"])
    encoder = make_column_transformer((OneHotEncoder(), names[::2]), remainder=StandardScaler())
    theirs = make_pipeline(encoder, LogisticRegression(tol=1e-9)).fit(frame[names], frame.species)
    close(ours.predict_proba(own[names]), theirs.predict_proba(frame[names]))
    assert list(ours.feature_names_in_) == names
    assert ours.score(own[names], own["species"]) == theirs.score(frame[names], frame.species)
    with pytest.warns(UserWarning, match="feature names"):
        close(ours.predict_proba(frame[names].to_numpy()), ours.predict_proba(own[names]), 0)


def test_missing_values_follow_the_spec():
    holed, y = X.copy(), np.where(Y > 0, 1.0, 0.0)
    holed[::7, 1], y[3] = np.nan, np.nan
    with pytest.raises(ValueError, match="NaN"):
        Classifier().fit(holed, y)
    ours = Classifier().set_params(spec__data__missing="mean").fit(holed, y)
    filled = np.where(np.isnan(holed), np.nanmean(np.delete(holed, 3, 0)[:, 1]), X)
    theirs = LogisticRegression(tol=1e-9).fit(np.delete(filled, 3, 0), np.delete(y, 3))
    close(ours.predict_proba(holed), theirs.predict_proba(filled), 2e-3)
    assert ours.__sklearn_tags__().input_tags.allow_nan


def test_a_tuned_spec_from_a_file_reads_none_of_its_data(write):
    text = "data: {train: absent.csv, test: absent.csv}\nloss: {type: squared, reduction: mean}\n"
    text += "regularizer: {type: l1, strength: [1, 0.1, 0.01]}\ntune: {shuffle: false}"
    fitted = Regressor(str(write("spec.yaml", text))).fit(X, Y)
    search = GridSearchCV(Lasso(), {"alpha": [1, 0.1, 0.01]}, scoring="neg_mean_squared_error")
    close(fitted.coef_, search.fit(X, Y).best_estimator_.coef_, 2e-3)
    assert len(fitted.result_.tuning.curve) == 3


def test_offsets_are_routed():
    counts, exposure = RANDOM.poisson(np.exp(X[:, 0])), RANDOM.uniform(1, 3, 60)
    ours = Regressor({"loss": "poisson"} | TIGHT)
    with config_context(enable_metadata_routing=True):
        ours.set_fit_request(offset=True).set_predict_request(offset=True)
        pipeline = make_pipeline(StandardScaler(), ours).fit(X, counts, offset=np.log(exposure))
        found = pipeline.predict(X, offset=np.log(exposure))
    theirs = PoissonRegressor(alpha=0, tol=1e-10).fit(X, counts / exposure, exposure)
    close(found, theirs.predict(X) * exposure)


def test_several_quantiles_have_a_score():
    fitted = Regressor({"loss": {"type": "quantile", "tau": [0.2, 0.8]}}).fit(X, Y)
    assert fitted.score(X, Y) == pytest.approx(
        np.mean([r2_score(Y, q) for q in fitted.predict(X).T])
    )


def assert_is_the_model(estimator, data, y):
    expected = cl.solve(estimator.spec, data, y).predict(data)
    fitted = pickle.loads(pickle.dumps(clone(estimator).fit(data, y)))
    np.testing.assert_array_equal(fitted.predict(data), expected)
    assert 0 < fitted.score(data, y) <= 1


TEXTS = [f"{'buy now' if y > 0 else 'see you'} {j % 7}" for j, y in enumerate(Y)]
CELLS = pd.DataFrame({"i": np.arange(60) % 6, "j": np.arange(60) // 6})
MATRIX = {"outputs": {"type": "matrix"}, "loss": "squared", "regularizer": "trace"}


@pytest.mark.parametrize(
    ("estimator", "data", "y"),
    [
        (Classifier(SVM), X, TWO),
        (Classifier(SVM | {"kernel": "spectrum"}), TEXTS, TWO),
        (Classifier(SVM | {"kernel": None, "features": {"expand": "text"}}), TEXTS, TWO),
        (Classifier(SVM | {"kernel": None, "features": {"expand": "stumps"}}), X, TWO),
        (Classifier(MATRIX | {"loss": "logistic"}), CELLS, Y > 0),
        (Regressor(MATRIX), CELLS, Y),
        (Regressor({"loss": "squared", "regularizer": cl.CustomPenalty(cp.norm1)}), X, Y),
        (Regressor({"loss": "squared", "outputs": {"task": "i"}}), CELLS, Y),
        (Regressor({"loss": "softmax", "regularizer": "l2"}), X, np.eye(3)[THREE // 5] * 0.7 + 0.1),
    ],
)
def test_any_model_survives_clone_and_pickle(estimator, data, y):
    assert_is_the_model(estimator, data, y)


def test_a_sequence_is_cross_validated_by_groups():
    case = CASES["sequence"]()
    data, y, estimator = (
        case.frame.drop(columns="y"),
        case.frame.y,
        Classifier(spec_for(case, "crf")),
    )
    assert_is_the_model(estimator, data, y)
    found = cross_val_predict(estimator, data, y, groups=data.g, cv=GroupKFold(2), n_jobs=2)
    for train, test in GroupKFold(2).split(data, y, data.g):
        model = cl.solve(estimator.spec, case.frame.iloc[train])
        assert list(found[test]) == list(model.predict(data.iloc[test]))
    close(estimator.fit(data, y).predict_proba(data).sum(axis=1), np.ones(len(y)))


def test_your_own_structure():
    def oracle(x, w, true):
        return int(np.argmax(x @ w + (0 if true is None else np.arange(3) != true)))

    outputs = cl.Structure(lambda x, y: x[y], oracle, lambda true, y: float(true != y))
    data = list(X.reshape(20, 3, 4))
    y = [int(x[:, 0].argmax()) for x in data]
    estimator = Classifier(cl.Spec(outputs=outputs, objective=cl.StructuredHinge() + cl.L2()))
    fitted = clone(estimator).set_params(spec__regularizer__strength=0.01).fit(data, y)
    assert fitted.score(data, y) == 1
    assert not hasattr(fitted, "classes_")


def test_without_scikit_learn_the_message_says_how_to_get_it():
    code = "import sys; sys.modules['sklearn'] = None; import convexlearn as cl; cl.ConvexRegressor"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert "pip install 'scikit-learn" in ended.stderr.splitlines()[-1]


def test_neither_the_name_of_y_nor_the_specs_order_misleads():
    from sklearn.linear_model import LinearRegression

    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(30, 3)), columns=["price", "unused", "volume"])
    y = (2 * X.price + random.normal(size=30)).rename("price")
    whole = cl.ConvexRegressor({"loss": "squared"}).fit(X, y)
    assert whole.coef_ == pytest.approx(LinearRegression().fit(X, y).coef_)
    some = cl.ConvexRegressor({"loss": "squared", "features": ["volume", "price"]}).fit(X, y)
    price, volume = LinearRegression().fit(X[["price", "volume"]], y).coef_
    assert some.coef_ == pytest.approx([price, 0, volume])


@pytest.mark.parametrize("absent", [0, 5])
@pytest.mark.parametrize(
    "spec",
    [
        {"loss": "logistic"},
        {"loss": "softmax", "outputs": {"class_weight": {"0": 2, "5": 3}}},
        {"loss": "multiclass_hinge"},
        SVM,
    ],
)
def test_a_class_of_weight_zero_keeps_its_place_and_is_never_predicted(spec, absent):
    spec, kept = spec | {"regularizer": "l2"}, absent != THREE
    found = Classifier(spec).fit(X, THREE, sample_weight=kept * 1.0)
    assert found.classes_.tolist() == [0, 5, 10]
    if "outputs" in spec:
        spec["outputs"] = {"class_weight": {"5": 3} if absent == 0 else {"0": 2}}
    expected = Classifier(spec).fit(X[kept], THREE[kept])
    scores = found.decision_function(X)
    assert np.array_equal(found.predict(X), expected.predict(X))
    assert np.array_equal(found.predict(X), found.classes_[scores.argmax(axis=1)])
    if "kernel" not in spec:
        close(scores, X @ found.coef_.T + found.intercept_)
    if hasattr(found, "predict_proba"):
        close(found.predict_proba(X), np.insert(expected.predict_proba(X), absent // 5, 0, axis=1))


@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
def test_the_only_class_with_weight_is_always_predicted(y):
    with pytest.warns(cl.ConvexLearnWarning, match="always predicted"):
        found = Classifier().fit(X, y, sample_weight=y == min(y))
    first = found.classes_[0]
    assert found.classes_.tolist() == sorted(set(y)) and set(found.predict(X)) == {first}
    close(found.predict_proba(X), np.tile(found.classes_ == first, (len(X), 1)))
    close(found.decision_function(X), np.squeeze(X @ found.coef_.T + found.intercept_))
    assert found.score(X, y) == np.mean(y == first)


@pytest.mark.parametrize("others", [1, 2])
def test_bagging_agrees_with_scikit_learn_where_draws_miss_a_rare_class(others):
    y = 1 + (Y > 0) * (others - 1)
    y[0] = 0

    def bagged(estimator):
        return BaggingClassifier(estimator, 8, random_state=0).fit(X, y)

    found = bagged(Classifier({"loss": ["logistic", "softmax"][others - 1], "regularizer": "l2"}))
    assert any(0 not in rows for rows in found.estimators_samples_)
    expected = bagged(LogisticRegression(tol=1e-10, max_iter=1000))
    close(found.predict_proba(X), expected.predict_proba(X), 2e-3)
    assert np.isfinite(found.decision_function(X)).all()
