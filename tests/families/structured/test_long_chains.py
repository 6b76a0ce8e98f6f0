"""Chains and trees with too many outputs to list, against Viterbi's inequalities in CVXPY."""

from functools import cache

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import convexlearn as cl
from tests.support.cases import fit

K = 4
# The examples' lengths, and the number of features.
SHAPES = {"tall": ([25, 1, 12, 2, 20], 3), "wide": ([6, 1, 8], 24), "single": ([50], 3)}
WEIGHTS = np.array([1.0, 2.0, 0.5, 0.0, 3.0])


@cache
def rows(shape, kind):
    """Return items whose labels tend to follow their parent's."""
    lengths, width = SHAPES[shape]
    random = np.random.default_rng(0)
    places = np.concatenate([np.arange(length) for length in lengths])
    heads = places if kind == "sequence" else np.ceil(places * random.random(len(places)))
    y = np.cumsum(random.choice(3, len(places), p=[0.2, 0.7, 0.1])) % K
    X = random.normal(size=(K, width))[y] + random.normal(size=(len(y), width))
    groups = np.repeat(np.arange(len(lengths)), lengths)
    frame = pd.DataFrame(X).add_prefix("x")
    return frame.assign(y=y, g=groups, id=places + 1, head=heads.astype(int))


@cache
def optimum(shape, kind, penalty, strength, has_intercept, limit=None):
    frame = rows(shape, kind)
    X = frame.filter(like="x").to_numpy()
    y = frame.y.to_numpy()
    weight = WEIGHTS[frame.g]
    children = np.flatnonzero(frame["head"])
    parents = (frame.index - frame.id + frame["head"]).to_numpy()[children]
    W = cp.Variable((X.shape[1], K))
    T = cp.Variable((K, K))
    unary = X @ W
    if has_intercept:
        unary = unary + np.ones((len(y), 1)) @ cp.Variable((1, K))
    messages = cp.Variable((len(children), K))
    best = unary + 1 - np.eye(K)[y] + np.eye(len(y))[:, parents] @ messages
    every_child = np.ones((len(children), 1))
    constraints = [
        messages[:, j] >= cp.max(best[children] + every_child @ T[j : j + 1], axis=1)
        for j in range(K)
    ]
    if limit:
        constraints.append(cp.abs(W) <= limit)
    roots = np.flatnonzero(frame["head"] == 0)
    loss = weight[roots] @ cp.max(best[roots], axis=1) - weight @ unary[np.arange(len(y)), y]
    loss -= weight[children] @ T[y[parents], y[children]]
    both = cp.vstack([W, T])
    size = cp.sum(cp.abs(both)) if penalty == "l1" else cp.sum_squares(both) / 2
    problem = cp.Problem(cp.Minimize(loss + strength * size), constraints)
    return problem.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)


def spec_of(shape, kind, penalty, strength, has_intercept, **solve):
    return {
        "features": [f"x{j}" for j in range(SHAPES[shape][1])],
        "outputs": {"type": kind, "target": "y", "group": "g"},
        "loss": "structured_hinge",
        "regularizer": {"type": penalty, "strength": strength},
        "intercept": has_intercept,
        "solve": solve,
    }


def brackets(result, expected):
    return result.lower_bound <= expected * (1 + 1e-7) and expected <= result.objective * (1 + 1e-7)


@pytest.mark.parametrize("solver", ["frank_wolfe", "interior_point"])
@pytest.mark.parametrize(
    "case",
    [
        ("tall", "sequence", "l2", 5.0, False),
        ("tall", "sequence", "l2", 0.01, True),
        ("tall", "sequence", "l1", 1.0, True),
        ("tall", "tree", "l2", 1.0, True),
        ("tall", "tree", "l1", 0.3, False),
        ("wide", "sequence", "l2", 0.1, True),
        ("wide", "tree", "l1", 0.5, True),
        ("single", "sequence", "l2", 1.0, True),
    ],
)
def test_the_optimum_is_proved_and_verified(case, solver, tmp_path):
    frame = rows(*case[:2])
    spec = spec_of(*case, solver=solver)
    model = fit(spec, frame, weight=WEIGHTS[frame.g])
    assert brackets(model.result, optimum(*case))
    model.save(tmp_path / "m.zip")
    compiled = cl.compile(spec, frame, weight=WEIGHTS[frame.g])
    assert compiled.verify(tmp_path / "m.zip").status == "optimal"


@pytest.mark.parametrize("solver", ["frank_wolfe", "interior_point"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_bounds_hold_exactly(penalty, solver):
    case = "tall", "sequence", penalty, 0.5, False
    frame = rows(*case[:2])
    bounds = {"constraints": {"type": "bounds", "lower": -0.2, "upper": 0.2}}
    model = fit(spec_of(*case, solver=solver) | bounds, frame, weight=WEIGHTS[frame.g])
    assert brackets(model.result, optimum(*case, 0.2))
    assert np.abs(model.coef).max() == pytest.approx(0.2, abs=1e-12)


def test_the_interior_point_method_leaves_exact_zeros():
    case = "wide", "sequence", "l1", 0.5, False
    coef = fit(spec_of(*case, solver="interior_point"), rows(*case[:2])).coef
    assert 0 < np.count_nonzero(coef) == np.count_nonzero(np.abs(coef) > 1e-5) < coef.size / 2
