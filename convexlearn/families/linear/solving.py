"""Solving a problem whose coefficients are written out: its routes in turn, until one is proved."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.formulation import formulate_on
from convexlearn.compiler.task import Task
from convexlearn.families.linear.diagnosis.infeasibility import check_feasible
from convexlearn.families.linear.diagnosis.separation import is_attained
from convexlearn.features.columns import Columns
from convexlearn.features.fitted import Features
from convexlearn.problem.custom import has_custom
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.solvers.attempts import Search, prepare
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.planner import Plan, plan
from convexlearn.spec.spec import blaming

# A scaled coefficient below this share of the scores' unit is rounding error.
_ROUNDING = 1e-14


def plan_for(task: Task, warm: bool = False) -> Plan:
    """`warm` says that most solves will have a point to start from."""
    options = task.spec.solve
    with blaming(task.spec, "solve", "solver"):
        return plan(
            task.problem, options.solver, options.time_limit is not None, options.form, warm
        )


def search_for(
    task: Task,
    tolerance: float,
    budget: Budget,
    start: Solution | None = None,
    preparing: Callable[[Problem], Rewritten] = prepare,
) -> Search:
    # Where a penalty's kinks lie behind a change of basis, no solver can hit them exactly.
    is_mixed = task.features.have_mixed_kinks
    mixed = task.coordinates.places()[np.flatnonzero(is_mixed)].ravel() if is_mixed.any() else None

    def as_returned(v: Array) -> Array:
        if mixed is not None:
            v = v.copy()
            v[mixed[abs(v[mixed]) < _ROUNDING * task.problem.score_unit]] = 0.0
        return task.coordinates.from_user(*task.coordinates.to_user(v))

    return Search(task.problem, tolerance, budget, as_returned, start, preparing)


def run_routes(
    task: Task, search: Search, attained: bool = False, planned: Plan | None = None
) -> bool:
    """Returns whether a minimiser is known to exist. Raises if none does, or none is feasible."""
    routes, budget = (planned or plan_for(task)).routes, search.budget
    for solver in routes:
        search.run(solver)
        if solver is routes[0] and not budget.spent and not search.proved:
            _check_solvable(task, budget)
        attained = attained or has_minimiser(task, search.best, budget)
        if search.over:
            break
    return attained


def _check_solvable(task: Task, budget: Budget) -> None:
    if not has_custom(task.problem):
        return check_feasible(task, budget)
    from convexlearn.families.linear.diagnosis.custom import check_program

    check_program(task, budget)


def has_minimiser(task: Task, best: Certificate | None, budget: Budget) -> bool:
    """Whether one is known to exist. Raises UnboundedError if none does."""
    if budget.spent and not (best and best.proves(task.spec.solve.tolerance)):
        # The status is `limit` either way.
        return False
    latest = best.solution if best else task.problem.zero_solution()
    attained = is_attained(task, latest.duals, budget)
    if not has_custom(task.problem):
        return attained
    from convexlearn.families.linear.diagnosis.custom import check_minimiser

    return best is not None and check_minimiser(task, best, budget) and attained


def on_design(
    task: Task,
    matrix: Array | SparseMatrix,
    name: Callable[[int], str],
    own_solvers: tuple[str, ...],
    widths: list[int] | None = None,
) -> Task:
    """The task's loss and penalties on other features. A solver among `own_solvers` is the one that
    set this up, and leaves the choice to `auto`. `widths` are those of kernels to select from."""
    spec = task.spec
    if spec.solve.solver.lower() in own_solvers:
        spec = spec.model_copy(update={"solve": spec.solve.model_copy(update={"solver": "auto"})})
    features = Features([Columns(list(map(name, range(matrix.shape[1]))))])
    posed, coordinates = formulate_on(spec, task.head, task.samples["train"], matrix, widths)
    return replace(task, spec=spec, posed=posed, coordinates=coordinates, features=features)
