"""The loss's terms for many outputs: separate ones, classes, or the cells of a matrix.

Each is one block, so that its products are matrix products, which BLAS threads well.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, SparseMatrix
from convexlearn.data import Label
from convexlearn.features.coordinates import CellCoordinates, MatrixCoordinates
from convexlearn.features.design import conditioned
from convexlearn.features.operators import Dense, Explicit, Sparse
from convexlearn.features.per_output import Contrasts, PerOutput
from convexlearn.functions.base import Function
from convexlearn.functions.choices import all_on_reference, choices_around
from convexlearn.functions.piecewise import Piecewise, at_most
from convexlearn.losses.base import ClassTargets, Loss
from convexlearn.problem.build import LossTerms, target_size
from convexlearn.problem.scale import best_constant_loss
from convexlearn.problem.terms import ORDERING, OutputScales, Problem, Term


class OutputTargets(NamedTuple):
    """The targets of one output: their rows, values and weights."""

    rows: Indices
    y: Array
    weight: Array


def _design(
    matrix: Array | SparseMatrix, has_intercept: bool, origins: Array
) -> tuple[Explicit, MatrixCoordinates]:
    (base,), plain = conditioned(matrix, [slice(0, matrix.shape[0])], has_intercept, 0.0)
    return base, MatrixCoordinates(plain.centre, plain.scale, has_intercept, origins)


def uniform(weight: Array) -> Entrywise:
    """Return the weights as one number if they are all equal."""
    return float(weight[0]) if weight.min() == weight.max() else weight


def separate_outputs(
    loss: Loss,
    matrix: Array | SparseMatrix,
    outputs: Sequence[OutputTargets],
    offset: Entrywise,
    has_intercept: bool,
) -> LossTerms:
    """Return a scalar loss, summed over outputs. Its variants, such as quantiles, take turns."""
    n = matrix.shape[0]
    k = len(outputs)
    variants = list(loss.variants().values()) or [loss]
    offsets = [offset[each.rows] if isinstance(offset, np.ndarray) else 0.0 for each in outputs]
    centres = np.array(
        [
            variants[c % len(variants)].centre(each.y, each.weight, offsets[c])
            for c, each in enumerate(outputs)
        ]
    )
    origins = centres * has_intercept
    base, coordinates = _design(matrix, has_intercept, origins)
    rows, y, weight = map(np.concatenate, zip(*outputs, strict=True))
    output = np.repeat(np.arange(k), [len(each.rows) for each in outputs])
    shift = (origins[output] - loss.anchor(y)) + np.broadcast_to(offset, n)[rows]
    unit = loss.unit(shift, y)
    operator = PerOutput(base, k, None if len(rows) == n * k else output * n + rows)
    function = loss.function_of_outputs(y, uniform(weight), output)
    size = target_size(loss, y, unit)
    block = Term(function, operator, shift, size=size)

    def best_constant() -> float | None:
        if not loss.sums_over_rows:
            # Its outputs are coupled, so they are moved together from their own centres.
            centred = Term(function, operator, shift + (centres - origins)[output], size=size)
            return best_constant_loss((centred,), unit)
        alone = (
            Term(variants[c % len(variants)].function(o.y, o.weight), operator, shift[output == c])
            for c, o in enumerate(outputs)
        )
        return sum(best_constant_loss((term,), unit) or 0.0 for term in alone) or None

    ordering = None
    if pairs := loss.ordered_variants():
        lower, upper = (
            np.arange(0, k, len(variants))[:, None] + side for side in np.transpose(pairs)
        )
        plus, minus = ((side.reshape(-1, 1) * n + np.arange(n)).ravel() for side in (lower, upper))
        gaps = np.repeat(origins[lower] - origins[upper], n)
        ordering = Term(
            Piecewise(at_most(0.0)), PerOutput(base, k, plus, minus), gaps, ORDERING, size
        )
    scales = _output_scales(loss, outputs, shift, centres - origins)
    good_scores = scales.constants[output]
    return LossTerms((block,), coordinates, unit, good_scores, best_constant, ordering, scales)


def _output_scales(
    loss: Loss, outputs: Sequence[OutputTargets], shift: Array, constants: Array
) -> OutputScales:
    shifts = np.split(shift, np.cumsum([len(each.y) for each in outputs])[:-1])
    units = [
        loss.unit(output_shift, each.y) for output_shift, each in zip(shifts, outputs, strict=True)
    ]
    sizes = [target_size(loss, each.y, unit) for each, unit in zip(outputs, units, strict=True)]
    return OutputScales(np.array(units), np.array(sizes), constants)


def among_classes(
    loss: Loss, fractions: Array, labels: list[Label], weight: Array
) -> tuple[Function, Indices]:
    """Return the loss, and each row's reference class."""
    n, k = fractions.shape
    reference = fractions.argmax(axis=1)
    if np.count_nonzero(fractions) == n and (fractions[np.arange(n), reference] == 1).all():
        targets = all_on_reference(k, n)
    else:
        targets = fractions[np.arange(n), choices_around(reference, k)]
    return loss.joint_function(ClassTargets(targets, reference, labels), uniform(weight)), reference


def constant_contrasts(reference: Indices, constants: Array) -> Array:
    """Return the loss's argument where every row has these scores."""
    is_past_reference = np.arange(len(constants) - 1)[:, None] >= reference
    others = np.where(is_past_reference, constants[1:, None], constants[:-1, None])
    others -= constants[reference]
    return others.ravel()


def competing_classes(
    loss: Loss,
    matrix: Array | SparseMatrix,
    fractions: Array,
    labels: list[Label],
    weight: Array,
    has_intercept: bool,
) -> LossTerms:
    """Return a loss on each row's classes together. `fractions` has a column for each class."""
    function, reference = among_classes(loss, fractions, labels, weight)
    contrasts = partial(constant_contrasts, reference)
    best, *others = loss.class_constants(weight @ fractions)
    if others:
        best = min(best, *others, key=lambda c: function.value(contrasts(c)))
    # A class with no weight at all would start the solvers at minus infinity.
    best = np.maximum(best, best.max() - 30)
    base, coordinates = _design(matrix, has_intercept, best * has_intercept)
    operator = Contrasts(base, len(labels), reference)
    block = Term(function, operator, contrasts(best * has_intercept), size=1.0)
    good_scores = 0.0 if has_intercept else contrasts(best)
    return LossTerms(
        (block,), coordinates, 1.0, good_scores, lambda: function.value(contrasts(best)) or None
    )


def cells(
    scalar: Problem, loss: LossTerms, rows: Indices, columns: Indices, shape: tuple[int, int]
) -> LossTerms:
    """Return the loss of `scalar`, a problem in the intercept alone, with a coefficient per
    cell."""
    from scipy import sparse

    (block,) = scalar.blocks
    n = len(rows)
    size = shape[0] * shape[1]
    matrix = sparse.csr_array((np.ones(n), rows * shape[1] + columns, np.arange(n + 1)), (n, size))
    assert isinstance(block.operator, Dense)
    operator = Sparse(sparse.hstack([matrix, sparse.csr_array(block.operator.matrix)]))
    has_intercept = scalar.width == 1
    coordinates = CellCoordinates(
        np.zeros(shape[0]), np.ones(shape[0]), has_intercept, loss.coordinates.origin, shape[1]
    )
    term = Term(block.function, operator, block.shift, size=block.size)
    return loss._replace(blocks=(term,), coordinates=coordinates)
