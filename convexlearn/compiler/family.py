"""A problem that is not a loss plus penalties on coefficients, and brings its own way through."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convexlearn.certificate.gap import Certificate
    from convexlearn.compiler.description import Route, Statement
    from convexlearn.compiler.outcome import Outcome
    from convexlearn.compiler.task import Task
    from convexlearn.families.linear.threshold import Largest
    from convexlearn.functions.conic import Need
    from convexlearn.model.record import Record
    from convexlearn.solvers.budget import Budget


class Bespoke(ABC):
    @property
    @abstractmethod
    def needs(self) -> frozenset[Need] | None:
        """What its conic form needs beyond a linear program."""

    @abstractmethod
    def outcome(self, task: Task, budget: Budget, start: Any) -> Outcome:
        """`start` is the state of an outcome at another strength."""

    @abstractmethod
    def recertify(self, model: Record, task: Task) -> tuple[Certificate, bool]:
        """With no solver. Also whether the model is what that certificate speaks of."""

    @abstractmethod
    def route(self, task: Task) -> Route:
        """The one that it would take first."""

    @abstractmethod
    def statement(self, task: Task, usual: Statement) -> Statement:
        """`usual` is what the spec's components say of themselves."""

    def defaults(self, task: Task) -> list[str]:
        """A sentence for each choice that changes the problem, and that the spec left open."""
        return []

    def rows_in(self, task: Task) -> int:
        """How many take part."""
        return task.training.table.n_rows

    @abstractmethod
    def written_out(self, task: Task) -> Task:
        """The task with a plain `Problem` of the same optimum, for export."""

    @abstractmethod
    def restated(self, task: Task) -> Task:
        """From a task whose spec has another strength than it was posed at."""

    @abstractmethod
    def largest_strength(self, task: Task, index: int, budget: Budget) -> Largest:
        """Where a path on this regularizer begins."""
