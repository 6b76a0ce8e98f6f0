"""What a gap is measured against, so that no huge part of the objective hides the rest.

That is the objective, but at least 1e-6 of s, the best constant's loss. Where the objective is far
larger than both the loss of the ordinary rows and what the fit has changed, as with a huge weight
on a row that cannot be fitted, the denominator shrinks towards those. Independent outputs each
have their own.
"""

import numpy as np

from convexlearn.arrays import Array, for_each
from convexlearn.problem.far_targets import FAR, typical_size
from convexlearn.problem.outputs import Groups, independent_groups
from convexlearn.problem.terms import Problem, Term, memoised
from convexlearn.remote import each_summed

# Objectives below this fraction of the best constant's loss are compared with that instead.
FLOOR = 1e-6
# The objective stands as it is while it is within this factor of what the coefficients can change.
_SLACK = 30.0
# A gap of 1e-6 of a smaller fraction of the objective would be lost in its rounding.
LEAST_FRACTION = 1e-5
# That allowance stops at this multiple of what the coefficients can change, proof or no proof.
_MOST_SLACK = 3e3


def denominator_of(problem: Problem, objective: float) -> float:
    """Return max(objective, 1e-6·s)."""
    # s is at most the reference, so the search for it is rarely needed.
    if objective >= FLOOR * problem.reference:
        return objective
    return max(objective, FLOOR * _best_constant_loss(problem))


def changeable_part(problem: Problem, objective: float, loss: float) -> float:
    """Return the denominator for the whole of an objective, of which `loss` is the loss."""
    ordinary = min(_ordinary_loss(problem), problem.reference)
    if ordinary == 0 or objective <= _SLACK * ordinary:
        return denominator_of(problem, objective)
    gain = min(abs(problem.objective_unit - loss), abs(_best_constant_loss(problem) - loss))
    return float(_narrowed(np.array(objective), np.array(max(ordinary, gain))))


def changeable_parts(problem: Problem, groups: Groups, objectives: Array, losses: Array) -> Array:
    """Return the denominator for each independent group of outputs."""
    if problem.loss.is_constraint:
        return np.maximum(objectives, FLOOR * groups.references)
    at_start, ordinary = _starting_losses(problem)
    changeable = np.maximum(np.minimum(ordinary, groups.references), np.abs(at_start - losses))
    narrowed = _narrowed(objectives, np.where(ordinary > 0, changeable, objectives))
    return np.maximum(narrowed, FLOOR * groups.references)


def _narrowed(objective: Array, changeable: Array) -> Array:
    """Return the objective, reduced towards the part that the coefficients can change."""
    least = np.minimum(LEAST_FRACTION * objective, _MOST_SLACK * changeable)
    return np.clip(_SLACK * changeable, least, objective)


@memoised
def _best_constant_loss(problem: Problem) -> float:
    return min(problem.best_constant() or problem.reference, problem.reference)


def _capped_sum(values: Array) -> float:
    """Return the sum of some losses, each counted up to a large multiple of the typical one."""
    return float(np.minimum(values, FAR * typical_size(values)).sum())


@memoised
def _ordinary_loss(problem: Problem) -> float:
    """Return the loss at the start, without what lies in a few huge rows."""
    return sum(each_summed(lambda block: _capped_sum(_at_start(block)), problem.blocks))


@memoised
def _starting_losses(problem: Problem) -> tuple[Array, Array]:
    """Return each group's loss at the start, whole and without what lies in a few huge rows."""
    groups = independent_groups(problem)
    values = _at_start(problem.blocks[0])
    assert groups is not None
    owners = groups.of_entries[0]
    parts = np.split(values[np.argsort(owners, kind="stable")], np.cumsum(np.bincount(owners))[:-1])
    return groups.sums(0, values), np.array(list(map(_capped_sum, parts)))


def _at_start(block: Term) -> Array:
    return block.function.values(for_each(block.shift, block.operator.shape[0]))
