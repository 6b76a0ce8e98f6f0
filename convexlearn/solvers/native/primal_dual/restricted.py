"""The saddle-point problem on a working set of rows and columns, as the compiled steps take it.

An entry outside the set stays at its kink or bound, so it adds a constant force to the other side.
"""

import math
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix, ends_of
from convexlearn.solvers.native.primal_dual import steps
from convexlearn.solvers.native.primal_dual.generation import Entries
from convexlearn.solvers.native.primal_dual.metric import LANCZOS_STEPS, Metric, operator_norm
from convexlearn.solvers.native.primal_dual.saddle import Iterate, Saddle, Side

# The work of an iteration on one variable, in visits to a stored entry.
_VISITS_PER_VARIABLE = 6
# Picking the working set out of the matrix and transposing it costs this many passes over it.
_PASSES_TO_PICK = 12
# Scaled rows have about unit length, so a smaller norm says that the working set is nearly empty.
_LEAST_NORM = 0.1


class Restricted:
    """Halpern's iteration on a working set, with all other entries as they are in `fixed`."""

    def __init__(self, saddle: Saddle, metric: Metric, fixed: Iterate, entries: Entries) -> None:
        self._saddle = saddle
        columns = np.flatnonzero(entries.columns)
        rows = np.flatnonzero(entries.rows)
        picked = saddle.matrix[rows][:, columns]
        # With rows in order of length the processor foresees where each ends, which saves a third.
        row_order = np.argsort(np.diff(picked.indptr), kind="stable")
        by_column = picked[row_order].T.tocsr()
        column_order = np.argsort(np.diff(by_column.indptr), kind="stable")
        by_column = by_column[column_order]
        self._rows = rows[row_order]
        self._columns = columns[column_order]
        self._matrix = by_column.T.tocsr()
        self._primal_matrix = _stored(-by_column)
        self._dual_matrix = _stored(self._matrix)
        self._outside = saddle.iterate_at(
            np.where(entries.columns, 0.0, fixed.w), np.where(entries.rows, 0.0, fixed.alpha)
        )
        # The norm of the matrix in the metric. One over it bounds the multiple of the steps.
        norm = operator_norm(self._matrix, metric.on(self._columns, self._rows))
        self.norm = max(norm, _LEAST_NORM)
        # What one iteration costs, and what all of the above did.
        self.visits = 2 * picked.nnz + _VISITS_PER_VARIABLE * entries.size
        self.visits_to_build = _PASSES_TO_PICK * saddle.matrix.nnz + 2 * LANCZOS_STEPS * self.visits
        # The iterations since the restart.
        self.age = 0

    def restart(self, anchor: Iterate, metric: Metric) -> None:
        """Anchor the iteration here, with the steps of this metric."""
        saddle = self._saddle
        columns = self._columns
        rows = self._rows
        self.age = 0
        self._metric = own = metric.on(columns, rows)
        given = self._primal_matrix, self._outside.on_primal, own.primal_steps, anchor.w
        self._primal = _side_state(saddle.primal, columns, *given)
        if own.pivot is not None:
            self._primal = self._primal._replace(pivot=own.pivot, means=own.means)
        given = self._dual_matrix, self._outside.on_dual, own.dual_steps, anchor.alpha
        self._dual = _side_state(saddle.dual, rows, *given)
        self._primal_norms = _norm_state(saddle.primal, columns, own.primal_steps)
        self._dual_norms = _norm_state(saddle.dual, rows, own.dual_steps)

    def iterate(self, count: int) -> float:
        """Take some iterations, and return ‖T(z) − z‖ in the norm in which T is nonexpansive.

        Return infinity if that is no norm, which shows that the step is too long.
        """
        primal = self._primal
        dual = self._dual
        steps.iterate(primal, self._primal_norms, dual, self._dual_norms, self.age, count)
        self.age += count
        of_primal = primal.reflection - primal.image
        of_dual = dual.reflection - dual.image
        coupling = float(of_dual @ (self._matrix @ of_primal))
        square = sum(self._metric.squared_lengths(of_primal, of_dual)) - 2 * coupling
        return math.sqrt(square) if square >= 0 else math.inf

    def image(self) -> tuple[Array, Array]:
        """Return w and α at T(z), with the entries outside the working set."""
        w = self._outside.w.copy()
        alpha = self._outside.alpha.copy()
        w[self._columns] = self._primal.image
        alpha[self._rows] = self._dual.image
        return w, alpha

    def vanishing_rows(self) -> Indices:
        """Return the rows under a norm whose argument the latest step has put at zero."""
        norms = self._dual_norms
        is_zero = np.repeat(norms.fractions == 0, np.diff(norms.group_ends))
        return self._rows[norms.places[is_zero]]


def _stored(matrix: SparseMatrix) -> tuple[Array, Any, Any]:
    """Return the values, indices and starts, with indices of a type that goes by size alone."""
    index = np.uint32 if max(matrix.nnz, *matrix.shape) < 2**32 else np.uint64
    return matrix.data, matrix.indices.astype(index), matrix.indptr.astype(index)


def _side_state(
    side: Side,
    kept: Indices,
    matrix: tuple[Array, Any, Any],
    fixed_force: Array,
    step: Array,
    x: Array,
) -> steps.SideState:
    return steps.SideState(
        *matrix,
        fixed_force[kept],
        step,
        below=step * side.below[kept],
        above=step * side.above[kept],
        damping=1 / (1 + step * side.softness[kept]),
        lower=side.lower[kept],
        upper=side.upper[kept],
        pivot=0,
        means=np.zeros(0),
        anchor=x[kept],
        point=x[kept],
        image=x[kept],
        reflection=x[kept],
    )


def _norm_state(side: Side, kept: Indices, step: Array) -> steps.NormState:
    """Return the side's norms on these entries. Any other entry under a norm must be zero."""
    norms = side.norms
    positions = np.full(len(side.lower), -1)
    positions[kept] = np.arange(len(kept))
    is_listed = positions[norms.places] >= 0
    places = positions[norms.places[is_listed]]
    weights = 1 / step[places] if side.is_dual else norms.weights[is_listed]
    groups, sizes = np.unique(norms.groups[is_listed], return_counts=True)
    group_ends = ends_of(sizes)
    norm_ends = ends_of(np.bincount(norms.owners[groups], minlength=len(norms.table)))
    return steps.NormState(
        places,
        weights,
        group_ends,
        norm_ends,
        norms.table,
        steps=(step[places] * weights**2)[group_ends[:-1]],
        lengths=np.zeros(len(groups)),
        fractions=np.ones(len(groups)),
        is_conjugate=side.is_dual,
    )
