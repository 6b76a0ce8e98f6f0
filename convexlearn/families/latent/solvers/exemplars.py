"""The mixing weights of the exemplars: an interior-point method on a working set of them.

With s = w/Σw, the least of Σq − Σ sᵢ·log (Lq)ᵢ over q ≥ 0 has Σq = 1.
"""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array
from convexlearn.families.latent.problem.clustering import Exemplars
from convexlearn.solvers.budget import Budget

_FIRST = 100
_MOST_ROUNDS = 60


def solutions(problem: Exemplars, budget: Budget, seed: int) -> Iterator[Array]:
    """Yield the mixing weights on each working set, until no other row would gain by entering."""
    L = problem.similarity
    s = problem.weight / problem.weight.sum()
    chosen = np.random.default_rng(seed).permutation(len(s))[:_FIRST]
    chosen = np.union1d(chosen, L[L[:, chosen].max(axis=1) < 1e-4].argmax(axis=1))
    for _ in range(_MOST_ROUNDS):
        mixing_weights = np.zeros(len(s))
        mixing_weights[chosen] = _on_columns(L[:, chosen], s, budget)
        mixing_weights = mixing_weights / mixing_weights.sum()
        yield mixing_weights
        gains = (s / (L @ mixing_weights)) @ L
        entering = np.setdiff1d(np.flatnonzero(gains > 1 + 1e-12), chosen)
        if not len(entering):
            return
        entering = entering[
            np.argsort(-gains[entering])[: max(_FIRST, np.count_nonzero(mixing_weights))]
        ]
        chosen = np.union1d(chosen[gains[chosen] > 0.99], entering)


def _on_columns(L: Array, s: Array, budget: Budget) -> Array:
    """Return the best mixing weights of these exemplars alone."""
    q = np.full(L.shape[1], 1 / L.shape[1])
    slack = np.ones(L.shape[1])
    for _ in range(20):
        q = (q * ((s / (L @ q)) @ L) + 0.1 / len(q)) / 1.1
    length = 0.0
    for _ in range(200):
        mixture = L @ q
        gradient = 1 - (s / mixture) @ L
        mu = float(q @ slack) / len(q)
        if budget.spent or (mu * len(q) < 1e-13 and np.abs(gradient - slack).max() < 1e-11):
            break
        mu = max(mu * (0.03 if length > 0.9 else 0.3), 1e-14 / len(q))
        rows = L * (np.sqrt(s) / mixture)[:, None]
        hessian = rows.T @ rows
        hessian.flat[:: len(q) + 1] += slack / q + 1e-14 * hessian.diagonal()
        step = np.linalg.solve(hessian, mu / q - gradient)
        slack_step = (mu - slack * step) / q - slack
        # The mixture is under a logarithm, whose parabola holds only so far.
        falls = -np.min(step / q) / 0.995, -np.min(L @ step / mixture) / 0.7
        length = 1 / float(max(*falls, 1.0))
        q = q + length * step
        slack = slack + slack_step / max(-np.min(slack_step / slack) / 0.995, 1.0)
        budget.iterations += 1
    return q if budget.spent else q * (q > 1e-3 * slack * s.min())
