"""A primal-dual barrier method on Z = [[1, θ′], [θ, T]] for the relaxation of a clipped loss.

The rows' variables are eliminated, which leaves f(Z) − μ·log det Z with a Hessian of rank one for
each row. So a step solves a system in the rows or in the entries of Z, whichever are fewer. Z and
its multiplier are kept in the scaling of Nesterov and Todd: Z = G·diag(d)·G′ and G′ΛG = diag(d).
The kinks of the loss are rounded off by an amount that falls with μ.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.families.clipping.problem import (
    ClippedRelaxation,
    Minorants,
    ParameterMoments,
    newton_system_size,
)
from convexlearn.solvers.budget import Budget

NAME = "moment_newton"
RATIONALE = "the semidefinite matrix has a side for each feature, and the rows' variables drop out"
_MOST_STEPS = 300
# What μ is multiplied by. A large Z takes gentler cuts, until one step follows each.
_CUT = 0.2
_GENTLE_CUT = 0.5
_LARGE_SIDE = 300
# The fraction of the way to the cone's boundary that a step may go.
_TO_BOUNDARY = 0.8
_BATCH = 2**22


def _symmetric(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2


def _inverse(Y: Array, g0: Array, along: Array, across: Array) -> Callable[[Array], Array]:
    """Return a function that inverts I + B′B on symmetric matrices.

    Here (BΔ)ᵢ = yᵢ′Δ(acrossᵢ·yᵢ + alongᵢ·g₀).
    """
    used = (along != 0) | (across != 0)
    Y = Y[used]
    along = along[used]
    across = across[used]
    (n, side) = Y.shape
    N = across[:, None] * Y + along[:, None] * g0
    if newton_system_size(n, side - 1) < n:
        i, j = np.triu_indices(side)
        stretch = np.where(i == j, 1.0, math.sqrt(2))
        system = np.eye(len(i))
        batch = max(_BATCH // len(i), 1)
        for first in range(0, n, batch):
            y = Y[first : first + batch]
            normals = N[first : first + batch]
            B = (y[:, i] * normals[:, j] + y[:, j] * normals[:, i]) * (stretch / 2)
            system += B.T @ B
        solve = _solver(system)

        def on_entries(R: Array) -> Array:
            result = np.empty_like(R)
            result[i, j] = result[j, i] = solve(R[i, j] * stretch) / stretch
            return result

        return on_entries
    YY = Y @ Y.T
    YN = YY * across + np.outer(Y @ g0, along)
    YY *= across[:, None] * YN + np.outer(along, N @ g0)
    solve = _solver((YY + YN * YN.T) / 2 + np.eye(n))

    def on_rows(R: Array) -> Array:
        # The second pass takes back what cancellation lost in the first.
        result = R
        multipliers = np.zeros(n)
        for _ in range(2):
            more = solve(np.einsum("ij,ij->i", Y @ result, N) - multipliers)
            result = result - _symmetric((Y.T * more) @ N)
            multipliers = multipliers + more
        return result

    return on_rows


def _solver(system: Array) -> Callable[[Array], Array]:
    """Return a function that solves this positive definite system, which is overwritten."""
    from scipy.linalg import cho_factor, cho_solve

    if not len(system):
        return lambda right: right
    system[np.diag_indices_from(system)] *= 1 + 1e-14
    factor = cho_factor(system, overwrite_a=True, check_finite=False)
    return lambda right: cho_solve(factor, right, check_finite=False)


class _QuadraticModel:
    """The quadratic model at one iterate, in the moments of θ less its mean."""

    def __init__(self, problem: ClippedRelaxation, G: Array, d: Array) -> None:
        self.problem = problem
        self.d = d
        self.g0 = G[0]
        g0 = G[0]
        p = problem.n_features
        weight = problem.weight
        mean = G[1:] @ (d * g0) / (d @ g0**2)
        centred = G[1:] - np.outer(mean, g0)
        self.point = ParameterMoments(mean, centred * np.sqrt(d))
        self.Y = problem.X @ centred
        # The mean and the variance of each row's score.
        self.m = problem.shift + problem.X @ mean
        self.v = self.Y**2 @ d
        rows = problem.rows.envelope(self.m, self.v)
        self.rows = rows
        self.loss = float(weight @ rows.value)
        self.value = self.loss + problem.squares(self.point)[0] / 2

        def of_squares(part: slice) -> Array:
            block = centred[part]
            return block.T @ block + _symmetric(np.outer(g0, 2 * mean[part] @ block))

        self.of_w = of_squares(slice(p))
        scaled = np.sqrt(weight * rows.curvature)[:, None] * self.Y
        self.gradient = _symmetric(np.outer(g0, (weight * rows.slope) @ self.Y))
        self.gradient += (self.of_w - scaled.T @ scaled) / 2
        # The normals of Z₀₀ = 1 and of the region's boundary, on which an optimum lies.
        normals = [np.outer(g0, g0)]
        if problem.region is not None:
            normals.append(of_squares(slice(p, None)) - problem.region.growth * self.of_w)
        self.lengths = np.array([np.linalg.norm(each) for each in normals])
        self.normals = np.array(normals) / self.lengths[:, None, None]
        root = np.sqrt(weight)
        self._inverse = _inverse(self.Y, g0, root * rows.along, root * rows.across)
        self._solved = np.array([self._inverse(each) for each in self.normals])

    def step(self, mu: float, correction: Entrywise = 0.0) -> tuple[Array, float, float]:
        """Return Newton's step, the decrease that it promises, and the region's price."""
        right = np.diag(mu / self.d) - self.gradient - correction
        flat = self.normals.reshape(len(self.normals), -1)
        # Most of the right side lies along the normals, and would drown the rest.
        taken = np.linalg.solve(flat @ flat.T, flat @ right.ravel())
        right -= np.tensordot(taken, self.normals, 1)
        free = self._inverse(right)
        more = np.linalg.solve(flat @ self._solved.reshape(flat.shape).T, flat @ free.ravel())
        step = free - np.tensordot(more, self._solved, 1)
        decrease = float(np.vdot(step, right + correction))
        return step, decrease, 2 * float(((taken + more) / self.lengths)[-1])

    def corrected(self, step: Array, decrease: float, mu: float) -> tuple[Array, Array, float]:
        """Return the primal and dual steps and the decrease.

        They have Mehrotra's correction if a boundary is in the way.
        """
        d = self.d
        dual_step = np.diag(mu / d - d) - step
        max_length = min(_longest(_relative_eigenvalues(each, d)) for each in (step, dual_step))
        if max_length < 1:
            correction = 2 * max_length * _symmetric(step @ dual_step) / (d[:, None] + d)
            other, corrected_decrease, _ = self.step(mu, correction)
            if corrected_decrease > decrease / 5:
                return other, dual_step + step - other - correction, corrected_decrease
        return step, dual_step, decrease

    def moves(self, step: Array) -> tuple[Array, Array]:
        """Return what a step adds to the two moments of each score."""
        moved = self.Y @ step
        return moved @ self.g0, np.einsum("ij,ij->i", moved, self.Y)

    def dual(self, step: Array, price: float) -> Minorants:
        """Return the gradient that the model expects after the step, as a dual point."""
        rows = self.rows
        weight = self.problem.weight
        moves = self.moves(step)
        change = rows.along * moves[0] + rows.across * moves[1]
        slope = rows.slope + rows.along * change
        concavity = rows.curvature - 2 * rows.across * change
        return Minorants(weight * slope, weight * concavity, price)

    def length(self, step: Array, mu: float, decrease: float) -> float:
        """Return a step length by backtracking, or zero if nothing is gained."""
        values = _relative_eigenvalues(step, self.d)
        length = _longest(values)
        (dm, dv) = self.moves(step)
        of_w = float(np.vdot(self.of_w, step)) / 2
        for _ in range(30):
            v = self.v + length * dv - (length * dm) ** 2
            loss = self.problem.weight @ self.problem.rows.envelope(self.m + length * dm, v).value
            change = loss - self.loss + length * of_w - mu * np.log1p(length * values).sum()
            if change <= 1e-13 * self.value - 0.1 * length * decrease:
                return length
            length /= 2
        return 0.0


def _relative_eigenvalues(step: Array, d: Array) -> Array:
    """Return the eigenvalues of a step relative to the point that it starts from."""
    return np.asarray(np.linalg.eigvalsh(step / np.sqrt(np.outer(d, d))), float)


def _longest(values: Array) -> float:
    """Return the longest step, up to one, that these relative eigenvalues allow."""
    return _TO_BOUNDARY / max(-float(values[0]), _TO_BOUNDARY)


def _start(problem: ClippedRelaxation) -> tuple[Array, Array, float]:
    """Return G, d and μ at θ = 0, on the region's boundary."""
    p = problem.n_features
    size = problem.size(problem.ceiling)
    diagonal = [1.0, *[size / max(p, 1)] * p]
    if problem.region is not None:
        squared_length = size if p else 0.0
        diagonal.append(problem.region.constant + problem.region.growth * squared_length)
    mu = size / len(diagonal)
    return np.diag(np.sqrt(diagonal)) / mu**0.25, np.full(len(diagonal), math.sqrt(mu)), mu


def _moved(G: Array, d: Array, step: Array, dual_step: Array, mu: float) -> tuple[Array, Array]:
    """Return the scaling after the primal step, and as much of the dual one as is possible."""
    max_length = _longest(_relative_eigenvalues(dual_step, d))
    L = np.linalg.cholesky(np.diag(d) + step)
    squares, turn = np.linalg.eigh(L.T @ (np.diag(d) + max_length * dual_step) @ L)
    # Any positive d describes the same Z. Keeping it near √μ keeps Λ near the central path.
    new = np.sqrt(np.clip(squares, 1e-3 * mu, 1e3 * mu))
    return G @ (L @ turn) / np.sqrt(new), new


def solutions(
    problem: ClippedRelaxation, tolerance: float, budget: Budget
) -> Iterator[tuple[ParameterMoments, Minorants]]:
    """Yield ever more accurate points, from about the tolerance on. The latest comes last."""
    G, d, mu = _start(problem)
    latest = None
    side = len(d)
    since_cut = 0
    cut = gentlest = _GENTLE_CUT if side > _LARGE_SIDE else _CUT
    for _ in range(_MOST_STEPS):
        try:
            rows = problem.rows.softened(mu * side / float(problem.weight.sum()))
            model = _QuadraticModel(replace(problem, rows=rows), G, d)
            step, decrease, price = model.step(mu)
            size = problem.size(model.value)
            latest = (model.point, model.dual(step, price))
            gap = (mu * side + abs(decrease)) / size
            budget.report(gap)
            if gap <= tolerance:
                yield latest
                latest = None
            if budget.spent or not gap > max(1e-4 * tolerance, 1e-14):
                break
            # Leaving the central path early ends in tiny steps where Z is large.
            if decrease <= mu * side / 10 and np.abs(_relative_eigenvalues(step, d)).max() < 1:
                if since_cut == 1:
                    cut = max(0.6 * cut, _CUT)
                elif since_cut > 2:
                    cut = gentlest
                mu = mu * cut
                since_cut = 0
                step, decrease, _ = model.step(mu)
            step, dual_step, decrease = model.corrected(step, decrease, mu)
            length = model.length(step, mu, decrease)
            if not length or budget.spent:
                break
            G, d = _moved(G, d, length * step, dual_step, mu)
            since_cut += 1
        except np.linalg.LinAlgError:
            break
    if latest is not None:
        yield latest
