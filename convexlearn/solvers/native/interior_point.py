"""Mehrotra's predictor-corrector method for piecewise and smooth terms, and norms of vectors.

Each term eliminates its own variables (see `complementarity`, `norm_state` and `curve_state`), so
an iteration is one weighted Gram matrix, one Cholesky factorisation of size min(n, p), and four
products with the data.
On tall data, later iterations visit only the rows that are still near a kink (see `settled_rows`).
Where workers hold the rows, one remote state stands for all of their blocks (see `remote`).
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, NamedTuple, TypeVar

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, total
from convexlearn.functions.choices import Highest
from convexlearn.functions.of_norm import is_of_lengths, is_of_maximum, is_of_vector_norm
from convexlearn.functions.piecewise import Piecewise, is_curve
from convexlearn.problem.normal import factorise
from convexlearn.problem.spaces import LARGEST_FACTOR, Space, space_with_cones
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term
from convexlearn.remote import added, each_summed, held, summed
from convexlearn.rewrite.epigraph import lift_maxima
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.complementarity import Move, OptimalitySums, TermState
from convexlearn.solvers.native.curve_state import CurveState
from convexlearn.solvers.native.norm_state import NormState
from convexlearn.solvers.native.ridge_state import RidgeState, is_ridge
from convexlearn.solvers.native.settled_rows import SettledRows, settle, undecided
from convexlearn.solvers.native.simplex_state import SimplexState

_MOST_ITERATIONS = 400
# It gives up after this many iterations without a better estimate of the gap.
_PATIENCE = 25
_MOST_HALVINGS = 60
_TIGHTEST = 1e-15
# It aims this far within the tolerance, so that the polish can tell which entries are at a kink.
_MARGIN = 1e-4
# Curved cones have no vertex to find, and beyond this gap their systems begin to lose digits.
_TIGHTEST_FOR_CONES = 1e-8
# On the central path each penalty has at least about this share of the gap.
_LEAST_SHARE = 0.05
# Rows are set aside when the data hold this many numbers and at most this fraction is kept.
_LEAST_TO_SETTLE = 100_000
_MOST_KEPT = 0.3
_LEAST_KEPT = 0.06
# How much stiffer than the objective an equality or a kink is allowed to look.
_RIGIDITY = 1e9

T = TypeVar("T")


class InteriorPoint(ProblemSolver):
    """The primal-dual interior-point method, for LPs, QPs, SOCPs and smooth losses."""

    name = "interior_point"
    # It iterates on both at once.
    forms = ("primal", "dual")
    rationale = "each term's own variables drop out, so an iteration is one factorisation"

    def why_unsupported(self, problem: Problem) -> str | None:
        for term in problem.terms:
            function = term.function
            is_norm = is_of_vector_norm(function)
            if not (isinstance(function, Piecewise | Highest) or function.smooth or is_norm):
                return (
                    f"`{term.origin}` is not piecewise linear-quadratic or smooth entry by entry, "
                    "nor a norm of a vector"
                )
        has_maximum = any(is_of_maximum(term.function) for term in problem.terms)
        if isinstance(problem.loss, Highest) and has_maximum:
            return "it does not join the multiclass hinge with a largest absolute value"
        if problem.is_distributed and has_maximum:
            return "it does not take a largest absolute value on rows that workers hold"
        if space_with_cones(problem) == "iterative":
            return f"it would factorise a dense matrix over {LARGEST_FACTOR:,} wide"
        return None

    def rewrite(self, problem: Problem) -> Rewritten:
        return super().rewrite(problem).then(lift_maxima)

    def tolerance_for(self, accuracy: float) -> float:
        return accuracy / _MARGIN

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        iterate = _Iterate(problem, start=self.start, is_resumed=budget.takes_up())
        goal = tolerance * _MARGIN
        if "second_order" in (problem.needs or ()):
            goal = max(goal, min(_TIGHTEST_FOR_CONES, tolerance / 10))
        is_warm = self.start is not None
        # Constraints can force the solution far beyond its natural size, and from a start that is
        # too small the steps stay short.
        may_restart = any(term.function.is_constraint for term in problem.terms)
        for _ in range(_MOST_ITERATIONS):
            if budget.spent:
                break
            if not iterate.step():
                if iterate.wider is not None:
                    iterate = iterate.abandoned()
                elif is_warm and iterate.gap() > goal:
                    iterate = _Iterate(problem)
                    is_warm = False
                elif may_restart and iterate.gap() > tolerance:
                    iterate = _Iterate(problem, inflation=1e4)
                    may_restart = False
                else:
                    break
                continue
            budget.report(iterate.gap())
            budget.keep(iterate.solution)
            if iterate.gap() > goal:
                iterate = iterate.narrowed()
            elif (valid := iterate.validated(goal)) is not iterate:
                iterate = valid
            elif iterate.gap() < 30 * _TIGHTEST:
                break
            else:
                goal = iterate.gap() / 30
                yield iterate.solution()
        yield iterate.validated(iterate.gap()).solution()


def _state(term: Term, units: tuple[Entrywise, Entrywise], space: Space) -> Any:
    if isinstance(term.function, Highest):
        return SimplexState(term, units)
    if is_ridge(term):
        return RidgeState(term)
    if is_curve(term.function):
        return CurveState(term, units, space)
    return (NormState if is_of_lengths(term.function) else TermState)(term, units, space)


def _short_of_overflow(problem: Problem, w: Array) -> Array:
    """Return w, halved until a loss that may be exponential is not far above its value at zero."""

    def loss(point: Array) -> float:
        return sum(problem.values(problem.arguments(point))[: len(problem.blocks)])

    most = 2 * loss(0 * w)
    for _ in range(_MOST_HALVINGS):
        if loss(w) <= most:
            return w
        w = w / 2
    return 0 * w


def _combined(*moves: Move) -> Move:
    """Return the effect of one direction on several terms together."""
    if len(moves) == 1:
        return moves[0]
    primal, dual, *products = zip(*moves, strict=True)
    return Move(max(primal), max(dual), *map(sum, products))


def _followed(dw: Array, state: Any) -> Move:
    return _combined(*state.follow(dw))


def _corrected(state: Any, target: float) -> Array:
    right_side: Array = state.correct(target)
    return right_side


def _path_weights(problem: Problem, counts: Sequence[int]) -> list[float]:
    """Return the multiple of the common target that each term's products aim at.

    Beside very many rows, a term with few products would be pressed against its boundary from the
    start, and there it blocks every step.
    """
    least = _LEAST_SHARE * sum(counts)
    return [
        1.0
        if term.function.separable and term in problem.blocks
        else max(1.0, least / (count or 1))
        for term, count in zip(problem.terms, counts, strict=True)
    ]


def _is_large(n_stored: int) -> bool:
    return n_stored >= parallel.LEAST_THREADED_ENTRIES // 2


class _TermSize(NamedTuple):
    rows: int
    stored: int
    products: int


def _size_and_sums(state: Any) -> tuple[_TermSize, OptimalitySums]:
    operator = state.term.operator
    return _TermSize(
        operator.shape[0], operator.n_stored, state.n_products
    ), state.optimality_sums()


class _Iterate:
    """The point w and every term's state, perhaps on only the rows that are still undecided."""

    def __init__(
        self,
        problem: Problem,
        inflation: float = 1.0,
        start: Solution | None = None,
        is_resumed: bool = False,
    ) -> None:
        """Begin at a least-squares fit, or else near `start`.

        `is_resumed` says that `start` is an iterate of this problem, and not of a neighbour.
        """
        self.problem = problem
        self.space = space_with_cones(problem)
        self.n_blocks = len(problem.blocks)
        pairs = zip(problem.terms, problem.units, strict=True)
        self.states = [held(_state, term, units, self.space) for term, units in pairs]
        self._is_large = _is_large(problem.blocks[0].operator.n_stored)
        counts = self._each(attrgetter("n_products"))
        self.weights = _path_weights(problem, counts)
        self.n_products = max(float(np.dot(self.weights, counts)), 1.0)
        # The iterate that this one was narrowed from, the rows set aside, and their linear loss.
        self.wider: _Iterate | None = None
        self.settled: list[SettledRows] = []
        self.slope = np.zeros(problem.width)
        self.constant = problem.constant
        self.caution = 5.0

        if start is None or isinstance(problem.loss, Highest):
            self.w: Array = self._least_squares() if start is None else start.w
            natural_products = self._each(methodcaller("natural_products", self.w))
            mu = max(sum(natural_products), 1e-3 * problem.objective_unit) / self.n_products
            for state, weight in zip(self.states, self.weights, strict=True):
                held(methodcaller("start", weight * mu * inflation**2, inflation), state)
        else:
            self.w = w = start.w
            gaps = self._each(lambda s, a: s.complementarity_gap(w, a), self.states, start.duals)
            size = problem.size(problem.value(problem.arguments(self.w)))
            unmet = np.abs(problem.adjoint(start.duals)) @ (np.abs(self.w) + np.abs(self.w).mean())
            # Starting too near the boundary costs more iterations than starting too far.
            error = sum(gaps) + unmet
            products = max(error, 1e-7 * size) if is_resumed else 10 * error + 0.03 * size
            mu = products / self.n_products
            self._each_held(
                lambda s, alpha, weight: s.resume(alpha, weight * mu),
                self.states,
                start.duals,
                self.weights,
            )
        self._count()
        # A step of length a removes the fraction a of what the linear equations still miss.
        self.infeasibility = max(self.optimality_sums.products, problem.objective_unit)
        self._least_error = np.inf
        self._idle_steps = 0

    def _least_squares(self) -> Array:
        systems = each_summed(methodcaller("least_squares"), self.states)
        matrices, right_sides = zip(*systems, strict=True)
        w = -factorise(self.problem, self.space, matrices)(total(right_sides))
        return _short_of_overflow(self.problem, w) if is_curve(self.problem.loss) else w

    def _count(self) -> None:
        self.counts, sums = zip(*(summed(_size_and_sums, s) for s in self.states), strict=True)
        counts = [count.products for count in self.counts]
        self.n_products = max(float(np.dot(self.weights, counts)), 1.0)
        self._is_large = _is_large(self.counts[0].stored)
        self._add_up(sums)

    def _add_up(self, sums: Sequence[OptimalitySums]) -> None:
        self.optimality_sums = OptimalitySums(*map(sum, zip(*sums, strict=True)))

    def _size(self) -> float:
        """Return what the gap is relative to."""
        return self.problem.size(
            self.optimality_sums.value + self.constant + float(self.slope @ self.w)
        )

    def _error(self) -> float:
        sums = self.optimality_sums
        return sums.products + sums.equality_error + self.infeasibility

    def gap(self) -> float:
        """Return an estimate of the relative gap."""
        return self._error() / self._size()

    def solution(self) -> Solution:
        """Return the point, with duals for all the rows."""
        duals = [held(methodcaller("dual"), state) for state in self.states]
        level = self
        while level.wider is not None:
            duals[: self.n_blocks] = map(partial(held, SettledRows.full_dual), level.settled, duals)
            level = level.wider
        return Solution(self.w, duals)

    def step(self) -> bool:
        """Take one predictor-corrector step, and return whether that was possible.

        It is not where the method has stalled or the arithmetic has broken down, as happens when
        the problem is infeasible. The iterate is then unchanged.
        """
        if self._idle_steps > (_PATIENCE if self.wider is None else _PATIENCE // 5):
            return False
        products = self.optimality_sums.products
        rigidity = np.float64(_RIGIDITY * max(self._size(), products))
        linearise = methodcaller("linearise", rigidity)
        matrices, right_sides = zip(*self._each(linearise), strict=True)
        try:
            solve = factorise(self.problem, self.space, matrices)
        except np.linalg.LinAlgError:
            return False
        dw = -solve(sum(right_sides, self.slope))
        move = self._follow(dw)
        if products > 0:
            primal, dual = self._lengths(move, 1.0)
            predicted = (
                products + dual * move.by_dual + primal * (move.by_primal + dual * move.by_both)
            )
            target = min(max(predicted / products, 0.0), 1.0) ** 3 * products / self.n_products
            targets = [weight * target for weight in self.weights]
            dw = -solve(sum(self._each(_corrected, self.states, targets), self.slope))
            move = self._follow(dw)
        if not np.isfinite(dw @ dw + sum(move)):
            return False
        primal, dual = self._lengths(move, 0.9995)
        self.w = self.w + primal * dw
        self._add_up(self._each(methodcaller("advance", primal, dual)))
        improved = self.infeasibility > 1e-6 * self._size() and min(primal, dual) > 0.02
        self.infeasibility *= 1 - min(primal, dual)
        improved = improved or self._error() < 0.99 * self._least_error
        if improved:
            self._idle_steps = 0
            self._least_error = self._error()
        else:
            self._idle_steps += 1
        return True

    def _each(
        self, step: Callable[..., T], *arguments: Sequence[Any], add: Callable[..., Any] = added
    ) -> list[T]:
        """Return the sums that a step gives for each term, by default on the states."""
        if self.problem.is_distributed:
            step = partial(summed, step, add=add)
        return self._map(step, *arguments or (self.states,))

    def _each_held(self, step: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        return self._map(partial(held, step), *arguments)

    def _map(self, step: Callable[..., T], *arguments: Sequence[Any]) -> list[T]:
        """Map a step over the terms, on threads only while many rows are left."""
        return parallel.each(step, *arguments) if self._is_large else list(map(step, *arguments))

    def _follow(self, dw: Array) -> Move:
        return _combined(*self._each(partial(_followed, dw), add=_combined))

    def _lengths(self, move: Move, fraction: float) -> tuple[float, float]:
        """Return the step lengths that go this fraction of the way to the boundary.

        Only in a linear program may the primal's and the dual's differ.
        """
        primal = fraction / max(move.primal_blocking, fraction)
        dual = fraction / max(move.dual_blocking, fraction)
        is_curved = self.problem.needs != frozenset()
        return (min(primal, dual), min(primal, dual)) if is_curved else (primal, dual)

    def narrowed(self) -> _Iterate:
        """Return an iterate on the undecided rows alone if they are few, or else this one."""
        blocks = self.states[: self.n_blocks]
        n_rows = sum(count.rows for count in self.counts[: self.n_blocks])
        is_tall = n_rows >= 40 * len(self.w) and n_rows * len(self.w) >= _LEAST_TO_SETTLE
        if not is_tall or not self.counts[0].products or not self.problem.loss.separable:
            return self
        masks = self._each_held(partial(undecided, caution=self.caution), blocks)
        fraction = sum(summed(np.count_nonzero, mask) for mask in masks) / n_rows
        if fraction > _MOST_KEPT:
            return self
        if 0 < fraction < _LEAST_KEPT:
            # Keeping fewer would save little, and a wrong guess costs a step on all the rows.
            caution = self.caution * min(_LEAST_KEPT / fraction, 10)
            masks = self._each_held(partial(undecided, caution=caution), blocks)
        narrow = copy.copy(self)
        pairs = self._each_held(settle, blocks, masks)
        kept = [held(itemgetter(0), pair) for pair in pairs]
        narrow.settled = [held(itemgetter(1), pair) for pair in pairs]
        narrow.states = kept + [state.copy() for state in self.states[self.n_blocks :]]
        slopes, constants = zip(*self._each(SettledRows.linear_loss, narrow.settled), strict=True)
        narrow.slope = sum(slopes, self.slope)
        narrow.constant = sum(constants, self.constant)
        narrow.wider = self
        narrow.infeasibility = self._error()
        narrow._least_error = np.inf
        narrow._idle_steps = 0
        narrow._count()
        return narrow

    def abandoned(self) -> _Iterate:
        """Return the iterate that this one was narrowed from, set to keep more rows."""
        assert self.wider is not None
        self.wider.caution *= 3
        return self.wider

    def validated(self, gap: float) -> _Iterate:
        """Return this iterate if the rows set aside are on their sides, to within this gap.

        Otherwise return the last one from before any row that has crossed was set aside.
        """
        valid = self
        level = self
        while level.wider is not None:
            shortfalls = level.wider._each(partial(SettledRows.shortfall, w=self.w), level.settled)
            if sum(shortfalls) > gap * self._size():
                valid = level.abandoned()
            level = level.wider
        return valid
