"""The protocol that every family of problems follows.

A family is a subclass of `Family`, and an instance is one task posed as its kind of problem. The
planner asks it for routes (`Plannable`), the search loop for certificates (`Searchable`), and the
rest of the pipeline for what stands below. What only some families can do is in `capabilities`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from convexlearn.arrays import Array, Indices
from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.description import Statement
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.strengths import PathStart, Scales
from convexlearn.compiler.task import DataSplit, Task
from convexlearn.features.coordinates import Coordinates
from convexlearn.functions.conic import Need
from convexlearn.model.capabilities import AffinePredictor
from convexlearn.model.state import ModelState
from convexlearn.problem.terms import Problem, Solution
from convexlearn.solvers.base import PointT, ProblemT, RouteSummary, Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.planner import Plannable, plan
from convexlearn.solvers.search import Incumbent, Searchable, WarmStart, search
from convexlearn.spec.spec import Spec


class Recertified(NamedTuple):
    """What a saved model is worth on a task, found with no solver."""

    certificate: Certificate
    # Whether a minimiser is known to exist, and the model is what the certificate speaks of.
    holds: bool
    # The training rows' features times the coefficients, as certified. The model's own copy of the
    # features must give the same. It is None unless the model has an `AffinePredictor`.
    products: Array | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Family(Task, Plannable[ProblemT, PointT], Searchable[ProblemT, PointT]):
    """A task posed as a problem: how that is solved, proved and turned into a model."""

    # The models that `recertify` can read. `verify` refuses any other.
    predictor_type: ClassVar[type] = AffinePredictor
    # Whether `distributed` can pose it on rows that workers hold. Otherwise Dask is refused.
    runs_on_dask: ClassVar[bool] = False

    problem: ProblemT
    # The map between the problem's variables and the user's coefficients and intercept.
    coordinates: Coordinates
    # For each parameter of the loss that was estimated from the training rows, a note on how.
    estimates: tuple[str, ...] = ()

    # Compiling.

    @classmethod
    @abstractmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        """Pose the spec on these rows. A special case may go to a simpler family."""

    @property
    @abstractmethod
    def needs(self) -> frozenset[Need] | None:
        """What its conic form needs beyond a linear program, or None if it has no such form."""

    @abstractmethod
    def as_problem(self) -> ExplicitTask:
        """Return a task with the same optimum whose variables are all written out, for export."""

    @property
    def explicit(self) -> ExplicitTask | None:
        """The task itself if it is a linear model in memory, with its coefficients written out."""
        return None

    # Solving.

    def solve(
        self, budget: Budget, start: WarmStart[PointT] | None = None, is_on_path: bool = False
    ) -> SolveResult:
        """Run the plan, and return the best certified point as the parts of a model."""
        routes = start.routes if start and start.routes else plan(self, is_on_path).routes
        if start is not None and start.running:
            routes = sorted(routes, key=lambda solver: solver.name != start.running)
        is_known = (start is not None and start.has_minimiser) or self.check_minimiser(budget)
        tolerance = self.spec.solve.tolerance
        incumbent = search(self, routes, tolerance, budget, start and self.carried(start), is_known)
        outcome = self.outcome(incumbent, routes)
        if self.estimates:
            outcome = replace(outcome, notes=[*outcome.notes, *self.estimates])
        return outcome

    def check_minimiser(self, budget: Budget) -> bool:
        """Return whether a minimiser is known to exist before solving. Raise if none does."""
        return True

    def carried(self, start: WarmStart[PointT]) -> WarmStart[PointT]:
        """Return a start from another strength in the variables of this problem."""
        return start

    @abstractmethod
    def outcome(
        self, incumbent: Incumbent[PointT], routes: Sequence[Solver[ProblemT, PointT]]
    ) -> SolveResult:
        """Turn a finished search into the parts of a model."""

    def caveats(self, outcome: SolveResult) -> list[str]:
        """Return warnings about a proved outcome that are too costly to find for every fit."""
        return []

    # Verifying.

    @abstractmethod
    def recertify(self, model: ModelState) -> Recertified:
        """Certify the point that a saved model holds."""

    def differences(self, model: ModelState) -> list[str]:
        """Name the parts of its predictor that are not this task's, and that no proof covers.

        The spec, the features and the kernel are compared for every family.
        """
        return []

    @property
    def has_bound(self) -> bool:
        """Whether a lower bound can be proved, which an approximate oracle rules out."""
        return True

    # Paths.

    @abstractmethod
    def with_strength(self, index: int, strength: float) -> Self:
        """Return the task at another positive strength of one regularizer, on the same data."""

    @abstractmethod
    def lambda_max(self, index: int, budget: Budget) -> PathStart:
        """Return the largest useful strength of one regularizer, or zero if none matters."""

    def scales(self, index: int, vanishes: bool) -> Scales:
        """Return how the data's units stretch the path of a regularizer.

        It `vanishes` if it sets coefficients to exactly zero.
        """
        return Scales(1.0)

    @property
    def rows_per_coefficient(self) -> float:
        """How well the data alone determine the fit. Zero where they cannot, as with a kernel."""
        return 0.0

    # Explaining.

    def describe(self, usual: Statement) -> Statement:
        """Return the problem in mathematics, given what the spec's components say of themselves."""
        return usual

    def summarise_route(self, solver: Solver[ProblemT, PointT]) -> RouteSummary:
        """Return what a route would do with this problem."""
        return solver.summary(self.problem)

    def program_size(self) -> dict[str, int] | None:
        """Return the variables, constraints and cones of its conic form, if they can be counted."""
        return None

    def defaults(self) -> list[str]:
        """Return a sentence for each choice that changes the problem, and the spec left open."""
        return []

    @property
    def n_rows(self) -> int:
        """The number of rows that take part in the fit."""
        if self.distributed_rows is None:
            return self.training.table.n_rows
        return sum(self.distributed_rows["train"].sizes)

    def features_of(self, columns: Indices) -> Indices:
        """Return the feature that each of these columns belongs to, with −1 for an intercept."""
        return self.coordinates.owners(self.schema.n_outputs)[columns]

    def names_of(self, columns: Indices) -> list[str]:
        """Return the names of the features that these columns belong to, each once."""
        names = [*self.features.names, "(intercept)"]
        return [names[j] for j in dict.fromkeys(self.features_of(columns).tolist())]


CompiledTask: TypeAlias = Family[Any, Any]
ExplicitTask: TypeAlias = Family[Problem, Solution]
