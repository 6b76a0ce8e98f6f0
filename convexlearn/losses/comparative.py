"""What the losses that compare rows have in common: `cox`, `ordinal` and `pairwise`."""

from abc import abstractmethod
from typing import ClassVar

from convexlearn.arrays import Array, Entrywise, for_each
from convexlearn.functions.comparative.base import Comparative
from convexlearn.losses.base import Loss


class ComparativeLoss(Loss):
    """A loss that sees only differences between scores, and so has no use for an intercept."""

    sums_over_rows = False
    compares_rows = True
    # The types of `outputs` that it takes. The first is its own.
    output_types: ClassVar[tuple[str, ...]]
    # What the columns that a message goes on to name do, where no minimiser exists.
    why_unbounded: ClassVar[str] = ""

    @abstractmethod
    def scaled_function(self, y: Array, weight: Array, scale: float) -> Comparative:
        """Return the loss of these rows times `scale`, which is not that of scaled weights."""

    def function(self, y: Array, weight: Entrywise) -> Comparative:
        return self.scaled_function(y, for_each(weight, len(y)), 1.0)

    @property
    def is_constraint(self) -> bool:
        return False

    def class_codes(self) -> None:
        return None
