"""The loss's dual in few numbers, for a model whose rows stay with the workers.

At an optimum nearly every row's dual is the slope of its loss, which the coefficients determine.
Only the others, the rows at a kink, are written down. As with any guess, the certificate then
makes the dual feasible, so whatever is left out can weaken the bound but not falsify it.
"""

from functools import partial
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices, total
from convexlearn.features.per_output import PerOutput
from convexlearn.functions.choices import Highest
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.parted import Block
from convexlearn.problem.terms import Problem
from convexlearn.remote import held, summed

MOST_KEPT = 1_000_000
# A dual is kept if it is off the slope by this share of its natural size: at a kink, on a curve.
_AT_KINK, _ON_CURVE = 1e-6, 1e-3


def exceptions(problem: Problem, w: Array, alpha: Any) -> tuple[Array, Array]:
    """The places, among all entries row by row, and the values of the duals worth keeping."""
    share = _ON_CURVE if problem.loss.has_gradient else _AT_KINK
    step = partial(_exceptions, w, share * float(np.max(problem.units[0][1])))
    places, values, _ = summed(step, problem.blocks[0], alpha, add=_furthest)
    order = np.argsort(places)
    return places[order], values[order]


def rebuilt(problem: Problem, w: Array, places: Array, values: Array) -> Any:
    """The dual that `exceptions` was given, nearly."""
    return held(partial(_rebuilt, w, places, values), problem.blocks[0])


def _slope(block: Block, w: Array) -> Array:
    function, z = block.function, block.at(w)
    if function.has_gradient:
        return function.local(z).slope
    if isinstance(function, Highest):
        scores = function.with_reference(z) + function.costs
        wins = scores.argmax(axis=0) == np.arange(1, len(scores))[:, None]
        return np.ravel(wins * function.weight)
    assert isinstance(function, Piecewise)
    return total(p.sign * np.where(p.residual(z) > 0, p.upper, p.lower) for p in function.pieces)


def _places(block: Block) -> Indices:
    """They do not depend on where blocks are cut."""
    operator = block.operator
    n = operator.n if isinstance(operator, PerOutput) else operator.shape[0]
    per_row = operator.shape[0] // n
    return (per_row * (block.start + np.arange(n)) + np.arange(per_row)[:, None]).ravel()


def _exceptions(w: Array, least: float, block: Block, alpha: Array) -> Array:
    distance = np.abs(alpha - _slope(block, w))
    kept = np.flatnonzero(distance > least)
    return np.array([_places(block)[kept], alpha[kept], distance[kept]])


def _furthest(first: Array, second: Array) -> Array:
    both = np.hstack([first, second])
    if both.shape[1] <= MOST_KEPT:
        return both
    return both[:, np.argpartition(-both[2], MOST_KEPT)[:MOST_KEPT]]


def _rebuilt(w: Array, places: Array, values: Array, block: Block) -> Array:
    alpha, own = _slope(block, w), _places(block)
    if len(places):
        nearest = np.minimum(np.searchsorted(places, own), len(places) - 1)
        alpha = np.where(places[nearest] == own, values[nearest], alpha)
    return alpha
