"""The checks that follow a route: whether the problem is feasible, and has a minimiser."""

from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.family import ExplicitTask
from convexlearn.families.linear.diagnosis.separation import is_attained
from convexlearn.problem.custom import has_custom
from convexlearn.solvers.budget import Budget


def check_solvable(task: ExplicitTask, budget: Budget) -> None:
    """Raise if the problem can be proved infeasible, or its objective has no lower bound."""
    if not has_custom(task.problem):
        from convexlearn.families.linear.diagnosis.infeasibility import check_feasible

        return check_feasible(task, task.problem, budget)
    from convexlearn.families.linear.diagnosis.custom import check_program

    check_program(task, budget)


def has_minimiser(task: ExplicitTask, best: Certificate | None, budget: Budget) -> bool:
    """Return whether a minimiser is known to exist. Raise UnboundedError if none does."""
    if budget.spent and not (best and best.proves(task.spec.solve.tolerance)):
        # The status is `limit` either way.
        return False
    latest = best.solution if best else task.problem.zero_solution()
    attained = is_attained(task, task.problem, latest.duals, budget, latest.w)
    if not has_custom(task.problem):
        return attained
    from convexlearn.families.linear.diagnosis.custom import check_minimiser

    return best is not None and check_minimiser(task, best, budget) and attained
