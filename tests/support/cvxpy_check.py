"""The check of a fit against the same problem written in CVXPY."""

import numpy as np
import pytest

import convexlearn as cl
from tests.support.cases import (
    fit,
)
from tests.support.oracle import Oracle

ORACLE_ACCURACY = 1e-8


def check(spec, X, y, solvers, given=None, **rows):
    oracle = Oracle(spec, X, y, **rows)
    optimum, given = oracle.solve(), X if given is None else given
    for solver in solvers:
        if optimum == np.inf:
            with pytest.raises(cl.InfeasibleError):
                fit(spec, given, y, solver=solver, **rows)
            continue
        model = fit(spec, given, y, solver=solver, **rows)
        result = model.result
        assert result.objective == pytest.approx(optimum, rel=1e-6, abs=1e-9), solver
        assert result.lower_bound <= optimum * (1 + ORACLE_ACCURACY) + 1e-9, solver
        value, broken = oracle.evaluate(model.coef, model.intercept)
        # The oracle has to solve for the value of the Laplace prior.
        exactness = 1e-8 if "relative_entropy" in str(spec) else 1e-10
        assert result.objective == pytest.approx(value, rel=exactness, abs=exactness), solver
        assert broken <= 1e-7, solver
