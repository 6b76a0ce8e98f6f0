"""The folds of a least squares on many rows, which share one pass over the data.

Each fold's held-out rows give a Gram matrix of the features and the target. A fold trains on the
sum of the others, whose Cholesky factor stands for its rows: a triangle with the same objective.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, Indices, for_each, total
from convexlearn.compiler.family import CompiledTask, ExplicitTask
from convexlearn.compiler.inputs.weights import loss_weights
from convexlearn.compiler.task import EncodedRows
from convexlearn.features.columns import Columns
from convexlearn.features.operators import Dense
from convexlearn.functions.piecewise import Piece, Piecewise, as_quadratic
from convexlearn.problem.spectrum import HEALTHY, cholesky_factor, is_healthy
from convexlearn.problem.terms import Term
from convexlearn.rewrite.compress import squares_of
from convexlearn.tuning.folds import Fold

_WIDEST = 1000
# Rounding changes the objective by at most about this, over the joint matrix's least eigenvalue.
_GRAM_ROUNDING = 1e-14
# That may be this fraction of the tolerance.
_NEGLIGIBLE = 0.1


def can_share_squares(task: CompiledTask, folds: list[Fold]) -> bool:
    """Return whether each fold is a dense least squares on some of the task's rows as they are."""
    if task.explicit is None or task.schema.kind != "single" or task.schema.classes is not None:
        return False
    problem = task.explicit.problem
    n = task.training.table.n_rows
    is_dense = all(isinstance(block.operator, Dense) for block in problem.blocks)
    # The folds' Gram matrices must take no more room than the data.
    most = min(_WIDEST, n // len(folds), *(len(fold.train) // 2 for fold in folds))
    is_narrow = problem.width <= most
    if not (is_dense and is_narrow and as_quadratic(problem.loss) and problem.n_rows == n):
        return False
    learn_nothing = all(
        isinstance(part, Columns)
        and not (part.has_indicators or part.fills)
        and part.deviations is None
        for part in task.features.parts
    )
    are_complements = all(len(fold.train) + len(fold.test) == n for fold in folds)
    return learn_nothing and are_complements and sum(len(fold.test) for fold in folds) == n


class _Triangle(Dense):
    """A factor whose Gram matrix is known."""

    def __init__(self, matrix: Array, gram: Array) -> None:
        super().__init__(np.asfortranarray(matrix))
        self._plain_gram = gram


class SharedSquares:
    """The held-out rows of each fold of a task that `can_share_squares`, with their Gram matrix."""

    def __init__(self, task: ExplicitTask, folds: list[Fold]) -> None:
        self._task = task
        self._folds = folds
        blocks = task.problem.blocks
        weights, targets = zip(*map(squares_of, blocks), strict=True)
        pairs = zip(weights, targets, strict=True)
        self._weight = np.concatenate([for_each(weight, len(b)) for weight, b in pairs])
        self._target = np.concatenate(targets)
        sample = task.samples["train"]
        stated = loss_weights(task.spec, task.schema, sample.y, sample.weight)
        # That of the loss on a row of weight one.
        self._curvature = float(self._weight.sum() / stated.sum())
        self._held_out = [self._rows(fold.test) for fold in folds]
        self._grams = [
            Dense(rows).gram(self._weight[fold.test])
            for rows, fold in zip(self._held_out, folds, strict=True)
        ]

    def _rows(self, kept: Indices) -> Array:
        """Return these ascending rows of the design, with their targets as a last column."""
        problem = self._task.problem
        rows = np.empty((len(kept), problem.width + 1), order="F")
        rows[:, -1] = self._target[kept]
        start = 0
        for block in problem.blocks:
            assert isinstance(block.operator, Dense)
            end = start + block.operator.shape[0]
            first, last = np.searchsorted(kept, [start, end])
            rows[first:last, :-1] = block.operator.rows(kept[first:last] - start).matrix
            start = end
        return rows

    def task_of(self, k: int) -> ExplicitTask | None:
        """Return one fold on its triangle, or None if that would lose too many digits."""
        task = self._task
        train = self._folds[k].train
        joint = total(gram for j, gram in enumerate(self._grams) if j != k)
        least_eigenvalue = _GRAM_ROUNDING / (_NEGLIGIBLE * task.spec.solve.tolerance)
        if not is_healthy(joint, joint.diagonal() * least_eigenvalue / HEALTHY):
            return None
        # The rows of the triangle are scaled to be as long as the design's.
        joint = joint * (len(joint) / self._weight[train].sum())
        triangle = cholesky_factor(joint).T
        sample = task.samples["train"]
        # A mean is over the fold's own rows.
        own_weight = loss_weights(task.spec, task.schema, sample.y[train], sample.weight[train])
        square = Piecewise(Piece(softness=len(joint) / (self._curvature * float(own_weight.sum()))))
        design = _Triangle(triangle[:, :-1], joint[:-1, :-1])
        block = Term(square, design, -triangle[:, -1])
        problem = replace(task.problem, blocks=(block,))
        p = len(task.coordinates.scale)
        # The held-out rows are centred and scaled already.
        coordinates = replace(task.coordinates, centre=np.zeros(p), scale=np.ones(p))
        samples = {"test": self._test_rows(k)}
        return replace(task, problem=problem, coordinates=coordinates, samples=samples)

    def _test_rows(self, k: int) -> EncodedRows:
        sample = self._task.samples["train"]
        test = self._folds[k].test
        matrix = self._held_out[k][:, : len(self._task.coordinates.scale)]
        offset = sample.offset[test] if isinstance(sample.offset, np.ndarray) else sample.offset
        inputs = sample.inputs._replace(matrix=matrix)
        return EncodedRows(inputs, sample.y[test], sample.weight[test], offset)
