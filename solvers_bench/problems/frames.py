"""Generated pandas frames of categories and numbers, and the matrices that they stand for."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from solvers_bench.problems.base import Array, Problem
from solvers_bench.problems.datasets import MissingDataError


@dataclass(frozen=True)
class Frame(Problem):
    """A category for each count of `levels`, and then `columns` standard normal numbers.

    The k-th level's frequency goes with 1/√k. Every second level and number has no effect.
    """

    levels: tuple[int, ...] = ()

    def generate(self, seed: int) -> tuple[Any, Array]:
        if find_spec("pandas") is None:
            raise MissingDataError("needs pandas")
        import pandas as pd

        rng = np.random.default_rng(seed)
        columns = {}
        score = np.zeros(self.rows)
        for j, n_levels in enumerate(self.levels):
            frequency = 1 / np.sqrt(1 + np.arange(n_levels))
            codes = rng.choice(n_levels, self.rows, p=frequency / frequency.sum())
            # The names sort as the codes do, so every method has the levels in one order.
            names = [f"level{k:07}" for k in range(n_levels)]
            category = pd.Categorical.from_codes(codes, names)
            columns[f"category{j}"] = category.remove_unused_categories()
            effects = rng.standard_normal(n_levels)
            effects[1::2] = 0
            score += effects[codes]
        for j in range(self.columns):
            columns[f"number{j}"] = rng.standard_normal(self.rows)
            if j % 2 == 0:
                score += rng.standard_normal() * columns[f"number{j}"]
        return pd.DataFrame(columns), self.targets(2 * (score - score.mean()) / score.std(), rng)


def column_arrays(frame: Any) -> list[Any]:
    """Return each column's numbers, or for a category its codes."""
    columns = (frame[name] for name in frame)
    return [(each.cat.codes if each.dtype == "category" else each).to_numpy() for each in columns]


def widths(frame: Any) -> list[int]:
    """Return how many features each column stands for."""
    return [len(dtype.categories) if dtype == "category" else 1 for dtype in frame.dtypes]


def first_levels(frame: Any) -> list[int]:
    """Return the position among the features of each category's first level."""
    firsts = np.cumsum([0, *widths(frame)])
    return [int(firsts[j]) for j, dtype in enumerate(frame.dtypes) if dtype == "category"]


def with_first_levels(frame: Any, coef: Array) -> Array:
    """Return the coefficients of all features, if a fit with no penalty left first levels out."""
    if len(coef) == sum(widths(frame)):
        return coef
    places = first_levels(frame)
    return np.insert(coef, places - np.arange(len(places)), 0.0)


def one_hot(frame: Any) -> Any:
    """Return the sparse matrix that has a column for each level and each number, in their order."""
    from scipy import sparse

    n, n_columns = frame.shape
    firsts = np.cumsum([0, *widths(frame)], dtype=np.int32)
    indices = np.tile(firsts[:-1], (n, 1))
    values = np.ones((n, n_columns))
    for j, array in enumerate(column_arrays(frame)):
        if frame.dtypes.iloc[j] == "category":
            indices[:, j] += array
        else:
            values[:, j] = array
    starts = n_columns * np.arange(n + 1)
    return sparse.csr_matrix((values.ravel(), indices.ravel(), starts), (n, firsts[-1]))
