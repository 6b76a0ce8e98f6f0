"""The search loop: run each route, certify what it offers, and keep the best point and bound."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic

from convexlearn.certificate.gap import Certified
from convexlearn.solvers.base import PointT, ProblemT, Solver
from convexlearn.solvers.budget import Budget, SolverInfo

# A gap within this many times the tolerance is a near miss, for this many of a route's points.
_NEAR_MISS = 100.0
_MOST_DEFERRED = 4


class Searchable(ABC, Generic[ProblemT, PointT]):
    """A problem, with what the search loop needs to know of its points."""

    problem: ProblemT

    @abstractmethod
    def certify(
        self, point: PointT, tolerance: float, seconds: float = math.inf
    ) -> Certified[PointT]:
        """Judge any point and any guess at its duals.

        The tolerance says when a cheap bound is good enough, and `seconds` how long a better one
        may take.
        """

    @abstractmethod
    def fallback(self, incumbent: Incumbent[PointT]) -> PointT | None:
        """Return the trivial model if it might beat what an unproved search has found.

        It must be returned if the search has found nothing.
        """

    def candidates(
        self, solver: Solver[ProblemT, PointT], incumbent: Incumbent[PointT]
    ) -> Generator[PointT]:
        """Yield the points to certify from one route. A family may rewrite or polish here."""
        budget = incumbent.budget
        for point in solver.solutions(self.problem, incumbent.tolerance, budget):
            yield point
            if budget.spent:
                return

    @property
    def has_dear_certificate(self) -> bool:
        """Whether its best bound costs more than a few further steps of a native solver."""
        return False

    def with_duals_of(self, point: PointT, other: PointT) -> PointT | None:
        """Return one point with the duals of another, or None if they cannot be parted."""
        return None

    def diagnose(self, incumbent: Incumbent[PointT]) -> None:
        """After each route, raise if the problem proves infeasible or has no minimiser."""


@dataclass(frozen=True)
class WarmStart(Generic[PointT]):
    """What one solve hands to the next, at another strength or after a checkpoint."""

    point: PointT
    # Where the point may be optimal as it stands, what found it.
    found_by: SolverInfo | None = None
    # The solver that was running when a checkpoint was written. Those before it have given up.
    running: str = ""
    # The routes, and whether a minimiser exists, where these hold at every positive strength.
    routes: Sequence[Solver[Any, PointT]] = ()
    has_minimiser: bool = False


def start_at(point: PointT | None) -> WarmStart[PointT] | None:
    """Return a start that is only a point, if there is a point."""
    return None if point is None else WarmStart(point)


class Incumbent(Generic[PointT]):
    """The best point that has been certified so far, joined with the best bound."""

    def __init__(self, space: Searchable[Any, PointT], tolerance: float, budget: Budget) -> None:
        self.tolerance = tolerance
        self.budget = budget
        self.leader: Certified[PointT] | None = None
        self.found_by = SolverInfo()
        # The latest point that was put together from parts which were solved apart. It may have
        # more of them solved than the leader has, at an objective that only rounding makes higher.
        self.latest_merged: PointT | None = None
        self.routes_tried = 0
        self.has_minimiser = False
        self.certify_seconds = 0.0
        self._space = space
        self._best_bound: Certified[PointT] | None = None

    @property
    def best(self) -> Certified[PointT]:
        """The best point, which every finished search has."""
        assert self.leader is not None
        return self.leader

    @property
    def is_proved(self) -> bool:
        return self.leader is not None and self.leader.certificate.proves(self.tolerance)

    @property
    def is_final(self) -> bool:
        """Whether no further route could help."""
        if self.is_proved or self.budget.spent:
            return True
        if self.leader is None:
            return False
        # Rounding rules out a proof, and a solver has done what it can.
        certificate = self.leader.certificate
        return certificate.feasible and certificate.unresolved is not None

    def certify(self, point: PointT, leniency: float = 1.0) -> Certified[PointT]:
        """Judge a point, without keeping it.

        A cheap bound is not improved on if its gap is within `leniency` times the tolerance.
        """
        started = time.perf_counter()
        good_enough = leniency * self.tolerance
        certified = self._space.certify(point, good_enough, self.budget.seconds_to_certify)
        self.certify_seconds += time.perf_counter() - started
        return certified

    def update(self, point: PointT, leniency: float = 1.0) -> Certified[PointT]:
        """Judge a point, and keep it or its bound if that is the best so far."""
        certified = self.certify(point, leniency)
        if self._best_bound is None or _lower_bound(certified) > _lower_bound(self._best_bound):
            self._best_bound = certified
        is_proof = certified.certificate.proves(self.tolerance)
        if self.leader is None or is_proof or _rank(certified) < _rank(self.leader):
            self.leader = certified
            self.found_by = self.budget.info
        if not self.is_proved and _lower_bound(self.leader) < _lower_bound(self._best_bound):
            joined = self._space.with_duals_of(self.leader.point, self._best_bound.point)
            if joined is not None:
                self.leader = self._best_bound = self.certify(joined, leniency)
        return certified


def _lower_bound(certified: Certified[Any]) -> float:
    return certified.certificate.lower_bound


def _rank(certified: Certified[Any]) -> tuple[float, float]:
    certificate = certified.certificate
    return (0.0 if certificate.feasible else certificate.violation), certificate.objective


class _Judge:
    """Certifies one route's points. A near miss may be left to the next point, not a dear bound."""

    def __init__(self, incumbent: Incumbent[Any], may_defer: bool) -> None:
        self._incumbent = incumbent
        self._may_defer = may_defer
        self._n_judged = 0
        self._deferred: Any = None

    def judge(self, point: Any) -> None:
        incumbent = self._incumbent
        is_lenient = self._may_defer and self._n_judged < _MOST_DEFERRED
        self._n_judged += 1
        gap = incumbent.update(point, _NEAR_MISS if is_lenient else 1.0).certificate.gap
        incumbent.budget.certified_gap = gap
        self._deferred = point if is_lenient and gap <= _NEAR_MISS * incumbent.tolerance else None

    def conclude(self) -> None:
        """Make up for any leniency, once the route has no more points."""
        incumbent = self._incumbent
        if self._deferred is not None and not incumbent.is_proved:
            incumbent.update(self._deferred)
        if self._may_defer and incumbent.leader is not None and not incumbent.is_final:
            # Only at the true tolerance does a certificate say whether rounding rules a proof out.
            incumbent.leader = incumbent.certify(incumbent.leader.point)


def search(
    space: Searchable[ProblemT, PointT],
    routes: Sequence[Solver[ProblemT, PointT]],
    tolerance: float,
    budget: Budget,
    start: WarmStart[PointT] | None = None,
    has_minimiser: bool = False,
) -> Incumbent[PointT]:
    """Try the routes in turn, until a point is proved or the budget is spent.

    `has_minimiser` says that one is known to exist, so that it need not be checked again.
    """
    incumbent = Incumbent(space, tolerance, budget)
    incumbent.has_minimiser = has_minimiser
    if start is not None and start.found_by is not None:
        budget.credit(start.found_by)
        incumbent.update(start.point)
    if incumbent.is_proved:
        space.diagnose(incumbent)
        return incumbent
    for solver in routes:
        budget.begin(solver.name, solver.forms[0])
        warmed = solver if start is None else solver.warmed(start.point)
        judge = _Judge(incumbent, may_defer=solver.is_native and space.has_dear_certificate)
        with closing(space.candidates(warmed, incumbent)) as candidates:
            for point in candidates:
                judge.judge(point)
                if incumbent.is_proved:
                    break
        judge.conclude()
        incumbent.routes_tried += 1
        space.diagnose(incumbent)
        if incumbent.is_final:
            break
    if start is not None and start.running and not incumbent.is_proved:
        # Stopped again, a solver may not be back where the checkpoint was.
        budget.credit(SolverInfo(start.running))
        incumbent.update(start.point)
    if not incumbent.is_proved and (trivial := space.fallback(incumbent)) is not None:
        incumbent.update(trivial)
    return incumbent
