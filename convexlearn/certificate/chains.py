"""The certificate under `total_variation`, with no linear system as wide as the chains are long.

The penalty's duals can cancel anything that sums to zero along a chain. So only the chains' sums
need the loss's duals corrected, and only they can hide a direction in which coefficients run far.
"""

from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.features.operators import Sparse
from convexlearn.problem import spectrum
from convexlearn.problem.balance import affordable
from convexlearn.problem.groupwise import norm_strength
from convexlearn.problem.subspace import Subspace, can_restrict, differences_in, kept_duals
from convexlearn.problem.terms import Problem

# A sum of columns that is shorter than this fraction of them may be a rounding error.
_CANCELLED = 1e-3


def _chain_term(problem: Problem) -> int | None:
    """Return the place of the first penalty that is `l1` of sparse rows, if it can be merged."""
    for index, term in enumerate(problem.penalties):
        if (
            isinstance(term.operator, Sparse)
            and norm_strength(term.function)
            and term.function.separable
        ):
            return index if can_restrict(problem) and not problem.is_distributed else None
    return None


def absorbed_along_chains(
    problem: Problem,
    duals: list[Array],
    repair: Callable[[Problem, list[Array]], list[Array] | None],
) -> list[Array] | None:
    """Return feasible duals, or None if this way fails.

    `duals` lie in their domains, and `repair` makes a smaller problem's feasible.
    """
    from scipy.sparse.linalg import spsolve_triangular

    index = _chain_term(problem)
    if index is None:
        return None
    term = problem.penalties[index]
    matrix = term.operator.to_sparse()
    links = differences_in(matrix)
    earlier, kept = np.unique(np.minimum(links.starts, links.ends), return_index=True)
    if not len(kept):
        return None
    links = links.where(kept)
    subspace = Subspace(np.zeros(problem.width, bool), links)
    smaller, rows = subspace.restricted(problem)
    n_blocks = len(problem.blocks)
    left = [(n_blocks + j, each) for j, each in enumerate(rows) if len(each)]
    repaired = repair(smaller, kept_duals(duals, rows))
    if repaired is None:
        return None
    # The repair may have shrunk its duals. Those of rows that vanish follow from the residual.
    duals = repaired[:n_blocks] + [alpha.copy() for alpha in duals[n_blocks:]]
    for (j, each), alpha in zip(left, repaired[n_blocks:], strict=True):
        duals[j][each] = alpha
    residual = problem.adjoint(duals)
    # What rounding leaves on the sums stays spread along the chains.
    residual -= subspace.point(subspace.coordinates(residual))
    triangle = matrix[links.rows][:, earlier].T.tocsr()
    alpha = duals[n_blocks + index]
    alpha[links.rows] -= spsolve_triangular(triangle, residual[earlier], lower=True)
    overshoot = term.function.overshoot(alpha)
    return [each / overshoot for each in duals]


def are_chains_held(problem: Problem, is_loose: Mask, largest_radius: float) -> bool:
    """Return whether differences and the data leave these loose coefficients no weak direction.

    That needs a penalty that keeps each within `largest_radius` of its chain, and data that see the
    chains' sums and the other loose columns clearly.
    """
    index = _chain_term(problem)
    if index is None:
        return False
    term = problem.penalties[index]
    links = differences_in(term.operator.to_sparse())
    radii = affordable(term, problem.objective_unit) / np.minimum(
        links.start_scales, links.end_scales
    )
    if not len(radii) or radii.max() > largest_radius:
        return False
    subspace = Subspace(~is_loose, links)
    if subspace.width == 0:
        return True
    if subspace.width > problem.n_rows:
        return False
    designs = [block.operator for block in subspace.restricted(problem)[0].blocks]
    gram = spectrum.gram(designs, [1.0] * len(designs))
    # Rounding goes by the values as they were before centring.
    squares = sum(
        block.operator.column_norms**2 + block.operator.shape[0] * block.operator.centres**2
        for block in problem.blocks
    )
    summands = subspace.coordinates(np.sqrt(squares)) ** 2
    return spectrum.is_healthy(gram, np.maximum(gram.diagonal(), _CANCELLED**2 * summands))
