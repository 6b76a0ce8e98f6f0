"""A fit as weighted least squares around its minimiser, as in one step of Fisher scoring.

An *entry* is one score of one row. With c its loss's curvature and g its slope, it has the
*whitened* features √c·x′R and residual g/√c, where RR′ is the inverse of the whole curvature. The
squared length of its features is its leverage. A *unit* is a row, or a group of rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix, row_squares, total
from convexlearn.compiler.inputs.weights import loss_weights
from convexlearn.features.operators import stacked
from convexlearn.features.per_output import Contrasts
from convexlearn.functions.curvature import AmongChoices, Curvature, Diagonal
from convexlearn.problem.hessian import gram_of
from convexlearn.uncertainty.estimation.local_objective import LocalObjective, inverse_root
from convexlearn.uncertainty.estimation.weights import copies_of

# Whitened features are formed about this many numbers at a time.
_BATCH = 2_000_000


class Derivatives(NamedTuple):
    """The loss's derivatives, with a row for each output and a column for each row of data."""

    slope: Array
    # Fisher's, or for a loss that has none, in proportion to the weights. Where classes compete,
    # it is the row's weight times the class's probability.
    curvature: Array
    # The loss's weights, which are zero where a row lacks the output.
    weight: Array
    # The curvature as a matrix over the coefficients.
    information: Array


def derivatives_of(objective: LocalObjective) -> Derivatives:
    """Return the loss's slopes and curvatures at the minimiser."""
    task = objective.task
    design = objective.problem.per_output
    blocks = objective.problem.blocks
    rows = task.samples["train"]
    likelihood = task.spec.loss.likelihood()
    weight = np.atleast_2d(loss_weights(task.spec, task.schema, rows.y, rows.weight).T)
    is_smooth = objective.problem.loss.has_gradient
    slope = np.concatenate(objective.slopes())
    if isinstance(design, Contrasts):
        weight = np.broadcast_to(weight, (design.k, design.n))
        among = AmongChoices(weight / design.k)
        if is_smooth:
            at_mode = blocks[0].function.local(blocks[0].at(objective.mode)).curvature()
            assert isinstance(at_mode, AmongChoices)
            among = at_mode
        information = gram_of(design, among)
        return Derivatives(design.on_scores(slope), design.by_class(among.q), weight, information)

    def by_output(values: Array) -> Array:
        return values[None] if design is None else design.on_scores(values)

    weight = weight * by_output(np.ones(len(slope)))
    slope = by_output(slope)
    if likelihood is not None and likelihood.is_exponential:
        curvature = by_output(
            _diagonal(objective.curvatures(is_expected=not likelihood.is_canonical), objective)
        )
    elif is_smooth and task.spec.loss.classifies:
        curvature = by_output(_diagonal(objective.curvatures(is_expected=False), objective))
    else:
        # By the information identity, the mean squared slope stands for the curvature.
        squares = np.sum(slope**2 / np.where(weight > 0, weight, 1.0), axis=1) / weight.sum(axis=1)
        curvature = weight * np.where(squares > 0, squares, 1.0)[:, None]
    return Derivatives(slope, curvature, weight, objective.gram(curvature))


def _diagonal(curvatures: list[Curvature], objective: LocalObjective) -> Array:
    by_block = []
    for curvature, block in zip(curvatures, objective.problem.blocks, strict=True):
        assert isinstance(curvature, Diagonal)
        by_block.append(np.broadcast_to(curvature.diagonal, block.operator.shape[0]))
    return np.concatenate(by_block)


def row_products(left: Array | SparseMatrix, right: Array) -> Array:
    """Return the inner product of each row of one matrix with the same row of another."""
    if isinstance(left, np.ndarray):
        return np.einsum("ij,ij->i", left, right)
    return np.asarray(left.multiply(right).sum(axis=1)).ravel()


@dataclass(frozen=True)
class Linearisation:
    """The whitened features and residuals of a fit.

    Arrays have an item for each entry. Entries are sorted by unit, and then by output.
    """

    objective: LocalObjective
    root: Array
    rows: Indices
    outputs: Indices
    units: Indices
    # √c, which is also how far the whitened residual moves with the score.
    loading: Array
    residuals: Array
    weight: Array
    # Where classes compete, their probabilities by class and row.
    probabilities: Array | None

    @property
    def rank(self) -> int:
        return int(self.root.shape[1])

    @property
    def has_groups(self) -> bool:
        return self.objective.task.training.groups is not None

    @cached_property
    def copies(self) -> Array:
        """How many observations each entry is."""
        return copies_of(self.objective.task)[self.rows]

    @cached_property
    def pools(self) -> Indices:
        """The pool of each entry. A pool has one scale, and each of several targets has its own."""
        is_apart = self.objective.task.schema.kind == "targets"
        return self.outputs if is_apart else np.zeros(len(self.rows), np.intp)

    @cached_property
    def _matrix(self) -> Array | SparseMatrix:
        design = self.objective.problem.per_output
        base = (
            design.base if design else stacked([b.operator for b in self.objective.problem.blocks])
        )
        return base.matrix if isinstance(base.matrix, np.ndarray) else base.matrix.tocsr()

    def batches(self) -> Iterator[slice]:
        """Yield runs of entries that each hold whole units."""
        step = max(_BATCH // max(self.rank, 1), 1)
        starts = np.unique(np.searchsorted(self.units, self.units[::step]))
        for start, stop in pairwise([*starts.tolist(), len(self.units)]):
            yield slice(start, stop)

    @property
    def is_sparse(self) -> bool:
        """Whether each entry's features are one sparse row, until they are whitened."""
        return not isinstance(self._matrix, np.ndarray) and len(self.root) == self._matrix.shape[1]

    def unwhitened(self, entries: slice) -> SparseMatrix:
        """Return the rows √c·x′ of a linearisation that `is_sparse`."""
        rows: SparseMatrix = self._matrix[self.rows[entries]]
        return rows.multiply(self.loading[entries, None]).tocsr()

    def along(self, directions: Array) -> Iterator[tuple[slice, Array]]:
        """Yield each batch with its whitened features times these columns.

        They go into the root first, so that a sparse row costs no more than it holds.
        """
        root = self.root @ directions
        return ((entries, self._times(entries, root)) for entries in self.batches())

    def quadratic_forms(self, matrix: Array) -> Array:
        """Return q′·matrix·q for each entry's whitened features q."""
        if not self.is_sparse:
            pairs = ((self.whitened(entries), product) for entries, product in self.along(matrix))
            return np.concatenate([row_products(*pair) for pair in pairs])
        inner = self.root @ matrix @ self.root.T
        batches = map(self.unwhitened, self.batches())
        return np.concatenate([row_products(each, each @ inner) for each in batches])

    def whitened(self, entries: slice) -> Array:
        """Return the whitened features of these entries."""
        return self._times(entries, self.root)

    def _times(self, entries: slice, root: Array) -> Array:
        """Return these entries' features, whitened by this root."""
        if self.is_sparse:
            return self.unwhitened(entries) @ root
        rows = self.rows[entries]
        outputs = self.outputs[entries]
        roots = root.reshape(-1, self._matrix.shape[1], root.shape[1])
        if len(roots) == 1:
            return self.loading[entries, None] * (self._matrix[rows] @ roots[0])
        features = np.empty((len(rows), root.shape[1]))
        for output in np.unique(outputs).tolist():
            members = np.flatnonzero(outputs == output)
            features[members] = self._matrix[rows[members]] @ roots[output]
        if self.probabilities is not None:
            distinct, places = np.unique(rows, return_inverse=True)
            matrix = self._matrix[distinct]
            pairs = zip(self.probabilities[:, distinct], roots, strict=True)
            features -= total(chance[:, None] * (matrix @ each) for chance, each in pairs)[places]
        return self.loading[entries, None] * features

    @cached_property
    def leverages(self) -> Array:
        return np.concatenate([row_squares(self.whitened(each)) for each in self.batches()])

    @cached_property
    def residual_freedom(self) -> Array:
        """What each entry adds to the residual degrees of freedom."""
        observations = self.copies
        if self.probabilities is not None:
            observations = observations * (1 - self.probabilities[self.outputs, self.rows])
        return np.maximum(observations - self.leverages, 0.0)


def linearised(
    objective: LocalObjective, temperatures: Array | None = None, prior: Array | None = None
) -> Linearisation:
    """Return the linearisation of the loss alone, or else of a negative log posterior.

    That is the loss over each output's temperature, plus a prior of this curvature.
    """
    slope, curvature, weight, information = derivatives_of(objective)
    if temperatures is not None:
        if not (
            (likelihood := objective.task.spec.loss.likelihood()) and likelihood.is_exponential
        ):
            noise = temperatures / objective.loss_scale
            curvature = curvature / noise[:, None]
            information = information / noise[objective.outputs, None]
        slope = slope / temperatures[:, None]
        curvature = curvature / temperatures[:, None]
        information = information / temperatures[objective.outputs, None]
    root = inverse_root(objective, information if prior is None else information + prior)[0]
    # A sparse product would otherwise copy it for every batch.
    root = np.ascontiguousarray(root)
    probabilities = None
    if isinstance(objective.problem.per_output, Contrasts):
        probabilities = curvature / (curvature.sum(axis=0) + 1e-300)
    rows, outputs = np.nonzero(weight.T)
    units = rows
    if (groups := objective.task.training.groups) is not None:
        units = groups.levels().codes[rows]
        order = np.lexsort((outputs, units))
        rows = rows[order]
        outputs = outputs[order]
        units = units[order]
    # A row that is fitted beyond doubt may have no curvature at all.
    entry_weight = weight[outputs, rows]
    least = 1e-12 * entry_weight * (curvature.sum(axis=1) / weight.sum(axis=1))[outputs] + 1e-300
    loading = np.sqrt(np.maximum(curvature[outputs, rows], least))
    residuals = slope[outputs, rows] / loading
    return Linearisation(
        objective, root, rows, outputs, units, loading, residuals, entry_weight, probabilities
    )
