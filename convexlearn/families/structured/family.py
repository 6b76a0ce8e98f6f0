"""Solving and verifying a model with a structured loss."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.outcome import Outcome, duals_by_origin, duals_by_term
from convexlearn.compiler.task import Task
from convexlearn.errors import DataError, UnboundedError
from convexlearn.families.structured.certificate import certify_structured
from convexlearn.families.structured.diagnosis import (
    check_constraints,
    check_margins,
    has_minimiser,
)
from convexlearn.families.structured.formulation import LineCoordinates
from convexlearn.families.structured.preferences import routes_for
from convexlearn.families.structured.problem import StructuredProblem, StructuredSolution
from convexlearn.families.structured.search import StructuredSearch
from convexlearn.families.structured.solvers.base import StructuredSolver
from convexlearn.families.structured.structures.base import Outputs
from convexlearn.families.structured.structures.custom import Custom
from convexlearn.families.structured.summed import SummedProblem
from convexlearn.features.gram import singular_values
from convexlearn.model.machine import Machine
from convexlearn.model.record import Record, Structured
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import blaming

# The keys under which a model keeps the outputs of its dual point.
_OUTPUTS = [f"loss/{field}" for field in Outputs._fields]


class StructuredState(NamedTuple):
    """With what holds at every positive strength."""

    solution: StructuredSolution
    routes: list[StructuredSolver]
    attained: bool


def solve_structured(
    task: Task, problem: StructuredProblem, budget: Budget, start: StructuredState | None
) -> Outcome:
    with blaming(task.spec, "solve", "solver"):
        routes = start.routes if start else routes_for(problem, task.spec.solve)
    outcome = solve_by(routes, task, problem, budget, start)
    structure, outputs, found = (
        problem.structure,
        outcome.state.solution.outputs,
        outcome.structured,
    )
    if isinstance(structure, Custom) and outputs is not None and found is not None:
        seen = [structure.seen[part].output for part in outputs.parts.tolist()]
        found = Structured(found.layout, found.shared, seen)
    notes = [structure.caveat] if structure.caveat and structure.is_exact else []
    return replace(outcome, notes=notes, structured=found)


def solve_by(
    routes: list[StructuredSolver],
    task: Task,
    problem: SummedProblem,
    budget: Budget,
    start: StructuredState | None,
) -> Outcome:
    search = StructuredSearch(task.spec, problem, task.spec.solve.tolerance, budget)
    with parallel.team():
        if start is None:
            check_constraints(task, problem, budget)
        attained = (start is not None and start.attained) or has_minimiser(task, problem, budget)
        for route in routes:
            search.run(route.warmed(start.solution) if start and route is routes[0] else route)
            if search.over:
                break
            if route is routes[0] and problem.kind == "hard":
                assert isinstance(problem, StructuredProblem)
                check_margins(task, problem, budget)
        solution, certificate, image = search.conclude()
    coordinates = task.coordinates
    assert isinstance(coordinates, LineCoordinates)
    (coef, intercept), machine, KA = coordinates.to_user(solution.w), None, None
    if task.kernel is not None:
        A, KA = (each[: problem.n_coupled].reshape(-1, problem.k) for each in (solution.w, image))
        A = A if task.kept_space is None else task.kept_space @ (task.kept_space.T @ A)
        support, points = np.flatnonzero(A.any(axis=1)), task.samples["train"].inputs.matrix
        machine = Machine.of(task.kernel, points, support, None, singular_values(A, KA))
        coef = A[support, 0] if coordinates.is_single else A[support]
    return Outcome(
        certificate,
        attained,
        coef,
        intercept,
        _saved(problem, solution),
        search.finder,
        search.certify_seconds,
        products=KA,
        machine=machine,
        structured=Structured(task.layout, coordinates.shared(solution.w), None)
        if task.layout
        else None,
        has_bound=problem.is_exact,
        state=StructuredState(solution, routes, attained),
    )


def _saved(problem: SummedProblem, solution: StructuredSolution) -> dict[str, Array]:
    saved: dict[str, Any] = {}
    if solution.duals is not None:
        saved = duals_by_origin(
            problem.on_cut(solution.w, 0.0, 1.0), [np.zeros(0), *solution.duals]
        )
    if solution.outputs is not None:
        saved |= dict(zip(_OUTPUTS, solution.outputs, strict=True)) | {"loss": solution.masses}
    return {key: np.asarray(values, float) for key, values in saved.items()}


def _outputs(model: Record, problem: StructuredProblem) -> Outputs | None:
    """Those that the model keeps, if they have the right shape."""
    if not all(key in model.duals for key in ("loss", *_OUTPUTS)):
        return None
    *numbers, shares = (model.duals[key] for key in _OUTPUTS)
    examples, ends, parts = (
        np.clip(np.nan_to_num(each), -1, 2**53).astype(np.intp) for each in numbers
    )
    if {len(examples), len(ends) - 1} != {len(model.duals["loss"])} or (np.diff(ends) < 0).any():
        return None
    if ends[0] != 0 or {ends[-1], len(parts)} != {len(shares)}:
        return None
    structure, seen = problem.structure, model.structured and model.structured.seen
    if isinstance(structure, Custom):
        if (
            not seen
            or len(seen) != len(examples)
            or not np.isin(examples, structure.truth.examples).all()
        ):
            return None
        parts = np.array(list(map(structure.number, examples.tolist(), seen)))
    return Outputs(examples, ends, parts, shares)


def recertify_structured(
    model: Record, task: Task, problem: StructuredProblem
) -> tuple[Certificate, bool, Array]:
    """Also whether a minimiser is known to exist, and the products that were certified."""
    w = weights_of(model, task, problem)
    found, attained, image = recertify_at(w, _outputs(model, problem), model, task, problem)
    if model.machine:
        return found, attained, image[: problem.n_coupled]
    return found, attained, task.samples["train"].inputs.matrix @ model.dense_coef()


def weights_of(model: Record, task: Task, problem: SummedProblem) -> Array:
    """The model's w. Raises if it is no model of this problem."""
    coordinates, coef = task.coordinates, model.dense_coef()
    assert isinstance(coordinates, LineCoordinates)
    shared = model.structured.shared if model.structured else np.zeros(0)
    rows: Any = task.samples["train"].inputs.matrix if model.machine else None
    named = (
        [
            each and list(each.named(shared))
            for each in (task.layout, model.structured and model.structured.layout)
        ]
        if len(shared) == coordinates.n_shared
        else [0, 1]
    )
    if named[0] != named[1] or (
        model.machine and not np.isin(model.machine.support.rows, rows.rows).all()
    ):
        raise DataError(
            "The model does not belong to this spec and its data: its pairs, rules or support "
            "vectors are not theirs. Give the spec and the data that it was fitted with."
        )
    if model.machine is not None:
        coef = np.zeros((len(rows), problem.k))
        coef[np.searchsorted(rows.rows, model.machine.support.rows)] = model.dense_coef().reshape(
            -1, problem.k
        )
    return coordinates.joined(coef, model.intercept, shared)


def recertify_at(
    w: Array, outputs: Outputs | None, model: Record, task: Task, problem: SummedProblem
) -> tuple[Certificate, bool, Array]:
    """Also whether a minimiser is known to exist, and the image."""
    duals = duals_by_term(problem.on_cut(w, 0.0, 1.0), model.duals)[1:]
    solution = StructuredSolution(w, outputs, model.duals.get("loss"), duals)
    with parallel.team():
        _, found, image = certify_structured(problem, solution, task.spec.solve.tolerance)
        try:
            attained = problem.is_exact and has_minimiser(task, problem, Budget())
        except UnboundedError:
            attained = False
    return found, attained, image
