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
from convexlearn.families.kernel.solvers.through_kernel_form import ThroughKernelForm
from convexlearn.features.gram import Gram
from convexlearn.kernels.pairs import Inner, Sum
from convexlearn.solvers.base import RouteSummary
from convexlearn.solvers.budget import Budget


def why_no_kernel_form(problem: Boosting) -> str | None:
    """Return why boosting has no kernel form here, or None if it has one."""
    if problem.learner.is_exact and problem.l2 and not problem.l1 and not problem.rounds:
        return None
    return "boosting has a kernel form only for all the `stumps` under `l2`"


def on_stump_kernel(task: Task, problem: Boosting) -> KernelFamily:
    """Return the task as a kernel problem."""
    if not problem.grams:
        n = problem.loss_only.shape[0]
        pairs = Sum([problem.learner.pairs(), Inner(problem.explicit, problem.explicit)], (n, n))
        diagonal = row_squares(problem.explicit) + problem.learner.count
        problem.grams.append(Gram(pairs, diagonal, CACHE_FRACTION * problem.memory_budget))
    kernel = kernel_problem(task.spec, task.schema, task.samples["train"], problem.grams)
    return KernelFamily.on_problem(task, kernel)


class OnStumpKernel(ThroughKernelForm[Boosting, Ensemble]):
    """Solves boosting on the kernel of all the stumps, and returns a coefficient for each."""

    def summary(self, problem: Boosting) -> RouteSummary:
        summary = super().summary(problem)
        step = f"Sum the products of all {problem.learner.count:,} stumps into one kernel."
        return summary._replace(rewrites=[step, *summary.rewrites])

    def solutions(self, problem: Boosting, tolerance: float, budget: Budget) -> Iterator[Ensemble]:
        start = None
        if self.start is not None and self.start.per_example is not None:
            start = KernelSolution(self.start.per_example, self.start.w, self.start.duals)
        point = self.solve_kernel_form(tolerance / 2, budget, start).best.point
        coef = problem.edges(point.coef)
        every = np.arange(len(coef) - problem.n_explicit)
        yield Ensemble(every, coef, point.w, point.duals, point.coef)
