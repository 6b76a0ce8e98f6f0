"""How large each coefficient can get, in the eyes of the penalties and the constraints.

Scaling a column to unit size assumes that its coefficient moves scores by about one unit. A column
of tiny values under a penalty never gets that far, and scaling it up would make the penalty's rows
enormous. Such a column is scaled only to where its penalty costs as much as the whole objective,
or to where the constraints stop it.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, greatest, least
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.constraint_rows import (
    implied_box,
    interval_of,
    least_entries,
    linear_constraints,
    nonzeros_of,
)
from convexlearn.problem.far_targets import far_limit, pulled_in
from convexlearn.problem.scale import output_references
from convexlearn.problem.terms import Problem, Term

# Smaller factors would gain nothing, and cost a pass over the data.
_LEAST_FACTOR = 8
_MOST_HALVINGS = 100


def initial_scale(problem: Problem) -> Array:
    """Return `further_scale` as the ordinary rows and the smallest output call for it.

    A column that is left too large can still be shrunk for one attempt, but none is ever enlarged.
    """
    if (limit := far_limit(problem)) is not None:
        problem = pulled_in(problem, limit, [0.0] * len(problem.blocks))
    factors = further_scale(problem)
    scales = problem.output_scales
    if scales is None or factors.max() == 1 or not problem.loss.separable:
        return factors
    smallest = int(scales.units.argmin())
    if _LEAST_FACTOR * scales.units[smallest] > problem.score_unit:
        return factors
    reference = float(output_references(problem)[smallest])
    alone = replace(problem, score_unit=float(scales.units[smallest]), objective_unit=reference)
    return np.minimum(factors, further_scale(alone))


def further_scale(problem: Problem, w: Array | None = None) -> Array:
    """Return for each column the power of two by which it should be smaller than it is.

    A point `w` near the solution shows how far the linear constraints let the coefficients go.
    """
    oversize = np.ones(problem.width)
    for term in problem.penalties:
        natural_size = problem.score_unit * term.operator.column_norms
        oversize = np.maximum(oversize, natural_size / affordable(term, problem.objective_unit))
    if any(term.function.is_constraint for term in problem.penalties):
        oversize = np.maximum(oversize, problem.score_unit / _constrained_sizes(problem, w))
    if (design := problem.per_output) is not None:
        oversize = np.tile(oversize.reshape(design.k, -1).min(axis=0), design.k)
    halvings = np.minimum(np.floor(np.log2(oversize)), _MOST_HALVINGS)
    return np.where(oversize < _LEAST_FACTOR, 1.0, np.exp2(halvings))


def _constrained_sizes(problem: Problem, w: Array | None) -> Array:
    """Return how large the constraints let each coefficient get.

    One that they hold near zero gets the size at which it counts as much as the others in its sums.
    """
    in_sums = np.full(problem.width, np.inf)
    for term in linear_constraints(problem):
        rows, columns, values = nonzeros_of(term.operator)
        row_sizes = problem.score_unit * least_entries(term.operator)
        for side in interval_of(term):
            row_sizes = np.maximum(row_sizes, np.where(np.isfinite(side), np.abs(side), 0.0))
        if w is not None:
            np.maximum.at(row_sizes, rows, np.abs(values * w[columns]))
        np.minimum.at(in_sums, columns, row_sizes[rows] / np.abs(values))
    radius = implied_box(problem).radius
    sizes = np.where(radius > 0, radius, in_sums)
    return sizes if w is None else np.minimum(sizes, in_sums)


def affordable(term: Term, objective: float) -> float:
    """Return the size of one entry at which the term costs `objective`, or forbids more."""
    function = term.function.outer if isinstance(term.function, OfNorm) else term.function
    if not isinstance(function, Piecewise):
        return np.inf
    piece = function.pieces[0]
    if piece.hard:
        is_ball = function is not term.function or len(function.pieces) == 2
        return term.size if is_ball else np.inf
    if piece.curved:
        return float(np.sqrt(2 * objective * least(piece.softness)))
    return objective / greatest(piece.upper)
