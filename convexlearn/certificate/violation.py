"""How far a point is from meeting the constraints, judged by what the excess could buy.

A constraint's own scale is its bound, or the largest term that it adds up. That is not enough where
its coefficients belong to columns of very different sizes: an excess that is tiny beside one of
them may let another move the scores freely. So the excess is also measured as the change in score
that taking it back would cause, if only the dearest coefficient could move. Only the rounding of
the sum itself is exempt.
"""

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.features.per_output import PerOutput
from convexlearn.functions.cvxpy_function import CvxpyFunction
from convexlearn.problem.constraint_rows import least_entries, nonzeros_of
from convexlearn.problem.terms import ORDERING, Problem, Term

LARGEST_VIOLATION = 1e-8
# A sum cannot be trusted to a smaller fraction of its terms.
_ROUNDING = 1e-14
# A constraint whose terms are all near zero has this fraction of their natural size as its scale.
_LEAST_SCALE = 1e-6
# Terms beyond this many natural sizes belong to a point that has run off, and excuse nothing.
_RUN_OFF = 1e3


def violation(problem: Problem, w: Array, arguments: list[Array]) -> float:
    """Return the most that any constraint is broken by, relative to its scale."""
    pairs = zip(problem.terms, arguments, strict=True)
    broken = (_of_term(problem, term, w, z) for term, z in pairs if term.function.is_constraint)
    return max(broken, default=0.0)


def gain_of_breaking(problem: Problem, arguments: list[Array], duals: list[Array]) -> float:
    """Return how much breaking the constraints lowers the objective: each excess times its dual."""
    return sum(
        float(np.sum(np.abs(alpha) * term.function.excess(z)))
        for term, z, alpha in zip(problem.terms, arguments, duals, strict=True)
        if term.function.is_constraint and not isinstance(term.function, CvxpyFunction)
    )


def is_within_bounds(problem: Problem, arguments: list[Array]) -> bool:
    """Return whether every bound on a single coefficient holds exactly."""
    pairs = zip(problem.terms, arguments, strict=True)
    return not any(term.is_bound and term.function.excess(z).any() for term, z in pairs)


def _of_term(problem: Problem, term: Term, w: Array, z: Array) -> float:
    """Return how far one constraint is broken, relative to its scale."""
    if isinstance(term.function, CvxpyFunction):
        return term.function.relative_violation(z, problem.score_unit * term.operator.row_norms)
    excess = term.function.excess(z)
    if not excess.any():
        return 0.0
    if term.origin in ("loss", ORDERING):
        return float(np.max(excess / _scale_of_scores(problem, term)))
    return float(np.max(excess / _scale_of_coefficients(problem, term, w)))


def _scale_of_scores(problem: Problem, term: Term) -> Entrywise:
    if problem.output_scales is not None and isinstance(term.operator, PerOutput):
        return problem.output_scales.sizes[term.operator.outputs]
    return term.size


def _scale_of_coefficients(problem: Problem, term: Term, w: Array) -> Entrywise:
    """Return the scale of each row, or of a norm ball as a whole."""
    operator = term.operator
    scales = problem.output_scales
    unit = problem.score_unit if scales is None else float(scales.units.min())
    dearest = unit * least_entries(operator)
    if term.is_bound:
        return term.size or dearest
    rows, columns, values = nonzeros_of(operator)
    summands = np.abs(values * w[columns])
    sums = np.bincount(rows, summands, operator.shape[0]) + term.size
    cap = _RUN_OFF * max(term.size, problem.score_unit * float(operator.row_norms.min()))
    scale = np.maximum(term.size or _LEAST_SCALE * dearest, min(summands.max(), cap))
    if not term.function.separable:
        scale = scale.min()
        dearest = dearest.min()
        sums = sums.max()
    return np.minimum(scale, np.maximum(dearest, _ROUNDING / LARGEST_VIOLATION * sums))
