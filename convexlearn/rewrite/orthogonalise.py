"""Replace unpenalised columns that are dependent, or nearly so, by an orthogonal basis of them.

Only the loss sees these columns, so any basis of their span gives the same problem and the same
duals. Of the many coefficient vectors with equal scores, the way back picks the shortest.
"""

from dataclasses import replace

import numpy as np

from convexlearn.features.operators import Dense, relocated
from convexlearn.features.per_output import PerOutput
from convexlearn.problem.distributed_terms import DistributedTerm, designs
from convexlearn.problem.spectrum import row_space
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term
from convexlearn.remote import held

_MOST_DENSIFIED = 2_000_000


def orthogonalise(problem: Problem) -> Rewritten | None:
    """Return the problem on an orthogonal basis, or None if that is needless or too large."""
    operators = designs(problem.blocks)
    n = sum(operator.shape[0] for operator in operators)
    p = operators[0].shape[1]
    # The basis makes a sparse design dense, so with a large one solvers cope on their own.
    is_dense = isinstance(operators[0], Dense) or (
        problem.is_distributed and operators[0].n_stored == n * p
    )
    if not (is_dense or operators[0].is_nearly_dense) and n * p > _MOST_DENSIFIED:
        return None
    # Every output has the same penalties, so the first stands for all.
    is_free = problem.free_columns[:p]
    free = np.flatnonzero(is_free)
    kept = np.flatnonzero(~is_free)
    seen = row_space(operators, free)
    if seen is None or len(seen[0]) + len(kept) == 0:
        return None
    values, vectors = seen
    basis = vectors.T * (np.sqrt(n) / values)
    width = len(kept) + len(values)
    k = problem.width // p
    positions = np.full((k, p), -1)
    positions[:, kept] = np.arange(len(kept)) + width * np.arange(k)[:, None]

    def in_new_basis(block: Term) -> Term:
        if isinstance(block, DistributedTerm):
            prototype = in_new_basis(Term(block.function, block.operator.prototype))
            return block.of(held(in_new_basis, block), prototype.operator)
        original = block.operator
        (operator,) = designs((block,))
        rows = np.arange(operator.shape[0])
        matrix = np.empty((len(rows), width), order="F")
        matrix[:, : len(kept)] = operator.take(rows, kept)
        matrix[:, len(kept) :] = operator.take(rows, free) @ basis
        changed = original.on(Dense(matrix)) if isinstance(original, PerOutput) else Dense(matrix)
        return replace(block, operator=changed)

    def postsolve(solution: Solution) -> Solution:
        w = np.empty((k, p))
        in_basis = solution.w.reshape(k, width)
        w[:, kept] = in_basis[:, : len(kept)]
        w[:, free] = in_basis[:, len(kept) :] @ basis.T
        return Solution(w.ravel(), solution.duals)

    def map_start(solution: Solution) -> Solution:
        w = solution.w.reshape(k, p)
        in_basis = np.hstack([w[:, kept], w[:, free] @ vectors.T * (values / np.sqrt(n))])
        return Solution(in_basis.ravel(), solution.duals)

    penalties = (
        replace(t, operator=relocated(t.operator, positions.ravel(), k * width))
        for t in problem.penalties
    )
    return Rewritten(
        replace(
            problem,
            blocks=tuple(map(in_new_basis, problem.blocks)),
            penalties=tuple(penalties),
        ),
        postsolve,
        [f"Replace {len(free):,} collinear free columns by {len(values):,} orthogonal ones."],
        map_start,
    )
