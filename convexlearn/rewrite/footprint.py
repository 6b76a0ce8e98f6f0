"""The memory that a problem's conic form would take, estimated before anything is built."""

from convexlearn.memory import shortage
from convexlearn.problem.terms import Problem

# Bytes for each nonzero and each row: our copies, the solver's, and its factor.
_PER_NONZERO = 150
_PER_ROW = 500
# An interior-point solver holds a cone's dense block several times over, with indices.
_COPIES_OF_BLOCK = 13


def _cone_entries(problem: Problem) -> list[int]:
    return [side * (side + 1) // 2 for term in problem.terms for side in term.function.cone_sides]


def dense_blocks(problem: Problem) -> float:
    """Return the bytes in a triangle of a dense matrix on each semidefinite cone's entries."""
    return sum(4.0 * entries**2 for entries in _cone_entries(problem))


def too_large(problem: Problem, factorises_cones: bool = False) -> str | None:
    """Return why the conic form would not fit in memory, or None if it would."""
    rows = sum(term.operator.shape[0] for term in problem.terms) + sum(_cone_entries(problem))
    nonzeros = sum(term.operator.n_nonzero for term in problem.terms)
    blocks = dense_blocks(problem) if factorises_cones else 0.0
    needed = _PER_ROW * rows + _PER_NONZERO * nonzeros + _COPIES_OF_BLOCK * blocks
    if (lack := shortage(needed)) is None:
        return None
    cause = f"it has {nonzeros:,} nonzeros"
    if 2 * _COPIES_OF_BLOCK * blocks > needed:
        cause = f"the semidefinite cone's dense block alone is {blocks / 1e9:,.0f} GB"
    return f"its conic form would take {lack} ({cause})"
