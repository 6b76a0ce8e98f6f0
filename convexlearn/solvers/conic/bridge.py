"""The bridge to CVXPY, and through it to every solver that it knows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.conic import Need, packed
from convexlearn.parallel import HIGHS_THREADS, own_highs_threads
from convexlearn.problem.terms import Problem
from convexlearn.quiet import ignoring_warnings
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.base import Answer, ConicSolver, Effort
from convexlearn.solvers.conic.clarabel import CLARABEL_THREADS
from convexlearn.solvers.conic.ecos import ECOS_INTERRUPTED
from convexlearn.solvers.conic.interrupts import lending_ctrl_c
from convexlearn.solvers.conic.osqp import OSQP_INTERRUPTED, OSQP_STEPS
from convexlearn.solvers.conic.scs import SCS_INTERRUPTED

if TYPE_CHECKING:
    from convexlearn.rewrite.lowering import ConicProgram

# Options keep each solver's own names. One that is not listed runs at its default accuracy.
_ACCURACY_OPTIONS = {
    "CLARABEL": ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
    "ECOS": ("abstol", "reltol", "feastol"),
    "SCS": ("eps_abs", "eps_rel"),
    "OSQP": ("eps_abs", "eps_rel"),
    "MOSEK": ("eps",),
}
_TIME_OPTIONS = {
    "CLARABEL": "time_limit",
    "SCS": "time_limit_secs",
    "OSQP": "time_limit",
    "HIGHS": "time_limit",
    "GUROBI": "TimeLimit",
}
_THREAD_OPTIONS = {
    "CLARABEL": {"max_threads": CLARABEL_THREADS},
    "HIGHS": {"threads": HIGHS_THREADS},
}
# For the solvers that swallow Ctrl-C, whether their own result says so. CVXPY calls it a failure.
_WAS_INTERRUPTED: dict[str, Callable[[Any], bool]] = {
    "ECOS": lambda result: result["info"]["exitFlag"] == ECOS_INTERRUPTED,
    "ECOS_BB": lambda result: result["info"]["exitFlag"] == ECOS_INTERRUPTED,
    "OSQP": lambda result: result.info.status_val == OSQP_INTERRUPTED,
    "SCS": lambda result: result["info"]["status_val"] == SCS_INTERRUPTED,
}


def write_in_cvxpy(program: ConicProgram, x: Any) -> tuple[Any, list[tuple[Any, Any]]]:
    """Return the objective ½x'Px + q'x of the expression x, and the constraints.

    Each constraint comes with the rows that it holds: a list of rows, for cones of one size a
    matrix with a column for each cone, or the row of each entry of a semidefinite matrix.
    """
    import cvxpy as cp

    cones = program.cones
    A = program.A.tocsr()
    curvature = program.P.diagonal()
    objective = program.q @ x
    curved = np.flatnonzero(curvature)
    if len(curved):
        objective += cp.sum_squares(cp.multiply(np.sqrt(curvature[curved] / 2), x[curved]))

    def slack(rows: Any) -> Any:
        return program.b[rows] - A[rows] @ x

    constraints: list[tuple[Any, Any]] = []
    equalities, inequalities = np.split(np.arange(cones.zero + cones.nonnegative), [cones.zero])
    if cones.zero:
        constraints.append((A[equalities] @ x == program.b[equalities], equalities))
    if cones.nonnegative:
        constraints.append((slack(inequalities) >= 0, inequalities))
    triangles = [side * (side + 1) // 2 for side in cones.semidefinite]
    sizes = np.array(
        cones.second_order + triangles + [3] * (cones.exponential + len(cones.power)), int
    )
    starts = cones.zero + cones.nonnegative + np.cumsum(sizes) - sizes
    counts = [len(cones.second_order), len(triangles), cones.exponential]
    second, semidefinite, exponential, power = np.split(starts, np.cumsum(counts))
    for start, side in zip(semidefinite, cones.semidefinite, strict=True):
        rows = start + packed(side)
        square = cp.reshape(slack(rows.ravel()), rows.shape, order="C")
        constraints.append((cp.multiply(1 / _stretch(side), square) >> 0, rows))
    for size in sorted(set(cones.second_order)):
        rows = second[np.array(cones.second_order) == size] + np.arange(size)[:, None]
        tails = cp.reshape(slack(rows[1:].ravel()), rows[1:].shape, order="C")
        constraints.append((cp.SOC(slack(rows[0]), tails), rows))
    if cones.exponential:
        rows = exponential + np.arange(3)[:, None]
        constraints.append((cp.ExpCone(*map(slack, rows)), rows))
    if cones.power:
        rows = power + np.arange(3)[:, None]
        constraints.append((cp.PowCone3D(*map(slack, rows), np.array(cones.power)), rows))
    return objective, constraints


def _stretch(side: int) -> Array:
    """Return what each entry of a symmetric matrix is multiplied by in its cone."""
    return np.where(np.eye(side), 1.0, np.sqrt(2))


class Bridge(ConicSolver):
    """Any solver that CVXPY knows, which a spec names as `cvxpy:NAME`."""

    library = "cvxpy"

    def __init__(self, target: str) -> None:
        self.target = target.upper()
        self.name = f"cvxpy:{self.target}"
        adjustable = self.target in _ACCURACY_OPTIONS
        self.accuracies = (1e-8, 1e-10, 1e-12) if adjustable else (1e-8,)
        self.factorises_cones = self.target == "CLARABEL"
        self.honours_time_limit = self.target in _TIME_OPTIONS

    @cached_property
    def handles(self) -> frozenset[Need]:  # type: ignore[override]
        import cvxpy as cp
        from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP

        cones = getattr(SOLVER_MAP_CONIC.get(self.target), "SUPPORTED_CONSTRAINTS", ())
        has: dict[Need, bool] = {
            "quadratic": self.target in SOLVER_MAP_QP or cp.SOC in cones,
            "second_order": cp.SOC in cones,
            "exponential": cp.ExpCone in cones,
            "power": cp.PowCone3D in cones,
            "semidefinite": any("PSD" in cone.__name__ for cone in cones),
        }
        return frozenset(need for need, present in has.items() if present)

    def why_unsupported(self, problem: Problem) -> str | None:
        try:
            import cvxpy as cp
        except ImportError:
            return "it is not installed (pip install cvxpy)"
        if self.target not in cp.installed_solvers():
            return f"CVXPY has no such solver, only {', '.join(cp.installed_solvers())}"
        return super().why_unsupported(problem)

    def run(self, program: ConicProgram, effort: Effort, budget: Budget) -> Answer:
        import cvxpy as cp

        x = cp.Variable(len(program.q))
        objective, constraints = write_in_cvxpy(program, x)
        problem = cp.Problem(cp.Minimize(objective), [constraint for constraint, _ in constraints])
        options: dict[str, float] = dict.fromkeys(
            _ACCURACY_OPTIONS.get(self.target, ()), effort.accuracy
        )
        if budget.time_limit is not None:
            options[_TIME_OPTIONS[self.target]] = budget.seconds_allowed
        if self.target == "OSQP":
            options |= {"max_iter": 200_000, "polishing": False} | OSQP_STEPS[effort.attempt]
        options |= _THREAD_OPTIONS.get(self.target, {})
        try:
            with ignoring_warnings():
                data, chain, inverse = problem.get_problem_data(self.target, solver_opts=options)
                result = self._result_of(
                    lambda: chain.solve_via_data(problem, data, solver_opts=options)
                )
                if result is None:
                    return Answer("interrupted")
                problem.unpack_results(result, chain, inverse)
        except cp.SolverError:
            return Answer("failed")
        if x.value is None:
            return Answer("infeasible" if problem.status == cp.INFEASIBLE else "failed")
        y = np.zeros(len(program.b))
        for constraint, rows in constraints:
            y[rows] = _stacked(constraint.dual_value, rows.shape)
            if isinstance(constraint, cp.PSD):
                y[rows] *= _stretch(len(rows))
        is_optimal = problem.status == cp.OPTIMAL
        return Answer(
            "solved" if is_optimal else "stopped", x.value, y, problem.solver_stats.num_iters or 0
        )

    def _result_of(self, solve: Callable[[], Any]) -> Any:
        """Return the solver's own result, or None if Ctrl-C stopped it.

        The process's threads and signal handler are left as they were.
        """
        if self.target == "HIGHS":
            with own_highs_threads():
                return solve()
        if self.target not in _WAS_INTERRUPTED:
            return solve()
        with lending_ctrl_c() as loan:
            result = solve()
            loan.was_interrupted = _WAS_INTERRUPTED[self.target](result)
        return None if loan.was_interrupted else result


def _stacked(dual: Any, shape: tuple[int, ...]) -> Array:
    """Return a constraint's dual in the layout of its rows, or zero if the solver gives none."""
    parts = dual if isinstance(dual, list) else [dual]
    if any(part is None for part in parts):
        return np.zeros(shape)
    return np.concatenate([np.ravel(part) for part in parts]).reshape(shape)
