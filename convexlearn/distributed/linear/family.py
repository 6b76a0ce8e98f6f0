"""The linear family on rows that stay with the workers. It is solved by the usual search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from convexlearn.arrays import Array
from convexlearn.certificate.dual import feasible_dual
from convexlearn.certificate.existence import surely_attained
from convexlearn.certificate.few_duals import MOST_KEPT, PLACES, VALUES, exceptions, rebuilt
from convexlearn.certificate.gap import certify
from convexlearn.compiler.family import Recertified
from convexlearn.compiler.iterates import floats_in, named_arrays
from convexlearn.compiler.outcome import SolveResult, duals_by_origin, duals_by_term
from convexlearn.distributed.refusals import refusal
from convexlearn.errors import UnboundedError
from convexlearn.families.linear.diagnosis.separation import is_attained
from convexlearn.families.linear.family import LinearFamily
from convexlearn.model.state import ModelState
from convexlearn.problem.terms import Problem, Solution
from convexlearn.remote import Executor
from convexlearn.solvers.base import ProblemSolver, RouteSummary, Solver, Unavailable
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import DISTRIBUTED_SOLVERS, SOLVERS
from convexlearn.solvers.search import Incumbent, WarmStart
from convexlearn.spec.spec import error_in

_NEEDS_ROWS = "on Dask a solver must work from sums over the rows, and it needs them in one place"


@dataclass(frozen=True, kw_only=True, eq=False)
class DistributedLinear(LinearFamily):
    """The linear family, with a problem whose loss is one term that the workers hold."""

    executor: Executor

    @property
    def explicit(self) -> None:
        return None

    def as_problem(self) -> NoReturn:
        message = (
            "A program holds every row, and these stay with the workers. Use `engine: memory`."
        )
        raise error_in(self.spec, message, "solve", "engine")

    def solvers(self) -> list[Solver[Problem, Solution]]:
        return []

    def route_through(self, solver: ProblemSolver) -> Solver[Problem, Solution]:
        return (
            solver if solver.name in DISTRIBUTED_SOLVERS else Unavailable(solver.name, _NEEDS_ROWS)
        )

    def preferred_routes(self, is_on_path: bool) -> Sequence[Solver[Problem, Solution]]:
        if routes := super().preferred_routes(is_on_path):
            return routes
        general = SOLVERS["newton"], SOLVERS["interior_point"]
        reasons = "; ".join(f"for {s.name}, {s.why_unsupported(self.problem)}" for s in general)
        remedy = "Use a smooth loss, such as `huber`, `logistic` or `softmax`"
        raise refusal(self.spec, reasons, "loss", remedy=remedy)

    def solve(
        self, budget: Budget, start: WarmStart[Solution] | None = None, is_on_path: bool = False
    ) -> SolveResult:
        # A checkpoint holds the coefficients alone, since the rows' duals cannot be had here.
        w = budget.resumed
        if w is not None and w.shape == (self.problem.width,):
            start = WarmStart(self._point(w, {}))
        return super().solve(budget, start, is_on_path)

    def saved_duals(self, point: Solution) -> dict[str, Array]:
        on_loss, *on_penalties = point.duals
        duals = duals_by_origin(replace(self.problem, blocks=()), on_penalties)
        duals[PLACES], duals[VALUES] = exceptions(self.problem, point.w, on_loss)
        return duals

    def outcome(
        self, incumbent: Incumbent[Solution], routes: Sequence[Solver[Problem, Solution]]
    ) -> SolveResult:
        outcome = super().outcome(incumbent, routes)
        if len(outcome.duals[PLACES]) < MOST_KEPT:
            return outcome
        note = (
            f"Over {MOST_KEPT:,} rows lie at a kink of the loss, and the model keeps the duals of "
            "only so many. `verify` may find a wider gap."
        )
        return replace(outcome, notes=[note])

    def recertify(self, model: ModelState) -> Recertified:
        problem = self.problem
        tolerance = self.spec.solve.tolerance
        w = self.coordinates.from_user(model.affine.dense_coef(), model.intercept)
        point = self._point(w, model.duals)
        certificate = certify(problem, point, tolerance)
        rewritten = self.prepared.problem
        if not certificate.proves(tolerance) and rewritten is not problem:
            # Slopes are only near a feasible dual, which nearly dependent columns would hide.
            duals = feasible_dual(rewritten, point.duals, certificate.objective)
            certificate = certify(problem, Solution(w, duals or point.duals), tolerance)
        if not certificate.proves(tolerance):
            return Recertified(certificate, False)
        if surely_attained(rewritten, certificate.solution.duals):
            return Recertified(certificate, True)
        try:
            return Recertified(
                certificate, is_attained(self, problem, certificate.solution.duals, Budget())
            )
        except UnboundedError:
            return Recertified(certificate, False)

    def _point(self, w: Array, saved: dict[str, Array]) -> Solution:
        """Return a point with these coefficients, from the duals that a model keeps."""
        on_penalties = {origin: each for origin, each in saved.items() if origin != "loss"}
        on_loss = rebuilt(self.problem, w, saved)
        return Solution(w, on_loss + duals_by_term(self.problem, on_penalties)[1:])

    def summarise_route(self, solver: Solver[Problem, Solution]) -> RouteSummary:
        summary = solver.summary(self.problem)
        steps = [
            "Scale the columns for numerical health; the answer is in the original units.",
            "Leave the rows with the workers, which send only sums over them.",
        ]
        return summary._replace(rewrites=steps + summary.rewrites)

    def program_size(self) -> None:
        return None

    def checkpoint_arrays(self, iterate: Any) -> dict[str, Array]:
        return {"w": named_arrays(iterate)["w"]}

    def resume_from(self, arrays: Mapping[str, Array]) -> Array:
        return floats_in(arrays, "w", None)

    def dual_view(self, outcome: SolveResult) -> None:
        return None
