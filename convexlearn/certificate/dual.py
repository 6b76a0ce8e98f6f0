"""From a nearly feasible dual to a lower bound.

For any α with each αⱼ in the domain of fⱼ* and Σ Aⱼ'αⱼ = 0, the optimum is at least
Σ (αⱼ'shiftⱼ − fⱼ*(αⱼ)). A solver's duals miss both conditions slightly. They are clipped into the
domains, and what is left of the sum is cancelled by the smallest correction, each entry weighted by
its slack. An entry pushed over a side away from zero is brought back by shrinking all of α, which
keeps the sum at zero. If that fails there is always α = 0, since no function is negative.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexlearn import clock, parallel
from convexlearn.arrays import Array, Entrywise, total
from convexlearn.certificate.absorption import absorbed
from convexlearn.certificate.weak_directions import SUM_ERROR, WeakDirections
from convexlearn.features.operators import Sparse
from convexlearn.problem.distributed_terms import DistributedTerm
from convexlearn.problem.normal import normal_equations
from convexlearn.problem.spaces import seconds_to_solve, space_of
from convexlearn.problem.terms import Problem, Term
from convexlearn.progress import abandoned_once, raise_if_abandoned
from convexlearn.remote import each_held, each_summed, held, summed

# Σ Aⱼ'αⱼ counts as zero when each entry is this small beside the size of its summands: α is then
# exactly feasible for centred data in which each value is off by at most that fraction.
ROUNDING = 1e-13
# Round by round, the fraction of the objective that the correction may give up for slack.
_FRACTIONS = (1e-9, 1e-9, 1e-8, 1e-7, 1e-5, 1e-2, 1.0, 1e3)
# Up to this width, and this size of n·p², the correction on all columns costs next to nothing.
_WIDEST_CHEAP = 150
_MOST_CHEAP = 2e7
# Up to this width, the correction on one of many blocks costs less than a pass over them all.
_WIDEST_NARROW = 400


class Bound(NamedTuple):
    """A lower bound on the optimum, with the feasible dual that proves it."""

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
    """Return a bound from any guess at the duals.

    `objective` sets the scale, and a cheap bound that `is_enough` is not improved on. A dear repair
    that would pass the deadline is left out.
    """
    # Even one pass over so many duals would overrun the limit.
    is_too_late = problem.n_rows > _MOST_CHEAP and clock.now() > deadline
    if is_too_late or any(summed(_count_not_finite, alpha) for alpha in duals):
        return trivial_bound(problem)
    bounds = []
    for repaired in _repairs(problem, _clipped(problem, duals), objective, weak, deadline):
        if repaired is None:
            continue
        bound = bound_at(problem, w, *repaired)
        if is_enough(bound):
            return bound
        bounds.append(bound)
    return max(bounds, key=lambda each: each.value) if bounds else trivial_bound(problem)


def trivial_bound(problem: Problem) -> Bound:
    """Return the bound from the zero dual, which is always feasible."""
    return Bound(problem.constant, problem.zero_solution().duals, 0.0)


def _repairs(
    problem: Problem,
    duals: list[Array],
    objective: float,
    weak: Sequence[WeakDirections],
    deadline: float,
) -> Iterator[tuple[Any, ...] | None]:
    """Yield the arguments of `bound_at` for ever dearer ways to make the duals feasible."""
    is_narrow = problem.width <= _WIDEST_NARROW or problem.is_distributed
    has_blocks = problem.n_blocks > 1
    if has_blocks and is_narrow and space_of(problem) == "columns":
        yield _on_first_block(problem, duals, objective)
    is_dear = problem.width > _WIDEST_CHEAP or problem.n_rows * problem.width**2 > _MOST_CHEAP
    if is_dear and not problem.is_distributed:
        yield absorbed(problem, duals, lambda part, guess: feasible_dual(part, guess, objective))
        if any(isinstance(term.operator, Sparse) for term in problem.penalties):
            from convexlearn.certificate.chains import absorbed_along_chains

            repair = partial(_first_repair, objective=objective, deadline=deadline)
            along_chains = absorbed_along_chains(problem, duals, repair)
            yield None if along_chains is None else (along_chains,)
    if has_blocks and not is_narrow and space_of(problem) == "columns":
        yield _on_first_block(problem, duals, objective)
    latest_start = deadline - seconds_to_solve(problem) if is_dear else np.inf
    repaired = None
    with abandoned_once(lambda: clock.now() > latest_start):
        repaired = _feasible(problem, duals, objective, weak=weak)
    yield repaired


def _first_repair(
    problem: Problem, duals: list[Array], objective: float, deadline: float
) -> list[Array] | None:
    repairs = filter(None, _repairs(problem, duals, objective, (), deadline))
    return next((repaired[0] for repaired in repairs), None)


def bound_at(
    problem: Problem,
    w: Array,
    duals: list[Array],
    residual: Array | None = None,
    sizes: Array | None = None,
) -> Bound:
    """Return the bound from a feasible dual, or the trivial one if that is better."""
    if residual is None or sizes is None:
        # Both count only where w is not zero.
        used = np.flatnonzero(w != 0)
        residual = problem.adjoint(duals) if residual is None else residual
        w = w[used]
        residual = residual[used]
        sizes = problem.summands(duals, used)
    values, magnitudes = zip(*each_summed(_dual_value, problem.terms, duals), strict=True)
    # What rounding leaves of the sum is charged against the bound.
    products = float(sizes @ np.abs(w))
    value = problem.constant + float(sum(values) - abs(residual @ w)) - SUM_ERROR * products
    magnitude = float(sum(magnitudes)) + products
    return Bound(value, duals, magnitude) if value > problem.constant else trivial_bound(problem)


def feasible_dual(problem: Problem, duals: list[Array], objective: float) -> list[Array] | None:
    """Return a feasible dual near these, or None if none is found."""
    repaired = _feasible(problem, _clipped(problem, duals), objective)
    return repaired and repaired[0]


def _dual_value(term: Term, alpha: Array) -> tuple[float, float]:
    """Return α'shift − f*(α), and the size of the numbers that it adds up."""
    conjugate = term.function.conjugate(alpha)
    if not isinstance(term.shift, np.ndarray) and not term.shift:
        return -conjugate, abs(conjugate)
    products = alpha * term.shift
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
    """Return what `_feasible` does, with the duals of all but the first block left alone."""
    whole = problem.blocks[0]
    if isinstance(whole, DistributedTerm):
        return _on_first_held_block(problem, whole, duals, objective)
    n = len(problem.blocks)
    rest = total(parallel.each(lambda b, a: b.operator.adjoint(a), problem.blocks[1:], duals[1:n]))
    part = replace(problem, blocks=problem.blocks[:1])
    part_duals = [duals[0], *duals[n:]]
    repaired = _feasible(part, part_duals, objective, rest)
    if repaired is None:
        return None
    (of_first, *of_penalties), residual, sizes = repaired
    # Sizes serve only to tell rounding from a fault, so an estimate will do.
    return [of_first, *duals[1:n], *of_penalties], residual, n * sizes


def _on_first_held_block(
    problem: Problem, whole: DistributedTerm, duals: list[Array], objective: float
) -> tuple[list[Array], Array, Array] | None:
    first = replace(whole, operator=whole.operator.first)
    rest = summed(lambda b, a: b.operator.adjoint(a) * bool(b.start), whole, duals[0])
    part_duals = [held(lambda _, alpha: alpha, first, duals[0]), *duals[1:]]
    repaired = _feasible(replace(problem, blocks=(first,)), part_duals, objective, rest)
    if repaired is None:
        return None
    (of_first, *of_penalties), residual, sizes = repaired
    alpha = held(lambda old, new: old if new is None else new, duals[0], of_first)
    return [alpha, *of_penalties], residual, problem.n_blocks * sizes


def _feasible(
    problem: Problem,
    duals: list[Array],
    objective: float,
    rest: Array | None = None,
    weak: Sequence[WeakDirections] = (),
) -> tuple[list[Array], Array, Array] | None:
    """Return a feasible dual near `duals`, what is left of its sum, and the summands' size.

    `rest` is a further part of that sum, and asks for a quick try. Return None if all tries fail.
    """
    # Conjugate gradients need the well-conditioned systems that generous slack gives.
    fractions: Sequence[float] = (
        _FRACTIONS[-2:] * 3 if space_of(problem) == "iterative" else _FRACTIONS
    )
    if rest is not None:
        fractions = fractions[:1]
    # The last round only checks the last correction.
    for fraction in (*fractions, None):
        residual = problem.adjoint(duals)
        sizes = problem.summands(duals)
        if rest is not None:
            residual = residual + rest
        if (np.abs(residual) <= ROUNDING * sizes).all():
            return duals, residual, sizes
        if any(len(each.null) for each in weak):
            whole = residual
            residual = _without_null(problem, duals, residual, sizes, weak)
            if np.all(np.abs(residual) <= ROUNDING * sizes):
                return duals, whole, sizes
        if rest is None and np.abs(residual).max() <= ROUNDING * sizes.max():
            # A column whose summands are all rounding errors passes once they are zeros.
            flushed = each_held(lambda a: a * (np.abs(a) > 1e-14 * np.abs(a).max()), duals)
            flushed_residual = problem.adjoint(flushed)
            flushed_sizes = problem.summands(flushed)
            if np.all(np.abs(flushed_residual) <= ROUNDING * flushed_sizes):
                return flushed, flushed_residual, flushed_sizes
        if fraction is None:
            break
        try:
            duals = _corrected(problem, duals, residual, fraction, objective)
        except np.linalg.LinAlgError:
            break
    return None


def _without_null(
    problem: Problem,
    duals: list[Array],
    residual: Array,
    sizes: Array,
    weak: Sequence[WeakDirections],
) -> Array:
    """Return the sum without what the loss adds to it along the directions that count as zero.

    Only the data are blind to those. A penalty may well change along them, so its part must cancel.
    """
    pairs = zip(problem.penalties, duals[len(problem.blocks) :], strict=True)
    of_loss = residual - sum(term.operator.adjoint(alpha) for term, alpha in pairs)
    residual = residual.copy()
    for columns, _, _, null in weak:
        excused = 2 * np.abs(null @ of_loss[columns]) + ROUNDING * (np.abs(null) @ sizes[columns])
        residual[columns] -= np.clip(null @ residual[columns], -excused, excused) @ null
    return residual


def mobility(
    term: Term, alpha: Array, units: tuple[Entrywise, Entrywise], fraction: float, objective: float
) -> Array:
    """Return the weights with which a term's duals take part in a correction."""
    unit, dual_unit = units
    slack = term.function.slack(alpha, fraction, objective)
    return np.clip(slack, 0.0, np.maximum(dual_unit, np.abs(alpha))) / unit


def _corrected(
    problem: Problem, duals: list[Array], residual: Array, fraction: float, objective: float
) -> list[Array]:
    """Return the duals after the least weighted change that cancels the residual."""

    raise_if_abandoned()
    of_term = partial(mobility, fraction=fraction, objective=objective)
    weights = each_held(of_term, problem.terms, duals, problem.units)
    step = normal_equations(problem, weights)(residual)

    def move(term: Term, alpha: Array, d: Array) -> Array:
        # An entry that all but cancels belongs at zero, where no rounding error would reach.
        moved = alpha - d * term.operator.apply(step)
        return np.where(np.abs(moved) < 1e-4 * np.abs(alpha), 0.0, moved)

    moved = each_held(move, problem.terms, duals, weights)
    overshoot = max(
        each_summed(lambda t, a: t.function.overshoot(a), problem.terms, moved, add=max)
    )
    if 1 < overshoot <= 1 + 10 * fraction:
        moved = each_held(lambda alpha: alpha / overshoot, moved)
    return _clipped(problem, moved)
