"""From a task with a clipped loss to its relaxation, or to the reason why there is none."""

from dataclasses import replace

from convexlearn.compiler.task import Task
from convexlearn.families.clipping.design import check_size, strengths_of
from convexlearn.families.clipping.family import Relaxed
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.losses.clipping import IN_PAIRS
from convexlearn.problem.terms import Problem
from convexlearn.spec.spec import error_in


def relaxed(task: Task) -> Task:
    """From the task posed with the base loss."""
    spec, posed = task.spec, task.posed
    if task.head.kind != "single":
        remedy = IN_PAIRS if task.head.kind == "classes" else "Fit each output on its own."
        message = f"Relaxed clipping fits one real target or two classes. {remedy}"
        raise error_in(spec, message, "outputs")
    if spec.constraints:
        message = "Relaxed clipping takes no constraints. Remove them, or use the loss `huber`."
        raise error_in(spec, message, "constraints")
    if not isinstance(posed, Problem | KernelProblem):
        message = "Relaxed clipping needs its features written out. Use `spline`, or a kernel."
        raise error_in(spec, message, "features")
    leaves = spec.kernel.leaves() if spec.kernel else []
    is_repaired = task.kept_space is not None and any(getattr(k, "repair", None) for k in leaves)
    if is_repaired or getattr(spec.kernel, "type", None) == "multiple":
        message = "Relaxed clipping takes one fixed kernel as it is given. "
        message += "Repair it beforehand." if is_repaired else "Use `type: sum`."
        raise error_in(spec, message, "kernel")
    strengths = strengths_of(task)
    if isinstance(posed, KernelProblem):
        return replace(task, posed=Relaxed(posed.gram, posed.skeleton.problem.loss))
    check_size(task, min(len(strengths), task.training.table.n_rows))
    return replace(task, posed=Relaxed(None, posed.loss))
