"""The saddle-point problem on a working set of rows and columns, as the compiled steps take it.

An entry outside the set stays at its kink or bound, so it adds a constant force to the other side.
"""

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, SparseMatrix, ends_of
from convexlearn.features import sparse_loops
from convexlearn.solvers.native.primal_dual import steps
from convexlearn.solvers.native.primal_dual.metric import LANCZOS_STEPS, Metric, operator_norm
from convexlearn.solvers.native.primal_dual.saddle import Saddle, Side

# The work of an iteration on one variable, in visits to a stored entry.
_VISITS_PER_VARIABLE = 6
# Picking the working set out of the matrix and transposing it costs this many passes over it.
_PASSES_TO_PICK = 12
# No scaled row is shorter than one, so a smaller norm only says that the working set is thin.
_LEAST_NORM = 0.1


class Restricted:
    """Halpern's iteration on these columns and rows, with all other entries of w and α fixed."""

    def __init__(
        self, saddle: Saddle, metric: Metric, w: Array, alpha: Array, columns: Mask, rows: Mask
    ) -> None:
        self._saddle = saddle
        self.has_column = columns
        self.has_row = rows
        picked = saddle.matrix[np.flatnonzero(rows)][:, np.flatnonzero(columns)]
        # In order of length, the processor foresees where each row ends, which halves its cost.
        row_order = np.argsort(np.diff(picked.indptr), kind="stable")
        by_column = picked[row_order].T.tocsr()
        column_order = np.argsort(np.diff(by_column.indptr), kind="stable")
        self._rows = np.flatnonzero(rows)[row_order]
        self._columns = np.flatnonzero(columns)[column_order]
        self._by_column = by_column[column_order]
        self._by_row = self._by_column.T.tocsr()
        self._by_column.data *= -1
        self._fixed_forces = saddle.forces(np.where(columns, 0.0, w), np.where(rows, 0.0, alpha))
        pivot = metric.pivot
        self._metric = Metric(
            metric.primal_steps[self._columns],
            metric.dual_steps[self._rows],
            None if pivot is None else int(np.argmax(self._columns == pivot)),
            metric.means[self._columns],
        )
        self.norm = max(operator_norm(self._by_row, self._metric), _LEAST_NORM)
        # What one iteration costs, and what all of the above did.
        self.visits = 2 * picked.nnz + _VISITS_PER_VARIABLE * sum(picked.shape)
        self.visits_to_build = _PASSES_TO_PICK * saddle.matrix.nnz + 2 * LANCZOS_STEPS * self.visits
        self.age = 0

    def restart(self, w: Array, alpha: Array, weight: float, step: float) -> None:
        """Anchor the iteration here, with the primal steps divided and the dual ones multiplied by
        the weight. The product of `step` and `norm` must not exceed one."""
        metric = self._metric
        saddle = self._saddle
        self.age = 0
        self._weight = weight
        self._step = step
        on_primal, on_dual = self._fixed_forces
        primal_steps = metric.primal_steps * (step / weight)
        dual_steps = metric.dual_steps * (step * weight)
        primal = _side_state(
            saddle.primal, self._columns, self._by_column, on_primal, primal_steps, w
        )
        if metric.pivot is not None:
            primal = primal._replace(pivot=metric.pivot, means=metric.means)
        self._primal = primal
        self._dual = _side_state(saddle.dual, self._rows, self._by_row, on_dual, dual_steps, alpha)
        self._primal_norms = _norm_state(saddle.primal, self._columns, primal_steps)
        self._dual_norms = _norm_state(saddle.dual, self._rows, dual_steps)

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
        primal_square, dual_square = self._metric.squared_lengths(of_primal, of_dual)
        coupling = float(of_dual @ (self._by_row @ of_primal))
        square = (primal_square * self._weight + dual_square / self._weight) / self._step
        square -= 2 * coupling
        return float(np.sqrt(square)) if square >= 0 else np.inf

    def write_into(self, w: Array, alpha: Array) -> None:
        """Put T(z) into the whole vectors."""
        w[self._columns] = self._primal.image
        alpha[self._rows] = self._dual.image

    def vanishing_rows(self) -> Indices:
        """Return the rows under a norm whose argument the latest step has put at zero."""
        norms = self._dual_norms
        is_zero = np.repeat(norms.fractions == 0, np.diff(norms.group_ends))
        return self._rows[norms.places[is_zero]]


def _side_state(
    side: Side, kept: Indices, matrix: SparseMatrix, fixed_force: Array, step: Array, x: Array
) -> steps.SideState:
    values, columns, starts = sparse_loops.stored(matrix)
    return steps.SideState(
        values,
        columns,
        starts,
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
