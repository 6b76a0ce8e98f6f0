"""From a loss, its rows and the parts of the penalties to a problem."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, SparseMatrix
from convexlearn.features.design import Coordinates, conditioned, shrunk_in_place
from convexlearn.features.operators import Dense, Operator, Selection, Sparse
from convexlearn.losses.base import Loss
from convexlearn.penalties.base import Part, View
from convexlearn.problem.balance import further_scale
from convexlearn.problem.terms import Problem, Term


def loss_terms(
    loss: Loss,
    matrix: Array | SparseMatrix,
    y: Array,
    weight: Array,
    offset: Entrywise,
    has_intercept: bool,
) -> tuple[tuple[Term, ...], Coordinates, float]:
    """The loss in row blocks, the coordinates they are in, and the natural unit of the score."""
    n, p = matrix.shape
    rows = parallel.row_blocks(n, p) if loss.sums_over_rows else [slice(0, n)]
    origin = loss.centre(y, weight, offset) if has_intercept else 0.0
    operators, coordinates = conditioned(matrix, rows, has_intercept, origin)
    shift = np.broadcast_to((origin - loss.anchor(y)) + offset, n)
    unit = loss.unit(shift, y)
    if loss.reduction == "mean":
        weight = weight / weight.sum()
    equal = weight.min() == weight.max()
    size = max(unit, float(np.abs(loss.anchor(y)).max()) if np.ndim(loss.anchor(y)) else 0.0)
    terms = (
        Term(
            loss.function(y[block], float(weight[0]) if equal else weight[block]),
            operator,
            shift[block].copy(),
            size=size,
        )
        for block, operator in zip(rows, operators, strict=True)
    )
    return tuple(terms), coordinates, unit


def assemble(
    blocks: tuple[Term, ...],
    coordinates: Coordinates,
    score_unit: float,
    regularizers: Mapping[str, list[Part]],
    constraints: Mapping[str, list[Part]],
    deviations: Array | None,
) -> tuple[Problem, Coordinates]:
    """The problem, which takes over the blocks, and the coordinates that it ends up in."""
    width = blocks[0].operator.shape[1]

    def penalties(scale: Array) -> tuple[Term, ...]:
        # Regularizers see standardised coefficients; constraints see the columns' own units.
        standardised = (1.0 if deviations is None else deviations) / scale
        return _terms(regularizers, standardised, width) + _terms(constraints, 1 / scale, width)

    terms = penalties(coordinates.scale)
    problem = Problem(blocks, terms, score_unit, *_sizes(blocks, terms, score_unit))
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


def constant_loss(blocks: tuple[Term, ...], score: float) -> float:
    """The loss when `score` is added to the origin's score in every row."""
    return sum(block.function.value(np.asarray(block.shift) + score) for block in blocks)


def _sizes(
    blocks: tuple[Term, ...], penalties: tuple[Term, ...], unit: float
) -> tuple[float, float]:
    """The objective's natural size, and the certificate's stand-in for s.

    Both are the loss at the origin, or where that is zero, one score unit away. Where the loss is
    a constraint they are the penalties on coefficients that each move scores by a unit: on all of
    them, and on only the cheapest, so that the stand-in errs on the strict side.
    """
    at_origin, away = constant_loss(blocks, 0.0), constant_loss(blocks, unit)
    for loss in (at_origin if at_origin > 1e-14 * away else 0.0, away):
        if 0 < loss < math.inf:
            return loss, loss
    on_all = on_cheapest = 0.0
    for term in penalties:
        z = unit * term.operator.row_norms
        on_all += term.function.value(z)
        on_cheapest += term.function.value(z * (np.arange(len(z)) == z.argmin()))
    return (on_all, on_cheapest) if on_cheapest > 0 else (1.0, 1.0)
