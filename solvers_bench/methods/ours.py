"""convexlearn: `auto`, and each route by name.

It runs once, at the target tolerance, and counts only if it certifies its answer.
"""

from functools import partial
from typing import Any

import numpy as np

from solvers_bench.methods.base import Fit, Group, Library, Method, UnableError, coefficient_by_row
from solvers_bench.problems.tasks import Task

_LIBRARY = Library("convexlearn", ("convexlearn.public", "scipy.linalg", "scipy.sparse"), True)


def _solve(solver: str, task: Task) -> Fit:
    import convexlearn as cl

    try:
        return _fit(task, {"solver": solver, "tolerance": task.tolerance})
    except cl.SpecError as error:
        if solver == "auto":
            raise
        raise UnableError(str(error)) from error


def _fit(task: Task, options: dict[str, Any]) -> Fit:
    import convexlearn as cl

    if task.kind == "files":
        from convexlearn.spec.spec import read_spec

        settings = [f"solve.{key}={value}" for key, value in options.items()]
        result = cl.solve(read_spec(task.spec["file"], settings)).result
        return Fit(None, None, result.status, route=result.solver, objective=result.objective)
    spec = task.spec | {"solve": options}
    if task.path:
        path = cl.solve_path(spec, task.X, task.y, weight=task.weight, strengths=list(task.path))
        claim = ", ".join(sorted({result.status for result in path.results}))
        return Fit(path.coefs, path.intercepts, claim, route=path.results[-1].solver)
    predict = None
    if task.kind == "sequence":
        X, ends = task.X
        groups = np.repeat(np.arange(len(ends) - 1), np.diff(ends))
        model = cl.solve(spec, X, task.y, groups=groups)
        coef: Any = model.coef, *(model.structure_weights or {}).values()
    else:
        model = cl.solve(spec, task.X, task.y, weight=task.weight)
        if task.kind == "kernel":
            coef = coefficient_by_row(task, model.support, model.dual_coef)
            predict = model.predict
        else:
            coef = model.factors if task.kind == "matrix" else model.coef
    intercept = model.thresholds if task.loss == "ordinal" else model.intercept
    return Fit(coef, intercept, model.result.status, predict, model.result.solver)


def route(solver: str, group: Group = "routes") -> Method:
    """Return the method that solves with convexlearn by the solver of this name."""
    call = partial(_solve, solver)
    return Method(solver, call, _LIBRARY, group=group, required_claim="optimal")


AUTO = route("auto", "auto")


def routes() -> list[Method]:
    """Return every solver in the registry, native ones first. Those that refuse are `unable`."""
    from convexlearn.solvers.registry import CONIC, SOLVERS, SPECIALISED

    return [*map(route, sorted(dict.fromkeys([*SOLVERS, *SPECIALISED]), key=CONIC.__contains__))]


def _lower(task: Task) -> None:
    import convexlearn as cl

    cl.compile(task.spec, task.X, task.y).conic_program()


LOWERING = Method("convexlearn", _lower, _LIBRARY, group="auto")
