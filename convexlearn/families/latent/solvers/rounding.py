"""From the solutions of the convex problems to clusterings."""

import numpy as np

from convexlearn.arrays import Array, Indices, row_squares
from convexlearn.families.latent.problem.clustering import Exemplars, KMeans
from convexlearn.solvers.budget import Budget

_STARTS = 8
_MOST_STEPS = 300


def best_clustering(
    problem: KMeans, seed: int, budget: Budget, factor: Array | None = None
) -> Indices:
    """Lloyd's method from several k-means++ starts. With a `factor` of Z, these are first clustered
    in its rows, which coincide within each cluster of a tight relaxation."""
    random = np.random.default_rng(seed)
    seen = problem
    found = list[Indices]()
    if factor is not None:
        points = factor / problem.u[:, None]
        halves = row_squares(points) / 2
        apart = np.maximum(halves + halves[:, None] - points @ points.T, 0.0)
        seen = KMeans(apart, problem.weight, problem.count)
    while len(found) < _STARTS and not (found and budget.spent):
        labels = _lloyd(seen, _seeds(seen, random))
        found.append(labels if seen is problem else _lloyd(problem, problem.to_centres(labels)))
    return min(found, key=problem.value)


def _seeds(problem: KMeans, random: np.random.Generator) -> Array:
    """The divergences to rows that lie far apart, each the best of a few draws."""
    d = problem.divergences
    weight = problem.weight
    chosen = []
    nearest = np.full(len(d), d.max())
    for _ in range(problem.count):
        chances = weight * nearest + 1e-300
        drawn = random.choice(len(d), 3, p=chances / chances.sum())
        chosen.append(drawn[np.argmin(np.minimum(d[drawn], nearest) @ weight)])
        nearest = np.minimum(nearest, d[chosen[-1]])
    return d[:, chosen]


def _lloyd(problem: KMeans, apart: Array) -> Indices:
    labels = np.full(len(apart), -1)
    rows = np.arange(len(apart))
    for _ in range(_MOST_STEPS):
        fresh = apart.argmin(axis=1)
        for empty in np.setdiff1d(np.arange(problem.count), fresh):
            has_company = np.bincount(fresh)[fresh] > 1
            fresh[np.argmax(np.where(has_company, apart[rows, fresh], -np.inf))] = empty
        if np.array_equal(fresh, labels):
            break
        apart = problem.to_centres(labels := fresh)
    return labels


def exemplars_of(
    problem: Exemplars, shares: Array, count: int | None, budget: Budget
) -> tuple[Indices, Array]:
    """The exemplars and their clusters' shares. From those in use, clusters are merged while that
    lowers the cost, or down to `count`."""
    d = problem.divergences
    w = problem.weight
    T = problem.temperature
    exemplars = np.flatnonzero(shares)
    least = count or 1
    labels = np.argmin(d[:, exemplars] - T * np.log(shares[exemplars]), axis=1)
    labels = np.unique(labels, return_inverse=True)[1]
    while labels.max() + 1 < least:
        # The row that is served worst leaves, with its twins.
        own = d[np.arange(len(d)), _costs(problem, labels).argmin(axis=1)[labels]]
        row = int(np.argmax(own - problem.nearest))
        leaving = (d == d[row]).all(axis=1) & (labels == labels[row])
        leaving = leaving if leaving.sum() < np.sum(labels == labels[row]) else _one_of_many(labels)
        labels[leaving] = labels.max() + 1
    for _ in range(_MOST_STEPS):
        merged = _merged(problem, labels, count)
        exemplars = _costs(problem, merged).argmin(axis=1)
        sizes = np.bincount(merged, w) / w.sum()
        kept, fresh = np.unique(
            np.argmin(d[:, exemplars] - T * np.log(sizes), axis=1), return_inverse=True
        )
        if np.array_equal(fresh, labels) or len(kept) < least or budget.spent:
            break
        labels = fresh
    return exemplars, sizes


def _one_of_many(labels: Indices) -> np.ndarray:
    return np.arange(len(labels)) == np.argmax(np.bincount(labels)[labels] > 1)


def _costs(problem: Exemplars, labels: Indices) -> Array:
    """That of each cluster, with each row as its exemplar."""
    from scipy import sparse

    members = sparse.csr_array((problem.weight, (labels, np.arange(len(labels)))))
    return members @ problem.divergences


def _merged(problem: Exemplars, labels: Indices, count: int | None) -> Indices:
    """A pair is judged by the better of its two exemplars, and its few best by every row."""
    costs = _costs(problem, labels)
    sizes = np.bincount(labels, problem.weight)
    alive = np.arange(len(sizes))
    labels = labels.copy()
    T = problem.temperature
    exemplars = costs.argmin(axis=1)
    while len(alive) > (count or 1):
        between = costs[np.ix_(alive, exemplars[alive])]
        own = sizes[alive]
        both = own + own[:, None]
        gains = own * np.log(own)
        saved = T * (both * np.log(both) - gains - gains[:, None])
        change = between - between.diagonal()[:, None] - saved
        np.fill_diagonal(change, np.inf)
        partner = change.argmin(axis=1)
        some = np.argsort(change.min(axis=1))[:20]
        a = alive[some]
        b = alive[partner[some]]
        exact = (costs[a] + costs[b]).min(axis=1) - costs[a, exemplars[a]] - costs[b, exemplars[b]]
        exact -= saved[some, partner[some]]
        if exact.min() >= 0 and count is None:
            break
        # Where clusters are many, all the good pairs that share none go at once.
        touched = set[int]()
        left = len(alive)
        for j in np.argsort(exact)[: max(1, (left - (count or 1)) // 20)]:
            if not touched & {a[j], b[j]} and (exact[j] < 0 or count):
                touched |= {a[j], b[j]}
                costs[b[j]] += costs[a[j]]
                sizes[b[j]] += sizes[a[j]]
                exemplars[b[j]], labels[labels == a[j]] = costs[b[j]].argmin(), b[j]
                alive = alive[alive != a[j]]
    return np.unique(labels, return_inverse=True)[1]
