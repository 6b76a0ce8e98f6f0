"""A fit has the same result whatever was fitted before it."""

import copy
import gc
import weakref

import numpy as np
import pytest
from scipy import sparse

import convexlearn as cl
from convexlearn.spec.spec import as_spec

SPECS = [
    {"loss": "squared", "regularizer": {"type": "l1", "strength": 3}},
    {"loss": "logistic", "regularizer": "l2"},
    {"loss": "hinge", "regularizer": {"type": "l2", "features": ["x0", "x1"]}},
    {
        "loss": "huber",
        "regularizer": "total_variation",
        "constraints": {"type": "bounds", "lower": 0},
    },
    {"loss": "softmax", "regularizer": "l2"},
    {"loss": "squared", "regularizer": "l2", "features": [{"standardize": True}]},
]


def data(seed, n, p, spec):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p)) * 10.0 ** random.integers(-1, 2, p)
    y = X[:, 0] / X[:, 0].std() + 2 * random.normal(size=n)
    if spec["loss"] == "softmax":
        return X, np.digitize(y, np.linspace(-1, 1, 2 + seed % 2))
    return X, np.sign(y) if spec["loss"] in ("logistic", "hinge") else y


@pytest.mark.parametrize("spec", SPECS, ids=range(len(SPECS)))
def test_a_kept_spec_fits_other_data_as_a_new_one_does(spec):
    shapes = [(60, 3), (60, 3), (80, 3), (80, 5), (60, 3)]
    for seed, (n, p) in enumerate(shapes):
        X, y = data(seed, n, p, spec)
        X = sparse.csr_array(X) if seed == 2 else X
        again = cl.solve(spec, X, y)
        # Only plain data is kept, so this one is worked out from the start.
        anew = cl.solve(cl.Spec(**spec), X, y)
        assert again.result.status == "optimal"
        assert again.result.solver == anew.result.solver
        assert again.feature_names == anew.feature_names
        assert np.array_equal(again.coef, anew.coef)


def test_equal_data_is_validated_once_and_other_data_anew():
    spec = {"loss": "squared", "regularizer": {"type": "l1", "strength": 1}}
    assert as_spec(spec) is as_spec(copy.deepcopy(spec))
    spec["regularizer"]["strength"] = 2
    assert as_spec(spec).regularizer[0].strength == 2
    spec["regularizer"]["strength"] = True
    with pytest.raises(cl.SpecError, match="strength"):
        as_spec(spec)


def test_changing_a_models_lists_reaches_no_later_fit():
    spec = {"loss": "squared", "seed": 11}
    X, y = [[0.0], [1.0], [2.0]], [2.0, 1.0, 0.0]
    first = cl.solve(spec, X, y)
    first.spec.constraints.append(cl.Bounds(lower=0))
    first.feature_names.append("more")
    second = cl.solve(spec, X, y)
    assert second.coef == pytest.approx([-1])
    assert second.feature_names == ["x0"]
    assert cl.solve(first.spec, X, y).coef == pytest.approx([0])


def test_a_bad_value_is_refused_on_a_later_fit_too():
    X, y = data(0, 30, 2, SPECS[0])
    cl.solve(SPECS[0], X, y)
    X[7, 1] = np.nan
    with pytest.raises(cl.DataError, match=r"row 7, column 'x1'.*data\.missing"):
        cl.solve(SPECS[0], X, y)


@pytest.mark.parametrize("spec", SPECS, ids=range(len(SPECS)))
def test_neither_a_kept_spec_nor_its_model_keeps_the_data_alive(spec):
    X, y = data(0, 211, 7, spec)
    alive = weakref.ref(X)
    model = cl.solve(spec, X, y)
    del X
    gc.collect()
    held = (each for holder in gc.get_objects() for each in gc.get_referents(holder))
    designs = [a for a in held if type(a) is np.ndarray and a.shape in ((211, 7), (211, 8))]
    assert alive() is None
    assert not designs
    assert model.result.metrics["train"]
