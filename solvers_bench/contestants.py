"""Who competes. Each imports its library when first called, so a run loads only its own.

convexlearn runs once, at the target tolerance, and counts only if it certifies its answer. A peer
needs no certificate and may stop at any tolerance: only its coefficients are judged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from solvers_bench.problems import Array, Spec

OURS = "convexlearn"
TARGET = 1e-6
DECADES = tuple(10.0**-k for k in range(10))
_NO_ITERATION_LIMIT = 10**8


class UnableError(Exception):
    """The contestant cannot express this problem."""


class Task(NamedTuple):
    spec: Spec
    X: Array
    y: Array
    tolerance: float
    threads: int
    prepared: Any = None  # what the contestant's `prepare` made of the data


class Fit(NamedTuple):
    coef: Any  # an array, or the two factors of a matrix
    intercept: Any
    claim: str  # the contestant's own word for how it ended
    predict: Callable[[Array], Any] | None = None  # where prediction is timed too


def _as_it_is(given: Any) -> Any:
    return given


@dataclass(frozen=True)
class Contestant:
    name: str
    call: Callable[[Task], Fit | None]  # all that is timed; None if it fits nothing
    tolerances: tuple[float, ...] = (TARGET,)  # from loose to tight
    required_claim: str | None = None
    # Neither is timed: putting the data into its own form, and reading the coefficients out of it.
    prepare: Callable[[Task], Any] = _as_it_is
    read: Callable[[Any], Any] = _as_it_is


def _by_row(task: Task, support: Any, values: Array) -> Array:
    coef = np.zeros(len(task.y))
    coef[support] = values
    return coef


def _convexlearn(task: Task) -> Fit:
    import convexlearn as cl

    model = cl.solve({**task.spec, "solve": {"tolerance": task.tolerance}}, task.X, task.y)
    if "kernel" in task.spec:
        by_row = _by_row(task, model.support, model.dual_coef)
        return Fit(by_row, model.intercept, model.result.status, model.predict)
    coef = model.factors if "outputs" in task.spec else model.coef
    return Fit(coef, model.intercept, model.result.status)


def _cvxpy(
    solver: str, tolerances: list[str], threads: str | None, options: dict[str, Any], task: Task
) -> Fit:
    import cvxpy as cp

    from solvers_bench.cvxpy_models import build

    options = options | dict.fromkeys(tolerances, task.tolerance)
    if threads:
        options[threads] = task.threads
    problem, coef, intercept = build(task.spec, task.X, task.y)
    try:
        problem.solve(solver=solver, canon_backend="SCIPY", **options)
    except cp.SolverError as error:
        if "cannot solve" in str(error) or "not installed" in str(error):
            raise UnableError(str(error)) from error
        raise
    if coef.value is None:
        raise RuntimeError(f"no coefficients; the status is {problem.status}")
    return Fit(coef.value, intercept.value, problem.status)


def _through_cvxpy(
    name: str, solver: str, tolerances: list[str], threads: str | None = None, **options: Any
) -> Contestant:
    """`tolerances` and `threads` are the solver's own names for those options."""
    return Contestant(name, partial(_cvxpy, solver, tolerances, threads, options), DECADES)


_HIGHS_FEASIBILITY = ["primal_feasibility_tolerance", "dual_feasibility_tolerance"]

SOLVERS = (
    Contestant(OURS, _convexlearn, required_claim="optimal"),
    _through_cvxpy(
        "clarabel", "CLARABEL", ["tol_gap_abs", "tol_gap_rel", "tol_feas"], "max_threads"
    ),
    _through_cvxpy("ecos", "ECOS", ["abstol", "reltol", "feastol"], max_iters=1_000),
    _through_cvxpy("scs", "SCS", ["eps_abs", "eps_rel"], max_iters=_NO_ITERATION_LIMIT),
    _through_cvxpy("osqp", "OSQP", ["eps_abs", "eps_rel"], max_iter=_NO_ITERATION_LIMIT),
    _through_cvxpy("highs", "HIGHS", _HIGHS_FEASIBILITY, "threads"),
    _through_cvxpy(
        "highs-ipm",
        "HIGHS",
        [*_HIGHS_FEASIBILITY, "ipm_optimality_tolerance"],
        "threads",
        highs_options={"solver": "ipm", "run_crossover": "choose"},
    ),
)


def _only_l2(task: Task, loss: str) -> float:
    """C, for the one loss that a specialist has."""
    if task.spec["loss"]["type"] != loss or [r["type"] for r in task.spec["regularizer"]] != ["l2"]:
        raise UnableError(f"it fits only {loss} with l2")
    return 1 / task.spec["regularizer"][0]["strength"]


def _liblinear(task: Task) -> Fit:
    from sklearn.svm import LinearSVC

    C = _only_l2(task, "multiclass_hinge")
    if task.spec.get("intercept", True):
        raise UnableError("it has no free intercept")
    options = {"fit_intercept": False, "max_iter": _NO_ITERATION_LIMIT, "random_state": 0}
    model = LinearSVC(C=C, multi_class="crammer_singer", tol=task.tolerance, **options)
    return Fit(model.fit(task.X, task.y).coef_.T, 0.0, "finished")


def _logistic_regression(solver: str, task: Task) -> Fit:
    from sklearn.linear_model import LogisticRegression

    options = {"tol": task.tolerance, "max_iter": _NO_ITERATION_LIMIT, "random_state": 0}
    model = LogisticRegression(C=_only_l2(task, "softmax"), solver=solver, **options)
    return Fit(model.fit(task.X, task.y).coef_.T, model.intercept_, "finished")


SPECIALISTS = (
    Contestant("liblinear", _liblinear, DECADES),
    *(
        Contestant(f"sklearn-{solver}", partial(_logistic_regression, solver), DECADES)
        for solver in ("lbfgs", "newton-cg", "newton-cholesky", "saga")
    ),
)


def _libsvm(task: Task) -> Fit:
    """Its cache is as large as our default memory budget."""
    from sklearn.svm import SVC

    C, gamma = _only_l2(task, "hinge"), task.spec["kernel"]["gamma"]
    model = SVC(C=C, gamma=gamma, tol=task.tolerance, cache_size=2000).fit(task.X, task.y)
    coef = _by_row(task, model.support_, model.dual_coef_[0])
    return Fit(coef, model.intercept_[0], "finished", model.predict)


# Looser than its default of 1e-3, it is nowhere near.
LIBSVM = Contestant("sklearn-svc", _libsvm, DECADES[3:])


def _convexlearn_lowering(task: Task) -> None:
    import convexlearn as cl

    cl.compile(task.spec, task.X, task.y).conic_program()


def _cvxpy_lowering(backend: str | None, task: Task) -> None:
    from solvers_bench.cvxpy_models import build

    problem, _, _ = build(task.spec, task.X, task.y)
    problem.get_problem_data("CLARABEL", canon_backend=backend)


LOWERERS = (
    Contestant(OURS, _convexlearn_lowering),
    Contestant("cvxpy", partial(_cvxpy_lowering, None)),
    Contestant("cvxpy-scipy", partial(_cvxpy_lowering, "SCIPY")),
    Contestant("cvxpy-coo", partial(_cvxpy_lowering, "COO")),
)
