"""Damped Newton for a smooth loss with any regularizers and constraints.

Each step replaces the loss by its quadratic model, a weighted least squares, and leaves the other
terms as they are. The model is compressed to p rows by one weighted Gram matrix and handed to the
first inner solver that takes it, so the rows are visited a few times per step whatever the
penalties. Where those are all squares, the step is one linear system. The model's duals are
feasible for the problem itself. Where workers hold the rows, they send the model's Hessian and
gradient, and so the entries of a row may be coupled, as in softmax. A loss that compares rows is
modelled in the same way.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, for_each
from convexlearn.certificate.violation import violation
from convexlearn.features.operators import CACHE_ENTRIES, Dense
from convexlearn.functions.choices import LogSumExp
from convexlearn.functions.curvature import AmongChoices, General
from convexlearn.functions.piecewise import Piece, Piecewise, as_quadratic
from convexlearn.problem.hessian import gram_of
from convexlearn.problem.linear_systems import healthy_cholesky
from convexlearn.problem.spaces import LARGEST_FACTOR, space_of
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term
from convexlearn.remote import each_summed, held, summed
from convexlearn.rewrite.compress import from_sums, squares_of
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import SOLVERS
from convexlearn.solvers.subproblems import GENERAL_SOLVERS, first_able

_MOST_ITERATIONS = 400
_TIGHTEST = 1e-16
_LEAST_DAMPING = 1e-7
# A row keeps its last curvature until that is off by this fraction, so that near the end the Gram
# matrix needs only a few rows' changes.
_STALE = 1e-3


class Newton(ProblemSolver):
    """Proximal Newton, with another solver for each quadratic model."""

    name = "newton"
    rationale = "the loss is smooth, so a few weighted least-squares steps reach the optimum"

    def inner(self, problem: Problem) -> ProblemSolver:
        """Return the solver for the quadratic models of this problem."""
        if all(as_quadratic(term.function) for term in problem.penalties):
            return SOLVERS["least_squares"]
        square = Piecewise(Piece(softness=1.0))
        blocks = tuple(replace(block, function=square) for block in problem.blocks)
        if _is_modelled_by_sums(problem):
            blocks = (Term(square, Dense(np.eye(problem.width))),)
        return first_able(replace(problem, blocks=blocks), GENERAL_SOLVERS)

    def why_unsupported(self, problem: Problem) -> str | None:
        loss = problem.loss
        if loss.smooth or (problem.is_distributed and isinstance(loss, LogSumExp)):
            return None
        if loss.compares_rows and loss.differentiable:
            return None if problem.width <= LARGEST_FACTOR else "the Hessian would be too large"
        if loss.differentiable:
            return "the loss is not smooth entry by entry"
        return "the loss is not smooth"

    def rewrite(self, problem: Problem) -> Rewritten:
        inner = self.inner(problem).name
        step = f"Minimise a quadratic model of the loss at each step, by {inner}."
        return Rewritten(problem, steps=[step])

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        iterate = _Iterate(problem, self.inner(problem), budget, self.start)
        goal = tolerance * 1e-4
        if not iterate.become_feasible():
            return
        for _ in range(_MOST_ITERATIONS):
            promised = None if budget.spent else iterate.step(goal)
            if promised is None:
                break
            budget.report(max(promised, 0.0))
            budget.keep(lambda: iterate.solution)
            if promised <= goal:
                if goal < _TIGHTEST:
                    break
                goal *= 1e-3
                yield iterate.solution
        yield iterate.solution


def _is_modelled_by_sums(problem: Problem) -> bool:
    """Return whether a model of the loss is given by its Hessian, and not row by row."""
    return problem.is_distributed or problem.loss.compares_rows


class _BlockState:
    """One block's scores, and the curvatures of its latest model."""

    def __init__(self, term: Term, w: Array | None) -> None:
        self.term = term
        self.z = for_each(term.shift, term.operator.shape[0]) if w is None else term.at(w)
        self.curvature = np.zeros(len(self.z))
        # The end of the step that `dz` belongs to.
        self.target: Array | None = None

    def _expand(self, damping: float, least_curvature: float, has_slope: bool) -> None:
        """Set the slope g and the curvature h of the model at the present scores z₀."""
        slope, curvature = self.term.function.derivatives(self.z)
        # Levenberg's damping, row by row: no row asks to move further than 1/damping.
        curvature = np.maximum(curvature, np.abs(slope) * damping + least_curvature)
        if self.term.operator.n_stored >= CACHE_ENTRIES:
            close = np.abs(curvature - self.curvature) <= _STALE * curvature
            curvature = np.where(close, self.curvature, curvature)
        self.curvature = curvature
        self.slope = slope if has_slope else np.zeros_like(slope)

    def model(self, damping: float, least_curvature: float, has_slope: bool) -> tuple[Term, float]:
        """Return the quadratic model ½h(z − z₀ + g/h)², and its value at z₀."""
        self._expand(damping, least_curvature, has_slope)
        softness = 1 / self.curvature
        newton_step = self.slope * softness
        square = Piecewise(Piece(softness=softness, kink=self.z - newton_step))
        return replace(self.term, function=square), float(self.slope @ newton_step) / 2

    def sums(
        self, damping: float, least_curvature: float, has_slope: bool
    ) -> tuple[Array, Array, float]:
        """Return that model's Hessian, its gradient at z₀, and the sum of its weights."""
        self._expand(damping, least_curvature, has_slope)
        operator = self.term.operator
        return operator.gram(self.curvature), operator.adjoint(self.slope), self.curvature.sum()

    def curvature_times(self, dz: Array) -> Array:
        return self.curvature * dz

    def _aim_at(self, w: Array) -> None:
        if w is not self.target:
            self.target = w
            self.dz = self.term.at(w) - self.z

    def dual(self, w: Array) -> Array:
        """Return the model's slope at w."""
        self._aim_at(w)
        return self.slope + self.curvature_times(self.dz)

    def set_target(self, w: Array) -> float:
        """Make w the end of the step, and return the change in the model."""
        self._aim_at(w)
        return float(self.dz @ (self.slope + 0.5 * self.curvature_times(self.dz)))

    def value(self, length: float) -> float:
        """Return the loss after this fraction of the step, which `accept` then takes."""
        self.trial = self.z + length * self.dz
        return self.term.function.value(self.trial)

    def accept(self) -> None:
        self.z = self.trial
        self.target = None


class _ChoicesState(_BlockState):
    """The state of a block under softmax, whose curvature couples each row's entries."""

    def sums(
        self, damping: float, least_curvature: float, has_slope: bool
    ) -> tuple[Array, Array, float]:
        local = self.term.function.local(self.z)
        operator = self.term.operator
        among = local.curvature()
        assert isinstance(among, AmongChoices)
        steepest = np.abs(local.slope).reshape(len(among.q) - 1, -1).max(axis=0)
        self.among = AmongChoices(np.maximum(among.q, steepest * damping + least_curvature))
        self.slope = local.slope * has_slope
        return (
            gram_of(operator, self.among),
            operator.adjoint(self.slope),
            self.among.diagonal_with_reference().sum(),
        )

    def curvature_times(self, dz: Array) -> Array:
        return self.among.times(dz)


class _ComparingState(_BlockState):
    """The state of a loss that compares rows, whose curvature couples them all."""

    def sums(
        self, damping: float, least_curvature: float, has_slope: bool
    ) -> tuple[Array, Array, float]:
        local = self.term.function.local(self.z)
        exact = local.curvature()
        assert isinstance(exact, General)
        added = np.maximum(np.abs(local.slope) * damping - exact.diagonal, 0.0) + least_curvature
        self.damped = General(lambda dz: exact.times(dz) + added * dz, exact.diagonal + added)
        self.slope = local.slope * has_slope
        operator = self.term.operator
        total_weight = float(np.sum(self.damped.diagonal))
        return gram_of(operator, self.damped), operator.adjoint(self.slope), total_weight

    def curvature_times(self, dz: Array) -> Array:
        return self.damped.times(dz)


class _Ridge(NamedTuple):
    """Penalties that are all squares, as one quadratic of w."""

    hessian: Array
    gradient_at_zero: Array


def _ridge_of(problem: Problem) -> _Ridge | None:
    """Return the penalties as one quadratic, if they are squares and the system is a dense one."""
    squares = [as_quadratic(term.function) for term in problem.penalties]
    is_dense_system = problem.per_output is None and space_of(problem) == "columns"
    if not all(squares) or problem.is_distributed or not is_dense_system:
        return None
    hessian = np.zeros((problem.width, problem.width))
    gradient = np.zeros(problem.width)
    for term in problem.penalties:
        weight, target = squares_of(term)
        hessian += term.operator.gram(weight)
        gradient -= term.operator.adjoint(weight * target)
    return _Ridge(hessian, gradient)


class _Iterate:
    """The point, its loss and the damping, between Newton steps."""

    def __init__(
        self, problem: Problem, inner: ProblemSolver, budget: Budget, start: Solution | None
    ) -> None:
        self.problem = problem
        self.inner = inner
        self.budget = budget
        kind: type[_BlockState] = _BlockState if problem.loss.smooth else _ChoicesState
        if problem.loss.compares_rows:
            kind = _ComparingState
        self.states = [held(kind, block, start and start.w) for block in problem.blocks]
        self.solution = start or problem.zero_solution()
        self.loss = self._sum(lambda state: state.term.function.value(state.z))
        self.penalty = self._penalty(self.solution.w)
        self.ridge = _ridge_of(problem)
        self.damping = _LEAST_DAMPING
        # A high power falls far below the usual floor long before the fit stops changing.
        self.floor = problem.size(0.0)
        if problem.loss.exponent:
            error = 1e-8 * problem.score_unit
            exact = summed(
                lambda s: s.term.function.value(np.full(len(s.z), error)), self.states[0]
            )
            self.floor = min(self.floor, max(exact, 1e-200))

    def _sum(self, step: Callable[[Any], float]) -> float:
        return sum(summed(step, state) for state in self.states)

    def _accept(self) -> None:
        for state in self.states:
            held(_BlockState.accept, state)

    def _penalty(self, w: Array) -> float:
        return sum(term.function.value(term.at(w)) for term in self.problem.penalties)

    def _violation(self, w: Array) -> float:
        if not any(term.function.is_constraint for term in self.problem.penalties):
            return 0.0
        return violation(self.problem, w, self.problem.arguments(w))

    def _size(self) -> float:
        return max(self.loss + self.penalty, self.floor)

    def become_feasible(self) -> bool:
        """Move to a point that meets the constraints, and return whether there is one.

        A model with no slope leads to the nearest.
        """
        if self._violation(self.solution.w) == 0:
            return bool(np.isfinite(self.loss))
        nearest = self._proposal(1e-6, has_slope=False)
        if nearest is None or not self._violation(nearest.w) < 1e-4:
            return False
        self._sum(methodcaller("set_target", nearest.w))
        self.solution = nearest
        self.penalty = self._penalty(nearest.w)
        self.loss = self._sum(methodcaller("value", 1.0))
        self._accept()
        return bool(np.isfinite(self.loss))

    def _proposal(self, tolerance: float, has_slope: bool = True) -> Solution | None:
        """Return the minimiser of the quadratic model, or None if none is found."""
        problem = self.problem
        unit = self.problem.score_unit
        size = self._size() if has_slope else problem.objective_unit
        # Rounded to a power of two, so that it does not change every row's curvature every time.
        floor = (self.damping**4 if has_slope else 1.0) * size / (problem.n_rows * unit**2)
        least_curvature = np.exp2(np.rint(np.log2(floor)))
        settings = self.damping / unit, least_curvature, has_slope
        if self.ridge is not None:
            if (direct := self._by_one_system(self.ridge, settings)) is not None:
                return direct
            # Later models would most likely be ill-conditioned too.
            self.ridge = None
        if _is_modelled_by_sums(problem):
            hessian, gradient, total_weight = summed(
                methodcaller("sums", *settings), self.states[0]
            )
            if not np.isfinite(hessian).all():
                return None
            models = [from_sums(hessian, gradient, total_weight, self.solution.w)]
        else:
            models = parallel.each(methodcaller("model", *settings), self.states)
        blocks, model_values = zip(*models, strict=True)
        model = replace(
            problem, blocks=blocks, constant=self.loss - sum(model_values), objective_unit=size
        )
        rewritten = self.inner.rewrite(model)
        with self.budget.nested():
            solutions = self.inner.solutions(rewritten.problem, tolerance, self.budget)
            minimiser = next(solutions, None)
        if minimiser is None or self.budget.spent:
            return None
        minimiser = rewritten.postsolve(minimiser)
        if _is_modelled_by_sums(problem):
            minimiser.duals[0] = held(methodcaller("dual", minimiser.w), self.states[0])
        return minimiser

    def _by_one_system(self, ridge: _Ridge, settings: tuple[float, float, bool]) -> Solution | None:
        """Return the minimiser of a model that is all squares, unless it is ill-conditioned."""
        penalties = self.problem.penalties
        w = self.solution.w
        hessians, gradients, _ = zip(
            *parallel.each(methodcaller("sums", *settings), self.states), strict=True
        )
        hessian = sum(hessians, ridge.hessian)
        gradient = sum(gradients, ridge.hessian @ w + ridge.gradient_at_zero)
        if (solve := healthy_cholesky(hessian)) is None:
            return None
        w = w - solve(gradient)
        duals = parallel.each(methodcaller("dual", w), self.states)
        return Solution(w, duals + [term.function.derivatives(term.at(w))[0] for term in penalties])

    def step(self, goal: float) -> float | None:
        """Take one step, and return the fraction of the objective that it promised to remove.

        Return None if no more can be done.
        """
        proposal = self._proposal(max(100 * goal, 1e-10))
        if proposal is None or self.damping > 1e6:
            return None
        w = self.solution.w
        size = self._size()
        value = self.loss + self.penalty
        penalty = self._penalty(proposal.w)
        change = sum(each_summed(methodcaller("set_target", proposal.w), self.states))
        promised = self.penalty - penalty - change
        if not promised > -1e-8 * size:
            # The model was too ill-conditioned for the inner solver. Damping cures that.
            self.damping *= 100
            return 1.0
        # Backtrack until the objective falls by a fraction of what was promised.
        length = 1.0
        trial = proposal.w
        for _ in range(60):
            loss = self._sum(methodcaller("value", length))
            allowed = value - 0.1 * length * promised if promised > 0 else value - 2 * promised
            if loss + penalty <= allowed + 1e-14 * size:
                break
            length /= 2
            trial = w + length * (proposal.w - w)
            penalty = self._penalty(trial)
        else:
            return None
        self._accept()
        self.solution = Solution(trial, proposal.duals)
        self.loss = loss
        self.penalty = penalty
        if length == 1:
            self.damping = max(self.damping / 10, _LEAST_DAMPING)
        elif length < 0.2:
            self.damping = min(self.damping / length, max(10 * self.damping, 1.0))
        return promised / size
