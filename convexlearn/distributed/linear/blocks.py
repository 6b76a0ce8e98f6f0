"""The blocks of the loss, which the workers make from their partitions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, SparseMatrix
from convexlearn.compiler.task import EncodedRows
from convexlearn.data import Label
from convexlearn.distributed.linear.design_summary import (
    DesignSummary,
    centre_and_scale,
    pooled_targets,
)
from convexlearn.distributed.rows.encoded import LossWeights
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
_BYTES_PER_ENTRY = 240


@dataclass(frozen=True)
class BlockBuilder:
    """Makes the blocks of a partition. It has all that a worker must know of the others."""

    loss: Loss
    labels: list[Label]
    coordinates: Coordinates
    loss_weights: LossWeights
    # The unit of the scores, and the size of the targets.
    unit: float
    size: float
    # The best constant scores, or good ones.
    constants: Entrywise
    # The term of a few rows, which shows what the loss is capable of.
    prototype: Term | None = None

    def block(
        self, matrix: Array | SparseMatrix, y: Array, weight: Array, offset: Entrywise, start: int
    ) -> WorkerBlock:
        """Return the loss on these rows, the first of which is row `start` of all."""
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

    def cut(self, start: int, partition: EncodedRows) -> Iterator[tuple[WorkerBlock, int]]:
        """Yield the blocks of a partition that begins at this row, with the bytes each needs."""
        y = partition.y
        offset = np.broadcast_to(partition.offset, len(y))
        weight = self.loss_weights(y, partition.weight)
        matrix = partition.inputs.matrix
        bytes_per_stored = 8
        if not isinstance(matrix, np.ndarray):
            matrix = matrix.tocsr()
            bytes_per_stored = 24
        for rows in parallel.row_blocks(*matrix.shape):
            block = self.block(
                matrix[rows], y[rows], weight[rows], offset[rows], start + rows.start
            )
            n_entries, width = block.operator.shape
            design_bytes = bytes_per_stored * block.operator.n_stored
            yield block, int(_COPIES * design_bytes + _BYTES_PER_ENTRY * n_entries + 32 * width**2)


def block_builder(
    spec: Spec, schema: OutputSchema, summaries: list[DesignSummary], loss_weights: LossWeights
) -> BlockBuilder:
    """Choose the coordinates and units that all blocks share, and return their builder."""
    loss = spec.loss
    centre, scale = centre_and_scale(summaries, spec.intercept)
    y, weight, offset = pooled_targets(summaries)
    if schema.kind == "single":
        constant = loss.centre(y, weight, offset)
        coordinates = Coordinates(centre, scale, spec.intercept, constant * spec.intercept)
        unit = loss.unit((coordinates.origin - loss.anchor(y)) + offset, y)
        size = target_size(loss, y, unit)
        builder = BlockBuilder(loss, [], coordinates, loss_weights, unit, size, constant)
    else:
        function, reference = among_classes(loss, y, schema.names, weight)
        class_totals = np.sum([summary.class_totals for summary in summaries], axis=0)
        choices = loss.class_constants(class_totals)
        best = min(choices, key=lambda c: function.value(constant_contrasts(reference, c)))
        best = np.maximum(best, best.max() - 30)
        by_class = MatrixCoordinates(centre, scale, spec.intercept, best * spec.intercept)
        builder = BlockBuilder(loss, schema.names, by_class, loss_weights, 1.0, 1.0, best)
    prototype = builder.block(np.tile(centre, (2, 1)), y[-2:], weight[-2:], offset[-2:], 0)
    return replace(builder, prototype=prototype)


def loss_terms_on(executor: Executor, builder: BlockBuilder) -> LossTerms:
    """Return the loss as one term that stands for all the blocks that this builder made."""
    prototype = builder.prototype
    terms = Remote(executor, 0)
    origin = builder.coordinates.origin
    assert prototype is not None
    operator = DistributedOperator(terms, prototype.operator)
    term = DistributedTerm(prototype.function, operator, size=builder.size)
    constants = builder.constants - origin
    if isinstance(constants, np.ndarray):
        loss_at_constants = partial(_loss_at_constants, np.asarray(builder.constants))
        return LossTerms(
            (term,), builder.coordinates, 1.0, 0.0, lambda: summed(loss_at_constants, term) or None
        )
    best_constant = partial(best_constant_loss, (term,), builder.unit)
    return LossTerms((term,), builder.coordinates, builder.unit, constants, best_constant)


def _loss_at_constants(constants: Array, term: Term) -> float:
    assert isinstance(term.operator, Contrasts)
    return term.function.value(constant_contrasts(term.operator.reference, constants))
