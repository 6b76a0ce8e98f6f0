"""`data.exposure`, against statsmodels and against an offset of its logarithm."""

import numpy as np
import pytest
import statsmodels.api as sm

import convexlearn as cl
from tests.support.design_cases import EXACT, POLICIES, reloaded

DATA = POLICIES[["age", "x", "years", "claims"]]
SPEC = {"loss": "poisson", "outputs": {"target": "claims"}, "data": {"exposure": "years"}}


@pytest.mark.parametrize("offset", [None, 0.1 * POLICIES.z])
def test_it_adds_to_any_offset_as_in_statsmodels(offset, tmp_path):
    X = sm.add_constant(DATA[["age", "x"]])
    peer = sm.GLM(DATA.claims, X, sm.families.Poisson(), offset, DATA.years).fit()
    model = reloaded(cl.solve(SPEC | {"solve": EXACT}, DATA, offset=offset), tmp_path)
    assert [model.intercept, *model.coef] == pytest.approx(peer.params.tolist(), rel=1e-5)
    assert model.predict(DATA, offset=offset) == pytest.approx(peer.fittedvalues, rel=1e-5)
    assert cl.compile(SPEC, DATA, offset=offset).verify(model).status == "optimal"


def test_holdouts_folds_and_evaluation_see_it():
    logged = DATA.assign(years=np.log(DATA.years))
    tuned = SPEC | {"regularizer": {"type": "l2", "strength": [1, 30, 1000]}}
    found = cl.solve(tuned | {"data": {"exposure": "years", "holdout": 0.3}}, DATA)
    expected = cl.solve(tuned | {"data": {"offset": "years", "holdout": 0.3}}, logged)
    assert found.coef == pytest.approx(expected.coef)
    assert found.result.metrics["test"] == pytest.approx(expected.result.metrics["test"])
    assert cl.evaluate(found, DATA).metrics == pytest.approx(cl.evaluate(expected, logged).metrics)


def test_verify_and_explain_name_it():
    model = cl.solve(SPEC, DATA)
    other = cl.compile(SPEC | {"data": {"exposure": "t"}}, DATA.rename(columns={"years": "t"}))
    assert "`data.exposure`" in other.verify(model).notes[-1]
    assert "z = x·w + b + log(t)" in other.explain().notation


def test_it_must_be_there_and_positive_in_the_rows_that_count():
    model = cl.solve(SPEC, DATA)
    zero = DATA.assign(years=DATA.years.mask(DATA.index == 5, 0.0))
    for use in (model.predict, lambda rows: cl.solve(SPEC, rows)):
        with pytest.raises(cl.DataError, match="row 5, column 'years': the exposure is 0"):
            use(zero)
    assert cl.solve(SPEC, zero, weight=zero.years > 0).result.status == "optimal"
    with pytest.raises(cl.DataError, match=r"no column 'years'.*a column of ones gives rates"):
        model.predict(DATA[["age", "x"]])


@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge", "softmax", "ordinal"])
def test_a_loss_without_a_log_link_refuses_it(loss):
    with pytest.raises(cl.SpecError, match=r"data\.exposure: An exposure multiplies the mean"):
        cl.Spec(**SPEC | {"loss": loss})
