"""Boosting under `l2` as a kernel problem, whose kernel sums the products of all the stumps."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import row_squares
from convexlearn.compiler.task import Task
from convexlearn.families.boosting.problem import Boosting, Ensemble
from convexlearn.families.kernel.family import KernelFamily
from convexlearn.families.kernel.formulation import CACHE_FRACTION, kernel_problem
from convexlearn.families.kernel.problem import KernelSolution
from convexlearn.families.kernel.solvers.selection import Routes
from convexlearn.features.gram import Gram
from convexlearn.kernels.pairs import Inner, Sum
from convexlearn.solvers.base import RouteSummary, Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import WarmStart, search


def why_no_kernel_form(problem: Boosting) -> str | None:
    """Return why boosting has no kernel form here, or None if it has one."""
    if problem.learner.is_exact and problem.l2 and not problem.l1 and not problem.rounds:
        return None
    return "boosting has a kernel form only for all the `stumps` under `l2`"


def in_kernel_form(task: Task, problem: Boosting) -> KernelFamily:
    """Return the task as a kernel problem."""
    if not problem.grams:
        n = problem.loss_only.shape[0]
        pairs = Sum([problem.learner.pairs(), Inner(problem.written, problem.written)], (n, n))
        diagonal = row_squares(problem.written) + problem.learner.count
        problem.grams.append(Gram(pairs, diagonal, CACHE_FRACTION * problem.memory_budget))
    kernel = kernel_problem(task.spec, task.schema, task.samples["train"], problem.grams)
    return KernelFamily.on_problem(task, kernel)


class OnStumpKernel(Solver[Boosting, Ensemble]):
    """Runs routes of the kernel form, and goes by the name of the first."""

    def __init__(self, kernel: KernelFamily, routes: Routes) -> None:
        self.kernel = kernel
        self.routes = routes
        self.name = routes[0].name
        self.forms = routes[0].forms
        self.honours_time_limit = routes[0].honours_time_limit

    def in_form(self, form: str) -> OnStumpKernel | None:
        routes = [able for route in self.routes if (able := route.in_form(form))]
        return OnStumpKernel(self.kernel, routes) if routes else None

    def why_unsupported(self, problem: Boosting) -> str | None:
        return self.kernel.why_unsupported(self.routes[0])

    def summary(self, problem: Boosting) -> RouteSummary:
        summary = self.kernel.summarise_route(self.routes[0])
        step = f"Sum the products of all {problem.learner.count:,} stumps into one kernel."
        return summary._replace(rewrites=[step, *summary.rewrites])

    def solutions(self, problem: Boosting, tolerance: float, budget: Budget) -> Iterator[Ensemble]:
        start = None
        if self.start is not None and self.start.per_example is not None:
            start = WarmStart(
                KernelSolution(self.start.per_example, self.start.w, self.start.duals)
            )
        inner = search(self.kernel, self.routes, tolerance / 2, budget, start)
        budget.credit(inner.found_by)
        point = inner.best.point
        coef = problem.edges(point.coef)
        every = np.arange(len(coef) - problem.written.shape[1])
        yield Ensemble(every, coef, point.w, point.duals, point.coef)
