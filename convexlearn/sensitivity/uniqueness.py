"""Whether other duals may prove the same optimum.

A smooth term's dual is its slope. The duals of entries that are held at a kink solve a linear
system, Σ aᵢαᵢ = −gradient, and are unique if the rows aᵢ of those entries are independent. An entry
that is a single coefficient takes that coefficient's equation, which leaves a small system.
"""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.features.operators import Selection
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.terms import Problem, Term
from convexlearn.sensitivity.term_duals import TermDual

# A larger system would cost noticeable time.
_MOST_WORK = 2e6
_MOST_NUMBERS = 200_000


def uniqueness_by_key(
    problem: Problem, loss_at_kink: Mask | None, term_duals: list[TermDual]
) -> dict[str, bool | None]:
    """Return, by the spec's key, False where its duals may not be unique and None if not known.

    Keys that are left out have unique duals. `loss_at_kink` is None unless the loss is piecewise.
    """
    functions = (each.term.function for each in term_duals)
    is_known = all(f.has_gradient or isinstance(f, Piecewise | OfNorm) for f in functions)
    if not is_known or (loss_at_kink is None and not problem.loss.has_gradient):
        return dict.fromkeys(term.origin for term in problem.terms)
    times_held = np.zeros(problem.width)
    balls = []
    coupled = []
    singles = []
    for each in term_duals:
        term = each.term
        rows = np.flatnonzero(each.at_kink)
        if isinstance(term.function, OfNorm) and term.function.is_constraint and each.alpha.any():
            balls.append(each)
        if isinstance(term.operator, Selection):
            columns = term.operator.columns[rows]
            times_held[columns] += 1
            singles.append((term, columns))
        elif len(rows):
            coupled.append((term, rows))
    if loss_at_kink is not None:
        coupled += _blocks_at_kinks(problem, loss_at_kink)
    # Where a bound and a norm hold the same coefficient, they may share its dual in any way.
    verdicts: dict[str, bool | None] = {
        term.origin: False
        for term, columns in singles
        if term.is_bound and (times_held[columns] > 1).any()
    }
    origins = [term.origin for term, _ in coupled] + [ball.term.origin for ball in balls]
    origins_of_singles = [term.origin for term, columns in singles if len(columns)]
    counts = [len(rows) for _, rows in coupled] + [1] * len(balls)
    free = np.flatnonzero(times_held == 0)
    m = sum(counts)
    if m == 0:
        return verdicts
    if m * len(free) > _MOST_NUMBERS or (m > 1 and m * m * max(m, len(free)) > _MOST_WORK):
        verdict = False if m > len(free) else None
        return dict.fromkeys([*origins, *origins_of_singles], verdict) | verdicts
    normals = [term.operator.take(rows, free) for term, rows in coupled]
    normals += [ball.term.operator.adjoint(ball.alpha)[None, free] for ball in balls]
    is_dependent = _dependent(np.vstack(normals))
    if is_dependent.any():
        dependent = np.repeat(origins, counts)[is_dependent].tolist()
        verdicts |= dict.fromkeys([*dependent, *origins_of_singles], False)
    return verdicts


def _blocks_at_kinks(problem: Problem, at_kink: Mask) -> Iterator[tuple[Term, Indices]]:
    """Yield each block of the loss that has entries at a kink, with those entries."""
    start = 0
    for block in problem.blocks:
        stop = start + block.operator.shape[0]
        rows = np.flatnonzero(at_kink[start:stop])
        if len(rows):
            yield block, rows
        start = stop


def _dependent(rows: Array) -> Mask:
    """Return which rows equal some combination of the others."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    left, values, _ = np.linalg.svd(rows / np.where(lengths > 0, lengths, 1.0), full_matrices=False)
    return np.sum(left[:, values > 1e-10] ** 2, axis=1) < 1 - 1e-8
