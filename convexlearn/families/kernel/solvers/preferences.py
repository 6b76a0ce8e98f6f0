"""The order of the routes to a problem with one kernel."""

import numpy as np

from convexlearn.compiler.task import Task
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.kernel.solvers.newton import KernelNewton
from convexlearn.families.kernel.solvers.smo import SMO
from convexlearn.families.kernel.solvers.through_factor import ThroughFactor
from convexlearn.solvers.base import Solver

# Up to this many scores a factor is solved before numba would have loaded.
_FEW_SCORES = 400
# From this many rows on, a smooth loss that ignores most of them is best served by their dual.
_MANY_ROWS = 2000
# Pair steps crawl where the kernel's rank is low, and just there its factor is cheap.
_STEPS_BEFORE_FACTOR = 100


def single_kernel_routes(
    task: Task, problem: KernelProblem
) -> list[Solver[KernelProblem, KernelSolution]]:
    """Return the routes to try, in order."""
    takes_newton = KernelNewton().why_unsupported(problem) is None
    takes_smo = SMO().why_unsupported(problem) is None
    if task.spec.solve.form == "primal" or not (takes_newton or takes_smo):
        return [ThroughFactor(task)]
    n, k = problem.loss_only.shape
    loss = problem.loss_only.loss.function
    factor = ThroughFactor(task, is_optional=True)
    if takes_newton:
        lower, upper = loss.dual_box()
        ignores_rows = takes_smo and not np.any(np.multiply(lower != 0, upper != 0))
        if ignores_rows and n > _MANY_ROWS and not problem.grams[0].is_explicit:
            return [SMO(_STEPS_BEFORE_FACTOR), KernelNewton(), factor]
        return [KernelNewton(), factor]
    if n * k <= _FEW_SCORES or (loss.is_constraint and n <= _MANY_ROWS):
        return [factor, SMO()]
    return [SMO(_STEPS_BEFORE_FACTOR), factor, SMO()]
