"""A structured loss with penalties.

w is a matrix W with a column for each of the cells' columns, flattened row by row. Its rows are for
the design's columns, with the intercept last, and then hold the shared weights, padded with zeros.
With a kernel the design is the identity, and its rows of W are coefficients per training row: the
loss sees their product with K, which is the *image* of w.

The loss is known through inference. Any output gives a *cut*: an affine function of the image that
is nowhere above its example's loss.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, SparseMatrix, dense, total
from convexlearn.families.structured.loss_over_parts import LossKind
from convexlearn.families.structured.structures.base import (
    BestOutputs,
    SparseEntries,
    Structure,
    StructuredOutputs,
)
from convexlearn.families.structured.summed_problem import FeatureUsage, SummedProblem
from convexlearn.features.gram import Gram
from convexlearn.functions.conic import Need
from convexlearn.problem.terms import Term


class AffineCuts(NamedTuple):
    """Affine functions of the image, one in each row."""

    slopes: SparseMatrix
    constants: Array


class StructuredSolution(NamedTuple):
    """Weights, with a guess at the dual point."""

    w: Array
    # The dual point: some outputs, and how much of its example's weight each has. The true output
    # has the rest. A smooth loss needs none, as its tangent at w serves.
    outputs: StructuredOutputs | None = None
    masses: Array | None = None
    # One for each penalty, if the solver has them.
    duals: list[Array] | None = None


@dataclass(frozen=True, eq=False)
class StructuredProblem(SummedProblem):
    """A structured problem whose examples are in memory."""

    structure: Structure
    kind: LossKind
    design: Array | SparseMatrix
    # Added to the cells.
    offset: Array | None
    # Of each example.
    weight: Array
    penalties: tuple[Term, ...]
    memory_budget: float
    gram: Gram | None = None
    strength: float = 0.0

    @property
    def k(self) -> int:
        return self.structure.shape[1]

    @property
    def n_columns(self) -> int:
        return int(self.design.shape[1])

    @property
    def n_shared(self) -> int:
        return self.structure.n_shared

    @property
    def is_exact(self) -> bool:
        return self.structure.is_exact

    @property
    def is_associative(self) -> bool:
        return self.structure.is_associative

    @property
    def weight_of_items(self) -> float:
        return float(self.weight @ np.maximum(np.diff(self.structure.ends), 1))

    @property
    def n_coupled(self) -> int:
        return self.structure.n_cells if self.gram else 0

    @cached_property
    def needs(self) -> frozenset[Need] | None:
        """What its conic form needs beyond a linear program, or None if it has no such form."""
        if not self.structure.has_program:
            return None
        needs: set[Need] = set()
        if self.kind == "crf":
            needs.add("exponential")
        if self.gram:
            needs.add("quadratic")
        return frozenset(needs).union(*(term.function.needs or () for term in self.penalties))

    @cached_property
    def reference(self) -> float:
        if self.kind != "hard":
            return float(self.weight @ self.losses(np.zeros(self.width))) or 1.0
        at_unit_weight = sum(
            term.function.value(np.eye(1, term.operator.shape[0])[0] * term.operator.row_norms)
            for term in self.penalties
        )
        return at_unit_weight or self.strength / 2 or 1.0

    def image(self, w: Array) -> Array:
        if self.gram is None:
            return w
        return np.append(self.gram @ w[: self.n_coupled].reshape(-1, self.k), w[self.n_coupled :])

    @cached_property
    def _row_blocks(self) -> list[tuple[slice, Array | SparseMatrix]]:
        """The design in runs of rows, one for each thread."""
        rows = np.arange(self.design.shape[0])
        chunks = parallel.shares(rows, min(self.design.size * self.k, 1e7))
        spans = [slice(chunk[0], chunk[-1] + 1) for chunk in chunks]
        return [(span, self.design[span]) for span in spans]

    def scores(
        self, image: Array, rows: Indices | None = None, design: Array | None = None
    ) -> Array:
        """Return the scores z. Given `rows` and their `design`, only those cells are filled in."""
        z = np.empty(self.structure.n_cells + self.structure.n_shared)
        cells, shared = self.structure.split(z)
        W = image[: self.first_shared].reshape(-1, self.k)
        blocks = self._row_blocks if rows is None else [(rows, design)]
        parallel.each(lambda block: cells.__setitem__(block[0], block[1] @ W), blocks)
        if self.offset is not None:
            filled = slice(None) if rows is None else rows
            cells[filled, 0] += self.offset[filled]
        shared[:] = image[self.first_shared :][: len(shared)]
        return z

    def adjoint(self, on_scores: Array) -> Array:
        """Return the gradient in the image of `on_scores`·z."""
        cells, shared = self.structure.split(on_scores)
        gradient = np.zeros(self.width)
        if self._row_blocks:
            parts = parallel.each(lambda block: block[1].T @ cells[block[0]], self._row_blocks)
            gradient[: self.first_shared] = total(parts).ravel()
        gradient[self.first_shared :][: len(shared)] = shared
        return gradient

    def most_violated(self, z: Array, examples: Indices) -> BestOutputs:
        """Return each example's most violated output, with its hinge loss as the value."""
        outputs, values = self.structure.best(z, examples, augmented=True)
        return BestOutputs(
            outputs, np.maximum(values - self.structure.true_usage[examples] @ z, 0.0)
        )

    def losses(self, image: Array) -> Array:
        """Return the loss of each example."""
        z = self.scores(image)
        structure = self.structure
        if self.kind != "crf":
            return self.most_violated(z, np.arange(structure.n_examples)).values
        return np.maximum(
            structure.marginals(z, self.weight).log_totals - structure.true_usage @ z, 0.0
        )

    @cached_property
    def _true_slope(self) -> Array:
        return self.adjoint(self.weight @ self.structure.true_usage)

    def tangent(self, image: Array) -> tuple[float, Array]:
        z = self.scores(image)
        structure = self.structure
        totals, expected = structure.marginals(z, self.weight)
        value = float(self.weight @ np.maximum(totals - structure.true_usage @ z, 0.0))
        return value, self.adjoint(expected) - self._true_slope

    def usage(self) -> FeatureUsage:
        cells, shared = self.structure.split(self.weight @ abs(self.structure.true_usage))
        squares = (self.design * self.design).T
        return FeatureUsage(
            weighted_squares=squares @ cells,
            squares=squares @ np.ones(len(cells)),
            shared=shared,
            total=float(cells.sum()),
            n_cells=cells.size,
            weight=float(self.weight.sum()),
            n_examples=len(self.weight),
        )

    def design_products(self) -> Array:
        return dense(self.design.T @ self.design)

    def largest_score(self, image: Array) -> float:
        return float(np.abs(self.scores(image)).max())

    def outscoring(self, direction: Array, columns: Indices) -> Array:
        plain = replace(self, offset=None, kind="hinge")
        examples = np.arange(len(self.weight))
        outputs = self.structure.best(plain.scores(direction), examples, augmented=False).outputs
        slopes = dense(plain.cuts(outputs).slopes[:, columns])
        return slopes[slopes @ direction[columns] > 1e-6]

    @cached_property
    def _sparse_design(self) -> SparseMatrix:
        from scipy import sparse

        return sparse.csr_array(self.design)

    def of_image(self, usage: SparseMatrix) -> AffineCuts:
        """Return linear functions of z, one in each row, as affine functions of the image."""
        from scipy import sparse

        structure = self.structure
        k = self.k
        stored = usage.tocoo()
        is_cell = stored.col < structure.n_cells
        owners = stored.row[is_cell].astype(np.intp)
        rows, columns = np.divmod(stored.col[is_cell], k)
        keys, key_of = np.unique(owners * k + columns, return_inverse=True)
        values = stored.data[is_cell]
        height = usage.shape[0]
        product = (
            sparse.csr_array((values, (key_of, rows)), (len(keys), structure.shape[0]))
            @ self._sparse_design
        )
        places = product.indices * np.intp(k) + np.repeat(keys % k, np.diff(product.indptr))
        ends = product.indptr[np.searchsorted(keys, k * np.arange(height + 1))]
        on_rows = sparse.csr_array((product.data, places, ends), (height, self.first_shared))
        shared_places = (stored.row[~is_cell], stored.col[~is_cell] - structure.n_cells)
        shared = (stored.data[~is_cell], shared_places)
        on_shared = sparse.csr_array(shared, (height, self.width - self.first_shared))
        from_offset = values * (0.0 if self.offset is None else self.offset[rows])
        return AffineCuts(
            sparse.hstack([on_rows, on_shared], format="csr"),
            np.bincount(owners, from_offset, height).astype(float),
        )

    def cuts(self, outputs: StructuredOutputs) -> AffineCuts:
        """Return the cut that each output gives. For a smooth loss its entropy replaces its Δ."""
        structure = self.structure
        count = len(outputs.examples)
        usage = outputs.totals(structure.usage(outputs.parts))
        true = structure.true_usage[outputs.examples]
        slopes, constants = self.of_image(usage.matrix(count, true.shape[1]) - true)
        costs = self._surprisals(outputs) if self.kind == "crf" else structure.cost(outputs.parts)
        return AffineCuts(
            slopes, constants + np.bincount(outputs.owners, costs * outputs.shares, count)
        )

    def _surprisals(self, outputs: StructuredOutputs) -> Array:
        """Return −log of each part's probability among those that compete with it.

        Their mean is the entropy.
        """
        balance: SparseEntries = self.structure.balance(outputs.parts)
        heads = np.empty(len(outputs.parts), np.intp)
        heads[balance.rows[balance.values > 0]] = balance.columns[balance.values > 0]
        keys = outputs.owners * (heads.max(initial=0) + 1) + heads
        groups = np.unique(keys, return_inverse=True)[1]
        shares = outputs.shares + 1e-300
        return np.log(np.bincount(groups, shares)[groups] / shares)
