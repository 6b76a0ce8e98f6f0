"""How many parameters a maximum likelihood fit has, for Akaike's information criterion."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiler.task import Task
from convexlearn.families.linear.family import LinearFamily
from convexlearn.features.operators import Dense, Operator
from convexlearn.problem.distributed_terms import designs
from convexlearn.problem.spaces import LARGEST_FACTOR
from convexlearn.problem.spectrum import gram, is_healthy, row_space

# The rank of up to this many columns is known from the fit's own search for dependent ones.
_FEW_COLUMNS = 64
# An eigenvalue of the columns' correlations below this is rounding error.
_NULL_EIGENVALUE = 1e-11


def parameter_counter(task: Task) -> Callable[[], float]:
    """Return what counts the parameters, or gives NaN. It holds none of the rows.

    As in R, they are the independent columns, any thresholds, and any estimated dispersion or θ.
    """
    if not isinstance(task, LinearFamily):
        return _unknown
    loss = task.spec.loss
    law = None if loss.compares_rows else loss.likelihood()
    has_likelihood = loss.type in ("cox", "ordinal") or (law is not None and law.is_exponential)
    problem = task.problem
    operators = designs(problem.blocks)
    width = operators[0].shape[1]
    if not has_likelihood or width > LARGEST_FACTOR:
        return _unknown
    # One class's scores can be held at zero.
    copies = 1 if task.schema.kind == "single" else task.schema.n_outputs - 1
    others = len(task.estimates)
    if loss.type == "ordinal":
        others += len(task.schema.levels) - 1
    if law is not None and law.has_noise:
        others += 1
    if not loss.compares_rows and width <= _FEW_COLUMNS and not operators[0].has_codes:
        seen = row_space(operators, np.arange(width))
        count = copies * (width if seen is None else len(seen[0])) + others
        return lambda: count
    products = gram(operators, [1.0] * len(operators))
    squares = products.diagonal().copy()
    if loss.compares_rows:
        function: Any = problem.loss
        products = np.subtract(products, _between_components(operators[0], function.components))
    return partial(_count, products, squares, copies, others)


def _unknown() -> float:
    return math.nan


def _count(products: Array, squares: Array, copies: int, others: int) -> float:
    """Return the parameters, given a Gram matrix and the squared lengths of its whole columns."""
    if is_healthy(products, squares):
        return copies * len(products) + others
    scale = 1 / np.sqrt(np.where(squares > 0, squares, 1.0))
    eigenvalues = np.linalg.eigvalsh(products * scale * scale[:, None])
    return copies * int(np.count_nonzero(eigenvalues > _NULL_EIGENVALUE)) + others


def _between_components(design: Operator, components: Indices) -> Array:
    """Return the Gram matrix of the columns' means within each set of rows that are compared.

    A loss that compares rows sees only what is left of the columns without those means.
    """
    if np.all(components == components[0]):
        totals = design.adjoint(np.ones(len(components)))
        return np.outer(totals, totals) / len(components)
    from scipy import sparse

    _, codes, sizes = np.unique(components, return_inverse=True, return_counts=True)
    members = sparse.csr_array((sizes[codes] ** -0.5, (codes, np.arange(len(codes)))))
    if isinstance(design, Dense):
        sums = np.array([members @ column for column in design.matrix.T])
        return sums @ sums.T
    sums = members @ design.to_sparse()
    return (sums.T @ sums).toarray()
