"""BLAS is held to one thread during a fit, and our own threads change no result."""

import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import convexlearn as cl
from convexlearn import blas_threads, parallel
from convexlearn.products import divided_product, gram_by_parts
from convexlearn.solvers.budget import Budget


def most_threads():
    return max(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")


@pytest.fixture(autouse=True)
def two_threads():
    import scipy.linalg  # noqa: F401

    # Other tests may have loaded further libraries.
    blas_threads._loaded.cache_clear()
    with threadpool_limits(2):
        yield
        assert most_threads() == 2


SPECS = {
    "wide": {"loss": "logistic", "regularizer": "l2"},
    "classes": {"loss": "softmax", "regularizer": "l2"},
    "kernel": {"loss": "logistic", "regularizer": "l2", "kernel": "rbf"},
    "tuned": {"loss": "huber", "regularizer": {"type": "l2", "strength": [1, 10]}},
}


@pytest.mark.parametrize("name", SPECS)
def test_every_iteration_has_one_blas_thread(name, monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(120, 150))
    seen = set()
    report = Budget.report

    def noting(*arguments, **keys):
        seen.add(most_threads())
        report(*arguments, **keys)

    monkeypatch.setattr(Budget, "report", noting)
    assert cl.solve(SPECS[name], X, np.sign(X[:, 0])).result.status == "optimal"
    assert seen == {1}


def test_a_long_call_has_the_threads_back():
    with blas_threads.one_thread():
        with parallel.undivided(blas_threads.LONG_CALL):
            assert most_threads() == 2
        assert most_threads() == 1
        assert blas_threads.allowed() == 2


def test_a_fit_takes_the_hold_over_from_one_that_ends():
    holds = threading.Event()
    may_end = threading.Event()

    def other_fit():
        with blas_threads.one_thread():
            holds.set()
            may_end.wait()

    other = threading.Thread(target=other_fit)
    other.start()
    holds.wait()
    with blas_threads.one_thread():
        may_end.set()
        other.join()
        Budget().report(None)
        assert most_threads() == 1


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3001, 400), (400,)),
        ((400, 3001), (3001,)),
        ((400,), (400, 3001)),
        ((3001,), (3001, 400)),
        ((7, 90), (90, 20_001)),
        ((20_001, 90), (90, 7)),
        ((90, 20_001), (20_001, 120)),
    ],
    ids=str,
)
def test_a_divided_product_is_the_product_on_any_number_of_threads(left, right, order):
    random = np.random.default_rng(0)
    a, b = (np.asarray(random.normal(size=shape), order=order) for shape in (left, right))
    divided = divided_product(a, b)
    with threadpool_limits(1):
        assert np.array_equal(divided, divided_product(a, b))
    np.testing.assert_allclose(divided, a @ b, atol=1e-10)


def test_a_divided_gram_matrix_is_the_gram_matrix():
    X = np.random.default_rng(0).normal(size=(3001, 100))
    parts = []

    def of_rows(rows):
        parts.append(rows)
        return X[rows].T @ X[rows]

    np.testing.assert_allclose(gram_by_parts(of_rows, *X.shape), X.T @ X, atol=1e-10)
    assert len(parts) > 1
