"""What codes and clusters share: one native route, or other solvers on the written-out program."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexlearn.compiler.description import program_size
from convexlearn.compiler.family import ExplicitTask, Family
from convexlearn.compiler.task import Task
from convexlearn.families.linear.family import on_variables
from convexlearn.features.columns import Columns
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.fitted import Features
from convexlearn.model.schema import OutputSchema
from convexlearn.problem.terms import Problem, Solution
from convexlearn.solvers.base import Adapter, PointT, ProblemSolver, ProblemT, Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import SOLVERS
from convexlearn.solvers.search import Incumbent
from convexlearn.spec.spec import error_in

# The side of a matrix up to which Clarabel is kept in reserve, and a program is written out.
_LARGEST_RESERVE = 70
_LARGEST_WRITTEN = 1000
NO_COORDINATES = Coordinates(np.zeros(0), np.zeros(0), False, 0.0)


@dataclass(frozen=True, kw_only=True, eq=False)
class LatentFamily(Family[ProblemT, PointT]):
    """A model of the features themselves, whose variables are a matrix and no coefficients."""

    coordinates: Coordinates = NO_COORDINATES

    @property
    @abstractmethod
    def side(self) -> int:
        """The side of the largest matrix in its program."""

    @abstractmethod
    def write_out(self) -> ExplicitTask:
        """Return the task with every variable written out, at any size."""

    @abstractmethod
    def read(self, solution: Solution) -> PointT:
        """Return a solution of the written-out program as a point of its own problem."""

    @cached_property
    def program(self) -> ExplicitTask:
        """The task with every variable written out."""
        return self.write_out()

    @property
    def why_not_written(self) -> str | None:
        """Why its program cannot be written out, or None if it can."""
        if self.side <= _LARGEST_WRITTEN:
            return None
        return (
            f"its program has a matrix of side {self.side:,}, and at most {_LARGEST_WRITTEN:,} are "
            "written out"
        )

    def as_problem(self) -> ExplicitTask:
        if reason := self.why_not_written:
            message = f"I{reason[1:]}. `solver: auto` needs no such form."
            raise error_in(self.spec, message, "outputs")
        return self.program

    def route_through(self, solver: ProblemSolver) -> Solver[ProblemT, PointT]:
        return WrittenOut(self, solver)

    def preferred_routes(self, is_on_path: bool) -> list[Solver[ProblemT, PointT]]:
        routes = list(super().preferred_routes(is_on_path))
        if routes and self.side <= _LARGEST_RESERVE and self.needs is not None:
            routes.append(WrittenOut(self, SOLVERS["clarabel"]))
        return routes

    def candidates(
        self, solver: Solver[ProblemT, PointT], incumbent: Incumbent[PointT]
    ) -> Generator[PointT]:
        for point in super().candidates(solver, incumbent):
            yield point
            # These solvers have no estimate of their own.
            incumbent.budget.report(incumbent.budget.certified_gap, 0)

    def program_size(self) -> dict[str, int] | None:
        if self.why_not_written or not self.needs:
            return None
        return program_size(self.program.problem)


class WrittenOut(Adapter[ProblemT, PointT]):
    """Another solver, on the program with every variable written out."""

    drawback = "it would need every variable written out"
    inner: ProblemSolver

    def __init__(self, task: LatentFamily[ProblemT, PointT], inner: ProblemSolver) -> None:
        super().__init__(inner)
        self.task = task

    def why_unsupported(self, problem: ProblemT) -> str | None:
        return self.task.why_not_written or self.task.program.why_unsupported(self.inner)

    def rewrites(self, problem: ProblemT) -> list[str]:
        return ["Write out every variable.", *self.inner.rewrites(self.task.program.problem)]

    def solutions(self, problem: ProblemT, tolerance: float, budget: Budget) -> Iterator[PointT]:
        rewritten = self.inner.rewrite(self.task.program.problem)
        for solution in self.inner.solutions(rewritten.problem, tolerance / 10, budget):
            restored = rewritten.postsolve(solution)
            if np.isfinite(restored.w).all():
                yield self.task.read(restored)


def on_named_variables(task: Task, problem: Problem, names: list[str]) -> ExplicitTask:
    """Return the task as a linear model with no intercept, whose coefficients have these names."""
    plain = Coordinates(np.zeros(len(names)), np.ones(len(names)), False, 0.0)
    spec = task.spec.model_copy(update={"intercept": False})
    linear = on_variables(task, problem, plain)
    return replace(linear, spec=spec, features=Features([Columns(names)]), schema=OutputSchema())
