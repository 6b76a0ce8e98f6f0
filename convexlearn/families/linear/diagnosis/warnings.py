"""Warnings about a linear model's columns."""

from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.family import ExplicitTask
from convexlearn.errors import listing
from convexlearn.families.linear.diagnosis.identification import unidentified


def unresolved_warnings(task: ExplicitTask, best: Certificate) -> list[str]:
    """Return a warning that names the columns whose near dependence rules out a proof, if any."""
    if best.unresolved is None:
        return []
    return [
        f"The columns {listing(task.names_of(best.unresolved))} so nearly depend on each other "
        "that rounding could hide a better fit. Remove one, add an `l2` regularizer, or if they "
        "are powers of one column, give that column with `expand: polynomial`."
    ]


def identification_warnings(task: ExplicitTask, best: Certificate) -> list[str]:
    """Return a warning that names the coefficients which the optimum leaves open, if any."""
    # Cells that nobody observed are what a completion is for.
    if task.schema.kind == "matrix":
        return []
    columns = unidentified(task.problem, best.solution)
    if not len(columns):
        return []
    rows = "some task's rows" if task.schema.kind == "tasks" else "these rows"
    return [
        f"The coefficients of {listing(task.names_of(columns))} are not identified: they are "
        f"constant or depend on each other in {rows}, so the solution is not unique. Remove "
        "redundant columns, or add an `l2` regularizer."
    ]
