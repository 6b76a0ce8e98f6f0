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
from convexlearn.families.clipping.problem import ClippedRelaxation, Minorants, ParameterMoments
from convexlearn.solvers.budget import Budget

NAME = "moment_newton"
RATIONALE = "the semidefinite matrix has a side for each feature, and the rows' variables drop out"
_MOST_STEPS = 300
# What μ is multiplied by. A large Z takes gentler cuts, until one step follows each.
_CUT = 0.2
_GENTLE_CUT = 0.5
_LARGE_SIDE = 300
# The share of the way to the cone's boundary that a step may go.
_REACH = 0.8
_BATCH = 2**22


def unknowns(n: int, width: int) -> int:
    """The side of the system that each step solves."""
    return min(n, (width + 1) * (width + 2) // 2)


def _symmetric(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2


def _inverse(Y: Array, g0: Array, along: Array, across: Array) -> Callable[[Array], Array]:
    """That of I + B′B on symmetric matrices, where (BΔ)ᵢ = yᵢ′Δ(acrossᵢ·yᵢ + alongᵢ·g₀)."""
    used = (along != 0) | (across != 0)
    Y = Y[used]
    along = along[used]
    across = across[used]
    (n, side) = Y.shape
    N = across[:, None] * Y + along[:, None] * g0
    if unknowns(n, side - 1) < n:
        i, j = np.triu_indices(side)
        stretch = np.where(i == j, 1.0, math.sqrt(2))
        system = np.eye(len(i))
        batch = max(_BATCH // len(i), 1)
        for first in range(0, n, batch):
            y = Y[first : first + batch]
            own = N[first : first + batch]
            B = (y[:, i] * own[:, j] + y[:, j] * own[:, i]) * (stretch / 2)
            system += B.T @ B
        solve = _solver(system)

        def on_entries(R: Array) -> Array:
            found = np.empty_like(R)
            found[i, j] = found[j, i] = solve(R[i, j] * stretch) / stretch
            return found

        return on_entries
    YY = Y @ Y.T
    YN = YY * across + np.outer(Y @ g0, along)
    YY *= across[:, None] * YN + np.outer(along, N @ g0)
    solve = _solver((YY + YN * YN.T) / 2 + np.eye(n))

    def on_rows(R: Array) -> Array:
        # The second pass takes back what cancellation lost in the first.
        found = R
        pulls = np.zeros(n)
        for _ in range(2):
            more = solve(np.einsum("ij,ij->i", Y @ found, N) - pulls)
            found = found - _symmetric((Y.T * more) @ N)
            pulls = pulls + more
        return found

    return on_rows


def _solver(system: Array) -> Callable[[Array], Array]:
    from scipy.linalg import cho_factor, cho_solve

    if not len(system):
        return lambda right: right
    system[np.diag_indices_from(system)] *= 1 + 1e-14
    factor = cho_factor(system, overwrite_a=True, check_finite=False)
    return lambda right: cho_solve(factor, right, check_finite=False)


class _Model:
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
        self.m, self.v = problem.shift + problem.X @ mean, self.Y**2 @ d
        self.rows = rows = problem.rows.envelope(self.m, self.v)
        self.loss = float(weight @ rows.value)
        self.value = self.loss + problem.squares(self.point)[0] / 2

        def of_squares(part: slice) -> Array:
            lines = centred[part]
            return lines.T @ lines + _symmetric(np.outer(g0, 2 * mean[part] @ lines))

        self.of_w, bent = of_squares(slice(p)), np.sqrt(weight * rows.curvature)[:, None] * self.Y
        self.gradient = _symmetric(np.outer(g0, (weight * rows.slope) @ self.Y))
        self.gradient += (self.of_w - bent.T @ bent) / 2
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
        """Newton's step, the fall that it promises at first order, and the region's price."""
        right = np.diag(mu / self.d) - self.gradient - correction
        flat = self.normals.reshape(len(self.normals), -1)
        # Most of the right side lies along the normals, and would drown the rest.
        taken = np.linalg.solve(flat @ flat.T, flat @ right.ravel())
        right -= np.tensordot(taken, self.normals, 1)
        free = self._inverse(right)
        more = np.linalg.solve(flat @ self._solved.reshape(flat.shape).T, flat @ free.ravel())
        step = free - np.tensordot(more, self._solved, 1)
        fall = float(np.vdot(step, right + correction))
        return step, fall, 2 * float(((taken + more) / self.lengths)[-1])

    def corrected(self, step: Array, fall: float, mu: float) -> tuple[Array, Array, float]:
        """Both steps and the fall, with Mehrotra's correction if a boundary is in the way."""
        d = self.d
        dual_step = np.diag(mu / d - d) - step
        reach = min(_longest(_shares(each, d)) for each in (step, dual_step))
        if reach < 1:
            correction = 2 * reach * _symmetric(step @ dual_step) / (d[:, None] + d)
            other, its_fall, _ = self.step(mu, correction)
            if its_fall > fall / 5:
                return other, dual_step + step - other - correction, its_fall
        return step, dual_step, fall

    def moves(self, step: Array) -> tuple[Array, Array]:
        """What it adds to the two moments of each score."""
        moved = self.Y @ step
        return moved @ self.g0, np.einsum("ij,ij->i", moved, self.Y)

    def dual(self, step: Array, price: float) -> Minorants:
        """The gradient that the model expects after the step."""
        rows = self.rows
        weight = self.problem.weight
        moves = self.moves(step)
        change = rows.along * moves[0] + rows.across * moves[1]
        slope = rows.slope + rows.along * change
        bend = rows.curvature - 2 * rows.across * change
        return Minorants(weight * slope, weight * bend, price)

    def length(self, step: Array, mu: float, fall: float) -> float:
        """By backtracking; zero if nothing is gained."""
        values = _shares(step, self.d)
        length = _longest(values)
        (dm, dv) = self.moves(step)
        of_w = float(np.vdot(self.of_w, step)) / 2
        for _ in range(30):
            v = self.v + length * dv - (length * dm) ** 2
            loss = self.problem.weight @ self.problem.rows.envelope(self.m + length * dm, v).value
            change = loss - self.loss + length * of_w - mu * np.log1p(length * values).sum()
            if change <= 1e-13 * self.value - 0.1 * length * fall:
                return length
            length /= 2
        return 0.0


def _shares(step: Array, d: Array) -> Array:
    """The eigenvalues of a step relative to the point that it starts from."""
    return np.asarray(np.linalg.eigvalsh(step / np.sqrt(np.outer(d, d))), float)


def _longest(values: Array) -> float:
    return _REACH / max(-float(values[0]), _REACH)


def _start(problem: ClippedRelaxation) -> tuple[Array, Array, float]:
    """G, d and μ at θ = 0, on the region's boundary."""
    p = problem.n_features
    size = problem.size(problem.ceiling)
    diagonal = [1.0, *[size / max(p, 1)] * p]
    if problem.region is not None:
        diagonal.append(problem.region.room + problem.region.growth * size * bool(p))
    mu = size / len(diagonal)
    return np.diag(np.sqrt(diagonal)) / mu**0.25, np.full(len(diagonal), math.sqrt(mu)), mu


def _moved(G: Array, d: Array, step: Array, dual_step: Array, mu: float) -> tuple[Array, Array]:
    """The scaling after the primal step, and as much of the dual one as is possible."""
    reach = _longest(_shares(dual_step, d))
    L = np.linalg.cholesky(np.diag(d) + step)
    squares, turn = np.linalg.eigh(L.T @ (np.diag(d) + reach * dual_step) @ L)
    # Any positive d describes the same Z. Keeping it near √μ keeps Λ near the central path.
    new = np.sqrt(np.clip(squares, 1e-3 * mu, 1e3 * mu))
    return G @ (L @ turn) / np.sqrt(new), new


def solutions(
    problem: ClippedRelaxation, tolerance: float, budget: Budget
) -> Iterator[tuple[ParameterMoments, Minorants]]:
    """Ever more accurate ones, from about the tolerance on. The latest iterate comes last."""
    G, d, mu = _start(problem)
    latest = None
    side = len(d)
    since_cut = 0
    cut = gentlest = _GENTLE_CUT if side > _LARGE_SIDE else _CUT
    for _ in range(_MOST_STEPS):
        try:
            rows = problem.rows.softened(mu * side / float(problem.weight.sum()))
            model = _Model(replace(problem, rows=rows), G, d)
            step, fall, price = model.step(mu)
            size = problem.size(model.value)
            latest = (model.point, model.dual(step, price))
            budget.report(gap := (mu * side + abs(fall)) / size)
            if gap <= tolerance:
                yield latest
                latest = None
            if budget.spent or not gap > max(1e-4 * tolerance, 1e-14):
                break
            # Leaving the central path early ends in tiny steps where Z is large.
            if fall <= mu * side / 10 and np.abs(_shares(step, d)).max() < 1:
                cut = max(0.6 * cut, _CUT) if since_cut == 1 else gentlest if since_cut > 2 else cut
                mu = mu * cut
                since_cut = 0
                step, fall, _ = model.step(mu)
            step, dual_step, fall = model.corrected(step, fall, mu)
            if not (length := model.length(step, mu, fall)) or budget.spent:
                break
            G, d = _moved(G, d, length * step, dual_step, mu)
            since_cut += 1
        except np.linalg.LinAlgError:
            break
    if latest is not None:
        yield latest
