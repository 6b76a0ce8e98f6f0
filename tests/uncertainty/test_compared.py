"""Uncertainty of the losses that compare rows, against R 4.2 with survival 3.5-3 and MASS 7.3."""

import numpy as np
import pytest
from scipy import sparse
from statsmodels.miscmodels.ordinal_model import OrderedModel

import convexlearn as cl
from convexlearn.uncertainty.estimation.resampling import on_resample
from tests.evaluation.reference_data import frame_of
from tests.support.statistical_cases import HOUSING, ROTTERDAM, SURVIVAL, errors_of

COX = {"outputs": {"type": "survival", "target": "time", "event": "event"}, "loss": "cox"}
ORDINAL = {"outputs": {"target": "level"}, "loss": "ordinal"}
RANKING = {"outputs": {"target": "level", "group": "group"}, "loss": cl.Pairwise("squared_hinge")}


def errors(**keys):
    return {"uncertainty": {"type": "standard_errors", **keys}}


def bootstrap(resamples=20, **keys):
    return {"uncertainty": {"type": "bootstrap", "resamples": resamples, **keys}}


def sample(n=200, seed=0):
    """Rows whose score is a − b/2, with a far from zero, which thresholds must make up for."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, n))
    return {
        "a": a + 5,
        "b": b,
        "time": random.exponential(size=n) * np.exp(b / 2 - a),
        "event": 1 * (random.random(n) < 0.8),
        "level": np.digitize(a - b / 2 + random.logistic(size=n), [-1, 0, 1.5]),
        "group": np.arange(n) // 5,
    }


def fit(spec, data=None):
    return cl.solve({"features": ["a", "b"]} | spec, sample() if data is None else data)


@pytest.mark.parametrize("keys", [{}, errors(), errors(covariance="classical")], ids=str)
def test_classical_errors_of_cox_are_rs(keys):
    expected = [0.0022663, 0.0047658, 0.0701223, 0.0877012, 0.0652172, 0.0907570]
    model = cl.solve(ROTTERDAM | keys, frame_of("rotterdam.csv"))
    assert errors_of(model) == pytest.approx(expected, abs=5e-8)


@pytest.mark.parametrize("keys", [{}, errors(weights="frequency")], ids=str)
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_errors_of_ordinal_and_its_thresholds_are_rs(keys, reduction):
    expected = [0.104653, 0.127156, 0.119238, 0.155173, 0.151486, 0.095536, 0.124847, 0.125472]
    spec = HOUSING | keys | {"loss": {"type": "ordinal", "reduction": reduction}}
    model = cl.solve(spec, frame_of("copenhagen_housing.csv"))
    assert errors_of(model) == pytest.approx(expected, abs=5e-7)


IN_YEARS = {"data": {"weight": "w"}, "outputs": SURVIVAL | {"target": "years", "strata": "meno"}}


@pytest.mark.filterwarnings("ignore:With 16 groups")
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        # robust = TRUE
        (errors(covariance="sandwich"), [0.00237076962, 0.00660506961, 0.0680326958, 0.0865803316]),
        # cluster = year
        (errors(group="year"), [0.00224797053, 0.00446469807, 0.0504865852, 0.113602045]),
        # weights = w, robust = TRUE
        (
            errors() | {"data": {"weight": "w"}},
            [0.00243944726, 0.00645573011, 0.0697619437, 0.0891854491],
        ),
        # The same in whole years, which are heavily tied, with strata(meno).
        (errors() | IN_YEARS, [0.00416284607, 0.00644255036, 0.0695603349, 0.0916681485]),
        (
            errors() | IN_YEARS | {"loss": {"type": "cox", "ties": "breslow", "reduction": "mean"}},
            [0.00392917154, 0.00596303679, 0.0673027697, 0.0865201924],
        ),
    ],
    ids=["robust", "clustered", "weighted", "efron", "breslow"],
)
def test_robust_errors_of_cox_are_rs(keys, expected):
    data = frame_of("rotterdam.csv")
    data = data.assign(w=1 + data["age"] % 3 / 2, years=np.ceil(data["dtime"] / 365))
    model = cl.solve(ROTTERDAM | keys, data)
    assert model.result.uncertainty.covariance == "sandwich"
    assert model.coef_std[:4] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [0.0137141152, 0.0704679795, 0.367225996, 0.313754798]),
        ({"group": "id"}, [0.0138918929, 0.0730798592, 0.358210202, 0.316882349]),
    ],
    ids=["classical", "clustered"],
)
def test_errors_under_late_entry_are_rs(keys, expected):
    outputs = {"type": "survival", "start": "start", "target": "stop", "event": "event"}
    spec = {"features": ["age", "year", "surgery", "transplant"], "outputs": outputs, "loss": "cox"}
    model = cl.solve(spec | errors(**keys), frame_of("stanford_heart.csv"))
    assert model.coef_std == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("case", ["classical", "sandwich", "clustered", "sparse"])
def test_the_joint_covariance_of_ordinal_is_that_of_statsmodels_likelihood(case):
    data = sample()
    X = np.column_stack([data["a"], data["b"]])
    keys = {"covariance": "classical" if case == "classical" else "sandwich"}
    groups = data["group"] if case == "clustered" else None
    design = sparse.csr_array(X) if case == "sparse" else X
    model = cl.solve({"loss": "ordinal"} | errors(**keys), design, data["level"], groups=groups)
    # statsmodels' parameters are the first threshold and the logarithms of the gaps.
    gaps = np.diff(model.thresholds)
    parameters = np.concatenate([model.coef, model.thresholds[:1], np.log(gaps)])
    peer = OrderedModel(data["level"], X, distr="logit")
    covariance = np.linalg.inv(-peer.hessian(parameters))
    if case != "classical":
        scores = peer.score_obs(parameters)
        scores = scores if groups is None else scores.reshape(-1, 5, 5).sum(axis=1)
        covariance = covariance @ scores.T @ scores @ covariance
    jacobian = np.eye(5)
    jacobian[2:, 2:] = np.tril(np.append(1.0, gaps) * np.ones((3, 1)))
    assert model.covariance == pytest.approx(jacobian @ covariance @ jacobian.T, rel=2e-3, abs=1e-5)


def test_a_sparse_design_has_the_robust_errors_of_a_dense_one():
    data = sample()
    X = np.column_stack([data["a"] + 1000, np.maximum(data["b"], 0)])
    y = np.column_stack([data["time"], data["event"]])
    spec = {"loss": "cox"} | errors(covariance="sandwich")
    expected = cl.solve(spec, X, y).coef_std
    assert cl.solve(spec, sparse.csr_array(X), y).coef_std == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("spec", [COX, ORDINAL], ids=["cox", "ordinal"])
def test_an_equation_gives_the_errors_of_the_smaller_model(spec):
    data = sample()
    equal = {"type": "linear", "terms": {"a": 1, "b": 1}, "equals": 0}
    tied = fit(spec | errors(covariance="sandwich") | {"constraints": equal}, data)
    merged = spec | errors(covariance="sandwich") | {"features": ["c"]}
    smaller = fit(merged, data | {"c": data["a"] - data["b"]})
    assert errors_of(tied)[1:] == pytest.approx(errors_of(smaller), rel=1e-4)


def test_thresholds_follow_a_polynomial_out_of_its_working_basis():
    data = sample()
    block = {"columns": ["a"], "expand": {"type": "polynomial", "degree": 2}, "standardize": True}
    expanded = fit(ORDINAL | {"features": [block]}, data).table()
    written = fit(
        ORDINAL | {"features": ["a", "square"]}, data | {"square": data["a"] ** 2}
    ).table()
    for key in ("estimate", "std_error"):
        assert expanded[key] == pytest.approx(written[key], rel=1e-4)


@pytest.mark.parametrize("spec", [COX, ORDINAL], ids=["cox", "ordinal"])
def test_refits_vary_as_the_sandwich_says(spec, tmp_path):
    model = fit(spec | bootstrap(150))
    expected = errors_of(fit(spec | errors(covariance="sandwich")))
    assert errors_of(model) == pytest.approx(expected, rel=0.2)
    model.save(tmp_path / "model.zip")
    loaded = cl.load(tmp_path / "model.zip")
    assert loaded.summary() == model.summary()
    assert set(loaded.draws) == ({"coef", "thresholds"} if spec is ORDINAL else {"coef"})
    lower, upper = loaded.predict_interval(sample(5))
    assert (lower < model.decision_function(sample(5))).all()
    assert (upper > model.decision_function(sample(5))).all()


def test_a_group_that_is_drawn_twice_is_ranked_as_two():
    data = sample(40)
    times = np.array([2, 0, 1, 3, 0, 1, 1, 0]).repeat(5)
    spec = {"features": ["a", "b"], "regularizer": "l2"} | RANKING
    task = cl.compile(spec, data)._task
    resample = on_resample(task, times.astype(float))[0].samples["train"]
    _, sizes = np.unique(resample.y[:, 1], return_counts=True)
    assert sizes.tolist() == [5] * 8
    for group in range(8):
        rows = resample.y[:, 1] == group
        assert resample.inputs.matrix[rows, 0].tolist() in data["a"].reshape(8, 5).tolist()


def test_refits_of_a_ranking_vary_as_fits_to_new_data_do():
    expected = np.std([fit(RANKING, sample(seed=seed)).coef for seed in range(1, 61)], axis=0)
    model = fit(RANKING | bootstrap(80))
    assert model.coef_std == pytest.approx(expected, rel=0.35)
    assert "resampled groups" in model.result.uncertainty.notes[0]


def test_a_level_that_a_resample_omits_keeps_its_threshold():
    data = sample(80)
    data["level"][0] = 9
    draws = fit(ORDINAL | bootstrap(), data).draws["thresholds"]
    assert draws.shape == (1, 20, 4)
    assert (np.diff(draws) > 0).all()


@pytest.mark.parametrize("spec", [COX, ORDINAL], ids=["cox", "ordinal"])
def test_limits_are_withheld_only_under_a_penalty_that_biases(spec):
    weak = fit(spec | bootstrap() | {"regularizer": {"type": "l2", "strength": 0.01}})
    assert np.isfinite(weak.coef_interval()).all()
    with pytest.warns(cl.ConvexLearnWarning, match="gives no limits"):
        strong = fit(spec | bootstrap() | {"regularizer": {"type": "l1", "strength": 20}})
    assert np.isinf(strong.coef_interval()).all()
    bounded = fit(spec | bootstrap() | {"constraints": {"type": "bounds", "lower": 0}})
    assert bounded.draws["coef"].min() == 0


@pytest.mark.parametrize("spec", [COX, ORDINAL, RANKING], ids=["cox", "ordinal", "pairwise"])
def test_a_kernel_is_resampled_too(spec, tmp_path):
    model = fit(spec | bootstrap() | {"kernel": "rbf", "regularizer": "l2"}, sample(50))
    model.save(tmp_path / "model.zip")
    assert (cl.load(tmp_path / "model.zip").predict_std(sample(5)) > 0).all()


@pytest.mark.parametrize(
    "method", ["predictive", "gaussian_process", "laplace", "mcmc", "conformal"]
)
@pytest.mark.parametrize("spec", [COX, ORDINAL, RANKING], ids=["cox", "ordinal", "pairwise"])
def test_methods_of_outcomes_are_refused(spec, method):
    with pytest.raises(cl.SpecError, match=r"compares rows.*`bootstrap`"):
        fit(spec | {"uncertainty": method})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (RANKING | errors(), "no likelihood"),
        (RANKING | bootstrap(group="event"), "resampled by its `outputs.group`"),
        (COX | errors() | {"regularizer": "l2"}, "no regularizer"),
        (COX | errors() | {"constraints": {"type": "bounds", "lower": 0}}, "inequality"),
        (COX | errors(covariance="bias_reduced"), "Use `sandwich`"),
        (COX | errors(covariance="classical", group="group"), "independent rows"),
        (ORDINAL | errors(noise=2), "no noise"),
        (ORDINAL | errors(covariance="classical") | {"data": {"weight": "time"}}, "weights mean"),
    ],
    ids=range(8),
)
def test_what_does_not_hold_is_refused(spec, message):
    with pytest.raises(cl.SpecError, match=message):
        fit(spec)
