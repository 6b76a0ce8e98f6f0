"""What a search ends with, and the status that follows from it."""

import math
from dataclasses import dataclass, field

from convexlearn.arrays import Array, Entrywise
from convexlearn.certificate.gap import Certificate
from convexlearn.features.factors import Factors
from convexlearn.model.result import Status
from convexlearn.solvers.budget import Budget
from convexlearn.spec.sections import Solve


@dataclass(frozen=True)
class Outcome:
    certificate: Certificate
    # Whether a minimiser is known to exist.
    attained: bool
    coef: Array | Factors
    intercept: Entrywise
    duals: dict[str, Array]
    # The solver that found it, and the iterations it had taken.
    finder: tuple[str, int]
    certify_seconds: float
    # Warnings that apply only if it is optimal.
    caveats: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def verdict(outcome: Outcome, options: Solve, budget: Budget) -> tuple[Status, list[str]]:
    best, tolerance = outcome.certificate, options.tolerance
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
    if budget.spent:
        cause = "Interrupted" if budget.interrupted else "Stopped at the time limit"
        return "limit", [f"{cause}; this is the best model so far. {standing}."]
    if best.proves(tolerance):
        return "inaccurate", [
            "The data are within rounding of separable, so a minimiser may not exist. "
            "Add a regularizer."
        ]
    first = "standardised columns" if options.solver.lower() == "auto" else "`solver: auto`"
    return "inaccurate", [
        f"Not proved optimal. {standing}. Try {first}, a looser tolerance, or a regularizer."
    ]
