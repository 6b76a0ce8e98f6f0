"""Codes, clusters and transduction: time and recovery, beside numpy, CVXPY and scikit-learn."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from solvers_bench.harness import machine
from solvers_bench.harness.benchmark_run import BenchmarkRun, UnknownNameError
from solvers_bench.harness.report import Report, duration, ratio
from solvers_bench.harness.stopwatch import timed
from solvers_bench.problems.base import Array

Row = dict[str, str]


def _solve(outputs: Any, loss: str, strength: float | None, *data: Any, turns: int = 1) -> Any:
    import convexlearn as cl

    spec = {"outputs": outputs, "loss": loss}
    if "count" in outputs and loss == "squared":
        # This is the tolerance of SCS, beside which k-means is timed.
        spec["solve"] = {"tolerance": 1e-4}
    if strength is not None:
        spec["regularizer"] = {"type": "trace", "strength": strength}
    return timed(partial(cl.solve, spec, *data), turns)


def _row(
    name: str, ours: tuple[float, Any], outcome: str, peer: str = "", peer_seconds: float = 0
) -> Row:
    seconds, model = ours
    return {
        "problem": name,
        "convexlearn": f"{duration(seconds)}, {model.result.status}",
        "peer": f"{duration(peer_seconds)}, {peer}" if peer else "",
        "theirs / ours": ratio(peer_seconds / seconds) if peer else "",
        "outcome": outcome,
    }


def _low_rank(n: int, p: int, rank: int) -> tuple[Array, np.random.Generator]:
    random = np.random.default_rng(0)
    return random.normal(size=(n, rank)) @ random.normal(size=(rank, p)), random


def _codes() -> Iterator[Row]:
    import cvxpy as cp

    L, random = _low_rank(2000, 300, 10)
    X = L + random.normal(size=L.shape)
    codes = {"type": "codes"}
    ours = _solve(codes, "squared", 100, X, turns=3)
    seconds, (U, s, Vt) = timed(lambda: np.linalg.svd(X - X.mean(axis=0), False), 3)
    error = np.abs(ours[1].reconstruct() - X.mean(axis=0) - U * np.maximum(s - 100, 0) @ Vt).max()
    yield _row("PCA, 2,000 × 300", ours, f"{error:.0e} from thresholding", "numpy's SVD", seconds)
    for n, p, rank in ((80, 40, 2), (500, 100, 5), (1000, 300, 10)):
        L, random = _low_rank(n, p, rank)
        X = L + (random.random(L.shape) < 0.1) * random.normal(0, 20, L.shape)
        ours = _solve(codes, "absolute", n**0.5, X)
        peer = ""
        seconds = 0.0
        if n < 100:
            Z = cp.Variable(X.shape)
            b = cp.Variable((1, p))
            cost = cp.sum(cp.abs(Z + np.ones((n, 1)) @ b - X)) + n**0.5 * cp.normNuc(Z)
            work = partial(cp.Problem(cp.Minimize(cost)).solve, solver="SCS", eps=1e-6)
            peer = "CVXPY with SCS"
            seconds = timed(work)[0]
        error = np.linalg.norm(ours[1].reconstruct() - L) / np.linalg.norm(L)
        name = f"robust PCA, {n:,} × {p}, rank {rank}, 10% gross errors"
        yield _row(name, ours, f"rank {ours[1].rank}, relative error {error:.0e}", peer, seconds)
    L, random = _low_rank(500, 100, 3)
    ours = _solve(codes, "poisson", 50, random.poisson(np.exp(L / 3 + 1)))
    error = np.linalg.norm(np.log(ours[1].reconstruct()) - L / 3 - 1) / np.linalg.norm(L / 3 + 1)
    outcome = f"rank {ours[1].rank}, relative error {error:.2f} in the log rates"
    yield _row("Poisson PCA, 500 × 100, rank 3", ours, outcome)


def _clusters() -> Iterator[Row]:
    import cvxpy as cp
    from sklearn.cluster import KMeans
    from sklearn.datasets import load_digits
    from sklearn.metrics import adjusted_rand_score

    def relaxed(name: str, X: Array, truth: Any, k: int) -> Row:
        ours = _solve({"type": "clusters", "count": k}, "squared", None, X)
        seconds, lloyd = timed(partial(KMeans(k, n_init=10, random_state=0).fit, X))
        peer = "KMeans, no bound"
        bound = ours[1].result.relaxation
        if len(X) <= 100:
            Z = cp.Variable((len(X), len(X)), PSD=True)
            limits = [Z >= 0, cp.sum(Z, axis=1) == 1, cp.trace(Z) == k]
            problem = cp.Problem(cp.Maximize(cp.sum(cp.multiply(X @ X.T, Z))), limits)
            peer = "CVXPY with SCS"
            seconds = timed(partial(problem.solve, "SCS", eps=1e-4))[0]
        outcome = (
            f"within {bound.gap:.2%} of the best, {2 * bound.rounded / lloyd.inertia_:.4f} of "
        )
        outcome += f"KMeans's objective, ARI {adjusted_rand_score(truth, ours[1].labels):.2f}"
        return _row(name, ours, outcome, peer, seconds)

    random = np.random.default_rng(0)
    truth = np.arange(2000) % 4
    X = random.normal(size=(2000, 10))
    digits, digit = load_digits(return_X_y=True)
    yield relaxed("k-means, 100 digits, k = 10", digits[:100], digit[:100], 10)
    yield relaxed("k-means, 1,000 digits, k = 10", digits[:1000], digit[:1000], 10)
    yield relaxed("k-means, 2,000 separated rows, k = 4", X + 10 * np.eye(10)[truth], truth, 4)
    counts = random.poisson(1 + 10 * np.eye(4)[truth].repeat(4, axis=1))
    ours = _solve({"type": "clusters", "count": 4}, "poisson", None, counts)
    outcome = f"ARI {adjusted_rand_score(truth, ours[1].labels):.2f}"
    yield _row("exemplars, 2,000 rows of counts, k = 4", ours, outcome)


def _transduction() -> Iterator[Row]:
    from sklearn.linear_model import LogisticRegression

    L, random = _low_rank(1000, 50, 5)
    truth = 1.0 * (L[:, 0] + L[:, 1] > 0)
    known = np.arange(1000) < 100
    X = np.where(random.random(L.shape) < 0.5, np.nan, L + 0.5 * random.normal(size=L.shape))
    ours = _solve({"transductive": True}, "logistic", 15, X, np.where(known, truth, np.nan))
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    seconds, peer = timed(partial(LogisticRegression().fit, filled[known], truth[known]))
    our_accuracy, their_accuracy = (
        np.mean((y == truth)[~known]) for y in (ours[1].labels, peer.predict(filled))
    )
    name = "transduction, 1,000 × 50, half the cells and 100 labels"
    outcome = f"accuracy {our_accuracy:.3f}, against {their_accuracy:.3f}"
    yield _row(name, ours, outcome, "LogisticRegression on filled means", seconds)


def unsupervised(benchmark: BenchmarkRun | None = None) -> Report:
    """Report the time and the recovery of codes, clusters and transduction."""
    if machine.version("scikit-learn") is None:
        raise UnknownNameError("this suite needs scikit-learn, which is not installed")
    title = "Whole fits, certificate included. ARI is the adjusted Rand index against the truth."
    with warnings.catch_warnings(action="ignore"):
        _solve({"type": "clusters", "count": 2}, "squared", None, np.eye(3))
        return Report(title, [*_codes(), *_clusters(), *_transduction()])
