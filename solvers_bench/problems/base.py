"""What a named problem is: a spec, shaped like the YAML, and seeded data for it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Spec = dict[str, Any]
TARGET = 1e-6
STRUCTURED_TARGET = 1e-3


def make_spec(
    loss: str | Spec, penalty: str | None = None, strength: float = 1.0, **keys: Any
) -> Spec:
    """Return the spec of a loss with at most one regularizer, and any further keys."""
    regularizer = [{"type": penalty, "strength": strength}] if penalty else []
    loss = {"type": loss} if isinstance(loss, str) else loss
    return {"loss": loss, "regularizer": regularizer, **keys}


def gaussian(score: Array, rng: np.random.Generator) -> Array:
    """Return the scores plus standard normal noise."""
    return score + rng.standard_normal(score.shape)


def counts(score: Array, rng: np.random.Generator) -> Array:
    """Return Poisson counts whose log-rate is a third of the score, up to 5."""
    return rng.poisson(np.exp(np.minimum(score / 3, 5))).astype(float)


def claim_costs(score: Array, rng: np.random.Generator) -> Array:
    """Return the sums of a Poisson number of gamma amounts. About two in three are zero."""
    n_claims = rng.poisson(np.exp(np.minimum(score / 4 - 1, 5)))
    return rng.gamma(2 * n_claims, 50 * np.exp(score / 8))


def heavy_tailed(score: Array, rng: np.random.Generator) -> Array:
    """Return the scores plus Student's t noise with three degrees of freedom."""
    return score + rng.standard_t(3, len(score))


def noisy_labels(score: Array, rng: np.random.Generator) -> Array:
    """Return labels of −1 and +1 from the logistic model, so that the classes overlap."""
    return np.where(score + rng.logistic(size=len(score)) > 0, 1.0, -1.0)


@dataclass(frozen=True)
class Problem:
    """A named spec with generated data. A subclass has data of another kind.

    Features are independent standard normals. The true score has a standard deviation of 2, an
    intercept of 1, and ignores every second feature.
    """

    name: str
    spec: Spec
    targets: Callable[[Array, np.random.Generator], Array] = heavy_tailed
    rows: int = 20_000
    columns: int = 50
    copies: int = 1  # independent data sets, with seeds 0, 1, ..., fitted one after another
    target: float = TARGET  # the relative accuracy that counts
    family: str = ""
    # The distribution that people use for this job, against which a report has a line of its own.
    rival: str = ""
    # The first regularizer's strength as a fraction of λ_max, in place of the spec's.
    strength_fraction: float | None = None
    points: int = 0  # of a path from λ_max down to that fraction
    group_size: int = 0  # of the runs of columns that `group_l2` takes as its groups
    folder: Path | None = None  # of data sets that are not distributed with the project

    def generate(self, seed: int) -> tuple[Any, Any]:
        """Return X and y, with no temporary larger than a column."""
        rng = np.random.default_rng(seed)
        truth = rng.standard_normal(self.columns)
        truth[1::2] = 0
        truth *= 2 / np.linalg.norm(truth)
        X = rng.standard_normal((self.rows, self.columns))
        return X, self.targets(X @ truth + 1, rng)

    def weights(self) -> Array | None:
        """Return the rows' weights, if they have any. Only the methods for `tweedie` take them."""
        return None

    def accuracy(self, coef: Any) -> float | None:
        """Return the accuracy of these coefficients on test data, if the problem has any."""
        return None


_L1 = {"type": "l1", "strength": 50.0}
_L2 = {"type": "l2", "strength": 1.0}

PROBLEMS = (
    Problem("absolute", {"loss": {"type": "absolute"}}, heavy_tailed),
    Problem(
        "quantile+l1",
        {"loss": {"type": "quantile", "tau": 0.9}, "regularizer": [_L1]},
        heavy_tailed,
    ),
    Problem("huber", {"loss": {"type": "huber", "delta": 1.0}}, heavy_tailed),
    Problem("hinge+l2", {"loss": {"type": "hinge"}, "regularizer": [_L2]}, noisy_labels),
    Problem("logistic+l2", {"loss": {"type": "logistic"}, "regularizer": [_L2]}, noisy_labels),
)

MEDIAN_REGRESSIONS = Problem(
    "median", {"loss": {"type": "absolute"}}, heavy_tailed, rows=90, columns=2, copies=2_000
)
