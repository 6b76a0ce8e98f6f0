"""R's results for `glm` and `MASS::glm.nb`, to the digits that it prints."""

import numpy as np
import pytest

import convexlearn as cl
from tests.evaluation.reference_data import frame_of

TARIFF = [{"columns": ["agecat", "area"], "categorical": True}, "veh_value"]


def coefficients(model, *names):
    by_name = dict(zip(model.feature_names, model.coef, strict=True))
    return [model.intercept, *(by_name[name] for name in names)]


def printed(*figures):
    return pytest.approx(figures, abs=5.1e-7)


@pytest.fixture(scope="module")
def cars():
    frame = frame_of("car_insurance.csv.gz")
    return frame.assign(log_years=np.log(frame.exposure), cost=frame.claimcst0 / frame.exposure)


def test_the_negative_binomial_of_absences():
    spec = {"loss": "negative_binomial", "outputs": {"target": "Days"}}
    model = cl.solve(spec, frame_of("quine.csv"))
    assert model.result.status == "optimal"
    assert coefficients(model, "Eth=N") == printed(2.894580, -0.569372)
    assert [model.spec.loss.theta] == printed(1.274893)
    assert 2 * model.result.objective == pytest.approx(167.9518, abs=5.1e-5)


def test_the_poisson_of_claims(cars):
    spec = {"loss": "poisson", "features": TARIFF, "data": {"offset": "log_years"}}
    model = cl.solve(spec, cars, "numclaims")
    assert model.result.status == "optimal"
    assert coefficients(model, "agecat=2", "veh_value") == printed(-1.694679, -0.171814, 0.049753)
    assert 2 * model.result.objective == pytest.approx(25383.732, abs=5.1e-4)


def test_the_tweedie_of_costs(cars):
    spec = {"loss": "tweedie", "features": TARIFF, "data": {"weight": "exposure"}}
    model = cl.solve(spec, cars, "cost")
    assert model.result.status == "optimal"
    assert coefficients(model, "agecat=2", "veh_value") == printed(6.053000, -0.387955, 0.038834)
    assert 2 * model.result.objective == pytest.approx(3309990.7, abs=5.1e-2)
