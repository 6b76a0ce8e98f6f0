"""A family that lacks what a method needs is refused by name, before anything is solved."""

import numpy as np
import pytest

import convexlearn as cl
from convexlearn.families.linear.family import LinearFamily

SPEC = {"loss": "squared"}
X = np.random.default_rng(0).normal(size=(60, 2))
Y = X @ [1.0, -1.0] + np.random.default_rng(1).normal(size=60)


@pytest.mark.parametrize("method", ["laplace", "mcmc", "gaussian_process", "standard_errors"])
def test_a_family_with_no_curvature_is_refused(method, monkeypatch):
    monkeypatch.delattr(LinearFamily, "local_form")
    with pytest.raises(cl.SpecError, match=f"`{method}` needs the objective's curvature"):
        cl.solve(SPEC | {"uncertainty": method}, X, Y)


def test_a_family_that_cannot_be_resampled_is_refused(monkeypatch):
    monkeypatch.delattr(LinearFamily, "on_rows")
    with pytest.raises(cl.SpecError, match="`bootstrap` cannot refit"):
        cl.solve(SPEC | {"uncertainty": "bootstrap"}, X, Y)


@pytest.mark.parametrize("method", ["predictive", "conformal"])
def test_some_methods_need_no_curvature(method, monkeypatch):
    monkeypatch.delattr(LinearFamily, "local_form")
    lower, upper = cl.solve(SPEC | {"uncertainty": method}, X, Y).predict_interval(X)
    assert np.mean((lower <= Y) & (upper >= Y)) >= 0.75 and np.isfinite(upper - lower).all()
