"""What a model's outputs stand for."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from convexlearn.data import Label, label_text

# single   one score for each row
# targets  a score for each target column, or for each variant of the loss on each
# classes  a score for each class of one column
# shares   a score for each class, whose shares are the target columns
# tasks    one score for each row, from the coefficients of its task
# matrix   one score for each row, which is a cell of the coefficient matrix
# codes    no target: a row's codes on a dictionary
# clusters no target: a score for each cluster
Kind: TypeAlias = Literal[
    "single", "targets", "classes", "shares", "tasks", "matrix", "codes", "clusters"
]


@dataclass(frozen=True)
class Classes:
    """The two classes that the sign of a score decides between."""

    # In sorted order.
    labels: list[Label]
    # Which of them a positive score predicts.
    positive: int

    def negative_and_positive(self) -> tuple[Label, Label]:
        return self.labels[1 - self.positive], self.labels[self.positive]


@dataclass(frozen=True)
class OutputSchema:
    """How many scores a row has, and what each stands for."""

    kind: Kind = "single"
    # What each column of the coefficient matrix is for.
    names: list[Label] = field(default_factory=list)
    two_classes: Classes | None = None
    # The column that names a row's task, or its column in the matrix.
    key: str | None = None
    # With a key: it and the other input columns in training's order, for rows without names.
    layout: list[str] = field(default_factory=list, compare=False)
    # For a loss that compares rows: the target's levels from the lowest up, or else the strata.
    levels: list[Label] = field(default_factory=list)
    # Whether it was fitted on one fold, which may lack a class that the spec names.
    is_fold: bool = field(default=False, compare=False)

    @property
    def n_outputs(self) -> int:
        return max(len(self.names), 1)

    @property
    def texts(self) -> list[str]:
        """The outputs' names as text."""
        return [label_text(name) for name in self.names]

    @property
    def classes(self) -> list[Label] | None:
        """The classes in sorted order, or None where the targets are not classes."""
        if self.kind in ("classes", "shares"):
            return self.names
        return None if self.two_classes is None else self.two_classes.labels
