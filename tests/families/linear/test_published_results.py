"""Published results on the bundled data, and agreement with scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import gammaln
from sklearn import linear_model, metrics, svm

import convexlearn as cl
from tests.conftest import SPECS
from tests.support.cases import fit

DATA = SPECS / "data"

# From R's quantreg.
ENGEL_DECILES = [
    (0.1, 110.14157, 0.40177),
    (0.2, 102.31388, 0.44690),
    (0.3, 99.11058, 0.48124),
    (0.4, 101.95988, 0.50990),
    (0.5, 81.48225, 0.56018),
    (0.6, 79.70227, 0.58585),
    (0.7, 79.28362, 0.60885),
    (0.8, 58.00666, 0.65951),
    (0.9, 67.35087, 0.68630),
]


@pytest.mark.parametrize("solver", ["auto", "clarabel", "ecos", "scs", "osqp", "highs"])
def test_stackloss_least_absolute_deviations(solver):
    model = fit({"loss": "absolute"}, DATA / "stackloss.csv", "stack_loss", solver=solver)
    assert model.intercept == pytest.approx(-39.68985507, abs=1e-8)
    assert model.coef == pytest.approx([0.83188406, 0.57391304, -0.06086957], abs=1e-8)


def test_stackloss_huber():
    """statsmodels' fit, whose scale was itself iterated to a tolerance."""
    model = fit({"loss": cl.Huber(1.345 * 2.44071379)}, DATA / "stackloss.csv", "stack_loss")
    assert model.intercept == pytest.approx(-41.02653105, rel=1e-5)
    assert model.coef == pytest.approx([0.82937387, 0.92610818, -0.12784916], rel=1e-4)


@pytest.mark.parametrize(("tau", "intercept", "slope"), ENGEL_DECILES)
def test_engel_deciles(tau, intercept, slope):
    model = fit({"loss": cl.Quantile(tau)}, DATA / "engel.csv", "foodexp")
    assert [model.intercept, *model.coef] == pytest.approx([intercept, slope], abs=5.1e-6)


def test_engel_median():
    model = fit({"loss": "quantile"}, DATA / "engel.csv", "foodexp")
    assert [model.intercept, *model.coef] == pytest.approx([81.4822474, 0.5601806], abs=5e-8)


def test_rand_poisson():
    model, frame = cl.solve(SPECS / "randhie_poisson.yaml"), pd.read_csv(DATA / "randhie.csv.gz")
    slopes = [-0.052535115, -0.247086798, 0.035290202, -0.034577506, 0.271713974]
    slopes += [0.033941474, -0.012635036, 0.054056327, 0.206115122]
    assert model.coef == pytest.approx(slopes, abs=1e-7)
    assert model.intercept == pytest.approx(0.700352877, abs=1e-7)
    mean, y = model.predict(frame), frame.mdvis
    assert (y * np.log(mean) - mean - gammaln(y + 1)).sum() == pytest.approx(
        -62419.588535, abs=1e-4
    )


def test_lasso_matches_scikit_learn():
    frame = pd.read_csv(DATA / "diabetes.csv")
    X, y = frame.drop(columns="progression"), frame.progression
    peer = linear_model.Lasso(alpha=3, tol=1e-14, max_iter=10**6).fit(
        (X - X.mean()) / X.std(ddof=0), y
    )
    spec = {
        "loss": cl.Squared(reduction="mean"),
        "regularizer": cl.L1(3),
        "features": {"standardize": True},
    }
    model = fit(spec, X, y)
    found = model.to_dict()
    assert list(found["standardized_coefficients"].values()) == pytest.approx(peer.coef_, abs=1e-8)
    assert np.array_equal(model.coef == 0, peer.coef_ == 0)
    predicted = model.predict(X)
    assert found["metrics"]["train"] == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y, predicted),
            "mae": metrics.mean_absolute_error(y, predicted),
            "r2": metrics.r2_score(y, predicted),
        }
    )


@pytest.fixture
def cancer():
    frame = pd.read_csv(DATA / "breast_cancer.csv")
    X = frame.drop(columns="diagnosis")
    return (X - X.mean()) / X.std(), frame.diagnosis


def test_svm_matches_libsvm(cancer):
    peer = svm.SVC(kernel="linear", C=0.1, tol=1e-9).fit(*cancer)
    model = fit({"loss": "hinge", "regularizer": cl.L2(10)}, *cancer)
    assert [model.intercept, *model.coef] == pytest.approx(
        [*peer.intercept_, *peer.coef_[0]], abs=1e-5
    )
    assert list(model.predict(cancer[0])) == list(peer.predict(cancer[0]))


def test_weighted_logistic_and_its_metrics_match_scikit_learn(cancer):
    X, y = cancer[0].iloc[:, :2].round(), cancer[1]
    weight = np.random.default_rng(0).uniform(0.1, 3, len(y))
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y, weight)
    model = fit({"loss": "logistic", "regularizer": "l2"}, X, y, weight=weight)
    probabilities, predicted, weighted = (
        peer.predict_proba(X),
        peer.predict(X),
        {"sample_weight": weight},
    )
    assert model.predict_proba(X) == pytest.approx(probabilities, abs=1e-8)
    assert dict(list(model.result.metrics["train"].items())[:4]) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, predicted, **weighted),
            "f1": metrics.f1_score(y, predicted, pos_label="malignant", **weighted),
            "auc": metrics.roc_auc_score(y, probabilities[:, 1], **weighted),
            "log_loss": metrics.log_loss(y, probabilities, **weighted),
        }
    )


def test_hard_margin_on_raw_measurements():
    """The classes are barely separable, so the solution is thousands of times its natural size."""
    frame = pd.read_csv(DATA / "breast_cancer.csv")
    model = fit({"loss": "hard_margin", "regularizer": "l2"}, frame, "diagnosis")
    margins = np.where(frame.diagnosis == "malignant", 1, -1) * model.decision_function(frame)
    assert margins.min() == pytest.approx(1, abs=1e-8)
