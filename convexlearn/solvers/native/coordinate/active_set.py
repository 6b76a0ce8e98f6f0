"""Minimising a quadratic with a known Gram matrix H, under a sequence of entrywise penalties:

    gradient'(x − x₀) + ½(x − x₀)'H(x − x₀) + Σ l1·|x| + ½·l2·x²,        lower ≤ x ≤ upper.

Coordinate steps find the entries that leave a kink or a bound, and Newton steps settle the others.
Their Cholesky factor is updated as entries come and go, so along a path each point costs a few
triangular solves.
"""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.solvers.native.coordinate.face_factor import (
    PAUSED,
    WANTS_FACTOR,
    FaceFactor,
)
from convexlearn.solvers.native.coordinate.penalty_rows import Penalties
from convexlearn.solvers.native.coordinate.work import MOST_VISITS, STRETCH, Work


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
            *scratch,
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
