"""The planner: which routes to try, in which order, and why the others were passed over.

`solve` runs the plan and `explain` prints it, so the two cannot disagree.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

from convexlearn.errors import SpecError, suggest
from convexlearn.problem.terms import Problem, Solution
from convexlearn.solvers.base import Adapter, LazyRoutes, PointT, ProblemSolver, ProblemT, Solver
from convexlearn.solvers.registry import SOLVER_PLUGINS, SOLVERS, SPECIALISED, plugged
from convexlearn.spec.spec import Spec, error_in


class Plannable(ABC, Generic[ProblemT, PointT]):
    """A problem, with what the planner needs to know of the routes to it."""

    spec: Spec
    problem: ProblemT

    @abstractmethod
    def solvers(self) -> list[Solver[ProblemT, PointT]]:
        """Return the family's own solvers that a spec may name."""

    @abstractmethod
    def route_through(self, solver: ProblemSolver) -> Solver[ProblemT, PointT]:
        """Return an `Adapter` for a solver of the explicit form, or else `Unavailable`."""

    def preferred_routes(self, is_on_path: bool) -> Sequence[Solver[ProblemT, PointT]]:
        """Return the routes that `solver: auto` tries, in order. All must be able to take it.

        On a path most solves have a point to start from, and what a route sets up serves them all.
        """
        return [solver for solver in self.solvers() if self.why_unsupported(solver) is None]

    def why_unsupported(self, solver: Solver[ProblemT, PointT]) -> str | None:
        """Return why a route cannot take this problem, or None if it can."""
        return solver.why_unsupported(self.problem)


@dataclass(frozen=True)
class Plan(Generic[ProblemT, PointT]):
    """The first route is taken, and the next only if the certificate is not yet met."""

    routes: Sequence[Solver[ProblemT, PointT]]
    # Whether the spec names the solver, or leaves the choice to us.
    is_named: bool


def plan(task: Plannable[ProblemT, PointT], is_on_path: bool = False) -> Plan[ProblemT, PointT]:
    """Return the routes that the spec's `solve` section calls for, or refuse with the reason."""
    name = task.spec.solve.named_solver
    if name is None:
        return Plan(automatic_routes(task, is_on_path), is_named=False)
    solver = _route_named(task, name)
    if (reason := _why_refused(task, solver)) is not None:
        raise _refusal(task, f"{solver.name} cannot solve this problem: {reason}.")
    able = solver.in_form(task.spec.solve.form)
    assert able is not None
    return Plan([able], is_named=True)


def automatic_routes(
    task: Plannable[ProblemT, PointT], is_on_path: bool = False
) -> Sequence[Solver[ProblemT, PointT]]:
    """Return the preferred routes that `solve.form`, and any `solver: native`, allow."""
    options = task.spec.solve
    preferred = task.preferred_routes(is_on_path)
    first = next(_allowed(task.spec, preferred), None)
    if first is not None:
        return LazyRoutes(first, partial(_allowed_reserves, task.spec, preferred))
    kind = "native solver" if options.is_native_only else "solver"
    if any(solver.is_native or not options.is_native_only for solver in preferred):
        message = f"No {kind} takes this problem in its {options.form} form. Use `form: auto`."
        raise error_in(task.spec, message, "solve", "form")
    # The most general solver of each kind says best what stands in the way.
    most_general = "augmented_lagrangian" if options.is_native_only else "clarabel"
    solver = task.route_through(SOLVERS[most_general])
    cause = _why_refused(task, solver) or "none is expected to finish"
    raise _refusal(task, f"No {kind} can solve this problem: {cause}.")


def _allowed(
    spec: Spec, routes: Sequence[Solver[ProblemT, PointT]]
) -> Iterator[Solver[ProblemT, PointT]]:
    """Yield the routes that the spec allows, each set to solve the form that it asks for."""
    for solver in routes:
        if spec.solve.is_native_only and not solver.is_native:
            continue
        if (able := solver.in_form(spec.solve.form)) is not None:
            yield able


def _allowed_reserves(
    spec: Spec, routes: Sequence[Solver[ProblemT, PointT]]
) -> list[Solver[ProblemT, PointT]]:
    return list(_allowed(spec, routes))[1:]


def inner_routes(
    adapter: Adapter[Any, Any], explicit: Plannable[Problem, Solution]
) -> Sequence[Solver[Problem, Solution]]:
    """Return the routes for the explicit form that an adapter has written out."""
    return automatic_routes(explicit) if adapter.inner is None else [adapter.inner]


def catalogue(task: Plannable[ProblemT, PointT]) -> dict[str, Solver[ProblemT, PointT]]:
    """Return every built-in route to this problem, by the name that a spec gives it."""
    of_family = {solver.name: solver for solver in task.solvers()}
    general = {
        name: task.route_through(each) for name, each in SOLVERS.items() if name not in of_family
    }
    return of_family | general


def passed_over(
    task: Plannable[ProblemT, PointT], chosen: Plan[ProblemT, PointT], first: str
) -> dict[str, str]:
    """Return, for every solver but the `first`, why it is not the one that runs first."""
    in_reserve = {solver.name for solver in chosen.routes}
    reasons = {}
    for name, solver in catalogue(task).items():
        if name != first:
            unneeded = "it is kept in reserve" if name in in_reserve else solver.drawback
            reasons[name] = _why_refused(task, solver) or unneeded
    return reasons


def _route_named(task: Plannable[ProblemT, PointT], name: str) -> Solver[ProblemT, PointT]:
    of_family = {solver.name: solver for solver in task.solvers()}
    if name in of_family:
        return of_family[name]
    if name in SOLVERS:
        return task.route_through(SOLVERS[name])
    if name in SPECIALISED:
        raise _refusal(task, f"{name} is for {SPECIALISED[name]}.")
    written = task.spec.solve.solver
    if name.startswith("cvxpy:"):
        from convexlearn.solvers.conic.bridge import Bridge

        return task.route_through(Bridge(written.partition(":")[2]))
    if plugin := plugged(name):
        return task.route_through(plugin)
    valid = [
        "auto",
        "native",
        *of_family,
        *SOLVER_PLUGINS.names(),
        *SOLVERS,
        *SPECIALISED,
        "cvxpy:NAME",
    ]
    message = f"Unknown solver {written!r}. {suggest(written, list(dict.fromkeys(valid)))}"
    raise error_in(task.spec, message, "solve", "solver")


def _why_refused(task: Plannable[ProblemT, PointT], solver: Solver[ProblemT, PointT]) -> str | None:
    """Return why the spec could not name this route, or None if it could."""
    options = task.spec.solve
    if (reason := task.why_unsupported(solver)) is not None:
        return reason
    if options.time_limit is not None and not solver.honours_time_limit:
        return "there is no known way to give it the `time_limit`"
    if solver.in_form(options.form) is None:
        return f"it has no {options.form} form"
    return None


def _refusal(task: Plannable[Any, Any], message: str) -> SpecError:
    """Return an error that goes on to name the solvers which the planner would accept."""
    able = [name for name, each in catalogue(task).items() if _why_refused(task, each) is None]
    if able:
        remedy = f"These can: {', '.join(able)}. Or leave it to `auto`."
    else:
        remedy = "Use `form: auto`, or other terms, such as the regularizer `l2`."
    if task.spec.solve.on_dask:
        remedy += " More solvers run under `engine: memory`."
    return error_in(task.spec, f"{message} {remedy}", "solve", "solver")
