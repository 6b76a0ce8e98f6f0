"""Sliding along a linear program's optimal face to one of its vertices."""

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.features.operators import Selection
from convexlearn.functions.base import Face
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.terms import Problem

# Each slide is a pass over the data, so a face of more dimensions than this is left as it is.
_MOST_SLIDES = 30


def slide_to_vertex(
    problem: Problem, w: Array, columns: Indices, along: Array, found: list[Face], gradient: Array
) -> Array:
    """Move downhill, or level, to the next kink and hold that too, until no freedom is left."""
    if len(along) > _MOST_SLIDES or all(term.function.is_constraint for term in problem.terms):
        return w
    while len(along):
        direction = np.zeros(problem.width)
        direction[columns] = along[0] if along[0] @ gradient <= 0 else -along[0]
        hit = _next_kink(problem, w, direction, found)
        if hit is None:
            along = along[1:]
            continue
        length, index, entry, at = hit
        w = w + length * direction
        operator = problem.terms[index].operator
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
