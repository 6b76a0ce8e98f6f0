"""Accelerated proximal gradients, for a smooth structured loss with norms that have a prox."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.families.structured.loss_over_parts import ThroughOracle
from convexlearn.families.structured.problem import StructuredSolution
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.families.structured.summed_problem import SummedProblem
from convexlearn.features.operators import Selection
from convexlearn.functions.curvature import Local
from convexlearn.problem.terms import Problem, Term
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.proximal_gradient import ProximalGradient


class _SmoothLoss(ThroughOracle):
    """The whole loss as one differentiable function of w."""

    differentiable = True

    def __init__(self, problem: SummedProblem) -> None:
        self.problem = problem

    def value(self, z: Array) -> float:
        return self.local(z).value

    def local(self, z: Array) -> Local:
        return Local(*self.problem.tangent(z), self._elsewhere)


def _as_explicit(problem: SummedProblem, size: float) -> Problem:
    """Return the problem as a sum of terms, whose objective has this size."""
    weights = Selection(np.arange(problem.width), np.ones(problem.width), problem.width)
    return Problem(
        (Term(_SmoothLoss(problem), weights),), problem.penalties, 1.0, size, size, lambda: None
    )


class Proximal(StructuredSolver):
    """Runs the proximal gradient method of linear models on a CRF."""

    name = ProximalGradient.name
    rationale = ProximalGradient.rationale

    def why_unsupported(self, problem: SummedProblem) -> str | None:
        if problem.kind != "crf":
            return "the loss is not smooth"
        return ProximalGradient().why_unsupported(_as_explicit(problem, 1.0))

    def solutions(
        self, problem: SummedProblem, tolerance: float, budget: Budget
    ) -> Iterator[StructuredSolution]:
        explicit = _as_explicit(problem, problem.reference)
        start = self.start and replace(explicit.zero_solution(), w=self.start.w)
        for solution in (
            ProximalGradient().warmed(start).solutions(explicit, 10 * tolerance, budget)
        ):
            yield StructuredSolution(solution.w, duals=solution.duals[1:])
