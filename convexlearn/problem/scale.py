"""The size of a problem's objective, which makes the gap independent of units."""

import math

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.problem.terms import Problem, Term
from convexlearn.remote import summed


def _constant_loss(blocks: tuple[Term, ...], score: Entrywise) -> float:
    """Return the loss when `score` is added to the origin's score in every row."""
    return sum(summed(_loss_at, block, score) for block in blocks)


def _loss_at(block: Term, score: Entrywise) -> float:
    return block.function.value(np.add(block.shift, score))


def _usable_loss(blocks: tuple[Term, ...], score: Entrywise) -> float | None:
    """Return the size of the loss at a constant score, or None if it is no use as a scale.

    It is none if it is infinite, or no more than a rounding error in the score causes. Only a loss
    written in CVXPY can be negative.
    """
    loss = abs(_constant_loss(blocks, score))
    error = 1e-14 * np.abs(score) + 1e-8 * blocks[0].size
    nearby = max(abs(_constant_loss(blocks, score + step)) for step in (error, -error))
    return loss if nearby < 2 * loss < math.inf else None


def sizes(
    blocks: tuple[Term, ...], penalties: tuple[Term, ...], unit: float, good_score: Entrywise
) -> tuple[float, float]:
    """Return the objective's natural size, and a bound on s that also stands in for it.

    These are the loss at the origin and at a good constant score, or where that is zero, one score
    unit away. Where the loss is a constraint they are the penalties on coefficients that each move
    scores by a unit: on all of them, and on only the cheapest, to err on the strict side.
    """
    scores = [0.0, good_score] if np.count_nonzero(good_score) else [0.0]
    usable = [loss for score in scores if (loss := _usable_loss(blocks, score))]
    if usable:
        return usable[0], min(usable)
    away = abs(_constant_loss(blocks, unit))
    if 0 < away < math.inf:
        return away, away
    on_all = on_cheapest = 0.0
    for term in penalties:
        z = unit * term.operator.row_norms
        on_all += term.function.value(z)
        on_cheapest += term.function.value(z * (np.arange(len(z)) == z.argmin()))
    return (on_all, on_cheapest) if 0 < on_cheapest <= on_all < math.inf else (1.0, 1.0)


def output_references(problem: Problem) -> Array:
    """Return a bound on s, the best constant's loss, for each output.

    Where that is zero or infinite, the problem's own stands in, made smaller for an output in
    smaller units.
    """
    (block,) = problem.blocks
    design = problem.per_output
    scales = problem.output_scales
    assert design is not None and scales is not None

    def losses(scores: Array) -> Array:
        values = block.function.values(block.shift + scores[design.outputs])
        return np.abs(np.bincount(design.outputs, values, design.k).astype(float))

    references = np.full(design.k, np.inf)
    for scores in np.unique([np.zeros(design.k), scales.constants], axis=0):
        loss = losses(scores)
        error = 1e-14 * np.abs(scores) + 1e-8 * scales.sizes
        is_usable = np.maximum(losses(scores + error), losses(scores - error)) < 2 * loss
        references = np.minimum(references, np.where(is_usable, loss, np.inf))
    stand_ins = problem.reference * np.minimum(scales.units / problem.score_unit, 1.0) ** 2
    return np.where(np.isfinite(references), references, stand_ins)


def best_constant_loss(blocks: tuple[Term, ...], unit: float) -> float | None:
    """Return s by golden-section search, or None where it is zero or infinite."""

    def loss(score: float) -> float:
        return _constant_loss(blocks, score)

    radius = unit
    while (
        min(loss(radius), loss(-radius)) < min(loss(radius / 2), loss(-radius / 2))
        and radius < 1e150
    ):
        radius *= 2
    low = -radius
    high = radius
    golden = (3 - math.sqrt(5)) / 2
    best = 0.0
    least = loss(0.0)
    for _ in range(90):
        trial = best + golden * (high - best if high - best > best - low else low - best)
        value = loss(trial)
        if value < least:
            low, high = (best, high) if trial > best else (low, best)
            best = trial
            least = value
        else:
            low, high = (low, trial) if trial > best else (trial, high)
    # A loss that only tends to zero is followed until it underflows.
    return _usable_loss(blocks, best) if abs(least) > 1e-290 else None
