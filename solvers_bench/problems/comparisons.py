"""Problems whose losses compare rows: survival times, ordered levels and rankings."""

from dataclasses import dataclass

import numpy as np

from solvers_bench.problems.base import Array, Problem, make_spec


def censored_times(score: Array, rng: np.random.Generator) -> Array:
    """Return a column of times with no ties, and one that is 1 for the two thirds with an event."""
    times = rng.exponential(np.exp((score.mean() - score) / score.std()))
    censoring = rng.exponential(2.0, len(score))
    return np.column_stack([np.minimum(times, censoring), times <= censoring])


def five_levels(score: Array, rng: np.random.Generator) -> Array:
    """Return levels from 0 to 4 from the model of proportional odds."""
    latent = score + rng.logistic(size=len(score))
    return np.digitize(latent, np.quantile(latent, [0.1, 0.35, 0.6, 0.85])).astype(float)


def percentiles(score: Array, rng: np.random.Generator) -> Array:
    """Return the percentile of each score plus noise, as a whole number."""
    ranks = np.argsort(np.argsort(score + rng.logistic(size=len(score))))
    return (100 * ranks // len(score)).astype(float)


@dataclass(frozen=True)
class Neighbourly(Problem):
    """Features that are correlated with their neighbours. Up to twenty of them matter."""

    def generate(self, seed: int) -> tuple[Array, Array]:
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((self.rows, self.columns))
        X[:, 1:] += 0.5 * X[:, :-1]
        relevant = rng.choice(self.columns, min(self.columns // 2, 20), replace=False)
        score = X[:, relevant] @ rng.standard_normal(len(relevant))
        return X, self.targets(2 * score / score.std(), rng)


def _cox_path(rows: int, columns: int, fraction: float) -> Problem:
    name = f"cox-path-{rows}x{columns}"
    spec = make_spec("cox", "l1")
    return Neighbourly(
        name,
        spec,
        censored_times,
        rows,
        columns,
        family="EXP",
        strength_fraction=fraction,
        points=100,
    )


def _ordinal(rows: int, columns: int) -> Problem:
    name = f"ordinal-{rows}x{columns}"
    return Neighbourly(name, make_spec("ordinal"), five_levels, rows, columns, family="EXP")


COMPARISONS = (
    _cox_path(3000, 10, 1e-3),
    _cox_path(2000, 200, 1e-2),
    _cox_path(20_000, 100, 1e-3),
    _cox_path(300, 3000, 0.1),
    _cox_path(1000, 5000, 0.1),
    _ordinal(500, 6),
    _ordinal(5000, 20),
    _ordinal(30_000, 10),
)
RANKINGS = tuple(
    Neighbourly(
        f"ranking-{base}",
        make_spec({"type": "pairwise", "base": base}, "l2"),
        percentiles,
        10_000,
        20,
    )
    for base in ("hinge", "squared_hinge")
)
