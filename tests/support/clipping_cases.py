"""Clipped problems written directly in CVXPY, which share no code with ours."""

import itertools

import cvxpy as cp
import numpy as np

import convexlearn as cl

LOSSES = {
    "squared": lambda z, y: cp.square(z - y) / 2,
    "absolute": lambda z, y: cp.abs(z - y),
    "huber": lambda z, y: cp.huber(z - y, 1) / 2,
    "hinge": lambda z, y: cp.pos(1 - cp.multiply(y, z)),
    "logistic": lambda z, y: cp.logistic(-cp.multiply(y, z)),
}
MARGINS = ("hinge", "logistic", "squared_hinge", "exponential")


def planted(base="squared", seed=0, n=30, p=2):
    """The first fifth of the rows lie far out, on the wrong side."""
    random, k = np.random.default_rng(seed), max(n // 5, 1)
    X = random.normal(size=(n, p))
    X[:k, 0] += 6
    y = 2 * X[:, 0] + 1 + 0.3 * random.normal(size=n)
    y[:k] = -5
    if base in MARGINS:
        y[-1] = 1
        return X, np.sign(y)
    return X, np.round(np.exp(y / 3)) + (base == "gamma") if base in ("poisson", "gamma") else y


def spec_for(base="squared", cap=1.0, strength=1.0, **keys):
    loss = {"type": "relaxed_clipping", "base": base, "cap": cap}
    return {"loss": loss, "regularizer": {"type": "l2", "strength": strength}, **keys}


def solved(spec, *data, **rows):
    model = cl.solve(spec, *data, **rows)
    assert model.result.status == "optimal", model.result
    return model


def clipped_objective(base, cap, strength, X, y, model):
    losses = LOSSES[base](X @ model.coef + model.intercept, y).value
    return np.minimum(losses, cap).sum() + strength * model.coef @ model.coef / 2


def enumerated(base, cap, strength, X, y, intercept):
    """The optimum, over every set of kept rows. They are fitted side by side in one program."""
    kept = np.array(list(itertools.product((0.0, 1.0), repeat=len(y)))).T
    W, b = cp.Variable((X.shape[1], kept.shape[1])), cp.Variable((1, kept.shape[1]))
    scores = X @ W + np.ones((len(y), 1)) @ b * intercept
    losses = LOSSES[base](scores, np.tile(y[:, None], kept.shape[1]))
    each = cp.sum(cp.multiply(kept, losses), axis=0) + strength * cp.sum(W**2, axis=0) / 2
    cp.Problem(cp.Minimize(cp.sum(each)), [cp.abs(b) <= 50]).solve(cp.CLARABEL)
    return float(np.min(each.value + cap * (1 - kept).sum(axis=0)))


def in_rows(base, cap, K, y, region=None):
    """The relaxation as it is derived: M ⪰ ρρ′ with diag M = ρ, in the dual of the inner fit, for
    a penalty of ½‖w‖². `region` is (A, C, ν) for b² ≤ A + C‖w‖² at the price ν."""
    n = len(y)
    Y, t = cp.Variable((n + 1, n + 1), PSD=True), cp.Variable()
    rho, M = Y[0, 1:], Y[1:, 1:]
    constraints, G, paid = [Y[0, 0] == 1, cp.diag(M) == rho], cp.multiply(K, M), 0
    if region is not None:
        # At a fixed price ν for the region, the intercept is one more feature.
        A, C, nu = region
        G, paid = cp.multiply(K / (1 - nu * C) + 1 / nu, M), nu * A / 2
    if base == "squared":
        # The greatest α·(ρy) − α′(G + diag ρ)α/2.
        G, v, linear = G + cp.diag(rho), cp.multiply(rho, y), 0
    else:
        # The greatest α·ρ − α′(G∘yy′)α/2 over 0 ≤ α ≤ 1.
        low, high = cp.Variable(n, nonneg=True), cp.Variable(n, nonneg=True)
        G, v, linear = cp.multiply(G, np.outer(y, y)), rho + low - high, cp.sum(high)
    v, corner = cp.reshape(v, (n, 1), order="C"), cp.reshape(t, (1, 1), order="C")
    constraints.append(cp.bmat([[G, v], [v.T, corner]]) >> 0)
    problem = cp.Problem(cp.Minimize(t / 2 + linear + cap * cp.sum(1 - rho)), constraints)
    return problem.solve(cp.CLARABEL) - paid
