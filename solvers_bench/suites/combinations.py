"""Combinations of losses, regularizers and constraints, each beside its plain neighbour."""

import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from solvers_bench.harness.benchmark_run import BenchmarkRun, check_names
from solvers_bench.harness.report import Report, duration, ratio
from solvers_bench.problems.base import Array, Spec, make_spec

_TURNS = 3
_WIDTH = 5000


def _correlated(rows: int, columns: int) -> tuple[Array, Array]:
    """Return Gaussian columns plus half their left neighbour, and a target that 20 explain."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    X[:, 1:] += X[:, :-1] / 2
    truth = np.zeros(columns)
    truth[rng.choice(columns, 20, replace=False)] = rng.standard_normal(20)
    return X, X @ truth + rng.standard_t(3, rows)


def _scattered(rows: int, columns: int) -> tuple[Any, Array]:
    """Return 0.2% uniform entries, and a target that a tenth of the columns explain."""
    from scipy import sparse

    rng = np.random.default_rng(0)
    X = sparse.random_array((rows, columns), density=0.002, format="csr", rng=rng)
    truth = rng.standard_normal(columns) * (rng.random(columns) < 0.1)
    return X, X @ truth + rng.standard_t(3, rows)


_DATA: dict[str, tuple[Callable[[int, int], tuple[Any, Array]], int, int]] = {
    "wide": (_correlated, 500, _WIDTH),
    "tall": (_correlated, 50_000, 100),
    "sparse": (_scattered, 20_000, 20_000),
}


class Combination(NamedTuple):
    """A spec, and the plain one whose time it is measured in."""

    # Its first word names the data.
    name: str
    spec: Spec
    neighbour: Spec


def _summing_to_zero(spec: Spec, count: int) -> Spec:
    terms = {f"x{j}": 1 for j in range(count)}
    return spec | {"constraints": {"type": "linear", "terms": terms, "equals": 0}}


def _in_ball(loss: str, norm: str, radius: float) -> Spec:
    return make_spec(loss, constraints={"type": "norm_ball", "norm": norm, "radius": radius})


def _fused(loss: str, strength: float) -> Spec:
    penalties = [{"type": name, "strength": strength} for name in ("l1", "total_variation")]
    return make_spec(loss, regularizer=penalties)


def _in_tens(loss: str, strength: float, width: int, stride: int) -> Spec:
    """Return the group lasso on runs of ten columns, of which one starts at every `stride`."""
    names = [f"x{j}" for j in range(width)]
    groups = [names[first : first + 10] for first in range(0, width, stride)]
    penalty = {"type": "group_l2", "strength": strength, "groups": groups}
    return make_spec(loss, regularizer=penalty)


def _combinations() -> list[Combination]:
    lasso = make_spec("squared", "l1", 60)
    logistic = make_spec("logistic", "l1", 15)
    median = make_spec("absolute")
    sparse_median = make_spec("absolute", "l1", 30)
    svm = make_spec("hinge", "l2")
    return [
        Combination("wide-lasso-zero-sum", _summing_to_zero(lasso, _WIDTH), lasso),
        Combination("wide-logistic-zero-sum", _summing_to_zero(logistic, _WIDTH), logistic),
        Combination("wide-simplex", make_spec("squared", constraints="simplex"), lasso),
        Combination("wide-l1-ball", _in_ball("squared", "l1", 10), lasso),
        Combination("wide-fused-lasso", _fused("squared", 30), lasso),
        Combination("wide-fused-logistic", _fused("logistic", 5), logistic),
        Combination("wide-overlapping-groups", _in_tens("squared", 80, _WIDTH, 7), lasso),
        Combination("wide-hinge-groups", _in_tens("hinge", 30, _WIDTH, 10), sparse_median),
        Combination("tall-median-groups", _in_tens("absolute", 300, 100, 10), median),
        Combination("tall-hinge-l2-ball", _in_ball("hinge", "l2", 2), median),
        Combination("sparse-svm-zero-sum", _summing_to_zero(svm, 500), svm),
        Combination("sparse-hinge-l1", make_spec("hinge", "l1", 2), svm),
        Combination("sparse-median-l1", make_spec("absolute", "l1", 1.5), svm),
    ]


def _timed_fit(X: Any, y: Array, time_limit: float, spec: Spec) -> tuple[float, str, str]:
    """Return the seconds that one fit takes, its status and its route."""
    import convexlearn as cl

    is_classifier = spec["loss"]["type"] in ("hinge", "logistic")
    target = y > np.median(y) if is_classifier else y
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        result = cl.solve(spec | {"solve": {"time_limit": time_limit}}, X, target).result
    return time.perf_counter() - start, result.status, result.solver


def _row(combination: Combination, rows: int | None, time_limit: float) -> dict[str, str]:
    """Time a combination and its neighbour in turns, after one fit of each to warm up."""
    generate, usual_rows, columns = _DATA[combination.name.split("-")[0]]
    fit = partial(_timed_fit, *generate(rows or usual_rows, columns), time_limit)
    _, status, route = fit(combination.spec)
    row = {"problem": combination.name, "route": route, "status": status}
    if status != "optimal":
        return row
    fit(combination.neighbour)
    turns = [(fit(combination.spec)[0], fit(combination.neighbour)[0]) for _ in range(_TURNS)]
    seconds, neighbours = map(statistics.median, zip(*turns, strict=True))
    return row | {
        "time": duration(seconds),
        "neighbour": duration(neighbours),
        "ratio": ratio(seconds / neighbours),
    }


def combinations(benchmark: BenchmarkRun) -> Report:
    """Compare combinations of terms with the plain problems that they are made from."""
    settings = benchmark.settings
    listed = _combinations()
    check_names(settings.only, dict.fromkeys(each.name for each in listed))
    report = Report("Warm time to a certificate, beside the nearest problem on a fixed menu.")
    for each in listed:
        if not settings.only or each.name in settings.only:
            report.table.append(_row(each, settings.rows, settings.limits.seconds))
    return report
