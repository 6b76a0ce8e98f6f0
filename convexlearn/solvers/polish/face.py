"""Solving exactly on one face, and in a linear program sliding along it to a vertex."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.features.operators import Dense, Selection, Sparse
from convexlearn.functions.base import Face
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem import spectrum
from convexlearn.problem.spaces import (
    LARGEST_FACTOR,
    OPERATIONS_PER_SECOND,
    has_short_rows,
    seconds_to_solve,
    space_of,
)
from convexlearn.problem.terms import Problem, Solution

if TYPE_CHECKING:
    from convexlearn.problem.subspace import Subspace

# The held rows are gathered into a dense matrix of at most this many numbers.
_MOST_GATHERED = 20_000_000
_WIDEST_FOR_MANY = 300
# Each slide is a pass over the data, so a face of more dimensions than this is left as it is.
_MOST_SLIDES = 30
# This many operations are cheap beside any solve, and this many more for each number in the data.
_CHEAP = 5e6
_PASSES = 100
# Solving on a face takes this many times the cube of its width.
_FACTORISING = 10
# An SVD takes this many operations for each entry and singular value. It may take this many
# seconds, or as long as this many of a solver's factorisations.
_SVD_FACTOR = 5
_QUICK = 0.05
_SOLVES = 20
# Up to this many held differences are simply gathered with the other held rows.
_FEW_TIES = 100


def thrifty_width(problem: Problem) -> int:
    """Return the widest face on which a smooth loss's Newton step is cheap beside any solve."""
    if not problem.loss.has_gradient or problem.per_output is not None:
        return problem.width
    affordable = _CHEAP + _PASSES * sum(block.operator.n_stored for block in problem.blocks)
    return int(min(np.sqrt(affordable / problem.n_rows), np.cbrt(affordable / _FACTORISING)))


def on_face(
    problem: Problem, solution: Solution, faces: list[Face], widest: int = LARGEST_FACTOR
) -> Solution | None:
    """Return the minimiser with the held entries at their kinks, or None if too many are held.

    Where the terms give no model of the rest, or it is wider than `widest`, return just the nearest
    such point.
    """
    subspace, n_ties = _tied_subspace(problem, faces)
    if subspace is not None and n_ties > _FEW_TIES:
        return _with_ties_merged(problem, solution, faces, widest, subspace)
    polished = _with_rows_gathered(problem, solution, faces, widest)
    if polished is not None and subspace is not None:
        # A coefficient that is fused with a zero is zero, where the SVD leaves a rounding error.
        polished.w[subspace.ratio == 0] = 0.0
    return polished


def _with_rows_gathered(
    problem: Problem, solution: Solution, faces: list[Face], widest: int
) -> Solution | None:
    """Return `on_face`, by a factorisation of all the held rows."""
    w = solution.w.copy()
    moving = np.ones(problem.width, bool)
    held: dict[int, Indices] = {}
    for index, (term, face) in enumerate(zip(problem.terms, faces, strict=True)):
        if isinstance(term.operator, Selection):
            columns = term.operator.columns[face.held]
            w[columns] = (face.at / term.operator.scale)[face.held]
            moving[columns] = False
        elif face.held.any():
            held[index] = np.flatnonzero(face.held)
    columns = np.flatnonzero(moving)
    if len(columns) == 0:
        return Solution(w, solution.duals)
    n_held = sum(map(len, held.values()))
    if not _can_gather(problem, n_held, len(columns)):
        return None

    if space_of(problem) != "columns":
        widest = min(widest, 2 * problem.n_rows + 64)
    if (design := problem.per_output) is not None:
        # Solvers take outputs one by one, so a factorisation of them all would dwarf the solve.
        widest = max(_WIDEST_FOR_MANY, design.p)
        if min(n_held, len(columns)) > widest:
            return None
    is_narrow = len(columns) <= min(widest, LARGEST_FACTOR)
    is_modelled = is_narrow and all(face.slope is not None for face in faces)
    rows = _HeldRows(problem, held, columns, with_null_space=is_modelled)
    w[columns] += rows.step_to([(faces[j].at - problem.terms[j].at(w))[k] for j, k in held.items()])
    if not is_modelled:
        return Solution(w, solution.duals)

    if len(rows.null_space):
        gradient = problem.adjoint(_slopes(problem, w - solution.w, faces))[columns]
        if problem.needs == frozenset():
            w = slide_to_vertex(problem, w, columns, rows.null_space, faces, gradient)
        else:
            w[columns] += _newton_step(problem, columns, rows.null_space, faces, gradient)
    guesses = zip(faces, solution.duals, _slopes(problem, w - solution.w, faces), strict=True)
    duals = [np.where(face.held, alpha, slope) for face, alpha, slope in guesses]
    # The held rows' duals take up what is left on the moving columns, the held columns' the rest.
    changes = rows.duals_for(problem.adjoint(duals)[columns])
    for (j, k), change in zip(held.items(), changes, strict=False):
        duals[j][k] -= change
    return Solution(w, _balance_held_columns(problem, duals, faces))


def _can_gather(problem: Problem, n_rows: int, n_columns: int) -> bool:
    """Return whether the SVD of the held rows fits, and is cheap beside the solve itself."""
    side = min(n_rows, n_columns)
    if n_rows * n_columns > _MOST_GATHERED or side > LARGEST_FACTOR:
        return False
    seconds = _SVD_FACTOR * side * n_rows * n_columns / OPERATIONS_PER_SECOND
    return seconds <= _QUICK or seconds <= _SOLVES * seconds_to_solve(problem)


def _tied_subspace(problem: Problem, faces: list[Face]) -> tuple["Subspace | None", int]:
    """Return the subspace of the face's zeros and ties, if any, and how many rows it holds."""
    penalties = list(zip(problem.penalties, faces[len(problem.blocks) :], strict=True))
    on_rows = [(t, face) for t, face in penalties if not isinstance(t.operator, Dense | Selection)]
    n_ties = sum(int(np.count_nonzero(face.held)) for _, face in on_rows)
    if n_ties == 0:
        return None, 0
    from convexlearn.problem.subspace import Subspace, differences_among

    vanishing = [
        (term, term.operator.to_sparse(), face.held & (face.at == term.shift))
        for term, face in on_rows
        if has_short_rows(term)
    ]
    ties = differences_among(
        (replace(term, operator=Sparse(matrix)), rows) for term, matrix, rows in vanishing
    )
    zeros = np.zeros(problem.width, bool)
    for _, matrix, rows in vanishing:
        # A difference from a reference level, which has no coefficient, is a single entry.
        entries = matrix.indptr[:-1][rows & (np.diff(matrix.indptr) == 1)]
        zeros[matrix.indices[entries[matrix.data[entries] != 0]]] = True
    for term, face in penalties:
        if isinstance(term.operator, Selection):
            zeros[term.operator.columns[face.held & (face.at == 0)]] = True
    subspace = Subspace(zeros, ties)
    return subspace if subspace.width < problem.width else None, n_ties


def _with_ties_merged(
    problem: Problem, solution: Solution, faces: list[Face], widest: int, subspace: "Subspace"
) -> Solution:
    """Return `on_face` with each run of fused coefficients as one."""
    from convexlearn.problem.subspace import can_restrict, kept_duals

    if subspace.width == 0 or not can_restrict(problem):
        return Solution(subspace.point(subspace.coordinates(solution.w)), solution.duals)
    smaller, kept = subspace.restricted(problem)
    rows = [slice(None)] * len(problem.blocks) + kept
    left = [j for j, each in enumerate(rows) if isinstance(each, slice) or len(each)]
    start = Solution(subspace.coordinates(solution.w), kept_duals(solution.duals, kept))
    smaller_faces = [faces[j].on(rows[j]) for j in left]
    polished = on_face(smaller, start, smaller_faces, widest) or start
    return Solution(subspace.point(polished.w), solution.duals)


class _HeldRows:
    """The held rows B on the moving columns, gathered, normalised and factorised by an SVD."""

    def __init__(
        self, problem: Problem, held: dict[int, Indices], columns: Indices, with_null_space: bool
    ) -> None:
        parts = [problem.terms[j].operator.take(k, columns) for j, k in held.items()]
        rows = np.vstack([np.zeros((0, len(columns))), *parts])
        lengths = np.linalg.norm(rows, axis=1)
        lengths[lengths == 0] = 1.0
        complete = with_null_space and len(rows) < len(columns)
        left, values, right = np.linalg.svd(rows / lengths[:, None], full_matrices=complete)
        rank = int(np.sum(values > 1e-11 * values.max(initial=0.0)))
        self._left = left[:, :rank] / values[:rank] / lengths[:, None]
        self._right = right[:rank]
        self.null_space = right[rank:]
        self._ends = np.cumsum([len(part) for part in parts], dtype=int)

    def step_to(self, misses: list[Array]) -> Array:
        """Return the shortest x with Bx = misses."""
        return np.concatenate([np.zeros(0), *misses]) @ self._left @ self._right

    def duals_for(self, residual: Array) -> list[Array]:
        """Return the shortest α with B'α = residual, term by term."""
        return np.split(self._left @ (self._right @ residual), self._ends[:-1])


def _slopes(problem: Problem, step: Array, faces: list[Face]) -> list[Array]:
    """Return each entry's slope after `step`, by the model of the face."""
    slopes = []
    for term, face in zip(problem.terms, faces, strict=True):
        assert face.slope is not None and face.curvature is not None
        change = face.curvature * term.operator.apply(step) if face.curvature.any() else 0.0
        slopes.append(np.where(face.held, 0.0, face.slope + change))
    return slopes


def _newton_step(
    problem: Problem, columns: Indices, basis: Array, faces: list[Face], gradient: Array
) -> Array:
    """Return the step in the span of the rows of `basis` that minimises the quadratic model."""
    hessian = np.zeros((len(columns), len(columns)))
    for term, face in zip(problem.terms, faces, strict=True):
        operator = term.operator
        curvature = face.curvature
        if curvature is None or not curvature.any():
            continue
        if isinstance(operator, Selection):
            hessian += np.diag(operator.diagonal(curvature)[columns])
        elif (
            space_of(problem) in ("columns", "levels", "sparse")
            and problem.width <= 4 * len(columns) + 512
        ):
            hessian += operator.gram(curvature)[np.ix_(columns, columns)]
        else:
            factor = spectrum.triangle([operator], [curvature], columns)
            hessian += factor.T @ factor
    reduced = basis @ hessian @ basis.T
    scale = 1 / np.sqrt(np.maximum(reduced.diagonal(), 1e-14 * hessian.diagonal().max()) + 1e-300)
    inverse = np.linalg.pinv(reduced * scale * scale[:, None], rcond=1e-13, hermitian=True)
    return -(scale * (inverse @ (scale * (basis @ gradient)))) @ basis


def _balance_held_columns(problem: Problem, duals: list[Array], faces: list[Face]) -> list[Array]:
    """Let the held coefficients' duals cancel Σ Aⱼ'αⱼ, as far as their domains allow."""
    residual = problem.adjoint(duals)
    for index, (term, face) in enumerate(zip(problem.terms, faces, strict=True)):
        operator = term.operator
        if isinstance(operator, Selection) and face.held.any():
            wanted = duals[index] - face.held * residual[operator.columns] / operator.scale
            taken = term.function.clip(wanted)
            residual += operator.adjoint(taken - duals[index])
            duals[index] = taken
    return duals


def slide_to_vertex(
    problem: Problem, w: Array, columns: Indices, basis: Array, faces: list[Face], gradient: Array
) -> Array:
    """Move downhill, or level, to the next kink and hold that too, until no freedom is left."""
    if len(basis) > _MOST_SLIDES or all(term.function.is_constraint for term in problem.terms):
        return w
    while len(basis):
        direction = np.zeros(problem.width)
        direction[columns] = basis[0] if basis[0] @ gradient <= 0 else -basis[0]
        hit = _next_kink(problem, w, direction, faces)
        if hit is None:
            basis = basis[1:]
            continue
        length, index, entry, at = hit
        w = w + length * direction
        operator = problem.terms[index].operator
        faces[index].held[entry] = True
        normal = basis @ operator.take(np.array([entry]), columns)[0]
        basis = np.linalg.svd(normal[None, :])[2][1:] @ basis
        if isinstance(operator, Selection):
            w[operator.columns[entry]] = at / operator.scale[entry]
            basis[:, columns == operator.columns[entry]] = 0.0
    return w


def _next_kink(
    problem: Problem, w: Array, direction: Array, faces: list[Face]
) -> tuple[float, int, int, float] | None:
    """Return the step to the first kink ahead, with its term, its entry and its place."""
    hits = []
    for index, (term, face) in enumerate(zip(problem.terms, faces, strict=True)):
        assert isinstance(term.function, Piecewise)
        z = term.at(w)
        dz = term.operator.apply(direction)
        moves = ~face.held & (np.abs(dz) > 1e-9 * term.operator.row_norms)
        for piece in term.function.pieces:
            at = np.broadcast_to(piece.sign * piece.kink, len(z))
            lengths = np.divide(at - z, dz, out=np.full(len(z), np.inf), where=moves)
            lengths[lengths < 0] = np.inf
            entry = int(lengths.argmin())
            hits.append((float(lengths[entry]), index, entry, float(at[entry])))
    return min(hits) if min(hits)[0] < np.inf else None
