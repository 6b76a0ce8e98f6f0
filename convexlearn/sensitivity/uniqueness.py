"""Whether other duals may prove the same optimum.

A smooth term's dual is its slope. The duals of entries that are held at a kink solve a linear
system, Σ aᵢαᵢ = −gradient, and are unique if the rows aᵢ of those entries are independent. An entry
that is a single coefficient takes that coefficient's equation, which leaves a small system.
"""

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.features.operators import Selection
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.terms import Problem
from convexlearn.sensitivity.term_duals import TermDual

# A larger system would cost noticeable time.
_MOST_WORK = 2e6
_MOST_NUMBERS = 200_000


def doubtful(problem: Problem, held: Mask | None, sides: list[TermDual]) -> dict[str, bool | None]:
    """By the spec's key: False where its duals may not be unique, and None where that is not known.
    `held` is the loss's entries at a kink, if it is piecewise."""
    everything: dict[str, bool | None] = dict.fromkeys(term.origin for term in problem.terms)
    rough = (side.term.function for side in sides if not side.term.function.has_gradient)
    is_known = all(isinstance(function, Piecewise | OfNorm) for function in rough)
    if not is_known or (held is None and not problem.loss.has_gradient):
        return everything
    taken = np.zeros(problem.width)
    balls = []
    coupled = []
    singles = []
    for side in sides:
        term = side.term
        rows = np.flatnonzero(side.held)
        if isinstance(term.function, OfNorm) and term.function.is_constraint and side.alpha.any():
            balls.append(side)
        if isinstance(term.operator, Selection):
            columns = term.operator.columns[rows]
            taken[columns] += 1
            singles.append((term, columns))
        elif len(rows):
            coupled.append((term, rows))
    start = 0
    for block in problem.blocks if held is not None else ():
        assert held is not None
        rows = np.flatnonzero(held[start : (start := start + block.operator.shape[0])])
        coupled += [(block, rows)] * bool(len(rows))
    # Where a bound and a norm hold the same coefficient, they may share its dual in any way.
    shared = (term for term, columns in singles if term.is_bound and (taken[columns] > 1).any())
    found: dict[str, bool | None] = dict.fromkeys((term.origin for term in shared), False)
    origins = [term.origin for term, _ in coupled] + [side.term.origin for side in balls]
    counts = [len(rows) for _, rows in coupled] + [1] * len(balls)
    free = np.flatnonzero(taken == 0)
    m = sum(counts)
    if m == 0:
        return found
    if m * len(free) > _MOST_NUMBERS or (m > 1 and m * m * max(m, len(free)) > _MOST_WORK):
        verdict = False if m > len(free) else None
        return dict.fromkeys([*origins, *(t.origin for t, c in singles if len(c))], verdict) | found
    lines = [term.operator.take(rows, free) for term, rows in coupled]
    lines += [side.term.operator.adjoint(side.alpha)[None, free] for side in balls]
    if (involved := _dependent(np.vstack(lines))).any():
        dependent = np.repeat(origins, counts)[involved].tolist()
        found |= dict.fromkeys([*dependent, *(t.origin for t, c in singles if len(c))], False)
    return found


def _dependent(rows: Array) -> Mask:
    """Those that some combination of the others equals."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    left, values, _ = np.linalg.svd(rows / np.where(lengths > 0, lengths, 1.0), full_matrices=False)
    return np.sum(left[:, values > 1e-10] ** 2, axis=1) < 1 - 1e-8
