"""The route that a task would take first, in words."""

from convexlearn.compiler.description import Route
from convexlearn.compiler.family import CompiledTask
from convexlearn.solvers.planner import passed_over, plan


def first_route(task: CompiledTask) -> Route:
    """Describe the first route of the plan that `solve` runs, and say why each other is not it."""
    chosen = plan(task)
    summary = task.summarise_route(chosen.routes[0])
    asked = task.spec.solve.form
    return Route(
        rewrites=summary.rewrites,
        size=task.program_size(),
        solver=summary.solver,
        form=summary.form if asked == "auto" else asked,
        reason="the spec names it" if chosen.is_named else summary.rationale,
        passed_over=passed_over(task, chosen, summary.solver),
    )
