"""Recomputing a saved model's certificate from its coefficients, its duals and the data."""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.gap import certify
from convexlearn.errors import DataError, UnboundedError, listing
from convexlearn.fit.completion import recertify
from convexlearn.fit.separation import is_attained
from convexlearn.fit.task import Task
from convexlearn.model.record import Record
from convexlearn.model.result import Status, Verdict
from convexlearn.problem.completion import Completion
from convexlearn.problem.terms import Problem, Solution
from convexlearn.solvers.budget import Budget


def duals_by_origin(problem: Problem, duals: list[Array]) -> dict[str, Array]:
    """One vector for each key of the spec, so that the cut into row blocks is not kept."""
    parts: dict[str, list[Array]] = {}
    for term, alpha in zip(problem.terms, duals, strict=True):
        parts.setdefault(term.origin, []).append(alpha)
    return {origin: np.concatenate(its_parts) for origin, its_parts in parts.items()}


def _duals_by_term(problem: Problem, saved: dict[str, Array]) -> list[Array]:
    """Zero where the saved duals do not fit. Any guess gives a valid bound, only a weaker one."""
    duals = problem.zero_solution().duals
    for origin, alpha in saved.items():
        its_terms = [j for j, term in enumerate(problem.terms) if term.origin == origin]
        ends = np.cumsum([len(duals[j]) for j in its_terms])
        if its_terms and ends[-1] == len(alpha):
            for j, part in zip(its_terms, np.split(alpha, ends[:-1]), strict=True):
                duals[j] = part
    return duals


def verify_model(model: Record, task: Task) -> Verdict:
    _check_same_shape(model, task)
    posed, tolerance = task.posed, task.spec.solve.tolerance
    with np.errstate(all="ignore"):
        if isinstance(posed, Completion):
            problem, found = posed.scalar, recertify(model, task, posed).certificate
        else:
            problem, w = posed, task.coordinates.from_user(model.dense_coef(), model.intercept)
            found = certify(problem, Solution(w, _duals_by_term(problem, model.duals)), tolerance)
        try:
            duals = found.solution.duals
            proved = found.proves(tolerance) and is_attained(task, duals, Budget(), problem)
        except UnboundedError:
            proved = False
    status: Status = "optimal" if proved else "inaccurate"
    return Verdict(
        status, found.objective, found.lower_bound, found.gap, found.violation, tolerance
    )


def _check_same_shape(model: Record, task: Task) -> None:
    ours, theirs = model.features.names, task.features.names
    if ours != theirs:
        difference = f"it has the features {listing(ours)}, and they give {listing(theirs)}"
    elif model.head != task.head:
        difference = "the classes differ" if model.head.classes else "the outputs differ"
    elif np.any(model.intercept) and not task.spec.intercept:
        difference = "it has an intercept, and the spec has none"
    else:
        return
    raise DataError(
        f"The model does not belong to this spec and its data: {difference}. "
        "Give the spec and the data that it was fitted with."
    )
