"""Clarabel: an interior-point method for every cone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.functions.conic import ALL_NEEDS
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.base import Answer, ConicSolver, Effort

if TYPE_CHECKING:
    from convexlearn.rewrite.lowering import ConicProgram

# With more, Clarabel starts a pool that has a thread for every core whatever the limit, and that
# lasts as long as the process. A forked child inherits it without its threads, and waits for them.
CLARABEL_THREADS = 1


class Clarabel(ConicSolver):
    """The adapter for Clarabel, which later attempts give shorter steps."""

    name = library = "clarabel"
    handles = ALL_NEEDS
    accuracies = (1e-9, 1e-11, 1e-13)

    def run(self, program: ConicProgram, effort: Effort, budget: Budget) -> Answer:
        import clarabel

        cones = program.cones
        clarabel_cones = [
            clarabel.ZeroConeT(cones.zero),
            clarabel.NonnegativeConeT(cones.nonnegative),
            *map(clarabel.SecondOrderConeT, cones.second_order),
            *map(clarabel.PSDTriangleConeT, cones.semidefinite),
            *(clarabel.ExponentialConeT() for _ in range(cones.exponential)),
            *map(clarabel.PowerConeT, cones.power),
        ]
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        settings.max_iter = 500
        settings.max_threads = CLARABEL_THREADS
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = effort.accuracy
        # Long steps are the usual reason for an attempt to stall.
        settings.max_step_fraction = (0.99, 0.9, 0.7)[effort.attempt]
        solver = clarabel.DefaultSolver(
            program.P, program.q, program.A, program.b, clarabel_cones, settings
        )

        # An exception raised in here would be lost, so Ctrl-C arrives through the budget.
        def should_stop(info: Any) -> bool:
            budget.report(info.gap_rel, iterations=int(info.iterations > 0))
            return budget.spent

        solver.set_termination_callback(should_stop)
        result = solver.solve()
        status = str(result.status)
        if status.endswith("PrimalInfeasible"):
            return Answer("infeasible", ray=np.array(result.z))
        if status.endswith("DualInfeasible"):
            return Answer("unbounded", ray=np.array(result.x))
        return Answer(
            "solved" if status == "Solved" else "stopped", np.array(result.x), np.array(result.z)
        )
