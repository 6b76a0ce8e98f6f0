"""The route from another family's problem to the solvers of the kernel form."""

import copy
from typing import Protocol, Self

from convexlearn.families.kernel.family import KernelFamily
from convexlearn.families.kernel.problem import KernelSolution
from convexlearn.families.kernel.solvers.selection import Routes
from convexlearn.solvers.base import PointT, ProblemT, RouteSummary, Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import Incumbent, search, start_at


class HasKernelForm(Protocol):
    """A task that can be posed as a kernel problem too."""

    @property
    def in_kernel_form(self) -> KernelFamily:
        """The same task as a kernel problem. It is built when it is first asked for."""


class ThroughKernelForm(Solver[ProblemT, PointT]):
    """Runs routes of a task's kernel form, and goes by the name of the first.

    A subclass turns the coefficients per example into its family's points.
    """

    def __init__(self, task: HasKernelForm, routes: Routes) -> None:
        self.task = task
        self._set_routes(routes)

    def _set_routes(self, routes: Routes) -> None:
        self.routes = routes
        self.name = routes[0].name
        self.forms = routes[0].forms
        self.honours_time_limit = routes[0].honours_time_limit

    def in_form(self, form: str) -> Self | None:
        routes = [able for route in self.routes if (able := route.in_form(form))]
        if not routes:
            return None
        twin = copy.copy(self)
        twin._set_routes(routes)
        return twin

    def why_unsupported(self, problem: ProblemT) -> str | None:
        return self.task.in_kernel_form.why_unsupported(self.routes[0])

    def summary(self, problem: ProblemT) -> RouteSummary:
        return self.task.in_kernel_form.summarise_route(self.routes[0])

    def solve_kernel_form(
        self, tolerance: float, budget: Budget, start: KernelSolution | None
    ) -> Incumbent[KernelSolution]:
        """Search the kernel problem, and credit what finds its best point."""
        inner = search(self.task.in_kernel_form, self.routes, tolerance, budget, start_at(start))
        budget.credit(inner.found_by)
        return inner
