"""Douglas–Rachford splitting for the k-means relaxation, between Z ≥ 0 and the matrices that have
the eigenvector u and eigenvalues from 0 to 1 with the right sum.

The second projection needs only the leading eigenvectors, which change little from step to step,
so one step of a block eigensolver follows them. The step ρ balances the two sides of the gap.
"""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.families.latent.problem.clustering import KMeans, KMeansPoint
from convexlearn.families.latent.solvers.anderson import Anderson
from convexlearn.solvers.budget import Budget

_MOST_ITERATIONS = 20_000
_BETWEEN_CHECKS = 20
_SPARE = 6


def of_clustering(problem: KMeans, labels: Indices, dual: Array) -> KMeansPoint:
    """Return the point that stands for a clustering."""
    return KMeansPoint(np.sqrt(problem.members(labels)), 0.0, dual)


def repaired(problem: KMeans, factor: Array, dual: Array) -> KMeansPoint:
    """Return a feasible point near factor·factor′.

    One more column lifts the negative entries, a scaling of the rows restores Zu = u, and a
    multiple of uu′ or of the identity restores the trace.
    """
    u = problem.u
    k = problem.count
    lack = np.maximum(-(factor @ factor.T), 0.0)
    lift = np.sqrt(lack.max(axis=1)) + 1e-150
    for _ in range(2):
        lift = np.sqrt(lift * (lack / lift).max(axis=1)) + 1e-150
    factor = np.column_stack([factor, lift])
    for _ in range(200):
        sums = factor @ (u @ factor) / u
        factor /= np.sqrt(np.maximum(sums, 1e-300))[:, None]
        if np.abs(sums - 1).max() < 1e-13:
            break
    trace = float(np.vdot(factor, factor))
    if trace <= k:
        ridge = (k - trace) / max(len(u) - trace, 1e-300)
        return KMeansPoint(factor * np.sqrt(1 - ridge), ridge, dual)
    kept = (k - 1) / (trace - 1)
    return KMeansPoint(np.column_stack([factor * np.sqrt(kept), u * np.sqrt(1 - kept)]), 0.0, dual)


def _on_capped_simplex(values: Array, total: int) -> Array:
    """Return the nearest numbers from 0 to 1 that have this sum."""
    knots = np.sort(np.concatenate([values - 1, values]))
    sums = np.clip(values - knots[:, None], 0, 1).sum(axis=1)
    return np.clip(values - np.interp(-total, -sums, knots), 0, 1)


def _leading(problem: KMeans, matrix: Array, basis: Array | None) -> tuple[Array, Array]:
    """Return the eigenvalues across u from the largest down, and their vectors.

    With a small `basis` there are only those near it.
    """
    if basis is None or 6 * basis.shape[1] > len(matrix):
        values, vectors = np.linalg.eigh(problem.across(matrix))
        return values[:0:-1], vectors[:, :0:-1]
    image = matrix @ basis
    known = np.column_stack([problem.u, basis])
    fresh = image
    for _ in range(2):
        fresh = fresh - known @ (known.T @ fresh)
        squares, rotation = np.linalg.eigh(fresh.T @ fresh)
        kept = squares > 1e-12 * squares.max(initial=0.0) + 1e-26
        fresh = fresh @ (rotation[:, kept] / np.sqrt(squares[kept]))
    space = np.hstack([basis, fresh])
    values, rotation = np.linalg.eigh(space.T @ np.hstack([image, matrix @ fresh]))
    return values[::-1], space @ rotation[:, ::-1]


def solutions(
    problem: KMeans, labels: Indices, tolerance: float, budget: Budget, memory_budget: float
) -> Iterator[KMeansPoint]:
    """Yield points from a good clustering, which is the answer where the relaxation is tight."""
    stated = problem
    if stated.pulled_in and stated.value(labels) <= stated.robust_reference:
        problem = stated.pulled_in
    cost = problem.cost
    u = problem.u
    k = problem.count
    rounded = problem.value(labels)
    start = of_clustering(problem, labels, np.zeros(cost.shape))
    if k == 1 or rounded <= 1e-13 * stated.robust_reference:
        yield start
        return
    x = start.matrix()
    rho = rounded
    basis = None
    # A long memory pays only for the last digits.
    wanted = 6 if tolerance > 1e-5 else 20
    anderson = Anderson(x.size, int(min(wanted, memory_budget // (32 * x.size))))
    scaled = cost / rho
    goal = 0.9 * tolerance
    imbalance = 0.0
    for iteration in range(1, _MOST_ITERATIONS + 1):
        reflected = np.abs(x)
        reflected -= scaled
        values, vectors = _leading(problem, reflected, basis)
        eigenvalues = _on_capped_simplex(values, k - 1)
        rank = np.count_nonzero(eigenvalues)
        basis = np.ascontiguousarray(vectors[:, : rank + _SPARE + rank // 4])
        factor = np.column_stack([u, vectors[:, :rank] * np.sqrt(eigenvalues[:rank])])
        residual = factor @ factor.T.copy()
        budget.iterations += 1
        if iteration % _BETWEEN_CHECKS == 0 or budget.spent or iteration == _MOST_ITERATIONS:
            dual = rho * np.maximum(-x, 0.0)
            point = repaired(problem, factor, dual)
            gain = dual - cost
            upper = float(np.vdot(point.factor, cost @ point.factor))
            lower = -float(u @ gain @ u + _leading(problem, gain, basis)[0][: k - 1].sum())
            least = min(upper, rounded)
            gap = (least - lower) / max(least, 1e-6 * stated.robust_reference)
            budget.report(gap, 0)
            if gap <= goal or budget.spent or iteration == _MOST_ITERATIONS:
                yield point if upper < rounded else start._replace(dual=dual)
                goal = 0.7 * max(gap, 0.1 * goal)
                basis = None
            # The Lagrangian is nearer to the optimum than either side.
            middle = -float(np.vdot(gain, residual))
            sides = abs(upper - middle) + 1e-300, abs(middle - lower) + 1e-300
            imbalance += float(np.log(sides[0] / sides[1]))
            if iteration % (2 * _BETWEEN_CHECKS) == 0:
                change = np.exp(np.clip(imbalance / 4, -1, 1))
                imbalance = 0.0
                if not 0.6 < change < 1.7:
                    rho *= float(change)
                    x = np.maximum(x, 0.0) - dual / rho
                    scaled = cost / rho
                    anderson.forget()
                    continue
        residual -= np.maximum(x, 0.0)
        x = anderson.after(x, residual)
