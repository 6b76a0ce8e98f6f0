"""The relaxation of a clipped loss."""

from convexlearn.fit.task import Task


def relaxed(task: Task) -> Task:
    """From the task posed with the base loss."""
    return task
