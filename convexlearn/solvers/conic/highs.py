"""HiGHS: simplex for linear programs and an active-set method for quadratic ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.parallel import HIGHS_THREADS, own_highs_threads
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.base import Answer, Claim, ConicSolver, Effort

if TYPE_CHECKING:
    from convexlearn.rewrite.lowering import ConicProgram


class HiGHS(ConicSolver):
    """The adapter for HiGHS, which can start from the last simplex basis."""

    name = "highs"
    library = "highspy"
    handles = frozenset({"quadratic"})
    accuracies = (1e-8, 1e-8, 1e-10, 1e-10, 1e-9, 1e-9, 1e-9, 1e-9)
    needs_even_columns = True

    def run(self, program: ConicProgram, effort: Effort, budget: Budget) -> Answer:
        """Make one attempt, every second one on the dual.

        Its active-set method often fails on only one of a program and its dual.
        """
        from convexlearn.rewrite.dual import dual_of

        if effort.attempt % 2 == 0:
            return self._run(program, effort, budget)
        if not program.P.nnz:
            return Answer("failed")
        on_dual = self._run(dual_of(program), effort, budget)
        if on_dual.x is None or on_dual.y is None:
            return Answer("failed")
        return on_dual._replace(x=-on_dual.y[: len(program.q)], y=on_dual.x[: len(program.b)])

    def _run(self, program: ConicProgram, effort: Effort, budget: Budget) -> Answer:
        import highspy

        highs = highspy.Highs()
        options = {
            "output_flag": False,
            "threads": HIGHS_THREADS,
            "time_limit": budget.seconds_allowed,
            "primal_feasibility_tolerance": max(effort.accuracy, 1e-10),
            "dual_feasibility_tolerance": max(effort.accuracy, 1e-10),
            "small_matrix_value": 1e-12,
            # This is added to P, so it changes the answer. The default is 1e-7.
            # Its active-set method can cycle with too little, so later attempts add more.
            "qp_regularization_value": effort.accuracy
            * (0.01, 0.01, 10, 1000)[effort.attempt // 2],
            "qp_iteration_limit": (2 + 3 * effort.attempt) * (len(program.b) + len(program.q))
            + 1000,
        }
        statuses = [highs.setOptionValue(name, value) for name, value in options.items()]
        statuses.append(highs.passModel(_model(program)))
        # After a rejected model it would go on to solve a different one, and report success.
        if highspy.HighsStatus.kError in statuses:
            return Answer("failed")

        if effort.attempt == 0 and effort.previous and effort.previous.basis is not None:
            highs.setBasis(effort.previous.basis)

        def should_stop(event: Any) -> None:
            if budget.spent:
                event.interrupt()

        highs.cbSimplexInterrupt.subscribe(should_stop)
        with own_highs_threads():
            highs.run()
        status = highs.getModelStatus().name
        solution = highs.getSolution()
        info = highs.getInfo()
        if status in ("kInfeasible", "kUnboundedOrInfeasible", "kUnbounded"):
            return Answer("unbounded" if status == "kUnbounded" else "infeasible")
        if not solution.value_valid:
            return Answer("failed")
        iterations = max(info.simplex_iteration_count, info.qp_iteration_count, 0)
        claim: Claim = "solved" if status == "kOptimal" else "stopped"
        basis = None if program.P.nnz else highs.getBasis()
        x = np.array(solution.col_value)
        y = -np.array(solution.row_dual)
        return Answer(claim, x, y, iterations, basis)


def _model(program: ConicProgram) -> Any:
    """Return the program as a `HighsModel`."""
    import highspy

    model = highspy.HighsModel()
    lp = model.lp_
    n_rows, n_columns = program.A.shape
    lp.num_row_ = n_rows
    lp.num_col_ = n_columns
    lp.col_cost_ = program.q
    lp.col_lower_ = np.full(n_columns, -np.inf)
    lp.col_upper_ = np.full(n_columns, np.inf)
    lp.row_lower_ = program.row_lower_bounds()
    lp.row_upper_ = program.b
    for target, matrix in ((lp.a_matrix_, program.A), (model.hessian_, program.P)):
        target.start_ = matrix.indptr
        target.index_ = matrix.indices
        target.value_ = matrix.data
    model.hessian_.dim_ = n_columns if program.P.nnz else 0
    return model
