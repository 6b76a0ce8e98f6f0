"""The user's escape hatch: the compiled problem as a CVXPY problem, in the user's own units."""

from typing import Any

import cvxpy as cp
import numpy as np

from convexlearn.compiler.family import CompiledTask
from convexlearn.families.structured.formulation import StructuredCoordinates
from convexlearn.rewrite.lowering import ConicProgram
from convexlearn.solvers.conic.bridge import write_in_cvxpy


def to_cvxpy(task: CompiledTask, program: ConicProgram) -> Any:
    parts = [part / task.problem.score_unit for part in _coefficients(task)]
    if n_auxiliary := len(program.q) - task.problem.width:
        parts.append(cp.Variable(n_auxiliary, name="auxiliary"))
    objective, constraints = write_in_cvxpy(program, cp.hstack(parts))
    total = program.objective_scale * (objective + program.constant)
    return cp.Problem(cp.Minimize(total), [constraint for constraint, _ in constraints])


def _coefficients(task: CompiledTask) -> list[Any]:
    """The problem's vector, in pieces, from variables in the user's units."""
    coordinates = task.coordinates
    k = task.schema.n_outputs
    p = len(coordinates.scale)
    single = task.schema.kind == "single"
    coef = cp.Variable(p if single else (p, k), name="coef") if p else None
    intercept = cp.Variable(np.shape(coordinates.origin), name="intercept")
    level = cp.reshape(intercept - coordinates.origin, (1, -1), order="C")
    if task.schema.kind == "matrix":
        return [cp.vec(part, order="C") for part in [coef, level][: 1 + coordinates.has_intercept]]
    if isinstance(coordinates, StructuredCoordinates):
        return _line_by_line(coordinates, coef, k)
    lines = []
    if coef is not None:
        matrix = cp.reshape(coef, (p, k), order="C")
        lines.append(cp.multiply(coordinates.scale[:, None], matrix))
        level += coordinates.centre[None, :] @ matrix
    return [cp.vec(cp.vstack(lines + [level] * coordinates.has_intercept), order="F")]


def _line_by_line(coordinates: StructuredCoordinates, coef: Any, k: int) -> list[Any]:
    pieces = []
    level = cp.Variable(() if coordinates.is_single else k, name="intercept")
    if coef is not None:
        matrix = cp.reshape(coef, (-1, k), order="C")
        pieces.append(cp.vec(cp.multiply(coordinates.scale[:, None], matrix), order="C"))
        level = level + coordinates.centre @ matrix
    pieces += [cp.vec(level, order="C")] * coordinates.has_intercept
    if n := coordinates.n_shared:
        pieces += [cp.Variable(n, name="structure_weights"), *[np.zeros(-n % k)] * bool(n % k)]
    return pieces
