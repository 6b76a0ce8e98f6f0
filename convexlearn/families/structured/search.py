"""Run the routes of a structured problem, and keep the best that its certificate has seen."""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array
from convexlearn.families.structured.certificate import StructuredCertificate, certify_structured
from convexlearn.families.structured.factored import on_factor
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.families.structured.solvers.lbfgs import LBFGS
from convexlearn.families.structured.solvers.proximal import Proximal
from convexlearn.families.structured.summed import SummedProblem
from convexlearn.features.operators import Selection
from convexlearn.functions.piecewise import Piecewise
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import BestSeen
from convexlearn.spec.spec import Spec


class StructuredSearch(BestSeen[StructuredSolution, StructuredCertificate]):
    def __init__(
        self, spec: Spec, problem: SummedProblem, tolerance: float, budget: Budget
    ) -> None:
        super().__init__(tolerance, budget, "primal")
        self.spec, self.problem = spec, problem

    def run(self, route: StructuredSolver) -> None:
        self.budget.begin(route.name)
        self.form = route.forms[0]
        for solution in self._solutions(route):
            for w in self._candidates(solution):
                self.judge(solution._replace(w=w))
                if self.proved:
                    return
            if self.budget.spent:
                return

    def _solutions(self, route: StructuredSolver) -> Iterator[StructuredSolution]:
        problem = self.problem
        if not isinstance(problem, StructuredProblem):
            assert isinstance(route, LBFGS | Proximal)
            return route.solutions(problem, self.tolerance, self.budget)
        if problem.gram is None or route.takes_kernel(problem):
            return route.solutions(problem, self.tolerance, self.budget)
        self.form = "kernel"
        return self._on_factor(route, problem)

    def _on_factor(
        self, route: StructuredSolver, problem: StructuredProblem
    ) -> Iterator[StructuredSolution]:
        found = None
        with self.budget.abandoning():
            found = on_factor(self.spec, problem, route.start)
        if found is not None:
            warmed = route.warmed(found.start)
            with self.budget.keeping(found.restore_iterate):
                yield from map(
                    found.restore, warmed.solutions(found.problem, self.tolerance, self.budget)
                )

    def _candidates(self, solution: StructuredSolution) -> Iterator[Array]:
        """Within the bounds, and first with what is only a solver's residue set to zero."""
        w = solution.w
        faint = (np.abs(w) < 1e-7 * max(np.abs(w).max(), 1.0)) & (w != 0)
        if solution.duals is not None and faint.any():
            yield self._confined(w * ~faint)
        yield self._confined(w.copy())

    def _confined(self, w: Array) -> Array:
        for term in self.problem.penalties:
            if term.is_bound:
                assert isinstance(term.function, Piecewise) and isinstance(term.operator, Selection)
                w[term.operator.columns] = term.function.confine(term.at(w)) / term.operator.scale
        # What only fills up the last line is no weight of the model.
        w[self.problem.first_shared + self.problem.n_shared :] = 0.0
        return w

    def _certify(self, solution: StructuredSolution) -> StructuredCertificate:
        return certify_structured(self.problem, solution, self.tolerance)

    def _joined(
        self, best: StructuredCertificate, bound: StructuredCertificate
    ) -> StructuredSolution | None:
        if bound.solution.outputs is None:
            return None
        return bound.solution._replace(w=best.solution.w)

    def conclude(self) -> StructuredCertificate:
        """The best point; zero weights if no solver did better."""
        if self.best is None or not (
            self.proved or self.best.certificate.objective <= self.problem.reference
        ):
            self.form = "primal"
            self.judge(StructuredSolution(self._confined(np.zeros(self.problem.width))))
        assert self.best is not None
        return self.best
