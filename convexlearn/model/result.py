"""How a fit ended."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Status: TypeAlias = Literal["optimal", "inaccurate", "limit"]


@dataclass(frozen=True)
class Result:
    """The certificate, the route that led to it, and how well the model fits."""

    status: Status
    objective: float
    lower_bound: float
    gap: float
    violation: float
    tolerance: float
    solver: str
    form: str
    program: str | None
    iterations: int
    # For "train" and "test", each metric that fits; None where the rows do not define it.
    metrics: dict[str, dict[str, float | None]]
    timings: dict[str, float]
    warnings: list[str]
