"""Moving a point onto the constraints: exactly for bounds, and to rounding for the others."""

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.features.operators import Selection
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.constraint_rows import interval_of, linear_constraints, stated_box
from convexlearn.problem.coupling import norm_balls
from convexlearn.problem.terms import Problem

_MOST_ROUNDS = 8
# A sum is met if it misses by no more than this fraction of its terms.
_ROUNDING = 2e-15
# The linear constraints are gathered into a dense matrix of at most this many numbers.
_MOST_GATHERED = 2_000_000


def confined(problem: Problem, w: Array) -> Array:
    """Return a nearby point that meets the bounds, and if one is found, the other constraints."""
    w = _clipped(problem, _in_balls(problem, w))
    terms = linear_constraints(problem)
    size = sum(term.operator.shape[0] for term in terms) * problem.width
    if not 0 < size <= _MOST_GATHERED or not np.isfinite(w).all():
        return w
    every = np.arange(problem.width)
    rows = np.vstack([t.operator.take(np.arange(t.operator.shape[0]), every) for t in terms])
    least, most = np.hstack([interval_of(term) for term in terms])
    box = stated_box(problem.penalties, problem.width)
    in_balls = np.zeros(problem.width, bool)
    for ball in norm_balls(problem):
        in_balls |= ball.operator.column_norms > 0
    active = least == most
    moved = w
    for attempt in range(_MOST_ROUNDS):
        sums = rows @ moved
        misses = np.clip(sums, least, most) - sums
        is_broken = np.abs(misses) > _ROUNDING * (np.abs(rows) @ np.abs(moved))
        if not is_broken.any():
            return moved
        active = active | is_broken
        # Exact zeros are given up only if the other coefficients cannot do it.
        movable = (moved != 0) | (attempt >= _MOST_ROUNDS // 2)
        if attempt % 2:
            # A ball would take part of the step back, so its coefficients sit every other one out.
            movable &= ~in_balls
        step = _shortest_step(
            rows[active], misses[active], movable, box.lower - moved, box.upper - moved
        )
        moved = _clipped(problem, _in_balls(problem, _without_traces(moved, step)))
    return moved


def _shortest_step(rows: Array, misses: Array, movable: Mask, down: Array, up: Array) -> Array:
    """Return the shortest step that makes up the misses and leaves no bound.

    `down` and `up` are the distances to the bounds. A coefficient that is at one does not move
    outwards.
    """
    step = np.zeros(len(movable))
    while movable.any():
        lengths = np.linalg.norm(rows[:, movable], axis=1)
        lengths[lengths == 0] = np.inf
        step[:] = 0.0
        step[movable] = np.linalg.lstsq(rows[:, movable] / lengths[:, None], misses / lengths)[0]
        is_blocked = ((step < 0) & (down >= 0)) | ((step > 0) & (up <= 0))
        if not is_blocked.any():
            break
        movable = movable & ~is_blocked
    return step


def _without_traces(w: Array, step: Array) -> Array:
    """Return w + step, with exact zeros where they cancel."""
    moved = w + step
    return np.where(np.abs(moved) <= _ROUNDING * np.abs(w), 0.0, moved)


def _in_balls(problem: Problem, w: Array) -> Array:
    """Return a copy of w that is scaled into each norm ball."""
    w = w.copy()
    for term in problem.penalties:
        if isinstance(term.function, OfNorm) and term.function.is_constraint:
            excess = term.function.excess(term.at(w)).item()
            w[term.operator.column_norms > 0] *= term.size / (term.size + excess)
    return w


def _clipped(problem: Problem, w: Array) -> Array:
    """Clip w to the bounds, in place."""
    for term in problem.penalties:
        function = term.function
        operator = term.operator
        if term.is_bound:
            assert isinstance(function, Piecewise) and isinstance(operator, Selection)
            w[operator.columns] = function.confine(term.at(w)) / operator.scale
    return w
