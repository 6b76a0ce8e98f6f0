"""The losses that compare rows, written out term by term in CVXPY, and data to try them on."""

import cvxpy as cp
import numpy as np

from tests.support.oracle import constraints_of, listed, optimum_of, regularizer_of

SURVIVAL = {"type": "survival", "target": "time", "event": "event"}
CASES = {
    "cox": {"loss": {"type": "cox"}, "outputs": SURVIVAL},
    "breslow": {"loss": {"type": "cox", "ties": "breslow"}, "outputs": SURVIVAL},
    "late entry in strata": {
        "data": {"weight": "weight", "offset": "offset"},
        "loss": {"type": "cox"},
        "outputs": SURVIVAL | {"start": "start", "strata": "group"},
    },
    "mean of cox": {
        "data": {"weight": "weight"},
        "loss": {"type": "cox", "reduction": "mean"},
        "outputs": SURVIVAL,
    },
    "ordinal": {"loss": {"type": "ordinal"}, "outputs": {"target": "level"}},
    "weighted ordinal": {
        "data": {"weight": "weight", "offset": "offset"},
        "loss": {"type": "ordinal", "reduction": "mean"},
        "outputs": {"target": "level"},
    },
    "hinge": {"loss": {"type": "pairwise"}, "outputs": {"target": "level"}},
    "hinge in groups": {
        "data": {"weight": "weight", "offset": "offset"},
        "loss": {"type": "pairwise", "reduction": "mean"},
        "outputs": {"target": "time", "group": "group"},
    },
    "squared hinge": {
        "data": {"weight": "weight"},
        "loss": {"type": "pairwise", "base": "squared_hinge"},
        "outputs": {"target": "level", "group": "group"},
    },
}


def sample(seed=0, n=36, p=4):
    """Features, and a table with them and every kind of target. Times and levels have ties."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p)) * np.resize([1.0, 3.0, 0.5], p) + np.resize([0.0, 5.0], p)
    score = X[:, 0] - X[:, 1] / 4
    time = np.ceil(4 * random.exponential(size=n) * np.exp(score.mean() - score))
    table = {f"x{j}": column for j, column in enumerate(X.T)} | {
        "time": time,
        "event": (random.random(n) < 0.7) * 1,
        "start": np.floor(time * random.random(n)) * (random.random(n) < 0.6),
        "level": np.digitize(score - score.mean() + random.logistic(size=n), [-1.0, 0.3, 1.5]),
        "group": random.integers(3, size=n),
        "weight": random.uniform(0.05, 2.0, n),
        "offset": random.normal(size=n) / 3,
    }
    return X, table


def spec_of(case, p=4, **keys):
    return CASES[case] | {"features": {"columns": [f"x{j}" for j in range(p)]}} | keys


def _cox(spec, z, table, weight):
    outputs = spec["outputs"]
    time, event = table["time"], table["event"] == 1
    start = table["start"] if "start" in outputs else -np.inf
    strata = table["group"] if "strata" in outputs else np.zeros(len(time))
    total = -(weight * event) @ z
    for stratum, moment in set(zip(strata[event], time[event], strict=True)):
        at_risk = np.flatnonzero((strata == stratum) & (start < moment) & (moment <= time))
        dies = (event & (time == moment))[at_risk]
        for before in range(dies.sum()):
            gone = before / dies.sum() if spec["loss"].get("ties") != "breslow" else 0.0
            logs = np.log(weight[at_risk] * (1 - gone * dies))
            total += weight[at_risk][dies].mean() * cp.log_sum_exp(z[at_risk] + logs)
    return total


def _ordinal(z, table, weight):
    levels = np.unique(table["level"], return_inverse=True)[1]
    thresholds = cp.Variable(levels.max())
    total = 0
    for level in range(levels.max() + 1):
        rows = np.flatnonzero(levels == level)
        if level < levels.max():
            total += weight[rows] @ cp.logistic(z[rows] - thresholds[level])
        if level > 0:
            total += weight[rows] @ cp.logistic(thresholds[level - 1] - z[rows])
        if 0 < level < levels.max():
            gap = thresholds[level] - thresholds[level - 1]
            total -= weight[rows].sum() * cp.log(1 - cp.exp(-gap))
    return total


def _pairwise(spec, z, table, weight):
    y = table[spec["outputs"]["target"]]
    groups = table["group"] if "group" in spec["outputs"] else np.zeros(len(y))
    higher, lower = np.nonzero((y[:, None] > y) & (groups[:, None] == groups))
    hinge = cp.pos(1 - z[higher] + z[lower])
    each = cp.square(hinge) if spec["loss"].get("base") == "squared_hinge" else hinge
    return (weight[higher] * weight[lower]) @ each


def loss_of(spec, z, table):
    data = spec.get("data", {})
    weight = table["weight"] if "weight" in data else np.ones(len(table["time"]))
    z = z + table["offset"] if "offset" in data else z
    if spec["loss"]["type"] == "ordinal":
        total = _ordinal(z, table, weight)
    else:
        total = (_cox if spec["loss"]["type"] == "cox" else _pairwise)(spec, z, table, weight)
    return total / (weight.sum() if spec["loss"].get("reduction") == "mean" else 1)


def loss_at(spec, scores, table):
    """The loss at these scores, and for an ordinal target at the best thresholds."""
    loss = loss_of(spec, cp.Constant(scores), table)
    return optimum_of(cp.Problem(cp.Minimize(loss))) if loss.variables() else float(loss.value)


def optimum(spec, X, table):
    w = cp.Variable(X.shape[1])
    penalty = sum(regularizer_of(each, w) for each in listed(spec.get("regularizer")))
    limits = [c for each in listed(spec.get("constraints")) for c in constraints_of(each, w)]
    return optimum_of(cp.Problem(cp.Minimize(loss_of(spec, X @ w, table) + penalty), limits))
