"""The route that a task would take first, in words."""

import numpy as np

from convexlearn.compiler.description import Route
from convexlearn.compiler.family import Bespoke
from convexlearn.compiler.forms import obstacle_to_representer
from convexlearn.compiler.task import Task
from convexlearn.families.boosting import greedy
from convexlearn.families.boosting.family import as_kernel, method_for
from convexlearn.families.boosting.problem import Boosting
from convexlearn.families.completion import solvers as low_rank
from convexlearn.families.completion.problem import LOW_RANK, Completion
from convexlearn.families.kernel.factored import required_factors
from convexlearn.families.kernel.linear_form import linear_kernel
from convexlearn.families.kernel.preferences import selects_by_levels
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.families.kernel.search import routes_for
from convexlearn.families.kernel.solvers import levels
from convexlearn.families.linear.solving import plan_for
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.features.contrasts import Contrasts
from convexlearn.memory import shortage
from convexlearn.problem.terms import Problem
from convexlearn.rewrite.lowering import size_of
from convexlearn.solvers.attempts import first_attempt, prepare
from convexlearn.solvers.planner import passed_over
from convexlearn.solvers.registry import (
    COLUMN_GENERATION,
    GREEDY,
    KERNEL_SOLVERS,
    LEVEL_METHOD,
    SOLVERS,
)

_REPRESENTER = (
    "Write the weights as a combination of the rows, W = Φ′A, so that only K = ΦΦ′ is needed."
)
# Counting the cones describes the loss, which takes this much for each of its entries.
_BYTES_TO_COUNT = 400.0
_DUAL = "Take the Fenchel dual, the greatest −L*(α) − α′Kα/2β, and recover A = −α/β."


def first_route(task: Task) -> Route:
    posed, asked = task.posed, task.spec.solve.form
    if isinstance(posed, Bespoke):
        route = posed.route(task)
    elif isinstance(posed, Completion):
        route = _on_factors(posed)
    elif isinstance(posed, StructuredProblem):
        from convexlearn.families.structured.description import structured_route

        route = structured_route(task, posed)
    elif isinstance(posed, Boosting):
        route = _boosting(task, posed)
    elif isinstance(posed, KernelProblem):
        route = _kernel(task, posed)
    elif (form := linear_kernel(task)) is not None:
        route = _kernel(task, form.problem)._replace(size=_size(posed))
    else:
        route = _linear(task)
        obstacle = obstacle_to_representer(task.spec)
        why = (
            f"there is no kernel form, as {obstacle[0]}"
            if obstacle
            else "the kernel form pays only with more features than rows"
        )
        route.passed_over.update(dict.fromkeys(KERNEL_SOLVERS, why))
    return route if asked == "auto" else route._replace(form=asked)


def _size(problem: Problem, more_variables: int = 0) -> dict[str, int] | None:
    if problem.needs is None or shortage(_BYTES_TO_COUNT * problem.n_rows):
        return None
    size = size_of(problem)
    return size | {"variables": size["variables"] + more_variables}


def _linear(task: Task) -> Route:
    problem, chosen = task.problem, plan_for(task)
    prepared, first = first_attempt(prepare(problem)), chosen.routes[0]
    conditioning = "Centre and scale the columns" if task.spec.intercept else "Scale the columns"
    steps = [f"{conditioning} for numerical health; the answer is in the original units."]
    if isinstance(problem.per_output, Contrasts):
        steps.append("Measure each class's score from that of the row's own class.")
    steps += prepared.steps + first.rewrite(prepared.problem).steps
    others = passed_over(problem, chosen)
    return Route(steps, _size(problem), first.name, first.forms[0], chosen.reason, others)


def _kernel(task: Task, problem: KernelProblem) -> Route:
    single = problem if problem.selection is None else problem.mixed(np.ones(len(problem.grams)))
    first, size = (
        routes_for(task, single)[0],
        _size(problem.skeleton.problem, int(np.prod(problem.skeleton.shape))),
    )
    others = {
        name: s.obstacle(single) or "another route comes first"
        for name, s in KERNEL_SOLVERS.items()
    }
    unfactored = dict.fromkeys(SOLVERS, "it would need a factor of the kernel")
    if problem.selection is not None and selects_by_levels(problem, task.spec.solve):
        steps = [
            _REPRESENTER,
            "Fit at fixed weights μ, and bound the joint problem by each fit's dual.",
        ]
        return Route(steps, size, LEVEL_METHOD, "kernel", levels.MERIT, unfactored)
    if first is not None and problem.selection is None:
        del others[first.name]
        steps = [_REPRESENTER, *[_DUAL] * (first.form == "dual")]
        return Route(steps, size, first.name, first.form, first.merit, others | unfactored)
    linear = required_factors(task, problem).task
    route, rank = _linear(linear), len(linear.features.names)
    steps = [
        _REPRESENTER,
        f"Factorise K = LL′ to rounding, with {rank:,} columns, and solve for V = L′A.",
    ]
    steps += ["Eliminate μ, which leaves a norm of each kernel's weights."] * (
        problem.selection is not None
    )
    return route._replace(
        rewrites=steps + route.rewrites, form="kernel", passed_over=others | route.passed_over
    )


def _boosting(task: Task, problem: Boosting) -> Route:
    method, name = method_for(task, problem), task.spec.solve.solver.lower()
    if method == "kernel":
        route = _kernel(task, as_kernel(task, problem))
        step = f"Sum the products of all {problem.learner.count:,} stumps into one kernel."
        return route._replace(rewrites=[step, *route.rewrites])
    learner, k = problem.learner, problem.skeleton.shape[1]
    supply = f"the {learner.count:,} stumps" if learner.is_exact else "the weak learner"
    steps = [f"Take features from {supply} as their edges call for them."]
    size = _size(problem.skeleton.problem, k * (problem.written.shape[1] + learner.count))
    others = dict.fromkeys(SOLVERS, "it would need every feature written out")
    if method == GREEDY:
        return Route(
            steps,
            size,
            GREEDY,
            "primal",
            greedy.MERIT,
            dict.fromkeys([COLUMN_GENERATION], "another route comes first"),
        )
    solver = COLUMN_GENERATION if name in ("auto", "native") else name
    others.pop(solver, None)
    steps.append("Refit all the columns found so far after each round.")
    return Route(
        steps, size, solver, "primal", "few of the features are needed at the optimum", others
    )


def _on_factors(problem: Completion) -> Route:
    side = sum(problem.shape)
    entries = side * (side + 1) // 2
    if size := _size(problem.scalar, entries):
        size["constraints"] += entries
        size |= {"semidefinite_cones": 1, "rows_in_the_largest_matrix": side}
    steps = ["Write W as UV′, and its trace norm as the least (‖U‖² + ‖V‖²)/2."]
    others = dict.fromkeys(SOLVERS, "it would hold every cell of the matrix")
    return Route(steps, size, LOW_RANK, "primal", low_rank.MERIT, others)
