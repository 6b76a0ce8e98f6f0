"""Cutting planes: add each example's most violated constraint, and solve over those found.

It follows Tsochantaridis, Joachims, Hofmann and Altun (2005). Where every weight has a square on
it, the restricted problem is solved in its dual by the steps of `frank_wolfe`. Otherwise it goes to
Clarabel, so any regularizers and constraints will do.
"""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array
from convexlearn.families.structured.loss_over_parts import Polytope
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.separable_penalty import separable_penalty
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.families.structured.solvers.frank_wolfe import FrankWolfe
from convexlearn.families.structured.structures.base import SparseEntries, StructuredOutputs
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.clarabel import Clarabel

_MOST_ROUNDS = 5000
# A cut goes when it has had no mass for this many rounds.
_IDLE_ROUNDS = 20


def _has_squares(problem: StructuredProblem) -> bool:
    """Return whether Frank-Wolfe takes the problem, with a square on every weight."""
    penalty = separable_penalty(problem)
    if penalty is None or FrankWolfe().why_unsupported(problem) is not None:
        return False
    return bool(penalty.l2[problem.n_coupled // problem.k :].all())


class CuttingPlanes(StructuredSolver):
    """Solves a structured hinge or hard margin over a growing set of outputs."""

    name = "cutting_planes"
    rationale = "few of the constraints matter, and the oracle finds them"
    forms = ("primal", "dual", "kernel")

    def why_unsupported(self, problem: StructuredProblem) -> str | None:
        if problem.kind == "crf":
            return "the loss is smooth, so no few constraints describe it"
        return None

    def takes_kernel(self, problem: StructuredProblem) -> bool:
        return _has_squares(problem)

    def rewrites(self, problem: StructuredProblem) -> list[str]:
        return ["Keep only the margin constraints that have been the most violated."]

    def solutions(
        self, problem: StructuredProblem, tolerance: float, budget: Budget
    ) -> Iterator[StructuredSolution]:
        if _has_squares(problem):
            in_the_dual = FrankWolfe(thorough=True).warmed(self.start)
            yield from in_the_dual.solutions(problem, tolerance, budget)
            return
        examples = np.arange(problem.structure.n_examples)
        solution = StructuredSolution(np.zeros(problem.width))
        outputs = problem.structure.truth.take(examples[:0])
        start = self.start
        if start and start.outputs is not None and start.masses is not None:
            used = np.flatnonzero(start.masses > 1e-7 * start.masses.max(initial=0.0))
            solution = StructuredSolution(start.w)
            outputs = start.outputs.take(used)
        idle = np.zeros(len(outputs.examples), np.intp)
        known_losses = np.zeros(len(examples))
        for number in range(_MOST_ROUNDS):
            violated, losses = problem.most_violated(problem.scores(solution.w), examples)
            penalty = sum(term.function.value(term.at(solution.w)) for term in problem.penalties)
            size = max(float(problem.weight @ losses) + penalty, 1e-7 * problem.reference)
            gap = problem.weight @ (losses - known_losses) / size
            new = np.flatnonzero(losses > known_losses + 1e-9 * np.maximum(known_losses, 1.0))
            budget.report(min(float(gap), 1.0))
            budget.keep(lambda: solution)  # noqa: B023
            if budget.spent or (number and not len(new)):
                break
            if number and gap <= tolerance and problem.kind != "hard":
                yield solution
            kept = np.flatnonzero(idle < _IDLE_ROUNDS)
            outputs = StructuredOutputs.joined([outputs.take(kept), violated.take(new)])
            if (restricted := _restricted(problem, outputs, budget)) is None:
                break
            solution, known_losses = restricted
            assert solution.masses is not None
            used = solution.masses > 1e-7 * solution.masses.max(initial=0.0)
            idle = np.append(idle[kept] + 1, 0 * new) * ~used
        yield solution


def _restricted(
    problem: StructuredProblem, outputs: StructuredOutputs, budget: Budget
) -> tuple[StructuredSolution, Array] | None:
    """Return the optimum over these outputs and the true ones, and each example's loss over them.

    Return None if the solver fails, or the budget is spent.
    """
    from scipy import sparse

    from convexlearn.families.structured.message_program import over_parts

    n = problem.structure.n_examples
    slopes, constants = problem.cuts(outputs)
    owners = np.append(outputs.examples, np.arange(n))
    count = len(constants)
    balance = SparseEntries.of((np.arange(count + n), owners, 1.0)).matrix(count + n, n)
    polytope = Polytope(
        balance,
        sparse.eye_array(n, format="csr"),
        sparse.csr_array((n, count + n)),
        np.zeros(count + n),
    )
    rows = sparse.vstack([slopes, sparse.csr_array((n, problem.width))], format="csr")
    master = over_parts(problem, polytope, rows, np.append(constants, np.zeros(n)))
    with budget.nested():
        optimum = next(Clarabel().solutions(master, 1e-7, budget), None)
    if optimum is None or budget.spent:
        return None
    losses = np.zeros(n)
    if problem.kind != "hard":
        np.maximum.at(losses, outputs.examples, slopes @ optimum.w + constants)
    solution = StructuredSolution(
        optimum.w, outputs, np.maximum(optimum.duals[0][:count], 0.0), optimum.duals[1:]
    )
    return solution, losses
