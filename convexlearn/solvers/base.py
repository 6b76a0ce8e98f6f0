"""What every solver offers. None gives a verdict: that is the certificate's job."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.rewrite.compress import compress
from convexlearn.solvers.budget import Budget

# A family's problem, and a primal point of it with a guess at the duals.
ProblemT = TypeVar("ProblemT")
PointT = TypeVar("PointT")
# Why a general solver is chosen.
NO_NATIVE_EDGE = "no native solver has an edge on this problem"


class RouteSummary(NamedTuple):
    """What `explain` says of a route."""

    rewrites: list[str]
    # The solver that does the work, and the form of the problem that it gets.
    solver: str
    form: str
    rationale: str


class Solver(ABC, Generic[ProblemT, PointT]):
    """A generator of ever better points for one family's problems."""

    name: str
    # Why the planner would put it first, and why it might not although it can.
    rationale = "it is the first route that can take this problem"
    drawback = "another route comes first"
    # False for an outside library, which `solver: native` rules out.
    is_native = True
    honours_time_limit = True
    # The forms that it solves. The first is reported, unless the spec names another.
    forms: tuple[str, ...] = ("primal",)
    # A point near the solution, as from another strength.
    start: PointT | None = None

    @abstractmethod
    def solutions(self, problem: ProblemT, tolerance: float, budget: Budget) -> Iterator[PointT]:
        """Yield ever more accurate points, the first of them meant to be within `tolerance`.

        The caller stops asking once one is certified. When the budget is spent, the latest iterate
        comes last.
        """

    def why_unsupported(self, problem: ProblemT) -> str | None:
        """Return why it cannot take this problem, or None if it can."""
        return None

    def rewrites(self, problem: ProblemT) -> list[str]:
        """Return how it rewrites the problem, in words."""
        return []

    def summary(self, problem: ProblemT) -> RouteSummary:
        """Describe what it would do with this problem."""
        return RouteSummary(self.rewrites(problem), self.name, self.forms[0], self.rationale)

    def warmed(self, start: PointT | None) -> Self:
        """Return it set to begin at this point."""
        if start is self.start:
            return self
        twin = copy.copy(self)
        twin.start = start
        return twin

    def in_form(self, form: str) -> Self | None:
        """Return it set to solve this form, or None if it cannot.

        Whether a kernel form exists depends on the problem, so that is for its family to say.
        """
        if form not in self.forms:
            return None if form in ("primal", "dual") else self
        twin = copy.copy(self)
        twin.forms = (form,)
        return twin


class LazyRoutes(Sequence[Solver[ProblemT, PointT]]):
    """A first route, and reserves that are worked out only if somebody looks beyond it.

    Most solves end with their first route, and so never import the other solvers.
    """

    def __init__(
        self,
        first: Solver[ProblemT, PointT],
        find_reserves: Callable[[], Sequence[Solver[ProblemT, PointT]]],
    ) -> None:
        self._first = first
        self._find_reserves = find_reserves

    @cached_property
    def _reserves(self) -> Sequence[Solver[ProblemT, PointT]]:
        return self._find_reserves()

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return 1 + len(self._reserves)

    def __iter__(self) -> Iterator[Solver[ProblemT, PointT]]:
        yield self._first
        yield from self._reserves

    def __getitem__(self, place: Any) -> Any:
        return self._first if place == 0 else list(self)[place]


class ProblemSolver(Solver[Problem, Solution]):
    """A solver of the explicit form, a sum of terms whose coefficients are all written out."""

    # Whether it is upset by columns whose sizes fall away over many orders, as a factor's do.
    needs_even_columns = False
    # False where its own steps leave coefficients exactly at their zeros and bounds.
    needs_polish = True

    def rewrite(self, problem: Problem) -> Rewritten:
        """Return the equivalent problem that `solutions` and `start` are for."""
        return Rewritten(problem).then(compress)

    def rewrites(self, problem: Problem) -> list[str]:
        return self.rewrite(problem).steps

    def remembering(self) -> Self:
        """Return it ready for a row of problems that differ in a strength alone."""
        return self

    def tolerance_for(self, accuracy: float) -> float:
        """Return the tolerance at which its first solution is about this accurate."""
        return accuracy


class Adapter(Solver[ProblemT, PointT]):
    """A route that rewrites a family's problem to the explicit form, for another solver.

    It goes by that solver's name. With none given, the planner chooses once the form is known.
    """

    rationale = NO_NATIVE_EDGE

    def __init__(self, inner: ProblemSolver | None = None) -> None:
        self.inner = inner
        if inner is not None:
            self.name = inner.name
            self.forms = inner.forms
            self.is_native = inner.is_native
            self.honours_time_limit = inner.honours_time_limit

    def in_form(self, form: str) -> Self | None:
        if self.inner is None:
            return self
        inner = self.inner.in_form(form)
        if inner is None:
            return None
        twin = copy.copy(self)
        twin.inner = inner
        twin.forms = inner.forms
        return twin


class Unavailable(Solver[ProblemT, PointT]):
    """Stands for a solver that has no route to a problem, and says why."""

    def __init__(self, name: str, reason: str) -> None:
        self.name = name
        self.reason = reason

    def why_unsupported(self, problem: ProblemT) -> str:
        return self.reason

    def solutions(self, problem: ProblemT, tolerance: float, budget: Budget) -> Iterator[PointT]:
        raise AssertionError(f"{self.name} was planned, although {self.reason}")
