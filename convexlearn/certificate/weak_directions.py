"""What the rounding of a dual may hide where columns are nearly dependent.

With ρ = Σ Aⱼ'αⱼ, the optimum w* is at least the dual's value plus ρ'w*. Along a direction that the
data hardly see, w* may be so large that this counts although ρ is only rounding error.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, total
from convexlearn.features.operators import Operator, Selection
from convexlearn.problem import spectrum
from convexlearn.problem.balance import affordable
from convexlearn.problem.constraint_rows import implied_box
from convexlearn.problem.distributed_terms import designs
from convexlearn.problem.normal import LARGEST_FACTOR
from convexlearn.problem.terms import Problem
from convexlearn.remote import each_summed

# Rounding cannot hide much on a coefficient that is held within this many natural sizes.
_HELD = 1e5
# A direction counts as zero only if all the real ones stand this far above their rounding.
# Otherwise it is just the next in a series, as among the powers of a year.
_CLEAR_GAP = 1e4
# Up to this many numbers, all the columns of a sparse design are examined.
_MOST_DENSIFIED = 2_000_000
# A column is named if it has this fraction of the largest entry of the direction that hides most.
_INVOLVED = 1e-2


# The error of a computed sum is about this fraction of its summands' sizes.
SUM_ERROR = float(np.finfo(float).eps) / 4


class WeakDirections(NamedTuple):
    """Unit vectors on some of the problem's columns, as rows."""

    columns: Indices
    vectors: Array
    # How far the optimum may lie along each, from any point with a comparable objective.
    reaches: Array
    # Those that count as zero.
    null: Array


def weak_directions(problem: Problem) -> list[WeakDirections]:
    """Return the weak directions of each output. There are none on well-conditioned data."""
    operators = designs(problem.blocks)
    n = sum(operator.shape[0] for operator in operators)
    p = operators[0].shape[1]
    reaches = _own_reaches(problem)[:p]
    columns = np.flatnonzero(reaches > _HELD * problem.score_unit)
    if len(columns) > 1 and operators[0].n_stored < operators[0].shape[0] * p:
        columns = _worth_examining(operators, columns, n)
    if len(columns) < 2 or min(len(columns), n) > LARGEST_FACTOR:
        return []
    design = problem.per_output
    if design is None or design.shares_rows:
        by_design = [(range(problem.width // p), operators)]
    else:
        by_design = [(range(c, c + 1), [rows]) for c, _, rows in design.by_output()]
    found = []
    for outputs, rows in by_design:
        if (weak := _of_design(problem, rows, columns, reaches[columns])) is not None:
            found += [weak._replace(columns=columns + output * p) for output in outputs]
    return found


def _own_reaches(problem: Problem) -> Array:
    """Return how large each coefficient can get under its own penalties and the constraints."""
    reaches = np.full(problem.width, np.inf)
    for term in problem.penalties:
        if term.function.is_constraint:
            reaches = np.minimum(reaches, implied_box(problem).radius)
        elif isinstance(term.operator, Selection):
            own = affordable(term, problem.objective_unit) / term.operator.scale
            reaches[term.operator.places] = np.minimum(reaches[term.operator.places], own)
    return reaches


def _worth_examining(operators: list[Operator], columns: Indices, n: int) -> Indices:
    """Of a large sparse design, return the columns that are mostly filled. Indicators and counts
    depend on each other exactly or not at all."""
    if n * len(columns) <= _MOST_DENSIFIED:
        return columns
    counts = total(each_summed(_count_nonzeros, operators))
    return columns[2 * counts[columns] > n]


def _count_nonzeros(operator: Operator) -> Array:
    return np.bincount(operator.to_sparse().indices, minlength=operator.shape[1]).astype(float)


def _of_design(
    problem: Problem, rows: list[Operator], columns: Indices, own_reaches: Array
) -> WeakDirections | None:
    if (found := spectrum.singular_directions(rows, columns)) is None:
        return None
    length = problem.score_unit * np.sqrt(sum(operator.shape[0] for operator in rows))
    is_null = found.values <= found.rounding
    real = found.vectors[~is_null]
    values = found.values[~is_null] / length
    reaches = 1 / np.hypot(values, _stiffness(problem, columns, own_reaches, real))
    if np.any(length / reaches < _CLEAR_GAP * found.rounding[~is_null]):
        with np.errstate(divide="ignore"):
            beyond = 1 / _stiffness(problem, columns, own_reaches, found.vectors[is_null])
        return WeakDirections(columns, found.vectors, np.append(reaches, beyond), real[:0])
    return WeakDirections(columns, real, reaches, found.vectors[is_null])


def _stiffness(problem: Problem, columns: Indices, own_reaches: Array, vectors: Array) -> Array:
    """Return for each direction the inverse of the step that the penalties can afford."""
    stiffness = np.linalg.norm(vectors / own_reaches, axis=1)
    for term in problem.penalties:
        size = affordable(term, problem.objective_unit)
        if np.isfinite(size) and not isinstance(term.operator, Selection):
            changes = term.operator.take(np.arange(term.operator.shape[0]), columns) @ vectors.T
            stiffness = np.maximum(stiffness, np.abs(changes).max(axis=0) / size)
    return stiffness


class HiddenGain(NamedTuple):
    by_output: Entrywise
    # The part that is due to the arithmetic alone, and so would remain with any dual.
    unavoidable: float
    # The columns of the direction that hides most.
    columns: Indices


NOTHING_HIDDEN = HiddenGain(0.0, 0.0, np.zeros(0, np.intp))


def hidden_gain(problem: Problem, weak: list[WeakDirections], duals: list[Array]) -> HiddenGain:
    """Return how far the optimum may lie below the value of these duals."""
    residual = problem.adjoint(duals)
    sizes = problem.summands(duals)
    design = problem.per_output
    by_output = np.zeros(1 if design is None else design.k)
    unavoidable = 0.0
    columns = NOTHING_HIDDEN.columns
    for each in weak:
        errors = SUM_ERROR * (np.abs(each.vectors) @ sizes[each.columns])
        if not errors.any():
            continue
        reaches = np.where(errors > 0, each.reaches, 0.0)
        output = each.columns[0] * len(by_output) // problem.width
        by_output[output] = reaches @ (np.abs(each.vectors @ residual[each.columns]) + errors)
        if reaches @ errors > unavoidable:
            unavoidable = float(reaches @ errors)
            worst = np.abs(each.vectors[np.argmax(reaches * errors)])
            columns = each.columns[worst >= _INVOLVED * worst.max()]
    return HiddenGain(by_output, unavoidable, columns)
