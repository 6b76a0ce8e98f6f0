"""Any conic solver, on the program with message variables."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexlearn.families.structured.messages import compact, obstacle_to_program
from convexlearn.families.structured.over_parts import ThroughOracle
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.features.operators import Dense
from convexlearn.problem.terms import Problem, Term
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.base import ConicSolver


def _stand_in(problem: StructuredProblem) -> Problem:
    """A problem of one row, with the same needs."""
    loss = ThroughOracle()
    loss.needs = problem.needs
    row = Term(loss, Dense(np.zeros((1, problem.width))))
    return Problem((row,), problem.penalties, 1.0, 1.0, 1.0, lambda: None)


class Compact(StructuredSolver):
    merit = "the program with message variables is small"

    def __init__(self, solver: Solver) -> None:
        self.solver = solver.remembering() if isinstance(solver, ConicSolver) else solver
        self.name, self.forms = solver.name, (*solver.forms, "kernel")

    def obstacle(self, problem: StructuredProblem) -> str | None:
        return obstacle_to_program(problem) or self.solver.obstacle(_stand_in(problem))

    def steps(self, problem: StructuredProblem) -> list[str]:
        return self.solver.rewrite(_stand_in(problem)).steps

    def solutions(
        self, problem: StructuredProblem, tolerance: float, budget: Budget
    ) -> Iterator[StructuredSolution]:
        program = compact(problem)
        # Solvers' tolerances are partly absolute, so a second size of the objective is another
        # chance.
        for factor in (1.0, 1e-2, 1e2):
            scaled = replace(
                program.problem, objective_unit=factor * program.problem.objective_unit
            )
            # A conic solver takes any start as a sign to begin at its last answer.
            start = scaled.zero_solution() if self.start and factor == 1 else None
            for solution in self.solver.warmed(start).solutions(scaled, tolerance, budget):
                yield program.restore(solution)
