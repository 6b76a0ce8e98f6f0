"""Targets that lie very far out, where the loss is linear.

Moving such a target towards the fit changes the objective by a constant, and neither the minimiser
nor the duals, as long as the row stays on its side. Left where it is, its loss would swamp the
tolerance, and the other rows would hardly count. So solvers and the certificate both pull it in.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.distributed_terms import DistributedTerm
from convexlearn.problem.terms import Problem, Term, memoised
from convexlearn.remote import each_held, each_summed, summed

# A residual is far from this many times the typical one.
FAR = 1e3
# Pulling in gains too little unless some residual is this many times farther still.
WELL_BEYOND = 10
# So many residuals, and this fraction of them, make a group of ordinary ones among far ones.
_LEAST_ORDINARY = 5
_LEAST_ORDINARY_FRACTION = 0.02
# A residual below this fraction of the median one is the rounding of a tie.
_ROUNDING = 1e-14


def typical_size(values: Array) -> float:
    """Return the median absolute value among those that are not zero."""
    sizes = np.abs(values[values != 0])
    middle = (len(sizes) - 1) // 2
    return float(np.partition(sizes, middle)[middle]) if len(sizes) else 0.0


def ordinary_size(values: Array) -> float:
    """Return the typical size of the values that are not far, even where most of them are.

    Those are the ones below the lowest wide gap in size, unless only a handful lie below it.
    """
    sizes = np.abs(values[values != 0])
    least = max(_LEAST_ORDINARY, int(_LEAST_ORDINARY_FRACTION * len(sizes)))
    median = typical_size(sizes)
    if np.count_nonzero(sizes < median / (FAR * WELL_BEYOND)) < least:
        return median
    sizes = np.sort(sizes[(sizes <= median) & (sizes > _ROUNDING * median)])
    gaps = np.flatnonzero(sizes[least:] > FAR * WELL_BEYOND * sizes[least - 1 : -1])
    return typical_size(sizes[: least + gaps[0]]) if len(gaps) else median


def has_linear_tails(function: object) -> bool:
    """Return whether a function is linear far out on both sides."""
    return isinstance(function, Piecewise) and all(p.sides == 2 for p in function.pieces)


def far_limit_of(function: Piecewise, residuals: Array) -> float:
    """Return the size beyond which a residual is both far and in the loss's linear part."""
    curved_widths = (np.abs(p.kink) + p.softness * (p.upper - p.lower) for p in function.pieces)
    return max(
        FAR * ordinary_size(residuals), *(2 * float(np.max(width)) for width in curved_widths)
    )


@memoised
def far_limit(problem: Problem) -> Entrywise | None:
    """Return the limit on each entry's residual, or None if no target is well beyond it."""
    if not has_linear_tails(problem.loss):
        return None
    whole = problem.blocks[0]
    if isinstance(whole, DistributedTerm):
        limit, largest = summed(lambda block: _limit_and_largest([block]), whole, add=np.maximum)
    elif problem.output_scales is None or problem.per_output is None:
        limit, largest = _limit_and_largest(problem.blocks)
    else:
        assert isinstance(whole.function, Piecewise)
        shift = np.asarray(whole.shift)
        outputs = problem.per_output.outputs
        parts = np.split(shift, np.flatnonzero(np.diff(outputs)) + 1)
        limits = [far_limit_of(whole.function, part) for part in parts]
        limit = np.repeat(limits, list(map(len, parts)))
        largest = np.abs(shift)
    return limit if np.any((limit > 0) & (largest > WELL_BEYOND * limit)) else None


def _limit_and_largest(blocks: Sequence[Term]) -> Array:
    """Return the limit for these blocks together, and their largest residual."""
    function = blocks[0].function
    shift = np.hstack([block.shift for block in blocks])
    assert isinstance(function, Piecewise)
    return np.array([far_limit_of(function, shift), np.abs(shift).max()])


def pulled_in(problem: Problem, limit: Entrywise, scores: Sequence[Entrywise]) -> Problem:
    """Return the problem whose targets are at most `limit` away from these scores.

    The scores are given block by block. Its natural sizes are those of the new targets.
    """
    blocks = tuple(each_held(partial(_pulled_block, limit), problem.blocks, scores))
    loss, length = map(sum, zip(*each_summed(_loss_and_length, blocks), strict=True))
    if isinstance(whole := problem.blocks[0], DistributedTerm):
        blocks = (whole.of(blocks[0]),)
    scales = problem.output_scales
    if scales is not None and (design := problem.per_output) is not None:
        lengths = np.bincount(design.outputs, np.abs(blocks[0].shift), design.k)
        units = lengths / np.bincount(design.outputs, minlength=design.k)
        scales = scales._replace(units=np.where(units > 0, units, scales.units))
    return replace(
        problem,
        blocks=blocks,
        score_unit=float(length) / problem.n_rows or problem.score_unit,
        objective_unit=loss or problem.objective_unit,
        reference=min(loss or np.inf, problem.reference),
        best_constant=lambda: None,
        output_scales=scales,
    )


def _pulled_block(limit: Entrywise, block: Term, scores: Entrywise) -> Term:
    # A fit that has gone out among the far targets has no digits for residuals near the limit.
    for value in np.unique(limit) if np.ndim(scores) else ():
        has_value = np.broadcast_to(limit == value, np.shape(scores))
        score_size = typical_size(np.asarray(scores)[has_value])
        if score_size > value:
            limit = np.where(has_value, FAR * score_size, limit)
    return replace(block, shift=np.clip(block.shift, -limit - scores, limit - scores))


def _loss_and_length(block: Term) -> tuple[float, float]:
    shift = np.asarray(block.shift)
    return block.function.value(shift), float(np.abs(shift).sum())
