"""Writing out a task of any kind as a plain problem, and lowering that to cones."""

from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.functions.conic import ALL_NEEDS, NO_CONIC_FORM, Need
from convexlearn.pipeline import compile_task
from convexlearn.rewrite.footprint import too_large
from convexlearn.rewrite.lowering import ConicProgram, lower
from convexlearn.spec.spec import Spec, error_in, require_settled


def compile_for_program(spec: Spec, given: FitArguments) -> CompiledTask:
    """Compile a spec that is to be written out as a program. No cluster is started or contacted."""
    require_settled(spec, "A program")
    if spec.solve.on_dask:
        message = "A program holds every row, which on Dask the workers keep. Use `engine: memory`."
        raise error_in(spec, message, "solve", "engine" if spec.solve.engine else "scheduler")
    return compile_task(spec, given)


def conic_form(
    task: CompiledTask, available: frozenset[Need] = ALL_NEEDS
) -> tuple[CompiledTask, ConicProgram]:
    """Return the task with its variables written out, and its program in the available cones."""
    if task.needs is None:
        raise error_in(task.spec, f"This loss {NO_CONIC_FORM}. `solve` needs none.", "loss")
    task = task.as_problem()
    if reason := too_large(task.problem):
        message = (
            f"This problem cannot be written out: {reason}. `solver: auto` needs no such form."
        )
        raise error_in(task.spec, message, "loss")
    return task, lower(task.problem, available)
