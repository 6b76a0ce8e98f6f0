"""What a model keeps from one prediction to the next changes no answer, and is built once."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import convexlearn as cl
from convexlearn.data import labels
from convexlearn.kernels.strings import SpectrumKernel

RIDGE = {"loss": "squared", "regularizer": "l2"}


def counting_calls(monkeypatch, owner, name):
    calls = []
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


def test_a_string_kernel_counts_its_support_once(monkeypatch):
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("acgt"), 12)) for _ in range(20)]
    kernel = {"type": "spectrum", "length": 2, "columns": ["s"], "normalize": True}
    model = cl.solve(RIDGE | {"features": [], "kernel": kernel}, {"s": texts}, random.random(20))

    def inner(a, b):
        left, right = (Counter(pairwise(text)) for text in (a, b))
        return sum(left[pair] * right[pair] for pair in left)

    model.predict({"s": "acgt"})
    calls = counting_calls(monkeypatch, SpectrumKernel, "parts")
    for new in ("ggxxa", "acacxy"):
        support = [texts[i] for i in model.support]
        values = [inner(new, s) / np.sqrt(inner(new, new) * inner(s, s)) for s in support]
        assert model.predict({"s": new}) == pytest.approx(
            model.dual_coef @ values + model.intercept
        )
    assert {text for _, text, _ in calls} == {"ggxxa", "acacxy"}


def test_two_gaussian_kernels_keep_their_centres_apart():
    X = np.random.default_rng(0).normal(size=(30, 2))
    kernel = {"type": "sum", "kernels": [{"type": "rbf", "gamma": g} for g in (0.1, 2.0)]}
    model = cl.solve(RIDGE | {"kernel": kernel}, X[:28], X[:28, 0])
    for new in (X[28:29], X[29:]):
        values = sum(rbf_kernel(new, X[model.support], gamma=g) for g in (0.1, 2.0))
        assert model.predict(new) == pytest.approx(values @ model.dual_coef + model.intercept)


def test_a_record_does_not_read_every_level_again(monkeypatch):
    towns = [f"town {k % 100}" for k in range(300)]
    model = cl.solve(RIDGE, {"town": towns}, np.arange(300.0))
    model.predict({"town": "town 1"})
    calls = counting_calls(monkeypatch, labels, "label_text")
    coef = model.coef[model.feature_names.index("town=town 7")]
    assert model.predict({"town": "town 7"}) == pytest.approx(coef + model.intercept)
    assert set(calls) == {("town 7",)}
