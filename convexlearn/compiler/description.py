"""What `explain` and the report say of a problem, and of the route that it takes."""

from typing import NamedTuple


class Route(NamedTuple):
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
    # The user's own names that may occur in these, and are not mathematics.
    names: frozenset[str]
