"""How a fit ended."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from convexlearn.model.deferred import ReadOnDemand
from convexlearn.model.duals import Duals
from convexlearn.model.uncertainty import Uncertainty

Status: TypeAlias = Literal["optimal", "inaccurate", "limit"]


@dataclass(frozen=True)
class VerificationResult:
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
class Candidate:
    """One point of a validation curve. None stands for a score that could not be had."""

    parameters: dict[str, Any]
    mean: float | None
    standard_error: float | None
    # One for each fold.
    scores: list[float | None]


@dataclass(frozen=True)
class Tuning:
    """How cross-validation chose the parameters."""

    split: str
    folds: int
    metric: str
    rule: str
    # By key, as in "regularizer[0].strength".
    chosen: dict[str, Any]
    # The positions in `curve` of the chosen candidate, and of the one with the best mean.
    chosen_index: int
    best_index: int
    curve: list[Candidate]
    # False where the time limit or Ctrl-C left candidates untried.
    complete: bool
    notes: list[str]


@dataclass(frozen=True)
class Relaxation:
    """What a relaxation says of its hard problem: the optimum is from `bound` to `rounded`."""

    # The hard problem's objective, in words.
    of: str
    bound: float
    # What the model reaches.
    rounded: float
    # Their difference as a fraction of `rounded`: how far from the best the model can be.
    gap: float


@dataclass(frozen=True)
class Evaluation:
    """A model's metrics on rows with known targets."""

    rows: int
    metrics: dict[str, float | None]
    warnings: list[str]


@dataclass(frozen=True)
class Result(VerificationResult, ReadOnDemand):
    """A fit's certificate, with the route that led to it and how well the model fits."""

    solver: str
    form: str
    program: str | None
    iterations: int
    # For "train" and "test", each metric that fits; None where the rows do not define it.
    metrics: dict[str, dict[str, float | None]]
    timings: dict[str, float]
    warnings: list[str]
    tuning: Tuning | None = field(default=None, kw_only=True)
    # None unless the fit is optimal, is not a point of a path, and its family can read its duals.
    duals: Duals | None = field(default=None, kw_only=True)
    # Where the certificate is that of a relaxation.
    relaxation: Relaxation | None = field(default=None, kw_only=True)
    uncertainty: Uncertainty | None = field(default=None, kw_only=True)
