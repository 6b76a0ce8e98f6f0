"""From a loss, its rows and the parts of the penalties to a problem."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, Indices, SparseMatrix, for_each
from convexlearn.coded_matrix import Block, CodedMatrix
from convexlearn.features.coordinates import CellCoordinates, Coordinates, MatrixCoordinates
from convexlearn.features.design import conditioned, shrunk_in_place
from convexlearn.features.operators import Dense, Explicit, Operator, Selection, Sparse, stacked
from convexlearn.features.per_output import Contrasts, PerOutput
from convexlearn.functions.comparative.base import Comparative, centred
from convexlearn.functions.cvxpy_function import CvxpyFunction
from convexlearn.functions.norms import SumNorm
from convexlearn.losses.base import Loss
from convexlearn.penalties.base import Part, View
from convexlearn.problem.balance import initial_scale
from convexlearn.problem.distributed_terms import DistributedOperator
from convexlearn.problem.scale import best_constant_loss, sizes
from convexlearn.problem.terms import OutputScales, Problem, Term

# A sparse column with more than this share of nonzeros loses little by being centred.
_FULL = 0.5


class LossTerms(NamedTuple):
    """The loss as terms, with the coordinates that they are in and their natural sizes."""

    blocks: tuple[Term, ...]
    coordinates: Coordinates
    score_unit: float
    # A good constant score, measured from the origin.
    good_score: Entrywise
    best_constant: Callable[[], float | None]
    # The constraint that keeps the outputs in order, if there is one.
    ordering: Term | None = None
    output_scales: OutputScales | None = None


def target_size(loss: Loss, y: Array, unit: float) -> float:
    """Return what a violated constraint on the scores is measured against.

    A violation of 1e-8 of it must allow for the rounding of large targets.
    """
    return max(unit, 1e-6 * float(np.abs(loss.anchor(y)).max()))


def loss_terms(
    loss: Loss,
    matrix: Array | SparseMatrix | CodedMatrix,
    y: Array,
    weight: Array,
    offset: Entrywise,
    has_intercept: bool,
    whole: bool = False,
) -> LossTerms:
    """Return the loss of one output, in row blocks unless it or the caller needs it `whole`."""
    n, p = matrix.shape
    rows = [slice(0, n)]
    if loss.sums_over_rows and not whole:
        density = matrix.size / (n * p) if isinstance(matrix, CodedMatrix) else 1.0
        rows = parallel.row_blocks(n, p, density)
    centre = loss.centre(y, weight, offset)
    origin = centre if has_intercept else 0.0
    operators, coordinates = conditioned(matrix, rows, has_intercept, origin)
    shift = for_each((origin - loss.anchor(y)) + offset, n)
    unit = loss.unit(shift, y)
    is_uniform = weight.min() == weight.max()
    size = target_size(loss, y, unit)
    terms = tuple(
        Term(
            loss.function(y[block], float(weight[0]) if is_uniform else weight[block]),
            operator,
            shift[block].copy(),
            size=size,
        )
        for block, operator in zip(rows, operators, strict=True)
    )
    return LossTerms(
        terms, coordinates, unit, centre - origin, lambda: best_constant_loss(terms, unit)
    )


def comparative_terms(
    function: Comparative,
    matrix: Array | SparseMatrix | CodedMatrix,
    offset: Entrywise,
    may_centre: bool,
) -> LossTerms:
    """Return a loss that compares rows, in one block.

    It cannot tell whether columns are centred within its components. Dense ones are, which shows
    every later step the combinations of columns that it cannot see.
    """
    n, p = matrix.shape
    sizes = np.zeros(p)
    if may_centre:
        with np.errstate(over="ignore", invalid="ignore"):
            matrix, sizes = _centred_where_dense(matrix, function.components)
    (operator,), coordinates = conditioned(matrix, [slice(0, n)], False, 0.0)
    operator.centres = sizes / coordinates.scale
    term = Term(function, operator, np.zeros(n) + offset, size=1.0)
    at_zero = function.value(np.zeros(n) + offset)
    return LossTerms((term,), coordinates, 1.0, 0.0, lambda: at_zero or None)


def _centred_where_dense(matrix: Any, components: Indices) -> tuple[Any, Array]:
    """Return a matrix of any kind with its dense columns centred, and the sizes that those had."""
    n, p = matrix.shape
    if isinstance(matrix, np.ndarray):
        return centred(matrix, components), np.abs(matrix[:: max(n // 16, 1)]).mean(axis=0)
    sizes = np.zeros(p)
    if isinstance(matrix, CodedMatrix):
        blocks = {}
        for name, (values, columns) in zip(("numbers", "sparse"), matrix.blocks, strict=False):
            values, sizes[columns] = _centred_where_dense(values, components)
            blocks[name] = Block(values, columns)
        return replace(matrix, numbers=blocks["numbers"], sparse=blocks.get("sparse")), sizes
    from scipy import sparse

    is_full = (matrix != 0).sum(axis=0) > _FULL * n
    if not is_full.any():
        return matrix, sizes
    full, others = np.flatnonzero(is_full), np.flatnonzero(~is_full)
    values, sizes[full] = _centred_where_dense(matrix[:, full].toarray(), components)
    joined = sparse.hstack([sparse.csc_array(values), matrix[:, others]], format="csc")
    return joined[:, np.argsort(np.append(full, others))].asformat(matrix.format), sizes


def assemble(
    loss: LossTerms,
    regularizers: Mapping[str, list[Part]],
    constraints: Mapping[str, list[Part]],
    deviations: Array | None,
) -> tuple[Problem, Coordinates]:
    """Return the problem, which takes over the blocks, and the coordinates that it ends up in."""
    blocks, coordinates, score_unit, good_score, best_constant, ordering, output_scales = loss
    design = blocks[0].operator.prototype

    def penalties(scale: Array) -> tuple[Term, ...]:
        # Regularizers see standardised coefficients; constraints see the columns' own units.
        standardised = (1.0 if deviations is None else deviations) / scale
        return tuple(
            Term(part.function, _operator(part, factor, places, design), 0.0, origin, part.size)
            for parts, factor in ((regularizers, standardised), (constraints, 1 / scale))
            for origin, origin_parts in parts.items()
            for part in origin_parts
        )

    places = coordinates.places()
    terms = penalties(coordinates.scale)
    natural = sizes(blocks, terms, score_unit, good_score)
    constant = blocks[0].function.constant if isinstance(blocks[0].function, Comparative) else 0.0
    problem = Problem(blocks, terms, score_unit, *natural, best_constant, constant, output_scales)
    rescalable = terms and not isinstance(coordinates, CellCoordinates)
    if rescalable and (further := initial_scale(problem)).max() > 1:
        scale = coordinates.scale * further[: len(coordinates.scale)]
        blocks = tuple(replace(b, operator=_shrunk(b.operator, further)) for b in blocks)
        problem = replace(problem, blocks=blocks, penalties=penalties(scale))
        coordinates = replace(coordinates, scale=scale)
    coordinates = levelled(problem, coordinates)
    if ordering is not None:
        assert isinstance(ordering.operator, PerOutput) and problem.per_output is not None
        ordering = replace(ordering, operator=ordering.operator.on(problem.per_output.base))
        problem = replace(problem, penalties=(*problem.penalties, ordering))
    return problem, coordinates


def _shrunk(block: Operator, by: Array) -> Operator:
    return (
        block.shrunk(by) if isinstance(block, DistributedOperator) else shrunk_in_place(block, by)
    )


def levelled(problem: Problem, coordinates: Coordinates) -> Coordinates:
    """Return the coordinates, marking the features whose classes may all be shifted together."""
    if isinstance(problem.per_output, Contrasts) and isinstance(coordinates, MatrixCoordinates):
        return replace(coordinates, levelled=problem.free_columns[coordinates.places()[:, 0]])
    return coordinates


def selected(view: View, scale: Array, places: Indices, width: int) -> Selection:
    """Return the entries of scale ⊙ v that a view sees before it mixes them, feature by feature."""
    factors = np.repeat(view.scale * scale[view.columns], places.shape[1])
    return Selection(places[view.columns].ravel(), factors, width)


def _operator(part: Part, scale: Array, places: Indices, design: Operator) -> Operator:
    """Return the map from v to a view of scale ⊙ v, for every output."""
    view = part.view
    k = places.shape[1]
    width = design.shape[1]
    if view.matrix is None:
        return selected(view, scale, places, width)
    factors = view.scale * scale[view.columns]
    if isinstance(design, PerOutput):
        base = _mixed(view.matrix, Selection(view.columns, factors, design.p))
        by_row = np.arange(k * len(view)).reshape(k, -1).T.ravel()
        is_order_free = isinstance(getattr(part.function, "norm", None), SumNorm | None)
        is_order_free = is_order_free and not isinstance(part.function, CvxpyFunction)
        return PerOutput(base, k, None if is_order_free else by_row)
    parts = [
        _mixed(view.matrix, Selection(each[view.columns], factors, width)) for each in places.T
    ]
    return stacked(parts)


def _mixed(matrix: Array | SparseMatrix, selection: Selection) -> Explicit:
    """Return the product of a matrix and a selection."""
    if isinstance(matrix, np.ndarray):
        return Dense(np.array([selection.adjoint(row) for row in matrix]))
    return Sparse(matrix @ selection.to_sparse())
