"""What the conic adapters share: capabilities, lowering and the ladder of tolerances."""

from __future__ import annotations

import copy
import importlib.util
import signal
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.conic import NO_CONIC_FORM, Need
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.rewrite.footprint import too_large
from convexlearn.solvers.base import NO_NATIVE_EDGE, ProblemSolver
from convexlearn.solvers.budget import Budget

if TYPE_CHECKING:
    from convexlearn.rewrite.lowering import ConicProgram

_IN_WORDS: dict[Need, str] = {
    "quadratic": "quadratic objective",
    "second_order": "second-order cones",
    "power": "power cones",
    "exponential": "exponential cones",
    "semidefinite": "semidefinite cones",
}


Claim: TypeAlias = Literal["solved", "stopped", "interrupted", "infeasible", "unbounded", "failed"]


@cache
def _is_installed(library: str) -> bool:
    return importlib.util.find_spec(library) is not None


class Answer(NamedTuple):
    """A solver's claim, with x and y in the conventions of `ConicProgram`."""

    claim: Claim
    x: Array | None = None
    y: Array | None = None
    iterations: int = 0
    # The basis of a simplex method, in the solver's own terms.
    basis: Any = None
    # Behind a claim of infeasible or unbounded, the y or x that shows it.
    ray: Array | None = None


class Effort(NamedTuple):
    """How hard one attempt at a program should try."""

    accuracy: float
    # How many attempts came before, none of which was certified.
    attempt: int = 0
    # Where the last one ended, for a solver that can start from there.
    previous: Answer | None = None


class ConicSolver(ProblemSolver):
    """An outside solver, which gets the problem lowered to a conic program."""

    # The module that must be installed.
    library: str
    # What it handles beyond linear programs.
    handles: frozenset[Need]
    # The accuracies to ask for in turn, for a tolerance of 1e-6.
    accuracies: tuple[float, ...]
    # Whether it holds a dense matrix on the entries of each semidefinite cone.
    factorises_cones = True
    rationale = NO_NATIVE_EDGE
    is_native = False
    forms: tuple[str, ...] = ("primal", "dual")
    # Its last answer, if it keeps one. A `start` lacks the program's own variables, so a solver
    # that is given one begins there instead.
    _last_answer: list[Answer] | None = None

    def remembering(self) -> Self:
        """Return a copy that keeps its last answer, for problems that differ in a strength."""
        twin = copy.copy(self)
        twin._last_answer = []
        return twin

    def _earlier(self, program: ConicProgram) -> Answer | None:
        """Return the last answer, if a warm start is wanted and it fits this program."""
        last = self._last_answer[0] if self._last_answer and self.start is not None else None
        if last is None or last.x is None or last.y is None:
            return None
        return last if (len(last.y), len(last.x)) == program.A.shape else None

    @abstractmethod
    def run(self, program: ConicProgram, effort: Effort, budget: Budget) -> Answer:
        """Make one attempt at the program."""

    @property
    def _on_dual(self) -> bool:
        return self.forms[0] == "dual"

    def _rewritten_needs(self, problem: Problem) -> frozenset[Need]:
        """Return the needs that it lacks and that second-order cones can stand in for."""
        lacking = (problem.needs or frozenset()) - self.handles
        if "second_order" not in self.handles:
            return frozenset()
        rational = problem.has_rational_powers
        return lacking & frozenset({"quadratic", "power"} if rational else {"quadratic"})

    def why_unsupported(self, problem: Problem) -> str | None:
        if problem.needs is None:
            return f"the loss {NO_CONIC_FORM}"
        if not _is_installed(self.library):
            return f"it is not installed (pip install {self.library})"
        lacking = problem.needs - self.handles - self._rewritten_needs(problem)
        if lacking:
            return "it has no " + " or ".join(_IN_WORDS[need] for need in sorted(lacking))
        return too_large(problem, self.factorises_cones)

    def rewrite(self, problem: Problem) -> Rewritten:
        rewritten = super().rewrite(problem)
        steps = ["Lower to a conic program."]
        if self._on_dual:
            steps.append("Take its dual, in which each function gives way to its conjugate.")
        steps += [
            f"Write the {_IN_WORDS[need]} with second-order cones, for {self.name}."
            for need in sorted(self._rewritten_needs(problem))
        ]
        return replace(rewritten, steps=rewritten.steps + steps)

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        from convexlearn.rewrite.dual import dual_of
        from convexlearn.rewrite.lowering import lower

        program = lower(problem, self.handles)
        if self._on_dual:
            program = dual_of(program)
        previous = self._earlier(program)
        for attempt, accuracy in enumerate(self.accuracies):
            if budget.spent:
                return
            accuracy = min(max(accuracy * tolerance / 1e-6, 1e-13), 1e-4)
            answer = self.run(program, Effort(accuracy, attempt, previous), budget)
            budget.report(None, answer.iterations)
            # A process that ignores Ctrl-C goes on to the next attempt.
            if answer.claim == "interrupted" and signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
                budget.interrupted = True
            # A claim of infeasibility is not passed on: the caller looks for a proof of its own.
            if answer.claim == ("unbounded" if self._on_dual else "infeasible"):
                return
            if answer.x is not None and answer.y is not None and np.isfinite(answer.x).all():
                previous = answer
                if self._last_answer is not None:
                    self._last_answer[:] = [answer]
                yield program.solution(answer.x, answer.y)
