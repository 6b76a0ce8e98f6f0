"""From a compiled task to its model: tune, solve, and measure the uncertainty."""

from collections.abc import Callable

from convexlearn.fit.driver import solve_task
from convexlearn.fit.task import Task
from convexlearn.fit.tuning.search import Counter, tuned
from convexlearn.model.record import Record
from convexlearn.progress import Progress


def fitted(
    task: Task,
    counter: Counter | None = None,
    listener: Callable[[Progress], None] | None = None,
    keep_after: float = 0.0,
) -> tuple[Task, Record]:
    """Also the task that was solved in the end. `counter` follows each stage of many fits, which
    ends when it is told 0 of 0."""
    task = tuned(task, counter, keep_after)
    if counter and task.tuning:
        counter(0, 0)
    return task, solve_task(task, listener, keep_after)


def as_fitted(model: Record, task: Task) -> Task:
    """The task on the rows, and at the parameters, that its uncertainty method settled."""
    return task
