"""A task's conic program, for those who ask for it in place of a solution."""

from dataclasses import replace

from convexlearn.fit.formulation import formulate
from convexlearn.fit.task import Task
from convexlearn.functions.conic import ALL_NEEDS, Need
from convexlearn.problem.completion import Completion
from convexlearn.rewrite.footprint import too_large
from convexlearn.rewrite.lowering import ConicProgram, lower
from convexlearn.spec.spec import error_in


def written_out(task: Task) -> Task:
    """The task with a coefficient for every cell, if it held a matrix as factors."""
    if not isinstance(task.posed, Completion):
        return task
    rows, table = task.samples["train"], task.training.table
    posed, coordinates = formulate(task.spec, task.head, rows, task.features, table, dense=True)
    return replace(task, posed=posed, coordinates=coordinates)


def conic_form(task: Task, available: frozenset[Need] = ALL_NEEDS) -> tuple[Task, ConicProgram]:
    """The program, and the task whose coordinates it is in."""
    if task.posed.needs is None:
        raise error_in(task.spec, "A Python transfer has no conic form.", "loss")
    task = written_out(task)
    if reason := too_large(task.problem):
        message = (
            f"This problem cannot be written out: {reason}. `solver: auto` needs no such form."
        )
        raise error_in(task.spec, message, "loss")
    return task, lower(task.problem, available)
