"""Keep the best point and the best bound among the candidates that a certificate has seen."""

import time
from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, Protocol, TypeVar

from convexlearn.certificate.gap import Certificate
from convexlearn.solvers.budget import Budget


class Finder(NamedTuple):
    """The solver that found a point, the iterations it had taken, and the form it solved."""

    solver: str
    iterations: int
    form: str


def rank(certificate: Certificate) -> tuple[float, float]:
    return 0.0 if certificate.feasible else certificate.violation, certificate.objective


class HasCertificate(Protocol):
    @property
    def certificate(self) -> Certificate: ...


Candidate = TypeVar("Candidate")
Certified = TypeVar("Certified", bound=HasCertificate | Certificate)


def _proof(found: HasCertificate | Certificate) -> Certificate:
    return found if isinstance(found, Certificate) else found.certificate


class BestSeen(ABC, Generic[Candidate, Certified]):
    """`form` is the one that the next candidate judged was solved in."""

    # Whether the bound of a joined point replaces the one that it was made from.
    _rebounds = False

    def __init__(self, tolerance: float, budget: Budget, form: str) -> None:
        self.tolerance, self.budget, self.form = tolerance, budget, form
        self.best: Certified | None = None
        self.finder = Finder("", 0, form)
        self.certify_seconds = 0.0
        self._best_bound: Certified | None = None
        # Whether rounding rules out a proof, and a solver has done what it can.
        self._is_hopeless = False

    @abstractmethod
    def _certify(self, solution: Candidate) -> Certified: ...

    @abstractmethod
    def _joined(self, best: Certified, bound: Certified) -> Candidate | None:
        """The point of `best` with the dual of `bound`, if that has one to give."""

    @property
    def proved(self) -> bool:
        return self.best is not None and _proof(self.best).proves(self.tolerance)

    @property
    def over(self) -> bool:
        """Whether no further solver could help."""
        return self.proved or self.budget.spent or self._is_hopeless

    def judge(self, solution: Candidate) -> None:
        started = time.perf_counter()
        found = self._certify(solution)
        new, best, bound = _proof(found), self.best, self._best_bound
        if bound is None or new.lower_bound > _proof(bound).lower_bound:
            bound = self._best_bound = found
        if best is None or new.proves(self.tolerance) or rank(new) < rank(_proof(best)):
            best, self.finder = found, Finder(self.budget.solver, self.budget.iterations, self.form)
        self.best = best
        # The best point and the best bound may come from different candidates.
        behind = _proof(best).lower_bound < _proof(bound).lower_bound
        if not self.proved and behind and (joined := self._joined(best, bound)) is not None:
            self.best = self._certify(joined)
            self._best_bound = self.best if self._rebounds else bound
        self.certify_seconds += time.perf_counter() - started
