"""A family that lacks what a method needs is refused by name, before anything is solved."""

import numpy as np
import pytest

import convexlearn as cl
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.families.linear.family import LinearFamily
from convexlearn.pipeline import compile_task, fit

X = np.random.default_rng(0).normal(size=(60, 2))
Y = X @ [1.0, -1.0] + np.random.default_rng(1).normal(size=60)


class Bare(LinearFamily):
    """A linear family that has neither curvature nor resampling."""

    local_form = None
    on_rows = None


def fitted_with(method):
    spec = cl.Spec.model_validate({"loss": "squared", "uncertainty": method})
    return fit(Bare.on_task(compile_task(spec, FitArguments(X, Y))))[1]


@pytest.mark.parametrize("method", ["laplace", "mcmc", "gaussian_process", "standard_errors"])
def test_a_family_with_no_curvature_is_refused(method):
    with pytest.raises(cl.SpecError, match=f"`{method}` needs the objective's curvature"):
        fitted_with(method)


def test_a_family_that_cannot_be_resampled_is_refused():
    with pytest.raises(cl.SpecError, match="`bootstrap` cannot refit"):
        fitted_with("bootstrap")


def test_the_predictive_distribution_falls_back_on_cross_validation():
    figures = fitted_with("predictive").result.uncertainty
    assert any("cross-validated" in note for note in figures.notes)
    assert figures.noise == pytest.approx(1.0, abs=0.4)
