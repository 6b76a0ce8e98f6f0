"""The codes c of new rows on a fixed dictionary D: for each, the least of

    loss(cD + b) + ½ Σ ridgeₖ·cₖ²,     or of     loss(cD + b) + β‖c‖₁.

Under the trace norm, ridge = β/σ makes this the condition that the training rows' own codes meet.
Newton's method takes many rows at once. Kinks are met by the method of multipliers.
"""

from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.families.latent.problem.cell_losses import CellLoss, JointLoss, SeparableLoss
from convexlearn.functions.piecewise import as_quadratic

# The cells of some rows, whose scores are measured from zero.
LossOfRows = Callable[[Indices], CellLoss]
_AT_ONCE = 4_000_000
_MOST_STEPS = 100


def ridge_codes(cell_loss: LossOfRows, n: int, atoms: Array, bias: Array, ridge: Array) -> Array:
    """Return the codes of n rows under a ridge. `bias` has a row for each row, or one for all."""
    codes = np.zeros((n, len(atoms)))
    rows = np.arange(n)
    if not len(atoms):
        return codes
    bias = np.broadcast_to(bias, (n, atoms.shape[1]))
    cells = cell_loss(rows)
    # In these units the penalty is ½‖c‖².
    scaled = atoms / np.sqrt(ridge)[:, None]
    if isinstance(cells, SeparableLoss) and as_quadratic(cells.function) is not None:
        whole = cells.observed.all(axis=1)
        hessian = scaled @ scaled.T + np.eye(len(atoms))
        codes[whole] = -(bias + cells.shift)[whole] @ np.linalg.solve(hessian, scaled).T
        rows = rows[~whole]
    step = max(_AT_ONCE // atoms.size, 1)
    for batch in (rows[first : first + step] for first in range(0, len(rows), step)):
        codes[batch] = _Batch(cell_loss, batch, scaled, bias[batch]).solve()
    return codes / np.sqrt(ridge)


class _Batch:
    """The codes of some rows, which take their Newton steps together."""

    def __init__(self, cell_loss: LossOfRows, rows: Indices, atoms: Array, bias: Array) -> None:
        self.cell_loss = cell_loss
        self.rows = rows
        self.atoms = atoms
        self.bias = bias
        self.codes = np.zeros((len(rows), len(atoms)))
        self.alpha = np.zeros(bias.shape)
        self.sigma = np.inf

    def solve(self) -> Array:
        """Return the codes, by the method of multipliers where the loss has kinks."""
        unsolved = np.arange(len(self.rows))
        cells = self.cell_loss(self.rows)
        if cells.function.has_gradient:
            self._descend(unsolved)
            return self.codes
        assert isinstance(cells, SeparableLoss)
        unit = float(np.abs((self.bias + cells.shift) * cells.observed).mean()) or cells.unit
        for turn in range(40):
            self.sigma = 10.0 ** min(turn, 6) / unit
            self._descend(unsolved)
            slope = self._derivatives(
                self.cell_loss(self.rows[unsolved]), unsolved, self.codes[unsolved]
            )[0]
            moved = np.abs(slope - self.alpha[unsolved]).max(axis=1) / self.sigma
            self.alpha[unsolved] = slope
            unsolved = unsolved[moved > 1e-10 * unit]
            if not len(unsolved):
                break
        return self.codes

    def _derivatives(self, cells: CellLoss, rows: Indices, codes: Array) -> tuple[Array, Array]:
        scores = codes @ self.atoms + self.bias[rows] + self.alpha[rows] / self.sigma
        if isinstance(cells, SeparableLoss):
            return cells.derivatives(scores, self.sigma)
        assert isinstance(cells, JointLoss)
        slope, chances = np.zeros((2, *scores.shape))
        chances[cells.rows] = cells.chances(scores)
        slope[cells.rows] = chances[cells.rows] - cells.shares
        return slope, chances

    def _descend(self, rows: Indices) -> None:
        """Take Newton steps on these rows until each has converged."""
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
            rows = rows[sizes > 1e-9 * np.abs(self.codes[rows]).max(axis=1)]
            if not len(rows):
                return

    def _lengths(self, rows: Indices, step: Array, descent: Array) -> Array:
        """Return where along each step the slope has about vanished, by bisection."""
        length = np.ones(len(rows))
        low = np.zeros(len(rows))
        high = np.ones(len(rows))
        searching = np.arange(len(rows))
        for _ in range(50):
            codes = self.codes[rows[searching]] + length[searching, None] * step[searching]
            slope = self._derivatives(
                self.cell_loss(self.rows[rows[searching]]), rows[searching], codes
            )[0]
            rise = np.sum((slope @ self.atoms.T + codes) * step[searching], axis=1)
            is_short = rise <= 0
            low[searching[is_short]] = length[searching[is_short]]
            high[searching[~is_short]] = length[searching[~is_short]]
            is_near = (rise <= -0.01 * descent[searching]) & (rise >= 0.3 * descent[searching])
            is_tiny = np.abs(step[searching]).max(axis=1) <= 1e-9 * np.abs(codes).max(axis=1)
            searching = searching[~(is_near | is_tiny) & (low[searching] < 1)]
            if not len(searching):
                break
            length[searching] = np.where(
                low[searching] > 0, (low + high)[searching] / 2, high[searching] / 4
            )
        return length[:, None]


def sparse_code(cells: SeparableLoss, atoms: Array, bias: Array, strength: float) -> Array:
    """Return the `l1` code of one row with no gaps. It is a lasso, for the usual solvers."""
    from convexlearn.features.operators import Dense, Selection
    from convexlearn.functions.piecewise import Piece, Piecewise
    from convexlearn.problem.terms import Problem, Term
    from convexlearn.solvers.budget import Budget
    from convexlearn.solvers.registry import SOLVERS

    k = len(atoms)
    shift = cells.argument(bias[None])
    if not k or not (size := cells.function.value(shift)):
        return np.zeros(k)
    loss = Term(cells.function, Dense(np.asfortranarray(atoms.T)), shift)
    penalty = Term(Piecewise(Piece(-strength, strength)), Selection(np.arange(k), np.ones(k), k))
    unit = float(np.abs(shift).mean()) or 1.0
    problem = Problem((loss,), (penalty,), unit, size, size, lambda: size)
    solver = SOLVERS["interior_point" if isinstance(cells.function, Piecewise) else "newton"]
    code = next(solver.solutions(problem, 1e-10, Budget()), problem.zero_solution()).w
    return code * (np.abs(code) > 1e-7 * unit)
