"""The certificates of many points at once, against CVXPY's optimum and the duals' own sum."""

import numpy as np
import pytest

import convexlearn as cl
from convexlearn.certificate.path import PathCertifier, has_path_certificate
from convexlearn.problem.penalty_path import PenaltyPath
from tests.support.oracle import Oracle
from tests.support.path_cases import LOSSES, PENALTIES, rows_for, spec_at


def certifier_of(spec, X, y, **rows):
    task = cl.compile(spec, X, y, **rows)._task
    path = PenaltyPath.of(task.problem, "regularizer[0]")
    assert has_path_certificate(task.problem, path)
    return task, path, PathCertifier(task.problem, path)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.grid
@np.errstate(all="ignore")
def test_any_point_and_any_duals_give_a_true_bound(loss, penalty):
    X, y, rows = rows_for(loss)
    task, path, certifier = certifier_of(spec_at(loss, penalty, 4.0), X, y, **rows)
    spec = spec_at(loss, penalty, 2.0)
    oracle = Oracle(spec, X, y, **rows)
    optimum = oracle.solve()
    model = cl.solve(spec | {"solve": {"tolerance": 1e-10}}, X, y, **rows)
    random = np.random.default_rng(0)
    errors = np.array([0.0, 1e-6, 1e-4, 1e-2, 0.3])[:, None]
    w = task.coordinates.from_user(model.coef, model.intercept)
    W = w * (1 + errors * random.normal(size=(len(errors), len(w))))
    W = np.clip(W, path.fixed.lower, path.fixed.upper)
    factors = np.full(len(W), 0.5)
    by_slopes = certifier.certify(factors, W, None)
    slopes = np.array([duals.of_blocks[0] for duals in by_slopes.duals])
    guesses = slopes + errors * random.normal(size=slopes.shape)
    assert by_slopes.certificates[0].gap < 1e-4 < by_slopes.certificates[-1].gap

    terms = task.problem.blocks + path.terms_at(0.5)
    for proofs in (by_slopes, certifier.certify(factors, W, [guesses])):
        for point, certificate, duals in zip(W, proofs.certificates, proofs.duals, strict=True):
            assert certificate.lower_bound <= optimum * (1 + 1e-8)
            if not np.isfinite(certificate.objective):
                continue
            assert certificate.objective == pytest.approx(
                oracle.evaluate(*task.coordinates.to_user(point))[0], rel=1e-9
            )
            pairs = list(zip(terms, duals.by_term(), strict=True))
            assert np.abs(sum(t.operator.adjoint(alpha) for t, alpha in pairs)).max() < 1e-11
            assert all(np.allclose(t.function.clip(a), a, rtol=1e-12, atol=0) for t, a in pairs)
            value = sum(np.sum(alpha * t.shift) - t.function.conjugate(alpha) for t, alpha in pairs)
            assert certificate.lower_bound == pytest.approx(max(value, 0.0), rel=1e-9)


@np.errstate(all="ignore")
def test_a_point_out_of_bounds_or_not_finite_proves_nothing():
    X, y, _ = rows_for("squared")
    task, _, certifier = certifier_of(spec_at("squared", "nonnegative", 1e4), X, y)
    W = np.zeros((3, task.problem.width))
    W[:, -1] = task.coordinates.from_user(np.zeros(X.shape[1]), y.mean())[-1]
    W[1, 0] = -1e-30
    W[2, 0] = np.nan
    certificates = certifier.certify(np.ones(3), W, None).certificates
    assert [each.proves(1e-6) for each in certificates] == [True, False, False]


def test_nearly_dependent_columns_under_a_weak_penalty_are_left_to_the_full_certificate():
    X, y, _ = rows_for("squared")
    X = np.column_stack([X[:, :5], X[:, 0] + 1e-11 * y])
    _, _, certifier = certifier_of({"loss": "squared", "regularizer": "l1"}, X, y)
    assert certifier.is_clear_at(1.0)
    assert not certifier.is_clear_at(1e-14)
