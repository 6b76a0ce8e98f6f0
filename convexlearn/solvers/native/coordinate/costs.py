"""What the ways to minimise a quadratic model cost, in visits to an entry of a dense matrix."""

import math

import numpy as np

from convexlearn.arrays import Array
from convexlearn.problem.groupwise import Groupwise
from convexlearn.solvers.native.coordinate.working_columns import WorkingColumns

WIDEST_GRAM = 4000
# Setting up a model and stepping along its answer take as long as this many visits.
MODEL_COST = 1e6


def sweep_cost(columns: WorkingColumns, by_gram: bool) -> float:
    """Return the cost of one sweep for one output."""
    m = len(columns.features)
    return 60 * m + (m * m if by_gram else columns.n_stored * (1.7 if columns.is_dense else 6))


def gram_cost(columns: WorkingColumns) -> float:
    """Return the cost of forming the Gram matrix."""
    products = columns.n_stored**2 / columns.n_rows
    if columns.is_dense:
        return products / 12
    if columns.designs[0].has_codes:
        return 0.8 * products + 20 * len(columns.features) ** 2
    return 3 * products + 60 * columns.n_stored + 20 * len(columns.features) ** 2


def newton_cost(penalty: Groupwise, X: Array) -> float:
    """Return the cost of a Newton step on the face. Only groups tie the outputs together."""
    sizes = np.count_nonzero(X.reshape(1, -1) if penalty.has_groups else X, axis=1)
    if sizes.max() > WIDEST_GRAM:
        return math.inf
    return float(np.sum(sizes**3 / 40 + 12 * sizes**2 + 1e6))


def cost_by_gram(columns: WorkingColumns, penalty: Groupwise, X: Array) -> float:
    """Return the cost of leaving sweeps on the columns for Newton steps on their Gram matrix."""
    if len(columns.features) > WIDEST_GRAM:
        return math.inf
    return gram_cost(columns) + 3 * newton_cost(penalty, X)
