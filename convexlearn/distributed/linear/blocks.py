"""The loss's terms, made by the workers from their parts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, SparseMatrix
from convexlearn.compiler.task import EncodedRows
from convexlearn.data import Label
from convexlearn.distributed.linear.design_summary import (
    Survey,
    Weighing,
    centre_and_scale,
    few_targets,
)
from convexlearn.features.coordinates import Coordinates, MatrixCoordinates
from convexlearn.features.design import in_coordinates
from convexlearn.features.per_output import Contrasts
from convexlearn.losses.base import Loss
from convexlearn.model.schema import OutputSchema
from convexlearn.problem.build import LossTerms, target_size
from convexlearn.problem.distributed_terms import DistributedOperator, DistributedTerm, WorkerBlock
from convexlearn.problem.many_outputs import among_classes, constant_contrasts, uniform
from convexlearn.problem.scale import best_constant_loss
from convexlearn.problem.terms import Term
from convexlearn.remote import Executor, Remote, summed
from convexlearn.spec.spec import Spec

# What solvers and the certificate come to hold: copies of the design's rows, and bytes per entry.
_COPIES = 1.3
_PER_ENTRY = 240


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to know of the other parts."""

    loss: Loss
    labels: list[Label]
    coordinates: Coordinates
    weighing: Weighing
    unit: float
    size: float
    # The best constant scores, or good ones.
    constants: Entrywise
    # The term of a few rows, which shows what the loss is capable of.
    prototype: Term | None = None

    def block(
        self, matrix: Array | SparseMatrix, y: Array, weight: Array, offset: Entrywise, start: int
    ) -> WorkerBlock:
        base = in_coordinates(matrix, self.coordinates)
        origin = self.coordinates.origin
        if isinstance(origin, np.ndarray):
            function, reference = among_classes(self.loss, y, self.labels, weight)
            shift = constant_contrasts(reference, origin)
            operator = Contrasts(base, len(self.labels), reference)
            return WorkerBlock(function, operator, shift, size=1.0, start=start)
        shift = np.broadcast_to((origin - self.loss.anchor(y)) + offset, len(y)).copy()
        function = self.loss.function(y.copy(), uniform(weight))
        return WorkerBlock(function, base, shift, size=self.size, start=start)

    def cut(self, start: int, part: EncodedRows) -> Iterator[tuple[WorkerBlock, int]]:
        """The blocks of a part that begins at this row, and the bytes that each will need."""
        matrix = part.inputs.matrix
        offset = np.broadcast_to(part.offset, len(part.y))
        is_dense = isinstance(matrix, np.ndarray)
        weight = self.weighing(part.y, part.weight)
        matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
        for rows in parallel.row_blocks(*matrix.shape):
            of_rows = matrix[rows], part.y[rows], weight[rows], offset[rows]
            block = self.block(*of_rows, start + rows.start)
            entries, width = block.operator.shape
            stored = block.operator.n_stored
            design = (8 if is_dense else 24) * stored
            yield block, int(_COPIES * design + _PER_ENTRY * entries + 32 * width**2)


def recipe_for(
    spec: Spec, schema: OutputSchema, surveys: list[Survey], weighing: Weighing
) -> Recipe:
    loss = spec.loss
    centre, scale = centre_and_scale(surveys, spec.intercept)
    y, weight, offset = few_targets(surveys)
    totals = np.sum([s.class_totals for s in surveys], 0)
    if schema.kind == "single":
        good = loss.centre(y, weight, offset)
        coordinates = Coordinates(centre, scale, spec.intercept, good * spec.intercept)
        unit = loss.unit((coordinates.origin - loss.anchor(y)) + offset, y)
        recipe = Recipe(loss, [], coordinates, weighing, unit, target_size(loss, y, unit), good)
    else:
        function, reference = among_classes(loss, y, schema.names, weight)
        choices = loss.class_constants(totals)
        best = min(choices, key=lambda c: function.value(constant_contrasts(reference, c)))
        best = np.maximum(best, best.max() - 30)
        by_class = MatrixCoordinates(centre, scale, spec.intercept, best * spec.intercept)
        recipe = Recipe(loss, schema.names, by_class, weighing, 1.0, 1.0, best)
    last = slice(-2, None)
    rows = np.tile(centre, (2, 1)), y[last], weight[last], offset[last]
    return replace(recipe, prototype=recipe.block(*rows, 0))


def loss_terms_on(executor: Executor, recipe: Recipe) -> LossTerms:
    """The crew's blocks were cut by this recipe."""
    prototype = recipe.prototype
    terms = Remote(executor, 0)
    origin = recipe.coordinates.origin
    assert prototype is not None
    operator = DistributedOperator(terms, prototype.operator)
    term = DistributedTerm(prototype.function, operator, size=recipe.size)
    good = recipe.constants - origin
    if isinstance(good, np.ndarray):
        at_best = partial(_at_constants, np.asarray(recipe.constants))
        return LossTerms(
            (term,), recipe.coordinates, 1.0, 0.0, lambda: summed(at_best, term) or None
        )
    best_constant = partial(best_constant_loss, (term,), recipe.unit)
    return LossTerms((term,), recipe.coordinates, recipe.unit, good, best_constant)


def _at_constants(constants: Array, term: Term) -> float:
    assert isinstance(term.operator, Contrasts)
    return term.function.value(constant_contrasts(term.operator.reference, constants))
