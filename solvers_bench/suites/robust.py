"""Relaxed clipping against convex losses, with a fifth of the rows planted at high leverage."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from solvers_bench.harness.benchmark_run import BenchmarkRun, check_names
from solvers_bench.harness.report import Report, Table, duration
from solvers_bench.harness.stopwatch import timed

SEEDS = 10
_ROWS = 200
_FEATURES = 5
_TEST_ROWS = 2_000
_NOISE = 0.5
# How far along the true direction the planted rows lie, and their spread about there.
_PLACES = {"none": None, "near": (3.0, 0.5), "far": (10.0, 1.0), "scattered": (0.0, 5.0)}


class PlantedData(NamedTuple):
    """Training rows of which the first are planted outliers, and clean test rows."""

    X: Array
    y: Array
    # How many of the first rows are planted.
    planted: int
    # Clean rows.
    test: tuple[Array, Array]


def draw(
    place: str, classes: bool, seed: int, n: int = _ROWS, p: int = _FEATURES, b: float = 1.0
) -> PlantedData:
    """Draw y = x·w + b + noise with ‖w‖ = 2, or its sign. Planted rows follow −w instead."""
    random = np.random.default_rng(seed)
    direction = random.normal(size=p)
    direction /= np.linalg.norm(direction)
    X = random.normal(size=(n + _TEST_ROWS, p))
    sign = np.ones(n + _TEST_ROWS)
    planted = 0
    if (where := _PLACES[place]) is not None:
        distance, spread = where
        planted = n // 5
        X[:planted] = distance * direction + spread * X[:planted]
        sign[:planted] = -1.0
    y = 2 * sign * (X @ direction) + b + _NOISE * random.normal(size=len(X))
    y = np.sign(y) if classes else y
    return PlantedData(X[:n], y[:n], planted, (X[n:], y[n:]))


def _fit(loss: Any, X: Array, y: Array, strength: float = 1.0, **keys: Any) -> Any:
    import convexlearn as cl

    spec = {"loss": loss, "regularizer": {"type": "l2", "strength": strength}, **keys}
    return cl.solve(spec, X, y)


def _clipped(base: str) -> dict[str, Any]:
    return {"type": "relaxed_clipping", "base": base, "cap": 1 if base == "squared" else 2}


def _alternated(base: str, X: Array, y: Array) -> Any:
    """Drop the rows over the cap and refit, from the plain fit, with no relaxation."""
    kept = np.ones(len(y), bool)
    for _ in range(50):
        model = _fit(base, X[kept], y[kept])
        new = _losses(base, model, X, y) <= _clipped(base)["cap"]
        if (new == kept).all() or len(np.unique(y[new])) < 2:
            break
        kept = new
    return model


def _losses(base: str, model: Any, X: Array, y: Array) -> Array:
    z: Array = model.decision_function(X)
    return (z - y) ** 2 / 2 if base == "squared" else np.maximum(1 - y * z, 0.0)


def _objective(base: str, model: Any, drawn: PlantedData) -> float:
    capped = np.minimum(_losses(base, model, drawn.X, drawn.y), _clipped(base)["cap"])
    return float(capped.sum() + model.coef @ model.coef / 2)


def _errors(classes: bool, b: float = 1.0) -> Table:
    """Return each model's median and worst test error, for each place of the outliers."""
    base, others = ("hinge", ["logistic"]) if classes else ("squared", ["huber", "absolute"])
    fits: dict[str, Callable[[PlantedData], Any]] = {
        f"`{name}`": lambda d, name=name: _fit(name, d.X, d.y)  # type: ignore[misc]
        for name in (base, *others)
    }
    fits["alternation alone"] = lambda d: _alternated(base, d.X, d.y)
    fits["`relaxed_clipping`"] = lambda d: _fit(_clipped(base), d.X, d.y)
    fits["clean rows only"] = lambda d: _fit(base, d.X[d.planted :], d.y[d.planted :])
    table = []
    for place in _PLACES:
        drawn = [draw(place, classes, seed, b=b) for seed in range(SEEDS)]
        row = {"outliers": place}
        models = {name: list(map(fits[name], drawn)) for name in fits}
        for name, fitted in models.items():
            misses = [m.predict(d.test[0]) - d.test[1] for m, d in zip(fitted, drawn, strict=True)]
            errors = [np.mean(r != 0) if classes else np.sqrt(np.mean(r**2)) for r in misses]
            shown = ".1%" if classes else ".2f"
            row[name] = f"{np.median(errors):{shown}} ({max(errors):{shown}})"
        ours, clean = (
            np.array([_objective(base, *pair) for pair in zip(fitted, drawn, strict=True)])
            for fitted in list(models.values())[-2:]
        )
        table.append(row | {"search missed": str(np.count_nonzero(clean < 0.999 * ours))})
    return table


def _bound_fraction(result: Any, bound: float) -> str:
    return f"{bound / result.relaxation.rounded:.0%}"


def _tightness() -> Table:
    """Return how near the relaxation's bounds come to the clipped objective."""
    table = []
    for base in ("squared", "hinge"):
        X, y, *_ = draw("near", base == "hinge", 0)
        for strength in (0.01, 1.0, 10.0, 100.0):
            free, fixed = (
                _fit(_clipped(base), X, y, strength, intercept=has).result for has in (True, False)
            )
            table.append(
                {
                    "base": f"`{base}`",
                    "strength": f"{strength:g}",
                    "no intercept": _bound_fraction(fixed, fixed.relaxation.bound),
                    "intercept, whole range": _bound_fraction(free, free.lower_bound),
                    "intercept, in slices": _bound_fraction(free, free.relaxation.bound),
                }
            )
    return table


def _size_row(base: str, n: int, p: int, kernel: str | None = None) -> dict[str, str]:
    X, y, *_ = draw("near", base != "squared", 0, n, p)
    seconds, result = timed(lambda: _fit(_clipped(base), X, y, kernel=kernel).result)
    return {
        "rows": f"{n:,}",
        "features": f"{p}, `{kernel}` kernel" if kernel else f"{p}",
        "base": f"`{base}`",
        "time": duration(seconds),
        "steps": str(result.iterations),
        "status": f"{result.status} ({result.gap:.0e})",
    }


_SIZES = [(base, 2_000, 10) for base in ("squared", "hinge", "logistic")]
_SIZES += [("squared", 2_000, 100), ("squared", 50_000, 10)]
# On ten features the kernel has full rank, and on two it has not.
_KERNELS = [(2_000, 2), (600, 10)]
_SECTIONS: dict[str, tuple[str, Callable[[], Table]]] = {
    "regression": ("Test RMSE on clean rows: median (worst).", lambda: _errors(False)),
    "classes": ("Test error with even classes: median (worst).", lambda: _errors(True, 0.0)),
    "uneven": ("Test error with 69% in one class: median (worst).", lambda: _errors(True)),
    "tightness": ("The bound as a share of the model's clipped objective.", _tightness),
    "sizes": ("Whole fits.", lambda: [_size_row(*size) for size in _SIZES]),
    "kernel": ("With a kernel.", lambda: [_size_row("squared", *size, "rbf") for size in _KERNELS]),
}


def robust(benchmark: BenchmarkRun) -> Report:
    """Report the errors, bounds and times of relaxed clipping."""
    check_names(benchmark.settings.only, _SECTIONS)
    report = Report(
        f"Relaxed clipping: {_ROWS} rows, {_FEATURES} features and `l2` at strength 1 unless "
        f"stated, over {SEEDS} seeds. Nothing is tuned."
    )
    with warnings.catch_warnings(action="ignore"):
        for name in benchmark.settings.only or _SECTIONS:
            title, table = _SECTIONS[name]
            report.sections[title] = table()
    return report
