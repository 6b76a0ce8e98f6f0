"""From a nearly optimal point to the exact one: exact zeros, exact vertices, exact bounds.

Complementarity shows which entries sit at a kink. Holding them there leaves a smooth problem on a
subspace, which one Newton step solves; in a linear program that is still not a point, so the
solution slides along the optimal face until it is a vertex. A wrong guess does no harm, because
the certificate judges every candidate.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.features.operators import Selection
from convexlearn.functions.base import Face
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem import spectrum
from convexlearn.problem.normal import LARGEST_FACTOR, space_of
from convexlearn.problem.terms import Problem, Solution

# The held rows are gathered into a dense matrix of at most this many numbers.
_MOST_GATHERED = 20_000_000
_MOST_SLIDES = 30
_MOST_GUESSES = 3


def faces(problem: Problem, solution: Solution) -> list[Face]:
    described = zip(
        problem.terms, problem.arguments(solution.w), solution.duals, problem.units, strict=True
    )
    found = []
    for term, z, alpha, (unit, dual_unit) in described:
        lower, upper = term.function.dual_box()
        if np.all(np.isfinite(upper - lower)):
            dual_unit = (upper - lower) / 2
        found.append(term.function.face(z, alpha, dual_unit / unit))
    return found


def candidates(problem: Problem, solution: Solution, hurried: bool = False) -> Iterator[Solution]:
    """Polished points, best first, and last the solution itself. All meet their bounds exactly."""
    if not hurried and not all(term.function.smooth for term in problem.terms):
        with suppress(np.linalg.LinAlgError):
            for polished in _polished(problem, solution):
                yield Solution(_confined(problem, polished.w), polished.duals)
    yield Solution(_confined(problem, solution.w), solution.duals)


def _polished(problem: Problem, solution: Solution) -> Iterator[Solution]:
    first = found = faces(problem, solution)
    latest: Solution | None = solution
    # Each result shows which entries were guessed wrongly, as in an active-set method.
    for _ in range(_MOST_GUESSES):
        latest = latest and _on_face(
            problem, latest, [f._replace(held=f.held.copy()) for f in found]
        )
        if latest is None:
            break
        yield latest
        guessed, found = found, faces(problem, latest)
        if all(np.array_equal(a.held, b.held) for a, b in zip(guessed, found, strict=True)):
            break
    # Failing that, give the coefficients their exact zeros and let the rows be.
    n_blocks = len(problem.blocks)
    if any(face.held.any() for face in first[n_blocks:]):
        loose = [Face(np.zeros_like(face.held), face.at) for face in first[:n_blocks]]
        if zeroed := _on_face(problem, solution, loose + first[n_blocks:]):
            yield zeroed


def _confined(problem: Problem, w: Array) -> Array:
    """Shrunk into any norm balls, then clipped to any bounds."""
    w = w.copy()
    for term in problem.penalties:
        if isinstance(term.function, OfNorm) and term.function.is_constraint:
            excess = term.function.excess(term.at(w)).item()
            w[term.operator.column_norms > 0] *= term.size / (term.size + excess)
    for term in problem.penalties:
        function, operator = term.function, term.operator
        if (
            isinstance(function, Piecewise)
            and function.is_constraint
            and isinstance(operator, Selection)
        ):
            w[operator.columns] = function.confine(term.at(w)) / operator.scale
    return w


def _on_face(problem: Problem, solution: Solution, found: list[Face]) -> Solution | None:
    w, moving = solution.w.copy(), np.ones(problem.width, bool)
    held: dict[int, Indices] = {}
    for index, (term, face) in enumerate(zip(problem.terms, found, strict=True)):
        if isinstance(term.operator, Selection):
            columns = term.operator.columns[face.held]
            w[columns] = (face.at / term.operator.scale)[face.held]
            moving[columns] = False
        elif face.held.any():
            held[index] = np.flatnonzero(face.held)
    columns = np.flatnonzero(moving)
    n_held = sum(map(len, held.values()))
    if n_held * len(columns) > _MOST_GATHERED:
        return None
    if len(columns) == 0:
        return Solution(w, solution.duals)

    terms = problem.terms
    rows = np.vstack(
        [
            np.zeros((0, len(columns))),
            *(terms[j].operator.take(k, columns) for j, k in held.items()),
        ]
    )
    misses = np.concatenate(
        [np.zeros(0), *((found[j].at - terms[j].at(w))[k] for j, k in held.items())]
    )
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    lengths[lengths == 0] = 1.0
    narrow = len(columns) <= (
        LARGEST_FACTOR if space_of(problem) == "columns" else 2 * problem.n_rows + 64
    )
    modelled = (
        narrow and len(columns) <= LARGEST_FACTOR and all(face.slope is not None for face in found)
    )
    left, values, right = np.linalg.svd(
        rows / lengths[:, None], full_matrices=modelled and n_held < len(columns)
    )
    rank = int(np.sum(values > 1e-11 * values.max(initial=0.0)))
    left, values, spanned, along = left[:, :rank], values[:rank], right[:rank], right[rank:]
    w[columns] += (misses / lengths) @ left / values @ spanned
    if not modelled:
        return Solution(w, solution.duals)

    if len(along) and problem.needs == frozenset():
        w = _slide_to_vertex(problem, w, columns, along, found)
    elif len(along):
        w[columns] += _newton_step(problem, solution.w, w, columns, along, found)
    duals = [
        np.where(face.held, alpha, slope)
        for face, alpha, slope in zip(
            found, solution.duals, _slopes(problem, solution.w, w, found), strict=True
        )
    ]
    # The held rows' duals take up what is left on the moving columns, the held columns' the rest.
    change = left @ (spanned @ problem.adjoint(duals)[columns] / values) / lengths
    for (j, k), part in zip(
        held.items(), np.split(change, np.cumsum([len(k) for k in held.values()])), strict=False
    ):
        duals[j][k] -= part
    return Solution(w, _balance_held_columns(problem, duals, found))


def _slopes(problem: Problem, start: Array, w: Array, found: list[Face]) -> list[Array]:
    """Each entry's slope at w, by the model that was made at `start`."""
    slopes = []
    for term, face in zip(problem.terms, found, strict=True):
        assert face.slope is not None and face.curvature is not None
        bend = face.curvature * term.operator.apply(w - start) if face.curvature.any() else 0.0
        slopes.append(np.where(face.held, 0.0, face.slope + bend))
    return slopes


def _newton_step(
    problem: Problem, start: Array, w: Array, columns: Indices, along: Array, found: list[Face]
) -> Array:
    """The step within the rows of `along` that minimises the quadratic model."""
    hessian = np.zeros((len(columns), len(columns)))
    for term, face in zip(problem.terms, found, strict=True):
        operator, curvature = term.operator, face.curvature
        if curvature is None or not curvature.any():
            continue
        if isinstance(operator, Selection):
            hessian += np.diag(operator.diagonal(curvature)[columns])
        elif space_of(problem) == "columns":
            hessian += operator.gram(curvature)[np.ix_(columns, columns)]
        else:
            factor = spectrum.triangle([operator], [curvature], columns)
            hessian += factor.T @ factor
    gradient = problem.adjoint(_slopes(problem, start, w, found))[columns]
    reduced = along @ hessian @ along.T
    scale = 1 / np.sqrt(np.maximum(reduced.diagonal(), 1e-14 * hessian.diagonal().max()) + 1e-300)
    inverse = np.linalg.pinv(reduced * scale * scale[:, None], rcond=1e-13, hermitian=True)
    return -(scale * (inverse @ (scale * (along @ gradient)))) @ along


def _slide_to_vertex(
    problem: Problem, w: Array, columns: Indices, along: Array, found: list[Face]
) -> Array:
    """Move downhill, or level, to the next kink and hold that too, until no freedom is left."""
    if len(along) > _MOST_SLIDES or all(term.function.is_constraint for term in problem.terms):
        return w
    gradient = problem.adjoint(_slopes(problem, w, w, found))[columns]
    while len(along):
        direction = np.zeros(problem.width)
        direction[columns] = along[0] if along[0] @ gradient <= 0 else -along[0]
        hit = _next_kink(problem, w, direction, found)
        if hit is None:
            along = along[1:]
            continue
        length, index, entry, at = hit
        w, operator = w + length * direction, problem.terms[index].operator
        found[index].held[entry] = True
        normal = along @ operator.take(np.array([entry]), columns)[0]
        along = np.linalg.svd(normal[None, :])[2][1:] @ along
        if isinstance(operator, Selection):
            w[operator.columns[entry]] = at / operator.scale[entry]
            along[:, columns == operator.columns[entry]] = 0.0
    return w


def _next_kink(
    problem: Problem, w: Array, direction: Array, found: list[Face]
) -> tuple[float, int, int, float] | None:
    """The step to the first kink ahead, its term, its entry and its place."""
    hits = []
    for index, (term, face) in enumerate(zip(problem.terms, found, strict=True)):
        assert isinstance(term.function, Piecewise)
        z, dz = term.at(w), term.operator.apply(direction)
        moves = ~face.held & (np.abs(dz) > 1e-9 * term.operator.row_norms)
        for piece in term.function.pieces:
            at = np.broadcast_to(piece.sign * piece.kink, len(z))
            lengths = np.divide(at - z, dz, out=np.full(len(z), np.inf), where=moves)
            lengths[lengths < 0] = np.inf
            entry = int(lengths.argmin())
            hits.append((float(lengths[entry]), index, entry, float(at[entry])))
    return min(hits) if min(hits)[0] < np.inf else None


def _balance_held_columns(problem: Problem, duals: list[Array], found: list[Face]) -> list[Array]:
    residual = problem.adjoint(duals)
    for index, (term, face) in enumerate(zip(problem.terms, found, strict=True)):
        operator = term.operator
        if isinstance(operator, Selection) and face.held.any():
            wanted = duals[index] - face.held * residual[operator.columns] / operator.scale
            taken = term.function.clip(wanted)
            residual += operator.adjoint(taken - duals[index])
            duals[index] = taken
    return duals
