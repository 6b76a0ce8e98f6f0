"""The user's escape hatch: the compiled problem as a CVXPY problem, in the user's own units."""

from typing import Any

import cvxpy as cp

from convexlearn.fit.task import Task
from convexlearn.rewrite.lowering import ConicProgram
from convexlearn.solvers.conic.bridge import write_in_cvxpy


def to_cvxpy(task: Task, program: ConicProgram) -> Any:
    coordinates, parts = task.coordinates, []
    level = -coordinates.origin
    if len(coordinates.scale):
        coef = cp.Variable(len(coordinates.scale), name="coef")
        parts.append(cp.multiply(coordinates.scale / task.problem.score_unit, coef))
        level += coordinates.centre @ coef
    if coordinates.has_intercept:
        intercept = cp.Variable(name="intercept")
        parts.append(cp.reshape((intercept + level) / task.problem.score_unit, (1,), order="C"))
    if n_auxiliary := len(program.q) - task.problem.width:
        parts.append(cp.Variable(n_auxiliary, name="auxiliary"))
    objective, constraints = write_in_cvxpy(program, cp.hstack(parts))
    total = program.objective_scale * (objective + program.constant)
    return cp.Problem(cp.Minimize(total), [constraint for constraint, _ in constraints])
