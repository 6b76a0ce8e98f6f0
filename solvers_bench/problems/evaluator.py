"""The objective on which all are scored: Σᵢ weightᵢ·loss(xᵢ·w + b, yᵢ) + Σ regularizers(w).

It is plain NumPy and shares no code with convexlearn or with any other method.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solvers_bench.problems.base import Array, Spec


def indicators(y: Array) -> NDArray[np.bool_]:
    """Return a column for each class, in sorted order, that marks its rows."""
    return y[:, None] == np.unique(y)


def rbf(left: Array, right: Array, gamma: float) -> Array:
    """Return the RBF kernel's matrix between two sets of rows."""
    squares = np.sum(left**2, axis=1)[:, None] + np.sum(right**2, axis=1) - 2 * left @ right.T
    return np.exp(-gamma * np.maximum(squares, 0))


def _huber(z: Array, y: Array, delta: float) -> Array:
    size = np.abs(z - y)
    return np.where(size <= delta, size**2 / 2, delta * (size - delta / 2))


def _tweedie(z: Array, y: Array, power: float) -> Array:
    a = 2 - power
    b = power - 1
    return np.exp(a * z) / a + y * np.exp(-b * z) / b - y**a / (a * b)


def _cox(z: Array, y: Array) -> Array:
    """Return the terms of the partial likelihood, for times with no ties and their events."""
    latest_first = np.argsort(-y[:, 0])
    z = z[latest_first]
    return y[latest_first, 1] * (np.logaddexp.accumulate(z) - z)


def _ordinal(z: Array, y: Array, thresholds: Array) -> Array:
    edges = np.concatenate([[-np.inf], thresholds, [np.inf]])
    lower, upper = (1 / (1 + np.exp(z - edges[y.astype(int) + k])) for k in (0, 1))
    return -np.log(upper - lower)


def _pairwise(z: Array, y: Array, base: str) -> Array:
    """Return the loss of each level's pairs with the levels below it, all in one group."""
    order = np.argsort(-z)
    z = z[order]
    y = y[order]
    sums = []
    for level in np.unique(y):
        lower = z[y < level]
        margins = 1 - z[y == level]
        counts = np.searchsorted(-lower, margins)
        first, second = (np.append(0, np.cumsum(lower**k))[counts] for k in (1, 2))
        squares = counts * margins**2 + 2 * margins * first + second
        sums.append(np.sum(counts * margins + first if base == "hinge" else squares))
    return np.array(sums)


LOSSES: dict[str, Callable[..., Array]] = {
    "absolute": lambda z, y: np.abs(z - y),
    "quantile": lambda z, y, tau: np.maximum(tau * (y - z), (1 - tau) * (z - y)),
    "huber": _huber,
    "hinge": lambda z, y: np.maximum(0, 1 - y * z),
    "logistic": lambda z, y: np.logaddexp(0, -y * z),
    "squared": lambda z, y: (z - y) ** 2 / 2,
    "squared_hinge": lambda z, y: np.maximum(0, 1 - y * z) ** 2,
    "epsilon_insensitive": lambda z, y, epsilon: np.maximum(0, np.abs(z - y) - epsilon),
    "poisson": lambda z, y: np.exp(z) - y - y * z + y * np.log(np.where(y > 0, y, 1)),
    "gamma": lambda z, y: y * np.exp(-z) + z - np.log(y) - 1,
    "tweedie": _tweedie,
    "cox": _cox,
    "pairwise": _pairwise,
    "residual_norm": lambda z, y: np.sqrt(np.sum((z - y) ** 2)),
    "softmax": lambda z, y: np.logaddexp.reduce(z, axis=1) - z[indicators(y)],
    "multiclass_hinge": lambda z, y: (z + ~indicators(y)).max(axis=1) - z[indicators(y)],
}


def group_columns(groups: list[list[str]]) -> list[list[int]]:
    """Return the positions of each group's columns, which are named x0, x1, and so on."""
    return [[int(name[1:]) for name in group] for group in groups]


def _elastic_net(w: Array, strength: float, l1_ratio: float) -> float:
    return strength * (l1_ratio * np.abs(w).sum() + (1 - l1_ratio) / 2 * np.sum(w * w))


def _group_l2(w: Array, strength: float, groups: list[list[str]]) -> float:
    return strength * sum(float(np.linalg.norm(w[group])) for group in group_columns(groups))


REGULARIZERS: dict[str, Callable[..., float]] = {
    "l1": lambda w, strength: strength * np.abs(w).sum(),
    "l2": lambda w, strength: strength / 2 * np.sum(w * w),
    "elastic_net": _elastic_net,
    "group_l2": _group_l2,
    "total_variation": lambda w, strength: strength * np.abs(np.diff(w, axis=0)).sum(),
    "linf": lambda w, strength: strength * np.abs(w).max(),
    "l21": lambda w, strength: strength * np.linalg.norm(w.reshape(len(w), -1), axis=1).sum(),
    "trace": lambda w, strength: strength * np.linalg.svdvals(w).sum(),
}


def linear_row(constraint: Spec, width: int) -> Array:
    """Return the number by which a linear constraint multiplies each coefficient."""
    row = np.zeros(width)
    row[group_columns([list(constraint["terms"])])[0]] = list(constraint["terms"].values())
    return row


def _within(constraint: Spec, w: Array) -> Array:
    """Return a nearby point that meets a constraint, so that breaking it gains nobody anything."""
    if constraint["type"] == "bounds":
        return np.clip(w, constraint.get("lower", -np.inf), constraint.get("upper", np.inf))
    if constraint["type"] == "simplex":
        return np.maximum(w, 0) / np.maximum(w, 0).sum()
    if constraint["type"] == "norm_ball":
        length = np.linalg.norm(w, 1 if constraint["norm"] == "l1" else 2)
        return w / max(length / constraint["radius"], 1)
    row = linear_row(constraint, len(w))
    if "equals" in constraint:
        excess = row @ w - constraint["equals"]
    else:
        excess = max(row @ w - constraint["at_most"], 0)
    return w - excess * row / (row @ row)


def _by_length(ends: Any) -> list[Any]:
    """Return for each length the rows of the sequences that have it, one sequence to a row."""
    lengths = np.diff(ends)
    return [ends[:-1][lengths == n, None] + np.arange(n) for n in np.unique(lengths)]


def chain_objective(spec: Spec, data: Any, y: Any, coef: Any) -> float:
    """Return the objective of a chain CRF or M³N.

    `data` is the items' features and where the sequences end. `coef` is the weights W of the
    features and T of the transitions.
    """
    X, ends = data
    W, T = coef
    scores = X @ W
    total = spec["regularizer"][0]["strength"] * (np.sum(W * W) + np.sum(T * T)) / 2
    total -= scores[np.arange(len(y)), y].sum()
    add: np.ufunc = np.logaddexp
    if spec["loss"]["type"] != "crf":
        # The hinge takes the best output, after adding the Hamming distance.
        add = np.maximum
        scores = scores + (y[:, None] != np.arange(len(T)))
    for rows in _by_length(ends):
        running = scores[rows[:, 0]]
        for items in rows.T[1:]:
            running = add.reduce(running[:, :, None] + T, axis=1) + scores[items]
        total += add.reduce(running, axis=1).sum() - T[y[rows[:, :-1]], y[rows[:, 1:]]].sum()
    return float(total)


def chain_accuracy(data: Any, y: Any, coef: Any) -> float:
    """Return the fraction of items that Viterbi decoding labels rightly."""
    X, ends = data
    W, T = coef
    n_correct = 0
    best = X @ W
    for rows in _by_length(ends):
        for before, items in zip(rows.T, rows.T[1:], strict=False):
            best[items] += np.max(best[before][:, :, None] + T, axis=1)
        to_next_label: Any = 0.0
        for items in rows.T[::-1]:
            labels = np.argmax(best[items] + to_next_label, axis=1)
            n_correct = n_correct + np.sum(labels == y[items])
            to_next_label = T.T[labels]
    return float(n_correct / len(y))


def objective(
    spec: Spec, X: Array, y: Array, coef: Any, intercept: Any, weight: Array | None = None
) -> float:
    """Return the spec's objective at these coefficients.

    For a partly observed matrix, X holds each cell's row and column, and `coef` two factors. With a
    kernel, `coef` has an entry for each row. For an ordinal target, `intercept` is the thresholds.
    """
    if spec.get("outputs", {}).get("type") == "sequence":
        return chain_objective(spec, X, y, coef)
    for constraint in spec.get("constraints", []):
        coef = _within(constraint, coef)
    scores: Any
    if "kernel" in spec:
        used = np.flatnonzero(coef)
        gamma = spec["kernel"]["gamma"]
        blocks = np.array_split(X, len(X) // 500 + 1)
        scores = np.concatenate([rbf(rows, X[used], gamma) @ coef[used] for rows in blocks])
        coef = np.sqrt([coef @ scores])
    elif isinstance(coef, tuple):
        left, right = coef
        rows, columns = (np.unique(x, return_inverse=True)[1] for x in X.T)
        scores = sum(u[rows] * v[columns] for u, v in zip(left.T, right.T, strict=True))
        # This small matrix has the singular values of the whole.
        coef = np.linalg.qr(left, mode="r") @ np.transpose(np.linalg.qr(right, mode="r"))
    else:
        scores = X @ coef
    loss = dict(spec["loss"])
    if loss["type"] == "ordinal":
        losses = _ordinal(scores, y, intercept)
    else:
        losses = LOSSES[loss.pop("type")](scores + intercept, y, **loss)
    total = losses.sum() if weight is None else weight @ losses
    for term in map(dict, spec.get("regularizer", [])):
        total += REGULARIZERS[term.pop("type")](coef, **term)
    return float(total)
