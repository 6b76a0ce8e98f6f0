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
    """Return the best result of Lloyd's method from several k-means++ starts.

    With a `factor` of Z, the starts are first clustered in its rows, which coincide within each
    cluster of a tight relaxation.
    """
    random = np.random.default_rng(seed)
    embedded = problem
    clusterings = list[Indices]()
    if factor is not None:
        points = factor / problem.u[:, None]
        halves = row_squares(points) / 2
        divergences = np.maximum(halves + halves[:, None] - points @ points.T, 0.0)
        embedded = KMeans(divergences, problem.weight, problem.count)
    while len(clusterings) < _STARTS and not (clusterings and budget.spent):
        labels = _lloyd(embedded, _seeds(embedded, random))
        clusterings.append(
            labels if embedded is problem else _lloyd(problem, problem.to_centres(labels))
        )
    return min(clusterings, key=problem.value)


def _seeds(problem: KMeans, random: np.random.Generator) -> Array:
    """Return the divergences to rows that lie far apart, each the best of a few draws."""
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


def _lloyd(problem: KMeans, to_centres: Array) -> Indices:
    """Return the labels at which Lloyd's method stops, from the divergences to some centres."""
    labels = np.full(len(to_centres), -1)
    rows = np.arange(len(to_centres))
    for _ in range(_MOST_STEPS):
        nearest = to_centres.argmin(axis=1)
        for empty in np.setdiff1d(np.arange(problem.count), nearest):
            has_company = np.bincount(nearest)[nearest] > 1
            nearest[np.argmax(np.where(has_company, to_centres[rows, nearest], -np.inf))] = empty
        if np.array_equal(nearest, labels):
            break
        labels = nearest
        to_centres = problem.to_centres(labels)
    return labels


def exemplars_of(
    problem: Exemplars, mixing_weights: Array, count: int | None, budget: Budget
) -> tuple[Indices, Array]:
    """Return the exemplars, and their clusters' fractions of the weight.

    From the exemplars in use, clusters are merged while that lowers the cost, or down to `count`.
    """
    d = problem.divergences
    w = problem.weight
    T = problem.temperature
    exemplars = np.flatnonzero(mixing_weights)
    least = count or 1
    labels = np.argmin(d[:, exemplars] - T * np.log(mixing_weights[exemplars]), axis=1)
    labels = np.unique(labels, return_inverse=True)[1]
    while labels.max() + 1 < least:
        # The row that is served worst leaves, with its twins.
        to_exemplar = d[np.arange(len(d)), _costs(problem, labels).argmin(axis=1)[labels]]
        row = int(np.argmax(to_exemplar - problem.nearest))
        leaving = (d == d[row]).all(axis=1) & (labels == labels[row])
        leaving = leaving if leaving.sum() < np.sum(labels == labels[row]) else _one_of_many(labels)
        labels[leaving] = labels.max() + 1
    for _ in range(_MOST_STEPS):
        merged = _merged(problem, labels, count)
        exemplars = _costs(problem, merged).argmin(axis=1)
        sizes = np.bincount(merged, w) / w.sum()
        kept, new_labels = np.unique(
            np.argmin(d[:, exemplars] - T * np.log(sizes), axis=1), return_inverse=True
        )
        if np.array_equal(new_labels, labels) or len(kept) < least or budget.spent:
            break
        labels = new_labels
    return exemplars, sizes


def _one_of_many(labels: Indices) -> np.ndarray:
    """Return a mask of the first row that is not alone in its cluster."""
    return np.arange(len(labels)) == np.argmax(np.bincount(labels)[labels] > 1)


def _costs(problem: Exemplars, labels: Indices) -> Array:
    """Return the cost of each cluster, with each row as its exemplar."""
    from scipy import sparse

    members = sparse.csr_array((problem.weight, (labels, np.arange(len(labels)))))
    return members @ problem.divergences


def _merged(problem: Exemplars, labels: Indices, count: int | None) -> Indices:
    """Return the labels after merging clusters while that pays, or down to `count`.

    A pair is judged by the better of its two exemplars, and the best few pairs by every row.
    """
    costs = _costs(problem, labels)
    sizes = np.bincount(labels, problem.weight)
    alive = np.arange(len(sizes))
    labels = labels.copy()
    T = problem.temperature
    exemplars = costs.argmin(axis=1)
    while len(alive) > (count or 1):
        between = costs[np.ix_(alive, exemplars[alive])]
        alive_sizes = sizes[alive]
        both = alive_sizes + alive_sizes[:, None]
        gains = alive_sizes * np.log(alive_sizes)
        saved = T * (both * np.log(both) - gains - gains[:, None])
        change = between - between.diagonal()[:, None] - saved
        np.fill_diagonal(change, np.inf)
        partner = change.argmin(axis=1)
        candidates = np.argsort(change.min(axis=1))[:20]
        a = alive[candidates]
        b = alive[partner[candidates]]
        exact = (costs[a] + costs[b]).min(axis=1) - costs[a, exemplars[a]] - costs[b, exemplars[b]]
        exact -= saved[candidates, partner[candidates]]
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
                exemplars[b[j]] = costs[b[j]].argmin()
                labels[labels == a[j]] = b[j]
                alive = alive[alive != a[j]]
    return np.unique(labels, return_inverse=True)[1]
