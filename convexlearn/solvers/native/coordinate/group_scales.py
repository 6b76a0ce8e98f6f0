"""A Newton step on the lengths of the groups, which spares sweeps half of their digits.

An error in a group's direction adds only its square to the gap, but one in its length adds itself.
With the directions fixed, a model in one output is a quadratic in one scale for each group.
"""

from collections.abc import Sequence

import numpy as np

from convexlearn.arrays import Array, total
from convexlearn.problem.groupwise import Groupwise
from convexlearn.solvers.native.coordinate.face_newton import JITTER
from convexlearn.solvers.native.coordinate.step import Step
from convexlearn.solvers.native.coordinate.work import LEAST_COSTLY
from convexlearn.solvers.native.coordinate.working_columns import WorkingColumns

# With more groups in use, the step costs more than the sweeps that it spares.
_MOST_GROUPS = 500
# So it does if it lets them stop less than this many times short.
_LEAST_SLACK = 150.0


def slack_before_rescaling(columns: WorkingColumns, penalty: Groupwise, allowed: Array) -> float:
    """Return how many times the allowed violations may be left to `rescaled`, or one if none."""
    is_costly = columns.is_dense and columns.n_stored >= LEAST_COSTLY
    if not is_costly or penalty.has_bounds or not penalty.has_groups:
        return 1.0
    grouped = penalty.weight > 0
    slack = 0.5 / float(np.sqrt(np.max(allowed[grouped] / penalty.weight[grouped])))
    return slack if slack >= _LEAST_SLACK else 1.0


def rescaled(
    columns: WorkingColumns, penalty: Groupwise, slopes: Sequence[Array], X: Array, step: Step
) -> Step | None:
    """Return the step from X with each group at its best scale, or None if one would vanish.

    `slopes` are the loss's at X. A feature in no group counts as a group of its own.
    """
    from scipy import sparse

    x = step.X[0]
    used = np.flatnonzero(x)
    heads, starts, group = np.unique(penalty.group_head[used], True, True)
    count = len(heads)
    if not 0 < count < min(_MOST_GROUPS, columns.n_rows):
        return None
    by_group = sparse.csr_array((x[used], used, np.append(starts, len(used))), (count, len(x)))
    directions = [by_group @ part.T for part in columns.parts]
    if columns.free is not None:
        directions = [np.vstack(pair) for pair in zip(directions, columns.free, strict=True)]
    dz = [change[0] for change in columns.scores(step.X - X, step.on_free)]
    blocks = list(zip(directions, slopes, step.h, dz, strict=True))
    gradient = total(rows @ (slope[0] + h[0] * change) for rows, slope, h, change in blocks)
    hessian = total((rows * h) @ rows.T for rows, _, h, _ in blocks)
    squares = np.bincount(group, (penalty.l2 * x * x)[used])
    gradient[:count] += np.bincount(group, (penalty.l1 * np.abs(x))[used]) + squares
    gradient[:count] += penalty.lengths(step.X)[heads]
    places = np.arange(count)
    hessian[places, places] += squares + JITTER * hessian[places, places]
    try:
        growth = -np.linalg.solve(hessian, gradient)
    except np.linalg.LinAlgError:
        return None
    if not growth[:count].min() > -1:
        return None
    scaled = step.X.copy()
    scaled[0, used] *= 1 + growth[group]
    dz = [change + growth @ rows for rows, _, _, change in blocks]
    return step._replace(X=scaled, on_free=step.on_free + growth[count:].sum(), dz=dz)
