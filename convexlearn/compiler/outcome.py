"""What a search ends with, and the status that follows from it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certificate
from convexlearn.model.predictor import Predictor
from convexlearn.model.result import Relaxation, Status
from convexlearn.problem.terms import Problem
from convexlearn.solvers.budget import Budget, SolverInfo
from convexlearn.solvers.search import WarmStart
from convexlearn.spec.sections import Solve


@dataclass(frozen=True)
class SolveResult:
    """The best certified point of a solve, as the parts of a model."""

    certificate: Certificate
    # Whether a minimiser is known to exist.
    attained: bool
    predictor: Predictor
    # Vectors that the model file keeps, and that `recertify` gets back as `model.duals`.
    duals: dict[str, Array]
    found_by: SolverInfo
    certify_seconds: float
    # Warnings that apply only if it is optimal.
    caveats: list[str] = field(default_factory=list)
    # Those that apply only if it is not.
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # What stopped the search early, other than the time limit.
    limit: str = ""
    # The training rows' features times the coefficients, where they are known already.
    products: Array | None = None
    # What a solve at another strength may start from.
    start: WarmStart[Any] | None = None
    relaxation: Relaxation | None = None


def duals_by_origin(problem: Problem, duals: list[Array]) -> dict[str, Array]:
    """Return one vector of duals for each key of the spec, whatever the cut into row blocks."""
    return joined_by_origin([term.origin for term in problem.terms], duals)


def joined_by_origin(origins: list[str], duals: list[Array]) -> dict[str, Array]:
    """Return the duals of terms with these origins, as one vector for each origin."""
    parts: dict[str, list[Array]] = {}
    for origin, alpha in zip(origins, duals, strict=True):
        parts.setdefault(origin, []).append(alpha)
    return {
        origin: np.concatenate(vectors) if len(vectors) > 1 else vectors[0]
        for origin, vectors in parts.items()
    }


def duals_by_term(problem: Problem, saved: dict[str, Array]) -> list[Array]:
    """Return saved duals as one vector for each term, with zeros where they do not fit.

    Any guess gives a valid bound, only a weaker one.
    """
    duals = problem.zero_solution().duals
    for origin, alpha in saved.items():
        positions = [j for j, term in enumerate(problem.terms) if term.origin == origin]
        ends = np.cumsum([len(duals[j]) for j in positions])
        if positions and ends[-1] == len(alpha):
            for j, part in zip(positions, np.split(alpha, ends[:-1]), strict=True):
                duals[j] = part
    return duals


def verdict(
    outcome: SolveResult, options: Solve, budget: Budget, has_bound: bool = True
) -> tuple[Status, list[str]]:
    """Return the status that an outcome earns, and the warnings that go with it."""
    best = outcome.certificate
    tolerance = options.tolerance
    if not has_bound:
        status: Status = "limit" if budget.spent else "inaccurate"
        return status, [
            "The oracle is not `exact`, so nothing is proved, and the objective may be higher "
            "than it says."
        ]
    if best.proves(tolerance) and outcome.attained:
        return "optimal", outcome.caveats
    standing = f"The gap is {best.gap:.2g}, for a tolerance of {tolerance:g}"
    if not math.isfinite(best.objective):
        standing = "No point with a finite objective was found"
    elif not best.feasible:
        standing += f", and a constraint is broken by {best.violation:.2g} of its scale"
    if best.inconsistent:
        return "inaccurate", [
            f"The lower bound {best.lower_bound!r} is above the objective {best.objective!r}. "
            "This is a bug in convexlearn: please report it."
        ]
    if budget.spent or outcome.limit:
        cause = outcome.limit
        if budget.spent:
            cause = "Interrupted" if budget.interrupted else "Stopped at the time limit"
        return "limit", [f"{cause}; this is the best model so far. {standing}."]
    if best.proves(tolerance):
        return "inaccurate", [
            "The data are within rounding of separable, so a minimiser may not exist. "
            "Add a regularizer."
        ]
    first = "standardised columns" if options.named_solver is None else "`solver: auto`"
    return "inaccurate", [
        f"Not proved optimal. {standing}. Try {first}, a looser tolerance, or a regularizer.",
        *outcome.doubts,
    ]
