"""Writing a task's conic program to a file.

Its first variables are the user's coefficients, and its objective is the user's objective.
"""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.atomic import replacing
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import ConvexLearnError
from convexlearn.export import cbf, mps, sdpa
from convexlearn.export.conic_form import conic_form
from convexlearn.export.program import ExportedProgram
from convexlearn.families.compiling import on_stated_features
from convexlearn.functions.conic import ALL_NEEDS, Need, program_class
from convexlearn.pipeline import on_fitted_rows
from convexlearn.rewrite.dual import dual_of
from convexlearn.rewrite.lowering import ConicProgram
from convexlearn.version import __version__

_LONGEST_NAME = 60


class FileFormat(NamedTuple):
    """A format's writer, and what it can hold beyond a linear program."""

    write: Callable[[ExportedProgram], Iterator[str]]
    holds: frozenset[Need]


_FORMATS = {
    ".mps": FileFormat(mps.write, frozenset({"quadratic"})),
    ".cbf": FileFormat(cbf.write, ALL_NEEDS - {"quadratic"}),
    ".dat-s": FileFormat(sdpa.write, frozenset({"second_order", "semidefinite"})),
}


def format_of(path: Path) -> FileFormat:
    """Return the format that the path's ending names."""
    if path.suffix.lower() not in _FORMATS:
        raise ConvexLearnError(f"{path}: the ending picks the format. Use {', '.join(_FORMATS)}.")
    return _FORMATS[path.suffix.lower()]


def export_task(task: CompiledTask, path: Path) -> None:
    """Write the task's program, or under `form: dual` its dual, in the format of this path."""
    write, holds = format_of(path)
    task = on_stated_features(on_fitted_rows(task)).as_problem()
    lacking = (task.problem.needs or frozenset()) - holds
    if "second_order" in holds:
        # Squares and rational powers can be written as second-order cones.
        lacking -= {"quadratic", "power"} if task.problem.has_rational_powers else {"quadratic"}
    if lacking:
        raise ConvexLearnError(
            f"{path}: this program is of class {program_class(lacking)}, which that format cannot "
            "hold. A .cbf file holds every class."
        )
    task, lowered = conic_form(task, holds)
    program = _dual(lowered) if task.spec.solve.form == "dual" else _in_user_units(task, lowered)
    try:
        with replacing(path) as raw:
            text = io.TextIOWrapper(raw, "ascii", newline="\n")
            text.writelines(f"{line}\n" for line in write(program))
            text.detach()
    except OSError as error:
        raise ConvexLearnError(f"{path}: cannot write: {error.strerror}. Check the path.") from None


def _substitution(task: CompiledTask, n_variables: int) -> tuple[SparseMatrix, Array]:
    """Return T and t, where the program's variables are Tu + t.

    u is W row by row, then the intercepts, and then the auxiliary variables.
    """
    coordinates = task.coordinates
    width = task.problem.width
    unit = task.problem.score_unit
    places = coordinates.places()
    others = np.setdiff1d(np.arange(n_variables), places)
    order = np.append(places, others)
    n_intercepts = places.shape[1] if coordinates.has_intercept else 0
    intercepts = others[others < width][:n_intercepts]
    factors = np.ones(n_variables)
    factors[: places.size] = np.repeat(coordinates.scale, places.shape[1])
    factors[:width] /= unit
    matrix = sparse.csr_array((factors, (order, np.arange(n_variables))))
    shift = np.zeros(n_variables)
    if len(intercepts):
        shift[intercepts] = -np.asarray(coordinates.origin) / unit
        rows = np.broadcast_to(intercepts, places.shape).ravel()
        centres = np.repeat(coordinates.centre, places.shape[1]) / unit
        matrix += sparse.csr_array((centres, (rows, np.arange(places.size))), matrix.shape)
    return matrix, shift


def _in_user_units(task: CompiledTask, program: ConicProgram) -> ExportedProgram:
    """Return the program in the variables u of `_substitution`, and the user's objective."""
    matrix, shift = _substitution(task, len(program.q))
    scale = program.objective_scale
    G = -(program.A.tocsr() @ matrix)
    # Undoing the centring leaves rounding errors where the data had zeros.
    G = G.multiply(abs(G) > 1e-15 * (abs(program.A.tocsr()) @ abs(matrix))).tocsr()
    names, comments = _legend(task)
    # No square falls on an intercept, so the quadratic part stays diagonal.
    curvature = scale * (program.P.diagonal() @ matrix.power(2))
    constant = float(scale * (program.constant + program.q @ shift))
    h = program.b - program.A @ shift
    return ExportedProgram(
        curvature, scale * (program.q @ matrix), constant, G, h, program.cones, names, comments
    )


def _dual(primal: ConicProgram) -> ExportedProgram:
    dual = dual_of(primal)
    scale = primal.objective_scale
    comments = [
        f"Written by convexlearn {__version__}. This is the dual program, whose",
        "optimum is minus the spec's objective.",
    ]
    curvature = scale * dual.P.diagonal()
    constant = float(scale * dual.constant)
    return ExportedProgram(
        curvature,
        scale * dual.q,
        constant,
        sparse.csr_array(-dual.A),
        dual.b,
        dual.cones,
        [],
        comments,
    )


def _legend(task: CompiledTask) -> tuple[list[str], list[str]]:
    """Return the variables' names, and comments that say what they stand for."""
    schema = task.schema
    features = task.features.names
    suffixes = [f"_{c + 1}" for c in range(len(schema.names))] or [""]
    names = [f"w{j + 1}{suffix}" for j in range(len(features)) for suffix in suffixes]
    if task.spec.intercept:
        names += ["b"] if schema.kind == "matrix" else [f"b{suffix}" for suffix in suffixes]
    comments = [
        f"Written by convexlearn {__version__}. The optimum is the spec's objective.",
        "The first variables are the coefficients, feature by feature and within",
        "a feature output by output, and then any intercepts.",
    ]
    if task.spec.structure:
        comments.append("The weights of the structure's pairs or rules come next.")
    for what, labels in (("feature", features), ("output", schema.texts)):
        comments += [
            f"{what} {j + 1}: {ascii(text)[:_LONGEST_NAME]}" for j, text in enumerate(labels)
        ]
    return names, comments
