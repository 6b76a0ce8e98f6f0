"""A feasible dual with no large linear system.

Where every coefficient is either free or under a penalty of its own whose duals can take both
signs, only the free columns need the loss's duals corrected. What is left on the others is handed
to those penalties, and all duals are shrunk until that fits their domains.

A bound's dual has one sign, so a coefficient between two bounds counts as under such a penalty. So
does one with a single bound, if a constraint on a sum can turn what is left to the sign that the
bound takes, as on the simplex.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, Mask, total
from convexlearn.features.operators import Dense, Operator, Selection
from convexlearn.features.per_output import PerOutput
from convexlearn.problem.constraint_rows import stated_box
from convexlearn.problem.terms import Problem, Term

_MOST_DENSIFIED = 20_000_000
# A dual that falls by more than this factor carries the rounding of its old size, and goes again.
_MOST_CANCELLED = 100.0
# A sum's dual moves further than it must by this fraction, so that it is not short by a rounding.
_OVERSTEP = 1e-12
# What is then left of the wrong sign is rounding if it is this small beside that dual's part.
_SUM_ROUNDING = 1e-15


def _absorbs(term: Term) -> bool:
    """Return whether a penalty is on single coefficients, with duals of either sign."""
    lower, upper = term.function.dual_box()
    two_sided = bool(np.all(lower < 0) and np.all(upper > 0))
    return two_sided and isinstance(term.operator, Selection)


def _bound_sign(term: Term) -> int:
    """Return the sign of a term's duals if it bounds single coefficients on one side, or else 0."""
    if not term.is_bound:
        return 0
    lower, upper = term.function.dual_box()
    if np.all(lower == 0) and np.all(upper == np.inf):
        return 1
    return -1 if np.all(lower == -np.inf) and np.all(upper == 0) else 0


class _Bounded:
    """The bounds on the coefficients that nothing else covers, as takers of what is left there."""

    def __init__(self, problem: Problem, is_open: Mask) -> None:
        self._problem = problem
        self._terms = problem.terms
        self._is_open = is_open
        penalties = dict(enumerate(problem.penalties, len(problem.blocks)))
        self._signs = {j: sign for j, term in penalties.items() if (sign := _bound_sign(term))}
        has_side = {1: np.zeros_like(is_open), -1: np.zeros_like(is_open)}
        for j, sign in self._signs.items():
            has_side[sign] |= is_open & (penalties[j].operator.column_norms > 0)
        # The sign of the dual on each coefficient that has only one bound, and elsewhere zero.
        self._only_sign = has_side[1].astype(float) - has_side[-1]
        is_one_sided = self._only_sign != 0
        sums = (j for j, term in penalties.items() if self._can_turn(term))
        # The constraint on a sum whose dual moves all those coefficients' remainders the same way.
        self._sum = next(sums, None) if is_one_sided.any() else None
        is_turned = self._sum is not None or not is_one_sided.any()
        self.covers_all = is_turned and bool(np.all((has_side[1] | has_side[-1])[is_open]))

    def _can_turn(self, term: Term) -> bool:
        if term.operator.shape[0] != 1 or term.is_bound or not term.function.is_constraint:
            return False
        rates = (self._only_sign * term.operator.adjoint(np.ones(1)))[self._only_sign != 0]
        return bool(np.all(rates > 0) or np.all(rates < 0))

    def absorb(self, duals: list[Array], left_over: Callable[[], Array]) -> bool:
        """Change the duals so that nothing is left over here, and return whether that worked.

        The bounds' duals are set afresh, so that no guess at them leaves its rounding behind.
        """
        for j in self._signs:
            operator = self._terms[j].operator
            assert isinstance(operator, Selection)
            duals[j] = np.where(self._is_open[operator.places], 0.0, duals[j])
        if self._sum is not None and not self._turn(self._sum, duals, left_over):
            return False
        residual = np.where(self._is_open, left_over(), 0.0)
        box = stated_box(self._problem.penalties, self._problem.width)
        for j, sign in self._signs.items():
            term = self._terms[j]
            operator = term.operator
            assert isinstance(operator, Selection)
            # Of several bounds on one side, the tightest costs the least.
            own = stated_box((term,), self._problem.width)
            is_tightest = own.upper == box.upper if sign > 0 else own.lower == box.lower
            taken = np.where(is_tightest & (sign * residual < 0), -residual, 0.0)[operator.places]
            duals[j] = duals[j] + taken / operator.divisors
            residual[operator.columns[taken != 0]] = 0.0
        return True

    def _turn(self, j: int, duals: list[Array], left_over: Callable[[], Array]) -> bool:
        """Move the sum's dual until each single bound can take what is left, if it may."""
        term = self._terms[j]
        row = term.operator.adjoint(np.ones(1))
        residual = left_over()
        is_wrong = self._only_sign * residual > 0
        if not is_wrong.any():
            return True
        needed = -residual[is_wrong] / row[is_wrong]
        duals[j] = duals[j] + (1 + _OVERSTEP) * needed[np.abs(needed).argmax()]
        is_turned = self._only_sign * left_over() <= _SUM_ROUNDING * np.abs(duals[j] * row)
        return bool(is_turned.all() and term.function.clip(duals[j]) == duals[j])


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
    if problem.free_columns.all() or problem.n_rows * len(free) > k * k * _MOST_DENSIFIED:
        return None
    bounded = None if covered.all() else _Bounded(problem, ~covered)
    if bounded is not None and not bounded.covers_all:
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

    if bounded is not None and not bounded.absorb(duals, left_over):
        return None
    has_cancelled = True
    while has_cancelled:
        has_cancelled = False
        residual = left_over()
        for j in absorbers:
            operator = problem.terms[j].operator
            assert isinstance(operator, Selection)
            largest = np.abs(duals[j]).max()
            duals[j] = duals[j] - residual[operator.places] / operator.divisors
            residual[operator.places] = 0.0
            has_cancelled |= bool(largest > _MOST_CANCELLED * np.abs(duals[j]).max())
    overshoots = (problem.terms[j].function.overshoot(duals[j]) for j in absorbers)
    overshoot = max(overshoots, default=1.0)
    if overshoot == 1:
        return duals, left_over()
    return [alpha / overshoot for alpha in duals], left_over() / overshoot
