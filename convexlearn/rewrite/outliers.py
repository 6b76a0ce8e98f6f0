"""Pull in targets that lie very far out, where the loss is linear.

Moving such a target towards the fit changes the objective by a constant and neither the minimiser
nor the duals, as long as the row stays on its side. Left where it is, its loss would swamp the
tolerance and the other rows would hardly count.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.parted import PartedTerm
from convexlearn.problem.terms import Problem, Rewritten, Term
from convexlearn.remote import each_held, each_summed, summed

# Far out is this many times the upper quartile of the residuals at the start.
_FAR = 1e3


def _quartile_and_largest(blocks: Sequence[Term]) -> Array:
    sizes = np.abs(np.hstack([block.shift for block in blocks]))
    quartile = 3 * (len(sizes) - 1) // 4
    return np.array([np.partition(sizes, quartile)[quartile], sizes.max()])


def pull_in_outliers(problem: Problem) -> Rewritten | None:
    loss = problem.loss
    if not isinstance(loss, Piecewise) or any(p.sides < 2 for p in loss.pieces):
        return None
    whole = problem.blocks[0]
    if isinstance(whole, PartedTerm):
        # Each block's own quartile will do.
        quartile, largest = summed(lambda b: _quartile_and_largest([b]), whole, add=np.maximum)
    else:
        quartile, largest = _quartile_and_largest(problem.blocks)
    limit = _FAR * float(quartile)
    if not 0 < 10 * limit < largest:
        return None

    def pulled_in(block: Term) -> Term:
        return replace(block, shift=np.clip(block.shift, -limit, limit))

    def sums(old: Term, new: Term) -> tuple[Any, ...]:
        shift = np.asarray(new.shift)
        return new.function.value(shift), np.abs(shift).sum(), np.count_nonzero(shift != old.shift)

    blocks = tuple(each_held(pulled_in, problem.blocks))
    size, length, count = map(sum, zip(*each_summed(sums, problem.blocks, blocks), strict=True))
    blocks = (whole.of(blocks[0]),) if isinstance(whole, PartedTerm) else blocks
    if size == 0:
        return None
    unit = float(length / problem.n_rows)
    return Rewritten(
        replace(problem, blocks=blocks, score_unit=unit, objective_unit=size, reference=size),
        steps=[f"Pull in {count:,} far outliers, whose side of the fit is clear."],
    )
