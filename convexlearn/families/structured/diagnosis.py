"""Structured problems that have no solution: constraints that conflict, or no minimiser."""

from dataclasses import replace

import numpy as np

from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.task import Task
from convexlearn.errors import InfeasibleError, UnboundedError, listing
from convexlearn.families.linear.diagnosis.infeasibility import check_feasible
from convexlearn.families.structured.certificate import MOST_FREE
from convexlearn.families.structured.formulation import SHARED
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.families.structured.search import BareStructured
from convexlearn.families.structured.solvers.preferences import in_preferred_order
from convexlearn.families.structured.summed_problem import SummedProblem
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import search
from convexlearn.spec.sections import Solve

_MOST_ROUNDS = 200


def check_constraints(task: Task, problem: SummedProblem, budget: Budget) -> None:
    """Raise InfeasibleError if the constraints on the weights can be proved to conflict."""
    if task.spec.constraints:
        check_feasible(task, problem.on_cut(np.zeros(problem.width), 0.0, 1.0), budget)


def check_margins(task: Task, problem: StructuredProblem, budget: Budget) -> None:
    """Raise InfeasibleError if the hinge loss is proved to stay above zero at any weights."""
    if problem.gram is not None or not problem.structure.is_exact:
        return
    constraints = tuple(term for term in problem.penalties if term.function.is_constraint)
    soft = replace(problem, kind="hinge", penalties=constraints)
    routes = [route for route in in_preferred_order(soft, Solve()) if route.name != "frank_wolfe"]
    with budget.nested():
        _, certificate, image = search(BareStructured(task.spec, soft), routes, 0.5, budget).best
    if image is not None and certificate.lower_bound > 1e-9 * soft.reference:
        worst = int(soft.losses(image).argmax())
        rows = problem.structure.rows
        ends = problem.structure.ends
        place = task.training.table.where(int(rows[ends[worst]]) if len(rows) else worst)
        raise InfeasibleError(
            "No weights give every true output a margin of Δ over every other. The example at "
            f"{place} is the furthest from it. Use the loss `structured_hinge`, which allows that."
        )


def has_minimiser(task: CompiledTask, problem: SummedProblem, budget: Budget) -> bool:
    """Return whether a minimiser is known to exist. Raise UnboundedError if none does.

    A log total falls for ever along a direction in which no output outscores a true one, and some
    are outscored. A linear program looks for one, with its constraints from the oracle.
    """
    if problem.kind != "crf":
        return True
    held = np.zeros(problem.width, bool)
    for term in problem.penalties:
        confines = all(np.isinf(side).all() for side in term.function.dual_box())
        if confines or not term.function.is_constraint:
            held |= term.operator.column_norms > 0
    held[: problem.n_coupled] = True
    held[problem.first_shared + problem.n_shared :] = True
    loose = np.flatnonzero(~held)
    if not len(loose):
        return True
    if len(loose) > MOST_FREE:
        return False
    from scipy.optimize import linprog

    gradient = problem.tangent(np.zeros(problem.width))[1][loose]
    direction = np.zeros(problem.width)
    rows = np.zeros((0, len(loose)))
    for _ in range(_MOST_ROUNDS):
        result = linprog(gradient, rows, np.zeros(len(rows)), bounds=(-1, 1))
        if result.x is None or budget.spent:
            return False
        if result.fun >= -1e-9 * np.abs(gradient).sum():
            return True
        direction[loose] = result.x
        broken = problem.outscoring(direction, loose)
        if not len(broken):
            break
        rows = np.unique(np.vstack([rows, broken]), axis=0)
    else:
        return False
    if direction[~problem.free].any():
        return False
    names = [*task.features.names] if problem.gram is None else [""] * problem.gram.shape[0]
    if task.spec.intercept:
        names.append("(intercept)")
    weight_rows = np.flatnonzero(np.abs(direction) > 1e-6) // problem.k
    running = dict.fromkeys(names[j] if j < len(names) else SHARED for j in weight_rows.tolist())
    raise UnboundedError(
        f"The loss keeps falling as the weights of {listing(list(running))} grow, so it has no "
        "minimiser: they rule out wrong outputs, such as a pair of labels that never occurs. Add a "
        "regularizer that covers them."
    )
