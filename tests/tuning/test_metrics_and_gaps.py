"""Choosing by each metric, and folds in time that leave a gap."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit
from statsmodels.duration.hazard_regression import PHReg

import convexlearn as cl
from convexlearn.tuning.folds import make_folds

IN_ORDER = {"split": "kfold", "shuffle": False, "folds": 3}
STRENGTH = "regularizer[0].strength"
SURVIVAL = {"type": "survival", "target": "time", "event": "event"}
QUANTILE = {"type": "quantile", "tau": 0.8}


def rows(n=90):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(n, 2)), columns=["a", "b"])
    z = frame.a - frame.b / 2
    return frame.assign(
        count=random.poisson(np.exp(z)),
        side=z > random.logistic(size=n),
        grade=np.digitize(z + random.logistic(size=n), [-1, 1]),
        time=random.exponential(np.exp(-z)).round(1) + 0.1,
        event=random.random(n) < 0.7,
        # The first fold alone has the first stratum.
        centre=np.where(np.arange(n) < 10, 0, random.integers(1, 3, n)),
        w=random.integers(1, 4, n),
    )


def spec_of(loss, outputs, strength, **tune):
    outputs = {"target": outputs} if isinstance(outputs, str) else outputs
    spec = {
        "loss": loss,
        "outputs": outputs,
        "features": ["a", "b"],
        "regularizer": cl.L1(strength),
    }
    return spec | {"solve": {"tolerance": 1e-9}} | ({"tune": IN_ORDER | tune} if tune else {})


@pytest.mark.parametrize(
    ("loss", "outputs", "metric"),
    [
        *(("poisson", "count", name) for name in ("deviance", "deviance_explained", "gini")),
        ("poisson", "count", "log_likelihood"),
        *(("logistic", "side", name) for name in ("brier", "average_precision", "gini")),
        *(("logistic", "side", name) for name in ("log_loss", "deviance")),
        *(("softmax", "grade", name) for name in ("brier", "deviance")),
        (QUANTILE, "count", "pinball"),
        ("cox", SURVIVAL, "concordance"),
        *(("ordinal", "grade", name) for name in ("concordance", "deviance", "log_loss")),
        *(
            ({"type": "pairwise", "base": "squared_hinge"}, "grade", m)
            for m in ("ndcg", "concordance")
        ),
    ],
)
def test_each_metric_is_that_of_the_held_out_rows_and_prefers_a_fit_to_none(loss, outputs, metric):
    frame = rows()
    model = cl.solve(spec_of(loss, outputs, [1e5, 0.5], metric=metric), frame, weight=frame.w)
    assert model.result.tuning.chosen == {STRENGTH: 0.5}
    on_fold = cl.solve(spec_of(loss, outputs, 0.5), frame[30:], weight=frame.w[30:])
    expected = cl.evaluate(on_fold, frame[:30], weight=frame.w[:30]).metrics[metric]
    if metric in ("deviance", "log_likelihood"):
        expected /= frame.w[:30].sum()
    assert model.result.tuning.curve[1].scores[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "outputs", "metric"),
    [
        ("poisson", "count", "deviance"),
        ("gamma", "time", "deviance"),
        ("tweedie", "count", "deviance"),
        ({"type": "tweedie", "power": [1.2, 1.8]}, "count", "mse"),
        ({"type": "negative_binomial", "theta": [1, 10]}, "count", "log_likelihood"),
        ("squared", "count", "mse"),
        ("logistic", "side", "log_loss"),
        (QUANTILE, "count", "pinball"),
        ({"type": "quantile", "tau": {"try": [0.2, 0.5]}}, "count", "mae"),
        ("huber", "count", "loss"),
        ("cox", SURVIVAL, "deviance"),
    ],
)
def test_the_default_metric_suits_the_loss(loss, outputs, metric):
    assert cl.solve(spec_of(loss, outputs, 1, folds=2), rows()).result.tuning.metric == metric


@pytest.mark.parametrize(
    ("loss", "metric", "words"),
    [
        ({"type": "tweedie", "power": [1.2, 1.8]}, "deviance", "changes its meaning"),
        ("poisson", "aic", "training rows"),
        ("poisson", "null_deviance", "same for every candidate"),
        (QUANTILE, "share_below", "Use `pinball`"),
        ("poisson", "brier", "no 'brier'. Use 'deviance', 'deviance_explained'"),
        ({"type": "quantile", "tau": {"try": [0.2, 0.5]}}, "pinball", "changes its meaning"),
    ],
)
def test_a_metric_that_cannot_choose_is_refused(loss, metric, words):
    with pytest.raises(cl.SpecError, match=words):
        cl.solve(spec_of(loss, "count", 1, metric=metric), rows())


def test_a_penalised_least_squares_has_no_likelihood_even_at_a_strength_of_zero():
    with pytest.raises(cl.SpecError, match="no 'log_likelihood'"):
        cl.solve(spec_of("squared", "count", [0, 1], metric="log_likelihood"), rows())


@pytest.mark.parametrize("strength", [0.5, [5, 0.5]])
def test_held_out_times_are_scored_in_the_risk_sets_of_all_rows(strength):
    frame = rows()
    outputs = SURVIVAL | {"strata": "centre"}
    model = cl.solve(spec_of("cox", outputs, strength, metric="log_likelihood"), frame)
    for fold, found in enumerate(model.result.tuning.curve[-1].scores):
        training = frame[frame.index // 30 != fold]
        coef = cl.solve(spec_of("cox", outputs, 0.5), training).coef
        of_all, of_training = (
            PHReg(f.time, f[["a", "b"]], f.event, strata=f.centre, ties="efron").loglike(coef)
            for f in (frame, training)
        )
        assert found == pytest.approx((of_all - of_training) / 30, rel=1e-5)


def test_single_times_can_be_held_out():
    model = cl.solve(spec_of("cox", SURVIVAL, [1e3, 0.5], folds=20), rows(20))
    assert model.result.tuning.chosen == {STRENGTH: 0.5}


def task_of(frame, holdout=None, **tune):
    spec = {"loss": "squared", "features": ["a"], "tune": {"split": "time"} | tune}
    return cl.compile(spec | {"data": {"holdout": holdout}}, frame, "b")._task


@pytest.mark.parametrize(("n", "folds", "gap"), [(30, 3, 0), (31, 4, 2), (90, 5, 14)])
def test_a_gap_in_rows_is_scikit_learns(n, folds, gap):
    task = task_of(rows(n), folds=folds, gap=gap)
    expected = TimeSeriesSplit(folds, gap=gap).split(np.arange(n))
    for ours, theirs in zip(make_folds(task, task.spec.tune)[1], expected, strict=True):
        assert list(map(list, ours)) == list(map(list, theirs))


@pytest.mark.parametrize("kind", ["dates", "tenths"])
def test_a_gap_is_in_the_units_of_the_column_also_before_a_holdout(kind):
    steps = np.random.default_rng(0).permutation(120) // 2
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(steps, "D")
    frame = rows(120).assign(b=steps, when=when if kind == "dates" else steps / 10)
    task = task_of(frame, 0.2, by="when", gap=7 if kind == "dates" else 0.7, folds=3)
    training, held_out = (task.samples[name].y for name in ("train", "test"))
    assert sorted(held_out) == sorted(steps[steps >= 48])
    assert sorted(training) == sorted(steps[steps < 48 - 7])
    for fold in make_folds(task, task.spec.tune)[1]:
        assert list(fold.train) == list(np.flatnonzero(training < training[fold.test].min() - 7))


def test_a_gap_between_sequences_counts_them():
    frame = rows(60).assign(sentence=np.arange(60) // 5)
    spec = {"loss": "crf", "features": ["a"], "outputs": {"type": "sequence", "target": "side"}}
    tune = {"split": "time", "gap": 1, "folds": 2}
    task = cl.compile(spec | {"tune": tune, "regularizer": "l2"}, frame)._task
    sizes = [(len(fold.train), fold.test[0]) for fold in make_folds(task, task.spec.tune)[1]]
    assert sizes == [(15, 20), (35, 40)]


@pytest.mark.parametrize(
    ("tune", "words"),
    [
        ({"gap": 3}, "Add `split: time`"),
        ({"split": "time", "gap": 0.5}, "counts rows"),
        ({"split": "time", "gap": -1}, "tune.gap"),
        ({"split": "time", "gap": 15}, "no rows to train on before fold 1, which begins 15 after"),
    ],
)
def test_a_gap_that_cannot_be_had_is_refused(tune, words):
    with pytest.raises(cl.SpecError, match=words):
        cl.solve({"loss": "squared", "features": ["a"], "tune": tune}, rows(), "b")
