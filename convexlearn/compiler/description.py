"""What `explain` and the report say of a problem, and of the route that it takes."""

from typing import NamedTuple

from convexlearn.memory import shortage
from convexlearn.problem.terms import Problem


class Route(NamedTuple):
    """The solver that a plan starts with, why it was chosen, and why others were not."""

    rewrites: list[str]
    size: dict[str, int] | None
    solver: str
    form: str
    reason: str
    passed_over: dict[str, str]


class Statement(NamedTuple):
    """The problem in mathematics."""

    objective: str
    constraints: list[str]
    notation: list[str]


# Counting the cones describes the loss, which takes this much for each of its entries.
_BYTES_TO_COUNT = 400.0


def program_size(problem: Problem, more_variables: int = 0) -> dict[str, int] | None:
    """Return the size of a problem's conic form, unless it has none or counting would not fit."""
    from convexlearn.rewrite.lowering import size_of

    if problem.needs is None or shortage(_BYTES_TO_COUNT * problem.n_rows):
        return None
    size = size_of(problem)
    return size | {"variables": size["variables"] + more_variables}
