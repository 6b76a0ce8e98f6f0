"""Generated wide and sparse data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers_bench.problems.base import Array, Problem
from solvers_bench.problems.datasets import tfidf


def _scaled(score: Array) -> Array:
    """Return the scores with a mean of 1 and a standard deviation of 3."""
    return 1 + 3 * (score - score.mean(axis=0)) / score.std()


@dataclass(frozen=True)
class Correlated(Problem):
    """Standard normal features, of which those j apart have a correlation of `correlation`^j."""

    rows: int = 500
    columns: int = 5000
    correlation: float = 0.6
    relevant: int = 50  # columns, or groups of them
    outputs: int = 0  # 0 for a vector of targets

    def generate(self, seed: int) -> tuple[Array, Array]:
        rng = np.random.default_rng(seed)
        size = self.group_size or 1
        columns_first = rng.standard_normal((self.columns, self.rows))
        columns_first[1:] *= np.sqrt(1 - self.correlation**2)
        for j in range(1, self.columns):
            columns_first[j] += self.correlation * columns_first[j - 1]
        firsts = size * rng.permutation(self.columns // size)[: self.relevant]
        used = (firsts[:, None] + np.arange(size)).ravel()
        truth = rng.standard_normal((len(used), self.outputs) if self.outputs else len(used))
        return columns_first.T, self.targets(_scaled(columns_first[used].T @ truth), rng)


@dataclass(frozen=True)
class Text(Problem):
    """TF-IDF of documents whose words follow Zipf's law, in shuffled columns. The true score uses a
    quarter of the 2,000 commonest."""

    rows: int = 20_000
    columns: int = 50_000
    words: int = 80  # in a document, on average

    def generate(self, seed: int) -> tuple[Any, Array]:
        from scipy import sparse

        rng = np.random.default_rng(seed)
        starts = np.append(0, np.cumsum(1 + rng.poisson(self.words - 1, self.rows)))
        frequency = 1 / np.arange(1, self.columns + 1)
        by_rank = rng.permutation(self.columns)
        drawn = rng.choice(by_rank, starts[-1], p=frequency / frequency.sum())
        shape = self.rows, self.columns
        X = tfidf(sparse.csr_matrix((np.ones(len(drawn)), drawn, starts), shape))
        truth = np.zeros(self.columns)
        used = by_rank[:2000:4]
        truth[used] = rng.standard_normal(len(used))
        return X, self.targets(_scaled(X @ truth), rng)


@dataclass(frozen=True)
class Scattered(Problem):
    """Standard normal entries in a share `density` of the cells. Every feature matters."""

    density: float = 0.01

    def generate(self, seed: int) -> tuple[Any, Array]:
        from scipy import sparse

        rng = np.random.default_rng(seed)
        X = sparse.random(self.rows, self.columns, self.density, "csr", float, rng)
        X.data = rng.standard_normal(X.nnz)
        return X, self.targets(_scaled(X @ rng.standard_normal(self.columns)), rng)
