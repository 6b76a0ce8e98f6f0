"""The constraints on the coefficients as rows of numbers, and the box that they imply."""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.features.operators import Dense, Operator, Selection
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.terms import ORDERING, Problem, Term, memoised

# Each round of propagation carries a bound through one more constraint.
_PROPAGATION_ROUNDS = 3


class Nonzeros(NamedTuple):
    """The nonzero entries of an operator."""

    rows: Indices
    columns: Indices
    values: Array


class Box(NamedTuple):
    """The least and the greatest value of each coefficient."""

    lower: Array
    upper: Array

    @property
    def radius(self) -> Array:
        """The largest absolute value of each coefficient."""
        return np.maximum(np.abs(self.lower), np.abs(self.upper))


def nonzeros_of(operator: Operator) -> Nonzeros:
    """Return the nonzero entries of an operator, with their places."""
    if isinstance(operator, Selection):
        return Nonzeros(np.arange(operator.shape[0]), operator.columns, operator.scale)
    if isinstance(operator, Dense):
        rows, columns = np.nonzero(operator.matrix)
        return Nonzeros(rows, columns, operator.matrix[rows, columns])
    matrix = operator.to_sparse().tocoo()
    kept = matrix.data != 0
    return Nonzeros(matrix.row[kept], matrix.col[kept], matrix.data[kept])


def least_entries(operator: Operator) -> Array:
    """Return the least absolute value among each row's nonzero entries."""
    rows, _, values = nonzeros_of(operator)
    least = np.full(operator.shape[0], np.inf)
    np.minimum.at(least, rows, np.abs(values))
    return least


def linear_constraints(problem: Problem) -> list[Term]:
    """Return the terms that are equations or inequalities on sums of coefficients."""
    return [
        term
        for term in problem.penalties
        if isinstance(term.function, Piecewise)
        and term.function.is_constraint
        and not term.is_bound
        and term.origin != ORDERING
    ]


def interval_of(term: Term) -> tuple[Array, Array]:
    """Return the least and the greatest value that a linear constraint allows each of its rows."""
    assert isinstance(term.function, Piecewise)
    least, most = term.function.interval(term.operator.shape[0])
    return least - term.shift, most - term.shift


def stated_box(terms: tuple[Term, ...], width: int) -> Box:
    """Return the box that the bounds among these terms describe."""
    box = Box(np.full(width, -np.inf), np.full(width, np.inf))
    for term in terms:
        if term.is_bound:
            assert isinstance(term.operator, Selection)
            least, most = interval_of(term)
            np.maximum.at(box.lower, term.operator.columns, least / term.operator.scale)
            np.minimum.at(box.upper, term.operator.columns, most / term.operator.scale)
    return box


@memoised
def implied_box(problem: Problem) -> Box:
    """Return a box around the feasible set, up to rounding.

    It tells about how large coefficients can get. No bound is computed from its sides.
    """
    box = stated_box(problem.penalties, problem.width)
    for term in problem.penalties:
        is_ball = isinstance(term.function, OfNorm) and term.function.is_constraint
        if is_ball and isinstance(term.operator, Selection):
            np.maximum.at(box.lower, term.operator.columns, -term.size / term.operator.scale)
            np.minimum.at(box.upper, term.operator.columns, term.size / term.operator.scale)
    for term in linear_constraints(problem) * _PROPAGATION_ROUNDS:
        nonzeros = nonzeros_of(term.operator)
        least, most = interval_of(term)
        _tighten(box, nonzeros, most)
        _tighten(box, nonzeros._replace(values=-nonzeros.values), -least)
    return box


def _tighten(box: Box, nonzeros: Nonzeros, most: Array) -> None:
    """Narrow the box by Aw ≤ most: each summand may use what the others leave at their least."""
    rows, columns, values = nonzeros
    least = values * np.where(values > 0, box.lower[columns], box.upper[columns])
    is_unbounded = np.isinf(least)
    least[is_unbounded] = 0.0
    others = np.bincount(rows, least, len(most))[rows] - least
    others[np.bincount(rows, is_unbounded, len(most))[rows] > is_unbounded] = -np.inf
    limits = (most[rows] - others) / values
    np.minimum.at(box.upper, columns[values > 0], limits[values > 0])
    np.maximum.at(box.lower, columns[values < 0], limits[values < 0])
