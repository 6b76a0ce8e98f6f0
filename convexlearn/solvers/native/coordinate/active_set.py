"""Minimising a quadratic with a known Gram matrix H, under a sequence of entrywise penalties:

    gradient'(x − x₀) + ½(x − x₀)'H(x − x₀) + Σ l1·|x| + ½·l2·x²,        lower ≤ x ≤ upper.

Coordinate steps find the entries that leave a kink or a bound, and Newton steps settle the others.
Their Cholesky factor is updated as entries come and go, so along a path each point costs a few
triangular solves. Small problems first try block pivoting in NumPy, and then need no numba.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.solvers.native.coordinate.face_factor import (
    JITTER,
    PAUSED,
    WANTS_FACTOR,
    FaceFactor,
)
from convexlearn.solvers.native.coordinate.work import MOST_VISITS, STRETCH, Work

_MOST_PIVOTS = 12
# The systems that are solved together hold at most about this many numbers.
_ENTRIES_AT_ONCE = 2**19


class Penalties(NamedTuple):
    """Entrywise penalties with a row for each point of a path, and the bounds that all share."""

    l1: Array
    l2: Array
    # How far each entry's least subgradient may be from zero.
    allowed: Array
    lower: Array
    upper: Array

    def rows(self, chosen: slice) -> "Penalties":
        """Return the penalties of these points."""
        return self._replace(l1=self.l1[chosen], l2=self.l2[chosen], allowed=self.allowed[chosen])


def followed(
    gram: Array, factor: FaceFactor, penalties: Penalties, x: Array, gradient: Array, work: Work
) -> Array:
    """Return the minimisers of as many points as are reached, one in each row.

    x and its gradient are moved along in place. The Gram matrix is in the corner of `gram`.
    """
    from convexlearn.solvers.native.coordinate.active_set_loop import follow

    factor.reserve(len(x))
    path = np.empty(penalties.l1.shape)
    scratch = np.empty((3, len(x) + 1))
    n_done = 0
    on_this_point = 0.0
    while not work.is_spent and on_this_point < MOST_VISITS:
        rest = penalties.rows(slice(n_done, None))
        reason, count, factor.size, factor.credit, visits = follow(
            gram,
            *rest,
            x,
            gradient,
            path[n_done:],
            factor.matrix,
            factor.order,
            factor.ridge,
            scratch,
            factor.size,
            factor.credit,
            STRETCH,
        )
        work.visits_left -= visits
        n_done += count
        on_this_point = visits if count else on_this_point + visits
        if reason == WANTS_FACTOR:
            is_inside = (penalties.lower < x) & (x < penalties.upper)
            face = np.flatnonzero(((x != 0) | (penalties.l1[n_done] == 0)) & is_inside)
            if not factor.factorise(gram, penalties.l2[n_done], face):
                break
        elif reason != PAUSED:
            break
    return path[:n_done]


def ridges(gram: Array, penalties: Penalties, x: Array, gradient: Array) -> Array:
    """Return the minimisers under `l2` alone, or none of them if a system is singular."""
    path = np.empty(penalties.l2.shape)
    hessian = gram.copy()
    try:
        for point, l2 in zip(path, penalties.l2, strict=True):
            np.fill_diagonal(hessian, gram.diagonal() + l2)
            point[:] = x - np.linalg.solve(hessian.T, gradient + l2 * x)
    except np.linalg.LinAlgError:
        return path[:0]
    return path


def pivoted(gram: Array, penalties: Penalties, x: Array, gradient: Array) -> Array:
    """Return the minimisers of the first points, as far as block pivoting finds them.

    Each pivot guesses every point's face from a coordinate step, and minimises on it (Hintermüller,
    Ito and Kunisch 2002). That ends in a few pivots, or else cycles.
    """
    count = max(_ENTRIES_AT_ONCE // (gram.size + 1), 1)
    paths = []
    for first in range(0, len(penalties.l1), count):
        some = penalties.rows(slice(first, first + count))
        paths.append(_pivoted_together(gram, some, x, gradient))
        if len(paths[-1]) < len(some.l1):
            break
        gradient = gradient + (paths[-1][-1] - x) @ gram
        x = paths[-1][-1]
    return np.concatenate(paths)


def _pivoted_together(gram: Array, penalties: Penalties, x: Array, gradient: Array) -> Array:
    l1, l2, allowed, lower, upper = penalties
    diagonal = gram.diagonal()
    curvature = diagonal + l2
    X = np.broadcast_to(x, l1.shape)
    G = gradient
    signs = np.zeros(l1.shape)
    for pivot in range(_MOST_PIVOTS + 1):
        free = diagonal * X - G
        on_kink = np.minimum(np.maximum(free, -l1), l1)
        stepped = (free - on_kink) / curvature
        # An entry that has crossed its kink is held there, as a step back may overshoot too.
        stepped[stepped * signs < 0] = 0.0
        guess = np.minimum(np.maximum(stepped, lower), upper)
        moving = ((guess != 0) | (l1 == 0)) & (lower < guess) & (guess < upper)
        is_right = np.where(moving, np.abs(guess - X) * curvature <= allowed, guess == X)
        is_solved = is_right.all(axis=1)
        if is_solved.all() or pivot == _MOST_PIVOTS:
            break
        signs = np.sign(guess * l1)
        X = np.where(moving, X, guess)
        slope = gradient + (X - x) @ gram + l2 * X + l1 * signs
        systems = gram * (moving[:, :, None] & moving[:, None, :])
        np.einsum("bii->bi", systems)[:] = curvature * (1 + JITTER)
        try:
            X = X - np.linalg.solve(systems, (slope * moving)[:, :, None])[:, :, 0]
        except np.linalg.LinAlgError:
            return X[:0]
        G = gradient + (X - x) @ gram
    return np.clip(X if is_solved.all() else X[: is_solved.argmin()], lower, upper)
