"""SCS: a first-order splitting method for every cone."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from convexlearn.functions.conic import ALL_NEEDS, packed
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.base import Answer, Claim, ConicSolver, Effort
from convexlearn.solvers.conic.interrupts import lending_ctrl_c

if TYPE_CHECKING:
    from convexlearn.rewrite.lowering import ConicProgram

SCS_INTERRUPTED = -5


class SCS(ConicSolver):
    """The adapter for SCS, which starts each attempt where the last one ended."""

    name = library = "scs"
    handles = ALL_NEEDS
    factorises_cones = False
    accuracies = (1e-6, 1e-8, 1e-10, 1e-12)

    def run(self, program: ConicProgram, effort: Effort, budget: Budget) -> Answer:
        import scs

        cones = program.cones
        # It packs a semidefinite matrix by rows of the upper triangle, where we go by columns.
        order = np.arange(len(program.b))
        first = cones.zero + cones.nonnegative + sum(cones.second_order)
        for side in cones.semidefinite:
            by_rows = packed(side)[np.triu_indices(side)]
            order[first : first + len(by_rows)] = first + by_rows
            first += len(by_rows)
        A = program.A[order] if cones.semidefinite else program.A
        b = program.b[order]
        # SCS listens for Ctrl-C while it factorises, too.
        with lending_ctrl_c() as loan:
            solver = scs.SCS(
                {"P": program.P, "A": A, "b": b, "c": program.q},
                {
                    "z": cones.zero,
                    "l": cones.nonnegative,
                    "q": cones.second_order,
                    "s": cones.semidefinite,
                    "ep": cones.exponential,
                    "p": cones.power,
                },
                eps_abs=effort.accuracy,
                eps_rel=effort.accuracy,
                eps_infeas=1e-10,
                max_iters=100_000,
                time_limit_secs=budget.seconds_allowed,
                verbose=False,
            )
            start = effort.previous
            if start is None or start.y is None:
                result = solver.solve()
            else:
                result = solver.solve(x=start.x, y=start.y[order], s=b - A @ start.x)
            status = result["info"]["status_val"]
            loan.was_interrupted = status == SCS_INTERRUPTED
        if loan.was_interrupted:
            return Answer("interrupted")
        if status < 0:
            claims: dict[int, Claim] = {-2: "infeasible", -1: "unbounded"}
            return Answer(claims.get(status, "failed"))
        claim: Claim = "solved" if status == 1 else "stopped"
        return Answer(claim, result["x"], result["y"][np.argsort(order)], result["info"]["iter"])
