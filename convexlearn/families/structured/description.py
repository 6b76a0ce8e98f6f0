"""The route that a structured problem would take first, in words."""

import math

from convexlearn.compiler.description import Route
from convexlearn.compiler.task import Task
from convexlearn.families.structured.preferences import all_routes, obstacle, routes_for
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.families.structured.solvers.compact import Compact
from convexlearn.problem.terms import Problem
from convexlearn.rewrite.lowering import size_of
from convexlearn.spec.spec import blaming


def structured_route(task: Task, problem: StructuredProblem) -> Route:
    options, structure, size = task.spec.solve, problem.structure, None
    with blaming(task.spec, "solve", "solver"):
        routes = routes_for(problem, options)
    first, steps = routes[0], []
    factored = problem.gram is not None and not first.takes_kernel(problem)
    if problem.gram is not None:
        steps.append(
            "Write the weights as a combination of the rows, W = Φ′A, so that only K = ΦΦ′ is "
            "needed."
        )
        steps += ["Factorise K = LL′ to rounding, and solve for V = L′A."] * factored
    if structure.has_program:
        parts, messages, log_outputs = structure.size()
        size = _size(problem, parts, messages, log_outputs)
        written, compact = "margin constraints", "inequalities"
        if problem.kind == "crf":
            written, compact = "terms of the sums", "exponential cones"
        steps.append(
            f"Messages turn the {_count(log_outputs)} {written}, one for each output, into "
            f"{parts:,} {compact} on {messages:,} more variables."
            + " This route does not write them out."
            * (not isinstance(first, Compact))
        )
    steps += [f"Inference is by {structure.method}.", *first.steps(problem)]
    steps += [structure.caveat] if structure.caveat else []
    names = [route.name for route in routes]
    others = {
        name: obstacle(route, problem, options.form)
        or ("it is kept in reserve" if name in names else "it is expected to be slower")
        for name, route in all_routes(options.form).items()
        if name != first.name
    }
    reason = first.merit if options.solver.lower() in ("auto", "native") else "the spec names it"
    return Route(steps, size, first.name, "kernel" if factored else first.forms[0], reason, others)


def _count(log: float) -> str:
    exponent = log / math.log(10)
    return (
        f"{round(math.exp(log)):,}"
        if exponent < 9
        else f"{10 ** (exponent % 1):.1f}e{int(exponent)}"
    )


def _size(
    problem: StructuredProblem, parts: int, messages: int, log_outputs: float
) -> dict[str, int]:
    """Before the parts that can never be used are left out."""
    size = {"variables": problem.width, "constraints": 0}
    if problem.penalties:
        size = size_of(
            Problem(problem.penalties[:1], problem.penalties[1:], 1.0, 1.0, 1.0, lambda: None)
        )
    size["variables"] += messages + parts * (problem.kind == "crf")
    extra = {"crf": 2 * parts + messages, "hard": problem.structure.n_examples}.get(problem.kind, 0)
    size["constraints"] += parts + extra
    if problem.kind == "crf":
        size["exponential_cones"] = size.get("exponential_cones", 0) + parts
    return size | {"digits_in_the_number_of_outputs": int(log_outputs / math.log(10) + 1e-9) + 1}
