"""From a nearly feasible dual to a lower bound.

For any α with each αⱼ in the domain of fⱼ* and Σ Aⱼ'αⱼ = 0, the optimum is at least
Σ (αⱼ'shiftⱼ − fⱼ*(αⱼ)). A solver's duals miss both conditions slightly. They are clipped into the
domains, and what is left of the sum is cancelled by the smallest correction, each entry weighted
by its room. An entry pushed over a side away from zero is brought back by shrinking all of α,
which keeps the sum at zero. If that fails there is always α = 0, since no function is negative.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convexlearn import clock, parallel
from convexlearn.arrays import Array, Entrywise, total
from convexlearn.certificate.absorption import absorbed
from convexlearn.certificate.weak_directions import SUM_ERROR, WeakDirections
from convexlearn.problem.distributed_terms import DistributedTerm
from convexlearn.problem.normal import normal_equations, seconds_to_solve, space_of
from convexlearn.problem.terms import Problem, Term
from convexlearn.progress import abandoned_once, raise_if_abandoned
from convexlearn.remote import each_held, each_summed, held, summed

# Σ Aⱼ'αⱼ counts as zero when each entry is this small beside the size of its summands: α is then
# exactly feasible for centred data in which each value is off by at most that fraction.
ROUNDING = 1e-13
# Round by round, the share of the objective that the correction may give up to gain room.
_SHARES = (1e-9, 1e-9, 1e-8, 1e-7, 1e-5, 1e-2, 1.0, 1e3)
# Up to this width, and this size of n·p², the correction on all columns costs next to nothing.
_WIDEST_CHEAP = 150
_MOST_CHEAP = 2e7


class Bound(NamedTuple):
    value: float
    duals: list[Array]
    # The size of the numbers that were added up to get the value.
    magnitude: float


def lower_bound(
    problem: Problem,
    w: Array,
    duals: list[Array],
    objective: float,
    is_enough: Callable[[Bound], bool],
    weak: Sequence[WeakDirections] = (),
    deadline: float = np.inf,
) -> Bound:
    """Return a bound from any guess at the duals. `objective` sets the scale, and a cheap bound
    that `is_enough` is not improved on. A dear repair that would pass the deadline is left out."""
    best = bound_at(problem, w, None)
    if clock.now() > deadline and problem.n_rows > _MOST_CHEAP:
        # Even one pass over so many duals would overrun the limit.
        return best
    if any(summed(_count_not_finite, alpha) for alpha in duals):
        return best
    for found in _repairs(problem, _clipped(problem, duals), objective, weak, deadline):
        if found is None:
            continue
        if is_enough(bound := bound_at(problem, w, *found)):
            return bound
        best = max(best, bound, key=lambda each: each.value)
    return best


def _repairs(
    problem: Problem,
    duals: list[Array],
    objective: float,
    weak: Sequence[WeakDirections],
    deadline: float,
) -> Iterator[tuple[Any, ...] | None]:
    """Yield the arguments of `bound_at` for ever dearer ways to make the duals feasible."""
    if problem.n_blocks > 1 and space_of(problem) == "columns":
        yield _on_first_block(problem, duals, objective)
    is_dear = problem.width > _WIDEST_CHEAP or problem.n_rows * problem.width**2 > _MOST_CHEAP
    if is_dear and not problem.is_distributed:
        yield absorbed(problem, duals, lambda part, its: feasible_dual(part, its, objective))
    latest_start = deadline - seconds_to_solve(problem) if is_dear else np.inf
    found = None
    with abandoned_once(lambda: clock.now() > latest_start):
        found = _feasible(problem, duals, objective, weak=weak)
    yield found


def bound_at(
    problem: Problem,
    w: Array,
    duals: list[Array] | None,
    residual: Array | None = None,
    sizes: Array | None = None,
) -> Bound:
    """The bound from a feasible dual, or the trivial one if that is better."""
    trivial = Bound(problem.constant, problem.zero_solution().duals, 0.0)
    if duals is None:
        return trivial
    if residual is None or sizes is None:
        # Both count only where w is not zero.
        used = np.flatnonzero(w != 0)
        residual = problem.adjoint(duals) if residual is None else residual
        w = w[used]
        residual = residual[used]
        sizes = problem.summands(duals, used)
    parts = np.array(each_summed(_dual_value, problem.terms, duals))
    # What rounding leaves of the sum is charged against the bound.
    products = float(sizes @ np.abs(w))
    value = problem.constant + float(parts[:, 0].sum() - abs(residual @ w)) - SUM_ERROR * products
    magnitude = float(parts[:, 1].sum()) + products
    return Bound(value, duals, magnitude) if value > trivial.value else trivial


def feasible_dual(problem: Problem, duals: list[Array], objective: float) -> list[Array] | None:
    found = _feasible(problem, _clipped(problem, duals), objective)
    return found and found[0]


def _dual_value(term: Term, alpha: Array) -> tuple[float, float]:
    products = alpha * term.shift if np.ndim(term.shift) or term.shift else np.zeros(0)
    conjugate = term.function.conjugate(alpha)
    return products.sum() - conjugate, np.abs(products).sum() + abs(conjugate)


def _clipped(problem: Problem, duals: list[Array]) -> list[Array]:
    return [held(_clip, term, alpha) for term, alpha in zip(problem.terms, duals, strict=True)]


def _clip(term: Term, alpha: Array) -> Array:
    return term.function.clip(alpha)


def _count_not_finite(alpha: Array) -> int:
    return len(alpha) - int(np.count_nonzero(np.isfinite(alpha)))


def _on_first_block(
    problem: Problem, duals: list[Array], objective: float
) -> tuple[list[Array], Array, Array] | None:
    """The same as `_feasible`, with the other blocks' duals left as they are."""
    if isinstance(whole := problem.blocks[0], DistributedTerm):
        return _on_first_held_block(problem, whole, duals, objective)
    n = len(problem.blocks)
    rest = total(parallel.each(lambda b, a: b.operator.adjoint(a), problem.blocks[1:], duals[1:n]))
    part = replace(problem, blocks=problem.blocks[:1])
    own = [duals[0], *duals[n:]]
    if (found := _feasible(part, own, objective, rest)) is None:
        return None
    # Sizes serve only to tell rounding from a fault, so an estimate will do.
    return [found[0][0], *duals[1:n], *found[0][1:]], found[1], n * found[2]


def _on_first_held_block(
    problem: Problem, whole: DistributedTerm, duals: list[Array], objective: float
) -> tuple[list[Array], Array, Array] | None:
    first = replace(whole, operator=whole.operator.first)
    rest = summed(lambda b, a: b.operator.adjoint(a) * bool(b.start), whole, duals[0])
    own = [held(lambda _, alpha: alpha, first, duals[0]), *duals[1:]]
    if (found := _feasible(replace(problem, blocks=(first,)), own, objective, rest)) is None:
        return None
    alpha = held(lambda old, new: old if new is None else new, duals[0], found[0][0])
    return [alpha, *found[0][1:]], found[1], problem.n_blocks * found[2]


def _feasible(
    problem: Problem,
    duals: list[Array],
    objective: float,
    rest: Array | None = None,
    weak: Sequence[WeakDirections] = (),
) -> tuple[list[Array], Array, Array] | None:
    """A feasible dual near `duals`, what is left of its sum, and the size of the summands. `rest`
    is a further part of that sum, and asks for a quick try."""
    # Conjugate gradients need the well-conditioned systems that generous room gives.
    shares = _SHARES[-2:] * 3 if space_of(problem) == "iterative" else _SHARES
    for share in (*shares[: None if rest is None else 1], None):
        residual = problem.adjoint(duals)
        sizes = problem.summands(duals)
        residual = residual if rest is None else residual + rest
        if np.all(np.abs(residual) <= ROUNDING * sizes):
            return duals, residual, sizes
        if any(len(each.null) for each in weak):
            whole = residual
            residual = _without_null(residual, weak)
            if np.all(np.abs(residual) <= ROUNDING * sizes):
                return duals, whole, sizes
        if rest is None and np.abs(residual).max() <= ROUNDING * sizes.max():
            # A column whose summands are all rounding errors passes once they are zeros.
            flushed = each_held(lambda a: a * (np.abs(a) > 1e-14 * np.abs(a).max()), duals)
            left = problem.adjoint(flushed)
            its_sizes = problem.summands(flushed)
            if np.all(np.abs(left) <= ROUNDING * its_sizes):
                return flushed, left, its_sizes
        try:
            duals = (
                duals if share is None else _corrected(problem, duals, residual, share, objective)
            )
        except np.linalg.LinAlgError:
            break
    return None


def _without_null(residual: Array, weak: Sequence[WeakDirections]) -> Array:
    """Return what is left of the sum outside the directions that count as zero."""
    residual = residual.copy()
    for each in weak:
        residual[each.columns] -= (each.null @ residual[each.columns]) @ each.null
    return residual


def _corrected(
    problem: Problem, duals: list[Array], residual: Array, share: float, objective: float
) -> list[Array]:
    def mobility(term: Term, alpha: Array, units: tuple[Entrywise, Entrywise]) -> Array:
        unit, dual_unit = units
        room = term.function.room(alpha, share, objective)
        return np.clip(room, 0.0, np.maximum(dual_unit, np.abs(alpha))) / unit

    raise_if_abandoned()
    weights = each_held(mobility, problem.terms, duals, problem.units)
    step = normal_equations(problem, weights)(residual)

    def move(term: Term, alpha: Array, d: Array) -> Array:
        # An entry that all but cancels belongs at zero, where no rounding error would reach.
        moved = alpha - d * term.operator.apply(step)
        return np.where(np.abs(moved) < 1e-4 * np.abs(alpha), 0.0, moved)

    moved = each_held(move, problem.terms, duals, weights)
    overshoot = max(
        each_summed(lambda t, a: t.function.overshoot(a), problem.terms, moved, add=max)
    )
    if 1 < overshoot <= 1 + 10 * share:
        moved = each_held(lambda alpha: alpha / overshoot, moved)
    return _clipped(problem, moved)
