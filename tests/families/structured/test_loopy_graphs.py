"""Inference on graphs that are too large to enumerate, against programs written in CVXPY."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convexlearn as cl
from tests.support.cases import fit

GRID = {"type": "grid", "target": "y", "group": "g", "row": "r", "column": "c"}


def image(seed, k, height, width):
    random, (r, c) = np.random.default_rng(seed), np.indices((height, width)).reshape(2, -1)
    y = random.permutation(np.arange(len(r)) % k)
    frame = pd.DataFrame({"g": 0, "r": r, "c": c, "y": y, "u": y + random.normal(size=len(r))})
    steps = [(a, a + 1, 0) for a in range(len(r)) if c[a] + 1 < width]
    return frame, steps + [(a, a + width, 1) for a in range(len(r) - width)]


def highest(unary, tables, edges, whole):
    """Over the local polytope, or its whole points."""
    items = cp.Variable(unary.shape, boolean=whole, nonneg=not whole)
    total, constraints = cp.sum(cp.multiply(unary, items)), [cp.sum(items, axis=1) == 1]
    for (a, b, _), table in zip(edges, tables, strict=True):
        pair = cp.Variable(table.shape, nonneg=True)
        total += cp.sum(cp.multiply(table, pair))
        constraints += [cp.sum(pair, axis=1) == items[a], cp.sum(pair, axis=0) == items[b]]
    return cp.Problem(cp.Maximize(total), constraints).solve(solver="HIGHS", mip_rel_gap=0)


@pytest.mark.parametrize(
    ("k", "pairs", "method"),
    [(2, "associative", "minimum cuts"), (2, "cut", "perfect matching"), (3, "full", "relaxation")],
)
@settings(max_examples=4)
@given(seed=st.integers(0, 99))
def test_the_highest_score_is_the_programs(k, pairs, method, seed):
    (frame, edges), random, is_cut = (
        image(seed, k, 4, 5),
        np.random.default_rng(seed),
        pairs == "cut",
    )
    spec = {
        "features": [] if is_cut else ["u"],
        "outputs": GRID | {"pairs": pairs, "edge_features": "u", "edge_values": "distance"},
        "loss": {"type": "structured_hinge", "mistakes": "pairs" if is_cut else "items"},
    }
    compiled = cl.compile(spec, frame)
    assert method in str(compiled.explain())
    structure, shapes = (
        compiled._task.problem.structure,
        {"cut": 1 - np.eye(2), "full": np.ones((k, k))},
    )
    unary = random.normal(size=(20, k)) * (not is_cut)
    weights = random.normal(size=(2, 2, structure.n_shared // 4))
    weights = np.abs(weights) if pairs == "associative" else weights
    tables = [weights[way].T @ [1, abs(frame.u[a] - frame.u[b])] for a, b, way in edges]
    tables = [
        t.reshape(k, k) if pairs == "full" else t * shapes.get(pairs, np.eye(2)) for t in tables
    ]
    outputs, (value,) = structure.best(z := np.append(unary, weights), np.arange(1), False)
    assert value == pytest.approx(highest(unary, tables, edges, whole=pairs != "full"), abs=1e-7)
    usage = outputs.totals(structure.usage(outputs.parts))
    assert (structure.admits(outputs)[0], usage.values @ z[usage.columns]) == (
        True,
        pytest.approx(value),
    )


def test_a_relaxation_says_so_and_has_the_relaxed_optimum():
    (frame, edges), strength = image(0, 3, 3, 3), 0.5
    W, T, y = cp.Variable(3), [cp.Variable((3, 3)) for _ in range(2)], frame.y.to_numpy()
    beliefs = [frame.u[t] * W + (np.arange(3) != y[t]) for t in range(9)]
    loss = -sum(frame.u[t] * W[y[t]] for t in range(9))
    for a, b, way in edges:
        to_a, to_b = cp.Variable(3), cp.Variable(3)
        beliefs[a], beliefs[b] = beliefs[a] + to_a, beliefs[b] + to_b
        loss += cp.max(T[way] - to_a[:, None] - to_b[None, :]) - T[way][y[a], y[b]]
    loss += sum(map(cp.max, beliefs)) + strength / 2 * sum(map(cp.sum_squares, [W, *T]))
    expected = cp.Problem(cp.Minimize(loss)).solve(solver="CLARABEL")
    spec = {"outputs": GRID, "loss": "structured_hinge", "regularizer": cl.L2(strength)}
    for solver in ("frank_wolfe", "clarabel"):
        result = fit(spec | {"solve": {"tolerance": 1e-6}}, frame, solver=solver).result
        assert result.objective == pytest.approx(expected, 2e-6)
        assert "LP relaxation" in result.notes[0]
    with pytest.raises(cl.SpecError, match="#P-hard"):
        cl.solve(spec | {"loss": "crf"}, frame)
