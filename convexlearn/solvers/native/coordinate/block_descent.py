"""Minimising a quadratic model under groups, or in many outputs.

Coordinate steps run on the model's Gram matrix if it has one, and else on the columns themselves.
Where they crawl, as on correlated features, Newton steps take over.
"""

import math
from collections.abc import Sequence

import numpy as np

from convexlearn.arrays import Array
from convexlearn.problem.groupwise import Groupwise
from convexlearn.solvers.native.coordinate import costs
from convexlearn.solvers.native.coordinate.face_newton import newton_point
from convexlearn.solvers.native.coordinate.sweep_state import (
    DENSE,
    GRAM,
    SPARSE,
    Quadratic,
    SweepPenalty,
    Workspace,
)
from convexlearn.solvers.native.coordinate.work import MET_PER_LEFT, STRETCH, Pace, Work
from convexlearn.solvers.native.coordinate.working_columns import WorkingColumns
from convexlearn.solvers.native.coordinate.working_gram import WorkingGram, without_free

_SWEEPS_PER_CYCLE = 8
_NO_ROWS = np.zeros(0, np.uint32)


def on_gram(gram: WorkingGram, gradient: Array) -> Quadratic:
    """Return the model with this Gram matrix. The gradient has the free column minimised out."""
    return Quadratic(
        kind=GRAM,
        values=gram.matrix.ravel(),
        rows=_NO_ROWS,
        starts=np.arange(gram.size) * len(gram.matrix),
        h=np.zeros((0, 0)),
        coupling=np.zeros(0),
        diagonal=gram.corner.diagonal()[None].copy(),
        centre=np.zeros((1, gram.size)),
        free_curvature=np.ones(1),
        R=np.array(gradient, order="C"),
        T=np.zeros(len(gradient)),
        M=np.zeros(0),
    )


def on_columns(
    columns: WorkingColumns, slopes: Sequence[Array], h: Sequence[Array], is_coupled: bool
) -> Quadratic:
    """Return the model whose slope in the scores is `slopes`, and whose curvature is h.

    Both are given block by block, with a row for each output.
    """
    centre, free_curvature = columns.centres(h)
    coupling = 1 / (h[0].sum(axis=0) + 1e-300) if is_coupled else np.zeros(0)
    weights, R = (np.array(np.hstack(each), order="C") for each in (h, slopes))
    squares = columns.squares(
        weights * np.maximum(1 - weights * coupling, 1e-9) if is_coupled else weights
    )
    matrix = columns.stacked()
    if columns.is_dense:
        kind = DENSE
        values = matrix.T.ravel()
        rows = _NO_ROWS
        starts = np.arange(len(columns.features)) * R.shape[1]
    else:
        kind = SPARSE
        values = matrix.data
        rows = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        starts = matrix.indptr.astype(np.intp)
    return Quadratic(
        kind=kind,
        values=values,
        rows=rows,
        starts=starts,
        h=weights,
        coupling=coupling,
        diagonal=np.ascontiguousarray(without_free(squares, centre**2 * free_curvature[:, None])),
        centre=centre,
        free_curvature=free_curvature,
        R=R,
        T=columns.along_free(slopes),
        M=np.zeros(len(coupling)),
    )


def descend_blocks(
    q: Quadratic,
    columns: WorkingColumns,
    penalty: Groupwise,
    allowed: Array,
    X: Array,
    size: float,
    work: Work,
) -> bool:
    """Move X and the model's state until the violations are `allowed`, or the sweeps stall.

    Return whether they stalled. `size` is that of the objective.
    """
    from convexlearn.solvers.native.coordinate.sweeps import descend, find_overlaps

    m = X.shape[1]
    gram = columns.gram if q.kind == GRAM else None
    ends = np.append(np.flatnonzero(penalty.group_head == np.arange(m)), m)
    sweep_penalty = SweepPenalty(
        penalty.l1,
        penalty.l2,
        penalty.lower,
        penalty.upper,
        penalty.weight,
        ends,
        MET_PER_LEFT * allowed,
    )
    overlaps = columns.overlaps[ends[:-1]]
    space = Workspace.of(X, len(overlaps))
    # One feature's outputs do not overlap unless they compete, and those in no group go singly.
    is_single = np.diff(ends) == 1
    overlaps[(penalty.weight[ends[:-1]] == 0) | (is_single & (len(q.M) == 0))] = 1.0
    if not overlaps.all():
        find_overlaps(q, ends, overlaps, 1e-3 * size**0.5, space.scratch)
    cycle_cost = _SWEEPS_PER_CYCLE * len(X) * costs.sweep_cost(columns, gram is not None) + 1
    pace = Pace(work)
    cycles = 1
    has_stalled = False
    while (violation := descend(q, sweep_penalty, X, overlaps, cycles, space)) > 1:
        pace.note(violation, cycles * cycle_cost)
        has_stalled = pace.has_stalled
        if gram is None:
            rival = costs.cost_by_gram(columns, penalty, X) if len(q.centre) == 1 else math.inf
            has_stalled |= pace.is_slower_than(rival)
        if has_stalled:
            break
        cycles = min(2 * cycles, int(STRETCH // cycle_cost) + 1)
        newton_cost = costs.newton_cost(penalty, X)
        if gram is not None and max(pace.ahead, pace.visited) > 1.5 * newton_cost:
            work.visits_left -= newton_cost
            if _newton_step(gram.corner, penalty, X, q.R):
                cycles = 1
            pace.forget_rate()
    columns.overlaps[ends[:-1]] = overlaps
    return has_stalled


def _newton_step(gram: Array, penalty: Groupwise, X: Array, gradient: Array) -> bool:
    """Move X and its gradient along a Newton step as far as helps.

    Return whether that was all the way.
    """
    target = newton_point(penalty, gram, X, penalty.violation(X, gradient))
    if target is None:
        return False
    step = target - X
    gradient_change = step @ gram
    before = penalty.value(X)
    derivative = np.vdot(gradient, step)
    curvature = np.vdot(gradient_change, step)
    for length in (1.0, 0.5, 0.25, 0.1, 0.01):
        trial = target if length == 1 else X + length * step
        change = length * derivative + length**2 * curvature / 2 + penalty.value(trial) - before
        if change <= 1e-15 * before:
            X[:] = trial
            gradient += length * gradient_change
            return length == 1
    return False
