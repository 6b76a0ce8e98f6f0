"""Inference on small chains, against a list of all their labellings."""

import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import convexlearn as cl
from convexlearn.families.structured.structures.chains import ChainLabelling
from convexlearn.families.structured.structures.graphs import chains_of
from convexlearn.families.structured.structures.pairwise import Labels
from tests.conftest import ROOT

K = 3
ENDS = np.array([0, 2, 7, 8, 13, 16])
WEIGHT = np.array([1.0, 2.0, 0.5, 0.0, 3.0])


def enumerated(unary, table):
    """Return a chain's best labels, its log total, and its expected items and pairs."""
    n = len(unary)
    ys = np.array(list(product(range(K), repeat=n)))
    scores = unary[np.arange(n), ys].sum(axis=1) + table[ys[:, :-1], ys[:, 1:]].sum(axis=1)
    ones = np.eye(K)[ys]
    items = np.einsum("y,ytk->tk", softmax(scores), ones)
    pairs = np.einsum("y,ytj,ytk->jk", softmax(scores), ones[:, :-1], ones[:, 1:])
    return ys[scores.argmax()], logsumexp(scores), items, pairs


@pytest.mark.parametrize("scale", [1, 30, 1000])
@pytest.mark.parametrize("forbids", [False, True])
def test_best_labels_and_marginals_are_those_of_enumeration(scale, forbids):
    random = np.random.default_rng(0)
    unary = scale * random.normal(size=(ENDS[-1], K))
    table = scale * random.normal(size=(K, K))
    forbidden = np.where(forbids & np.tri(K, k=-1, dtype=bool), -np.inf, 0.0)
    later = np.delete(np.arange(ENDS[-1]), ENDS[:-1])
    labels = Labels(np.arange(K * K).reshape(K, K), np.zeros(K), forbidden)
    chains = ChainLabelling(chains_of(ENDS, later - 1, later), np.arange(ENDS[-1]), labels)
    z = np.append(unary, table)
    each = [enumerated(rows, table + forbidden) for rows in np.split(unary, ENDS[1:-1])]
    best, log_totals, items, pairs = zip(*each, strict=True)

    outputs, _ = chains.best(z, np.arange(len(WEIGHT)), augmented=False)
    assert chains.labels_in(outputs).tolist() == np.concatenate(best).tolist()
    found = chains.marginals(z, WEIGHT)
    assert found.log_totals == pytest.approx(log_totals)
    weighted_items = np.vstack(items) * np.repeat(WEIGHT, np.diff(ENDS))[:, None]
    assert found.expected == pytest.approx(
        np.append(weighted_items, np.tensordot(WEIGHT, pairs, 1))
    )


def test_shuffled_words_score_as_their_named_features_say():
    random = np.random.default_rng(0)
    words = random.choice(["a", "cat", "sat", "mat"], ENDS[-1]).tolist()
    sentences = np.repeat(np.arange(len(WEIGHT)), np.diff(ENDS))
    token = {"type": "token", "case": False, "prefixes": 0, "suffixes": 0, "shape": False}
    spec = {
        "features": {"columns": "w", "expand": [token, {"type": "window", "size": 2}]},
        "outputs": {"type": "sequence", "order": "place"},
        "loss": "crf",
        "regularizer": "l2",
    }
    rows = {"w": words, "sentence": sentences, "place": np.arange(len(words))}
    model = cl.solve(spec, rows, random.choice(["x", "y", "z"], len(words)))
    coef = dict(zip(model.feature_names, model.coef, strict=True))
    expected = np.zeros((len(words), K))
    for t, step in product(range(len(words)), range(-2, 3)):
        is_inside = 0 <= t + step < len(words) and sentences[t + step] == sentences[t]
        name = f"w:word={words[t + step]}" if is_inside else "outside(w)"
        expected[t] += coef[name + (f"[{step:+}]" if step else "[0]")]
    table = model.structure_weights["(constant)"]
    best = np.concatenate([enumerated(each, table)[0] for each in np.split(expected, ENDS[1:-1])])

    order = random.permutation(len(words))
    shuffled = {name: np.array(column)[order] for name, column in rows.items()}
    assert model.decision_function(shuffled) == pytest.approx(expected[order])
    assert model.predict(shuffled).tolist() == np.array(["x", "y", "z"])[best[order]].tolist()


def test_a_small_crf_loads_no_compiler_and_no_optimiser():
    code = """
import sys, convexlearn as cl
model = cl.solve("specs/tagging.yaml")
model.predict_proba({"form": ["The", "cat"], "sentence": [1, 1]})
print(model.result.status, [name in sys.modules for name in ("numba", "scipy.optimize")])
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert printed == "optimal [False, False]\n"
