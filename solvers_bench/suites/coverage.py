"""How often each method's 90% intervals hold the truth, over simulated data sets.

Posteriors are judged on coefficients drawn from their prior, with the noise given. Standard errors,
the bootstrap and conformal intervals are judged on the same draws, but estimate what they need.
"""

import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from solvers_bench.harness.report import Report
from solvers_bench.problems.base import Array, Spec

if TYPE_CHECKING:
    from solvers_bench.harness.sitting import Sitting

LEVEL, _NEW_ROWS, _FEATURES = 0.9, 100, 3
Random = np.random.Generator


def _gaussian(z: Array, X: Array, random: Random) -> Array:
    return z + random.normal(size=len(z))


def _uneven(z: Array, X: Array, random: Random) -> Array:
    return z + (0.5 + np.abs(X[:, 0])) * random.normal(size=len(z))


def _heavy(z: Array, X: Array, random: Random) -> Array:
    return z + random.laplace(size=len(z))


def _amounts(z: Array, X: Array, random: Random) -> Array:
    return np.exp(z) * random.gamma(4.0, 0.25, len(z))


def _classes(z: Array, X: Array, random: Random) -> Array:
    return (z + random.logistic(size=len(z)) > 0).astype(float)


class Case(NamedTuple):
    data: str
    outcome: Callable[[Array, Array, Random], Array]
    spec: Spec
    repeats: int = 200
    rows: int = 300


def _spec(loss: Any, regularizer: str | None, method: str, **keys: Any) -> Spec:
    return {"loss": loss, "regularizer": regularizer, "uncertainty": {"type": method, **keys}}


_SHORT = {"chains": 2, "draws": 200, "warmup": 60}
_PAIR = {"type": "quantile", "tau": [0.05, 0.95]}
CASES = {
    "predictive": Case("gamma", _amounts, _spec("gamma", None, "predictive")),
    "gaussian_process": Case(
        "Gaussian", _gaussian, _spec("squared", "l2", "gaussian_process", noise=1), rows=20
    ),
    "laplace": Case("two classes", _classes, _spec("logistic", "l2", "laplace")),
    "mcmc": Case("Laplace", _heavy, _spec("absolute", "l2", "mcmc", noise=1, **_SHORT), 60, 20),
    "classical": Case("Gaussian", _gaussian, _spec("squared", None, "standard_errors"), rows=12),
    "sandwich": Case(
        "uneven noise", _uneven, _spec("squared", None, "standard_errors", covariance="sandwich")
    ),
    "bootstrap": Case("Laplace", _heavy, _spec("squared", "l2", "bootstrap", resamples=50), 60),
    "conformal": Case("uneven noise", _uneven, _spec("squared", "l1", "conformal")),
    "conformal quantiles": Case("uneven noise", _uneven, _spec(_PAIR, None, "conformal")),
    "conformal sets": Case("two classes", _classes, _spec("hinge", "l2", "conformal")),
}


def simulate(case: Case, repeats: int) -> dict[str, tuple[float, float]]:
    """The share of outcomes and of coefficients that are covered, each with its standard error."""
    import convexlearn as cl

    found: dict[str, list[float]] = {"outcomes": [], "coefficients": []}
    for seed in range(repeats):
        random, n = np.random.default_rng(seed), case.rows
        X, w = random.normal(size=(n + _NEW_ROWS, _FEATURES)), random.normal(size=_FEATURES)
        y = case.outcome(X @ w, X, random)
        with warnings.catch_warnings(action="ignore"):
            model = cl.solve(case.spec | {"seed": seed}, X[:n], y[:n])
        if model.classes is None:
            lower, upper = model.predict_interval(X[n:])
            found["outcomes"].append(float(np.mean((lower <= y[n:]) & (y[n:] <= upper))))
        elif model.coef_std is None:
            sets = model.predict_set(X[n:])
            found["outcomes"].append(float(sets[np.arange(_NEW_ROWS), y[n:].astype(int)].mean()))
        if model.coef_std is not None:
            lower, upper = model.coef_interval()
            found["coefficients"].append(float(np.mean((lower <= w) & (w <= upper))))
    return {
        name: (float(np.mean(each)), float(np.std(each, ddof=1) / np.sqrt(repeats)))
        for name, each in found.items()
        if each
    }


def table() -> Report:
    report = Report(f"Coverage of {LEVEL:.0%} intervals and sets, ± one standard error.")
    for name, case in CASES.items():
        started, found = time.perf_counter(), simulate(case, case.repeats)
        row = {"method": name, "data": case.data, "rows": str(case.rows)}
        row |= {"data sets": str(case.repeats), "outcomes": "", "coefficients": ""}
        row |= {key: f"{mean:.1%} ± {100 * error:.1f}" for key, (mean, error) in found.items()}
        report.table.append(row)
        report.figures[name] = found | {"seconds": time.perf_counter() - started}
    return report


def coverage(sitting: "Sitting") -> Report:
    return table()
