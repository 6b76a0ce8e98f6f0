"""Writing out a task of any kind as a plain problem, and lowering that to cones."""

from dataclasses import replace

import numpy as np

from convexlearn.compiler.family import Bespoke
from convexlearn.compiler.formulation import formulate
from convexlearn.compiler.inputs.examples import Given
from convexlearn.compiler.task import Task
from convexlearn.families.boosting.problem import Boosting
from convexlearn.families.compiling import compile_task
from convexlearn.families.kernel.factored import required_factors
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.families.structured.factored import on_factor
from convexlearn.families.structured.messages import compact, obstacle_to_program
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.features.columns import Columns
from convexlearn.features.fitted import Features
from convexlearn.functions.conic import ALL_NEEDS, Need
from convexlearn.problem.terms import Problem
from convexlearn.rewrite.footprint import too_large
from convexlearn.rewrite.lowering import ConicProgram, lower
from convexlearn.spec.spec import Spec, error_in, require_settled


def compile_for_program(spec: Spec, given: Given) -> Task:
    """Compile a spec that is to be written out as a program. No cluster is started or contacted."""
    require_settled(spec, "A program")
    if spec.solve.on_dask:
        message = "A program holds every row, which on Dask the workers keep. Use `engine: memory`."
        raise error_in(spec, message, "solve", "engine" if spec.solve.engine else "scheduler")
    return compile_task(spec, given)


def written_out(task: Task) -> Task:
    """The task with all its coefficients: a matrix's cells, a kernel's factor, or every stump."""
    if isinstance(task.posed, Problem):
        return task
    if isinstance(task.posed, Bespoke):
        return task.posed.written_out(task)
    if isinstance(task.posed, StructuredProblem):
        return _with_messages(task, task.posed)
    if isinstance(task.posed, KernelProblem):
        return required_factors(task, task.posed).task
    rows, table = task.samples["train"], task.training.table
    if isinstance(task.posed, Boosting):
        learner, n = task.posed.learner, table.n_rows
        if not learner.is_exact or 32.0 * n * learner.count > task.posed.room:
            remedy = "Raise `solve.memory`." if learner.is_exact else "Use `stumps`."
            raise error_in(
                task.spec, f"Its features are too many to write out. {remedy}", "features"
            )
        task = replace(
            task, features=task.features.with_generated(learner.state(np.arange(learner.count)))[0]
        )
        rows = rows._replace(inputs=rows.inputs._replace(matrix=task.features.matrix(table)))
    posed, coordinates = formulate(task.spec, task.head, rows, task.features, table, dense=True)
    return replace(task, posed=posed, coordinates=coordinates)


def _with_messages(task: Task, problem: StructuredProblem) -> Task:
    if reason := obstacle_to_program(problem):
        raise error_in(task.spec, f"This problem cannot be written out: {reason}.", "loss")
    if problem.gram is not None:
        problem = on_factor(task.spec, problem)[0]
        rank = problem.design.shape[1] - task.spec.intercept
        features = Features([Columns([f"kernel feature {j + 1}" for j in range(rank)])])
        coordinates = replace(task.coordinates, centre=np.zeros(rank), scale=np.ones(rank))
        task = replace(task, features=features, coordinates=coordinates)
    return replace(task, posed=compact(problem).problem)


def conic_form(task: Task, available: frozenset[Need] = ALL_NEEDS) -> tuple[Task, ConicProgram]:
    """The program, and the task whose coordinates it is in."""
    if task.posed.needs is None:
        raise error_in(
            task.spec, "A loss that is given by Python functions has no conic form.", "loss"
        )
    task = written_out(task)
    if reason := too_large(task.problem):
        message = (
            f"This problem cannot be written out: {reason}. `solver: auto` needs no such form."
        )
        raise error_in(task.spec, message, "loss")
    return task, lower(task.problem, available)
