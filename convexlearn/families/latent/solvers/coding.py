"""The codes c of new rows on a fixed dictionary D: for each, the least of

    loss(cD + b) + ½ Σ ridgeₖ·cₖ²,     or of     loss(cD + b) + β‖c‖₁.

Under the trace norm, ridge = β/σ makes this the condition that the training rows' own codes meet.
Newton's method takes many rows at once. Kinks are met by the method of multipliers.
"""

from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.families.latent.problem.cell_losses import CellLoss, SeparableLoss
from convexlearn.families.latent.problem.joint_loss import JointLoss
from convexlearn.functions.piecewise import as_quadratic

# The cells of some rows, whose scores are measured from zero.
LossOfRows = Callable[[Indices], CellLoss]
_AT_ONCE = 4_000_000
_MOST_STEPS = 100


def ridge_codes(cell_loss: LossOfRows, n: int, atoms: Array, level: Array, ridge: Array) -> Array:
    """`level` has a row for each row, or one for all."""
    codes = np.zeros((n, len(atoms)))
    rows = np.arange(n)
    if not len(atoms):
        return codes
    level = np.broadcast_to(level, (n, atoms.shape[1]))
    cells = cell_loss(rows)
    # In these units the penalty is ½‖c‖².
    scaled = atoms / np.sqrt(ridge)[:, None]
    if isinstance(cells, SeparableLoss) and as_quadratic(cells.function) is not None:
        whole = cells.seen.all(axis=1)
        hessian = scaled @ scaled.T + np.eye(len(atoms))
        codes[whole] = -(level + cells.shift)[whole] @ np.linalg.solve(hessian, scaled).T
        rows = rows[~whole]
    step = max(_AT_ONCE // atoms.size, 1)
    for some in (rows[first : first + step] for first in range(0, len(rows), step)):
        codes[some] = _Batch(cell_loss, some, scaled, level[some]).solve()
    return codes / np.sqrt(ridge)


class _Batch:
    def __init__(self, cell_loss: LossOfRows, rows: Indices, atoms: Array, level: Array) -> None:
        self.cell_loss = cell_loss
        self.rows = rows
        self.atoms = atoms
        self.level = level
        self.codes = np.zeros((len(rows), len(atoms)))
        self.alpha = np.zeros(level.shape)
        self.sigma = np.inf

    def solve(self) -> Array:
        left = np.arange(len(self.rows))
        cells = self.cell_loss(self.rows)
        if cells.function.has_gradient:
            self._descend(left)
            return self.codes
        assert isinstance(cells, SeparableLoss)
        unit = float(np.abs((self.level + cells.shift) * cells.seen).mean()) or cells.unit
        for turn in range(40):
            self.sigma = 10.0 ** min(turn, 6) / unit
            self._descend(left)
            slope = self._derivatives(self.cell_loss(self.rows[left]), left, self.codes[left])[0]
            moved = np.abs(slope - self.alpha[left]).max(axis=1) / self.sigma
            self.alpha[left] = slope
            if not len(left := left[moved > 1e-10 * unit]):
                break
        return self.codes

    def _derivatives(self, cells: CellLoss, rows: Indices, codes: Array) -> tuple[Array, Array]:
        scores = codes @ self.atoms + self.level[rows] + self.alpha[rows] / self.sigma
        if isinstance(cells, SeparableLoss):
            return cells.derivatives(scores, self.sigma)
        assert isinstance(cells, JointLoss)
        slope, chances = np.zeros((2, *scores.shape))
        chances[cells.rows] = cells.chances(scores)
        slope[cells.rows] = chances[cells.rows] - cells.shares
        return slope, chances

    def _descend(self, rows: Indices) -> None:
        atoms = self.atoms
        for _ in range(_MOST_STEPS):
            cells = self.cell_loss(self.rows[rows])
            codes = self.codes[rows]
            slope, curvature = self._derivatives(cells, rows, codes)
            gradient = slope @ atoms.T + codes
            hessian = (atoms * curvature[:, None, :]) @ atoms.T + np.eye(len(atoms))
            if isinstance(cells, JointLoss):
                means = curvature @ atoms.T
                hessian -= means[:, :, None] * means[:, None, :]
            step = np.asarray(np.linalg.solve(hessian, -gradient[..., None])[..., 0], float)
            self.codes[rows] += step * self._lengths(rows, step, np.sum(gradient * step, axis=1))
            sizes = np.abs(step).max(axis=1)
            if not len(rows := rows[sizes > 1e-9 * np.abs(self.codes[rows]).max(axis=1)]):
                return

    def _lengths(self, rows: Indices, step: Array, descent: Array) -> Array:
        """Where along each step the slope has about vanished, by bisection."""
        length = np.ones(len(rows))
        low = np.zeros(len(rows))
        high = np.ones(len(rows))
        left = np.arange(len(rows))
        for _ in range(50):
            codes = self.codes[rows[left]] + length[left, None] * step[left]
            slope = self._derivatives(self.cell_loss(self.rows[rows[left]]), rows[left], codes)[0]
            rise = np.sum((slope @ self.atoms.T + codes) * step[left], axis=1)
            is_short = rise <= 0
            low[left[is_short]], high[left[~is_short]] = (
                length[left[s]] for s in (is_short, ~is_short)
            )
            is_near = (rise <= -0.01 * descent[left]) & (rise >= 0.3 * descent[left])
            is_tiny = np.abs(step[left]).max(axis=1) <= 1e-9 * np.abs(codes).max(axis=1)
            if not len(left := left[~(is_near | is_tiny) & (low[left] < 1)]):
                break
            length[left] = np.where(low[left] > 0, (low + high)[left] / 2, high[left] / 4)
        return length[:, None]


def sparse_code(cells: SeparableLoss, atoms: Array, level: Array, strength: float) -> Array:
    """Of one row with no gaps. It is a lasso, for the usual solvers."""
    from convexlearn.features.operators import Dense, Selection
    from convexlearn.functions.piecewise import Piece, Piecewise
    from convexlearn.problem.terms import Problem, Term
    from convexlearn.solvers.budget import Budget
    from convexlearn.solvers.registry import SOLVERS

    k = len(atoms)
    shift = cells.argument(level[None])
    if not k or not (size := cells.function.value(shift)):
        return np.zeros(k)
    loss = Term(cells.function, Dense(np.asfortranarray(atoms.T)), shift)
    penalty = Term(Piecewise(Piece(-strength, strength)), Selection(np.arange(k), np.ones(k), k))
    unit = float(np.abs(shift).mean()) or 1.0
    problem = Problem((loss,), (penalty,), unit, size, size, lambda: size)
    solver = SOLVERS["interior_point" if isinstance(cells.function, Piecewise) else "newton"]
    code = next(solver.solutions(problem, 1e-10, Budget()), problem.zero_solution()).w
    return code * (np.abs(code) > 1e-7 * unit)
