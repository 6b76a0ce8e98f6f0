"""The figures of `result.uncertainty`. The methods that find them are in `uncertainty`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Estimate:
    """A coefficient in its column's own units, with its interval at the spec's level."""

    name: str
    # Where there are several outputs, which.
    output: str | None
    # The posterior's mean, or else the fitted value.
    value: float | None
    std: float | None
    lower: float | None
    upper: float | None
    # Two-sided, against zero. Only standard errors give it.
    p_value: float | None = None
    r_hat: float | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None


@dataclass(frozen=True)
class Sampling:
    """How the chains ran. Each diagnostic is the worst of any coefficient's.

    It is None where a chain never moved.
    """

    chains: int
    draws: int
    r_hat: float | None
    ess_bulk: float | None
    ess_tail: float | None
    acceptance: float
    divergences: int


@dataclass(frozen=True)
class Uncertainty:
    """What an uncertainty method found. The fields that belong to other methods are None."""

    method: str
    level: float
    # How its figures came about, and what they rest on.
    notes: list[str] = field(default_factory=list)
    # The likelihood's, given or estimated; one for each of several targets.
    noise: float | list[float] | None = None
    coefficients: list[Estimate] = field(default_factory=list)
    covariance: str | None = None
    log_marginal_likelihood: float | None = None
    # By key, what the search for the highest marginal likelihood ended at.
    chosen: dict[str, float] | None = None
    sampling: Sampling | None = None
    resamples: int | None = None
    fitted_rows: int | None = None
    calibration_rows: int | None = None
    # Of a conformal set of trees or of a user's own outputs; None if it is endless.
    radius: float | None = None
    # How the rows' weights were read, unless all are one or the method holds for any reading.
    weights: str | None = None
