"""Keep the best point and the best bound among the candidates that a certificate has seen."""

import time
from abc import ABC, abstractmethod
from typing import Generic, Protocol, TypeVar

from convexlearn.certificate.gap import Certificate
from convexlearn.fit.search import Finder, rank
from convexlearn.solvers.budget import Budget


class HasCertificate(Protocol):
    @property
    def certificate(self) -> Certificate: ...


Candidate = TypeVar("Candidate")
Certified = TypeVar("Certified", bound=HasCertificate)


class BestSeen(ABC, Generic[Candidate, Certified]):
    """`form` is the one that the next candidate judged was solved in."""

    def __init__(self, tolerance: float, budget: Budget, form: str) -> None:
        self.tolerance, self.budget, self.form = tolerance, budget, form
        self.best: Certified | None = None
        self.finder = Finder("", 0, form)
        self.certify_seconds = 0.0
        self._best_bound: Certified | None = None

    @abstractmethod
    def _certify(self, solution: Candidate) -> Certified: ...

    @abstractmethod
    def _joined(self, best: Certified, bound: Certified) -> Candidate | None:
        """The point of `best` with the dual of `bound`, if that has one to give."""

    @property
    def proved(self) -> bool:
        return self.best is not None and self.best.certificate.proves(self.tolerance)

    @property
    def over(self) -> bool:
        return self.proved or self.budget.spent

    def judge(self, solution: Candidate) -> None:
        started = time.perf_counter()
        found = self._certify(solution)
        new, best, bound = found.certificate, self.best, self._best_bound
        if bound is None or new.lower_bound > bound.certificate.lower_bound:
            bound = self._best_bound = found
        if best is None or new.proves(self.tolerance) or rank(new) < rank(best.certificate):
            best, self.finder = found, Finder(self.budget.solver, self.budget.iterations, self.form)
        self.best = best
        # The best point and the best bound may come from different candidates.
        behind = best.certificate.lower_bound < bound.certificate.lower_bound
        if not self.proved and behind and (joined := self._joined(best, bound)) is not None:
            self.best = self._certify(joined)
        self.certify_seconds += time.perf_counter() - started
