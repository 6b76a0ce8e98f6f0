"""How a fit ended."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Status: TypeAlias = Literal["optimal", "inaccurate", "limit"]


@dataclass(frozen=True)
class Verdict:
    """The certificate's figures, and the status that follows from them."""

    status: Status
    objective: float
    # These two are None where an oracle is approximate.
    lower_bound: float | None
    gap: float | None
    violation: float
    tolerance: float
    # What qualifies the certificate, without being a fault.
    notes: list[str] = field(default_factory=list, kw_only=True)


@dataclass(frozen=True)
class Result(Verdict):
    """With the route that led to it, and how well the model fits."""

    solver: str
    form: str
    program: str | None
    iterations: int
    # For "train" and "test", each metric that fits; None where the rows do not define it.
    metrics: dict[str, dict[str, float | None]]
    timings: dict[str, float]
    warnings: list[str]
