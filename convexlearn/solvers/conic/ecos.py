"""ECOS: an interior-point method with no quadratic objective. It is GPL, and optional."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from convexlearn.functions.conic import ALL_NEEDS
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.base import Answer, Claim, ConicSolver, Effort
from convexlearn.solvers.conic.interrupts import lending_ctrl_c

if TYPE_CHECKING:
    from convexlearn.rewrite.lowering import ConicProgram


_MOST_ITERATIONS = 300
ECOS_INTERRUPTED = -4


class ECOS(ConicSolver):
    """The adapter for ECOS."""

    name = library = "ecos"
    handles = ALL_NEEDS - {"quadratic", "power", "semidefinite"}
    accuracies = (1e-9, 1e-11, 1e-13)

    def run(self, program: ConicProgram, effort: Effort, budget: Budget) -> Answer:
        if budget.time_limit is None:
            return _run(program, effort.accuracy, _MOST_ITERATIONS)
        # ECOS has no time limit, so the limit becomes a number of iterations, priced by a trial.
        before = budget.seconds_left
        answer = _run(program, effort.accuracy, 2)
        affordable = 3 * budget.seconds_left / (before - budget.seconds_left)
        if answer.claim == "stopped" and affordable > 3:
            answer = _run(program, effort.accuracy, int(min(affordable, _MOST_ITERATIONS)))
        if answer.claim == "stopped" and answer.iterations + 1 > affordable:
            budget.forfeit()
        return answer


def _run(program: ConicProgram, accuracy: float, iterations: int) -> Answer:
    """Run ECOS for at most this many iterations."""
    import ecos

    cones = program.cones
    n_rows = len(program.b)
    # Its exponential cone has the last two entries the other way round.
    order = np.arange(n_rows)
    middles = np.arange(n_rows - 3 * cones.exponential + 1, n_rows, 3)
    order[middles], order[middles + 1] = middles + 1, middles
    inequalities = order[cones.zero :]
    with lending_ctrl_c() as loan:
        result = ecos.solve(
            program.q,
            program.A[inequalities],
            program.b[inequalities],
            {"l": cones.nonnegative, "q": cones.second_order, "e": cones.exponential},
            *((program.A[: cones.zero], program.b[: cones.zero]) if cones.zero else ()),
            abstol=accuracy,
            reltol=accuracy,
            feastol=accuracy,
            max_iters=iterations,
            verbose=False,
        )
        flag = result["info"]["exitFlag"]
        loan.was_interrupted = flag == ECOS_INTERRUPTED
    if flag in (1, 2, 11, 12):
        return Answer("infeasible" if flag in (1, 11) else "unbounded")
    y = np.concatenate([result["y"], result["z"]])[order]
    claim: Claim = "solved" if flag == 0 else "stopped"
    if loan.was_interrupted:
        claim = "interrupted"
    return Answer(claim, result["x"], y, result["info"]["iter"])
