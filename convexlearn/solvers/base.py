"""What every solver offers. None gives a verdict: that is the certificate's job."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.rewrite.compress import compress
from convexlearn.solvers.budget import Budget


class Solver(ABC):
    name: str
    # Why the planner would put it first.
    merit = ""
    honours_time_limit = True
    # Whether it is upset by columns whose sizes fall away over many orders, as a factor's do.
    needs_even_columns = False
    # False where its own steps leave coefficients exactly at their zeros and bounds.
    needs_polish = True
    # The forms that it solves. The first is reported, unless the spec names another.
    forms: tuple[str, ...] = ("primal",)
    # A point and duals near the solution of the rewritten problem, as from another strength.
    start: Solution | None = None

    def warmed(self, start: Solution | None) -> Self:
        twin = copy.copy(self)
        twin.start = start
        return twin

    def in_form(self, form: str) -> "Solver | None":
        """Itself, set to solve this form, or None if it cannot."""
        if form not in self.forms:
            return None if form in ("primal", "dual") else self
        twin = copy.copy(self)
        twin.forms = (form,)
        return twin

    @abstractmethod
    def obstacle(self, problem: Problem) -> str | None:
        """Why it cannot take this problem, or None if it can."""

    def rewrite(self, problem: Problem) -> Rewritten:
        """The equivalent problem that it prefers."""
        return Rewritten(problem).then(compress)

    def tolerance_for(self, accuracy: float) -> float:
        """The tolerance at which its first solution is about this accurate."""
        return accuracy

    @abstractmethod
    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        """Ever more accurate solutions of the rewritten problem, the first of them meant to be
        well within `tolerance`. The caller stops asking once one is certified. When the budget is
        spent, the latest iterate comes last."""
