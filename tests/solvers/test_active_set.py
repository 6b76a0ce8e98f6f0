"""The minimisers of a quadratic under entrywise penalties, against their optimality conditions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.coordinate import active_set
from convexlearn.solvers.native.coordinate.face_factor import FaceFactor
from convexlearn.solvers.native.coordinate.penalty_rows import Penalties
from convexlearn.solvers.native.coordinate.pivots import pivoted
from convexlearn.solvers.native.coordinate.work import Work


def drawn(seed, n, m, correlation, ridge, is_boxed, count=6, ratio=0.02):
    """Return a Gram matrix of rank at most n, the gradient at zero, and falling penalties."""
    random = np.random.default_rng(seed)
    A = random.normal(size=(n, m))
    A = (1 - correlation) * A + correlation * A[:, :1]
    A[:, 2] = -A[:, 1]
    gradient = -A.T @ random.normal(size=n)
    strengths = np.abs(gradient).max() * np.geomspace(1, ratio, count)[:, None]
    l1 = strengths * np.append(0.0, random.uniform(0.5, 1, m - 1))
    lower = np.where(is_boxed & (np.arange(m) % 3 == 0), 0.0, -np.inf)
    upper = np.where(is_boxed & (np.arange(m) % 2 == 0), 0.05, np.inf)
    l2 = ridge * strengths * np.ones(m)
    allowed = 1e-9 * strengths * np.ones(m)
    return A.T @ A, gradient, Penalties(l1, l2, allowed, lower, upper)


def assert_optimal(path, gram, gradient, penalties):
    """No entry can gain by moving up, or by moving down."""
    l1, l2, allowed, lower, upper = penalties
    assert path.shape == l1.shape and np.all((lower <= path) & (path <= upper))
    smooth = gradient + path @ gram + l2 * path
    upwards = smooth + np.where(path >= 0, l1, -l1)
    downwards = -smooth + np.where(path <= 0, l1, -l1)
    assert np.all((upwards >= -2 * allowed) | (path == upper))
    assert np.all((downwards >= -2 * allowed) | (path == lower))


def by_compiled_loop(gram, gradient, penalties, visits=np.inf):
    x = np.zeros(len(gram))
    work = Work(visits, Budget())
    return active_set.followed(gram, FaceFactor(), penalties, x, gradient.copy(), work)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    n=st.sampled_from([12, 60]),
    correlation=st.sampled_from([0.0, 0.6, 0.9]),
    ridge=st.sampled_from([0.0, 0.01, 1.0]),
    is_boxed=st.booleans(),
)
@np.errstate(all="ignore")
def test_the_compiled_loop_and_pivots_reach_each_minimiser(seed, n, correlation, ridge, is_boxed):
    gram, gradient, penalties = drawn(seed, n, 30, correlation, ridge, is_boxed)
    assert_optimal(by_compiled_loop(gram, gradient, penalties), gram, gradient, penalties)
    assert_optimal(pivoted(gram, n, penalties, np.zeros(30), gradient), gram, gradient, penalties)


@np.errstate(all="ignore")
def test_entries_reach_bounds_that_are_nearer_than_their_allowance():
    gram, gradient, penalties = drawn(0, 60, 30, 0.0, 0.0, False)
    penalties = penalties._replace(lower=np.full(30, -1e-14), upper=np.full(30, 1e-14))
    assert_optimal(by_compiled_loop(gram, gradient, penalties), gram, gradient, penalties)
    last = penalties.rows(slice(-1, None))
    assert_optimal(pivoted(gram, 60, last, np.zeros(30), gradient), gram, gradient, last)


def test_a_large_face_is_factorised_by_lapack_and_the_loop_goes_on_after_pauses(monkeypatch):
    sizes = []
    factorise = FaceFactor.factorise
    monkeypatch.setattr(
        FaceFactor, "factorise", lambda *a: sizes.append(len(a[3])) or factorise(*a)
    )
    monkeypatch.setattr(active_set, "STRETCH", 1e6)
    gram, gradient, penalties = drawn(0, 520, 500, 0.5, 0.0, False, count=3, ratio=1e-4)
    assert_optimal(by_compiled_loop(gram, gradient, penalties), gram, gradient, penalties)
    assert min(sizes) > 300


@pytest.mark.parametrize("stretch", [1e3, 1e4])
def test_the_loop_stops_when_its_visits_are_spent(stretch, monkeypatch):
    monkeypatch.setattr(active_set, "STRETCH", stretch)
    gram, gradient, penalties = drawn(0, 60, 30, 0.0, 0.0, False, count=50)
    path = by_compiled_loop(gram, gradient, penalties, visits=3e4)
    assert 0 < len(path) < 50
    assert_optimal(path, gram, gradient, penalties.rows(slice(len(path))))
