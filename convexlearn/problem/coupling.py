"""Constraints that couple the coefficients, and the problem that is left without them."""

from dataclasses import replace

from convexlearn.features.operators import Selection
from convexlearn.functions import of_norm
from convexlearn.functions.norms import GroupNorm
from convexlearn.functions.of_norm import OfNorm
from convexlearn.problem.terms import Problem, Term


def without(problem: Problem, terms: list[Term]) -> Problem:
    """Return the problem without these of its penalties."""
    return replace(problem, penalties=tuple(t for t in problem.penalties if t not in terms))


def norm_balls(problem: Problem) -> list[Term]:
    """Return the constraints that limit a norm of some coefficients."""
    return [
        term
        for term in problem.penalties
        if isinstance(term.function, OfNorm)
        and term.function.is_constraint
        and isinstance(term.operator, Selection)
    ]


def is_euclidean(ball: Term) -> bool:
    """Return whether a ball's norm is the Euclidean one."""
    assert isinstance(ball.function, OfNorm)
    norm = ball.function.norm
    return isinstance(norm, GroupNorm) and len(norm.sizes) == 1


def with_ball_as_penalty(problem: Problem, ball: Term, strength: float) -> Problem:
    """Return the problem with a regularizer in the ball's place.

    That is strength·‖z‖, or for a Euclidean ball the ridge (strength/2)·‖z‖², which more solvers
    take.
    """
    assert isinstance(ball.function, OfNorm)
    norm = ball.function.norm
    if is_euclidean(ball):
        function = of_norm.squared(norm, strength, ball.operator.shape[0])
    else:
        function = of_norm.scaled(norm, strength)
    penalty = replace(ball, function=function, size=0.0)
    penalties = tuple(penalty if term is ball else term for term in problem.penalties)
    return replace(problem, penalties=penalties)
