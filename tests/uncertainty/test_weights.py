"""What a row's weight means to each method."""

import csv
import io

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import convexlearn as cl
from tests.support.uncertainty_cases import QUICK, frame, spec_of

pytestmark = pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
WHOLE = np.random.default_rng(1).integers(1, 5, 60)
TARGETS = {"squared": "y", "poisson": "count", "logistic": "on", "softmax": "kind", "huber": "y"}


def unpenalised(method, loss="squared", **keys):
    method = {"type": method, **QUICK.get(method, {}), **keys}
    return spec_of(method, loss, TARGETS[loss], regularizer=None, solve={"tolerance": 1e-10})


@pytest.mark.parametrize(
    ("method", "loss"),
    [
        *(("standard_errors", loss) for loss in TARGETS),
        *(("laplace", loss) for loss in ("squared", "poisson", "logistic")),
        *((method, "squared") for method in ("predictive", "bootstrap", "conformal")),
    ],
)
@pytest.mark.parametrize("weight", [WHOLE, np.ones(60)], ids=["unequal", "equal"])
def test_the_unit_of_the_weights_does_not_matter(method, loss, weight):
    spec, data = unpenalised(method, loss), frame()
    whole, parts = (cl.solve(spec, data, weight=weight * unit) for unit in (1000, 0.0137))
    assert_allclose(whole.predict_interval(data), parts.predict_interval(data), 1e-4, 1e-6)


@pytest.mark.parametrize("loss", TARGETS)
@pytest.mark.parametrize("covariance", [None, "sandwich", "bias_reduced"])
def test_frequencies_are_repeated_rows(loss, covariance):
    data = frame()
    spec = unpenalised("standard_errors", loss, covariance=covariance, weights="frequency")
    repeated = cl.solve(spec, {name: np.repeat(own, WHOLE) for name, own in data.items()})
    weighted = cl.solve(spec, data, weight=WHOLE)
    assert_allclose(weighted.coef_interval(), repeated.coef_interval(), 2e-3, 1e-3)


@pytest.mark.parametrize(
    ("method", "loss", "weight"),
    [
        ({"type": "laplace", "noise": 2}, "squared", WHOLE),
        ({"type": "predictive", "noise": 2}, "squared", np.full(60, 3)),
        ({"type": "gaussian_process", "optimize": True}, "squared", WHOLE),
        ({"type": "standard_errors", "covariance": "classical"}, "logistic", WHOLE),
    ],
)
def test_a_method_that_needs_the_meaning_asks(method, loss, weight):
    prior = None if method["type"] == "standard_errors" else "l2"
    spec = spec_of(method, loss, TARGETS[loss], regularizer=prior)
    with pytest.raises(cl.SpecError, match=r"uncertainty\.weights.*`sampling`.*`frequency`"):
        cl.solve(spec, frame(), weight=weight)
    told = spec | {"uncertainty": method | {"weights": "sampling"}}
    assert cl.solve(told, frame(), weight=weight).result.uncertainty.weights == "sampling"


def test_a_new_rows_precision_sets_its_interval(run, tmp_path):
    data = frame() | {"w": WHOLE}
    spec = unpenalised("standard_errors", covariance="classical") | {"data": {"weight": "w"}}
    cl.solve(spec, data).save(tmp_path / "m")
    peer = sm.WLS(data["y"], np.column_stack([np.ones(60), data["a"], data["b"]]), WHOLE).fit()
    expected = peer.get_prediction([[1, 0, 1], [1, 2, 0]], weights=np.array([0.5, 9]))
    expected = expected.conf_int(obs=True, alpha=0.1)
    (tmp_path / "new.csv").write_text("a,b,w\n0,1,0.5\n2,0,9\n")
    lines = csv.DictReader(io.StringIO(run("predict", tmp_path / "m", tmp_path / "new.csv")[1]))
    assert_allclose([[float(own["lower"]), float(own["upper"])] for own in lines], expected, 1e-6)
    model, new = cl.load(tmp_path / "m"), {"a": [0, 2], "b": [1, 0]}
    assert_allclose(model.predict_interval(new, weight=[0.5, 9]), expected.T, 1e-6)
    with pytest.raises(cl.DataError, match="negative"):
        model.predict_interval(new, weight=[1, -1])
    with pytest.raises(cl.SpecError, match="do not depend on a row's weight"):
        cl.solve(unpenalised("predictive"), data).predict_interval(new, weight=2)


def test_conformal_says_when_a_few_rows_hold_most_of_the_weight():
    random = np.random.default_rng(0)
    X, y, weight = random.normal(size=(200, 1)), random.normal(size=200), 1.2 ** np.arange(200)
    spec = {"loss": "squared", "regularizer": {"type": "l2", "strength": 1e15}}
    with pytest.raises(cl.SpecError, match=r"most of the weight.*`weights: precision`"):
        cl.solve(spec | {"uncertainty": "conformal"}, X, y, weight=weight)
    spec |= {"uncertainty": {"type": "conformal", "weights": "precision"}}
    assert np.isfinite(cl.solve(spec, X, y, weight=weight).predict_interval(X)).all()
