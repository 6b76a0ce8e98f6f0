"""A feasible dual with no large linear system.

Where every coefficient is either free or under a penalty of its own whose duals can take both
signs, only the free columns need the loss's duals corrected. What is left on the others is handed
to those penalties, and all duals are shrunk until that fits their domains.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, total
from convexlearn.features.operators import Dense, Operator, Selection
from convexlearn.features.per_output import PerOutput
from convexlearn.problem.terms import Problem, Term

_MOST_DENSIFIED = 20_000_000


def _absorbs(term: Term) -> bool:
    """Return whether a penalty is on single coefficients, with duals of either sign."""
    lower, upper = term.function.dual_box()
    two_sided = bool(np.all(lower < 0) and np.all(upper > 0))
    return two_sided and isinstance(term.operator, Selection)


def _on_columns(operator: Operator, columns: Indices) -> Operator:
    if isinstance(operator, PerOutput):
        base = operator.base.take(np.arange(operator.n), columns[columns < operator.p])
        return operator.on(Dense(np.asfortranarray(base)))
    return Dense(np.asfortranarray(operator.take(np.arange(operator.shape[0]), columns)))


def absorbed(
    problem: Problem,
    duals: list[Array],
    repair: Callable[[Problem, list[Array]], list[Array] | None],
) -> tuple[list[Array], Array] | None:
    """Return feasible duals and what rounding leaves of Σ Aⱼ'αⱼ, or None if this way fails.

    `duals` lie in their domains, and `repair` makes a small problem's feasible.
    """
    n_blocks = len(problem.blocks)
    free = np.flatnonzero(problem.free_columns)
    absorbers = [j for j in range(n_blocks, len(duals)) if _absorbs(problem.terms[j])]
    # A square takes anything at a cost of second order, so squares go first. Norms of groups
    # follow, since they take a turn of their duals at such a cost.
    absorbers.sort(key=lambda j: problem.terms[j].function.separable)
    absorbers.sort(key=lambda j: not problem.terms[j].function.smooth)
    covered = problem.free_columns.copy()
    k = problem.per_output.k if problem.per_output else 1
    for j in absorbers:
        covered |= problem.terms[j].operator.column_norms > 0
    if not covered.all() or not absorbers or problem.n_rows * len(free) > k * k * _MOST_DENSIFIED:
        return None
    duals = list(duals)
    if len(free):
        blocks = tuple(replace(b, operator=_on_columns(b.operator, free)) for b in problem.blocks)
        repaired = repair(replace(problem, blocks=blocks, penalties=()), duals[:n_blocks])
        if repaired is None:
            return None
        duals[:n_blocks] = repaired
    of_loss = total(
        parallel.each(lambda b, a: b.operator.adjoint(a), problem.blocks, duals[:n_blocks])
    )

    def left_over() -> Array:
        pairs = zip(problem.penalties, duals[n_blocks:], strict=True)
        return sum((term.operator.adjoint(alpha) for term, alpha in pairs), of_loss)

    residual = left_over()
    for j in absorbers:
        operator = problem.terms[j].operator
        assert isinstance(operator, Selection)
        duals[j] = duals[j] - residual[operator.places] / operator.divisors
        residual[operator.places] = 0.0
    overshoot = max(problem.terms[j].function.overshoot(duals[j]) for j in absorbers)
    if overshoot == 1:
        return duals, left_over()
    return [alpha / overshoot for alpha in duals], left_over() / overshoot
