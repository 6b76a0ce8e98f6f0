"""What `active_set` does, in NumPy alone, for problems that end before numba would have loaded."""

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.solvers.native.coordinate.face_newton import JITTER, solver_of, within_box
from convexlearn.solvers.native.coordinate.penalty_rows import Penalties

_MOST_BLOCK_PIVOTS = 8
_MOST_STEPS = 50
# A step lets in at most this many entries, or half as many as are on the face.
_LEAST_ENTERING = 12
# The systems that are solved together hold at most about this many numbers.
_ENTRIES_AT_ONCE = 2**18


def ridges(gram: Array, penalties: Penalties, x: Array, gradient: Array) -> Array:
    """Return the minimisers under `l2` alone, or none of them if a system is singular."""
    path = np.empty(penalties.l2.shape)
    try:
        for point, l2 in zip(path, penalties.l2, strict=True):
            with solver_of(gram + np.diag(l2)) as solve:
                point[:] = x - solve(gradient + l2 * x)
    except np.linalg.LinAlgError:
        return path[:0]
    return path


def pivoted(gram: Array, rank: int, penalties: Penalties, x: Array, gradient: Array) -> Array:
    """Return the minimisers of as many points as are reached, one in each row.

    Points are tried together by block pivoting. One that defeats it is solved by descent. The
    Gram matrix has at most this rank.
    """
    n_points = len(penalties.l1)
    count = max(_ENTRIES_AT_ONCE // (gram.size + 1), 1)
    path = np.zeros((0, len(x)))
    try:
        while len(path) < n_points:
            some = penalties.rows(slice(len(path), len(path) + count))
            found = _by_block_pivots(gram, some, x, gradient) if len(some.l1) > 1 else path[:0]
            if not len(found):
                count = max(count // 4, 1)
                found = _by_descent(gram, rank, some, x, gradient)
            if not len(found):
                break
            path = np.concatenate([path, found])
            gradient = gradient + (found[-1] - x) @ gram
            x = found[-1]
    except np.linalg.LinAlgError:
        pass
    return path


def _coordinate_steps(X: Array, G: Array, diagonal: Array, l1: Array, l2: Array) -> Array:
    """Return where each entry would go if it alone moved, and had no bounds."""
    free = diagonal * X - G
    return (free - np.minimum(np.maximum(free, -l1), l1)) / (diagonal + l2)


def _by_descent(gram: Array, rank: int, penalties: Penalties, x: Array, gradient: Array) -> Array:
    """Return the first point's minimiser as a row, or no row if it is not reached.

    Each step lets the worst violators in, and holds the entries that meet a kink or a bound.
    """
    l1, l2, allowed = (rows[0] for rows in penalties[:3])
    lower, upper = penalties.lower, penalties.upper
    diagonal = gram.diagonal()
    curvature = diagonal + l2
    for _ in range(_MOST_STEPS):
        guess = np.minimum(
            np.maximum(_coordinate_steps(x, gradient, diagonal, l1, l2), lower), upper
        )
        violations = np.abs(guess - x) * curvature / allowed
        # However near an entry is to a kink or a bound, only there is its violation gone.
        violations[((guess == 0) | (guess == lower) | (guess == upper)) & (guess != x)] = np.inf
        if violations.max(initial=0.0) <= 1:
            return x[None]
        is_on_face = ((x != 0) | (l1 == 0)) & (lower < x) & (x < upper)
        entering = np.flatnonzero((violations > 1) & ~is_on_face)
        size = int(np.count_nonzero(is_on_face))
        count = max(size // 2, _LEAST_ENTERING)
        if not l2.any():
            # Holding entries loses its digits on a face that is singular in many directions.
            count = min(count, max(rank - size, 1))
        if len(entering) > count:
            entering = entering[np.argpartition(violations[entering], -count)[-count:]]
        is_on_face[entering] = True
        face = np.flatnonzero(is_on_face)
        if not len(face):
            # The loss has overflowed, so no violation is a number.
            break
        side = (np.sign(np.where(x == 0, guess, x)) * l1)[face]
        low = np.where(side > 0, np.maximum(lower[face], 0.0), lower[face])
        high = np.where(side < 0, np.minimum(upper[face], 0.0), upper[face])
        rows = gram[face]
        hessian = rows.take(face, axis=1)
        hessian.flat[:: len(face) + 1] = curvature[face] * (1 + JITTER)
        start = x[face]
        with solver_of(hessian) as solve:
            end = within_box(solve, gradient[face] + l2[face] * start + side, start, low, high)
        gradient = gradient + (end - start) @ rows
        x = x.copy()
        x[face] = end
    return np.zeros((0, len(x)))


def _by_block_pivots(gram: Array, penalties: Penalties, x: Array, gradient: Array) -> Array:
    """Return the minimisers of the first points, as far as block pivoting finds them.

    Each pivot guesses every point's face from a coordinate step, and minimises on it (Hintermüller,
    Ito and Kunisch 2002). That ends in a few pivots, or else cycles.
    """
    l1, l2, allowed, lower, upper = penalties
    diagonal = gram.diagonal()
    curvature = diagonal + l2
    X = np.repeat(x[None], len(l1), axis=0)
    G = gradient
    signs = np.zeros(l1.shape)
    for pivot in range(_MOST_BLOCK_PIVOTS + 1):
        stepped = _coordinate_steps(X, G, diagonal, l1, l2)
        # An entry that has crossed its kink is held there, as a step back may overshoot too.
        stepped[stepped * signs < 0] = 0.0
        guess = np.minimum(np.maximum(stepped, lower), upper)
        moving = ((guess != 0) | (l1 == 0)) & (lower < guess) & (guess < upper)
        is_right = np.where(moving, np.abs(guess - X) * curvature <= allowed, guess == X)
        is_solved = is_right.all(axis=1)
        if is_solved.all() or pivot == _MOST_BLOCK_PIVOTS:
            break
        signs = np.sign(guess * l1)
        X = np.where(moving, X, guess)
        slope = gradient + (X - x) @ gram + l2 * X + l1 * signs
        unsolved = np.flatnonzero(~is_solved)
        X[unsolved] -= _face_steps(gram, curvature[unsolved], slope[unsolved], moving[unsolved])
        G = gradient + (X - x) @ gram
    return np.clip(X if is_solved.all() else X[: is_solved.argmin()], lower, upper)


def _face_steps(gram: Array, curvature: Array, slope: Array, moving: Mask) -> Array:
    """Return for each row the solution of the Newton system on the entries that are moving."""
    some = np.flatnonzero(moving.any(axis=0))
    on_face = moving[:, some]
    systems = gram[some][:, some] * (on_face[:, :, None] & on_face[:, None, :])
    places = np.arange(len(some))
    systems[:, places, places] = curvature[:, some] * (1 + JITTER)
    steps = np.zeros(slope.shape)
    steps[:, some] = np.linalg.solve(systems, (slope[:, some] * on_face)[:, :, None])[:, :, 0]
    return steps
