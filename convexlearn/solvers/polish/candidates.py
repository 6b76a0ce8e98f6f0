"""Guessing the face that a solution lies on, and the points that follow from each guess."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.base import Face
from convexlearn.functions.cvxpy_function import CvxpyFunction
from convexlearn.problem.distributed_terms import DistributedTerm
from convexlearn.problem.terms import Problem, Solution
from convexlearn.solvers.polish.confinement import confined
from convexlearn.solvers.polish.face import on_face, thrifty_width

_MOST_GUESSES = 3
# Under a custom term, coefficients below these fractions of their natural size are tried at zero.
_NEGLIGIBLE = 1e-6, 1e-9


def candidates(
    problem: Problem, solution: Solution, skip_polish: bool = False
) -> Iterator[Solution]:
    """Yield polished points, best first, and the solution itself. All meet their bounds exactly."""
    for w in _without_negligible(problem, solution.w):
        yield from _plain_candidates(problem, Solution(w, solution.duals), skip_polish)


def _without_negligible(problem: Problem, w: Array) -> Iterator[Array]:
    """Yield w with its negligible entries under custom terms at zero, and last w itself.

    A custom term shows no kinks or bounds, but most have them at zero.
    """
    custom = [term for term in problem.penalties if isinstance(term.function, CvxpyFunction)]
    for fraction in _NEGLIGIBLE if custom else ():
        covered = np.any([term.operator.column_norms > 0 for term in custom], axis=0)
        is_negligible = covered & (np.abs(w) < fraction * problem.score_unit)
        if is_negligible.any():
            yield np.where(is_negligible, 0.0, w)
    yield w


def _plain_candidates(
    problem: Problem, solution: Solution, skip_polish: bool
) -> Iterator[Solution]:
    is_polished = not skip_polish and not all(term.function.has_gradient for term in problem.terms)
    cheap_width = thrifty_width(problem) if is_polished else problem.width
    if is_polished:
        yield from _confined_polished(problem, solution, cheap_width)
    yield Solution(confined(problem, solution.w), solution.duals)
    if cheap_width < problem.width:
        # Where duals lie on the edge of their domain, only a Newton step may make them feasible.
        yield from _confined_polished(problem, solution, problem.width)


def _confined_polished(problem: Problem, solution: Solution, widest: int) -> Iterator[Solution]:
    with suppress(np.linalg.LinAlgError):
        for polished in _polished(problem, solution, widest):
            yield Solution(confined(problem, polished.w), polished.duals)


def _polished(problem: Problem, solution: Solution, widest: int) -> Iterator[Solution]:
    """Yield the minimiser on each face that is guessed in turn."""
    first = faces = _faces(problem, solution)
    latest = None if problem.is_distributed else solution
    # Each result shows which entries were guessed wrongly, as in an active-set method.
    for _ in range(_MOST_GUESSES):
        latest = latest and on_face(
            problem, latest, [f._replace(held=f.held.copy()) for f in faces], widest
        )
        if latest is None:
            break
        yield latest
        guessed = faces
        faces = _faces(problem, latest)
        if all(np.array_equal(a.held, b.held) for a, b in zip(guessed, faces, strict=True)):
            break
    # Failing that, give the coefficients their exact zeros and let the rows be.
    n_blocks = len(problem.blocks)
    if any(face.held.any() for face in first[n_blocks:]):
        loose = [Face(np.zeros_like(face.held), face.at) for face in first[:n_blocks]]
        if zeroed := on_face(problem, solution, loose + first[n_blocks:]):
            yield zeroed


def _faces(problem: Problem, solution: Solution) -> list[Face]:
    """Return the face of each term that a solution seems to lie on."""
    by_term = zip(
        problem.terms, problem.arguments(solution.w), solution.duals, problem.units, strict=True
    )
    faces = []
    for term, z, alpha, (unit, dual_unit) in by_term:
        if isinstance(term, DistributedTerm):
            faces.append(Face(np.zeros(0, bool), np.zeros(0)))
            continue
        lower, upper = term.function.dual_box()
        if np.all(np.isfinite(upper - lower)):
            dual_unit = (upper - lower) / 2
        faces.append(term.function.face(z, alpha, dual_unit / unit))
    return faces
