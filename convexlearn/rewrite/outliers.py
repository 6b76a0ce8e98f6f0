"""Pull in targets that lie very far out, where the loss is linear.

Moving such a target towards the fit changes the objective by a constant and neither the minimiser
nor the duals, as long as the row stays on its side. Left where it is, its loss would swamp the
tolerance and the other rows would hardly count.
"""

from dataclasses import replace

import numpy as np

from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.terms import Problem, Rewritten

# Far out is this many times the upper quartile of the residuals at the start.
_FAR = 1e3


def pull_in_outliers(problem: Problem) -> Rewritten | None:
    loss = problem.loss
    if (
        problem.is_parted
        or not isinstance(loss, Piecewise)
        or any(p.sides < 2 for p in loss.pieces)
    ):
        return None
    sizes = np.abs(np.hstack([block.shift for block in problem.blocks]))
    quartile = 3 * (len(sizes) - 1) // 4
    limit = _FAR * float(np.partition(sizes, quartile)[quartile])
    if not 0 < 10 * limit < sizes.max():
        return None
    blocks = tuple(replace(b, shift=np.clip(b.shift, -limit, limit)) for b in problem.blocks)
    size = sum(block.function.value(np.asarray(block.shift)) for block in blocks)
    if size == 0:
        return None
    unit = float(np.minimum(sizes, limit).mean())
    return Rewritten(
        replace(problem, blocks=blocks, score_unit=unit, objective_unit=size, reference=size),
        steps=[f"Pull in {np.sum(sizes > limit):,} far outliers, whose side of the fit is clear."],
    )
