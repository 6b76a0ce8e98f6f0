"""Which routes to try on a kernel problem, and in which order."""

from typing import TypeAlias

import numpy as np

from convexlearn.errors import SpecError
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.families.kernel.solvers.base import KernelSolver
from convexlearn.families.kernel.solvers.newton import KernelNewton
from convexlearn.families.kernel.solvers.smo import SMO
from convexlearn.solvers.registry import KERNEL_SOLVERS, LEVEL_METHOD
from convexlearn.spec.sections import Solve

# None stands for the solvers of linear models, on a factor of the kernel.
Route: TypeAlias = KernelSolver | None

# Up to this many scores a factor is solved before numba would have loaded.
_FEW_SCORES = 400
# From this many rows on, a smooth loss that ignores most of them is best served by their dual.
_MANY_ROWS = 2000
# Pair steps crawl where the kernel's rank is low, and just there its factor is cheap.
_STEPS_BEFORE_FACTOR = 100


def kernel_routes(problem: KernelProblem, options: Solve) -> list[Route]:
    name = options.solver.lower()
    if name in KERNEL_SOLVERS:
        obstacle = KERNEL_SOLVERS[name].obstacle(problem)
        if obstacle is None and options.form == "primal":
            obstacle = "it has no primal form"
        if obstacle is not None:
            raise SpecError(f"{name} cannot solve this problem: {obstacle}. Use `solver: auto`.")
        return [KERNEL_SOLVERS[name]]
    if name not in ("auto", "native", LEVEL_METHOD) or options.form == "primal":
        return [None]
    (n, k), loss = problem.skeleton.shape, problem.skeleton.loss.function
    newton, smo = (solver.obstacle(problem) is None for solver in (KernelNewton(), SMO()))
    dual: list[Route] = [SMO(_STEPS_BEFORE_FACTOR), None, SMO()] if smo else [None]
    if newton:
        lower, upper = loss.dual_box()
        ignores_rows = smo and not np.any(np.multiply(lower != 0, upper != 0))
        if ignores_rows and n > _MANY_ROWS and not problem.grams[0].is_explicit:
            return [SMO(_STEPS_BEFORE_FACTOR), KernelNewton(), None]
        return [KernelNewton(), None]
    small = n * k <= _FEW_SCORES or (loss.is_constraint and n <= _MANY_ROWS)
    return dual[1:] if smo and small else dual


def selects_by_levels(problem: KernelProblem, options: Solve) -> bool:
    """Whether kernel selection starts with the level method, or else with its conic form."""
    name = options.solver.lower()
    if name in (*KERNEL_SOLVERS, LEVEL_METHOD):
        return True
    # Under a constraint some weights admit no fit at all, and give no cut.
    open_choice = name in ("auto", "native") and options.form != "primal"
    return open_choice and not problem.skeleton.loss.function.is_constraint
