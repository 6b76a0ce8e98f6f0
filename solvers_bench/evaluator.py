"""The one objective on which everybody is scored: Σᵢ loss(xᵢ·w + b, yᵢ) + Σ regularizers(w).

It is plain NumPy and shares no code with convexlearn or with any other contestant.
"""

from collections.abc import Callable

import numpy as np

from solvers_bench.problems import Array, Spec


def _huber(z: Array, y: Array, delta: float) -> Array:
    size = np.abs(z - y)
    return np.where(size <= delta, size**2 / 2, delta * (size - delta / 2))


LOSSES: dict[str, Callable[..., Array]] = {
    "absolute": lambda z, y: np.abs(z - y),
    "quantile": lambda z, y, tau: np.maximum(tau * (y - z), (1 - tau) * (z - y)),
    "huber": _huber,
    "hinge": lambda z, y: np.maximum(0, 1 - y * z),
    "logistic": lambda z, y: np.logaddexp(0, -y * z),
}

REGULARIZERS: dict[str, Callable[..., float]] = {
    "l1": lambda w, strength: strength * np.abs(w).sum(),
    "l2": lambda w, strength: strength / 2 * (w @ w),
}


def objective(spec: Spec, X: Array, y: Array, coef: Array, intercept: float) -> float:
    loss = dict(spec["loss"])
    total = LOSSES[loss.pop("type")](X @ coef + intercept, y, **loss).sum()
    for term in map(dict, spec.get("regularizer", [])):
        total += REGULARIZERS[term.pop("type")](coef, **term)
    return float(total)
