"""Fitting written-out coefficients, in the primal or the kernel form, at one strength or many."""

from dataclasses import replace
from typing import NamedTuple

from convexlearn.certificate.gap import Certificate
from convexlearn.certificate.residuals import NOTE
from convexlearn.compiler.outcome import Outcome, duals_by_origin
from convexlearn.compiler.task import Task
from convexlearn.errors import listing
from convexlearn.families.kernel.formulation import with_spec_penalties
from convexlearn.families.kernel.linear_form import (
    LinearKernel,
    linear_kernel,
    solve_through_kernel,
)
from convexlearn.families.kernel.problem import KernelSolution
from convexlearn.families.linear.diagnosis.identification import unidentified
from convexlearn.families.linear.solving import has_minimiser, plan_for, run_routes, search_for
from convexlearn.families.linear.strengths import with_penalties
from convexlearn.features.coordinates import Coordinates
from convexlearn.problem.custom import WITNESS, has_custom, has_negative, witness_of
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.solvers.attempts import prepare
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.base import ConicSolver
from convexlearn.solvers.planner import Plan
from convexlearn.solvers.search import Finder


class LinearState(NamedTuple):
    solution: Solution
    coordinates: Coordinates
    in_kernel_form: KernelSolution | None = None
    # Where it may be optimal as it stands, what found it.
    finder: Finder | None = None
    # The route that was running when a checkpoint was written. Those before it have given up.
    solver: str = ""

    def seen_in(self, coordinates: Coordinates) -> Solution:
        if coordinates is self.coordinates:
            return self.solution
        w = coordinates.from_user(*self.coordinates.to_user(self.solution.w))
        return Solution(w, self.solution.duals)


class LinearFit:
    """Takes tasks that differ from the first in a positive strength alone. The form, the plan, the
    rewrites and whether a minimiser exists are settled once."""

    def __init__(self, task: Task, warm: bool) -> None:
        self._first, self._warm, self._form = task.spec, warm, linear_kernel(task, warm)
        self._plan: Plan | None = None
        self._prepared: tuple[Problem, Rewritten] | None = None
        self._attained = False

    def outcome(self, task: Task, budget: Budget, start: LinearState | None) -> Outcome:
        begin, in_kernel_form = start and start.seen_in(task.coordinates), None
        search = search_for(task, task.spec.solve.tolerance, budget, begin, self._prepare)
        if start and begin and start.finder:
            search.adopt(begin, start.finder)
        if (form := self._form_for(task)) is not None and not search.proved:
            earlier = start.in_kernel_form if start else None
            in_kernel_form = solve_through_kernel(task, form, search, earlier)
        if search.proved or (form is not None and (form.is_required or budget.spent)):
            self._attained = self._attained or has_minimiser(task, search.conclude(), budget)
        else:
            self._plan = self._plan or self._planned(task)
            routes = sorted(self._plan.routes, key=lambda r: not start or r.name != start.solver)
            planned = replace(self._plan, routes=routes)
            self._attained = run_routes(task, search, self._attained, planned)
        if start and begin and start.solver and not search.proved:
            # Stopped again, a solver may not be back where it was.
            search.adopt(begin, Finder(start.solver, 0, "primal"))
        best, attained, is_custom = search.conclude(), self._attained, has_custom(task.problem)
        # A term that can be negative may outweigh the others at one strength and not at another.
        self._attained = attained and not (is_custom and has_negative(task.problem))
        duals = duals_by_origin(task.problem, best.solution.duals)
        if (witness := witness_of(best.solution)) is not None:
            duals[WITNESS] = witness
        return Outcome(
            best,
            attained,
            *task.coordinates.to_user(best.solution.w),
            duals,
            search.finder,
            search.certify_seconds,
            doubts=unresolved_warnings(task, best),
            notes=[NOTE] * is_custom,
            state=LinearState(best.solution, task.coordinates, in_kernel_form),
        )

    def _planned(self, task: Task) -> Plan:
        found = plan_for(task, self._warm)
        routes = [s.remembering() if isinstance(s, ConicSolver) else s for s in found.routes]
        return replace(found, routes=routes) if self._warm else found

    def _form_for(self, task: Task) -> LinearKernel | None:
        if self._form is None or task.spec is self._first:
            return self._form
        return replace(self._form, problem=with_spec_penalties(self._form.problem, task.spec))

    def _prepare(self, problem: Problem) -> Rewritten:
        if self._prepared is None or self._prepared[0].blocks is not problem.blocks:
            self._prepared = problem, prepare(problem)
            return self._prepared[1]
        earlier, rewritten = self._prepared
        if rewritten.problem is earlier:
            return Rewritten(problem)
        pairs = zip(rewritten.problem.penalties, problem.penalties, strict=True)
        penalties = tuple(replace(old, function=new.function) for old, new in pairs)
        return replace(rewritten, problem=with_penalties(rewritten.problem, penalties))


def with_identification(task: Task, outcome: Outcome) -> Outcome:
    """With a warning, if the solution of a linear problem is proved and not unique."""
    proved = outcome.attained and outcome.certificate.proves(task.spec.solve.tolerance)
    if task.parts is not None and task.spec.structure is None:
        task = replace(task, posed=task.posed.problem)  # type: ignore[union-attr]
    if not proved or not isinstance(task.posed, Problem):
        return outcome
    return replace(outcome, caveats=_identification_warnings(task, outcome.certificate))


def unresolved_warnings(task: Task, best: Certificate) -> list[str]:
    """Return a warning that names the columns whose near dependence rules out a proof, if any."""
    if best.unresolved is None:
        return []
    return [
        f"The columns {listing(task.names_of(best.unresolved))} so nearly depend on each other "
        "that rounding could hide a better fit. Remove one, add an `l2` regularizer, or if they "
        "are powers of one column, give that column with `expand: polynomial`."
    ]


def _identification_warnings(task: Task, best: Certificate) -> list[str]:
    # Cells that nobody observed are what a completion is for.
    if task.head.kind == "matrix" or not len(columns := unidentified(task.problem, best.solution)):
        return []
    rows = "some task's rows" if task.head.kind == "tasks" else "these rows"
    return [
        f"The coefficients of {listing(task.names_of(columns))} are not identified: they are "
        f"constant or depend on each other in {rows}, so the solution is not unique. Remove "
        "redundant columns, or add an `l2` regularizer."
    ]
