"""Sums over parts of the rows merge into the metrics of all, as scikit-learn has them."""

from functools import reduce

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

import convexlearn as cl
from convexlearn.model.metrics import defined, metric_sums

N = 300
# The first part has a single row, and so a constant target and one class.
PARTS = slice(0, 1), slice(1, 40), slice(40, N)


def merged_metrics(loss, labels, scores, y, weight, thresholds=None):
    state = cl.solve({"loss": loss, "regularizer": "l2"}, np.ones((N, 1)), labels)._state
    with np.errstate(all="ignore"):
        sums = [
            metric_sums(
                state.spec.loss, state.schema, scores[p], y[p], weight[p], weight.sum(), thresholds
            )
            for p in PARTS
        ]
        return defined(reduce(lambda a, b: a.merged(b), sums).metrics())


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("level", [0.0, 1e7])
def test_regression(level, random):
    y = level + np.sort(random.normal(size=N))
    scores, weight = y + random.normal(size=N), random.exponential(size=N)
    assert merged_metrics("squared", y, scores, y, weight) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y, scores, sample_weight=weight),
            "mae": metrics.mean_absolute_error(y, scores, sample_weight=weight),
            "r2": metrics.r2_score(y, scores, sample_weight=weight),
        }
    )


def test_a_constant_target_has_no_r2(random):
    scores, weight = random.normal(size=N), random.exponential(size=N)
    assert merged_metrics("squared", scores, scores, np.full(N, 0.1), weight)["r2"] is None


@pytest.mark.parametrize(("step", "auc_error"), [(1, 1e-12), (3, 5e-3)])
def test_two_classes(step, auc_error, random):
    y = random.choice([-1.0, 1.0], N)
    scores, weight = (y + 2 * random.normal(size=N)).round(1), random.exponential(size=N)
    found = merged_metrics("logistic", y, scores, y, weight, np.unique(scores[::step]))
    auc = metrics.roc_auc_score(y, scores, sample_weight=weight)
    assert found.pop("auc") == pytest.approx(auc, abs=auc_error)
    assert found.pop("gini") == pytest.approx(2 * auc - 1, abs=2 * auc_error)
    precision = metrics.average_precision_score(y, scores, sample_weight=weight)
    assert found.pop("average_precision") == pytest.approx(precision, abs=2 * auc_error)
    assert found == pytest.approx(
        {
            "brier": metrics.brier_score_loss(y > 0, expit(scores), sample_weight=weight),
            "accuracy": metrics.accuracy_score(y > 0, scores > 0, sample_weight=weight),
            "f1": metrics.f1_score(y > 0, scores > 0, sample_weight=weight),
            "log_loss": metrics.log_loss(y > 0, expit(scores), sample_weight=weight),
        }
    )


def test_many_classes(random):
    labels = np.sort(random.integers(0, 4, N))
    y = np.eye(4)[labels]
    scores, weight = y + random.normal(size=y.shape), random.exponential(size=N)
    predicted = scores.argmax(axis=1)
    assert merged_metrics("softmax", labels, scores, y, weight) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, predicted, sample_weight=weight),
            "f1": metrics.f1_score(labels, predicted, average="macro", sample_weight=weight),
            "log_loss": metrics.log_loss(labels, softmax(scores, axis=1), sample_weight=weight),
            "brier": metrics.brier_score_loss(labels, softmax(scores, 1), sample_weight=weight),
        }
    )


def test_a_quantile(random):
    y = random.normal(size=N)
    scores, weight = y + random.normal(0.5, size=N), random.exponential(size=N)
    found = merged_metrics({"type": "quantile", "tau": 0.8}, y, scores, y, weight)
    assert list(found) == ["pinball", "share_below", "rmse", "mae", "r2"]
    pinball = metrics.mean_pinball_loss(y, scores, alpha=0.8, sample_weight=weight)
    assert found["pinball"] == pytest.approx(pinball)
    assert found["share_below"] == pytest.approx(np.average(y <= scores, weights=weight))
