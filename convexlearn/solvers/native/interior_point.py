"""Mehrotra's predictor-corrector method for any sum of piecewise linear-quadratic terms.

Each term eliminates its own per-entry variables (see `complementarity`), so an iteration is one
weighted Gram matrix, one Cholesky factorisation of size min(n, p), and four products with the data.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.normal import LARGEST_FACTOR, factorise, space_of
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.rewrite.epigraph import is_of_maximum, lift_maxima
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.complementarity import Move, Standing, TermState

_MOST_ITERATIONS = 300
# It gives up after this many iterations without a better estimate of the gap.
_PATIENCE = 25
_TIGHTEST = 1e-15


class InteriorPoint(Solver):
    name = "interior_point"
    merit = "every term is piecewise linear-quadratic, so the per-example variables drop out"

    def obstacle(self, problem: Problem) -> str | None:
        for term in problem.terms:
            if not (isinstance(term.function, Piecewise) or is_of_maximum(term.function)):
                return f"`{term.origin}` is not piecewise linear-quadratic entry by entry"
        if space_of(problem) == "iterative":
            return f"it would factorise a dense matrix over {LARGEST_FACTOR:,} wide"
        return None

    def rewrite(self, problem: Problem) -> Rewritten:
        return super().rewrite(problem).then(lift_maxima)

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        iterate = _Iterate(problem)
        goal, least, waited = tolerance * 1e-2, np.inf, 0
        for _ in range(_MOST_ITERATIONS):
            if budget.spent or waited > _PATIENCE or not iterate.step():
                break
            error = iterate.error()
            budget.report(error / iterate.size())
            least, waited = (error, 0) if error < 0.99 * least else (least, waited + 1)
            if error <= goal * iterate.size():
                goal = max(error / iterate.size(), _TIGHTEST) * 3e-2
                if goal < _TIGHTEST:
                    break
                yield iterate.solution()
        yield iterate.solution()


def _combined(moves: list[list[Move]]) -> Move:
    primal, dual, *products = zip(*(move for of_term in moves for move in of_term), strict=True)
    return Move(max(primal), max(dual), *map(sum, products))


class _Iterate:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.space = problem, space_of(problem)
        pairs = zip(problem.terms, problem.units, strict=True)
        self.states = [TermState(term, units, self.space) for term, units in pairs]
        self.n_products = max(sum(state.n_products for state in self.states), 1)
        # In a linear program the primal and the dual may take steps of different lengths.
        self.is_linear = not problem.needs

        shares, forces = zip(*parallel.each(TermState.least_squares, self.states), strict=True)
        self.w: Array = -factorise(problem, self.space, shares)(sum(forces))
        spread = sum(state.spread(self.w) for state in self.states[: len(problem.blocks)])
        for state in self.states[len(problem.blocks) :]:
            state.spread(self.w)
        mu = max(spread, 1e-3 * problem.objective_unit) / self.n_products
        for state in self.states:
            state.start(mu)
        self._take_stock([state.standing() for state in self.states])
        # A step of length a removes the share a of what the linear equations still miss.
        self.infeasibility = max(self.standing.products, problem.objective_unit)

    def _take_stock(self, standings: list[Standing]) -> None:
        self.standing = Standing(*map(sum, zip(*standings, strict=True)))

    def size(self) -> float:
        """What the gap is relative to."""
        objective = self.standing.value + self.problem.constant
        return max(abs(objective), 1e-7 * self.problem.objective_unit)

    def error(self) -> float:
        return self.standing.products + self.standing.equality_error + self.infeasibility

    def solution(self) -> Solution:
        return Solution(self.w, [state.dual() for state in self.states])

    def step(self) -> bool:
        """One iteration. False where the arithmetic broke down, as it does when the problem is
        infeasible, and the iterate is then unchanged."""
        states, products = self.states, self.standing.products
        mu = products / self.n_products
        size = max(self.size(), 1e-3 * self.problem.objective_unit)
        rigidity = size * min(max(1e4, size / max(products, 1e-300)), 1e8)
        linearise = partial(TermState.linearise, rigidity=rigidity)
        shares, forces = zip(*parallel.each(linearise, states), strict=True)
        try:
            solve = factorise(self.problem, self.space, shares)
        except np.linalg.LinAlgError:
            return False
        dw = -solve(sum(forces))
        move = _combined([state.follow(dw) for state in states])
        if products > 0:
            primal, dual = self._lengths(move, 1.0)
            left = products + dual * move.by_dual + primal * (move.by_primal + dual * move.by_both)
            centring = min(max(left / products, 0.0), 1.0) ** 3
            dw = -solve(sum(state.correct(centring * mu, 1.0) for state in states))
            move = _combined([state.follow(dw) for state in states])
        if not np.isfinite(dw @ dw + sum(move)):
            return False
        primal, dual = self._lengths(move, 0.9995)
        self.w = self.w + primal * dw
        self._take_stock([state.advance(primal, dual) for state in states])
        self.infeasibility *= 1 - min(primal, dual)
        return True

    def _lengths(self, move: Move, fraction: float) -> tuple[float, float]:
        """Step lengths that go this fraction of the way to the boundary."""
        primal = fraction / max(move.primal_blocking, fraction)
        dual = fraction / max(move.dual_blocking, fraction)
        return (primal, dual) if self.is_linear else (min(primal, dual), min(primal, dual))
