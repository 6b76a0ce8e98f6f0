"""The tasks with a clipped loss that have a relaxation, and why the others have none."""

from convexlearn.compiler.task import Task
from convexlearn.families.clipping.formulation.design import check_size, strengths_of
from convexlearn.losses.clipping import IN_PAIRS
from convexlearn.spec.spec import error_in


def check_relaxable(task: Task, is_repaired: bool) -> None:
    """Refuse a task that has no relaxation. Its kernel `is_repaired` if it was not semidefinite."""
    spec = task.spec
    if task.schema.kind != "single":
        remedy = IN_PAIRS if task.schema.kind == "classes" else "Fit each output on its own."
        message = f"Relaxed clipping fits one real target or two classes. {remedy}"
        raise error_in(spec, message, "outputs")
    if spec.constraints:
        message = "Relaxed clipping takes no constraints. Remove them, or use the loss `huber`."
        raise error_in(spec, message, "constraints")
    if task.learner is not None:
        message = "Relaxed clipping needs its features written out. Use `spline`, or a kernel."
        raise error_in(spec, message, "features")
    leaves = spec.kernel.leaves() if spec.kernel else []
    is_repaired = is_repaired and any(getattr(k, "repair", None) for k in leaves)
    if is_repaired or getattr(spec.kernel, "type", None) == "multiple":
        message = "Relaxed clipping takes one fixed kernel as it is given. "
        message += "Repair it beforehand." if is_repaired else "Use `type: sum`."
        raise error_in(spec, message, "kernel")
    strengths = strengths_of(task)
    if task.kernel is None:
        check_size(task, min(len(strengths), task.training.table.n_rows))
