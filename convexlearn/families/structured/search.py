"""The search loop's view of a structured problem."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certified
from convexlearn.families.structured.certificate import certify_structured
from convexlearn.families.structured.factored import on_factor
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.families.structured.summed_problem import SummedProblem
from convexlearn.features.operators import Selection
from convexlearn.functions.piecewise import Piecewise
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import Incumbent, Searchable
from convexlearn.spec.spec import Spec


class StructuredSearch(Searchable[Any, StructuredSolution]):
    """Certifies weights by exact inference on every example."""

    spec: Spec
    problem: SummedProblem

    def certify(
        self, point: StructuredSolution, tolerance: float, seconds: float = math.inf
    ) -> Certified[StructuredSolution]:
        return certify_structured(self.problem, point, tolerance)

    def with_duals_of(
        self, point: StructuredSolution, other: StructuredSolution
    ) -> StructuredSolution | None:
        return None if other.outputs is None else other._replace(w=point.w)

    def fallback(self, incumbent: Incumbent[StructuredSolution]) -> StructuredSolution | None:
        leader = incumbent.leader
        if leader is not None and leader.certificate.objective <= self.problem.reference:
            return None
        return StructuredSolution(self._confined(np.zeros(self.problem.width)))

    def candidates(
        self, solver: Solver[Any, StructuredSolution], incumbent: Incumbent[StructuredSolution]
    ) -> Generator[StructuredSolution]:
        assert isinstance(solver, StructuredSolver)
        budget = incumbent.budget
        if incumbent.routes_tried:
            solver = solver.warmed(None)
        if self.needs_factor(solver):
            solutions = self._on_factor(solver, incumbent.tolerance, budget)
        else:
            solutions = solver.solutions(self.problem, incumbent.tolerance, budget)
        for solution in solutions:
            w = solution.w
            # What is only a conic solver's residue is set to zero first.
            negligible = (np.abs(w) < 1e-7 * max(np.abs(w).max(), 1.0)) & (w != 0)
            if solution.duals is not None and negligible.any():
                yield solution._replace(w=self._confined(w * ~negligible))
            yield solution._replace(w=self._confined(w.copy()))
            if budget.spent:
                return

    def needs_factor(self, solver: StructuredSolver) -> bool:
        """Return whether the solver gets a factor of the kernel as its design."""
        problem = self.problem
        has_kernel = isinstance(problem, StructuredProblem) and problem.gram is not None
        return has_kernel and not solver.takes_kernel(cast(StructuredProblem, problem))

    def _on_factor(
        self, solver: StructuredSolver, tolerance: float, budget: Budget
    ) -> Iterator[StructuredSolution]:
        """Run a solver on a factor of the kernel, and yield its points in the kernel form."""
        assert isinstance(self.problem, StructuredProblem)
        budget.credit(budget.info._replace(form="kernel"))
        factored = None
        with budget.abandoning():
            factored = on_factor(self.spec, self.problem, solver.start)
        if factored is None:
            return
        solutions = solver.warmed(factored.start).solutions(factored.problem, tolerance, budget)
        with budget.keeping(factored.restore_iterate):
            yield from map(factored.postsolve, solutions)

    def _confined(self, w: Array) -> Array:
        """Move the weights within their bounds, in place."""
        for term in self.problem.penalties:
            if term.is_bound:
                assert isinstance(term.function, Piecewise) and isinstance(term.operator, Selection)
                w[term.operator.columns] = term.function.confine(term.at(w)) / term.operator.scale
        # What only pads the last row of W is no weight of the model.
        w[self.problem.first_shared + self.problem.n_shared :] = 0.0
        return w


@dataclass(frozen=True, eq=False)
class BareStructured(StructuredSearch):
    """A structured problem that is solved to learn something of another."""

    spec: Spec
    problem: SummedProblem
