"""OSQP: a first-order splitting method for linear and quadratic programs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.base import Answer, Claim, ConicSolver, Effort
from convexlearn.solvers.conic.interrupts import lending_ctrl_c

if TYPE_CHECKING:
    from convexlearn.rewrite.lowering import ConicProgram

# The default rule adapts ρ so often that on linear programs it may never settle. The program is
# scaled so that ρ = 1 is about right, and each later attempt tries something else.
OSQP_STEPS: tuple[dict[str, Any], ...] = (
    {"rho": 1.0, "adaptive_rho_interval": 5000},
    {"rho": 1.0, "adaptive_rho": False},
    {"rho": 0.1},
    {"rho": 10.0, "adaptive_rho": False},
)
OSQP_INTERRUPTED = 10


class OSQP(ConicSolver):
    """The adapter for OSQP, which starts each attempt where the last one ended."""

    name = library = "osqp"
    handles = frozenset({"quadratic"})
    accuracies = (1e-6, 1e-8, 1e-10, 1e-12)

    def run(self, program: ConicProgram, effort: Effort, budget: Budget) -> Answer:
        import osqp

        solver = osqp.OSQP()
        # Its own polishing stays off: it prints whatever `verbose` says, and ours follows anyway.
        solver.setup(
            program.P,
            program.q,
            program.A,
            program.row_lower_bounds(),
            program.b,
            eps_abs=effort.accuracy,
            eps_rel=effort.accuracy,
            eps_prim_inf=1e-9,
            eps_dual_inf=1e-12,
            max_iter=200_000,
            time_limit=budget.seconds_allowed,
            verbose=False,
            **OSQP_STEPS[effort.attempt],
        )
        if effort.previous is not None:
            solver.warm_start(effort.previous.x, effort.previous.y)
        with lending_ctrl_c() as loan:
            result = solver.solve(raise_error=False)
            status = result.info.status_val
            loan.was_interrupted = status == OSQP_INTERRUPTED
        if loan.was_interrupted:
            return Answer("interrupted")
        if status not in (1, 2, 7, 8):
            claims: dict[int, Claim] = {3: "infeasible", 5: "unbounded"}
            return Answer(claims.get(status, "failed"))
        return Answer("solved" if status == 1 else "stopped", result.x, result.y, result.info.iter)
