"""The two classes of a binary target."""

from dataclasses import dataclass

from convexlearn.data import Label


@dataclass(frozen=True)
class Classes:
    # In sorted order.
    labels: list[Label]
    # Which of them a positive score predicts.
    positive: int

    def negative_and_positive(self) -> tuple[Label, Label]:
        return self.labels[1 - self.positive], self.labels[self.positive]
