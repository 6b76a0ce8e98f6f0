"""What the dual point of an optimal fit tells a user, in the columns' own units.

The fields are plain data, and list only the leading examples, entries and features. The figures for
all of them are arrays, which a model file keeps beside the dual point. The fields' names are keys
of the JSON result and the model file. A row's "pull" is its dual coefficient, with its sign
reversed.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from convexlearn.arrays import Array, Indices

# pinned   the row is at a kink of the loss: on the margin, or the fit passes through it
# capped   it pulls as hard as the loss lets any row: an outlier, or a row that misses the margin
# pulling  any other row that pulls
Role: TypeAlias = Literal["pinned", "capped", "pulling"]

# The keys of the arrays. Without `PULLS`, the pulls are minus the loss's own duals.
PULLS = "all/pulls"
PINNED = "all/pinned"
CAPPED = "all/capped"
SHARES = "all/shares"


@dataclass(frozen=True)
class Example:
    """One training row whose dual coefficient is not zero."""

    # Its position among all the rows of the user's data, from zero, and that as messages give it.
    row: int
    place: str
    role: Role
    # How fast the loss falls as its score rises. Of many outputs, for the one that it pulls most.
    pull: float
    output: str | None
    score: float
    # The target less the prediction; None for classes.
    residual: float | None


@dataclass(frozen=True)
class ExampleDuals:
    """The training rows that hold the fit. Removing a row that does not pull changes nothing."""

    rows: int
    # How many scores each row has.
    scores: int
    # How many rows pull at all, and how many of those are pinned and capped.
    pulling: int
    pinned: int
    capped: int
    # Some pinned rows, and then some others: the hardest pull first, and of equals the farthest.
    leading: list[Example]
    # False where other pulls may prove the same optimum; None where that was not checked.
    unique: bool | None


@dataclass(frozen=True)
class Entry:
    """One of the quantities that a constraint limits: a coefficient's, or a level's."""

    name: str
    value: float
    price: float


@dataclass(frozen=True)
class ShadowPrice:
    """The derivative of the optimal objective in one number of a constraint."""

    # As in "constraints[0]", with its mathematics.
    key: str
    formula: str
    # The number, as in "upper" or "radius".
    parameter: str
    binds: bool
    # None where it is not known.
    price: float | None
    # How many quantities it limits, how many of them bind, and some of them, the dearest first.
    entries: int
    binding: int
    leading: list[Entry]
    unique: bool | None


@dataclass(frozen=True)
class InactiveFeature:
    """A feature, or a group of them, that a norm keeps at zero."""

    name: str
    # That of the norm, as in "regularizer[0]".
    key: str
    # What it would gain over what the norm would charge. It enters at one.
    share: float
    # It enters once its own strength is below this. None under a ball or a squared norm.
    enters_at: float | None
    # How fast the rest of the objective falls as its coefficient rises. None for many coefficients.
    gain: float | None


@dataclass(frozen=True)
class InactiveSet:
    """The features that a norm keeps at zero."""

    # How many features or groups there are, and the nearest to entering.
    count: int
    leading: list[InactiveFeature]
    unique: bool | None


@dataclass(frozen=True)
class Duals:
    """How much each training row, constraint and unused feature bears on the fit."""

    examples: ExampleDuals
    constraints: list[ShadowPrice]
    # None where no norm selects features.
    unused: InactiveSet | None
    # Where the figures are not unique, in words.
    notes: list[str]

    # The figures for all rows and features. They are no field, so that the result stays plain data.
    arrays: ClassVar[dict[str, Array]] = {}

    def attach(self, arrays: dict[str, Array]) -> None:
        """Give it its arrays, with the loss's duals among them."""
        vars(self)["arrays"] = arrays

    @property
    def pulls(self) -> Array:
        """The pull of each row of the user's data, or a row of pulls for many outputs.

        It is zero for a row that was held out or left out.
        """
        pulls = self.arrays[PULLS].copy() if PULLS in self.arrays else 0.0 - self.arrays["loss"]
        return pulls.reshape(-1, self.examples.scores) if self.examples.scores > 1 else pulls

    @property
    def support(self) -> Indices:
        """The positions of the rows that pull."""
        pulls = self.pulls
        return np.flatnonzero(pulls.any(axis=1) if pulls.ndim > 1 else pulls)

    @property
    def pinned(self) -> Indices:
        """The positions of the rows at a kink of the loss: the free support vectors."""
        return self.arrays.get(PINNED, np.zeros(0)).astype(np.intp)

    @property
    def capped(self) -> Indices:
        """The positions of the rows that pull as hard as they can: the bounded support vectors."""
        return self.arrays.get(CAPPED, np.zeros(0)).astype(np.intp)

    @property
    def shares(self) -> Array | None:
        """For each feature its `share`, or its group's; one for a feature that is in use."""
        return self.arrays[SHARES].copy() if SHARES in self.arrays else None
