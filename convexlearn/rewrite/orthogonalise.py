"""Replace unpenalised columns that are dependent, or nearly so, by an orthogonal basis of them.

Only the loss sees these columns, so any basis of their span gives the same problem and the same
duals. Of the many coefficient vectors with equal scores, the way back picks the shortest.
"""

from dataclasses import replace

import numpy as np

from convexlearn.features.operators import Dense, relocated
from convexlearn.problem.spectrum import row_space
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term

_MOST_DENSIFIED = 2_000_000


def orthogonalise(problem: Problem) -> Rewritten | None:
    operators = [block.operator for block in problem.blocks]
    # The basis makes a sparse design dense, so with a large one solvers cope on their own.
    if not isinstance(operators[0], Dense) and problem.n_rows * problem.width > _MOST_DENSIFIED:
        return None
    free, kept = np.flatnonzero(problem.free_columns), np.flatnonzero(~problem.free_columns)
    seen = row_space(operators, free)
    if seen is None or len(seen[0]) + len(kept) == 0:
        return None
    values, vectors = seen
    basis = vectors.T * (np.sqrt(problem.n_rows) / values)
    width = len(kept) + len(values)
    positions = np.full(problem.width, -1)
    positions[kept] = np.arange(len(kept))

    def in_new_basis(block: Term) -> Term:
        rows = np.arange(block.operator.shape[0])
        matrix = np.empty((len(rows), width), order="F")
        matrix[:, : len(kept)] = block.operator.take(rows, kept)
        matrix[:, len(kept) :] = block.operator.take(rows, free) @ basis
        return replace(block, operator=Dense(matrix))

    def restore(solution: Solution) -> Solution:
        w = np.empty(problem.width)
        w[kept], w[free] = solution.w[: len(kept)], basis @ solution.w[len(kept) :]
        return Solution(w, solution.duals)

    penalties = (
        replace(t, operator=relocated(t.operator, positions, width)) for t in problem.penalties
    )
    return Rewritten(
        replace(
            problem, blocks=tuple(map(in_new_basis, problem.blocks)), penalties=tuple(penalties)
        ),
        restore,
        [f"Replace {len(free):,} collinear free columns by {len(values):,} orthogonal ones."],
    )
