"""The lower bound where some terms are written in CVXPY.

Such a term has no known conjugate and may be negative, so duals can be neither repaired nor shrunk.
They are only moved into their cones and domains. What is then left of the conic program's dual
equations is charged against the bound, as if every variable were off by its own size. A point
whose charge is not small gives no bound.
"""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.dual import Bound
from convexlearn.functions.cvxpy_function import CvxpyFunction
from convexlearn.problem.custom import cone_multipliers_of
from convexlearn.problem.terms import Problem, Solution

NOTE = (
    "A term is written in CVXPY, so the lower bound rests on the conic program's own residuals, "
    "which are charged against it. Its dual point is not exactly feasible."
)
# The charge may be at most this fraction of the objective.
_LARGEST_CHARGE = 1e-2


def bound_from_residuals(
    problem: Problem, solution: Solution, arguments: list[Array], size: float
) -> Bound:
    """Return the bound that a conic solver's duals give. `size` is that of the objective."""
    custom = [t.function for t in problem.terms if isinstance(t.function, CvxpyFunction)]
    floor = Bound(problem.constant + sum(each.floor for each in custom), solution.duals, 0.0)
    multipliers = cone_multipliers_of(solution)
    ends = np.cumsum([each.n_multipliers for each in custom])
    if multipliers is None or len(multipliers) != ends[-1]:
        return floor
    if not all(np.isfinite(part).all() for part in (multipliers, *solution.duals)):
        return floor
    of_each_term = iter(np.split(multipliers, ends[:-1]))
    duals = []
    value = problem.constant
    magnitude = 0.0
    charge = 0.0
    pairs = zip(problem.terms, arguments, solution.duals, problem.units, strict=True)
    for term, z, alpha, (unit, _) in pairs:
        if isinstance(function := term.function, CvxpyFunction):
            units = np.broadcast_to(unit, len(z))
            conjugate, term_charge = function.conjugate_bound(z, alpha, next(of_each_term), units)
            charge += term_charge
        else:
            alpha = function.clip(alpha)
            conjugate = function.conjugate(alpha)
        duals.append(alpha)
        value += float(np.sum(alpha * term.shift)) - conjugate
        magnitude += float(np.abs(alpha * term.shift).sum()) + abs(conjugate)
    charge += float(np.abs(problem.adjoint(duals)) @ (np.abs(solution.w) + problem.score_unit))
    if not (charge <= _LARGEST_CHARGE * size and value - charge > floor.value):
        return floor
    return Bound(value - charge, duals, magnitude)
