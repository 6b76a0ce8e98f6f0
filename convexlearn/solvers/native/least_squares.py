"""A direct solve where every term is a sum of squares.

Tall problems arrive compressed to a triangle, which is stacked on the penalties' rows and
factorised by QR. Wide ones go through the rows' normal equations. Both refine their answer.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.features.operators import Operator
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.problem import spectrum
from convexlearn.problem.linear_systems import Solve, healthy_cholesky
from convexlearn.problem.normal import normal_equations
from convexlearn.problem.spaces import space_of
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.rewrite.compress import squares_of
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget


class LeastSquares(ProblemSolver):
    """One factorisation, followed by iterative refinement."""

    name = "least_squares"
    rationale = "every term is a sum of squares, so one factorisation solves it"

    def why_unsupported(self, problem: Problem) -> str | None:
        others = (term.origin for term in problem.terms if not as_quadratic(term.function))
        return next((f"`{origin}` is not a sum of squares" for origin in others), None)

    def rewrite(self, problem: Problem) -> Rewritten:
        # A ridge keeps the Gram matrix healthy where the loss's alone would need a slow QR.
        is_ridge = problem.penalties and problem.per_output is None
        return Rewritten(problem) if is_ridge else super().rewrite(problem)

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        w, solve = _first_answer(problem)
        for _ in range(4):
            budget.report(None)
            slopes = _slopes(problem, w)
            yield Solution(w, slopes)
            if budget.spent:
                return
            w = w - solve(problem.adjoint(slopes))


def _slopes(problem: Problem, w: Array) -> list[Array]:
    pairs = zip(problem.terms, problem.arguments(w), strict=True)
    return [term.function.derivatives(z)[0] for term, z in pairs]


def _first_answer(problem: Problem) -> tuple[Array, Solve]:
    """Return the minimiser, and a solve with the Hessian for refining it."""
    operators = [term.operator for term in problem.terms]
    weights, targets = zip(*map(squares_of, problem.terms), strict=True)
    if space_of(problem) != "columns":
        solve = normal_equations(problem, weights)
    elif (by_factor := healthy_cholesky(spectrum.gram(operators, weights))) is not None:
        solve = by_factor
    else:
        return _by_orthogonal_factors(operators, weights, targets)
    weighted_targets = [weight * target for weight, target in zip(weights, targets, strict=True)]
    return solve(problem.adjoint(weighted_targets)), solve


def _by_orthogonal_factors(
    operators: Sequence[Operator], weights: Sequence[Entrywise], targets: Sequence[Array]
) -> tuple[Array, Solve]:
    """Return what `_first_answer` does, without squaring the condition number."""
    joint = spectrum.triangle(operators, weights, np.arange(operators[0].shape[1]), targets)
    length = np.linalg.norm(joint[:, :-1], axis=0)
    length[length == 0] = 1.0
    inverse = np.linalg.pinv(joint[:, :-1] / length, rcond=spectrum.NULL) / length[:, None]
    return inverse @ joint[:, -1], lambda r: inverse @ (r @ inverse)
