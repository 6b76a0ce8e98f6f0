"""Every row of docs/translation.md, as it is written there, against the library that it names."""

import re
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pycrfsuite
import pytest
import yaml
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR
from sklearn.utils import all_estimators

import convexlearn as cl
from tests.conftest import ROOT

GLMNET = ROOT / "tests" / "glmnet"
FRAME = pd.read_csv(GLMNET / "data.csv")
X = FRAME.filter(regex=r"^x\d").to_numpy()
# tests/glmnet/make.R has the same values.
VALUES = {"λ": 0.08, "ρ": 0.3, "u": 2.5, "v": np.array([1, 3, 0, 2, 0.5])}
VALUES |= {"grid": np.array([2, 1, 0.5, 0.2, 0.1, 0.05, 0.02]), "s": FRAME.gaussian.std(ddof=0)}
VALUES |= {"α": 0.2, "β": 0.35, "C": 0.4, "γ": 0.07, "δ": 1.2, "ε": 0.6, "τ": 0.71}
VALUES |= {"d": 2, "r": 1.5, "k": 4, "p": X.shape[1]}


def _rows():
    heading, found = None, []
    for line in (ROOT / "docs" / "translation.md").read_text(encoding="utf-8").splitlines():
        if line.startswith("#"):
            heading = line.lstrip("# ")
        elif line.startswith("| ") and not line.endswith("| Spec |"):
            found.append((heading, *re.fullmatch(r"\| `(.*)` \| `(.*)` \|", line).groups()))
    return found


ROWS = _rows()
R_MODELS = "R's `glm` and its relatives"
R_FOLDER = ROOT / "tests" / "r_models"
OUTCOMES = pd.read_csv(R_FOLDER / "data.csv")
TARGETS = {
    "Regression": FRAME.gaussian,
    "Several targets": FRAME[["gaussian", "second"]],
    "Two classes": FRAME.binomial,
    "Many classes": FRAME.multinomial,
}


def rows_under(*headings):
    chosen = [row for row in ROWS if row[0] in headings]
    return pytest.mark.parametrize(
        ("heading", "theirs", "ours"), chosen, ids=[f"{h}: {call}" for h, call, _ in chosen]
    )


def spec_of(text, **more):
    """With the number in place of each expression."""
    values = VALUES | more

    def filled(node):
        if isinstance(node, dict):
            return {key: filled(value) for key, value in node.items()}
        if isinstance(node, list):
            return list(map(filled, node))
        is_formula = values.keys() & re.findall(r"\w+", node)
        return np.asarray(eval(node, {"mean": np.mean}, values)).tolist() if is_formula else node

    return filled(yaml.load(f"{{{text}}}", yaml.BaseLoader)) | {"solve": {"tolerance": 1e-10}}


def assert_same(ours, theirs, tolerance=2e-4):
    assert np.ptp(theirs) > 0.1
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.ptp(theirs))


def test_every_row_is_under_a_heading_that_is_tested():
    others = {"glmnet", R_MODELS, "statsmodels", "glum", "LIBSVM", "CRFsuite"}
    assert {row[0] for row in ROWS} == {*TARGETS, *others}


@pytest.fixture(scope="module")
def sklearn_names():
    return dict(all_estimators()) | {"make_pipeline": make_pipeline}


@rows_under(*TARGETS)
def test_scikit_learn(heading, theirs, ours, sklearn_names):
    peer = eval(theirs, dict(sklearn_names), VALUES)
    tight = {"tol": 1e-9, "max_iter": 10**6, "random_state": 0}
    names = {name: name.rpartition("__")[2] for name in peer.get_params()}
    peer.set_params(**{name: tight[last] for name, last in names.items() if last in tight})
    y = FRAME.Gamma if re.match("Poisson|Gamma", theirs) else TARGETS[heading]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        peer.fit(X, y.to_numpy())
    model = cl.solve(spec_of(ours, σ=getattr(peer, "scale_", None)), X, y.to_numpy())
    method = "decision_function" if "classes" in heading else "predict"
    assert_same(getattr(model, method)(X + 0.3), getattr(peer, method)(X + 0.3))


@rows_under("glmnet")
def test_glmnet(heading, theirs, ours):
    lines = (GLMNET / "coefficients.tsv").read_text(encoding="utf-8").splitlines()[1:]
    expected = np.array(dict(line.split("\t") for line in lines)[theirs].split(), float)
    families = [name for name in ("binomial", "poisson", "Gamma", "multinomial") if name in theirs]
    target = ["gaussian", "second"] if "mgaussian" in theirs else families or ["gaussian"]
    spec = {"features": {"standardize": True}, "outputs": {"target": target}} | spec_of(ours)
    spec["features"]["columns"] = list(FRAME.filter(regex=r"^x\d"))
    model = cl.solve(spec, FRAME)
    found = np.vstack([np.atleast_1d(model.intercept), model.coef.reshape(X.shape[1], -1)])
    assert_same(found.T.ravel(), expected, 2e-5)


@rows_under(R_MODELS)
def test_r(heading, theirs, ours):
    lines = (R_FOLDER / "coefficients.tsv").read_text(encoding="utf-8").splitlines()[1:]
    expected = np.array(dict(line.split("\t") for line in lines)[theirs].split(), float)
    table = pd.DataFrame(cl.solve(yaml.safe_load(f"{{{ours}}}"), OUTCOMES).table())
    terms = table[table["kind"] != "reference"].sort_values("estimate")
    assert np.append(terms["estimate"], terms["std_error"]) == pytest.approx(expected, abs=2e-6)


def our_slopes(theirs, ours):
    """Fit the first column that the call names, on the two features."""
    target = re.search(r"\b(y|yes|count|amount|grade)\b", theirs)[0]
    spec = spec_of(ours) | {"features": {"columns": ["x1", "x2"]}}
    spec["outputs"] = spec.get("outputs", {}) | {"target": target}
    return cl.solve(spec, OUTCOMES).coef


def names_in_calls(**more):
    columns = {name: OUTCOMES[name].to_numpy() for name in OUTCOMES}
    features = OUTCOMES[["x1", "x2"]].to_numpy()
    with_ones = np.column_stack([features, np.ones(len(features))])
    return VALUES | columns | {"np": np, "X": features, "X1": with_ones} | more


@rows_under("statsmodels")
def test_statsmodels(heading, theirs, ours):
    import statsmodels.api as sm
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    with warnings.catch_warnings(action="ignore"):
        fit = eval(theirs, names_in_calls(sm=sm, F=sm.families, OrderedModel=OrderedModel))
    assert_same(our_slopes(theirs, ours), fit.params[:2])


@rows_under("glum")
def test_glum(heading, theirs, ours):
    tight = partial(pytest.importorskip("glum").GeneralizedLinearRegressor, gradient_tol=1e-9)
    assert_same(our_slopes(theirs, ours), eval(theirs, names_in_calls(GLM=tight)).coef_)


@rows_under("LIBSVM")
def test_libsvm(heading, theirs, ours):
    words = theirs.split()
    flags = {flag: eval(v, {}, VALUES) for flag, v in zip(words[::2], words[1::2], strict=True)}
    kind, kernel = flags.pop("-s"), ["linear", "poly", "rbf", None, "precomputed"][flags.pop("-t")]
    names = {"-c": "C", "-d": "degree", "-g": "gamma", "-r": "coef0", "-p": "epsilon"}
    keys = {"class_weight": {1: flags.pop("-w1")}} if "-w1" in flags else {}
    keys |= {"gamma": "auto"} | {names[flag]: value for flag, value in flags.items()}
    peer = {0: SVC, 3: SVR}[kind](kernel=kernel, tol=1e-8, **keys)
    y, method = (FRAME.gaussian, "predict") if kind else (FRAME.binomial, "decision_function")
    old, new = (X @ X.T, (X + 0.3) @ X.T) if kernel == "precomputed" else (X, X + 0.3)
    model = cl.solve(spec_of(ours), old, y)
    assert_same(getattr(model, method)(new), getattr(peer.fit(old, y), method)(new))


@rows_under("CRFsuite")
def test_crfsuite(heading, theirs, ours, tmp_path):
    items = FRAME[["x1", "x4"]].assign(word=np.array(list("abcd"))[FRAME.w - 1])
    labels, groups = FRAME.multinomial.astype(str), np.arange(len(FRAME)) // 6
    examples = [rows.to_dict("records") for _, rows in items.groupby(groups)]
    trainer, tagger = pycrfsuite.Trainer("lbfgs", verbose=False), pycrfsuite.Tagger()
    for x, (_, y) in zip(examples, labels.groupby(groups), strict=True):
        trainer.append(x, list(y))
    every = {f"feature.possible_{kind}": True for kind in ("states", "transitions")}
    every |= {"feature.minfreq": -1e9, "delta": 0, "epsilon": 1e-8, "max_iterations": 5000}
    trainer.set_params(every | eval(f"dict({theirs})", {}, VALUES))
    trainer.train(str(tmp_path / "crf"))
    tagger.open(str(tmp_path / "crf"))
    chances = []
    for x in examples:
        tagger.set(x)
        chances += [[tagger.marginal(label, t) for label in "123"] for t in range(len(x))]
    model = cl.solve(spec_of(ours) | {"solve": {"tolerance": 1e-7}}, items, labels, groups=groups)
    assert model.result.objective == pytest.approx(trainer.logparser.last_iteration["loss"], 1e-5)
    assert_same(model.predict_proba(items, groups=groups), chances, 1e-3)
