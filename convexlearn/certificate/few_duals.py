"""The loss's dual in few numbers, for a model whose rows stay with the workers.

At an optimum nearly every row's dual is the slope of its loss, which the coefficients determine.
Only the others, the rows at a kink, are written down. As with any guess, the certificate then
makes the dual feasible, so whatever is left out can weaken the bound but not falsify it.
"""

from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from convexlearn.arrays import Array, total
from convexlearn.features.per_output import Contrasts
from convexlearn.functions.choices import Highest
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem import distributed_terms
from convexlearn.problem.distributed_terms import WorkerBlock
from convexlearn.problem.terms import Problem
from convexlearn.remote import held, summed

MOST_KEPT = 1_000_000
# Under these keys a model keeps them.
PLACES = "loss.places"
VALUES = "loss.values"
# A dual is kept if it is off the slope by this fraction of its natural size: at a kink, on a curve.
_AT_KINK = 1e-6
_ON_CURVE = 1e-3


def exceptions(problem: Problem, w: Array, alpha: Any) -> tuple[Array, Array]:
    """Return the places and the values of the duals that are too far off the slope to drop.

    The places are among all entries, row by row.
    """
    fraction = _ON_CURVE if problem.loss.has_gradient else _AT_KINK
    step = partial(_exceptions, w, fraction * float(np.max(problem.units[0][1])))
    places, values, _ = summed(step, problem.blocks[0], alpha, add=_furthest)
    order = np.argsort(places)
    return places[order], values[order]


def can_be_rebuilt(problem: Problem) -> bool:
    """Return whether `rebuilt` can give the dual of this problem's loss in memory."""
    loss = problem.loss
    has_slope = loss.has_gradient or isinstance(loss, Piecewise | Highest)
    is_regular = problem.per_output is None or isinstance(problem.per_output, Contrasts)
    return has_slope and is_regular and not loss.is_constraint


def rebuilt(problem: Problem, w: Array, saved: Mapping[str, Array]) -> list[Array]:
    """Return nearly the dual that `exceptions` was given, block by block."""
    places, values = (np.ravel(saved.get(key, np.zeros(0))) for key in (PLACES, VALUES))
    if len(saved.get("loss", ())) == problem.n_rows and not problem.loss.has_gradient:
        # The model was fitted in memory, and has a dual for every row.
        values = saved["loss"].reshape(_per_row(problem), -1).T.ravel()
        places = np.arange(len(values), dtype=float)
    count = min(len(places), len(values))
    step = partial(_rebuilt, w, places[:count], values[:count])
    if problem.is_distributed:
        return [held(step, problem.blocks[0])]
    starts = accumulate((block.operator.shape[0] for block in problem.blocks), initial=0)
    pairs = zip(problem.blocks, starts, strict=False)
    return [step(WorkerBlock(b.function, b.operator, b.shift, start=start)) for b, start in pairs]


def _per_row(problem: Problem) -> int:
    return 1 if (design := problem.per_output) is None else design.shape[0] // design.n


def _slope(block: WorkerBlock, w: Array) -> Array:
    """Return a subgradient of a block's loss at w."""
    function = block.function
    z = block.at(w)
    if function.has_gradient:
        return function.local(z).slope
    if isinstance(function, Highest):
        scores = function.with_reference(z) + function.costs
        wins = scores.argmax(axis=0) == np.arange(1, len(scores))[:, None]
        return np.ravel(wins * function.weight)
    assert isinstance(function, Piecewise)
    return total(p.sign * np.where(p.residual(z) > 0, p.upper, p.lower) for p in function.pieces)


def _exceptions(w: Array, least: float, block: WorkerBlock, alpha: Array) -> Array:
    """Return the places, values and distances of the duals more than `least` off the slope."""
    distance = np.abs(alpha - _slope(block, w))
    kept = np.flatnonzero(distance > least)
    return np.array([distributed_terms.places(block)[kept], alpha[kept], distance[kept]])


def _furthest(first: Array, second: Array) -> Array:
    """Merge two blocks' exceptions, keeping those furthest off the slope."""
    both = np.hstack([first, second])
    if both.shape[1] <= MOST_KEPT:
        return both
    return both[:, np.argpartition(-both[2], MOST_KEPT)[:MOST_KEPT]]


def _rebuilt(w: Array, places: Array, values: Array, block: WorkerBlock) -> Array:
    alpha = _slope(block, w)
    of_block = distributed_terms.places(block)
    if len(places):
        nearest = np.minimum(np.searchsorted(places, of_block), len(places) - 1)
        alpha = np.where(places[nearest] == of_block, values[nearest], alpha)
    return alpha
