"""A structured problem and its routes, in words."""

import math

from convexlearn.compiler.description import Statement
from convexlearn.families.kernel.family import REPRESENTER
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.families.structured.solvers.interior_point import InteriorPoint
from convexlearn.families.structured.solvers.through_messages import ThroughMessages
from convexlearn.problem.terms import Problem
from convexlearn.rewrite.lowering import size_of


def rewrites_of(
    problem: StructuredProblem, solver: StructuredSolver, is_factored: bool
) -> list[str]:
    """Return the steps from the problem as stated to what this solver gets."""
    structure = problem.structure
    steps = []
    if problem.gram is not None:
        steps.append(REPRESENTER)
    if is_factored:
        steps.append("Factorise K = LL′ to rounding, and solve for V = L′A.")
    if structure.has_program:
        parts, messages, log_outputs = structure.size()
        per_output = "margin constraints"
        per_part = "inequalities"
        if problem.kind == "crf":
            per_output = "terms of the sums"
            per_part = "exponential cones"
        step = (
            f"Messages turn the {_count(log_outputs)} {per_output}, one for each output, into "
            f"{parts:,} {per_part} on {messages:,} more variables."
        )
        if not isinstance(solver, ThroughMessages | InteriorPoint):
            step += " This route does not write them out."
        steps.append(step)
    steps += [f"Inference is by {structure.method}.", *solver.rewrites(problem)]
    return [*steps, structure.caveat] if structure.caveat else steps


def with_structure(usual: Statement, kind: str, n_examples: int, n_shared: int) -> Statement:
    """Return the statement with an output's score in place of the notes on a row's."""
    summands = []
    if kind != "custom":
        summands.append(f"the entries of {usual.notation[0]} that the output picks")
    if n_shared:
        summands.append(f"its use of {n_shared:,} more weights")
    notation = [
        f"i runs over {n_examples:,} examples of type {kind}",
        f"s adds up {' and '.join(summands)}",
    ]
    # What follows the target speaks of the features.
    target = next(j for j, note in enumerate(usual.notation) if note.startswith("y = "))
    return usual._replace(notation=notation + usual.notation[target + 1 :])


def _count(log: float) -> str:
    """Return a number as text, from its logarithm."""
    exponent = log / math.log(10)
    if exponent < 9:
        return f"{round(math.exp(log)):,}"
    return f"{10 ** (exponent % 1):.1f}e{int(exponent)}"


def size_with_messages(problem: StructuredProblem) -> dict[str, int]:
    """Return the program's size, before the parts that can never be used are left out."""
    parts, messages, log_outputs = problem.structure.size()
    size = {"variables": problem.width, "constraints": 0}
    if problem.penalties:
        size = size_of(
            Problem(problem.penalties[:1], problem.penalties[1:], 1.0, 1.0, 1.0, lambda: None)
        )
    size["variables"] += messages
    size["constraints"] += parts
    if problem.kind == "hard":
        size["constraints"] += problem.structure.n_examples
    if problem.kind == "crf":
        size["variables"] += parts
        size["constraints"] += 2 * parts + messages
        size["exponential_cones"] = size.get("exponential_cones", 0) + parts
    return size | {"digits_in_the_number_of_outputs": int(log_outputs / math.log(10) + 1e-9) + 1}
