"""People in groups, for constraints on scores."""

import numpy as np

FEATURES = ["a", "b", "c", "d", "e"]


def people(seed=0, n=60, loss="squared"):
    random = np.random.default_rng(seed)
    group = np.arange(n) % 3
    X = random.normal(size=(n, 5)) + np.eye(3, 5)[group] * 2
    signal = X @ [1, -0.7, 0.3, 0.5, 0] / 2 + 0.3 * (group == 1)
    y = signal + random.normal(size=n)
    if loss in ("hinge", "logistic"):
        y = np.where(y > 0, 1.0, -1.0)
    elif loss == "poisson":
        y = random.poisson(np.exp(signal / 2)).astype(float)
    return dict(zip(FEATURES, (X * [1, 10, 0.1, 1, 1] + [0, 50, 0, 3, 0]).T, strict=True)) | {
        "y": y,
        "group": np.array(["p", "q", "r"])[group],
        "sex": np.where(X[:, 0] + random.normal(size=n) > 0.5, "F", "M"),
        "age": 40 + 5 * X[:, 0] + random.normal(size=n),
        "w": random.integers(1, 4, n).astype(float),
        "o": random.normal(size=n) / 5,
    }


def matrix(data):
    return np.column_stack([data[name] for name in FEATURES])


def spec_of(constraints, loss="squared", **more):
    start = {"features": {"columns": FEATURES}, "outputs": {"target": "y"}, "loss": loss}
    return start | {"constraints": constraints} | more


def sums(constraint, data, z, y, weight):
    """What the constraint limits, for numbers or for CVXPY expressions."""
    column, share = data[constraint["column"]], weight / weight.sum()
    levels = [column == level for level in np.unique(column)]
    if constraint["type"] == "calibration":
        return [(weight * each / (weight @ each)) @ (z - y) for each in levels]
    each = levels if column.dtype.kind == "U" or constraint.get("categorical") else [column]
    return [(share * (s - share @ s)) @ z for s in each]
