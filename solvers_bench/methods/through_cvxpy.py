"""CVXPY with each open solver. Building the model is part of its time."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from solvers_bench.methods import ours
from solvers_bench.methods.base import (
    UNLIMITED,
    Fit,
    Library,
    Method,
    UnableError,
    fit_of_strengths,
    is_linear,
    tolerance_grid,
)
from solvers_bench.problems.tasks import Task

_LIBRARY = Library("cvxpy", ("cvxpy", "solvers_bench.methods.cvxpy_models"))
_TOLERANCES = tolerance_grid(0, 10)
# An interior-point method spends most of its time on the first digits, so its sweep starts here.
_THREE_DIGITS = 6
_KINKED = ("absolute", "quantile", "hinge")


def _solve(
    solver: str,
    tolerances: list[str],
    threads: str | None,
    options: dict[str, Any],
    task: Task,
    dual: bool = False,
) -> Fit:
    import cvxpy as cp

    from solvers_bench.methods.cvxpy_models import build, build_dual

    options = options | dict.fromkeys(tolerances, task.tolerance)
    if threads:
        options[threads] = task.threads
    spec = task.spec
    if task.weight is not None:
        spec = spec | {"loss": spec["loss"] | {"weight": task.weight}}
    strength = cp.Parameter(nonneg=True)
    if task.path:
        spec = spec | {"regularizer": [spec["regularizer"][0] | {"strength": strength}]}
    problem, coef, intercept = (build_dual if dual else build)(spec, task.X, task.y)
    coefs = []
    intercepts = []
    claims = set()
    for strength.value in task.strengths:
        try:
            problem.solve(solver=solver, canon_backend="SCIPY", **options)
        except cp.SolverError as error:
            if "cannot solve" in str(error) or "not installed" in str(error):
                raise UnableError(str(error)) from error
            raise
        if coef.value is None:
            raise RuntimeError(f"no coefficients; the status is {problem.status}")
        coefs.append(np.array(coef.value))
        intercepts.append(np.array(intercept.value))
        claims.add(problem.status)
    return fit_of_strengths(task, coefs, intercepts, ", ".join(sorted(claims)))


def _has_model(task: Task) -> bool:
    return task.kind in ("linear", "frame") or (task.kind == "kernel" and task.loss in _KINKED)


def _has_dual(task: Task) -> bool:
    return is_linear(task, _KINKED, ("none", "l1", "l2"))


def _through(
    name: str, start: int, tolerances: list[str], threads: str | None = None, **options: Any
) -> Method:
    """Return the method that calls a solver through CVXPY.

    `tolerances` and `threads` are the solver's own names for those options.
    """
    call = partial(_solve, name.partition("-")[0].upper(), tolerances, threads, options)
    return Method(
        f"cvxpy-{name}", call, _LIBRARY, _has_model, _TOLERANCES, "one_hot", "cvxpy", start
    )


_FEASIBILITY = ["primal_feasibility_tolerance", "dual_feasibility_tolerance"]
_CLARABEL = _through(
    "clarabel", _THREE_DIGITS, ["tol_gap_abs", "tol_gap_rel", "tol_feas"], "max_threads"
)
_HIGHS_IPM = _through(
    "highs-ipm",
    _THREE_DIGITS,
    [*_FEASIBILITY, "ipm_optimality_tolerance"],
    "threads",
    highs_options={"solver": "ipm", "run_crossover": "choose"},
)
_HIGHS = _through("highs", _THREE_DIGITS, _FEASIBILITY, "threads")
PRIMAL = (
    _CLARABEL,
    _through("ecos", _THREE_DIGITS, ["abstol", "reltol", "feastol"], max_iters=1_000),
    _through("scs", 2, ["eps_abs", "eps_rel"], max_iters=UNLIMITED),
    _through("osqp", 2, ["eps_abs", "eps_rel"], max_iter=UNLIMITED),
    _HIGHS,
    _HIGHS_IPM,
)

# For suites of many problems: each solver begins at a tolerance that is usually just enough, and
# tightens it only if it is not.
RACERS = tuple(
    replace(method, tolerances=(1e-5, 1e-6, 1e-7, 1e-8, 1e-9), start=0)
    for name in ("scs", "clarabel", "osqp", "highs", "ecos")
    for method in PRIMAL
    if method.name == f"cvxpy-{name}"
)


def _is_linear_program(task: Task) -> bool:
    return is_linear(task, _KINKED, ("none", "l1"))


def _on_the_dual(method: Method, takes: Any) -> Method:
    call: Any = method.call
    return replace(method, name=f"{method.name}-dual", call=partial(call, dual=True), takes=takes)


DUAL = (
    _on_the_dual(_HIGHS_IPM, _is_linear_program),
    _on_the_dual(_CLARABEL, _has_dual),
    _on_the_dual(_HIGHS, _is_linear_program),
)


def _names_files(task: Task) -> bool:
    return task.kind == "files"


# For a spec that has no model here: CVXPY is given our conic program, and we certify its answer.
BRIDGED = tuple(
    replace(ours.route(f"cvxpy:{solver}", "cvxpy"), takes=_names_files)
    for solver in ("CLARABEL", "ECOS", "SCS", "OSQP", "HIGHS")
)


def _lower(backend: str | None, task: Task) -> None:
    from solvers_bench.methods.cvxpy_models import build

    problem, _, _ = build(task.spec, task.X, task.y)
    problem.get_problem_data("CLARABEL", canon_backend=backend)


LOWERING = tuple(
    Method(name, partial(_lower, backend), _LIBRARY, group="cvxpy")
    for name, backend in (("cvxpy", None), ("cvxpy-scipy", "SCIPY"), ("cvxpy-coo", "COO"))
)
