"""What a loss tells the compiler, and the two large families: residual and margin losses."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.components.base import Summand
from convexlearn.components.values import invalid
from convexlearn.data import Label
from convexlearn.functions.base import Function
from convexlearn.functions.piecewise import Piecewise
from convexlearn.functions.smooth import CurveSum
from convexlearn.losses.likelihoods import Likelihood

# The weighted quantile that solvers start from is taken on at most this many rows.
_MOST_SORTED = 5_000
# It replaces the median once that is this many times as far away as its own neighbours are.
_FAR_APART = 1e4


class ClassTargets(NamedTuple):
    """The targets of a loss on all classes at once.

    Each example has a column, which lists its reference class and then the others in order.
    """

    # The fraction of the example's target that each class has.
    targets: Array
    # Which class each row's reference is, among `labels`.
    reference: Indices
    labels: list[Label]


class Loss(Summand):
    """A convex function of the scores z, given the targets y."""

    reduction: Literal["sum", "mean"] = "sum"

    # Whether the target must be classes.
    classifies: ClassVar[bool] = False
    # Whether, in place of two classes, it may be the share of a row's trials that succeeded.
    takes_shares: ClassVar[bool] = False
    # The score above which the positive class is predicted.
    threshold: ClassVar[float] = 0.0
    # False for a loss over all examples at once, which takes no weights but zero and one.
    sums_over_rows: ClassVar[bool] = True
    # Whether it sees only differences between the scores of rows. It then takes any weights.
    compares_rows: ClassVar[bool] = False
    # Whether with `l2` the fit is the mean of a posterior N(w, I/β) over the weights.
    has_posterior: ClassVar[bool] = False
    # Whether it is a function of whole outputs, known through a structure's inference.
    is_structured: ClassVar[bool] = False
    # Whether it stands for a relaxation that is built on the problem with its own `function`.
    is_relaxed: ClassVar[bool] = False
    # The transfer that this loss is the matching loss of, if any.
    matches: ClassVar[str | None] = None

    @abstractmethod
    def function(self, y: Array, weight: Entrywise) -> Function:
        """Return the weighted loss of these rows, as a function of z − anchor(y)."""

    def anchor(self, y: Array) -> Entrywise:
        """Return the point from which each score is measured.

        Subtracting it once keeps large targets accurate.
        """
        return 0.0

    def saturated(self, y: Array) -> Entrywise:
        """Return each row's loss at its best score. Half the deviance is the loss less this.

        It is zero except for shares, whose loss is a negative log likelihood.
        """
        return 0.0

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        """Return a good constant score, from which solvers start."""
        return 0.0

    def unit(self, z: Array, y: Array) -> float:
        """Return the size of a change in score that matters, given the starting z − anchor(y)."""
        return 1.0

    def target_range(self) -> tuple[float, float]:
        """Return the closed interval that targets must lie in."""
        return -np.inf, np.inf

    def class_codes(self) -> tuple[float, float] | None:
        """Return the targets that stand for the negative and the positive class.

        A loss that takes no classes returns None.
        """
        return -1.0, 1.0

    def mean(self, z: Array) -> Array:
        """Return the prediction for a real target, which is the transfer of the score."""
        return z

    @property
    def has_log_link(self) -> bool:
        """Whether the prediction is the exponential of the score."""
        scores = np.array([-1.0, 0.0, 2.0])
        return bool(np.abs(self.mean(scores) - np.exp(scores)).max() < 1e-12)

    def log_odds(self, z: Array) -> Array | None:
        """Return the log odds of the positive class, or None if the loss does not model them."""
        return None

    def likelihood(self) -> Likelihood | None:
        """Return the likelihood whose negative logarithm this loss is, or None if it is none."""
        return None

    def variants(self) -> dict[str, Loss]:
        """Return by name the losses that each fit the target with an output of their own.

        Only a loss such as `quantile` with several levels has any.
        """
        return {}

    def function_of_outputs(self, y: Array, weight: Entrywise, output: Indices) -> Function:
        """Return the loss of entries that belong to several outputs.

        `output` gives the output of each entry, in order. Any variants take the outputs in turn.
        """
        return self.function(y, weight)

    def ordered_variants(self) -> list[tuple[int, int]]:
        """Return the pairs of variants of which the first must not outscore the second."""
        return []

    @property
    def across_classes(self) -> Literal["always", "if_many", "never"]:
        """When the loss weighs all of a row's classes against each other.

        It then does so through `joint_function`, `class_constants` and `class_probabilities`.
        """
        return "never"

    def joint_function(self, choices: ClassTargets, weight: Entrywise) -> Function:
        """Return the weighted loss as a function of each other class's score less the reference
        class's."""
        raise NotImplementedError(f"{self.type} takes one score at a time")

    def class_constants(self, totals: Array) -> list[Array]:
        """Return candidates for the best constant scores, given the weight of each class."""
        return [np.zeros(len(totals))]

    def class_probabilities(self, z: Array) -> Array | None:
        """Return the class probabilities for a row of scores for each example.

        A loss that does not model them returns None.
        """
        return None

    @property
    def is_constraint(self) -> bool:
        """Whether the loss is only ever zero or infinite, as `hard_margin` is."""
        return (
            self.across_classes != "always"
            and not self.variants()
            and self.function(np.ones(1), 1.0).is_constraint
        )

    def formula_of_shares(self) -> str:
        """Return the formula for a target that holds shares."""
        return self.formula()

    def cautions(self) -> list[str]:
        """Return warnings about the values of the parameters."""
        return []

    @classmethod
    def spell_out(cls, given: Any) -> Any:
        """Drop a `transfer` key that matches the loss, and refuse one that does not."""
        if not isinstance(given, Mapping) or "transfer" not in given:
            return given
        if "transfer" in cls.model_fields:
            return given
        transfer = given["transfer"]
        if transfer == (cls.matches or "identity"):
            return {key: value for key, value in given.items() if key != "transfer"}
        raise invalid(
            f"The transfer {transfer!r} does not match the {cls.model_fields['type'].default} "
            "loss. Such a pair is in general not convex: sigmoid with squared error can have "
            "exponentially many local minima. The nearest convex choice is "
            f"`loss: {{type: matching, transfer: {transfer}}}`.",
            "transfer",
        )


def starting_constant(targets: Array, weight: Array, level: float) -> float:
    """Return the median, unless the weighted quantile at `level` lies among other rows far from it.

    Scores are measured from here, so the fit must be near it even if most targets are wild.
    """
    median = float(np.partition(targets, len(targets) // 2)[len(targets) // 2])
    if level == 0.5 and weight.min() == weight.max():
        return median
    rows = slice(None, None, len(targets) // _MOST_SORTED + 1)
    order = np.argsort(targets[rows])
    ordered = targets[rows][order]
    cumulative = np.cumsum(weight[rows][order])
    quantile = float(ordered[np.searchsorted(cumulative, level * cumulative[-1])])
    distances = np.abs(ordered[ordered != quantile] - quantile)
    is_apart = len(distances) and abs(quantile - median) > _FAR_APART * np.quantile(distances, 0.02)
    return quantile if is_apart else median


def residual_unit(residuals: Array, y: Array) -> float:
    """Return the mean absolute residual, or the targets' size where that is only rounding."""
    mean_residual = float(np.abs(residuals).sum()) / residuals.size
    size = float(np.abs(y).max())
    if mean_residual > 1e-15 * size:
        return mean_residual
    return size or 1.0


class ResidualLoss(Loss):
    """A function of the residual r = z − y."""

    def anchor(self, y: Array) -> Entrywise:
        return y

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        return starting_constant(y - offset, weight, 0.5)

    def unit(self, z: Array, y: Array) -> float:
        return residual_unit(z, y)

    def likelihood(self) -> Likelihood | None:
        from convexlearn.losses.residual_law import ResidualLaw

        if self.variants() or self.is_constraint or not self.sums_over_rows:
            return None
        is_entrywise = isinstance(self.function(np.zeros(1), 1.0), Piecewise | CurveSum)
        return ResidualLaw(loss=self) if is_entrywise else None


class MarginLoss(Loss):
    """A function of the margin m = y·z, with y in {−1, +1}."""

    classifies = True
