"""Cutting planes (Tsochantaridis, Joachims, Hofmann and Altun 2005): add each example's most
violated constraint, and solve the problem on those that have been found.

Where every weight has a square on it, that problem is solved in its dual by the steps of
`frank_wolfe`. Otherwise it goes to Clarabel, so any regularizers and constraints will do.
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
    penalty = separable_penalty(problem)
    if penalty is None or FrankWolfe().why_unsupported(problem) is not None:
        return False
    return bool(penalty.l2[problem.n_coupled // problem.k :].all())


class CuttingPlanes(StructuredSolver):
    name = "cutting_planes"
    rationale = "few of the constraints matter, and the oracle finds them"
    forms = ("primal", "dual", "kernel")

    def why_unsupported(self, problem: StructuredProblem) -> str | None:
        return (
            "the loss is smooth, so no few constraints describe it"
            if problem.kind == "crf"
            else None
        )

    def takes_kernel(self, problem: StructuredProblem) -> bool:
        return _has_squares(problem)

    def rewrites(self, problem: StructuredProblem) -> list[str]:
        return ["Keep only the margin constraints that have been the most violated."]

    def solutions(
        self, problem: StructuredProblem, tolerance: float, budget: Budget
    ) -> Iterator[StructuredSolution]:
        if _has_squares(problem):
            yield from (
                FrankWolfe(thorough=True).warmed(self.start).solutions(problem, tolerance, budget)
            )
            return
        examples = np.arange(problem.structure.n_examples)
        solution = StructuredSolution(np.zeros(problem.width))
        outputs = problem.structure.truth.take(examples[:0])
        if (start := self.start) and start.outputs is not None and start.masses is not None:
            used = np.flatnonzero(start.masses > 1e-7 * start.masses.max(initial=0.0))
            solution = StructuredSolution(start.w)
            outputs = start.outputs.take(used)
        idle = np.zeros(len(outputs.examples), np.intp)
        known = np.zeros(len(examples))
        for number in range(_MOST_ROUNDS):
            found, losses = problem.most_violated(problem.scores(solution.w), examples)
            penalty = sum(term.function.value(term.at(solution.w)) for term in problem.penalties)
            gap = (
                problem.weight
                @ (losses - known)
                / max(float(problem.weight @ losses) + penalty, 1e-7 * problem.reference)
            )
            new = np.flatnonzero(losses > known + 1e-9 * np.maximum(known, 1.0))
            budget.report(min(float(gap), 1.0))
            budget.keep(lambda: solution)  # noqa: B023
            if budget.spent or (number and not len(new)):
                break
            if number and gap <= tolerance and problem.kind != "hard":
                yield solution
            kept = np.flatnonzero(idle < _IDLE_ROUNDS)
            outputs = StructuredOutputs.joined([outputs.take(kept), found.take(new)])
            if (restricted := _restricted(problem, outputs, budget)) is None:
                break
            solution, known = restricted
            assert solution.masses is not None
            used = solution.masses > 1e-7 * solution.masses.max(initial=0.0)
            idle = np.append(idle[kept] + 1, 0 * new) * ~used
        yield solution


def _restricted(
    problem: StructuredProblem, outputs: StructuredOutputs, budget: Budget
) -> tuple[StructuredSolution, Array] | None:
    """The optimum over these outputs and the true ones, and each example's loss over them."""
    from scipy import sparse

    from convexlearn.families.structured.message_program import over_parts

    n = problem.structure.n_examples
    (slopes, constants) = problem.cuts(outputs)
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
        found = next(Clarabel().solutions(master, 1e-7, budget), None)
    if found is None or budget.spent:
        return None
    np.maximum.at(known := np.zeros(n), outputs.examples, slopes @ found.w + constants)
    solution = StructuredSolution(
        found.w, outputs, np.maximum(found.duals[0][:count], 0.0), found.duals[1:]
    )
    return solution, known * (problem.kind != "hard")
