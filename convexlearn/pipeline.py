"""From a compiled task to its model: tune, solve, and measure the uncertainty."""

from collections.abc import Callable
from dataclasses import replace

from convexlearn.checkpoints.checkpointer import Keeper, current
from convexlearn.compiler.records import solve_task
from convexlearn.compiler.task import Task
from convexlearn.errors import InfeasibleError, UnboundedError
from convexlearn.model.record import Record
from convexlearn.progress import Progress
from convexlearn.tuning.search import Counter, tuned


def fitted(
    task: Task,
    counter: Counter | None = None,
    listener: Callable[[Progress], None] | None = None,
    keep_after: float = 0.0,
    keeper: Keeper | None = None,
) -> tuple[Task, Record]:
    """Also the task that was solved in the end. `counter` follows each stage of many fits, which
    ends when it is told 0 of 0. The caller closes `keeper`, once the model is safe."""
    if keeper is not None:
        keeper.open(task)
    token = current.set(keeper)
    try:
        task, record = _fitted(task, counter, listener, keep_after)
    except (InfeasibleError, UnboundedError):
        if keeper is not None:
            keeper.remove()
        raise
    finally:
        current.reset(token)
    notes = [*record.result.notes, *(keeper.notes() if keeper else ())]
    return task, replace(record, result=replace(record.result, notes=notes))


def _fitted(
    task: Task,
    counter: Counter | None,
    listener: Callable[[Progress], None] | None,
    keep_after: float,
) -> tuple[Task, Record]:
    def tune(task: Task) -> Task:
        task = tuned(task, counter, keep_after)
        if counter and task.tuning:
            counter(0, 0)
        return task

    if task.spec.uncertainty is None:
        return (task := tune(task)), solve_task(task, listener, keep_after)
    from convexlearn.uncertainty.estimation.stages import fitted_with_uncertainty

    return fitted_with_uncertainty(task, tune, listener, keep_after)


def as_fitted(model: Record, task: Task) -> Task:
    """The task on the rows, and at the parameters, that its uncertainty method settled."""
    if model.result.uncertainty is None:
        return task
    from convexlearn.uncertainty.estimation.search_space import at_chosen

    is_searched = getattr(task.spec.uncertainty, "searched", ())
    chosen = model.result.uncertainty.chosen if is_searched else None
    return at_chosen(on_fitted_rows(task), chosen or {})


def on_fitted_rows(task: Task) -> Task:
    """Without any that its uncertainty method keeps out of the fit."""
    if task.spec.uncertainty is None:
        return task
    from convexlearn.uncertainty.estimation.calibration import held_apart

    return held_apart(task)[0]
