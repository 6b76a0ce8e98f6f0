"""The order of the native routes for a loss that compares rows.

Its Hessian couples all the rows, so the methods that keep a number for each row cannot take it.
"""

from convexlearn.problem.groupwise import Groupwise, groupwise
from convexlearn.problem.terms import Problem
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.registry import SOLVERS

# Up to this width, forming the Hessian costs less than the products of conjugate gradients would.
_NARROW = 100
# Up to this width, it costs less than the many steps of a first-order method.
_WIDEST_FOR_NEWTON = 600


def comparative_routes(problem: Problem) -> list[ProblemSolver]:
    """Return the native solvers to try, in order."""
    if not problem.loss.has_gradient:
        from convexlearn.solvers.native.smoothing import Smoothing

        return [Smoothing(_for_smoothed_hinge)]
    names = ["newton", "proximal_gradient", "augmented_lagrangian"]
    if problem.width > _WIDEST_FOR_NEWTON:
        names = ["proximal_gradient", "newton", "augmented_lagrangian"]
    penalty = groupwise(problem)
    if all(term.function.has_gradient for term in problem.terms):
        names = ["newton", "newton_cg"] if problem.width <= _NARROW else ["newton_cg", "newton"]
    elif isinstance(penalty, Groupwise):
        names.insert(0, "coordinate_descent")
    return _able(problem, names)


def _for_smoothed_hinge(problem: Problem) -> list[ProblemSolver]:
    """Return the routes that take Newton steps. Gradient steps would crawl near the kink."""
    routes = [each for each in comparative_routes(problem) if each.name != "proximal_gradient"]
    return [each for each in routes if each.name != "augmented_lagrangian"] or routes


def _able(problem: Problem, names: list[str]) -> list[ProblemSolver]:
    return [SOLVERS[name] for name in names if SOLVERS[name].why_unsupported(problem) is None]
