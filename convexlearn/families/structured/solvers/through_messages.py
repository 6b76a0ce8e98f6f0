"""Any conic solver, on the program with message variables."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexlearn.families.structured.loss_over_parts import ThroughOracle
from convexlearn.families.structured.message_program import message_program, why_no_conic_form
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.features.operators import Dense
from convexlearn.problem.terms import Problem, Term
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget


def _stand_in(problem: StructuredProblem) -> Problem:
    """Return a problem of one row with the same needs, to ask a solver whether it can take it."""
    loss = ThroughOracle()
    loss.needs = problem.needs
    row = Term(loss, Dense(np.zeros((1, problem.width))))
    return Problem((row,), problem.penalties, 1.0, 1.0, 1.0, lambda: None)


class ThroughMessages(StructuredSolver):
    """Writes the program with messages for a conic solver, and goes by that solver's name."""

    rationale = "the program with message variables is small"

    def __init__(self, solver: ProblemSolver) -> None:
        self.solver = solver.remembering()
        self.name = solver.name
        self.forms = (*solver.forms, "kernel")
        self.is_native = solver.is_native
        self.honours_time_limit = solver.honours_time_limit

    def in_form(self, form: str) -> "ThroughMessages | None":
        solver = self.solver.in_form(form)
        return None if solver is None else ThroughMessages(solver)

    def why_unsupported(self, problem: StructuredProblem) -> str | None:
        return why_no_conic_form(problem) or self.solver.why_unsupported(_stand_in(problem))

    def rewrites(self, problem: StructuredProblem) -> list[str]:
        return self.solver.rewrite(_stand_in(problem)).steps

    def solutions(
        self, problem: StructuredProblem, tolerance: float, budget: Budget
    ) -> Iterator[StructuredSolution]:
        program = message_program(problem)
        # Solvers' tolerances are partly absolute, so a second size of the objective is another
        # chance.
        for factor in (1.0, 1e-2, 1e2):
            scaled = replace(
                program.problem, objective_unit=factor * program.problem.objective_unit
            )
            # A conic solver takes any start as a sign to begin at its last answer.
            start = scaled.zero_solution() if self.start and factor == 1 else None
            for solution in self.solver.warmed(start).solutions(scaled, tolerance, budget):
                yield program.postsolve(solution)
