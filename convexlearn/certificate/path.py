"""The certificates of many points of a path, from one product each way with the design.

It is for one output, a smooth loss f and a `PenaltyPath` φ. A point's dual α is a solver's guess or
else the loss's slope, corrected to be orthogonal to the free columns. With G = A'α, and θ ≤ 1 the
largest multiple for which φ* is finite, the optimum is at least

    θ·α'shift − f*(θα) − φ*(−θG).

That is the bound of `dual`, with the penalties' duals chosen in closed form. They are written out
only for a point that asks for them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, Mask, total
from convexlearn.certificate.denominator import changeable_part
from convexlearn.certificate.dual import ROUNDING, Bound
from convexlearn.certificate.gap import Certificate, judged
from convexlearn.certificate.weak_directions import SUM_ERROR, weak_directions
from convexlearn.features.operators import CACHE_ENTRIES, Dense, Explicit
from convexlearn.functions.base import Function
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.far_targets import far_limit
from convexlearn.problem.groupwise import Groupwise, penalty_duals
from convexlearn.problem.penalty_path import PenaltyPath, with_penalties
from convexlearn.problem.terms import Problem, Solution, Term

# Each point solves a system with a row for each free column.
_MOST_FREE = 32
# θ is this much smaller than it need be, so that no rounding leaves the domain of φ*.
_INSIDE = 1 + 4 * float(np.finfo(float).eps)


def has_smooth_scores(problem: Problem) -> bool:
    """Return whether the loss has a gradient, and one score for each row."""
    loss = problem.loss
    return not problem.per_output and (loss.smooth or (loss.compares_rows and loss.has_gradient))


def has_path_certificate(problem: Problem, path: PenaltyPath) -> bool:
    """Return whether a `PathCertifier` takes this problem."""
    if problem.is_distributed or not has_smooth_scores(problem):
        return False
    if not all(isinstance(block.operator, Explicit) for block in problem.blocks):
        return False
    penalty = path.at(1.0)
    # A bound alone has duals of one sign, and a square beside a group has no conjugate to hand.
    is_covered = (penalty.threshold > 0) | (penalty.l2 > 0) | problem.free_columns
    return bool(
        is_covered.all()
        and not np.any((penalty.weight > 0) & (penalty.l2 > 0))
        and np.count_nonzero(problem.free_columns) <= _MOST_FREE
        and far_limit(problem) is None
    )


class PointDuals(NamedTuple):
    """The feasible dual behind one point's bound. It holds none of the data."""

    path: PenaltyPath
    factor: float
    theta: float
    of_blocks: list[Array]
    gradient: Array

    def by_term(self) -> list[Array]:
        """Return the dual of each of the problem's terms."""
        gradient = self.theta * self.gradient
        maximiser = _maximiser(self.path.at(self.factor), -gradient)
        of_penalties = penalty_duals(self.path.terms_at(self.factor), maximiser, gradient)
        return [self.theta * alpha for alpha in self.of_blocks] + of_penalties


class PathProofs(NamedTuple):
    """The certificates of some points, and what was computed for them, with a row for each."""

    # Their solutions leave the duals out.
    certificates: list[Certificate]
    duals: list[PointDuals]
    # The loss's arguments, block by block.
    arguments: list[Array]
    # The loss's gradient, with the free columns minimised out.
    gradients: Array


class _LossDuals(NamedTuple):
    """The loss at some points, and its duals block by block, with a row for each point."""

    losses: Array
    alphas: list[Array]
    # Whether they cancel on the free columns.
    is_valid: Mask
    # Takes each point's θ, and gives each block's conjugate at θα, or a bound on it.
    conjugates_at: Callable[[Array], list[Array]]


class PathCertifier:
    """Judges points of a problem for which `has_path_certificate` holds."""

    def __init__(self, problem: Problem, path: PenaltyPath) -> None:
        self._problem = problem
        self._path = path
        self._free = np.flatnonzero(problem.free_columns)
        self._free_columns = [
            block.operator.take(np.arange(block.operator.shape[0]), self._free)
            for block in problem.blocks
        ]
        self._lengths = np.sqrt(total(block.operator.column_norms**2 for block in problem.blocks))
        self._least_clear = np.inf

    def is_clear_at(self, factor: float) -> bool:
        """Return whether no weak direction could hide a gain, at this factor or any above it."""
        if factor < self._least_clear:
            if weak_directions(with_penalties(self._problem, self._path.terms_at(factor))):
                return False
            self._least_clear = factor
        return True

    def certify(self, factors: Array, W: Array, guesses: list[Array] | None) -> PathProofs:
        """Judge each row of W at its factor, with any guesses at the blocks' duals.

        Nothing about either is trusted.
        """
        problem = self._problem
        blocks = problem.blocks
        used = np.flatnonzero(W.any(axis=0))
        arguments = parallel.each(lambda block: _arguments(block, W, used), blocks)
        if problem.loss.compares_rows:
            losses, alphas, is_valid, conjugates_at = self._by_tangents(arguments[0])
        else:
            losses, alphas, is_valid, conjugates_at = self._by_conjugates(arguments, guesses)
        G = total(parallel.each(lambda block, A: _design(block).adjoint_many(A), blocks, alphas))
        features = self._features_that_count(float(factors.min()), used, G)
        penalty = self._path.on(features).at(factors[:, None])
        X = W[:, features]
        theta = 1 / _overshoot(penalty, G[:, features])
        objectives = problem.constant + losses + _penalty_values(penalty, X)
        is_valid &= np.all((penalty.lower <= X) & (penalty.upper >= X), axis=1)
        is_valid &= np.isfinite(objectives) & self.is_clear_at(float(factors.min()))

        pulls = -theta[:, None] * G[:, features]
        maximiser = _maximiser(penalty, pulls)
        conjugates = np.vecdot(pulls, maximiser) - _penalty_values(penalty, maximiser)
        values = problem.constant - conjugates
        magnitudes = np.abs(conjugates)
        for block, A, conjugates in zip(blocks, alphas, conjugates_at(theta), strict=True):
            shift = np.broadcast_to(block.shift, A.shape[1])
            values += theta * (A @ shift) - conjugates
            magnitudes += theta * (np.abs(A) @ np.abs(shift)) + np.abs(conjugates)
        # What rounding leaves of Σ Aⱼ'αⱼ is charged. Cauchy and Schwarz bound its summands.
        dual_lengths = np.sqrt(total(np.vecdot(A, A) for A in alphas))
        products = 2 * dual_lengths * (np.abs(W[:, used]) @ self._lengths[used])
        values -= np.abs(np.vecdot(G[:, self._free], W[:, self._free])) + SUM_ERROR * products
        values = np.where(is_valid & (values > problem.constant), values, problem.constant)
        objectives = np.where(is_valid, objectives, np.inf)

        figures = np.column_stack([objectives, losses, values, magnitudes + products]).tolist()
        certificates = [self._judged(w, *each) for w, each in zip(W, figures, strict=True)]
        duals = [
            PointDuals(self._path, factor, shrinkage, [A[j] for A in alphas], G[j])
            for j, (factor, shrinkage) in enumerate(
                zip(factors.tolist(), theta.tolist(), strict=True)
            )
        ]
        return PathProofs(certificates, duals, arguments, G)

    def _by_conjugates(self, arguments: list[Array], guesses: list[Array] | None) -> _LossDuals:
        """Return the duals of a loss that is a sum over rows."""
        functions = [block.function for block in self._problem.blocks]
        losses = total(_sums(f, f.values, Z) for f, Z in zip(functions, arguments, strict=True))
        if guesses is None:
            guesses = list(map(_slopes, functions, arguments))
        alphas, is_valid = self._corrected(guesses)

        def conjugates_at(theta: Array) -> list[Array]:
            pairs = zip(functions, alphas, strict=True)
            return [_sums(f, f.conjugates, theta[:, None] * A) for f, A in pairs]

        return _LossDuals(losses, alphas, is_valid, conjugates_at)

    def _by_tangents(self, Z: Array) -> _LossDuals:
        """Return the slopes of tangents near each row of Z, for a loss that compares rows."""
        from convexlearn.certificate.tangents import PointOfTangency

        problem = self._problem
        block = replace(problem.blocks[0], operator=Dense(self._free_columns[0]))
        on_free_columns = replace(problem, blocks=(block,), penalties=())
        points = [PointOfTangency(problem.loss, z) for z in Z]
        losses = np.array([point.local.value for point in points])
        is_valid = np.isfinite(losses)
        for j in np.flatnonzero(is_valid) if len(self._free) else ():
            is_valid[j] = points[j].cancel(on_free_columns, [], problem.size(losses[j])) is not None
        slopes = np.array([point.tangent.slope for point in points])
        heights = np.array([point.tangent.height for point in points])
        return _LossDuals(losses, [slopes], is_valid, lambda theta: [-theta * heights])

    def _judged(
        self, w: Array, objective: float, loss: float, value: float, magnitude: float
    ) -> Certificate:
        if objective == np.inf:
            return Certificate(Solution(w, []), np.inf, 0.0, np.inf, np.inf)
        denominator = changeable_part(self._problem, abs(objective), loss)
        return judged(self._problem, w, objective, denominator, Bound(value, [], magnitude))

    def _corrected(self, guesses: list[Array]) -> tuple[list[Array], Mask]:
        """Return duals in the loss's domain, and at which points they cancel on the free columns.

        Each entry moves in proportion to its room in the domain.
        """
        free = self._free_columns
        boxes = [block.function.dual_box() for block in self._problem.blocks]
        is_boxed = any(np.isfinite(side).any() for side in boxes[0])
        alphas = guesses
        rooms: list[Array] = [np.ones((1, len(F))) for F in free]
        if is_boxed:
            alphas = [np.clip(A, *box) for A, box in zip(guesses, boxes, strict=True)]
            rooms = [
                np.minimum(np.minimum(A - lower, upper - A), np.abs(A).max(axis=1, keepdims=True))
                for A, (lower, upper) in zip(alphas, boxes, strict=True)
            ]
        if len(self._free):
            systems = total(map(_weighted_grams, rooms, free)) + 1e-300 * np.eye(len(self._free))
            steps = _solved(systems, total(map(np.matmul, alphas, free)))
            moves = (steps @ F.T if F.shape[1] > 1 else steps * F.T for F in free)
            if is_boxed:
                parts = zip(alphas, rooms, moves, boxes, strict=True)
                alphas = [np.clip(A - room * move, *box) for A, room, move, box in parts]
            else:
                alphas = [
                    np.subtract(A, move, out=move) for A, move in zip(alphas, moves, strict=True)
                ]
        residuals = total(map(np.matmul, alphas, free))
        sizes = total(np.abs(A) @ np.abs(F) for A, F in zip(alphas, free, strict=True))
        return alphas, np.all(np.abs(residuals) <= ROUNDING * sizes, axis=1)

    def _features_that_count(self, least_factor: float, used: Indices, G: Array) -> Indices:
        """Return the features on which φ or φ* may not be zero, with each group in one run."""
        penalty = self._path.at(least_factor)
        largest = np.maximum(G.max(axis=0), -G.min(axis=0))
        counts = ~(largest * _INSIDE <= penalty.l1)
        counts[used] = True
        if penalty.has_bounds:
            counts |= (penalty.lower > 0) | (penalty.upper < 0)
        if penalty.has_groups:
            counts = penalty.over_groups(counts.astype(float)) > 0
        counts[self._free] = False
        return penalty.in_runs(np.flatnonzero(counts))


def _design(block: Term) -> Explicit:
    assert isinstance(block.operator, Explicit)
    return block.operator


def _arguments(block: Term, W: Array, used: Indices) -> Array:
    """Return the block's argument at each row of W, which is zero outside the columns `used`."""
    Z = _design(block).apply_many(W, used)
    Z += block.shift
    return Z


def _in_batches(function: Function, Z: Array) -> Sequence[Array]:
    """Return the rows of Z in pieces that the function takes. Only pieces take many at once."""
    if not isinstance(function, Piecewise):
        return list(Z)
    step = max(CACHE_ENTRIES // (8 * Z.shape[1]), 1)
    return [Z[start : start + step] for start in range(0, len(Z), step)]


def _sums(function: Function, summands: Callable[[Array], Array], Z: Array) -> Array:
    """Return for each row of Z the sum of its summands under this function."""
    return np.hstack([summands(piece).sum(axis=-1) for piece in _in_batches(function, Z)])


def _slopes(function: Function, Z: Array) -> Array:
    """Return the slopes at each row of Z."""
    return np.vstack([function.derivatives(piece)[0] for piece in _in_batches(function, Z)])


def _weighted_grams(weights: Array, free: Array) -> Array:
    """Return F'·diag(d)·F for each row d of the weights."""
    return np.stack([weights @ (free * column[:, None]) for column in free.T], axis=1)


def _solved(matrices: Array, vectors: Array) -> Array:
    """Return the solution of each system, or zeros if one is singular."""
    try:
        return np.asarray(np.linalg.solve(matrices, vectors[:, :, None])[:, :, 0], float)
    except np.linalg.LinAlgError:
        return np.zeros_like(vectors)


def _group_lengths(penalty: Groupwise, X: Array) -> Array:
    """Return the Euclidean norm of each group in each row of X."""
    heads = np.flatnonzero(penalty.group_head == np.arange(X.shape[1]))
    return np.sqrt(np.add.reduceat(X * X, heads, axis=1))


def _penalty_values(penalty: Groupwise, X: Array) -> Array:
    """Return φ at each row of X, leaving out the bounds."""
    values = np.vecdot(np.abs(X), penalty.l1) + np.vecdot(X * X, penalty.l2) / 2
    if penalty.has_groups:
        values += _group_lengths(penalty, penalty.weight * X).sum(axis=1)
    return values


def _overshoot(penalty: Groupwise, G: Array) -> Array:
    """Return what each row of G must be divided by for φ*(−G) to be finite."""
    sizes = np.abs(G)
    is_limited = (penalty.l2 == 0) & (penalty.weight == 0)
    if penalty.has_bounds:
        is_limited &= np.where(G > 0, penalty.lower == -np.inf, penalty.upper == np.inf)
    ratios = np.divide(sizes, penalty.l1, out=np.zeros(G.shape), where=is_limited)
    largest = ratios.max(axis=1, initial=0.0)
    if penalty.has_groups:
        remainder = np.maximum(sizes - penalty.l1, 0.0)
        ratios = np.divide(remainder, penalty.weight, out=ratios * 0, where=penalty.weight > 0)
        largest = np.maximum(largest, _group_lengths(penalty, ratios).max(axis=1))
    return np.maximum(largest * _INSIDE, 1.0)


def _maximiser(penalty: Groupwise, pulls: Array) -> Array:
    """Return the x at which pulls'x − φ(x) is largest, for pulls in the domain of φ*."""
    remainder = pulls - np.clip(pulls, -penalty.l1, penalty.l1)
    with np.errstate(divide="ignore", invalid="ignore"):
        x = np.clip(
            np.where(remainder == 0, 0.0, remainder / penalty.l2), penalty.lower, penalty.upper
        )
    # What is infinite here is taken up by a group, or is the rounding on a free column.
    return np.where(np.isinf(x), 0.0, x)
