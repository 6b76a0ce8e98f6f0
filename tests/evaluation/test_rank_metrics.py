"""The metrics of survival, ordinal and ranking models, against R, scikit-learn and enumeration."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import convexlearn as cl
from tests.evaluation.reference_data import frame_of

EXACT = {"solve": {"tolerance": 1e-11}}
HEART = {"type": "survival", "target": "stop", "event": "event", "start": "start"}
TUMOURS = {"type": "survival", "target": "dtime", "event": "death"}


def assert_as_coxph(found, null, fitted, aic, concordance):
    """Compare with `loglik`, `AIC` and `concordance` of R's survival 3.5."""
    of_null = found["log_likelihood"] - (found["null_deviance"] - found["deviance"]) / 2
    figures = [of_null, found["log_likelihood"], found["aic"], found["concordance"]]
    assert figures == pytest.approx([null, fitted, aic, concordance], abs=1e-6)


def cox(data, outputs, features, ties="efron", **rows):
    spec = {"loss": {"type": "cox", "ties": ties}, "outputs": outputs, "features": features}
    return cl.solve(spec | EXACT, data, **rows).result.metrics["train"]


@pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
def test_tied_times_are_measured_as_in_r():
    tumours = frame_of("rotterdam.csv")
    found = cox(tumours, TUMOURS, ["age", "nodes", "grade", "hormon", "size"])
    assert_as_coxph(found, -9527.306612, -9271.722131, 18555.444262, 0.689132)
    # A column that is constant in each stratum is no parameter.
    tumours["stratum"] = tumours.meno
    found = cox(tumours, TUMOURS | {"strata": "stratum"}, ["age", "meno"], "breslow")
    assert_as_coxph(found, -8660.914239, -8652.539901, 17307.079802, 0.516919)


def test_late_entry_strata_weights_and_offsets_are_measured_as_in_r():
    heart = frame_of("stanford_heart.csv")
    found = cox(heart, HEART, ["age", "year", "surgery", "transplant"])
    assert_as_coxph(found, -298.121356, -290.565616, 589.131232, 0.635760)
    rows = {"weight": 1 + heart.id % 3, "offset": heart.year / 10}
    found = cox(heart, HEART | {"strata": "surgery"}, ["age", "transplant"], **rows)
    assert_as_coxph(found, -648.392651, -644.286295, 1292.572589, 0.496447)


def test_an_ordinal_model_is_measured_as_by_polr():
    housing = frame_of("copenhagen_housing.csv")
    outputs = {"type": "ordinal", "target": "Sat", "levels": ["Low", "Medium", "High"]}
    spec = {"loss": "ordinal", "outputs": outputs, "data": {"weight": "Freq"}} | EXACT
    found = cl.solve(spec, housing).result.metrics["train"]
    figures = [found[key] for key in ("deviance", "null_deviance", "aic")]
    assert figures == pytest.approx([3479.1493, 3648.8776, 3495.1493], abs=5e-5)
    found = cl.solve(spec, housing, offset=(housing.Cont == "High") / 2).result.metrics["train"]
    assert found["null_deviance"] == pytest.approx(3659.0290, abs=5e-5)


def tied_rows(seed, n=60):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({name: random.integers(0, 4, n) for name in ("x", "y", "group", "start")})
    frame["stop"] = frame.start + random.integers(1, 5, n)
    frame["event"] = random.integers(0, 2, n)
    return frame, random.exponential(size=n)


def share_in_order(scores, is_pair, weight):
    pairs = is_pair * np.outer(weight, weight)
    return np.sum(pairs * (1 + np.sign(scores[:, None] - scores)) / 2) / pairs.sum()


def fitted(loss, outputs, frame, weight):
    """Return the metrics, and the one feature with the sign of its coefficient."""
    spec = {"loss": loss, "outputs": outputs, "features": ["x"], "regularizer": "l2"}
    model = cl.solve(spec, frame, weight=weight)
    return model.result.metrics["train"], frame.x.to_numpy() * np.sign(model.coef[0])


@pytest.mark.parametrize("seed", range(5))
def test_concordance_in_time_counts_every_comparable_pair(seed):
    frame, weight = tied_rows(seed)
    found, scores = fitted("cox", HEART | {"strata": "group"}, frame, weight)
    start, stop, event, group = frame[["start", "stop", "event", "group"]].to_numpy().T
    time = stop[:, None]
    outlives = (start < time) & ((stop > time) | ((stop == time) & (event == 0)))
    is_pair = outlives & (event[:, None] == 1) & (group[:, None] == group)
    assert found["concordance"] == pytest.approx(share_in_order(scores, is_pair, weight))


@pytest.mark.parametrize("seed", range(5))
def test_rankings_count_every_pair_and_each_group(seed):
    frame, weight = tied_rows(seed)
    y, group = frame.y.to_numpy(), frame.group.to_numpy()
    found, scores = fitted("ordinal", {"type": "ordinal", "target": "y"}, frame, weight)
    assert found["concordance"] == pytest.approx(share_in_order(scores, y[:, None] > y, weight))
    loss = {"type": "pairwise", "base": "squared_hinge"}
    found, scores = fitted(loss, {"target": "y", "group": "group"}, frame, weight)
    is_pair = (y[:, None] > y) & (group[:, None] == group)
    assert found["concordance"] == pytest.approx(share_in_order(scores, is_pair, weight))
    members = [group == each for each in range(4)]
    gains = [metrics.ndcg_score([y[rows]], [scores[rows]]) for rows in members]
    group_weights = [weight[rows].mean() for rows in members]
    assert found["ndcg"] == pytest.approx(np.average(gains, weights=group_weights))
    found, scores = fitted(loss, {"target": "sign"}, frame.assign(sign=np.sign(y - 1.5)), weight)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y > 1, scores, sample_weight=weight))
    assert found["ndcg"] == pytest.approx(metrics.ndcg_score([y > 1], [scores]))


def test_rows_with_nothing_to_compare_have_no_concordance():
    frame, weight = tied_rows(0)
    model = cl.solve({"loss": "cox", "outputs": HEART, "features": ["x"]}, frame)
    assert set(cl.evaluate(model, frame.assign(event=0)).metrics.values()) == {None}
    found = cl.evaluate(model, frame.assign(event=1, stop=9), weight=weight).metrics
    assert found["concordance"] is None
