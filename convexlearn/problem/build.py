"""From a loss, its rows and the parts of the penalties to a problem."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, SparseMatrix
from convexlearn.features.design import Coordinates, conditioned, shrunk_in_place
from convexlearn.features.operators import Dense, Operator, Selection, Sparse
from convexlearn.losses.base import Loss
from convexlearn.penalties.base import Part, View
from convexlearn.problem.balance import further_scale
from convexlearn.problem.scale import sizes
from convexlearn.problem.terms import Problem, Term


class LossTerms(NamedTuple):
    blocks: tuple[Term, ...]
    coordinates: Coordinates
    score_unit: float
    # A good constant score, measured from the origin.
    good_score: float


def loss_terms(
    loss: Loss,
    matrix: Array | SparseMatrix,
    y: Array,
    weight: Array,
    offset: Entrywise,
    has_intercept: bool,
) -> LossTerms:
    n, p = matrix.shape
    rows = parallel.row_blocks(n, p) if loss.sums_over_rows else [slice(0, n)]
    centre = loss.centre(y, weight, offset)
    origin = centre if has_intercept else 0.0
    operators, coordinates = conditioned(matrix, rows, has_intercept, origin)
    shift = np.broadcast_to((origin - loss.anchor(y)) + offset, n)
    unit = loss.unit(shift, y)
    if loss.reduction == "mean":
        weight = weight / weight.sum()
    equal = weight.min() == weight.max()
    # A violation of 1e-8 of this must leave room for the rounding of large targets.
    size = max(unit, 1e-6 * float(np.abs(loss.anchor(y)).max()))
    terms = (
        Term(
            loss.function(y[block], float(weight[0]) if equal else weight[block]),
            operator,
            shift[block].copy(),
            size=size,
        )
        for block, operator in zip(rows, operators, strict=True)
    )
    return LossTerms(tuple(terms), coordinates, unit, centre - origin)


def assemble(
    loss: LossTerms,
    regularizers: Mapping[str, list[Part]],
    constraints: Mapping[str, list[Part]],
    deviations: Array | None,
) -> tuple[Problem, Coordinates]:
    """The problem, which takes over the blocks, and the coordinates that it ends up in."""
    blocks, coordinates, score_unit, good_score = loss
    width = blocks[0].operator.shape[1]

    def penalties(scale: Array) -> tuple[Term, ...]:
        # Regularizers see standardised coefficients; constraints see the columns' own units.
        standardised = (1.0 if deviations is None else deviations) / scale
        return _terms(regularizers, standardised, width) + _terms(constraints, 1 / scale, width)

    terms = penalties(coordinates.scale)
    problem = Problem(blocks, terms, score_unit, *sizes(blocks, terms, score_unit, good_score))
    if not terms or (further := further_scale(problem)).max() == 1:
        return problem, coordinates
    scale = coordinates.scale * further[: len(coordinates.scale)]
    blocks = tuple(replace(b, operator=shrunk_in_place(b.operator, further)) for b in blocks)
    problem = replace(problem, blocks=blocks, penalties=penalties(scale))
    return problem, replace(coordinates, scale=scale)


def _terms(parts: Mapping[str, list[Part]], scale: Array, width: int) -> tuple[Term, ...]:
    """Terms on v, for parts that are functions of scale ⊙ v."""
    return tuple(
        Term(part.function, _operator(part.view, scale, width), origin=origin, size=part.size)
        for origin, its_parts in parts.items()
        for part in its_parts
    )


def _operator(view: View, scale: Array, width: int) -> Operator:
    selection = Selection(view.columns, view.scale * scale[view.columns], width)
    if view.matrix is None:
        return selection
    if isinstance(view.matrix, np.ndarray):
        return Dense(np.array([selection.adjoint(row) for row in view.matrix]))
    return Sparse(view.matrix @ selection.to_sparse())
