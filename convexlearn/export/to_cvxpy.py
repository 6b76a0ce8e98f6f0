"""The user's escape hatch: the compiled problem as a CVXPY problem, in the user's own units."""

from typing import Any

import cvxpy as cp
import numpy as np

from convexlearn.compiler.family import CompiledTask
from convexlearn.features.coordinates import StructuredCoordinates
from convexlearn.rewrite.lowering import ConicProgram
from convexlearn.solvers.conic.bridge import write_in_cvxpy


def to_cvxpy(task: CompiledTask, program: ConicProgram) -> Any:
    """Return the task's program as a `cvxpy.Problem` in the variables `coef` and `intercept`."""
    parts = [part / task.problem.score_unit for part in _coefficients(task)]
    if n_auxiliary := len(program.q) - task.problem.width:
        parts.append(cp.Variable(n_auxiliary, name="auxiliary"))
    objective, constraints = write_in_cvxpy(program, cp.hstack(parts))
    total = program.objective_scale * (objective + program.constant)
    return cp.Problem(cp.Minimize(total), [constraint for constraint, _ in constraints])


def _coefficients(task: CompiledTask) -> list[Any]:
    """Return the problem's vector, in pieces, from variables in the user's units."""
    coordinates = task.coordinates
    k = task.schema.n_outputs
    p = len(coordinates.scale)
    is_single = task.schema.kind == "single"
    coef = cp.Variable(p if is_single else (p, k), name="coef") if p else None
    intercept = cp.Variable(np.shape(coordinates.origin), name="intercept")
    centred_intercept = cp.reshape(intercept - coordinates.origin, (1, -1), order="C")
    if task.schema.kind == "matrix":
        parts = [coef, centred_intercept] if coordinates.has_intercept else [coef]
        return [cp.vec(part, order="C") for part in parts]
    if isinstance(coordinates, StructuredCoordinates):
        return _structured_coefficients(coordinates, coef, k)
    rows = []
    if coef is not None:
        matrix = cp.reshape(coef, (p, k), order="C")
        rows.append(cp.multiply(coordinates.scale[:, None], matrix))
        centred_intercept += coordinates.centre[None, :] @ matrix
    if coordinates.has_intercept:
        rows.append(centred_intercept)
    return [cp.vec(cp.vstack(rows), order="F")]


def _structured_coefficients(coordinates: StructuredCoordinates, coef: Any, k: int) -> list[Any]:
    """Return a structured problem's vector: W row by row, the intercepts, the shared weights."""
    pieces = []
    centred_intercept = cp.Variable(() if coordinates.is_single else k, name="intercept")
    if coef is not None:
        matrix = cp.reshape(coef, (-1, k), order="C")
        pieces.append(cp.vec(cp.multiply(coordinates.scale[:, None], matrix), order="C"))
        centred_intercept = centred_intercept + coordinates.centre @ matrix
    if coordinates.has_intercept:
        pieces.append(cp.vec(centred_intercept, order="C"))
    if coordinates.n_shared:
        pieces.append(cp.Variable(coordinates.n_shared, name="structure_weights"))
    # The shared weights are padded to whole rows of k.
    if padding := -coordinates.n_shared % k:
        pieces.append(np.zeros(padding))
    return pieces
