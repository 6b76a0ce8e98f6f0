"""The directions in which coefficients can move very far while the objective hardly changes.

With ρ = Σ Aⱼ'αⱼ, the optimum w* is at least the dual's value plus ρ'w*. A dual is feasible only to
rounding, and along a direction that the data hardly see, w* may be so large that this rounding
hides a large gain. A direction that the data see no more than their own rounding does counts as
zero.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, total
from convexlearn.features.operators import Operator, Selection, Sparse
from convexlearn.problem import spectrum
from convexlearn.problem.balance import affordable
from convexlearn.problem.constraint_rows import implied_box
from convexlearn.problem.distributed_terms import designs
from convexlearn.problem.spaces import LARGEST_FACTOR
from convexlearn.problem.terms import Problem
from convexlearn.remote import each_summed

# Rounding cannot hide much on a coefficient that is held within this many natural sizes.
_HELD = 1e5
# A direction counts as zero only if all the real ones stand this far above their rounding.
# Otherwise it is just the next in a series, as among the powers of a year.
_CLEAR_GAP = 1e4
# Up to this many numbers, all the columns of a sparse design are examined.
_MOST_DENSIFIED = 2_000_000
# Up to this many columns, a factorisation is quicker than looking for a way around it.
_QUICKLY_EXAMINED = 200
# A column is named if it has this fraction of the largest entry of the direction that hides most.
_INVOLVED = 1e-2


# The error of a computed sum is about this fraction of its summands' sizes.
SUM_ERROR = float(np.finfo(float).eps) / 4


class WeakDirections(NamedTuple):
    """Unit vectors on some of the problem's columns, as rows."""

    columns: Indices
    vectors: Array
    # How far the optimum may lie along each, from any point with a comparable objective.
    radii: Array
    # The directions that count as zero.
    null: Array


def weak_directions(problem: Problem) -> list[WeakDirections]:
    """Return the weak directions of each output. There are none on well-conditioned data."""
    operators = designs(problem.blocks)
    n = sum(operator.shape[0] for operator in operators)
    p = operators[0].shape[1]
    radii = _coefficient_radii(problem)[:p]
    columns = np.flatnonzero(radii > _HELD * problem.score_unit)
    is_dense = operators[0].n_stored == operators[0].shape[0] * p or operators[0].is_nearly_dense
    if len(columns) > 1 and not is_dense:
        columns = _worth_examining(operators, columns, n)
    if len(columns) < 2 or min(len(columns), n) > LARGEST_FACTOR:
        return []
    design = problem.per_output
    if len(columns) > _QUICKLY_EXAMINED and design is None:
        from convexlearn.certificate.chains import are_chains_held

        is_loose = np.isin(np.arange(p), columns)
        if are_chains_held(problem, is_loose, _HELD * problem.score_unit):
            return []
    if design is None or design.shares_rows:
        by_design = [(range(problem.width // p), operators)]
    else:
        by_design = [(range(c, c + 1), [rows]) for c, _, rows in design.by_output()]
    directions = []
    for outputs, rows in by_design:
        weak = _of_design(problem, rows, columns, radii[columns])
        if weak is not None:
            directions += [weak._replace(columns=columns + output * p) for output in outputs]
    return directions


def _coefficient_radii(problem: Problem) -> Array:
    """Return how large each coefficient can get under its own penalties and the constraints."""
    radii = np.full(problem.width, np.inf)
    for term in problem.penalties:
        if term.function.is_constraint:
            radii = np.minimum(radii, implied_box(problem).radius)
        elif isinstance(term.operator, Selection):
            affordable_sizes = affordable(term, problem.objective_unit) / term.operator.scale
            radii[term.operator.places] = np.minimum(radii[term.operator.places], affordable_sizes)
    return radii


def _worth_examining(operators: list[Operator], columns: Indices, n: int) -> Indices:
    """Return the columns of a large sparse design that are mostly filled.

    Indicators and counts depend on each other exactly or not at all.
    """
    if n * len(columns) <= _MOST_DENSIFIED:
        return columns
    counts = total(each_summed(lambda operator: operator.count_nonzeros(), operators))
    return columns[2 * counts[columns] > n]


def _of_design(
    problem: Problem, rows: list[Operator], columns: Indices, coefficient_radii: Array
) -> WeakDirections | None:
    """Return the weak directions of one output's rows, or None if there are none."""
    svd = spectrum.singular_directions(rows, columns)
    if svd is None:
        return None
    length = problem.score_unit * np.sqrt(sum(operator.shape[0] for operator in rows))
    is_null = svd.values <= svd.rounding
    real = svd.vectors[~is_null]
    values = svd.values[~is_null] / length
    radii = 1 / np.hypot(values, _stiffness(problem, columns, coefficient_radii, real))
    if np.any(length / radii < _CLEAR_GAP * svd.rounding[~is_null]):
        with np.errstate(divide="ignore"):
            null_radii = 1 / _stiffness(problem, columns, coefficient_radii, svd.vectors[is_null])
        return WeakDirections(columns, svd.vectors, np.append(radii, null_radii), real[:0])
    return WeakDirections(columns, real, radii, svd.vectors[is_null])


def _stiffness(
    problem: Problem, columns: Indices, coefficient_radii: Array, vectors: Array
) -> Array:
    """Return for each direction the inverse of the step that the penalties can afford."""
    stiffness = np.linalg.norm(vectors / coefficient_radii, axis=1)
    for term in problem.penalties:
        size = affordable(term, problem.objective_unit)
        if np.isfinite(size) and not isinstance(term.operator, Selection):
            operator = term.operator
            if isinstance(operator, Sparse):
                changes = operator.matrix[:, columns] @ vectors.T
            else:
                changes = operator.take(np.arange(operator.shape[0]), columns) @ vectors.T
            stiffness = np.maximum(stiffness, np.abs(changes).max(axis=0) / size)
    return stiffness


class HiddenGain(NamedTuple):
    """How far the optimum may lie below a dual's value, because of the weak directions."""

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
        radii = np.where(errors > 0, each.radii, 0.0)
        output = each.columns[0] * len(by_output) // problem.width
        by_output[output] = radii @ (np.abs(each.vectors @ residual[each.columns]) + errors)
        if radii @ errors > unavoidable:
            unavoidable = float(radii @ errors)
            worst = np.abs(each.vectors[np.argmax(radii * errors)])
            columns = each.columns[worst >= _INVOLVED * worst.max()]
    return HiddenGain(by_output, unavoidable, columns)
